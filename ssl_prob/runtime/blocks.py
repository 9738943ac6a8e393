"""Rows in chunks of one shape: memory stays bounded, and compiled code is reused."""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from scipy.sparse import csr_array, issparse

from ssl_prob.runtime import sparse
from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.precision import placement

T = TypeVar("T")
Matrix = Any  # a NumPy array or a SciPy CSR array, rows by columns

BLOCK_NUMBERS = 2**21
CHUNK_NUMBERS = 2**18  # small enough for a chunk's work to stay in the cache
ALIGNMENT = 64  # bytes; JAX computes on such an array in place


def size_factor() -> int:
    """How many times larger chunks and blocks are than on a CPU: an accelerator needs much work a launch."""
    devices = placement().devices
    return 1 if (devices[0].platform if devices else jax.default_backend()) == "cpu" else 16


def as_dense(x: Matrix) -> np.ndarray:
    return x.toarray() if issparse(x) else np.asarray(x, float)


def chunked(
    array: Matrix, size: int, fill: float | None = None, dtype: DTypeLike | None = None, least: int = 0
) -> Tree:
    """(rows, ...) as (chunks, size, ...), padded to `least` rows. Padding repeats row 0, whose density is finite."""
    n = array.shape[0]
    length = max(n + -n % size, least)
    if issparse(array):
        padded = array[np.r_[:n, np.zeros(length - n, int)]] if fill is None and length > n else array
        return sparse.stack([csr_array(padded[i : i + size]) for i in range(0, n, size)], size)
    padded, dtype = array, jax.dtypes.canonicalize_dtype(dtype or array.dtype)
    if length > n or array.dtype != dtype or not array.flags.c_contiguous or array.ctypes.data % ALIGNMENT:
        padded = _aligned((length, *array.shape[1:]), dtype)
        padded[:n] = array
        padded[n:] = array[0] if fill is None else fill
    return jax.device_put(np.asarray(padded).reshape(-1, size, *array.shape[1:]))


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    length = math.prod(shape) * dtype.itemsize
    raw = np.empty(length + ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % ALIGNMENT :][:length].view(dtype).reshape(shape)


def total(function: Callable[[Tree], T], chunks: Tree) -> T:
    """Σ over chunks of `function`, inside a compiled computation."""
    first = jax.tree.map(operator.itemgetter(0), chunks)
    if len(jax.tree.leaves(chunks)[0]) == 1:
        return function(first)

    def add(sums: T, chunk: Tree) -> tuple[T, None]:
        return jax.tree.map(jnp.add, sums, function(chunk)), None

    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, jax.eval_shape(function, first)), chunks)[0]


def thinned(x: Matrix, most: int) -> Matrix:
    """At most `most` rows, drawn evenly but with no period that the rows' order could share."""
    if x.shape[0] <= most:
        return x
    return x[((np.arange(most) + np.random.default_rng(0).random(most)) * (x.shape[0] / most)).astype(int)]


def row_kinds(x: Matrix, decimals: int = 9) -> np.ndarray:
    """Number the rows from 0, so that those which differ only by rounding share a number.

    A random projection tells them apart, and is far quicker to sort than whole rows.
    """
    projected = x @ np.random.default_rng(0).normal(size=x.shape[1])
    return np.unique(projected.round(decimals), return_inverse=True)[1]
