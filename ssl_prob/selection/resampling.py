"""Equation (4) itself: the distribution q over candidates that minimises ½ tr((A + n I_q)⁻¹ I_p).

The risk is convex in q. With d(x) the rate at which weight on x lowers it, no q can do better than this one by more
than max d - Σ q d, which is zero at the optimum (the equivalence theorem of optimal design).
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

from ssl_prob.selection.criterion import design_job
from ssl_prob.selection.factors import stacked
from ssl_prob.selection.primal import Primal
from ssl_prob.selection.request import Request, shortlist

MAX_STEPS = 500
GAP = 1e-3  # at which to stop, relative to Σ q d
WORK = 2**30  # multiplications in one step


class Optimum(NamedTuple):
    rows: np.ndarray
    q: np.ndarray
    gain: float  # how far n labels from q lower the risk; with no n, n times their risk, negated
    gap: float  # how much more any q on these rows could gain
    rates: np.ndarray  # d


class _Reached(Exception):
    pass


def optimum(request: Request, n: float | None) -> Optimum:
    """With no `n`, A is left out: this is the limit of many labels, which the paper states."""
    count = min(task.space.capacity for task in request.tasks)
    for task in request.tasks:
        size, rank = task.rows.point.prior.size, task.space.rank
        primal = getattr(task.space.posterior, "func", None) is Primal
        if n is None and not primal:
            raise ValueError(f"With {size:,} parameters I_q is singular, so equation (4) needs its prior: pass n.")
        count = min(count, max(WORK // size**2, 2 * size) // rank if primal else int(WORK ** (1 / 3)) // rank)
    rows = np.r_[request.first, shortlist(request, request.free, max(count, 2 * request.n))]
    none = np.zeros(0, int)
    parts = [_on_span(*design_job(request, task, rows, none)().whitened(), n) for task in request.tasks]
    return Optimum(rows, *_solve(parts, n, request.cost[rows]))


def _on_span(g: np.ndarray, target: np.ndarray, n: float | None) -> tuple[np.ndarray, np.ndarray]:
    """G and a root of I_p, in the directions that the candidates inform."""
    flat = stacked(g)
    values, vectors = np.linalg.eigh(flat.T @ flat)
    basis = vectors[:, values > 1e-12 * values.max(initial=0)]
    inside = basis.T @ target @ basis
    if n is None and np.trace(inside) < (1 - 1e-6) * np.trace(target):
        raise ValueError("No mix of these candidates determines every prediction, so equation (4) is infinite: pass n.")
    values, vectors = np.linalg.eigh(inside)
    return g @ basis, vectors * np.sqrt(np.maximum(values, 0))


def _solve(parts: list, n: float | None, cost: np.ndarray) -> tuple[np.ndarray, float, float, np.ndarray]:
    """L-BFGS on z, where the share of the budget that a row takes is z² / Σ z²."""
    own, labels = (0.0, 1.0) if n is None else (1.0, n)
    before = own * sum(np.square(root).sum() for _, root in parts) / 2
    cost = cost / cost.mean()

    def evaluated(share: np.ndarray) -> tuple[float, np.ndarray]:
        risk, rates = 0.0, np.zeros(len(share))
        for g, root in parts:
            flat = stacked(g)
            weighted = flat * np.sqrt(labels * share / cost).repeat(g.shape[1])[:, None]
            precision = weighted.T @ weighted
            precision[np.diag_indices_from(precision)] += own + 1e-13 * precision.diagonal().max(initial=0)
            solved = cho_solve(cho_factor(precision, check_finite=False), root, check_finite=False)
            risk += np.vdot(root, solved) / 2
            rates += labels * np.square(flat @ solved).reshape(len(share), -1).sum(1) / 2 / cost
        return risk, rates

    share = np.full(len(cost), 1 / len(cost))
    risk, rates = evaluated(share)
    best = (rates.max() - share @ rates, share, risk, rates)
    unit = max(share @ rates, 1e-300)

    def objective(z: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        share = z * z / (z @ z)
        risk, rates = evaluated(share)
        best = min(best, (rates.max() - share @ rates, share, risk, rates), key=lambda entry: entry[0])
        if best[0] <= GAP * (best[1] @ best[3]):
            raise _Reached
        return risk / unit, -2 * z * (rates - share @ rates) / (z @ z) / unit

    try:
        options = {"maxfun": MAX_STEPS, "ftol": 0, "gtol": 0}
        minimize(objective, np.sqrt(share), jac=True, method="L-BFGS-B", options=options)
    except _Reached:
        pass
    gap, share, risk, rates = best
    return share / cost / (share / cost).sum(), float(before - risk), float(max(gap, 0)), rates
