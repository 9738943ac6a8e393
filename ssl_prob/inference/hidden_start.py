"""Where a fit with hidden states starts: the best of a few short fits, from random points, to a sample of the rows.

States that start alike stay alike, and two that share one level of the data seldom part.
"""

import jax
import numpy as np
from numpyro.distributions import constraints

from ssl_prob.inference.lbfgs import Round, measure
from ssl_prob.inference.map import coordinates
from ssl_prob.inference.objective import Objective, objective_of
from ssl_prob.inference.solver import solve
from ssl_prob.labels.evidence import UNLABELED
from ssl_prob.program.prior import centre, constrain
from ssl_prob.program.rows import MIN_ROWS
from ssl_prob.program.trace import Params

LEAST_TRIES, MOST_TRIES = 5, 8
AGREED = 3  # tries within a nat of the best, after which no more are made
STEPS, TOL = 40, 1e-5
NUMBERS = 2**12  # of x in the sample, if the rows are short


def hidden_start(objective: Objective, rng: np.random.Generator) -> Params:
    prior, sample = objective.prior, _sample(objective, rng)
    middle, scale = jax.device_get(coordinates(prior, centre(prior)))
    real = prior.positions(prior.sites_in(constraints.real))
    # While the states are alike the transitions have no curvature, and a step in its units would throw them to 0 or 1.
    longest = 4 * scale / np.sqrt(max(sample.total_weight * prior.program.n_columns, 16))
    values, points = list[float](), []
    while len(values) < MOST_TRIES:
        size = np.full(len(middle), 0.5)
        size[real] = 0.3 * (np.fmin(scale, 1.0) if len(values) % 2 else scale)[real]  # a prior may be far too wide
        u = middle + size * rng.normal(size=len(middle))
        metric = np.minimum(measure(sample, u, longest, False, sample.rounding), longest)
        run = solve(Round(sample, metric, TOL), u, STEPS)
        values.append(np.nan_to_num(run.history[-1], nan=-np.inf))
        points.append(run.params)
        if len(values) >= LEAST_TRIES and sum(value > max(values) - 1 for value in values) >= AGREED:
            break
    return jax.device_get(constrain(prior, points[np.argmax(values)]))


def _sample(objective: Objective, rng: np.random.Generator) -> Objective:
    """The labeled rows are taken from each class in turn, and weigh no less than the others, to name the classes."""
    program, y, weight = objective.prior.program, objective.y, objective.weight.copy()
    size = max(MIN_ROWS, 16 * program.n_classes, NUMBERS // program.n_columns)
    rows = rng.permutation(np.flatnonzero(weight > 0))
    labeled, others = rows[y[rows] != UNLABELED], rows[y[rows] == UNLABELED]
    turn = np.zeros(len(labeled))
    classes = objective.labels.sure_codes[labeled]  # partial labels take their turn as one more class
    for k in np.unique(classes):
        turn[classes == k] = np.arange(np.sum(classes == k))
    labeled = labeled[np.argsort(turn, kind="stable")][: max(size // 2, size - len(others))]
    others = others[: size - len(labeled)]
    if len(labeled):
        weight[labeled] *= max(1.0, weight[others].sum() / weight[labeled].sum())
    rows = np.sort(np.r_[labeled, others])
    return objective_of(objective.prior, objective.pool.take(rows), objective.labels[rows], weight[rows])
