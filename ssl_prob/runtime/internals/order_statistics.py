"""Medians and quantiles of rows that each stand for several: a sort, and then look-ups by rank."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn

from ssl_prob.runtime.internals.sparse_statistics import ELEMENTWISE


class Sorted(NamedTuple):
    """An array sorted along the rows, without writing out their repeats."""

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
