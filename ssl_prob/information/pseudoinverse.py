"""A generalised inverse that JAX can differentiate, batch and export to any platform, as it calls no LAPACK."""

import jax
import jax.numpy as jnp
from jax import Array


@jax.custom_jvp
def generalised_inverse(matrix: Array) -> Array:
    """G with A G A = A, for a non-negative A scaled to a diagonal of at most 1.

    It is the inverse of the largest block of coordinates that A determines, and 0 elsewhere: Goodnight's sweep
    operator, with the largest pivot first.
    """
    size = len(matrix)
    least = 1e-11 if matrix.dtype == jnp.float64 else 2e-5

    def sweep(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        a, swept = carry
        free = jnp.where(swept, 0.0, jnp.diagonal(a))
        here = (jnp.arange(size) == free.argmax()) & (free > least)
        column, pivot = (a * here).sum(1), jnp.maximum(free.max(), least)
        a = jnp.where(here[:, None] | here, 0.0, a - jnp.outer(column, column) / pivot)
        edge = jnp.outer(jnp.where(here, -0.5, column) / pivot, here)
        return a + edge + edge.T, swept | here

    a, swept = jax.lax.fori_loop(0, size, sweep, (matrix, jnp.zeros(size, bool)))
    return -a * (swept[:, None] & swept)


@generalised_inverse.defjvp
def _tangent(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = generalised_inverse(*primals)
    return inverse, -inverse @ tangents[0] @ inverse
