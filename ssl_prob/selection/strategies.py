"""A strategy is a function from a `Request` to a `Choice`, and a row of `STRATEGIES`."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import entr, ndtri

from ssl_prob.selection.coverage import misfits, unreached, varied
from ssl_prob.selection.criterion import factors_of, labeled_sample, minimise
from ssl_prob.selection.request import Choice, Request, at_random, best, shortlist
from ssl_prob.selection.resampling import optimum
from ssl_prob.selection.task import Task, informative, probabilities

COMMITTEE, BALD_DRAWS = 16, 64
COVERING = 2 / 3  # of a batch, if the model is wrong
MISFIT = (
    "The fit gets more of its own labels wrong than a flexible model does without them, so most of these rows were "
    'chosen to cover the pool. Try another model, or "auto".'
)
SCORED = 2**16  # the most rows that have their slopes computed, on the linear path; elsewhere, those of a design


def auto(request: Request) -> Choice:
    """The Fisher criterion, allowing for an unsure or a wrong fit, after a visit to any cluster that has no label."""
    known, most = np.r_[request.labeled, request.first], -(-request.n // 4)
    request = _with(request, unreached(request.x, known, request.free, most, request.cost, request.rng))
    task, *others = request.tasks
    if not others and task.rows.believed is None and misfits(task, request.rng):
        request.note(MISFIT)
        covering = varied(replace(request, n=round(COVERING * request.n))).indices
        request = _with(request, covering[len(request.first) :])
    tasks = [replace(task, rough=True) for task in request.tasks]
    return minimise(replace(request, tasks=tasks), discount=True, in_turn=True)


def _with(request: Request, rows: np.ndarray) -> Request:
    free = request.free[~np.isin(request.free, rows)]
    return replace(request, first=np.r_[request.first, rows], free=free, n=request.n - len(rows))


def resample(request: Request) -> Choice:
    """Draw from the optimal q of equation (4), without replacement."""
    rows, q, *_ = optimum(request, request.n + len(request.first))
    drawn = best(replace(request, cost=np.ones(len(request.cost))), rows, q / request.rng.exponential(size=len(q)))
    weight = np.zeros(len(request.cost))
    weight[rows] = q
    return Choice(drawn.indices, weight[drawn.indices])


def random(request: Request) -> Choice:
    indices = np.r_[request.first, at_random(request.free, request.n, request.rng, request.frequency)]
    return Choice(indices, np.zeros(len(indices)))


def margin(request: Request) -> Choice:
    """The smallest gap between the two likeliest classes."""
    return _by_probabilities(request, lambda p: p[:, 1] + p[:, 1:].sum(1))


def entropy(request: Request) -> Choice:
    return _by_probabilities(request, lambda p: entr(p).sum(1))


def trace(request: Request) -> Choice:
    """Equation (5): tr I_conditional(x), which for logistic regression is p (1 - p) xᵀx."""
    return _by_slopes(request, lambda task: lambda rows: informative(*task.rows.contrasts(task.space, rows)).sizes())


def committee(request: Request) -> Choice:
    """Query by committee: the entropy of the votes of draws from the posterior. Ties go to the more doubtful row."""

    def disagreement(p: np.ndarray) -> np.ndarray:
        votes = (p.argmax(2)[..., None] == np.arange(p.shape[2])).mean(1)
        return entr(votes).sum(1) + 1e-9 * entr(p.mean(1)).sum(1)

    return _by_draws(request, COMMITTEE, disagreement)


def bald(request: Request) -> Choice:
    """The mutual information between a row's label and the parameters (Houlsby et al., 2011)."""
    return _by_draws(request, BALD_DRAWS, lambda p: np.maximum(entr(p.mean(1)).sum(1) - entr(p).sum(2).mean(1), 0))


def _by_probabilities(request: Request, score: Callable[[np.ndarray], np.ndarray]) -> Choice:
    rows = np.r_[request.first, request.free]
    total = sum(task.weight * task.rows.by_row(score) * ~task.labeled for task in request.tasks)
    return best(request, rows, np.asarray(total)[rows], request.tasks[0].rows.pool.group)


def _by_slopes(request: Request, scorer: Callable[[Task], Callable[[np.ndarray], np.ndarray]]) -> Choice:
    block = min(task.space.capacity for task in request.tasks)
    linear = all(task.rows.pool.path.name == "linear" for task in request.tasks)
    rows = np.r_[request.first, shortlist(request, request.free, max(SCORED if linear else block, 2 * request.n))]
    total = np.zeros(len(rows))
    for task in request.tasks:
        request.note(*task.notes)
        scores = map(scorer(task), np.split(rows, range(block, len(rows), block)))
        total += task.weight * np.concatenate(list(scores)) * ~task.labeled[rows]
    return best(request, rows, total)


def _by_draws(request: Request, count: int, score: Callable[[np.ndarray], np.ndarray]) -> Choice:
    """`score` sees (rows, draws, classes): the probabilities under the Laplace posterior of each row's log odds."""

    def scorer(task: Task) -> Callable[[np.ndarray], np.ndarray]:
        posterior = task.space.posterior(factors_of(task, labeled_sample(request, task)))
        quantiles = np.tile(ndtri((np.arange(count) + 0.5) / count), (task.space.rank, 1))
        noise = request.rng.permuted(quantiles, axis=1).T  # a Latin hypercube, the same for every row

        def of_rows(rows: np.ndarray) -> np.ndarray:
            slopes, odds = task.rows.contrasts(task.space, rows)
            values, vectors = np.linalg.eigh(posterior.variance(slopes))
            root = vectors * np.sqrt(np.maximum(values, 0))[:, None] @ vectors.mT
            return score(probabilities(odds[:, None] + noise @ root))

        return of_rows

    return _by_slopes(request, scorer)


class Strategy(NamedTuple):
    choose: Callable[[Request], Choice]
    gain: str  # what its gains measure
    needs: str = "fit"  # or "classes", which rules out a regression, or "nothing"


STRATEGIES = {
    "auto": Strategy(auto, "fall in expected log loss, with unsure predictions discounted"),
    "fisher": Strategy(minimise, "fall in expected log loss"),
    "resample": Strategy(resample, "probability under the optimal q"),
    "margin": Strategy(margin, "one minus the margin", "classes"),
    "entropy": Strategy(entropy, "entropy of the prediction", "classes"),
    "trace": Strategy(trace, "trace of the label's information"),
    "committee": Strategy(committee, "entropy of the votes", "classes"),
    "bald": Strategy(bald, "information about the parameters", "classes"),
    "varied": Strategy(varied, "share of the distance to the nearest label removed", "nothing"),
    "random": Strategy(random, "none", "nothing"),
}
