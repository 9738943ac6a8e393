"""The M-step on sufficient statistics, one site at a time.

Q(α) = ⟨statistics, coefficients(α)⟩ + log p(α) never touches the rows. Each rule reads the shape of
Q in one site from its gradient, so it serves any parameterisation, and reports whether it found the
maximum. The sites that no rule solves are left to L-BFGS.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints

from ssl_prob.program.densities.paths import General
from ssl_prob.program.prior import Prior
from ssl_prob.program.trace import Params
from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.compiling import jit

Q = Callable[[Array], Array]  # of one site's value
MAX_NEWTON_STEPS = 60


def expected_log_posterior(prior: Prior, path: General, statistics: Tree, params: Params) -> Array:
    return path.expected_log_joint(statistics, params) + prior.log_prob(params)


@jit
def sweep(prior: Prior, path: General, statistics: Tree, params: Params, solvable: Array) -> tuple[Params, Array]:
    """Maximise Q in each site that is still thought `solvable`, and say which still are."""
    params, solved = dict(params), {}
    supports = dict(zip(prior.program.parameters, prior.supports, strict=True))
    blocks = {site.size for site in prior.program.observed.values() if site.correlated}
    real = type(constraints.real)
    for name in sorted(supports, key=lambda name: supports[name] is not real):  # a scale needs its location

        def q(value: Array, name: str = name) -> Array:
            return expected_log_posterior(prior, path, statistics, params | {name: value})

        old = params[name]
        support = supports[name]
        wanted = solvable[list(supports).index(name)]
        if support is type(constraints.simplex):
            new, exact = _counts(q, old)
        elif support is type(constraints.positive_definite):
            new, exact = _scatter(q, old)
        elif support is real:
            new, exact = _newton(q, old, wanted, jnp.inf, old.shape[-1] if blocks & set(old.shape[-1:]) else 1)
        elif issubclass(support, (constraints.greater_than, constraints.less_than, constraints.interval)):
            bijection = prior.terms(params).bijection[name]
            u = jnp.nan_to_num(bijection.inv(old), posinf=36.0, neginf=-36.0)
            u, exact = _newton(lambda u, q=q, bijection=bijection: q(bijection(u)), u, wanted, 2.0, 1)  # type: ignore[misc]
            new = bijection(u)
        else:
            new, exact = old, jnp.asarray(False)
        solved[name] = wanted & exact
        params[name] = jnp.where(solved[name], new, old)
    return params, jnp.stack([solved[name] for name in supports])


def _counts(q: Q, old: Array) -> tuple[Array, Array]:
    """If Q = Σ c log θ, then θ ∂Q/∂θ = c wherever it is read, and the maximum is c / Σ c."""
    uneven = (1 + jnp.arange(old.size).reshape(old.shape) * 0.618034 % 1) / old.shape[-1]
    counts, again = (theta * jax.grad(q)(theta) for theta in (jnp.full(old.shape, 1 / old.shape[-1]), uneven))
    exact = jnp.all((jnp.abs(counts - again) <= 1e-9 * (1 + jnp.abs(counts))) & (counts > -1e-9))
    counts = jnp.maximum(counts, 0.0)
    sums = counts.sum(-1, keepdims=True)
    return jnp.where(sums > 0, counts / sums, old), exact


def _scatter(q: Q, old: Array) -> tuple[Array, Array]:
    """If Q = -(n log|Σ| + tr Σ⁻¹S)/2, then 2Σ (∂Q/∂Σ) Σ = S - nΣ, and the maximum is S / n."""
    d = old.shape[-1]
    variances = jnp.diagonal(old, axis1=-2, axis2=-1)
    uneven = 1 + jnp.arange(variances.size).reshape(variances.shape) * 0.618034 % 1
    change = old + jnp.eye(d) * (variances * uneven)[..., None]

    def residual(sigma: Array) -> Array:
        gradient = jax.grad(q)(sigma)
        return sigma @ (gradient + gradient.mT) @ sigma

    points = [old, old + change, 2 * old] if d == 1 else [old, old + change]
    here, there, further = jax.lax.map(residual, jnp.stack(points))[np.array([0, 1, -1])]
    units = jnp.sqrt(variances[..., :, None] * variances[..., None, :])
    n = jnp.trace((here - there) / units, axis1=-2, axis2=-1) / jnp.trace(change / units, axis1=-2, axis2=-1)
    n = n[..., None, None]
    misfit = jnp.abs(here - there - n * change) + (d == 1) * jnp.abs(here - further - n * old)
    new = old + here / n
    exact = jnp.all(misfit <= 1e-4 * (n * units + jnp.abs(here))) & jnp.all(n > 0)
    return (new + new.mT) / 2, exact


def _newton(q: Q, start: Array, wanted: Array, limit: float, block: int) -> tuple[Array, Array]:
    """Newton's method for a Q that separates over the entries, or over blocks along the last axis."""

    def step(state: tuple) -> tuple:
        count, u, first, _, _ = state
        (value, gradient), hessian_times = jax.linearize(jax.value_and_grad(q), u)
        if block == 1:
            curvature = jnp.abs(hessian_times(jnp.ones_like(u))[1])
            move = jnp.where(gradient == 0, 0.0, jnp.clip(gradient / curvature, -limit, limit))
        else:
            columns = jax.vmap(lambda axis: hessian_times(jnp.broadcast_to(axis, u.shape))[1], out_axes=-1)
            move = jnp.linalg.solve(-columns(jnp.eye(block)), gradient[..., None])[..., 0]
        return count + 1, u + move, jnp.where(count == 0, value, first), value, jnp.abs(gradient * move).sum()

    def unfinished(state: tuple) -> Array:
        count, _, first, _, gain = state
        return wanted & (count < MAX_NEWTON_STEPS) & (gain > 1e-13 * (1 + jnp.abs(first)))

    zero = jnp.zeros((), start.dtype)
    _, u, first, last, gain = jax.lax.while_loop(unfinished, step, (0, start, zero, zero, zero + jnp.inf))
    return u, (gain <= 1e-13 * (1 + jnp.abs(first))) & (last >= first - 1e-12 * (1 + jnp.abs(first)))
