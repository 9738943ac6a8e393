"""Which elements of a function's inputs each element of its results is computed from.

Read from the jaxpr, so it holds for all values. Where no rule is known, every result reads every input.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Var

from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.internals.jaxprs import CALLS, inner, opened

MOST = 64  # a larger set stops growing, and says only that it is larger
NONE: frozenset[int] = frozenset()

_ELEMENTWISE = set(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil clamp
    convert_element_type copy cos cosh digamma div eq erf erf_inv erfc exp exp2 expm1 floor ge gt igamma igammac
    integer_pow is_finite le le_to lgamma log log1p logistic lt lt_to max min mul ne neg nextafter not or polygamma pow
    regularized_incomplete_beta rem round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign
    sin sinh sqrt square stop_gradient sub tan tanh xor zeta""".split()  # noqa: SIM905
)
_REDUCTIONS = {"argmax", "argmin", *(f"reduce_{name}" for name in ("and", "max", "min", "or", "prod", "sum"))}
_CUMULATIVE = {"cumlogsumexp", "cummax", "cummin", "cumprod", "cumsum"}


def _broadcast(a: np.ndarray, shape: tuple, broadcast_dimensions: tuple, **_: Any) -> np.ndarray:
    added = tuple(axis for axis in range(len(shape)) if axis not in broadcast_dimensions)
    return np.broadcast_to(np.expand_dims(a, added), shape)


# Steps that only move elements, and so do the same to their sets.
_MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *parts, dimension, **_: np.concatenate(parts, dimension),
    "reshape": lambda a, new_sizes, dimensions, **_: a.transpose(dimensions or range(a.ndim)).reshape(new_sizes),
    "rev": lambda a, dimensions, **_: np.flip(a, dimensions),
    "slice": lambda a, start_indices, limit_indices, strides, **_: a[
        tuple(map(slice, start_indices, limit_indices, strides or [1] * a.ndim))
    ],
    "split": lambda a, sizes, axis, **_: np.split(a, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda a, dimensions, **_: a.squeeze(dimensions),
    "stack": lambda *parts, axis, **_: np.stack(parts, axis),
    "tile": lambda a, reps, **_: np.tile(a, reps),
    "transpose": lambda a, permutation, **_: a.transpose(permutation),
    "unstack": lambda a, axis, **_: list(np.moveaxis(a, axis, 0)),
}
# Enough to follow a loop's counter, or a fixed index, to where it is used.
_ARITHMETIC: dict[str, Callable[..., Any]] = _MOVES | {
    "add": lambda a, b, **_: a + b,
    "sub": lambda a, b, **_: a - b,
    "mul": lambda a, b, **_: a * b,
    "lt": lambda a, b, **_: a < b,
    "select_n": lambda which, *cases, **_: np.choose(which.astype(int), cases),
    "convert_element_type": lambda a, **_: a,
    "iota": lambda shape, dimension, **_: np.indices(shape)[dimension],
}

_union = np.frompyfunc(lambda a, b: a if len(a) > MOST or b <= a else a | b, 2, 1, identity=NONE)


class _Value(NamedTuple):
    shape: tuple[int, ...]
    reads: np.ndarray | None = None  # a set for each element; None if all are empty
    known: np.ndarray | None = None  # of a constant made of whole numbers

    @property
    def sets(self) -> np.ndarray:
        return np.broadcast_to(np.asarray(NONE if self.reads is None else self.reads, object), self.shape)


def elements_read(function: Callable[..., Tree], traced: Sequence[Any], *others: Tree) -> Tree:
    """`function(traced, *others)` with a frozenset for each element. Those of `traced` are numbered in order from 0."""
    jaxpr, results = jax.make_jaxpr(function, return_shape=True)(list(traced), *others)
    inputs, count = [], 0
    for array in traced:
        sets = np.fromiter((frozenset([count + i]) for i in range(array.size)), object)
        inputs.append(_Value(array.shape, sets.reshape(array.shape)))
        count += array.size
    inputs += [_Value(np.shape(leaf)) for leaf in jax.tree.leaves(others)]
    return jax.tree.unflatten(jax.tree.structure(results), [value.sets for value in _run(jaxpr, inputs)])


def _run(jaxpr: Any, inputs: Sequence[_Value]) -> list[_Value]:
    jaxpr, consts = opened(jaxpr)
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*map(_constant, consts), *inputs], strict=True))

    def value_of(atom: Any) -> _Value:
        return values[atom] if isinstance(atom, Var) else _constant(atom.val)

    for eqn in jaxpr.eqns:
        values.update(zip(eqn.outvars, _results(eqn, list(map(value_of, eqn.invars))), strict=True))
    return list(map(value_of, jaxpr.outvars))


def _constant(array: Any) -> _Value:
    whole = _is_whole(jnp.result_type(array)) and not isinstance(array, jax.core.Tracer)
    return _Value(np.shape(array), None, np.asarray(array) if whole else None)


def _is_whole(dtype: Any) -> bool:
    return getattr(dtype, "kind", "") in ("b", "i", "u")


def _results(eqn: Any, given: list[_Value]) -> list[_Value]:
    name, avals = eqn.primitive.name, [var.aval for var in eqn.outvars]
    if name in CALLS:
        return _run(inner(eqn)[0], given)
    if any(value.reads is not None for value in given):
        if name == "scan":
            return _scan(eqn, given)
        sets = _sets(eqn, given)
        sets = sets if isinstance(sets, list) else [sets] * len(avals)
        return [_Value(aval.shape, np.asarray(own, object)) for aval, own in zip(avals, sets, strict=True)]
    constants = [value.known for value in given]
    if name in _ARITHMETIC and len(avals) == 1 and _is_whole(avals[0].dtype) and all(c is not None for c in constants):
        known = np.asarray(_ARITHMETIC[name](*constants, **eqn.params)).astype(avals[0].dtype)
        return [_Value(avals[0].shape, None, known.reshape(avals[0].shape))]
    return [_Value(aval.shape) for aval in avals]


