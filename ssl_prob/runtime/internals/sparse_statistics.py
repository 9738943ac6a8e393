"""Evaluate a prior's statistics of x, such as `x.std(0)`, on sparse rows with no dense copy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn
from scipy.sparse import csr_array

from ssl_prob.errors import ProgramError
from ssl_prob.runtime.arrays import AnyArray
from ssl_prob.runtime.frequency import Frequency
from ssl_prob.runtime.internals.jaxprs import Graph, interpret, type_of

ELEMENTWISE = {
    *("abs", "add", "and", "convert_element_type", "div", "eq", "exp", "ge", "gt", "integer_pow", "is_finite"),
    *("le", "log", "log1p", "lt", "max", "min", "mul", "ne", "neg", "not", "or", "pow", "select_n", "sign"),
    *("sqrt", "square", "sub"),
}
EXTREMES = {"reduce_max": (jax.ops.segment_max, jnp.maximum), "reduce_min": (jax.ops.segment_min, jnp.minimum)}


class Filled(NamedTuple):
    """An array shaped like x: a value at each stored entry, and one value a column elsewhere."""

    stored: Array
    fill: Array


def evaluate_sparse(
    graph: Graph, constants: Sequence[AnyArray], x: csr_array, frequency: Frequency = None
) -> list[Array]:
    """`graph(*constants, x)` for graphs of elementwise steps followed by reductions over the rows.

    With a `frequency`, the graph was traced on as many rows as that adds up to.
    """
    n, d = type_of(graph.jaxpr.invars[-1]).shape
    weight = None if frequency is None else frequency.repeat(np.diff(x.indptr))
    n_filled = x.shape[0] - np.bincount(x.indices, minlength=d)

    def like_x(value: Filled | Array) -> Filled:
        if isinstance(value, Filled):
            return value
        if jnp.shape(value)[:-1] not in ((), (1,)):
            raise _unsupported("a value for each row")
        fill = jnp.broadcast_to(value, (1, d))[0]
        return Filled(fill[x.indices], fill)

    def over_rows(name: str, value: Filled) -> Array:
        if name == "reduce_sum" and weight is not None:
            stored, fill = (jnp.asarray(part, float) for part in value)
            sums = jax.ops.segment_sum(weight * (stored - fill[x.indices]), x.indices, d) + n * fill
            return (sums if value.fill.dtype.kind == "f" else sums.round()).astype(value.fill.dtype)
        if name == "reduce_sum":
            return jax.ops.segment_sum(value.stored, x.indices, d) + n_filled * value.fill
        by_column, combine = EXTREMES[name]
        stored = by_column(value.stored, x.indices, d)
        return jnp.where(n_filled > 0, combine(stored, value.fill), stored)

    def rule(eqn: JaxprEqn, inputs: list[Any]) -> list[Any]:
        name = eqn.primitive.name
        if name == "broadcast_in_dim" and tuple(eqn.params["broadcast_dimensions"]) != (0,):
            return [like_x(inputs[0])]
        if name in ELEMENTWISE:
            parts = zip(*map(like_x, inputs), strict=True)
            return [Filled(*(eqn.primitive.bind(*part, **eqn.params) for part in parts))]
        if name == "reduce_sum" and tuple(eqn.params["axes"]) == (1,) and frequency is None:
            stored, fill = inputs[0]
            row = np.repeat(np.arange(n), np.diff(x.indptr))
            return [jax.ops.segment_sum(stored - fill[x.indices], row, n) + fill.sum()]
        if name in ("reduce_sum", *EXTREMES) and 0 in eqn.params["axes"]:
            by_column = over_rows(name, inputs[0])
            return [by_column if len(eqn.params["axes"]) == 1 else getattr(by_column, name.removeprefix("reduce_"))()]
        raise _unsupported(f"'{name}'")

    rows = Filled(jnp.asarray(x.data), jnp.zeros(d))
    results: list = interpret(graph.jaxpr, [*constants, rows], lambda shape: shape == (n, d), rule)
    if any(isinstance(result, Filled) for result in results):
        raise _unsupported("x together with a parameter")
    return results


def _unsupported(what: str) -> ProgramError:
    return ProgramError(
        f"A prior of this program uses {what}, which would need a dense copy of the sparse X. On large sparse "
        "input a prior may use sums, means, variances and extremes of x; compute anything else beforehand."
    )
