"""Rows for a blend of regressions: the Fisher criterion in a linear model that spans its members' features."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from ssl_prob.selection.request import Choice, Request, best


class Design(NamedTuple):
    """Rows as features whose coefficients are standard normal, in a model whose noise has variance 1."""

    z: np.ndarray  # of the request's rows
    weights: np.ndarray  # the cases that each of those stands for
    aim: np.ndarray  # Σ z zᵀ over the rows to be predicted, weighted by what an error there costs


def least_variance(design: Design, request: Request) -> Choice:
    """Each row most lowers tr(A⁻¹ I_p), the mean variance of the predictions, given the rows before it."""
    rows = np.r_[request.first, request.free]
    z, aim = _whitened(design, request.labeled, rows)
    covariance = np.eye(z.shape[1])
    variance = np.vecdot(z, z)
    shared = np.vecdot(z @ aim, z)
    open_rows = np.ones(len(rows), bool)
    ties = 1 + 1e-9 * request.rng.random(len(rows))
    chosen = []
    gains = []
    for step in range(len(request.first) + request.n):
        gain = np.maximum(shared, 1e-300) / (1 + variance)
        i = step if step < len(request.first) else int(np.argmax(open_rows * ties * gain / request.cost[rows]))
        chosen.append(i)
        gains.append(gain[i])
        open_rows[i] = False
        # One more label changes the covariance by rank one.
        change = covariance @ z[i] / np.sqrt(1 + variance[i])
        along, aimed = (z @ np.c_[change, covariance @ (aim @ change)]).T
        shared += along * (along * (change @ aim @ change) - 2 * aimed)
        variance -= along**2
        covariance -= np.outer(change, change)
    return Choice(rows[chosen], np.array(gains))


def most_unsure(design: Design, request: Request) -> Choice:
    """The rows whose mean is least sure, which for normal noise are those of most information about the parameters."""
    rows = np.r_[request.first, request.free]
    z, _ = _whitened(design, request.labeled, rows)
    return best(request, rows, np.log1p(np.vecdot(z, z)) / 2)


def _whitened(design: Design, labeled: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return those rows and the aim, in coordinates in which the posterior is standard normal."""
    known = design.z[labeled]
    identity = np.eye(known.shape[1])
    root = np.linalg.cholesky(identity + (known.T * design.weights[labeled]) @ known)
    inverse = solve_triangular(root, identity, lower=True)
    return design.z[rows] @ inverse.T, inverse @ design.aim @ inverse.T
