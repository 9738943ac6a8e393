"""A path together with its rows, which stay on the device if they are few and stream if not."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy.sparse import issparse

from ssl_prob.compiling import jit, jit_with
from ssl_prob.program.families import Values
from ssl_prob.program.paths import General
from ssl_prob.program.rows import Matrix, Rows, chunk_size, chunked_x, make_rows
from ssl_prob.program.trace import Params

RESIDENT_NUMBERS = 2**24  # a larger dense x is never copied whole
BLOCK_NUMBERS = 2**21


@dataclass(frozen=True, eq=False)
class Pool:
    path: General
    x: Matrix

    def __len__(self) -> int:
        return self.x.shape[0]

    def take(self, positions: np.ndarray) -> "Pool":
        return Pool(self.path, self.x[positions])

    def rows(self, y: np.ndarray, weight: np.ndarray) -> Callable[[], Iterator[Rows]]:
        """A function that goes once through the rows, block by block."""

        def blocks() -> Iterator[Rows]:
            return (make_rows(self.path, x, y[part], weight[part], self._size) for part, x in self._blocks())

        return list(blocks()).__iter__ if self.resident else blocks

    def map(self, function: Callable[..., Array], *arguments: Any) -> np.ndarray:
        """`function(path, *arguments, chunk of x)`, which returns one entry a row, on all rows."""
        parts = []
        for part, x in self._blocks():
            result = np.asarray(_mapped(function, self.path, arguments, x))
            parts.append(result.reshape(-1, *result.shape[2:])[: part.stop - part.start])
        return np.concatenate(parts)

    def class_logits(self, params: Params) -> np.ndarray:
        """log p(x, y) for each row and class, up to `log_base`; for type 2, log p(y | x)."""
        return self.map(_class_logits, coefficients(self.path, params))

    @functools.cached_property
    def log_base(self) -> np.ndarray:
        return self.map(_log_base) if self.path.has_base else np.zeros(len(self))

    @property
    def _size(self) -> int:
        return chunk_size(self.path, self.x)

    @property
    def resident(self) -> bool:
        return issparse(self.x) or self.x.size <= RESIDENT_NUMBERS

    @functools.cached_property
    def _whole(self) -> Values:
        return chunked_x(self.path, self.x, self._size)

    def _blocks(self) -> Iterator[tuple[slice, Values]]:
        if self.resident:
            yield slice(0, len(self)), self._whole
            return
        step = self._size * max(1, BLOCK_NUMBERS // (self._size * self.x.shape[1]))
        for start in range(0, len(self), step):
            part = slice(start, min(start + step, len(self)))
            yield part, chunked_x(self.path, self.x[part], self._size)


@jit
def coefficients(path: General, params: Params) -> Any:
    return path.coefficients(params)


@jit_with(static_argnums=0)
def _mapped(function: Callable[..., Array], path: General, arguments: tuple, x: Values) -> Array:
    return jax.lax.map(lambda chunk: function(path, *arguments, chunk), x)


def _class_logits(path: General, coefficients: Any, x: Values) -> Array:
    return path.class_logits(coefficients, x, {})


def _log_base(path: General, x: Values) -> Array:
    return path.log_base(x, {})
