"""A path together with its rows, which stay on their devices if they are few and stream if not."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeVar

import jax
import numpy as np
from jax import Array
from scipy.sparse import issparse

from ssl_prob.program.densities.paths import General
from ssl_prob.program.families import Values
from ssl_prob.program.rows import MIN_ROWS, Rows, chunk_size, chunked_x, make_rows
from ssl_prob.program.trace import Params
from ssl_prob.runtime import shards
from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.blocks import BLOCK_NUMBERS, Matrix, size_factor
from ssl_prob.runtime.compiling import jit, jit_with
from ssl_prob.runtime.frequency import Frequency, or_ones, taken
from ssl_prob.runtime.precision import Placement, placement
from ssl_prob.runtime.processes import ONE_PROCESS, ProcessGroup
from ssl_prob.runtime.shards import Block

T = TypeVar("T")

RESIDENT_NUMBERS = 2**24  # a larger dense x is never copied whole
THREAD_ROWS = 512  # in a chunk that one core computes by itself
MAX_OFFSET = 256  # of a column, in its standard deviations: float32 then keeps about five digits


@dataclass(frozen=True, eq=False)
class Pool:
    path: General
    x: Matrix
    asked: Placement = field(default_factory=placement)
    names: tuple[str, ...] = ()  # of the columns, for messages
    frequency: Frequency = None

    def __len__(self) -> int:
        return self.x.shape[0]

    def take(self, positions: np.ndarray) -> "Pool":
        return replace(self, x=self.x[positions], frequency=taken(self.frequency, positions))

    def with_frequency(self, frequency: Frequency) -> "Pool":
        """The same rows, each standing for so many cases."""
        return self if frequency is self.frequency else replace(self, frequency=frequency)

    @property
    def counts(self) -> np.ndarray:
        return or_ones(self.frequency, len(self))

    @property
    def weighted(self) -> "Pool":
        """The same rows, with the program's own weights on their labels."""
        program = self.path.program
        return replace(self, path=replace(self.path, program=program.weighted)) if program.has_weights else self

    @property
    def unlowered(self) -> "Pool":
        """The same rows on the general path, for functions that run the program itself."""
        return replace(self, path=General(self.path.program, self.path.gaps, self.path.origin))

    @property
    def uncensored(self) -> "Pool":
        """The same rows, for a regression whose y is never cut off."""
        program = self.path.program
        return (
            replace(self, path=General(program.uncensored, self.path.gaps, self.path.origin))
            if program.censored
            else self
        )

    def map(self, function: Callable[..., Array], *arguments: Tree) -> np.ndarray:
        """`function(path, *arguments, chunk of x)`, which gives one entry a row, on all rows, here and in float64."""
        return _map(self.plain if self.where.single else self, function, arguments)

    def log_joint(self, params: Params) -> np.ndarray:
        """(rows, states): log p(x, state), up to `log_base`."""
        return self.map(_log_joint, coefficients(self.path, params))

    def class_logits(self, params: Params) -> np.ndarray:
        """(rows, classes): log p(x, y), up to `log_base`; for a discriminative program, log p(y | x)."""
        return _map(self, _class_logits, (coefficients(self.path, params),))

    @functools.cached_property
    def log_base(self) -> np.ndarray:
        return self.map(_log_base) if self.path.has_base else np.zeros(len(self))

    @property
    def resident(self) -> bool:
        return issparse(self.x) or self.x.size <= RESIDENT_NUMBERS * size_factor()

    @property
    def whole(self) -> bool:
        """The rows are one float64 block on the default device."""
        return not self.where.devices and self.group == ONE_PROCESS and self.resident and len(self.blocks) == 1

    @property
    def group(self) -> ProcessGroup:
        return ProcessGroup(self.asked.processes) if len(self) >= MIN_ROWS * self.asked.processes else ONE_PROCESS

    @property
    def stretch(self) -> slice:
        """The rows that this process sums over and scores."""
        return self.group.stretch(len(self))

    @property
    def own(self) -> "Pool":
        return self if self.group == ONE_PROCESS else self._own

    @functools.cached_property
    def _own(self) -> "Pool":
        return Pool(self.path, self.x[self.stretch], self.where._replace(processes=1))

    @functools.cached_property
    def plain(self) -> "Pool":
        """The same rows in float64 on the default device."""
        return replace(self, asked=Placement())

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

    @functools.cached_property
    def blocks(self) -> list[Block]:
        """The rows in chunks of `size`. All blocks have one shape, so they share compiled code."""
        shares = max(1, len(self.where.devices))
        step = self.size * -(-len(self) // (shares * self._pieces * self.size))
        x = self.x
        path = self.path
        size = self.size
        shift = self._shift if self.where.single else None

        def chunks(part: slice) -> Values:
            rows = x if part == slice(0, x.shape[0]) else x[part]
            return chunked_x(path, rows if shift is None or issparse(x) else rows - shift, size, step)

        blocks = shards.layout(len(self), step, self.where)
        return [block._replace(data=self.kept(chunks, block.part)) for block in blocks]

    def kept(self, make: Callable[..., T], *arguments: object) -> Callable[[], T]:
        """A block's arrays: made once if the rows are resident, and on every pass if not."""
        return (functools.cache if self.resident else lambda f: f)(functools.partial(make, *arguments))

    def run(self, kernel: Callable[..., T], arguments: tuple, blocks: list[Block]) -> Iterator[tuple[slice, T]]:
        path = replace(self.path, origin=self.path.origin - self._shift) if self.where.single else self.path
        return shards.results(kernel, (path, *arguments), blocks, self.where)

    @functools.cached_property
    def size(self) -> int:
        size = chunk_size(self.path, self.x, shares=max(1, len(self.where.devices)))
        return min(size, THREAD_ROWS) if self._pieces > 1 and size_factor() == 1 else size

    @functools.cached_property
    def _pieces(self) -> int:
        """Blocks on each device. They follow from the rows alone, so the number of cores changes no result."""
        work = len(self) * self.path.row_cost / max(1, len(self.where.devices))
        if issparse(self.x) or (self.resident and (size_factor() > 1 or work < BLOCK_NUMBERS / 2)):
            return 1
        return 2 * math.ceil(min(work / BLOCK_NUMBERS / size_factor(), len(self) / THREAD_ROWS) / 2)

    @functools.cached_property
    def _shift(self) -> np.ndarray:
        """Taken from x before it is rounded to float32. Lowered normal sites see only x minus the origin."""
        sites, centred = self.path.program.observed.values(), np.zeros(self.x.shape[1], bool)
        if self.path.name == "exponential" and all(site.columns is not None for site in sites):
            located = [(bool(site.family and site.family.has_location), site.columns) for site in sites]
            for has_location, columns in sorted(located, key=lambda pair: not pair[0]):
                centred[columns] = has_location
        return np.where(centred, self.path.origin, 0.0)


@dataclass(frozen=True, eq=False)
class WeightedPool:
    """A pool with a label and a weight for each row."""

    pool: Pool
    y: np.ndarray  # the codes of `Likelihoods`
    weight: np.ndarray

    def __call__(self) -> Iterator[Rows]:
        """Every row, block by block, in float64 on the default device."""
        plain = replace(self, pool=self.pool.plain) if self.pool.where.devices else self
        return (block.data() for block in plain.blocks)

    def total(self, kernel: Callable[..., T], *arguments: Tree) -> T:
        """Σ over all blocks, wherever they lie, of `kernel(path, *arguments, rows)`."""
        if self.pool.group != ONE_PROCESS:
            return self.pool.group.summed(self._own.total(kernel, *arguments))
        if self.pool.whole:
            return kernel(self.pool.path, *arguments, self.blocks[0].data())
        parts = (result for _, result in self.pool.run(kernel, arguments, self.blocks))
        return functools.reduce(functools.partial(jax.tree.map, np.add), parts)

    @functools.cached_property
    def _own(self) -> "WeightedPool":
        return WeightedPool(self.pool.own, self.y[self.pool.stretch], self.weight[self.pool.stretch])

    @functools.cached_property
    def blocks(self) -> list[Block]:
        path, size, y, weight = self.pool.path, self.pool.size, self.y, self.weight

        def rows(block: Block) -> Rows:
            return make_rows(path, block.data(), y[block.part], weight[block.part], size)

        return [block._replace(data=self.pool.kept(rows, block)) for block in self.pool.blocks]


def _map(pool: Pool, function: Callable[..., Array], arguments: tuple) -> np.ndarray:
    whole = np.zeros(0)
    for part, result in pool.run(functools.partial(_mapped, function), (arguments,), pool.blocks):
        whole = whole if len(whole) else np.zeros((len(pool), *result.shape[2:]), result.dtype)
        whole[part] = result.reshape(-1, *result.shape[2:])[: part.stop - part.start]
    return whole


@jit
def coefficients(path: General, params: Params) -> Tree:
    return path.coefficients(params)


@jit_with(static=1)
def _mapped(function: Callable[..., Array], path: General, arguments: tuple, x: Values) -> Array:
    return jax.lax.map(lambda chunk: function(path, *arguments, chunk), x)


def _log_joint(path: General, coefficients: Tree, x: Values) -> Array:
    return path.log_joint(coefficients, x, {})


def _class_logits(path: General, coefficients: Tree, x: Values) -> Array:
    return path.class_logits(coefficients, x, {})


def _log_base(path: General, x: Values) -> Array:
    return path.log_base(x, {})
