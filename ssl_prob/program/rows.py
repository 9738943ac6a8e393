"""Rows in chunks of one shape: memory stays bounded, and compiled code is reused."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import csr_array, issparse

from ssl_prob.compiling import jit
from ssl_prob.precision import placement
from ssl_prob.program import sparse
from ssl_prob.program.families import Values
from ssl_prob.program.paths import General
from ssl_prob.program.trace import LABEL, SiteValues

Matrix = Any  # a NumPy array or a SciPy CSR array, rows by columns

UNLABELED = -1
CHUNK_NUMBERS = 2**18  # small enough for a chunk's work to stay in the cache
ALIGNMENT = 64  # bytes; JAX computes on such an array in place
MIN_ROWS, MAX_SPARSE_ROWS = 64, 2**16


class Rows(NamedTuple):
    """Every field has the axes (chunk, row in chunk) first. Padding has weight zero."""

    x: Values
    values: SiteValues  # the response of a regression
    label: Array  # a class index, or UNLABELED
    weight: Array


def room() -> int:
    """How many times larger chunks and blocks are than on a CPU: an accelerator needs much work a launch."""
    devices = placement().devices
    return 1 if (devices[0].platform if devices else jax.default_backend()) == "cpu" else 16


def chunk_size(path: General, x: Matrix, shares: int = 1) -> int:
    """For rows that `shares` devices divide between them."""
    cost, n = path.row_cost, -(-x.shape[0] // shares)
    if issparse(x) and path.takes_sparse:
        return min(sparse.bucket(max(n, MIN_ROWS), 1 if n < 1024 else 4 if n < 4096 else 16), MAX_SPARSE_ROWS)
    # Wide rows exceed the cache anyway, and matrix products need some rows to be efficient.
    limit = max(CHUNK_NUMBERS * room() // cost, min(512, 32 * CHUNK_NUMBERS // cost), 1)
    return min(sparse.bucket(max(n, MIN_ROWS)), 1 << (limit.bit_length() - 1))


def chunked(array: Matrix, size: int, fill: Any = None, dtype: Any = None, least: int = 0) -> Any:
    """Split the first axis into chunks, padded to `least` rows. Padding repeats row 0, whose density is finite."""
    n = array.shape[0]
    length = max(n + -n % size, least)
    if issparse(array):
        padded = array[np.r_[:n, np.zeros(length - n, int)]] if fill is None and length > n else array
        return sparse.stack([csr_array(padded[i : i + size]) for i in range(0, n, size)], size)
    padded, dtype = array, jax.dtypes.canonicalize_dtype(dtype or array.dtype)
    if length > n or array.dtype != dtype or not array.flags.c_contiguous or array.ctypes.data % ALIGNMENT:
        padded = _aligned((length, *array.shape[1:]), dtype)
        padded[:n], padded[n:] = array, array[0] if fill is None else fill
    return jax.device_put(np.asarray(padded).reshape(-1, size, *array.shape[1:]))


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    length = math.prod(shape) * dtype.itemsize
    raw = np.empty(length + ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % ALIGNMENT :][:length].view(dtype).reshape(shape)


def chunked_x(path: General, x: Matrix, size: int, least: int = 0) -> Values:
    return chunked(
        x, size, 0.0 if issparse(x) and path.name == "exponential" and path.takes_sparse else None, float, least
    )


def make_rows(path: General, x: Values, y: np.ndarray, weight: np.ndarray, size: int) -> Rows:
    """`x` is in chunks of `size`; `y` holds class indices, or the responses of a regression."""
    regression, n = path.program.regression, size * len(jax.tree.leaves(x)[0])
    values = {LABEL: chunked(y[:, None], size, None, float, n)} if regression else {}
    label = np.zeros(len(y), int) if regression else y
    return Rows(x, values, chunked(label, size, None, int, n), chunked(weight, size, 0.0, float, n))


def total(function: Callable[[Any], Any], chunks: Any) -> Any:
    """Σ over chunks of `function`, inside a compiled computation."""
    first = jax.tree.map(operator.itemgetter(0), chunks)
    if len(jax.tree.leaves(chunks)[0]) == 1:
        return function(first)

    def add(sums: Any, chunk: Any) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, sums, function(chunk)), None

    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, jax.eval_shape(function, first)), chunks)[0]


def thinned(x: Matrix, most: int) -> Matrix:
    """At most `most` rows, drawn evenly but with no period that the rows' order could share."""
    if x.shape[0] <= most:
        return x
    return x[((np.arange(most) + np.random.default_rng(0).random(most)) * (x.shape[0] / most)).astype(int)]


def each_chunk(path: General, x: Matrix, size: int) -> Iterator[tuple[Any, int]]:
    """Each chunk of `x` with its number of real rows, made one at a time."""
    for start in range(0, x.shape[0], size):
        part = x[start : start + size]
        whole = part.shape[0] == size and not issparse(part)
        yield np.asarray(part, float) if whole else _only(chunked_x(path, part, size)), part.shape[0]


@jit
def _only(chunks: Any) -> Any:
    return jax.tree.map(operator.itemgetter(0), chunks)
