"""The parameters of a Gaussian member, rounded so that a class of one or two rows does not give them away."""

import numpy as np
from scipy.special import softmax

from ssl_prob.features.summaries import GROUP
from ssl_prob.program.rows import UNLABELED
from ssl_prob.program.trace import Params


def rounded_gaussian(params: Params, z: np.ndarray, sizes: np.ndarray) -> Params:
    """Round each class's mean to its spread over its size, which is far within the mean's standard error."""
    found = {name: np.array(value) for name, value in params.items()}
    covariance = found["variance"] * np.eye(z.shape[1]) if "variance" in found else found["covariance"]
    if covariance.ndim == 3:  # that of two rows is the line between them
        spread = np.where(z.var(0) > 0, z.var(0), 1.0)
        covariance[sizes < GROUP] = np.diag(spread / 4)
    steps = np.linalg.cholesky(covariance) / sizes[:, None, None]
    whole = np.linalg.solve(steps, found["mean"][..., None]).round()
    return found | {"mean": (steps @ whole)[..., 0]}


def class_sizes(z: np.ndarray, logits: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each class's weight in units of its heaviest row, and at least 1. Equal rows are one."""
    given = codes[:, None] == np.arange(logits.shape[1])
    shares = np.where(codes[:, None] == UNLABELED, softmax(logits, axis=1), given) * weights[:, None]
    case = np.unique(z.round(9), axis=0, return_inverse=True)[1].ravel()
    by_case = np.array([np.bincount(case, column) for column in shares.T])
    return np.maximum(np.round(by_case.sum(1) / np.maximum(by_case.max(1), 1e-300)), 1.0)
