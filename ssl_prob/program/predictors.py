"""Find the linear predictors of a discriminative program."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_prob.program.program import Program
from ssl_prob.program.trace import LABEL, Params, SiteValues, run
from ssl_prob.runtime.internals.settings import x64_enabled
from ssl_prob.runtime.internals.splitting import LinearPredictors, at_products


def linear_predictors(program: Program) -> LinearPredictors | None:
    return _linear_predictors(program, x64_enabled())


@functools.lru_cache(maxsize=128)
def _linear_predictors(program: Program, x64: bool) -> LinearPredictors | None:
    """The weights W, and the map from a row's x @ W to log p(state | x), if the likelihood has no other use for x."""
    response = {LABEL: np.zeros(1)} if program.regression else {}

    def log_joint(params: Params, values: SiteValues, x: Array) -> Array:
        def in_state(state: dict[str, Array]) -> Array:
            return sum(program.log_density(run(program.call, params, x, state, values)).values(), jnp.zeros(()))

        return jax.vmap(in_state, axis_size=program.n_states)(program.states)

    return at_products(log_joint, program.zeros(), response, program.n_columns)
