"""Where the fit of a regression starts: at a point that allows every response, and then from the labeled rows."""

import itertools
from collections.abc import Iterator

import jax
import numpy as np

from ssl_prob.inference.objective import Objective, objective_of
from ssl_prob.inference.solvers.lbfgs import measure
from ssl_prob.inference.solvers.map import coordinates, full_batch
from ssl_prob.inference.solvers.start import RoughFit, centre_of, jittered, off_the_centre
from ssl_prob.program.prior import constrain
from ssl_prob.program.trace import Params

STEPS = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1e3, 1e4, 1e6)  # from the centre, to find a point with a density
MOST_AXES = 32
ROWS = 1024  # of each kind, in the sample that the tries are fitted to
LEAST_TRIES, MOST_TRIES = 6, 16
AGREED = 3  # tries within a nat of the best, after which no more are made


def regression_start(objective: Objective, rng: np.random.Generator, resample: bool, rough: RoughFit) -> Params:
    """With `resample` it is moved at random, so that restarts differ."""
    prior = objective.prior
    program = prior.program
    params = centre_of(objective, rng)
    if resample and not program.trees.seeded:
        params = jittered(prior, params, rng)
    params = _feasible(objective, params, rng)
    if program.generative:
        # A trace of the other rows keeps the scales of a few labeled ones from collapsing.
        params = rough(_sample(objective, rng, 0.1), params)
        params = off_the_centre(prior, params, rng) if program.inner else params
    if program.n_states == 1 and not program.hidden:
        return params
    sample = _sample(objective, rng, 1.0)
    return _best_split(sample, params if program.generative else rough(sample, params), rng)


def _feasible(objective: Objective, params: Params, rng: np.random.Generator) -> Params:
    """A rate of zero, or a bound inside the responses, leaves a prior's centre with no density and no slope."""
    u = np.asarray(coordinates(objective.prior, params)[0])
    if np.isfinite(_value(objective, u)):
        return params
    directions = list(_directions(len(u), rng))
    for step in STEPS:
        values = [_value(objective, u + step * direction) for direction in directions]
        if np.isfinite(max(values)):
            return jax.device_get(constrain(objective.prior, u + step * directions[np.argmax(values)]))
    return params


def _value(objective: Objective, u: np.ndarray) -> float:
    value, gradient = objective(u)
    return value if np.isfinite(value + gradient.sum()) else -np.inf


def _directions(size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Along one axis, as an intercept or a bound needs; along two, for both bounds; and along all."""
    ends = np.unique(np.r_[: MOST_AXES // 2, -MOST_AXES // 2 : 0] % size)
    axes = [sign * (np.arange(size) == axis) for axis in ends for sign in (1.0, -1.0)]
    yield from axes
    if size <= 6:
        yield from map(sum, itertools.combinations(axes, 2))
    yield from (np.ones(size), -np.ones(size), *rng.normal(size=(8, size)))


def _sample(objective: Objective, rng: np.random.Generator, unlabeled_share: float) -> Objective:
    """Some rows of each kind. The unlabeled ones weigh at most this share of what the labeled ones do."""
    labels = objective.labels
    rows = rng.permutation(np.flatnonzero(objective.weight > 0))
    labeled = rows[labels.known[rows]][:ROWS]
    others = rows[~labels.known[rows]][:ROWS]
    weight = np.zeros(len(labels))
    weight[labeled] = objective.weight[labeled]
    if len(others):
        most = unlabeled_share * max(weight.sum(), 1.0)
        weight[others] = objective.weight[others] * min(most / objective.weight[others].sum(), 1.0)
    return objective_of(objective.prior, objective.pool, labels, weight)


def _best_split(sample: Objective, params: Params, rng: np.random.Generator) -> Params:
    """Components that start alike stay alike. So try a few moves, each about as far as one row could tell."""
    prior = sample.prior
    u, scale = jax.device_get(coordinates(prior, params))
    unit = np.minimum(measure(sample, u, scale, False, sample.rounding) * np.sqrt(sample.total_weight), scale)
    runs = [full_batch(sample, params, 100, 1e-5)]
    for attempt in range(1, MOST_TRIES):
        moved = u + (1.0 if attempt % 2 else 0.4) * unit * rng.normal(size=len(u))
        runs.append(full_batch(sample, jax.device_get(constrain(prior, moved)), 100, 1e-5))
        values = np.nan_to_num([run.history[-1] for run in runs], nan=-np.inf)
        if len(runs) >= LEAST_TRIES and np.sum(values > values.max() - 1) >= AGREED:
            break
    return runs[np.argmax(values)].params
