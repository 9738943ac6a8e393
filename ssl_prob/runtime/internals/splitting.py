"""Split a traced function in two: at its statistics of x, or at its products with x."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import PyTreeDef

from ssl_prob.runtime.arrays import AnyArray, Tree
from ssl_prob.runtime.internals.jaxprs import Graph, downstream, needed, subgraph, type_of, variables


class AtStatistics(NamedTuple):
    """f(params, x) = rest(*statistics(*constants, x), *leaves of params)."""

    statistics: Graph
    constants: list[AnyArray]
    rest: Graph
    structure: PyTreeDef  # of what f returns; `rest` gives its leaves

    def restored(self, saved: Sequence[AnyArray]) -> list[AnyArray] | None:
        """Statistics that were `saved`, as `rest` takes them, or None if they are of another function.

        Versions of JAX trace the statistics of x alike, but differ in how often they list a constant among them.
        """
        jaxpr = self.statistics.jaxpr
        if list(map(np.shape, saved)) == [type_of(var).shape for var in jaxpr.outvars]:
            return list(saved)
        of_x = downstream(jaxpr, jaxpr.invars[-1:])
        fixed = [var for var in jaxpr.outvars if var not in of_x]
        known = dict(zip(fixed, subgraph(jaxpr, jaxpr.invars[:-1], fixed)(*self.constants), strict=True))
        rest = [value for value in saved if not any(np.array_equal(value, constant) for constant in known.values())]
        wanted = [var for var in jaxpr.outvars if var in of_x]
        if list(map(np.shape, rest)) != [type_of(var).shape for var in wanted]:
            return None
        values = known | dict(zip(wanted, rest, strict=True))
        return [values[var] for var in jaxpr.outvars]


def at_statistics(function: Callable[[Tree, Array], Tree], params: Tree, x: jax.ShapeDtypeStruct) -> AtStatistics:
    """Split off all that `function(params, x)` computes without its parameters."""
    closed, returned = jax.make_jaxpr(function, return_shape=True)(params, x)
    jaxpr = closed.jaxpr
    *alpha, rows = jaxpr.invars[-len(jax.tree.leaves(params)) - 1 :]
    fixed = downstream(jaxpr, [rows]).union(jaxpr.constvars) - downstream(jaxpr, alpha)
    used = [atom for eqn in needed(jaxpr, jaxpr.outvars, fixed) for atom in eqn.invars] + list(jaxpr.outvars)
    statistics = list(dict.fromkeys(atom for atom in variables(used) if atom in fixed))
    return AtStatistics(
        subgraph(jaxpr, [*jaxpr.constvars, rows], statistics),
        list(closed.consts),
        subgraph(jaxpr, [*statistics, *alpha], jaxpr.outvars),
        jax.tree.structure(returned),
    )


class LinearPredictors(NamedTuple):
    """f(params, values, x) = head(params, x @ weights(params), values), for one row x."""

    weights: Callable[[Tree], Array]  # (columns, predictors)
    head: Callable[[Tree, Array, Tree], Array]


def at_products(
    function: Callable[[Tree, Tree, Array], Array], params: Tree, values: Tree, n_columns: int
) -> LinearPredictors | None:
    """Split `function(params, values, x)` at its products with x, of shape (1, columns), if it has no other use for x.

    Working on the jaxpr finds `x @ w`, `jnp.dot` and `einsum` alike.
    """
    closed = jax.make_jaxpr(function)(params, values, np.zeros((1, n_columns)))
    jaxpr, n_sites = closed.jaxpr, len(jax.tree.leaves(params))
    *others, x = jaxpr.invars[-(n_sites + len(jax.tree.leaves(values)) + 1) :]
    alpha, per_row = others[:n_sites], downstream(jaxpr, [x, *others[n_sites:]])
    products = [eqn for eqn in needed(jaxpr, jaxpr.outvars) if x in variables(eqn.invars)]
    operands, axes = [], []
    for eqn in products:
        if eqn.primitive.name != "dot_general":
            return None
        side = int(eqn.invars[1] is x)
        contracted, batch = eqn.params["dimension_numbers"]
        operand = eqn.invars[1 - side]
        if tuple(contracted[side]) != (1,) or batch[side] or per_row.intersection(variables([operand])):
            return None
        operands.append(operand)
        axes.append(contracted[1 - side][0])
    if not products:
        return None

    predictors = [eqn.outvars[0] for eqn in products]
    shapes = [type_of(predictor).shape for predictor in predictors]
    before = subgraph(jaxpr, [*jaxpr.constvars, *alpha], operands)
    after = subgraph(jaxpr, [*jaxpr.constvars, *others, *predictors], jaxpr.outvars)

    def weights(params: Tree) -> Array:
        blocks = zip(before(*closed.consts, *jax.tree.leaves(params)), axes, strict=True)
        return jnp.hstack([jnp.moveaxis(w, axis, 0).reshape(n_columns, -1) for w, axis in blocks])

    def head(params: Tree, eta: Array, values: Tree) -> Array:
        pieces = jnp.split(eta, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
        return after(*closed.consts, *jax.tree.leaves((params, values)), *map(jnp.reshape, pieces, shapes))[0]

    return LinearPredictors(weights, head)
