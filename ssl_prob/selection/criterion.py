"""Equation (4) with a prior: choose the labels that most lower R = ½ tr(A⁻¹ I_p).

A = Λ + n I_marginal + Σ labeled I_conditional(x), and I_p is the mean I_conditional of the pool or of a target.
For a quantity with the slopes J, I_p = 2 JᵀJ, so that R is its variance.
The greedy search picks the row that most lowers R, adds its information to A, and goes on.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from ssl_prob.information.nodes import priority_sample
from ssl_prob.runtime.threads import together
from ssl_prob.selection.factors import Design, Factors, Posterior, explicit, joined
from ssl_prob.selection.request import Choice, Request, shortlist
from ssl_prob.selection.task import Population, Task, informative

IMPURITY_POWER = 0.5
PRECISION = 1e-10  # a gain this far below what was subtracted to reach it has lost most of its digits


class WeightedRows(NamedTuple):
    rows: np.ndarray
    weights: np.ndarray  # the cases that each stands for


def minimise(request: Request, discount: bool = False, in_turn: bool = False) -> Choice:
    """Greedily. A long batch is chosen in parts, each with a new shortlist and a fresh A.

    With `in_turn` the fits that share the batch take turns. In a sum of risks, one that has seen few rows of a rare
    class is sure of itself, gets no say, and so stays that way.
    """
    askers = sorted({task.asker for task in request.tasks if in_turn and not task.labeled[request.free].all()})
    turns = np.ones((1, len(request.tasks)))
    if len(askers) > 1:
        order = request.rng.permutation(askers)[: max(len(request.first) + request.n, 2)]  # the others get no turn
        request = replace(request, tasks=[task for task in request.tasks if task.asker in order])
        turns = 1.0 * (order[:, None] == [task.asker for task in request.tasks])
    capacity = min(task.space.capacity for task in request.tasks)
    indices, gains = np.zeros(0, int), np.zeros(0)
    free, wanted = request.free, len(request.first) + request.n
    part = wanted if len(free) + len(request.first) <= capacity else max(capacity // 3, 1)
    while len(indices) < wanted:
        forced = request.first[len(indices) :][:part]
        candidates = np.r_[forced, shortlist(request, free, capacity - len(forced), len(turns) > 1)]
        jobs = [design_job(request, task, candidates, indices, discount) for task in request.tasks]
        designs = together(jobs, "Weighing the candidates")
        count = min(part, wanted - len(indices))
        waiting = np.roll(turns, -len(indices), axis=0)
        # Of two rows with one gain, the more doubtful is worth more if the model is wrong.
        power = IMPURITY_POWER if discount else 0.0
        liking = np.array([task.rows.impurity_of(candidates) ** power for task in request.tasks])
        chosen, gained = greedy(designs, count, request.cost[candidates] / liking, len(forced), waiting)
        indices, gains = np.r_[indices, candidates[chosen]], np.r_[gains, gained]
        free = free[~np.isin(free, indices)]
    return Choice(indices, gains)


def labeled_sample(request: Request, task: Task) -> WeightedRows:
    request.note(*task.notes)
    # Labels that the program itself accounts for are in the space's own precision already.
    rows = np.flatnonzero(task.labeled & (not task.rows.fit.program.indicator))
    counts, group = task.rows.pool.counts[rows], task.rows.pool.group
    kept, weight = priority_sample(counts * task.rows.impurity[rows], 2 * task.space.capacity, request.rng, group)
    if len(kept) < len(rows):
        request.note(f"A weighted sample of {len(kept):,} rows stands for the {len(rows):,} labeled ones.")
    return WeightedRows(rows[kept], weight * counts[kept])


def factors_of(task: Task, sample: WeightedRows, discount: bool = False) -> Factors:
    return informative(*_contrasts(task.rows, task, sample.rows, discount)).weighted(sample.weights)


def _contrasts(population: Population, task: Task, rows: np.ndarray, discount: bool) -> tuple[Factors, np.ndarray]:
    slopes, odds = population.contrasts(task.space, rows)
    return slopes.weighted(population.restraint(rows)) if discount else slopes, odds


def design_job(
    request: Request, task: Task, candidates: np.ndarray, pending: np.ndarray, discount: bool = False
) -> Callable[[], Design]:
    """For these candidates, once the `pending` rows are labeled too. `discount` applies `trust` and `restraint`.

    All that is random is drawn at once, so the jobs of several tasks may run side by side.
    """
    labeled = labeled_sample(request, task)
    others = _target_sample(request, task, candidates) if task.quantity is None else None
    return partial(_design, task, candidates, pending, discount, labeled, others)


def _target_sample(request: Request, task: Task, candidates: np.ndarray) -> WeightedRows:
    """The candidates are part of the pool, so only the rest of it needs to be sampled."""
    target = task.target or task.rows
    rest = np.ones(len(target.pool), bool)
    if task.target is None:
        rest[candidates[~task.labeled[candidates]]] = False
    counts = target.pool.counts
    sizes = (counts * target.impurity)[rest]
    kept, boost = priority_sample(sizes, task.space.capacity, request.rng, target.pool.group)
    if len(kept) < rest.sum():
        request.note(f"I_p was estimated from a weighted sample of the {len(rest):,} rows.")
    return WeightedRows(np.flatnonzero(rest)[kept], boost * counts[rest][kept])


def _design(
    task: Task,
    candidates: np.ndarray,
    pending: np.ndarray,
    discount: bool,
    known: WeightedRows,
    aim: WeightedRows | None,
) -> Design:
    space = task.space
    labeled = factors_of(task, known, discount)
    posterior = space.posterior(labeled)

    def factors(population: Population, rows: np.ndarray) -> tuple[Factors, np.ndarray]:
        slopes, odds = _contrasts(population, task, rows, discount)
        return informative(slopes, odds), trust(posterior, slopes) if discount and odds.size else np.ones(len(rows))

    own, own_trust = factors(task.rows, candidates)
    if aim is None:
        quantity = cast(np.ndarray, task.quantity)
        slopes = np.zeros((len(quantity), *own.e.shape[1:]))
        slopes[:, 0] = quantity
        others = explicit(slopes)
        weight = np.r_[np.zeros(len(candidates)), np.full(len(slopes), 2.0)]
    else:
        target = task.target or task.rows
        counts = target.pool.counts
        others, trusted = factors(target, aim.rows)
        own_counts = counts[candidates] if task.target is None else 0.0
        weight = np.r_[own_trust * own_counts, trusted * aim.weights] * task.weight / counts.sum()
    pending = pending[~task.labeled[pending]]
    if len(pending):
        posterior = space.posterior(joined(labeled, informative(*_contrasts(task.rows, task, pending, discount))))
    unlabeled = ~task.labeled[candidates]
    return posterior.design(joined(own.weighted(unlabeled * 1.0), others), len(candidates), weight)


def trust(posterior: Posterior, slopes: Factors) -> np.ndarray:
    """MacKay's κ² = 1 / (1 + π v / 8), for the posterior variance v of the log odds of a row's two likeliest classes.

    R charges a row in proportion to v, which holds only while v is small: a prediction can be no worse than a guess.
    With few labels, a few outlying rows would otherwise carry most of R.
    """
    first = Factors(slopes.x, slopes.a[:, :1], slopes.e[:, :1])
    return 1 / (1 + np.pi / 8 * np.maximum(posterior.variance(first)[:, 0, 0], 0))


def _gains(design: Design) -> np.ndarray:
    """The fall in R from each candidate alone: ½ tr((I + G A⁻¹ Gᵀ)⁻¹ G A⁻¹ I_p A⁻¹ Gᵀ), by Woodbury's identity."""
    variance, reach = design.variance, design.reach
    if variance.shape[1] == 1:
        return 0.5 * reach[:, 0, 0] / (1 + np.abs(variance[:, 0, 0]))
    return 0.5 * np.einsum("ijj->i", np.linalg.solve(np.eye(variance.shape[1]) + variance, reach))


