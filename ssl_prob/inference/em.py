"""Expectation-maximisation for any program."""

import functools
import logging
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_prob.inference import lbfgs
from ssl_prob.inference.mstep import expected_log_posterior, sweep
from ssl_prob.inference.objective import Objective, Tilt, row_log_likelihood
from ssl_prob.inference.solver import Estimate, Step, Stop, solve
from ssl_prob.program.density import IMPOSSIBLE
from ssl_prob.program.paths import General
from ssl_prob.program.pool import coefficients
from ssl_prob.program.prior import Prior, unconstrain
from ssl_prob.program.rows import Rows
from ssl_prob.program.trace import Params
from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.blocks import total
from ssl_prob.runtime.compiling import ONCE, jit, jit_with

Metrics = dict[tuple[str, ...], lbfgs.Metric]  # by the sites that L-BFGS moves together

INNER_STEPS = 30  # of L-BFGS in one M-step; EM needs only an improvement

_log = logging.getLogger(__name__)


class EMState(NamedTuple):
    params: Params
    value: float
    statistics: Tree  # the E-step at `params`
    tilt: Tilt
    solvable: np.ndarray  # (sites,): those that a rule of the M-step is still thought to maximise
    metrics: Metrics
    steps: int


@dataclass(frozen=True)
class EM:
    """A step that falls by more than rounding is logged and refused. It is taken again by L-BFGS, or ends the fit."""

    objective: Objective
    tol: float

    def init(self, params: Params) -> tuple[EMState, float]:
        objective = self.objective
        solvable = np.full(len(objective.prior.program.parameters), objective.path.name == "exponential")
        state = EMState(params, *objective.expect(params), solvable, {}, 0)
        return state, state.value

    def step(self, state: EMState) -> Step[EMState]:
        objective, old = self.objective, state.value
        params, solvable, metrics = _m_step(objective, state)
        value, statistics, tilt = objective.expect(params)
        slack = max(1e-9, 100 * objective.rounding) * max(abs(old), objective.total_weight, 1)
        if not value >= old - slack or value == np.inf:
            _log.info("EM refused step %d, which took the objective from %r to %r.", state.steps + 1, old, value)
            retry = state._replace(solvable=np.zeros_like(solvable), metrics=metrics)  # a rule may have misjudged Q
            return Step(retry, None, stop=None if solvable.any() else Stop.NO_IMPROVEMENT)
        converged = value - old <= self.tol * max(abs(old), 1)
        state = EMState(params, value, statistics, tilt, solvable, metrics, state.steps + 1)
        return Step(state, value, converged, Stop.CONVERGED if converged and self.tol > 0 else None)

    def params(self, state: EMState) -> Params:
        return jax.device_get(state.params)


def em(objective: Objective, params: Params, max_steps: int, tol: float) -> Estimate[Params]:
    return solve(EM(objective, tol), params, max_steps)


def _m_step(objective: Objective, state: EMState) -> tuple[Params, np.ndarray, Metrics]:
    """The new parameters, with the state's `solvable` and `metrics` brought up to date."""
    prior, params, solvable, metrics = objective.prior, state.params, state.solvable, dict(state.metrics)
    review = (state.steps + 1).bit_count() == 1  # curvature changes fast at first, then slowly
    if solvable.any():
        params, still = sweep(prior, objective.path, state.statistics, params, solvable)
        solvable = np.asarray(still)
        if review and state.steps >= 31 and _coupled(objective, state.statistics, state.params, params, solvable):
            solvable = np.zeros_like(solvable)
    if rest := tuple(name for name, solved in zip(prior.program.parameters, solvable, strict=True) if not solved):
        if review:
            metrics.clear()
        params = _numerical_m_step(objective, state.statistics, state.tilt, params, rest, metrics)
    return params, solvable, metrics


def _coupled(objective: Objective, statistics: Tree, old: Params, new: Params, solvable: np.ndarray) -> bool:
    """Whether a second sweep gains nearly as much as the first, so that the sites are better moved together."""
    prior, path = objective.prior, objective.path
    again = sweep(prior, path, statistics, new, solvable)[0]
    before, once, twice = (float(_q(prior, path, statistics, params)) for params in (old, new, again))
    return twice - once > max(0.5 * (once - before), 1e-13 * abs(once))


_q = jit(expected_log_posterior, ONCE)


def _numerical_m_step(
    objective: Objective, statistics: Tree, tilt: Tilt, params: Params, names: tuple[str, ...], metrics: Metrics
) -> Params:
    prior, path = objective.prior, objective.path
    start = np.asarray(unconstrain(prior, params))[prior.positions(names)]

    def q(v: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = _on_statistics(names, prior, path, statistics, params, v)
        return float(value), np.asarray(gradient)

    def q_on_rows(old: Tree, v: np.ndarray) -> tuple[float, np.ndarray]:
        new = coefficients(path, _with(names, prior, params, v))
        value, gradient = objective.rows.total(_on_rows, old, new, tilt)
        log_prior, gradient = _through_rows(names, prior, path, gradient, params, v)
        return float(value) + float(log_prior), np.asarray(gradient)

    if path.name != "exponential":  # a density may have kinks, where a metric that is kept would mislead
        from_old = functools.partial(q_on_rows, coefficients(path, params))
        found = lbfgs.maximise(from_old, start, np.ones_like(start), INNER_STEPS, 1e-13, objective.rounding)
        return _with(names, prior, params, found.params)
    if names not in metrics:
        metrics[names] = lbfgs.measure(q, start, np.ones_like(start), len(start) <= lbfgs.SMALL, objective.rounding)
    return _with(names, prior, params, solve(lbfgs.Round(q, metrics[names], 1e-13), start, INNER_STEPS).params)


@jit_with(static=1)
def _with(names: tuple[str, ...], prior: Prior, params: Params, v: Array) -> Params:
    return prior.moved(params, names, v)


@jit_with(static=1)
def _on_statistics(names: tuple, prior: Prior, path: General, statistics: Tree, params: Params, v: Array) -> tuple:
    return jax.value_and_grad(
        lambda v: expected_log_posterior(prior, path, statistics, _with(names, prior, params, v))
    )(v)


@jit
def _on_rows(path: General, old: Tree, new: Tree, tilt: Tilt, rows: Rows) -> tuple[Array, Tree]:
    """Σ r log p(x, state) at the coefficients `new`, with the responsibilities r at `old` recomputed, not stored."""

    def of_chunk(new: Tree, chunk: Rows) -> Array:
        before, after = (path.log_joint(c, chunk.x, chunk.values) for c in (old, new))
        r = jax.grad(lambda terms: chunk.weight @ row_log_likelihood(terms, chunk.label, tilt))(before)
        return jnp.vdot(r, jnp.maximum(after, IMPOSSIBLE))

    return total(lambda chunk: jax.value_and_grad(of_chunk)(new, chunk), rows)


@jit_with(static=1)
def _through_rows(names: tuple, prior: Prior, path: General, gradient: Tree, params: Params, v: Array) -> tuple:
    """The log prior, and Q's gradient in `v` from the rows' gradient in the coefficients."""
    return prior.log_prob(_with(names, prior, params, v)), _on_statistics(names, prior, path, gradient, params, v)[1]
