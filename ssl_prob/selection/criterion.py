"""Equation (4) with a prior: choose the labels that most lower R = ½ tr(A⁻¹ I_p).

A = Λ + n I_marginal + Σ labeled I_conditional(x), and I_p is the mean I_conditional of the pool or of a target.
"""

from typing import NamedTuple

import numpy as np

from ssl_prob.selection.factors import Design, Factors, Posterior, joined
from ssl_prob.selection.greedy import greedy
from ssl_prob.selection.request import Choice, Request, priority_sample, shortlist
from ssl_prob.selection.task import Population, Task, informative, probabilities


class Allowances(NamedTuple):
    """Departures from the criterion as it stands, which takes the fit for the truth."""

    moderation: float = 0.0  # how much of the posterior variance of a row's log odds softens its probabilities
    focus: float = 0.0  # I_p weighs each row by its doubt to this power


EXACT = Allowances()


def minimise(request: Request, allowances: Allowances = EXACT) -> Choice:
    """Greedily. A long batch is chosen in parts, each with a new shortlist and a fresh A."""
    capacity = min(task.space.capacity for task in request.tasks)
    indices, gains = np.zeros(0, int), np.zeros(0)
    free, wanted = request.free, len(request.first) + request.n
    part = wanted if len(free) + len(request.first) <= capacity else max(capacity // 4, 1)
    while len(indices) < wanted:
        forced = request.first[len(indices) :][:part]
        candidates = np.r_[forced, shortlist(request, free, capacity - len(forced))]
        designs = [design(request, task, candidates, indices, allowances) for task in request.tasks]
        chosen, gained = greedy(designs, min(part, wanted - len(indices)), request.cost[candidates], len(forced))
        indices, gains = np.r_[indices, candidates[chosen]], np.r_[gains, gained]
        free = free[~np.isin(free, indices)]
    return Choice(indices, gains)


def labeled_factors(request: Request, task: Task) -> Factors:
    request.note(*task.space.notes)
    rows = np.flatnonzero(task.labeled)
    kept, weight = priority_sample(task.rows.doubt[rows], 2 * task.space.capacity, request.rng)
    if len(kept) < len(rows):
        request.note(f"A weighted sample of {len(kept):,} rows stands for the {len(rows):,} labeled ones.")
    return informative(*task.rows.contrasts(task.space, rows[kept])).weighted(weight)


def design(
    request: Request, task: Task, candidates: np.ndarray, pending: np.ndarray, allowances: Allowances = EXACT
) -> Design:
    """For these candidates, once the `pending` rows are labeled too."""
    space, labeled = task.space, labeled_factors(request, task)
    posterior, target = space.posterior(labeled), task.target or task.rows

    def factors(population: Population, rows: np.ndarray) -> tuple[Factors, np.ndarray]:
        slopes, odds = population.contrasts(space, rows)
        if not odds.size:
            return informative(slopes, odds), np.ones(len(rows))
        if allowances.moderation:
            odds = moderated(posterior, slopes, odds, allowances.moderation)
        return informative(slopes, odds), (1 - np.square(probabilities(odds)).sum(1)) ** allowances.focus

    # The candidates are part of the pool, so only the rest of it needs to be sampled.
    unlabeled, rest = ~task.labeled[candidates], np.ones(len(target.pool), bool)
    if task.target is None:
        rest[candidates[unlabeled]] = False
    kept, boost = priority_sample(target.doubt[rest], space.capacity, request.rng)
    if len(kept) < rest.sum():
        request.note(f"I_p was estimated from a weighted sample of the {len(rest):,} rows.")
    (own, own_focus), (others, focus) = factors(task.rows, candidates), factors(target, np.flatnonzero(rest)[kept])
    weight = np.r_[own_focus * (task.target is None), focus * boost] * task.weight / len(rest)
    if len(pending := pending[~task.labeled[pending]]):
        posterior = space.posterior(joined(labeled, factors(task.rows, pending)[0]))
    return posterior.design(joined(own.weighted(unlabeled * 1.0), others), len(candidates), weight)


def moderated(posterior: Posterior, slopes: Factors, odds: np.ndarray, amount: float) -> np.ndarray:
    """The log odds of the posterior's mean prediction, by MacKay's probit approximation."""
    variance = np.maximum(np.einsum("ijj->ij", posterior.variance(slopes)), 0)
    return odds / np.sqrt(1 + amount * np.pi / 8 * variance)
