"""Maximise the objective directly: by L-BFGS on all rows, or by any optax optimiser on minibatches."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpyro.distributions import constraints

from ssl_prob.inference.em import Estimate
from ssl_prob.inference.lbfgs import maximise, measure
from ssl_prob.inference.objective import Objective, Tilt, log_likelihood
from ssl_prob.program.paths import General
from ssl_prob.program.prior import Prior, constrain
from ssl_prob.program.rows import Rows, chunked_x, make_rows
from ssl_prob.program.trace import Params
from ssl_prob.runtime.blocks import BLOCK_NUMBERS
from ssl_prob.runtime.compiling import ONCE, jit_with

PATIENCE = 6  # passes without a gain that make a plateau
SETTLED = 1e-3  # nats a row: on a plateau this close to the best pass, minibatch MAP has converged


def full_batch(objective: Objective, params: Params, max_steps: int, tol: float) -> Estimate:
    u, scale, proper = jax.device_get(_coordinates(objective.prior, params))
    bounding = bool(proper) and objective.path.name == "linear"
    u, history, converged = maximise(objective, u, scale, max_steps, tol, objective.rounding, bounding)
    return Estimate(jax.device_get(constrain(objective.prior, u)), history, converged)


def coordinates(prior: Prior, params: Params) -> tuple[Array, Array]:
    """u, and a guess at each coordinate's scale: the prior's spread where u is the site itself."""
    return _coordinates(prior, params)[:2]


@jit_with(small=ONCE)
def _coordinates(prior: Prior, params: Params) -> tuple[Array, Array, Array]:
    """The third result says whether every scale is the prior's own."""
    spread = prior.terms(params).spread
    pieces = [
        spread[name].ravel() if support is type(constraints.real) else jnp.zeros(shape).ravel()
        for name, support, shape in zip(prior.program.parameters, prior.supports, prior.shapes, strict=True)
    ]
    scale = jnp.concatenate(pieces)
    known = jnp.isfinite(scale) & (scale > 0)
    return prior.unconstrain(params), jnp.where(known, scale, 1.0), known.all()


def minibatch(
    objective: Objective,
    params: Params,
    optimizer: optax.GradientTransformation,
    batch_size: int,
    max_steps: int,
    tol: float,
    rng: np.random.Generator,
) -> Estimate:
    """A step is one pass through the shuffled rows. The best pass is returned.

    The optimiser moves z = u / unit, in which a row's curvature is about 1, so that a learning rate depends
    on neither the units of x nor the number of rows. On a plateau that is still noisy, its updates shrink.
    """
    prior, path, pool = objective.prior, objective.path, objective.pool
    used = np.flatnonzero(objective.weight > 0)
    size = min(batch_size, len(used))
    block = size * max(1, BLOCK_NUMBERS // (size * pool.x.shape[1]))
    u, scale = jax.device_get(coordinates(prior, params))
    nearby = u + 1e-3 * scale * rng.normal(size=len(u))  # a start can sit on a kink, as that of a Laplace prior
    unit = np.minimum(measure(objective, nearby, scale, False, objective.rounding) * np.sqrt(len(used)), scale)
    z = best = jnp.asarray(u / unit)
    state, damping, stale = optimizer.init(z), 1.0, 0
    value, _, tilt = objective.expect(params)
    history, converged = [value], False
    while len(history) <= max_steps and np.isfinite(value) and not (converged and tol > 0):
        order = rng.permutation(used)
        for part in np.split(order, range(block, len(order), block)):
            rows = make_rows(path, chunked_x(path, pool.x[part], size), objective.y[part], objective.weight[part], size)
            z, state = _pass(optimizer, prior, path, rows, tilt, len(used), unit, damping, z, state)
        value, _, tilt = objective.expect(constrain(prior, unit * z))
        stale = 0 if value > max(history) + tol * max(abs(value), 1) else stale + 1
        best = z if value >= max(history) else best
        history.append(value)
        converged = stale >= PATIENCE and max(history) - np.min(history[-PATIENCE:]) <= SETTLED * len(used)
        if stale >= PATIENCE and tol > 0:
            z, damping, stale = best, damping / 4, 0
    return Estimate(jax.device_get(constrain(prior, unit * best)), history, bool(converged))


@jit_with(static=1)
def _pass(
    optimizer: Any,
    prior: Prior,
    path: General,
    rows: Rows,
    tilt: Tilt,
    n: int,
    unit: Array,
    damping: float,
    z: Array,
    state: Any,
) -> tuple[Array, Any]:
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
