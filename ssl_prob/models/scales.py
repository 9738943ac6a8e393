"""Where each column lies and how far it spreads, for priors that do not depend on its units.

Only elementwise steps and reductions over rows are used, so sparse x needs no dense copy.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Columns(NamedTuple):
    mean: Array
    variance: Array  # positive even where the column is constant
    varies: Array


def column_mean(x: Array) -> Array:
    """Over the values that are present; 0 if there are none."""
    seen = ~jnp.isnan(x)
    return jnp.where(seen, x, 0.0).sum(0) / jnp.maximum(jnp.where(seen, 1.0, 0.0).sum(0), 1.0)


def describe(x: Array) -> Columns:
    mean, seen = column_mean(x), ~jnp.isnan(x)
    width = jnp.where(seen, x, -jnp.inf).max(0) - jnp.where(seen, x, jnp.inf).min(0)
    varies = width > 1e-14 * jnp.abs(mean)  # 0.1 + 0.2 and 0.3 are one value
    return Columns(mean, jnp.where(varies, column_mean((x - mean) ** 2), jnp.maximum(mean**2, 1.0)), varies)


def correlation(x: Array, columns: Columns) -> Array:
    """Of dense x. A gap counts as the column's mean, which keeps the matrix positive semidefinite."""
    standard = jnp.nan_to_num((x - columns.mean) / jnp.sqrt(columns.variance))
    return jnp.where(jnp.eye(x.shape[1]), 1.0, standard.T @ standard / x.shape[0])
