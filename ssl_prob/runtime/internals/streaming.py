"""Evaluate a prior's statistics of x, such as `x.std(0)`, in passes over rows that may not fit in memory."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn

from ssl_prob.runtime.arrays import AnyArray
from ssl_prob.runtime.blocks import BLOCK_NUMBERS
from ssl_prob.runtime.internals.jaxprs import Graph, interpret, type_of
from ssl_prob.runtime.internals.sparse_statistics import ELEMENTWISE

COMBINED: dict[str, np.ufunc] = {
    "reduce_sum": np.add,
    "dot_general": np.add,
    "reduce_max": np.maximum,
    "reduce_min": np.minimum,
    "reduce_and": np.logical_and,
    "reduce_or": np.logical_or,
}
ROW_BY_ROW = {*ELEMENTWISE, *COMBINED, "broadcast_in_dim", "concatenate", "gather", "slice", "squeeze", "transpose"}
SIZES = ("shape", "limit_indices", "slice_sizes")  # the parameters of those that name the number of rows

ByRow = Callable[[Array], Array]  # a value with a row axis, as a function of a block of x


class NeedsAllRows(Exception):
    """The statistic is no sum or extreme over rows: a median, say."""


def evaluate_in_blocks(graph: Graph, constants: Sequence[AnyArray], x: np.ndarray) -> list[Array]:
    """`graph(*constants, x)` with one pass for each reduction over the rows."""
    n, d = x.shape
    step = max(1, BLOCK_NUMBERS // d)

    def on_block(eqn: JaxprEqn, inputs: list[Any], block: Array) -> Array:
        sizes = {k: tuple(len(block) if s == n else s for s in v) for k, v in eqn.params.items() if k in SIZES}
        return eqn.primitive.bind(*(v(block) if callable(v) else v for v in inputs), **eqn.params | sizes)

    def rule(eqn: JaxprEqn, inputs: list[Any]) -> list[Any]:
        name = eqn.primitive.name
        if name not in ROW_BY_ROW or (name == "gather" and n not in eqn.params["slice_sizes"]):
            raise NeedsAllRows
        by_row: ByRow = functools.partial(on_block, eqn, inputs)
        if type_of(eqn.outvars[0]).shape.count(n) == 1:
            return [by_row]
        if name not in COMBINED or n in type_of(eqn.outvars[0]).shape:
            raise NeedsAllRows
        compiled = jax.jit(by_row)
        parts = (np.asarray(compiled(np.asarray(x[start : start + step], float))) for start in range(0, n, step))
        return [jnp.asarray(functools.reduce(COMBINED[name], parts))]

    if n == d or any(n in np.shape(constant) for constant in constants):
        raise NeedsAllRows
    results: list = interpret(graph.jaxpr, [*constants, lambda block: block], lambda shape: n in shape, rule)
    if any(map(callable, results)):
        raise NeedsAllRows
    return results
