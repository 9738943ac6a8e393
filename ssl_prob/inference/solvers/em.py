"""Expectation-maximisation for any program."""

import functools
import logging
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_prob.inference.objective import Objective, Tilt, row_log_likelihood
from ssl_prob.inference.solver import Estimate, Step, Stop, solve
from ssl_prob.inference.solvers import lbfgs, orthants
from ssl_prob.inference.solvers.kinks import prior_kinks
from ssl_prob.inference.solvers.mstep import expected_log_posterior, sweep
from ssl_prob.program.densities.paths import General
from ssl_prob.program.pool import coefficients
from ssl_prob.program.prior import Prior, unconstrain
from ssl_prob.program.rows import Rows
from ssl_prob.program.site_density import IMPOSSIBLE
from ssl_prob.program.trace import Params
from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.blocks import total
from ssl_prob.runtime.compiling import ONCE, jit, jit_with

Metrics = dict[tuple[str, ...], lbfgs.Metric]  # by the sites that L-BFGS moves together

INNER_STEPS = 30  # of L-BFGS in one M-step; EM needs only an improvement
THOROUGH_STEPS = 2000  # where it must show that no improvement is left
INNER_TOL = 1e-13

_log = logging.getLogger(__name__)


class EMState(NamedTuple):
    params: Params
    value: float
    statistics: Tree  # the E-step at `params`
    tilt: Tilt
    solvable: np.ndarray  # (sites,): those that a rule of the M-step is still thought to maximise
    metrics: Metrics
    steps: int
    thorough: bool = False  # EM has stalled on a kink, so each M-step now runs to its end


class MStep(NamedTuple):
    params: Params
    solvable: np.ndarray
    metrics: Metrics
    converged: bool = True  # whether it is known to have reached Q's maximum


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
        params, solvable, metrics, at_maximum = _m_step(objective, state, self.tol)
        value, statistics, tilt = objective.expect(params)
        slack = max(1e-9, 100 * objective.rounding) * max(abs(old), objective.total_weight, 1)
        if not value >= old - slack or value == np.inf:
            _log.info("EM refused step %d, which took the objective from %r to %r.", state.steps + 1, old, value)
            retry = state._replace(solvable=np.zeros_like(solvable), metrics=metrics)  # a rule may have misjudged Q
            return Step(retry, None, stop=None if solvable.any() else Stop.NO_IMPROVEMENT)
        converged = value - old <= self.tol * max(abs(old), 1)
        state = EMState(params, value, statistics, tilt, solvable, metrics, state.steps + 1, state.thorough)
        if converged and not state.thorough and _on_a_kink(objective, state, self.tol):
            return Step(state._replace(thorough=True), value)
        if converged and state.thorough and not at_maximum:
            return Step(state, value, stop=Stop.KINK if self.tol > 0 else None)
        return Step(state, value, converged, Stop.CONVERGED if converged and self.tol > 0 else None)

    def params(self, state: EMState) -> Params:
        return jax.device_get(state.params)


def em(objective: Objective, params: Params, max_steps: int, tol: float) -> Estimate[Params]:
    return solve(EM(objective, tol), params, max_steps)


def _m_step(objective: Objective, state: EMState, tol: float) -> MStep:
    """The new parameters, with the state's `solvable` and `metrics` brought up to date."""
    params, solvable = state.params, state.solvable
    review = (state.steps + 1).bit_count() == 1  # curvature changes fast at first, then slowly
    if solvable.any():
        params, still = sweep(objective.prior, objective.path, state.statistics, params, solvable)
        solvable = np.asarray(still)
        if review and state.steps >= 31 and _coupled(objective, state.statistics, state.params, params, solvable):
            solvable = np.zeros_like(solvable)
    if solvable.all():
        return MStep(params, solvable, state.metrics)
    return _numerical_m_step(objective, state._replace(params=params, solvable=solvable), tol, review)


def _numerical_m_step(objective: Objective, state: EMState, tol: float, review: bool) -> MStep:
    """Move the sites that no rule solves. With `review`, their metric is measured again."""
    prior, params, metrics = objective.prior, state.params, dict(state.metrics)
    rest = _unsolved(prior, state.solvable)
    q, start = _q_of(objective, state, rest)
    kinks, scale = prior_kinks(prior, params)[prior.positions(rest)], np.ones_like(start)
    if state.thorough:
        found = orthants.maximise(q, start, kinks, scale, THOROUGH_STEPS, tol / 10, objective.rounding)
    elif objective.path.name != "exponential" or not np.isnan(kinks).all():  # a kept metric would mislead at a kink
        found = orthants.maximise(q, start, kinks, scale, INNER_STEPS, INNER_TOL, objective.rounding)
    else:
        if review:
            metrics.clear()
        if rest not in metrics:
            metrics[rest] = lbfgs.measure(q, start, scale, len(start) <= lbfgs.SMALL, objective.rounding)
        found = solve(lbfgs.Round(q, metrics[rest], INNER_TOL), start, INNER_STEPS)
    return MStep(_with(rest, prior, params, found.params), state.solvable, metrics, found.converged)


def _unsolved(prior: Prior, solvable: np.ndarray) -> tuple[str, ...]:
    return tuple(name for name, solved in zip(prior.program.parameters, solvable, strict=True) if not solved)


def _on_a_kink(objective: Objective, state: EMState, tol: float) -> bool:
    """Whether the M-step may have gained nothing only because it was cut short there."""
    rest = _unsolved(objective.prior, state.solvable)
    if not rest:
        return False
    q, start = _q_of(objective, state, rest)
    return lbfgs.on_a_kink(q, start, np.ones_like(start), max(tol, objective.rounding))


def _coupled(objective: Objective, statistics: Tree, old: Params, new: Params, solvable: np.ndarray) -> bool:
    """Whether a second sweep gains nearly as much as the first, so that the sites are better moved together."""
    prior, path = objective.prior, objective.path
    again = sweep(prior, path, statistics, new, solvable)[0]
    before, once, twice = (float(_q(prior, path, statistics, params)) for params in (old, new, again))
    return twice - once > max(0.5 * (once - before), 1e-13 * abs(once))


_q = jit(expected_log_posterior, ONCE)


def _q_of(objective: Objective, state: EMState, names: tuple[str, ...]) -> tuple[lbfgs.Function, np.ndarray]:
    """Q as a function of these sites' unconstrained values, and their present values."""
    prior, path = objective.prior, objective.path
    params, statistics, tilt = state.params, state.statistics, state.tilt
    start = np.asarray(unconstrain(prior, params))[prior.positions(names)]

    def q(v: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = _on_statistics(names, prior, path, statistics, params, v)
        return float(value), np.asarray(gradient)

    def q_on_rows(old: Tree, v: np.ndarray) -> tuple[float, np.ndarray]:
        new = coefficients(path, _with(names, prior, params, v))
        value, gradient = objective.rows.total(_on_rows, old, new, tilt)
        log_prior, gradient = _through_rows(names, prior, path, gradient, params, v)
        return float(value) + float(log_prior), np.asarray(gradient)

    if path.name == "exponential":
        return q, start
    return functools.partial(q_on_rows, coefficients(path, params)), start


@jit_with(static=1)
def _with(names: tuple[str, ...], prior: Prior, params: Params, v: Array) -> Params:
    return prior.moved(params, names, v)


@jit_with(static=1)
def _on_statistics(names: tuple, prior: Prior, path: General, statistics: Tree, params: Params, v: Array) -> tuple:
    q = functools.partial(expected_log_posterior, prior, path, statistics)
    return jax.value_and_grad(lambda v: q(_with(names, prior, params, v)))(v)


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
