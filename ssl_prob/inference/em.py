"""Expectation-maximisation for any program."""

import functools
import logging
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_prob.inference import lbfgs
from ssl_prob.inference.mstep import expected_log_posterior, sweep
from ssl_prob.inference.objective import Objective, Tilt, row_log_likelihood
from ssl_prob.program.density import IMPOSSIBLE
from ssl_prob.program.paths import General
from ssl_prob.program.pool import coefficients
from ssl_prob.program.prior import Prior, unconstrain
from ssl_prob.program.rows import Rows
from ssl_prob.program.trace import Params
from ssl_prob.runtime.blocks import total
from ssl_prob.runtime.compiling import ONCE, jit, jit_with

INNER_STEPS = 30  # of L-BFGS in one M-step; EM needs only an improvement

_log = logging.getLogger(__name__)


class Estimate(NamedTuple):
    params: Params
    history: list[float]  # the objective at the start and after each step
    converged: bool


def em(objective: Objective, params: Params, max_steps: int, tol: float) -> Estimate:
    """A step that falls by more than rounding is logged and refused. It is taken again by L-BFGS, or ends the fit."""
    prior, path = objective.prior, objective.path
    names = list(prior.program.parameters)
    solvable = np.full(len(names), path.name == "exponential")
    metrics: dict[tuple[str, ...], lbfgs.Metric] = {}
    value, statistics, tilt = objective.expect(params)
    mass = max(objective.weight.sum(), 1)
    history, converged = [value], False
    while np.isfinite(value) and len(history) <= max_steps:
        new = params
        if solvable.any():
            new, still = sweep(prior, path, statistics, params, solvable)
            solvable = np.asarray(still)
            due = len(history) >= 32 and len(history).bit_count() == 1
            if due and _coupled(objective, statistics, params, new, solvable):
                solvable = np.zeros_like(solvable)
        if rest := tuple(name for name, solved in zip(names, solvable, strict=True) if not solved):
            if len(history).bit_count() == 1:  # curvature changes fast at first, then slowly
                metrics.clear()
            new = _numerical_m_step(objective, statistics, tilt, new, rest, metrics)
        new_value, new_statistics, new_tilt = objective.expect(new)
        slack = max(1e-9, 100 * objective.rounding) * max(abs(value), mass)
        if not new_value >= value - slack or new_value == np.inf:
            _log.info("EM refused step %d, which took the objective from %r to %r.", len(history), value, new_value)
            if not solvable.any():
                return Estimate(jax.device_get(params), history, False)
            solvable = np.zeros_like(solvable)  # a rule misjudged the shape of Q
            continue
        converged = new_value - value <= tol * max(abs(value), 1)
        params, value, statistics, tilt = new, new_value, new_statistics, new_tilt
        history.append(value)
        if converged and tol > 0:
            break
    return Estimate(jax.device_get(params), history, converged)


def _coupled(objective: Objective, statistics: Any, old: Params, new: Params, solvable: np.ndarray) -> bool:
    """Whether a second sweep gains nearly as much as the first, so that the sites are better moved together."""
    prior, path = objective.prior, objective.path
    again = sweep(prior, path, statistics, new, solvable)[0]
    before, once, twice = (float(_q(prior, path, statistics, params)) for params in (old, new, again))
    return twice - once > max(0.5 * (once - before), 1e-13 * abs(once))


_q = jit(expected_log_posterior, ONCE)


def _numerical_m_step(
    objective: Objective, statistics: Any, tilt: Tilt, params: Params, names: tuple[str, ...], metrics: dict
) -> Params:
    prior, path = objective.prior, objective.path
    start = np.asarray(unconstrain(prior, params))[prior.positions(names)]

    def q(v: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = _on_statistics(names, prior, path, statistics, params, v)
        return float(value), np.asarray(gradient)

    def q_on_rows(old: Any, v: np.ndarray) -> tuple[float, np.ndarray]:
        new = coefficients(path, _with(names, prior, params, v))
        value, gradient = objective.rows.total(_on_rows, old, new, tilt)
        log_prior, gradient = _through_rows(names, prior, path, gradient, params, v)
        return float(value) + float(log_prior), np.asarray(gradient)

    if path.name != "exponential":  # a density may have kinks, where a metric that is kept would mislead
        from_old = functools.partial(q_on_rows, coefficients(path, params))
        found = lbfgs.maximise(from_old, start, np.ones_like(start), INNER_STEPS, 1e-13, objective.rounding)
        return _with(names, prior, params, found.u)
    if names not in metrics:
        metrics[names] = lbfgs.measure(q, start, np.ones_like(start), len(start) <= lbfgs.SMALL, objective.rounding)
    return _with(names, prior, params, lbfgs.ascend(q, start, metrics[names], INNER_STEPS, 1e-13).u)


@jit_with(static=1)
def _with(names: tuple[str, ...], prior: Prior, params: Params, v: Array) -> Params:
    return prior.moved(params, names, v)


@jit_with(static=1)
def _on_statistics(names: tuple, prior: Prior, path: General, statistics: Any, params: Params, v: Array) -> tuple:
    return jax.value_and_grad(
        lambda v: expected_log_posterior(prior, path, statistics, _with(names, prior, params, v))
    )(v)


@jit
def _on_rows(path: General, old: Any, new: Any, tilt: Tilt, rows: Rows) -> tuple[Array, Any]:
    """Σ r log p(x, state) at the coefficients `new`, with the responsibilities r at `old` recomputed, not stored."""

    def of_chunk(new: Any, chunk: Rows) -> Array:
        before, after = (path.log_joint(c, chunk.x, chunk.values) for c in (old, new))
        r = jax.grad(lambda terms: chunk.weight @ row_log_likelihood(terms, chunk.label, tilt))(before)
        return jnp.vdot(r, jnp.maximum(after, IMPOSSIBLE))

    return total(lambda chunk: jax.value_and_grad(of_chunk)(new, chunk), rows)


@jit_with(static=1)
def _through_rows(names: tuple, prior: Prior, path: General, gradient: Any, params: Params, v: Array) -> tuple:
    """The log prior, and Q's gradient in `v` from the rows' gradient in the coefficients."""
    return prior.log_prob(_with(names, prior, params, v)), _on_statistics(names, prior, path, gradient, params, v)[1]
