"""Where a fit starts: from the labeled rows, since a mixture started anywhere else can score chance.

With hidden states it is the best of a few short fits, from random points, to a sample of the rows. States that start
alike stay alike, and two that share one level of the data seldom part.
"""

from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np
from numpyro.distributions import constraints
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array, issparse

from ssl_prob.inference.objective import Objective, objective_of
from ssl_prob.inference.solver import solve
from ssl_prob.inference.solvers.em import em
from ssl_prob.inference.solvers.lbfgs import Metric, Round, measure
from ssl_prob.inference.solvers.map import coordinates, full_batch
from ssl_prob.labels.evidence import UNLABELED, Likelihoods
from ssl_prob.program.pool import Pool, WeightedPool
from ssl_prob.program.prior import Prior, centre, constrain, spread
from ssl_prob.program.program import Program
from ssl_prob.program.reading.seeding import initial_values
from ssl_prob.program.rows import MIN_ROWS
from ssl_prob.program.site_density import IMPOSSIBLE
from ssl_prob.program.trace import Params
from ssl_prob.runtime.blocks import Matrix, as_dense, row_kinds
from ssl_prob.runtime.frequency import Frequency, repeats_of, representative, taken

RoughFit = Callable[[Objective, Params], Params]  # such as `fit_to`

MAX_CLUSTERED = 20_000  # rows
SEEDING_ROWS = 4096  # that an initial value may take a statistic of

LEAST_TRIES, MOST_TRIES = 5, 8
AGREED = 3  # tries within a nat of the best, after which no more are made
STEPS, TOL = 40, 1e-5
NUMBERS = 2**12  # of x in the sample, if the rows are short


def start(
    objective: Objective, rng: np.random.Generator, resample: bool = False, rough: RoughFit | None = None
) -> Params:
    """With `resample`, the labeled rows get random weights, so that restarts differ."""
    prior, pool, y, program = objective.prior, objective.pool, objective.y, objective.prior.program
    if program.hidden:
        return hidden_start(objective, rng)
    params, rough = centre_of(objective, rng), rough or fit_to
    if not program.generative:
        return jittered(prior, params, rng) if resample and not program.trees.seeded else params
    if pool.frequency is not None and (cases := repeats_of(pool.x, pool.frequency)) is not None:
        # The random draws below are then those of the repeated rows, and so is the optimum that they lead to.
        weight = (objective.weight / pool.frequency)[cases]
        pool, y = pool.take(cases).with_frequency(None), y[cases]
        objective = replace(objective, pool=pool, y=y, weight=weight, rows=WeightedPool(pool, y, weight))
    labels = objective.labels
    labeled = labels.known
    weight = labels.start_weights(objective.weight) * (rng.exponential(size=len(y)) if resample else 1.0)
    # A trace of the pool in every class keeps the scale of one labeled row a class from collapsing.
    others = rng.permutation(np.flatnonzero(~labeled & (objective.weight > 0)))[: 16 * program.n_classes]
    guess = y.copy()
    guess[others], weight[others] = np.arange(len(others)) % program.n_classes, 1e-3 / max(len(others), 1)
    never = np.flatnonzero(labels.tally(program.n_classes) == 0)
    if program.indicator and len(never):  # a class that gets no labels starts as the unlabeled rows
        guess[~labeled], weight[~labeled] = rng.choice(never, np.sum(~labeled)), objective.weight[~labeled]
    if _components(program) == 1:
        fitted = rough(objective_of(prior, pool, replace(labels, codes=guess), weight), params)
        return off_the_centre(prior, fitted, rng) if program.inner else fitted

    rows = np.flatnonzero(labeled)
    rows = np.r_[rows, rng.permutation(np.flatnonzero(~labeled & (objective.weight > 0)))[:MAX_CLUSTERED]]
    classes, sample = labels.sure_codes[rows], pool.take(rows)
    if program.x_reads_label:
        params = rough(objective_of(prior, pool, replace(labels, codes=guess), weight), params)
        likeliest = (sample.class_logits(params) + labels[rows].log(program.n_classes)).argmax(1)
        classes = np.where(labels.sure[rows], classes, likeliest)
    states, weight = np.zeros_like(y), np.zeros(len(y))
    states[rows], weight[rows] = _states(sample, params, classes, rng), objective.weight[rows]
    states = 2 * states + labeled if program.indicator else states
    return rough(objective_of(prior, pool, Likelihoods(states), weight, states=True), params)


def fit_to(objective: Objective, params: Params, metric: Metric | None = None) -> Params:
    """A rough fit to rows that all have a label."""
    if objective.path.name == "exponential":
        return em(objective, params, 5, 1e-6).params
    return full_batch(objective, params, 200, 1e-6, metric).params


