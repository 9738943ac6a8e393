"""Progress bars for long work. They appear after a moment. Only that for embedding is written to a log too."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

QUIET_SECONDS = 1.0
LONG = 2.0  # seconds
STEPS = 50  # at which a listener hears of the progress

_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)
_bar: ContextVar[tqdm | None] = ContextVar("bar", default=None)


def is_live() -> bool:
    return sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)


@contextmanager
def counting(what: str, unit: str, total: int | None = None) -> Iterator[Callable[[], object]]:
    """Gives a function to call after each unit of work. Work within other work only keeps that bar's clock running."""
    if (outer := _bar.get()) is not None:
        yield lambda: outer.update(0)
    elif _listener.get() or not is_live():
        yield lambda: None
    else:
        with tqdm(desc=what, unit=f" {unit}", total=total, delay=LONG, leave=False, miniters=0) as bar:
            token = _bar.set(bar)
            try:
                yield bar.update
            finally:
                _bar.reset(token)


def with_progress(items: Sequence[T], what: str) -> Iterator[T]:
    """For a loop whose own work shows no progress."""
    shown = _bar.get() is None and not _listener.get() and is_live()
    yield from tqdm(items, what, unit=" parts", delay=LONG, leave=False) if shown else items


@contextmanager
def reported_to(listener: Callable[[str], None]) -> Iterator[None]:
    """For the command line, which has a status line of its own."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def in_batches(keys: list[bytes], size: int, name: str) -> Iterator[list[bytes]]:
    listener, live = _listener.get(), is_live()
    options = {"delay": QUIET_SECONDS, "mininterval": 0.2 if live else 20, "disable": bool(listener) or not keys}
    told = -1
    with tqdm(desc=f"Embedding with {name}", total=len(keys), **options) as bar:
        for start in range(0, len(keys), size):
            step = STEPS * start // len(keys)
            if listener and step > told:
                told = step
                drawn = "#" * (20 * start // len(keys))
                listener(f"Embedding with {name} [{drawn:20}] {start:,} of {len(keys):,}")
            batch = keys[start : start + size]
            yield batch
            bar.update(len(batch))
