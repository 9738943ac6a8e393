"""What a regression predicts, at its estimate or when it is fitted again to other labels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logsumexp

from ssl_prob.inference.effects.average import predictions
from ssl_prob.inference.effects.groups import Effects, effects_of
from ssl_prob.inference.estimate import weighted
from ssl_prob.inference.learner import Folds, Learner
from ssl_prob.inference.protocol import Predicted
from ssl_prob.information.scores import equally_weighted, log_joint_of
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.program.checks.bind import bind, likely_cause
from ssl_prob.program.densities.grid import MEDIUM, Grid, nodes_for, quantiles
from ssl_prob.program.densities.paths import General
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import Prior
from ssl_prob.program.program import Program
from ssl_prob.program.responses import MISSED_MASS, moments
from ssl_prob.program.trace import LABEL, Params
from ssl_prob.runtime.blocks import Matrix, as_dense
from ssl_prob.runtime.compiling import jit, jit_with
from ssl_prob.runtime.threads import together


class Refit(NamedTuple):
    prior: Prior
    params: Params
    effects: Effects | None


Measure = Callable[[Refit, Pool, np.ndarray], np.ndarray]  # on these rows, given their responses


def predicted_from(table: np.ndarray, log_density: np.ndarray | None = None) -> Predicted:
    """From (..., 2): the mean and the variance as the program gave them."""
    mean = np.where(np.isfinite(table[..., 0]), table[..., 0], np.nan)
    return Predicted(mean, np.where(np.isnan(mean + table[..., 1]), np.inf, table[..., 1]), log_density)


def predicted_at(pool: Pool, params: Params) -> Predicted:
    return predicted_from(pool.unlowered.map(moments, params) if len(pool) else np.zeros((0, 2)))


def require_mean(mean: np.ndarray, program: Program, x: Matrix, names: tuple[str, ...]) -> np.ndarray:
    lacking = np.flatnonzero(np.isnan(mean))
    if not len(lacking):
        return mean
    if np.isnan(x[lacking[:1]].sum()):
        cause = likely_cause(bind(program, x[lacking[:1]], names=names))
        raise ValueError(f"The program gives row {lacking[0]} no mean. {cause}")
    response = program.response
    assert response is not None
    raise ValueError(
        f"Site 'y' ({response.distribution.__name__}) has no finite mean in row {lacking[0]}: its tail is too heavy, "
        "or an argument is out of range there. Use predict_interval, which at a level near 0 gives the median."
    )


def averaged_quantiles(
    effects: Effects, prior: Prior, pool: Pool, params: Params, new: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """(rows, shares), over the prior of the effects that the fit has not seen."""
    pool = pool.uncensored
    spread = predictions(effects, prior, pool, params, new)
    y, volume = _around(pool.path, params, as_dense(pool.x), spread)
    grid = Grid(y, jnp.asarray(predictions(effects, prior, pool, params, new, np.asarray(y))), volume)
    missed = ~(np.abs(logsumexp(np.asarray(grid.log_mass), axis=1)) < MISSED_MASS)
    if missed.any():
        raise ValueError(
            f"For some rows of new groups, y is too widely spread over the sites {list(effects.sites)} to give an "
            "interval. Leave those rows out, or fit again with some labeled rows of their groups."
        )
    return np.asarray(_quantiles(prior.program.counts_y, grid, shares))


@jit
def _around(path: General, params: Params, x: Array, spread: Array) -> tuple[Array, Array]:
    """Each row's nodes and their volumes, for a y with about this mean and variance."""

    def of_row(row: Array, spread: Array) -> tuple[Array, Array]:
        like = path.program.on_row(params, row, path.program.first_state(), {})[LABEL]["fn"]
        return nodes_for(lambda y: -jnp.abs(y - spread[0]) / jnp.sqrt(spread[1]), like, MEDIUM)

    return jax.vmap(of_row)(x, spread)


@jit_with(static=1)
def _quantiles(discrete: bool, grid: Grid, shares: Array) -> Array:
    return jax.vmap(lambda own: quantiles(own, discrete, shares))(jax.tree.map(lambda part: part[:, None], grid))


def cross_validated(learner: Learner, labels: Likelihoods, folds: Folds) -> Predicted:
    """For the folds' rows in turn, each from a fit without its fold's labels."""
    table = _by_fold(learner, labels, folds, (_log_densities, _moments)).reshape(-1, 3)
    return predicted_from(table[:, 1:], table[:, 0])


def held_out_densities(learner: Learner, labels: Likelihoods, folds: Folds) -> np.ndarray:
    """The `log_density` of `cross_validated`, by itself."""
    return _by_fold(learner, labels, folds, (_log_densities,)).ravel()


def refitted(learner: Learner, labelings: Sequence[Likelihoods]) -> Predicted:
    """(labelings, rows)."""

    def on_every_row(labels: Likelihoods) -> np.ndarray:
        return _moments(_refit(learner, labels), learner.pool, labels.codes)

    tables = together([partial(on_every_row, labels) for labels in labelings], "Fitting with labels held out")
    return predicted_from(np.reshape(tables, (len(labelings), len(learner.pool), 2)))


def _by_fold(learner: Learner, labels: Likelihoods, folds: Folds, measures: Sequence[Measure]) -> np.ndarray:
    """(rows, columns): what the measures give, side by side."""
    learner = learner.with_metric(labels)

    def of_fold(kept: Likelihoods, rows: np.ndarray) -> np.ndarray:
        refit = _refit(learner, kept)
        pool = learner.pool.take(rows).unlowered
        return np.column_stack([measure(refit, pool, labels.codes[rows]) for measure in measures])

    jobs = [partial(of_fold, *fold) for fold in zip(folds.labelings(labels), folds.scored, strict=True)]
    return np.concatenate(together(jobs, "Fitting with labels held out")) if jobs else np.zeros(0)


def _refit(learner: Learner, labels: Likelihoods) -> Refit:
    """A group whose rows were all hidden is new to the refit."""
    params = learner.estimate(labels)
    sites = learner.settings.integrate
    if not sites:
        return Refit(learner.prior, params, None)
    objective = weighted(learner.prior, learner.pool, labels, learner.settings)
    return Refit(learner.prior, params, effects_of(sites, objective, params))


def _moments(refit: Refit, pool: Pool, y: np.ndarray) -> np.ndarray:
    prior, params, effects = refit
    return pool.unlowered.map(moments, params) if effects is None else predictions(effects, prior, pool, params)


def _log_densities(refit: Refit, pool: Pool, y: np.ndarray) -> np.ndarray:
    """A refit that failed on a row gives its response next to no density."""
    prior, params, effects = refit
    if effects is None:
        found = log_joint_of(pool.path.given_x, params, equally_weighted(pool.x, {LABEL: y[:, None]}))
    else:
        found = predictions(effects, prior, pool, params, y=y[:, None])
    return np.fmax(logsumexp(found, axis=1), -1e12)
