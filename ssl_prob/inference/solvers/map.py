"""Maximise the objective directly: by L-BFGS on all rows, or by any optax optimiser on minibatches."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpyro.distributions import constraints

from ssl_prob.inference.objective import Objective, Tilt, log_likelihood
from ssl_prob.inference.solver import Estimate, Step, Stop
from ssl_prob.inference.solvers.kinks import prior_kinks
from ssl_prob.inference.solvers.lbfgs import Metric, measure
from ssl_prob.inference.solvers.orthants import maximise
from ssl_prob.program.densities.paths import General
from ssl_prob.program.prior import Prior, constrain
from ssl_prob.program.program import Program
from ssl_prob.program.rows import Rows, chunked_x, make_rows
from ssl_prob.program.trace import Params
from ssl_prob.runtime.blocks import BLOCK_NUMBERS
from ssl_prob.runtime.compiling import ONCE, jit_with

PATIENCE = 6  # passes without a gain that make a plateau
SETTLED = 1e-3  # nats a row: on a plateau this close to the best pass, minibatch MAP has converged
ADAM, SLOW_ADAM = optax.adam(0.02), optax.adam(0.003)  # made once, so that their steps compile once
NETWORK = 1024  # weights, beyond which large steps ruin a network


def default_optimizer(program: Program) -> optax.GradientTransformation:
    weights = sum(math.prod(program.parameters[name]) for name in program.trees.seeded)
    return SLOW_ADAM if weights > NETWORK else ADAM


def full_batch(
    objective: Objective, params: Params, max_steps: int, tol: float, metric: Metric | None = None
) -> Estimate[Params]:
    u, scale, proper = jax.device_get(_coordinates(objective.prior, params))
    strongly_concave = bool(proper) and objective.path.name == "linear" and objective.tilt.partial is None
    kinks = prior_kinks(objective.prior, params)
    found = maximise(objective, u, kinks, scale, max_steps, tol, objective.rounding, strongly_concave, metric)
    return Estimate(jax.device_get(constrain(objective.prior, found.params)), *found[1:])


def coordinates(prior: Prior, params: Params) -> tuple[Array, Array]:
    """u, and a guess at each coordinate's scale: the prior's spread where u is the site itself."""
    return _coordinates(prior, params)[:2]


@jit_with(small=ONCE)
def _coordinates(prior: Prior, params: Params) -> tuple[Array, Array, Array]:
    """The third result says whether every scale is the prior's own."""
    spread = prior.terms(params).spread
    real = prior.sites_in(constraints.real)
    pieces = [spread[name] if name in real else jnp.zeros(shape) for name, shape in prior.shape_of.items()]
    scale = jnp.concatenate([piece.ravel() for piece in pieces])
    known = jnp.isfinite(scale) & (scale > 0)
    return prior.unconstrain(params), jnp.where(known, scale, 1.0), known.all()


class MinibatchState(NamedTuple):
    z: Array  # (parameters,)
    unit: np.ndarray  # (parameters,): u = unit * z
    optimizer: optax.OptState
    tilt: Tilt
    best: Array  # z after the best pass
    best_value: float
    recent: tuple[float, ...]  # the objective after the last passes
    damping: float = 1.0  # of the optimiser's updates
    stale: int = 0  # passes since the last gain


