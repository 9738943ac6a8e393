"""Refuse a response that no value of the parameters would allow."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from ssl_prob.program.densities.paths import General
from ssl_prob.program.families import Values
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import generic_params
from ssl_prob.program.site_density import limits_of
from ssl_prob.program.trace import LABEL
from ssl_prob.runtime.sparse import dense

OF_A_TOTAL = dist.BinomialProbs, dist.BinomialLogits, dist.BetaBinomial


def require_possible_responses(pool: Pool, y: np.ndarray) -> None:
    """`y` is NaN where it is blank."""
    site = pool.path.program.response
    assert site is not None
    name = f"Site 'y' ({site.distribution.__name__})"
    low, high = (np.full(len(y), bound) for bound in site.bounds)
    if issubclass(site.distribution, OF_A_TOTAL):
        high = pool.unlowered.map(_totals)
        if (fractional := y % 1 > 0).any():
            raise ValueError(
                f"{name} counts the cases among a total, but y holds {y[fractional][0]:g} in row "
                f"{fractional.argmax()}. If that is a share, multiply it by the row's total."
            )
    if (outside := (y < low) | (y > high)).any():
        row = outside.argmax()
        raise ValueError(
            f"{name} needs values from {low[row]:g} to {high[row]:g} in row {row}, but y holds {y[row]:g} there. If "
            "that marks an unlabeled row, make it None or pass it as missing_label."
        )


def _totals(path: General, x: Values) -> Array:
    program = path.program
    params = generic_params(program)

    def of_row(row: Array) -> Array:
        return limits_of(program.on_row(params, row, program.first_state(), {LABEL: jnp.zeros(1)})[LABEL]["fn"])[1]

    return jax.vmap(of_row)(dense(x))
