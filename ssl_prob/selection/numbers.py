"""Rows for a blend of regressions: the Fisher criterion in a linear model that spans its members' features."""

from typing import NamedTuple

import numpy as np

from ssl_prob.selection.request import Choice, Request, best

WIDEST = 192  # features


class Design(NamedTuple):
    """Rows as features whose slopes are standard normal, in a model whose noise has variance 1."""

    z: np.ndarray  # of the request's rows
    weights: np.ndarray  # the cases that each of those stands for
    aim: np.ndarray  # Σ z zᵀ over the rows to be predicted, weighted by what an error there costs


def design_of(z: np.ndarray, weights: np.ndarray, aimed: np.ndarray, importance: np.ndarray) -> Design:
    """`aimed` are the rows to be predicted. Only the largest features are kept."""
    if z.shape[1] > WIDEST:
        kept = np.argsort(-np.einsum("ij,ij->j", z, z))[:WIDEST]
        z = z.take(kept, axis=1)
        aimed = aimed.take(kept, axis=1)
    weighted = aimed * np.sqrt(importance / importance.sum())[:, None]
    return Design(z, weights, weighted.T @ weighted)


def least_variance(design: Design, request: Request) -> Choice:
    """Each row most lowers tr(A⁻¹ I_p), the mean variance of the predictions, given the rows before it."""
    rows = np.r_[request.first, request.free]
    z = design.z[rows]
    aim = design.aim
    covariance = _covariance(design, request.labeled)
    moved = z @ covariance
    variance = np.vecdot(moved, z)
    shared = np.vecdot(moved @ aim, moved)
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
        along = z @ change
        aimed = z @ (covariance @ (aim @ change))
        shared += along * (along * (change @ aim @ change) - 2 * aimed)
        variance -= along**2
        covariance -= np.outer(change, change)
    return Choice(rows[chosen], np.array(gains))


def most_unsure(design: Design, request: Request) -> Choice:
    """The rows whose mean is least sure, which for normal noise are those of most information about the parameters."""
    rows = np.r_[request.first, request.free]
    z = design.z[rows]
    return best(request, rows, np.log1p(np.vecdot(z @ _covariance(design, request.labeled), z)) / 2)


def _covariance(design: Design, labeled: np.ndarray) -> np.ndarray:
    """Return A⁻¹: that of the slopes, given the labels."""
    known = design.z[labeled] * np.sqrt(design.weights[labeled])[:, None]
    return np.linalg.inv(np.eye(known.shape[1]) + known.T @ known)
