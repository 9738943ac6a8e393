"""A path's rows with their labels and weights, in chunks of the size that suits it."""

import math
import operator
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from scipy.sparse import issparse

from ssl_prob.program.densities.paths import General
from ssl_prob.program.families import Values
from ssl_prob.program.trace import LABEL, SiteValues
from ssl_prob.runtime import sparse
from ssl_prob.runtime.blocks import CHUNK_NUMBERS, Matrix, chunked, size_factor
from ssl_prob.runtime.compiling import jit

MIN_ROWS, MAX_SPARSE_ROWS = 64, 2**16


class Rows(NamedTuple):
    """Every field has the axes (chunk, row in chunk) first. Padding has weight zero."""

    x: Values
    values: SiteValues  # the response of a regression
    label: Array  # a code of `Likelihoods`
    weight: Array


def chunk_size(path: General, x: Matrix, shares: int = 1) -> int:
    """For rows that `shares` devices divide between them."""
    cost, n = path.row_cost, -(-x.shape[0] // shares)
    if issparse(x) and path.takes_sparse:
        return min(sparse.bucket(max(n, MIN_ROWS), 1 if n < 1024 else 4 if n < 4096 else 16), MAX_SPARSE_ROWS)
    # Wide rows exceed the cache anyway, and matrix products need some rows to be efficient.
    limit = max(CHUNK_NUMBERS * size_factor() // cost, min(512, 32 * CHUNK_NUMBERS // cost), 1)
    limit = 1 << (limit.bit_length() - 1)
    if path.name == "general" and min(n, limit) > 512:  # there a padded row is dear, so the chunks are evened out
        return sparse.bucket(math.ceil(n / math.ceil(n / limit)), 4)
    return min(sparse.bucket(max(n, MIN_ROWS)), limit)


def chunked_x(path: General, x: Matrix, size: int, least: int = 0) -> Values:
    fill = 0.0 if issparse(x) and path.name == "exponential" and path.takes_sparse else None
    return chunked(x, size, fill, float, least)


def make_rows(path: General, x: Values, y: np.ndarray, weight: np.ndarray, size: int) -> Rows:
    """`x` is in chunks of `size`; `y` holds the codes of `Likelihoods`."""
    regression, n = path.program.regression, size * len(jax.tree.leaves(x)[0])
    values = {LABEL: chunked(y[:, None], size, None, float, n)} if regression else {}
    label = np.zeros(len(y), int) if regression else y
    return Rows(x, values, chunked(label, size, None, int, n), chunked(weight, size, 0.0, float, n))


def each_chunk(path: General, x: Matrix, size: int) -> Iterator[tuple[Values | np.ndarray, int]]:
    """Each chunk of `x` with its number of real rows, made one at a time."""
    for start in range(0, x.shape[0], size):
        part = x[start : start + size]
        whole = part.shape[0] == size and not issparse(part)
        yield np.asarray(part, float) if whole else _only(chunked_x(path, part, size)), part.shape[0]


@jit
def _only(chunks: Values) -> Values:
    return jax.tree.map(operator.itemgetter(0), chunks)
