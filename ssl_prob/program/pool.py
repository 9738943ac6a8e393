"""A path together with its rows, which stay on their devices if they are few and stream if not."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy.sparse import issparse

from ssl_prob.compiling import jit, jit_with
from ssl_prob.precision import Placement, placement
from ssl_prob.program import shards
from ssl_prob.program.families import Normal, Values
from ssl_prob.program.paths import General
from ssl_prob.program.rows import MIN_ROWS, Matrix, Rows, chunk_size, chunked_x, make_rows, room
from ssl_prob.program.shards import Block
from ssl_prob.program.trace import Params

RESIDENT_NUMBERS = 2**24  # a larger dense x is never copied whole
BLOCK_NUMBERS = 2**21
MAX_OFFSET = 256  # of a column, in its standard deviations: float32 then keeps about five digits


@dataclass(frozen=True, eq=False)
class Pool:
    path: General
    x: Matrix
    asked: Placement = field(default_factory=placement)

    def __len__(self) -> int:
        return self.x.shape[0]

    def take(self, positions: np.ndarray) -> "Pool":
        return replace(self, x=self.x[positions])

    def map(self, function: Callable[..., Array], *arguments: Any) -> np.ndarray:
        """`function(path, *arguments, chunk of x)`, which returns one entry a row, on all rows in float64."""
        return (self.plain if self.where.single else self)._map(function, arguments)

    def class_logits(self, params: Params) -> np.ndarray:
        """log p(x, y) for each row and class, up to `log_base`; for type 2, log p(y | x)."""
        return self._map(_class_logits, (coefficients(self.path, params),))

    @functools.cached_property
    def log_base(self) -> np.ndarray:
        return self.map(_log_base) if self.path.has_base else np.zeros(len(self))

    @property
    def resident(self) -> bool:
        return issparse(self.x) or self.x.size <= RESIDENT_NUMBERS * room()

    @property
    def whole(self) -> bool:
        """The rows are one float64 block on the default device."""
        return self.resident and not self.where.devices

    @functools.cached_property
    def plain(self) -> "Pool":
        """The same rows in float64 on the default device."""
        return replace(self, asked=Placement()) if self.where.devices else self

    @functools.cached_property
    def where(self) -> Placement:
        """What was asked for, unless the rows are too few to share or float32 would lose their digits."""
        if len(self) < MIN_ROWS * len(self.asked.devices):
            return Placement()
        if self.asked.single and not issparse(self.x):
            sample = np.ma.masked_invalid(self.x[:: max(1, len(self) // 256)] - self._shift)
            if (np.abs(sample.mean(0)) > MAX_OFFSET * np.ma.masked_equal(sample.std(0), 0)).filled(False).any():
                return Placement()
        return self.asked

    def blocks(self) -> Iterator[Block]:
        """This process's rows, in chunks of `size`."""
        return iter(self._kept) if self.resident else self._made()

    def run(self, kernel: Callable[..., Any], arguments: tuple, blocks: Iterator[Block]) -> Iterator[tuple[slice, Any]]:
        path = replace(self.path, origin=self.path.origin - self._shift) if self.where.single else self.path
        return shards.results(kernel, (path, *arguments), blocks, self.where)

    @functools.cached_property
    def size(self) -> int:
        return chunk_size(self.path, self.x, shares=max(1, len(self.where.devices)))

    @functools.cached_property
    def _shift(self) -> np.ndarray:
        """Taken from x before it is rounded to float32. Lowered normal sites see only x minus the origin."""
        sites, centred = self.path.program.observed.values(), np.zeros(self.x.shape[1], bool)
        if self.path.name == "exponential" and all(site.columns is not None for site in sites):
            for site in sorted(sites, key=lambda site: not isinstance(site.family, Normal)):
                centred[site.columns] = isinstance(site.family, Normal)
        return np.where(centred, self.path.origin, 0.0)

    @functools.cached_property
    def _kept(self) -> list[Block]:
        return list(self._made())

    def _made(self) -> Iterator[Block]:
        n, d = self.x.shape
        step = n if self.resident else self.size * max(1, BLOCK_NUMBERS * room() // (self.size * d))
        for part, device, _ in shards.layout(n, step, self.where):
            x = self.x if part == slice(0, n) else self.x[part]
            x = x - self._shift if self.where.single and not issparse(x) else x
            with shards.on(device, self.where.single):
                chunks = chunked_x(self.path, x, self.size)
            yield Block(part, device, chunks)

    def _map(self, function: Callable[..., Array], arguments: tuple) -> np.ndarray:
        whole = None
        for part, result in self.run(functools.partial(_mapped, function), (arguments,), self.blocks()):
            whole = np.zeros((len(self), *result.shape[2:]), result.dtype) if whole is None else whole
            whole[part] = result.reshape(-1, *result.shape[2:])[: part.stop - part.start]
        return shards.summed_over_processes(whole, self.where)


@dataclass(frozen=True, eq=False)
class Weighted:
    """A pool with a label and a weight for each row."""

    pool: Pool
    y: np.ndarray  # class indices or UNLABELED; for a regression, responses
    weight: np.ndarray

    def __call__(self) -> Iterator[Rows]:
        """Every row, block by block, in float64 on the default device."""
        plain = replace(self, pool=self.pool.plain) if self.pool.where.devices else self
        return (block.data for block in plain._blocks())

    def total(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        """Σ over all blocks, wherever they lie, of `kernel(path, *arguments, rows)`."""
        if self.pool.whole:
            return kernel(self.pool.path, *arguments, self._kept[0].data)
        parts = (result for _, result in self.pool.run(kernel, arguments, self._blocks()))
        sums = functools.reduce(functools.partial(jax.tree.map, np.add), parts)
        return shards.summed_over_processes(sums, self.pool.where)

    def _blocks(self) -> Iterator[Block]:
        return iter(self._kept) if self.pool.resident else self._made()

    @functools.cached_property
    def _kept(self) -> list[Block]:
        return list(self._made())

    def _made(self) -> Iterator[Block]:
        for part, device, x in self.pool.blocks():
            with shards.on(device, self.pool.where.single):
                rows = make_rows(self.pool.path, x, self.y[part], self.weight[part], self.pool.size)
            yield Block(part, device, rows)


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
