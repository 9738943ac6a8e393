"""Integrals of exp f(u) around the mode of f, for several independent blocks of coordinates at once.

u has the shape (blocks, dim). f returns (blocks,), and each entry depends on its own block alone.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logsumexp

from ssl_prob.program.site_density import IMPOSSIBLE

LogDensity = Callable[[Array], Array]

NEWTON_STEPS = 100
NEGLIGIBLE = 45.0  # nats below the heaviest node
SINH = {1: (32, 1.5, 3.9), 2: (15, 2.0, 2.5)}  # dim -> points along an axis, and t = scale · sinh z for |z| ≤ reach
HERMITE = {3: 7}  # dim -> points along an axis
MAX_DIM = max(HERMITE)


class Rule(NamedTuple):
    """∫ g(t) dt ≈ Σ weight · g(point), for a g that is roughly a standard normal density."""

    points: np.ndarray  # (nodes, dim)
    log_weights: np.ndarray


class Gaussian(NamedTuple):
    """u = mean + root @ t, in each block."""

    mean: Array  # (blocks, dim)
    root: Array  # (blocks, dim, dim), triangular

    @property
    def log_volume(self) -> Array:
        return jnp.log(jnp.diagonal(self.root, axis1=1, axis2=2)).sum(1)

    def at(self, t: Array | np.ndarray) -> Array:
        """(nodes, dim) -> (nodes, blocks, dim)."""
        return self.mean + (self.root * t[:, None, None, :]).sum(-1)


@functools.cache
def rule(dim: int) -> Rule:
    """The trapezoid rule after t = sinh z reaches the long tail of a log scale, which Gauss-Hermite nodes do not."""
    if dim in SINH:
        n, scale, reach = SINH[dim]
        z = np.linspace(-reach, reach, n)
        t, log_w = scale * np.sinh(z), np.log(np.cosh(z))
    else:
        t, w = np.polynomial.hermite_e.hermegauss(HERMITE[dim])
        log_w = np.log(w) + t**2 / 2
    log_w += np.log(2 * np.pi) / 2 - logsumexp(log_w - t**2 / 2)  # exact for a normal density
    index = np.array(list(itertools.product(range(len(t)), repeat=dim)))
    return Rule(t[index], log_w[index].sum(1))


def laplace(f: LogDensity, around: Gaussian) -> Array:
    return f(around.mean) + around.log_volume + around.mean.shape[1] * np.log(2 * np.pi) / 2


def weighted_nodes(f: LogDensity, constant: LogDensity, around: Gaussian, nodes: Rule) -> tuple[Array, Array]:
    """The nodes (nodes, blocks, dim), and the log of each one's part of the integral (nodes, blocks).

    `constant` is f without derivatives. It finds the far nodes, where an overflow would put NaN in the gradient.
    """
    u, log_w = around.at(nodes.points), nodes.log_weights[:, None]
    first = jnp.nan_to_num(jax.vmap(constant)(jax.lax.stop_gradient(u)), nan=-jnp.inf, posinf=-jnp.inf) + log_w
    kept = (first >= first.max(0) - NEGLIGIBLE) & (first > IMPOSSIBLE)
    u = jnp.where(kept[..., None], u, around.mean)
    return u, jnp.maximum(jax.vmap(f)(u), IMPOSSIBLE) + jnp.where(kept, log_w, IMPOSSIBLE) + around.log_volume


def of_quadratic(f: LogDensity, shape: tuple[int, int]) -> Gaussian:
    """One Newton step. The curvature does not depend on the row, so under `vmap` all rows share one factorisation."""
    gradient, curvature = slopes(f, jnp.zeros(shape))
    root = _inverse_root(curvature)
    return Gaussian(_solve(root, gradient), root)


def at_mode(constant: LogDensity, shape: tuple[int, int]) -> Gaussian:
    mode = _mode(constant, shape)
    return Gaussian(mode, _inverse_root(slopes(constant, mode)[1]))


def at_moving_mode(f: LogDensity, constant: LogDensity, shape: tuple[int, int]) -> Gaussian:
    """The same, with its derivatives in whatever f depends on, by the implicit function theorem."""

    def solve(along: Callable[[Array], Array], tangent: Array) -> Array:
        return -_solve(_inverse_root(-_matrix(along, shape)), tangent)

    mode = jax.lax.custom_root(jax.grad(lambda u: f(u).sum()), _mode(constant, shape), lambda _, found: found, solve)
    return Gaussian(mode, _inverse_root(slopes(f, mode)[1]))


def slopes(f: LogDensity, u: Array) -> tuple[Array, Array]:
    """The gradient, and minus the Hessian of each block."""
    gradient, along = jax.linearize(jax.grad(lambda u: f(u).sum()), u)
    return gradient, -_matrix(along, u.shape)


def _matrix(along: Callable[[Array], Array], shape: tuple[int, ...]) -> Array:
    return jax.vmap(lambda unit: along(jnp.broadcast_to(unit, shape)), out_axes=2)(jnp.eye(shape[1]))


def _inverse_root(curvature: Array) -> Array:
    """R with R Rᵀ = curvature⁻¹. Where f is not concave, the size of the diagonal stands in."""
    eye = jnp.eye(curvature.shape[1])
    diagonal = jnp.maximum(jnp.abs(curvature), jnp.finfo(curvature.dtype).tiny ** 0.25) * eye
    if len(eye) == 1:
        return jax.lax.rsqrt(diagonal)
    concave = jnp.isfinite(jnp.linalg.cholesky(jax.lax.stop_gradient(curvature))).all((1, 2), keepdims=True)
    lower = jnp.linalg.cholesky(jnp.where(concave, curvature, diagonal))
    return jax.scipy.linalg.solve_triangular(lower, jnp.broadcast_to(eye, lower.shape), lower=True).mT


def _solve(root: Array, vector: Array) -> Array:
    return jnp.einsum("bij,bj->bi", root, jnp.einsum("bij,bi->bj", root, vector))


class _Search(NamedTuple):
    u: Array
    value: Array
    length: Array  # of the next step, as a share of Newton's; 0 once the block is done
    steps: Array


def _mode(f: LogDensity, shape: tuple[int, int]) -> Array:
    """Newton's method, with a shorter step in a block where the last one went downhill."""
    start = jnp.full(shape, 0.1)  # off any symmetry
    close = jnp.finfo(start.dtype).eps ** (2 / 3)

    def step(search: _Search) -> _Search:
        gradient, curvature = slopes(f, search.u)
        direction = _solve(_inverse_root(curvature), gradient)
        promised, u = (gradient * direction).sum(1), search.u + search.length[:, None] * direction
        value = f(u)
        better = (value >= search.value - close * (1 + jnp.abs(value))) & jnp.isfinite(value) & (search.length > 0)
        going = promised * search.length > close
        return _Search(
            jnp.where(better[:, None], u, search.u),
            jnp.where(better, value, search.value),
            jnp.where(going, jnp.where(better, jnp.minimum(16 * search.length, 1), search.length / 8), 0),
            search.steps + 1,
        )

    first = _Search(start, f(start), jnp.ones(shape[0]), jnp.zeros((), int))
    return jax.lax.while_loop(lambda search: search.length.any() & (search.steps < NEWTON_STEPS), step, first).u