@dataclass(frozen=True)
class Minibatch:
    """A step is one pass through the shuffled rows. The answer is the best pass.

    The optimiser moves z = u / unit, in which a row's curvature is about 1, so that a learning rate depends
    on neither the units of x nor the number of rows. On a plateau that is still noisy, its updates shrink.
    """

    objective: Objective
    optimizer: optax.GradientTransformation
    batch_size: int
    tol: float
    rng: np.random.Generator

    def init(self, params: Params) -> tuple[MinibatchState, float]:
        objective = self.objective
        u, scale = jax.device_get(coordinates(objective.prior, params))
        unit = self._unit(u, scale)
        z = jnp.asarray(u / unit)
        value, tilt = self._value(params)
        return MinibatchState(z, unit, self.optimizer.init(z), tilt, z, value, (value,)), value

    def step(self, state: MinibatchState) -> Step[MinibatchState]:
        z, optimizer = self._epoch(state)
        value, tilt = self._value(constrain(self.objective.prior, state.unit * z))
        stale = 0 if value > state.best_value + self.tol * max(abs(value), 1) else state.stale + 1
        best, best_value = (z, value) if value >= state.best_value else (state.best, state.best_value)
        recent, damping = (*state.recent, value)[-PATIENCE:], state.damping
        converged = stale >= PATIENCE and best_value - min(recent) <= SETTLED * self._cases
        if stale >= PATIENCE and self.tol > 0:
            z, damping, stale = best, damping / 4, 0
        state = MinibatchState(z, state.unit, optimizer, tilt, best, best_value, recent, damping, stale)
        return Step(state, value, converged, Stop.CONVERGED if converged and self.tol > 0 else None)

    def params(self, state: MinibatchState) -> Params:
        return jax.device_get(constrain(self.objective.prior, state.unit * state.best))

    def _value(self, params: Params) -> tuple[float, Tilt]:
        value, _, tilt = self.objective.expect(params)
        return value, tilt

    def _unit(self, u: np.ndarray, scale: np.ndarray) -> np.ndarray:
        objective, prior = self.objective, self.objective.prior
        nearby = u + 1e-3 * scale * self.rng.normal(size=len(u))  # a start can sit on a kink, as a Laplace prior's does
        unit = np.minimum(measure(objective, nearby, scale, False, objective.rounding) * np.sqrt(self._cases), scale)
        unit[prior.positions(prior.program.trees.seeded)] = 1.0  # a network's learning rate keeps its usual meaning
        return unit

    @functools.cached_property
    def _used(self) -> np.ndarray:
        return np.flatnonzero(self.objective.weight > 0)

    @functools.cached_property
    def _cases(self) -> float:
        return float(self.objective.pool.counts[self._used].sum())

    def _epoch(self, state: MinibatchState) -> tuple[Array, optax.OptState]:
        objective, n = self.objective, len(self._used)
        prior, path, x, size = objective.prior, objective.path, objective.pool.x, min(self.batch_size, n)
        block = size * max(1, BLOCK_NUMBERS // (size * x.shape[1]))
        carry, weight = (state.z, state.optimizer), objective.weight * (n / self._cases)
        for part in np.split(self.rng.permutation(self._used), range(block, n, block)):
            rows = make_rows(path, chunked_x(path, x[part], size), objective.y[part], weight[part], size)
            carry = _pass(self.optimizer, prior, path, rows, state.tilt, self._cases, state.unit, state.damping, *carry)
        return carry


@jit_with(static=1)
def _pass(
    optimizer: optax.GradientTransformation,
    prior: Prior,
    path: General,
    rows: Rows,
    tilt: Tilt,
    n: float,
    unit: Array,
    damping: float,
    z: Array,
    state: optax.OptState,
) -> tuple[Array, optax.OptState]:
    def loss(z: Array, batch: Rows) -> Array:
        """Minus the objective for each row."""
        params = prior.constrain(unit * z)
        mean = log_likelihood(path, path.coefficients(params), batch, tilt) / len(batch.weight)
        return -mean - prior.log_prob(params) * jnp.mean(batch.weight > 0) / n

    def step(carry: tuple, batch: Rows) -> tuple[tuple, None]:
        z, state = carry
        value, gradient = jax.value_and_grad(loss)(z, batch)
        extras = {"value": value, "grad": gradient, "value_fn": lambda z: loss(z, batch)}
        update, state = optax.with_extra_args_support(optimizer).update(gradient, state, z, **extras)
        return (z + damping * update, state), None

    return jax.lax.scan(step, (z, state), rows)[0]
