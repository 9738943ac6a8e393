"""Find the linear predictors of a type 2 program."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_prob.program.program import Program
from ssl_prob.program.trace import LABEL, Params, SiteValues, run
from ssl_prob.runtime.internals.jaxprs import downstream, needed, subgraph, variables


class LinearPredictors(NamedTuple):
    weights: Callable[[Params], Array]  # α -> W, (columns, predictors)
    head: Callable[[Params, Array, SiteValues], Array]  # α, one row's x @ W -> log p(state | x)


def linear_predictors(program: Program) -> LinearPredictors | None:
    return _linear_predictors(program, jax.enable_x64.value)


@functools.lru_cache(maxsize=128)
def _linear_predictors(program: Program, x64: bool) -> LinearPredictors | None:
    """Cut the traced likelihood at its products with x, if it uses x in no other way.

    Working on the jaxpr finds `x @ w`, `jnp.dot` and `einsum` alike.
    """
    response = {LABEL: np.zeros(1)} if program.regression else {}

    def log_joint(params: Params, values: SiteValues, x: Array) -> Array:
        def in_state(state: dict[str, Array]) -> Array:
            return sum(program.log_density(run(program.call, params, x, state, values)).values(), jnp.zeros(()))

        return jax.vmap(in_state, axis_size=program.n_states)(program.states)

    closed = jax.make_jaxpr(log_joint)(program.zeros(), response, np.zeros((1, program.n_columns)))
    jaxpr, n_sites = closed.jaxpr, len(program.parameters)
    *others, x = jaxpr.invars[-(n_sites + len(response) + 1) :]
    alpha, per_row = others[:n_sites], downstream(jaxpr, [x, *others[n_sites:]])
    products = [eqn for eqn in needed(jaxpr, jaxpr.outvars) if x in variables(eqn.invars)]
    operands, axes = [], []
    for eqn in products:
        if eqn.primitive.name != "dot_general":
            return None
        side = int(eqn.invars[1] is x)
        (contracted, batch), operand = eqn.params["dimension_numbers"], eqn.invars[1 - side]
        if tuple(contracted[side]) != (1,) or batch[side] or per_row.intersection(variables([operand])):
            return None
        operands.append(operand)
        axes.append(contracted[1 - side][0])
    if not products:
        return None

    predictors = [eqn.outvars[0] for eqn in products]
    shapes = [predictor.aval.shape for predictor in predictors]
    before = subgraph(jaxpr, [*jaxpr.constvars, *alpha], operands)
    after = subgraph(jaxpr, [*jaxpr.constvars, *others, *predictors], jaxpr.outvars)

    def weights(params: Params) -> Array:
        blocks = zip(before(*closed.consts, *jax.tree.leaves(params)), axes, strict=True)
        return jnp.hstack([jnp.moveaxis(w, axis, 0).reshape(program.n_columns, -1) for w, axis in blocks])

    def head(params: Params, eta: Array, values: SiteValues) -> Array:
        pieces = jnp.split(eta, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
        return after(*closed.consts, *jax.tree.leaves((params, values)), *map(jnp.reshape, pieces, shapes))[0]

    return LinearPredictors(weights, head)
