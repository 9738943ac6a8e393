"""Round a member's parameters by about as much as one row moves them, so that a saved file gives no row away.

That is far within their standard errors.
"""

from typing import Any

import numpy as np
from scipy.special import softmax

from ssl_prob.ensemble.solvers.members import logits_of
from ssl_prob.features.summaries import GROUP, rounded
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.models import logistic, multinomial
from ssl_prob.models.normal import WITHIN
from ssl_prob.program.trace import Params
from ssl_prob.runtime.blocks import row_kinds

LOG_STEP = 1 / 16  # of a word's probability


def rounded_params(model: Any, params: Params, z: Any, labels: Likelihoods, weights: np.ndarray) -> Params:
    """`weights` are those of the rows in the fit."""
    found = {name: np.array(value) for name, value in params.items()}
    if isinstance(model, multinomial):
        probs = np.exp(rounded(np.log(found["probs"]), np.array(LOG_STEP)))
        return found | {"probs": probs / probs.sum(1, keepdims=True)}
    if isinstance(model, logistic):
        rows = np.flatnonzero(labels.known)
        return found | {"w": _logistic_weights(model, found, z[rows], labels[rows], weights[rows])}
    return _gaussian(found, z, _class_sizes(z, logits_of(model, found, z), labels, weights))


def _logistic_weights(model: Any, params: Params, z: Any, labels: Likelihoods, weights: np.ndarray) -> np.ndarray:
    """Left exact, the words or categories that only one labeled row has would all show that row's residual."""
    w = np.asarray(params["w"])
    if not len(labels):
        return w
    logits = logits_of(model, params, z)
    given = softmax(logits + labels.log(logits.shape[1]), axis=1)
    r = given.max(1)  # 1 for a sure label
    p = softmax(logits, axis=1)[np.arange(len(labels)), given.argmax(1)]
    residual = np.sqrt(np.mean(np.square(weights * (r - p))))
    squares = z * z
    cell = squares.sum(0) / np.maximum(abs(z).sum(0), 1e-300)  # a typical one, of those that are not about zero
    curvature = model.prior_scale**-2 + np.maximum(weights * p * (1 - p) - weights * r * (1 - r), 0) @ squares
    # Nearly one step for all such columns, since a step that followed a column's own cell would show that cell.
    step = residual * np.median(cell[cell > 0] if cell.any() else 0.0) / curvature
    return rounded(w.T, step).T


def _gaussian(params: dict[str, np.ndarray], z: np.ndarray, sizes: np.ndarray) -> Params:
    """The mean of a class of one row is that row, and the covariance of two is the line between them."""
    covariance = params["variance"] * np.eye(z.shape[1]) if "variance" in params else params["covariance"]
    if covariance.ndim == 3:
        covariance[sizes < GROUP] = np.diag(WITHIN * np.where(np.ptp(z, axis=0) > 0, z.var(0), 1.0))
    steps = np.linalg.cholesky(covariance) / sizes[:, None, None]
    whole = np.linalg.solve(steps, params["mean"][..., None]).round()
    return params | {"mean": (steps @ whole)[..., 0]}


def _class_sizes(z: np.ndarray, logits: np.ndarray, labels: Likelihoods, weights: np.ndarray) -> np.ndarray:
    """Return each class's weight in units of its heaviest row, and at least 1. Equal rows are one."""
    shares = softmax(logits + labels.log(logits.shape[1]), axis=1) * weights[:, None]
    case = row_kinds(z)
    by_case = np.array([np.bincount(case, column) for column in shares.T])
    return np.maximum(np.round(by_case.sum(1) / np.maximum(by_case.max(1), 1e-300)), 1.0)
