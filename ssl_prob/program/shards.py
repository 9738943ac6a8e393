"""Run a kernel on blocks of rows that lie on several devices, or in several processes.

Each device computes its own blocks, and only what the kernel returns leaves it. Sums are taken on
the host in float64, in a fixed order, so every process gets the same bits and takes the same steps.
"""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from ssl_prob.precision import Placement

GATHERED_NUMBERS = 2**20  # from one process at a time


class Block(NamedTuple):
    part: slice  # of the rows
    device: Any  # None for JAX's default
    data: Any = None


def layout(n_rows: int, step: int, where: Placement) -> list[Block]:
    """This process's blocks of at most `step` rows. Each device has one stretch of the rows, and they take turns."""
    devices = where.devices or (None,)
    ends = np.linspace(0, n_rows, len(devices) + 1).astype(int).tolist()
    return [
        Block(slice(start + offset, min(start + offset + step, stop)), device)
        for offset in range(0, -(-n_rows // len(devices)), step)
        for device, start, stop in zip(devices, ends, ends[1:], strict=False)
        if start + offset < stop and (device is None or device.process_index == jax.process_index())
    ]


@contextlib.contextmanager
def on(device: Any, single: bool) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if device is not None:
            stack.enter_context(jax.default_device(device))
        if single:  # accelerators would otherwise multiply with 8 to 11 bits
            stack.enter_context(jax.enable_x64(False))
            stack.enter_context(jax.default_matmul_precision("highest"))
        yield


def results(
    kernel: Callable[..., Any], arguments: tuple, blocks: Iterable[Block], where: Placement
) -> Iterator[tuple[slice, Any]]:
    """`kernel(*arguments, block.data)` on the host. One block a device is under way, so memory stays bounded."""
    arguments = jax.device_get(arguments) if where.devices else arguments
    pending: deque[tuple[slice, Any]] = deque()
    for part, device, data in blocks:
        with on(device, where.single):
            pending.append((part, kernel(*arguments, data)))
        if len(pending) > max(1, len(where.devices)):
            yield _fetched(*pending.popleft())
    while pending:
        yield _fetched(*pending.popleft())


def _fetched(part: slice, result: Any) -> tuple[slice, Any]:
    return part, jax.tree.map(lambda a: np.asarray(a, float if a.dtype == np.float32 else a.dtype), result)


def summed_over_processes(tree: Any, where: Placement) -> Any:
    if len({device.process_index for device in where.devices}) < 2:
        return tree
    from jax.experimental.multihost_utils import process_allgather

    leaves, structure = jax.tree.flatten(tree)
    flat = np.concatenate([np.ravel(leaf) for leaf in leaves], dtype=float)
    for piece in np.split(flat, range(GATHERED_NUMBERS, len(flat), GATHERED_NUMBERS)):
        piece[:] = np.array(process_allgather(piece.view(np.uint32))).view(float).sum(0)  # as bits, for a TPU
    pieces = zip(np.split(flat, np.cumsum([np.size(leaf) for leaf in leaves])[:-1]), leaves, strict=True)
    return jax.tree.unflatten(structure, [p.reshape(np.shape(leaf)).astype(leaf.dtype) for p, leaf in pieces])