def _sets(eqn: Any, given: list[_Value]) -> Any:
    """For the equation's results; they need only broadcast to their shapes."""
    name, params, sets = eqn.primitive.name, eqn.params, [value.sets for value in given]
    if name in _ELEMENTWISE:
        return functools.reduce(_union, [value.reads for value in given if value.reads is not None])
    if name in _MOVES:
        return _MOVES[name](*sets, **params)
    if name in _REDUCTIONS:
        return _over(sets[0], params["axes"]).squeeze(tuple(params["axes"]))
    if name in _CUMULATIVE:
        return _over(sets[0], [params["axis"]])
    if name == "pad" and all(min(low, high) >= 0 and not between for low, high, between in params["padding_config"]):
        widths = [config[:2] for config in params["padding_config"]]
        places = np.pad(np.arange(sets[0].size).reshape(sets[0].shape), widths, constant_values=-1)
        return np.append(sets[0], sets[1])[places]
    if name == "cholesky":
        return _over(sets[0], [-2, -1])
    if name == "triangular_solve":
        return _union(_over(sets[0], [-2, -1]), _over(sets[1], [-2 if params["left_side"] else -1]))
    if name == "dot_general":
        return _product(sets, *params["dimension_numbers"])
    if name == "dynamic_slice":
        return _dynamic_slice(sets[0], given[1:], params["slice_sizes"])
    if name == "gather":
        return _gather(sets[0], given[1], eqn.outvars[0].aval.shape, params["dimension_numbers"], params["slice_sizes"])
    return functools.reduce(_union, [_over(own, range(own.ndim)).reshape(()) for own in sets])


def _over(sets: np.ndarray, axes: Any) -> np.ndarray:
    """The union along these axes, which keep the size 1."""
    for axis in axes:
        sets = _union.reduce(sets, axis, keepdims=True)
    return sets


def _product(operands: list[np.ndarray], contracted: tuple, batch: tuple) -> np.ndarray:
    def arranged(sets: np.ndarray, contracted: tuple, batch: tuple) -> np.ndarray:
        free = [axis for axis in range(sets.ndim) if axis not in (*contracted, *batch)]
        moved = _over(sets, contracted).transpose(*batch, *free, *contracted)
        return moved.reshape(moved.shape[: len(batch) + len(free)])

    left, right = map(arranged, operands, contracted, batch)
    n = len(batch[0])
    widened = np.expand_dims(right, tuple(range(n, left.ndim)))
    return _union(left.reshape(left.shape + (1,) * (right.ndim - n)), widened)


def _dynamic_slice(sets: np.ndarray, starts: list[_Value], sizes: tuple[int, ...]) -> np.ndarray:
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        if start.known is not None:
            sets = sets.take(min(max(int(start.known), 0), sets.shape[axis] - size) + np.arange(size), axis)
        elif size < sets.shape[axis]:
            sets = _union(_over(sets, [axis]), start.sets)
    return sets


def _gather(sets: np.ndarray, indices: _Value, shape: tuple, numbers: Any, sizes: tuple[int, ...]) -> np.ndarray:
    grid = np.indices(shape, sparse=True)
    batch = tuple(place for axis, place in enumerate(grid) if axis not in numbers.offset_dims)
    offsets = iter(grid[axis] for axis in numbers.offset_dims)
    paired = dict(zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True))
    places = [
        batch[paired[axis]] if axis in paired else 0 if axis in numbers.collapsed_slice_dims else next(offsets)
        for axis in range(sets.ndim)
    ]
    for k, axis in enumerate(numbers.start_index_map):
        if indices.known is None:
            sets, places[axis] = _over(sets, [axis]), 0
        else:
            places[axis] = places[axis] + np.clip(indices.known[..., k][batch], 0, sets.shape[axis] - sizes[axis])
    return _union(sets[tuple(places)], _over(indices.sets, [-1])[..., 0][batch])


def _scan(eqn: Any, given: list[_Value]) -> list[_Value]:
    """Step by step. What is scanned over, or stacked, has one more axis outside the body than inside."""
    (body,) = inner(eqn)
    order = -1 if eqn.params["reverse"] else 1
    inside: Any = opened(body)[0]
    shapes = [var.aval.shape for var in eqn.outvars]
    n_xs = sum(len(value.shape) > var.aval.ndim for value, var in zip(given, inside.invars, strict=True))
    n_carry = sum(len(shape) == atom.aval.ndim for shape, atom in zip(shapes, inside.outvars, strict=True))
    start = len(given) - n_xs
    consts = given[: start - n_carry]
    carry = given[start - n_carry : start]
    steps = []
    for t in range(eqn.params["length"])[::order]:
        xs = [
            _Value(x.shape[1:], None if x.reads is None else x.sets[t, ...], None if x.known is None else x.known[t])
            for x in given[start:]
        ]
        results = _run(body, [*consts, *carry, *xs])
        carry = results[:n_carry]
        steps.append(results[n_carry:])
    stacked = []
    for i, shape in enumerate(shapes[n_carry:]):
        ys = [step[i] for step in steps[::order]]
        stacked.append(_Value(shape, np.stack([y.sets for y in ys]) if any(y.reads is not None for y in ys) else None))
    return [*carry, *stacked]
