"""Sparse rows as a JAX operator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import csr_array

# Non-zeros are stored in runs of this length. A gather and a dense sum within each run leave
# few terms to scatter, which is what makes a plain `segment_sum` ten times slower than SciPy.
RUN = 16


class Runs(NamedTuple):
    row: Array  # (runs,), sorted
    column: Array  # (runs, RUN)
    value: Array  # (runs, RUN), zero where padded


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sparse:
    """A matrix stored by row and by column, so that gradients of `@` are as fast as `@`."""

    by_row: Runs
    by_column: Runs
    shape: tuple[int, int] = field(metadata={"static": True})
    forward: bool = field(default=False, metadata={"static": True})  # differentiable by jvp, and slowly by vjp

    @property
    def T(self) -> "Sparse":
        return Sparse(self.by_column, self.by_row, (self.shape[1], self.shape[0]))

    def __matmul__(self, dense: Array) -> Array:
        return _multiply(self, dense) if self.forward else _product(self, dense)

    def map(self, function: Callable[[Array], Array]) -> "Sparse":
        """Apply an elementwise function that maps 0 to 0."""
        by_row, by_column = (r._replace(value=function(r.value)) for r in (self.by_row, self.by_column))
        return replace(self, by_row=by_row, by_column=by_column)

    def todense(self) -> Array:
        row, column, value = self.by_row
        return jnp.zeros(self.shape, value.dtype).at[row[:, None], column].add(value)


def dense(x: Array | Sparse) -> Array:
    return x.todense() if isinstance(x, Sparse) else x


def for_jvp(x: Array | Sparse) -> Array | Sparse:
    return replace(x, forward=True) if isinstance(x, Sparse) else x


def bucket(size: int, per_doubling: int = 1) -> int:
    """`size` rounded up to one of few values, so that similar inputs share compiled code."""
    step = max(1, (1 << max(size - 1, 1).bit_length()) // (2 * per_doubling))
    return max(1, -(-size // step)) * step


def stack(blocks: Sequence[csr_array], n_rows: int) -> Sparse:
    """Blocks of at most `n_rows` rows as one operator with a leading axis over the blocks."""
    transposed = [block.T.tocsr() for block in blocks]
    return Sparse(_runs(blocks, n_rows), _runs(transposed, n_rows), (n_rows, blocks[0].shape[1]))


def _runs(blocks: Sequence[csr_array], n_rows: int) -> Runs:
    counts = [-(-np.diff(block.indptr) // RUN) for block in blocks]
    shape = (len(blocks), bucket(max(int(count.sum()) for count in counts), 4 if n_rows < 4096 else 16))
    row = np.zeros(shape, np.int32)
    column, value = np.zeros((*shape, RUN), np.int32), np.zeros((*shape, RUN))
    for i, (block, count) in enumerate(zip(blocks, counts, strict=True)):
        row[i] = len(count) - 1
        row[i, : count.sum()] = np.repeat(np.arange(len(count)), count)
        shift = (np.cumsum(count) - count) * RUN - block.indptr[:-1]
        slots = np.arange(block.nnz) + np.repeat(shift, np.diff(block.indptr))
        column[i].reshape(-1)[slots] = block.indices
        value[i].reshape(-1)[slots] = block.data
    return Runs(*jax.device_put((row, column, value)))


def _multiply(matrix: Sparse, dense: Array) -> Array:
    row, column, value = matrix.by_row
    # Adding nothing makes XLA store `dense`. It would fuse a transpose into the gathers, even past a barrier.
    dense = jnp.asarray(dense).at[column[0, :2]].add(0.0)
    # Unrolled, the gathers fuse into the sum and no (runs, RUN, width) array is stored.
    sums = sum(value[:, j, None] * dense.at[column[:, j]].get(mode="promise_in_bounds") for j in range(RUN))
    return jax.ops.segment_sum(sums, row, matrix.shape[0], indices_are_sorted=True)


_product = jax.custom_vjp(_multiply)
_product.defvjp(
    lambda matrix, dense: (_multiply(matrix, dense), matrix),
    lambda matrix, cotangent: (None, _multiply(matrix.T, cotangent)),
)