def seeded(prior: Prior, pool: Pool, rng: np.random.Generator) -> Params:
    """The program's own initial values, and for its other sites a point near the centre of their priors."""
    params = jax.device_get(centre(prior))
    rows = np.asarray(as_dense(representative(pool.x, pool.frequency, SEEDING_ROWS)), float)
    own = jax.device_get(initial_values(prior.program, rows, rng.integers(2**31)))
    sd = jax.device_get(spread(prior, params | own))
    return jittered(prior, params, rng, [name for name in params if not np.isnan(sd[name]).all()]) | own


def centre_of(objective: Objective, rng: np.random.Generator) -> Params:
    """The prior's centre, moved off any symmetry that a gradient could never leave."""
    prior, program = objective.prior, objective.prior.program
    params = jax.device_get(centre(prior))
    if program.trees.seeded:
        return seeded(prior, objective.pool, rng)
    components = program.n_states > program.n_classes and not program.regression  # which parts its own later
    if objective.path.name == "exponential" or components or program.inner:
        return jittered(prior, params, rng)
    u, scale = jax.device_get(coordinates(prior, params))
    for _ in range(2):  # equal class counts give an intercept no gradient either, but only until the rest moves
        gradient = objective(u)[1]
        if not (stuck := [name for name, g in prior.split(gradient).items() if g.size > 1 and not g.any()]):
            return params
        u = u + 1e-3 * scale * np.sign(gradient)
    return jittered(prior, params, rng, stuck)


def off_the_centre(prior: Prior, params: Params, rng: np.random.Generator) -> Params:
    """A few labels may leave a factor's loadings at zero, where no number of rows gives them a gradient."""
    middle, sd = jax.device_get([centre(prior), spread(prior, params)])
    near = [name for name in params if np.all(np.abs(params[name] - middle[name]) < 1e-3 * np.fmin(sd[name], 1.0))]
    return jittered(prior, params, rng, near)


def jittered(prior: Prior, params: Params, rng: np.random.Generator, names: list[str] | None = None) -> Params:
    sd = jax.device_get(spread(prior, params))
    moved = dict(params)
    for name in prior.sites_in(constraints.real):
        if names is None or name in names:
            moved[name] = params[name] + 0.3 * np.fmin(sd[name], 1.0) * rng.normal(size=sd[name].shape)
    return moved


def _components(program: Program) -> int:
    return program.n_states // program.n_classes // (1 + program.indicator)


def _states(pool: Pool, params: Params, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A state for each row: its class, and a cluster for its component."""
    program = pool.path.program
    width = _components(program)
    points = _comparable(pool.x)
    if not program.x_reads_label:
        component = _clusters(points, width, rng, pool.frequency)
        counts = np.full((width, program.n_classes), 0.1)
        np.add.at(counts, (component[classes != UNLABELED], classes[classes != UNLABELED]), 1)
        drawn = (np.log(counts)[component] + rng.gumbel(size=(len(classes), program.n_classes))).argmax(1)
        if width == program.n_classes:  # a component may be the true class behind a noisy label, so its number matters
            component = linear_sum_assignment(counts / counts.sum(0), maximize=True)[1][component]
        return np.where(classes == UNLABELED, drawn, classes) * width + component
    best = pool.take(np.arange(min(len(pool), 64))).log_joint(params).max(0)
    possible = np.where(np.isnan(best), True, best > IMPOSSIBLE / 2).reshape(program.n_classes, width, -1).max(2)
    states = classes * width
    for k in np.unique(classes):
        members, components = np.flatnonzero(classes == k), np.flatnonzero(possible[k])
        if len(components):
            cluster = _clusters(points[members], len(components), rng, taken(pool.frequency, members))
            states[members] += components[cluster]
    return states


def _comparable(x: Matrix) -> Matrix:
    """Rows between which distance means something: sparse ones of length 1, dense ones standardised."""
    if issparse(x):
        x = csr_array((np.sqrt(np.abs(x.data)), x.indices, x.indptr), x.shape)
        return csr_array(x / np.sqrt(np.maximum((x * x).sum(1), 1e-300))[:, None])
    masked = np.ma.masked_invalid(x)
    return ((masked - masked.mean(0)) / masked.std(0)).filled(0.0)


def _clusters(points: Matrix, k: int, rng: np.random.Generator, frequency: Frequency = None) -> np.ndarray:
    if points.shape[0] <= k or k == 1:
        return np.arange(points.shape[0]) % k
    from sklearn.cluster import KMeans

    if issparse(points):
        points = csr_array((points.data, points.indices.astype(np.int32), points.indptr.astype(np.int32)), points.shape)
    k = min(k, _count_distinct(points, frequency))  # KMeans warns of a cluster that stays empty
    means = KMeans(k, n_init=1, max_iter=20, random_state=rng.integers(2**31))
    return means.fit_predict(points, sample_weight=frequency)


def _count_distinct(points: Matrix, frequency: Frequency) -> int:
    kinds = row_kinds(points, 6)
    return max(len(np.unique(kinds if frequency is None else kinds[frequency > 0])), 1)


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
