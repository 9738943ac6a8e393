"""Evaluate a prior's statistics of x, such as `x.std(0)`, in passes over rows that may not fit in memory."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn

from ssl_prob.runtime.arrays import AnyArray
from ssl_prob.runtime.blocks import BLOCK_NUMBERS, Matrix, as_dense
from ssl_prob.runtime.frequency import Frequency, taken
from ssl_prob.runtime.internals.jaxprs import AnyJaxpr, Graph, inner, interpret, type_of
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
ROW_BY_ROW |= {"clamp", "copy", "cos", "expm1", "floor", "logistic", "round", "sin", "stop_gradient", "tanh"}
SIZES = ("shape", "limit_indices", "slice_sizes", "new_sizes")  # the parameters of those that name the number of rows

ByRow = Callable[[Array], Array]  # a value with a row axis, as a function of a block of x


class NeedsAllRows(Exception):
    """The statistic is no sum or extreme over rows: a median, say. The argument names the step."""


def evaluate_in_blocks(
    graph: Graph, constants: Sequence[AnyArray], x: Matrix, frequency: Frequency = None
) -> list[Array]:
    """`graph(*constants, x)` with one pass for each reduction over the rows.

    With a `frequency`, the graph was traced on as many rows as that adds up to.
    """
    n, d = type_of(graph.jaxpr.invars[-1]).shape
    step = max(1, BLOCK_NUMBERS // d)

    def passed(function: Callable[[Array, Array | None], Array]) -> Iterator[np.ndarray]:
        compiled = jax.jit(function)
        for rows in (slice(start, start + step) for start in range(0, x.shape[0], step)):
            yield np.asarray(compiled(as_dense(x[rows]), taken(frequency, rows)))

    def on_block(eqn: JaxprEqn, inputs: list[Any], block: Array, weight: Array | None = None) -> Array:
        sizes = {k: tuple(len(block) if s == n else s for s in v) for k, v in eqn.params.items() if k in SIZES}
        values = [v(block) if callable(v) else v for v in inputs]
        if weight is not None and COMBINED[eqn.primitive.name] is np.add:
            shape = type_of(eqn.invars[0]).shape
            values = [jnp.asarray(v, float) for v in values]
            values[0] *= weight.reshape([-1 if s == n else 1 for s in shape])
            sizes |= {"preferred_element_type": None} if eqn.primitive.name == "dot_general" else {}  # type: ignore[dict-item]
        return eqn.primitive.bind(*values, **eqn.params | sizes)

    def rule(eqn: JaxprEqn, inputs: list[Any]) -> list[Any]:
        name, result = eqn.primitive.name, type_of(eqn.outvars[0])
        if any(isinstance(value, Sorted) for value in inputs):
            if (found := on_sorted(eqn, inputs)) is None:
                raise NeedsAllRows(name)
            return [found]
        sorts_rows = name == "sort" and len(inputs) == 1 and result.shape[eqn.params["dimension"]] == n
        if sorts_rows and frequency is not None:
            whole = np.concatenate(list(passed(lambda block, _: inputs[0](block))), eqn.params["dimension"])
            return [sorted_rows(whole, frequency, eqn.params["dimension"])]
        if not _keeps_rows_apart(eqn, n):
            raise NeedsAllRows(name)
        by_row: ByRow = functools.partial(on_block, eqn, inputs)
        if result.shape.count(n) == 1:
            return [by_row]
        if name not in COMBINED or n in result.shape:
            raise NeedsAllRows(name)
        total = functools.reduce(COMBINED[name], passed(functools.partial(on_block, eqn, inputs)))
        return [jnp.asarray(np.round(total) if result.dtype.kind in "iu" else total, result.dtype)]

    if n == d or any(n in np.shape(constant) for constant in constants):
        raise NeedsAllRows("a value for each row")
    results: list = interpret(graph.jaxpr, [*constants, lambda block: block], lambda shape: n in shape, rule)
    if any(callable(result) or isinstance(result, Sorted) for result in results):
        raise NeedsAllRows("x together with a parameter")
    return results


def sizes_in(graph: Graph) -> set[int]:
    """The length of every axis of every value in it."""

    def of(jaxpr: AnyJaxpr) -> Iterator[int]:
        for eqn in jaxpr.eqns:
            yield from (size for atom in [*eqn.invars, *eqn.outvars] for size in type_of(atom).shape)
            yield from (size for called in inner(eqn) for size in of(called))

    return {*of(graph.jaxpr), *(size for var in graph.jaxpr.invars for size in type_of(var).shape)}


def _keeps_rows_apart(eqn: JaxprEqn, n: int) -> bool:
    if eqn.primitive.name == "reshape":
        before, after = (type_of(atom).shape for atom in (eqn.invars[0], eqn.outvars[0]))
        return n in before and n in after and math.prod(before[: before.index(n)]) == math.prod(after[: after.index(n)])
    return eqn.primitive.name in ROW_BY_ROW and (eqn.primitive.name != "gather" or n in eqn.params["slice_sizes"])


class Sorted(NamedTuple):
    """An array sorted along the rows, without writing out their repeats. A quantile looks its values up by rank."""

    values: np.ndarray
    ends: np.ndarray  # the rank at which each value's repeats end
    axis: int


def sorted_rows(values: np.ndarray, frequency: np.ndarray, axis: int) -> Sorted:
    order = np.argsort(values, axis)
    return Sorted(np.take_along_axis(values, order, axis), np.cumsum(frequency[order], axis), axis)


def on_sorted(eqn: JaxprEqn, inputs: list[Any]) -> Sorted | Array | None:
    """The result of a step that has a `Sorted` input, or None if no quantile takes such a step."""
    name, first = eqn.primitive.name, next(value for value in inputs if isinstance(value, Sorted))
    if name == "gather" and first is inputs[0]:
        return _at_ranks(eqn, *inputs)
    if name == "reduce_sum" and tuple(eqn.params["axes"]) == (first.axis,):  # of the values that are present, say
        total = np.sum(first.values * np.diff(first.ends, axis=first.axis, prepend=0), first.axis)
        return jnp.asarray(total if first.values.dtype.kind == "f" else total.round(), first.values.dtype)
    if name in ELEMENTWISE and not any(callable(v) or getattr(v, "ends", first.ends) is not first.ends for v in inputs):
        values = (value.values if isinstance(value, Sorted) else value for value in inputs)
        return first._replace(values=np.asarray(eqn.primitive.bind(*values, **eqn.params)))
    return None


def _at_ranks(eqn: JaxprEqn, operand: Sorted, indices: Array) -> Array | None:
    """The result of a `gather`, or None unless it takes single ranks."""
    values, ends, axis = operand
    indexed = eqn.params["dimension_numbers"].start_index_map
    if axis not in indexed or eqn.params["slice_sizes"][axis] != 1:
        return None
    moved = np.array(indices)
    ranks, inverse = np.unique(moved[..., indexed.index(axis)], return_inverse=True)
    moved[..., indexed.index(axis)] = inverse.reshape(moved.shape[:-1])
    places = [np.sum(ends <= rank + 0.5, axis, keepdims=True) for rank in ranks]
    table = np.take_along_axis(values, np.minimum(np.concatenate(places, axis), values.shape[axis] - 1), axis)
    return eqn.primitive.bind(table, moved, **eqn.params)
