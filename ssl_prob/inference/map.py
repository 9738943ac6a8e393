"""Maximise the objective directly: by L-BFGS on all rows, or by any optax optimiser on minibatches."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpyro.distributions import constraints

from ssl_prob.compiling import ONCE, jit_with
from ssl_prob.inference.em import Estimate
from ssl_prob.inference.lbfgs import maximise
from ssl_prob.inference.objective import Objective, Tilt, log_likelihood
from ssl_prob.program.paths import General
from ssl_prob.program.pool import BLOCK_NUMBERS
from ssl_prob.program.prior import Prior, constrain
from ssl_prob.program.rows import Rows, chunked_x, make_rows
from ssl_prob.program.trace import Params

PATIENCE = 10  # passes without a gain before minibatch MAP has converged


def full_batch(objective: Objective, params: Params, max_steps: int, tol: float) -> Estimate:
    u, scale = jax.device_get(coordinates(objective.prior, params))
    u, history, converged = maximise(objective, u, scale, max_steps, tol)
    return Estimate(jax.device_get(constrain(objective.prior, u)), history, converged)


@jit_with(small=ONCE)
def coordinates(prior: Prior, params: Params) -> tuple[Array, Array]:
    """u, and a guess at each coordinate's scale: the prior's spread where u is the site itself."""
    spread = prior.terms(params).spread
    pieces = [
        spread[name].ravel() if support is type(constraints.real) else jnp.ones(shape).ravel()
        for name, support, shape in zip(prior.program.parameters, prior.supports, prior.shapes, strict=True)
    ]
    scale = jnp.concatenate(pieces)
    return prior.unconstrain(params), jnp.where(jnp.isfinite(scale) & (scale > 0), scale, 1.0)


def minibatch(
    objective: Objective,
    params: Params,
    optimizer: optax.GradientTransformation,
    batch_size: int,
    max_steps: int,
    tol: float,
    rng: np.random.Generator,
) -> Estimate:
    """A step is one pass through the shuffled rows. The best pass is returned."""
    prior, path, pool = objective.prior, objective.path, objective.pool
    used = np.flatnonzero(objective.weight > 0)
    size = min(batch_size, len(used))
    block = size * max(1, BLOCK_NUMBERS // (size * pool.x.shape[1]))
    u = coordinates(prior, params)[0]
    state = optimizer.init(u)
    value, _, tilt = objective.expect(params)
    history, converged = [value], False
    while len(history) <= max_steps and np.isfinite(history[-1]) and not (converged and tol > 0):
        order = rng.permutation(used)
        for part in np.split(order, range(block, len(order), block)):
            rows = make_rows(path, chunked_x(path, pool.x[part], size), objective.y[part], objective.weight[part], size)
            u, state = _pass(optimizer, prior, path, rows, tilt, len(used), u, state)
        new = constrain(prior, u)
        value, _, tilt = objective.expect(new)
        if value >= max(history):
            params = new
        history.append(value)
        earlier = max(history[:-PATIENCE], default=-np.inf)
        # A run that never rose above its start has diverged, not converged.
        converged = history[0] < max(history) <= earlier + tol * max(abs(value), 1)
    return Estimate(jax.device_get(params), history, converged and bool(np.isfinite(value)))


@jit_with(static_argnums=0)
def _pass(
    optimizer: Any, prior: Prior, path: General, rows: Rows, tilt: Tilt, n: int, u: Array, state: Any
) -> tuple[Array, Any]:
    def loss(u: Array, batch: Rows) -> Array:
        """Minus the objective for each row, so that a learning rate does not depend on their number."""
        params = prior.constrain(u)
        mean = log_likelihood(path, path.coefficients(params), batch, tilt) / len(batch.weight)
        return -mean - prior.log_prob(params) * jnp.mean(batch.weight > 0) / n

    def step(carry: tuple, batch: Rows) -> tuple[tuple, None]:
        u, state = carry
        value, gradient = jax.value_and_grad(loss)(u, batch)
        extras = {"value": value, "grad": gradient, "value_fn": lambda u: loss(u, batch)}
        update, state = optax.with_extra_args_support(optimizer).update(gradient, state, u, **extras)
        return (u + update, state), None

    return jax.lax.scan(step, (u, state), rows)[0]