def _label(design: Design, c: int) -> None:
    """Update every candidate for the label of `c`. The information does not depend on what that label is."""
    variance, reach = design.variance, design.reach
    values, vectors = np.linalg.eigh(variance[c])
    inverse_root = vectors / np.sqrt(1 + np.abs(values))
    u, w = design.label(c, inverse_root)
    half = u @ (w - 0.5 * u @ (inverse_root.T @ reach[c] @ inverse_root)).mT
    variance -= u @ u.mT
    reach -= half + half.mT


def greedy(
    designs: Sequence[Design], n: int, cost: np.ndarray, forced: int, turns: np.ndarray
) -> tuple[list[int], list[float]]:
    """Up to `n` candidates, by gain for cost, and their gains summed over the designs. The first `forced` come first.

    `cost` has a row for each design. Each row of `turns` in turn weighs the designs that decide a pick. The batch ends
    early when rounding would decide, which takes a label that says vastly more than the prior.
    """
    chosen = []
    gained = []
    free = np.ones(cost.shape[1], bool)
    noise = PRECISION * np.array([np.einsum("ijj->i", design.reach) for design in designs])
    for step in range(n):
        each = np.maximum([_gains(design) for design in designs], 0.0)
        deciding = turns[step % len(turns)]
        score = deciding @ (each / cost)
        c = step if step < forced else int(np.where(free, score, -1.0).argmax())
        if step >= max(forced, 1) and score[c] < (deciding @ (noise / cost))[free].max():
            break
        chosen.append(c)
        gained.append(float(each[:, c].sum()))
        free[c] = False
        if step < n - 1:
            for design in designs:
                _label(design, c)
    return chosen, gained
