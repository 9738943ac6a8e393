"""What crosses between processes that each take a stretch of the rows: sums, and the rows that lead a ranking.

Sums are taken on the host in float64, in a fixed order, so every process gets the same bits and takes the same steps.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from ssl_prob.runtime.internals.experimental import all_gather

T = TypeVar("T")

GATHERED_NUMBERS = 2**20  # from one process at a time


class ProcessGroup(NamedTuple):
    """The processes that share some rows. By default this one is alone, and nothing crosses."""

    size: int = 1

    def stretch(self, n_rows: int) -> slice:
        """This process's rows."""
        i = jax.process_index() if self.size > 1 else 0
        return slice(n_rows * i // self.size, n_rows * (i + 1) // self.size)

    def summed(self, tree: T) -> T:
        if self.size == 1:
            return tree
        leaves, structure = jax.tree.flatten(tree)
        flat = np.concatenate([np.ravel(leaf) for leaf in leaves], dtype=float)
        for piece in np.split(flat, range(GATHERED_NUMBERS, len(flat), GATHERED_NUMBERS)):
            piece[:] = _gathered(piece).sum(0)
        pieces = zip(np.split(flat, np.cumsum([np.size(leaf) for leaf in leaves])[:-1]), leaves, strict=True)
        return jax.tree.unflatten(structure, [piece.reshape(np.shape(leaf)) for piece, leaf in pieces])

    def leading(self, rank: Callable[[np.ndarray], np.ndarray], scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`rank(scores)`, the positions of a fixed number of leaders, and their scores.

        Each process has the scores of its own rows and zero for the rest. As no score is negative, the leaders of
        all rows are among those that the processes find by themselves, so only these cross.
        """
        if self.size > 1:
            found, scores = rank(scores), scores.copy()
            positions, values = _gathered(np.array([found, scores[found]], float)).swapaxes(0, 1)
            np.maximum.at(scores, positions.astype(int), values)
        found = rank(scores)
        return found, scores[found]


ONE_PROCESS = ProcessGroup()


def _gathered(array: np.ndarray) -> np.ndarray:
    """Every process's float64 array. It travels as bits, which a TPU would otherwise round."""
    return all_gather(array.view(np.uint32)).view(float)
