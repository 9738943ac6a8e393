"""Run a kernel on blocks of rows that lie on several devices. Only what it returns leaves a device."""

import contextlib
import contextvars
import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.internals.settings import default_device
from ssl_prob.runtime.precision import Placement
from ssl_prob.runtime.threads import usable_cores

MAX_THREADS = 32


class Block(NamedTuple):
    part: slice  # of the rows
    device: jax.Device | None  # None for JAX's default
    data: Callable[[], Tree] = tuple  # gives the block's arrays; called on its device


def layout(n_rows: int, step: int, where: Placement) -> list[Block]:
    """Blocks of at most `step` rows. Each device has one stretch of the rows, and they take turns."""
    devices = where.devices or (None,)
    ends = np.linspace(0, n_rows, len(devices) + 1).astype(int).tolist()
    return [
        Block(slice(start + offset, min(start + offset + step, stop)), device)
        for offset in range(0, -(-n_rows // len(devices)), step)
        for device, start, stop in zip(devices, ends, ends[1:], strict=False)
        if start + offset < stop
    ]


@contextlib.contextmanager
def on(device: jax.Device | None, single: bool) -> Iterator[None]:
    # Accelerators would otherwise multiply float32 with 8 to 11 bits.
    products = jax.default_matmul_precision("highest") if single else contextlib.nullcontext()
    with jax.default_device(device), jax.enable_x64(not single), products:
        yield


def results(
    kernel: Callable[..., Tree], arguments: tuple, blocks: Iterable[Block], where: Placement
) -> Iterator[tuple[slice, Tree]]:
    """`kernel(*arguments, block.data())` on the host, in order. Few blocks are under way, so memory stays bounded.

    A CPU's cores each take whole blocks, which is twice as fast as letting XLA split every small product.
    """
    arguments = jax.device_get(arguments) if where.devices else arguments
    host = default_device()

    def compute(block: Block) -> tuple[slice, Tree]:
        with on(block.device or host, where.single):
            result = kernel(*arguments, block.data())
        return block.part, jax.tree.map(lambda a: np.asarray(a, float if a.dtype == np.float32 else a.dtype), result)

    if len(blocks := list(blocks)) == 1:
        yield compute(blocks[0])
        return
    pending: deque[Future] = deque()
    workers = max(len(where.devices), min(usable_cores(), MAX_THREADS))
    for block in blocks:
        pending.append(_threads(workers).submit(contextvars.copy_context().run, compute, block))
        if len(pending) > 2 * workers:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


_threads = functools.cache(ThreadPoolExecutor)
