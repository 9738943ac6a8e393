"""A progress bar for embedding."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

QUIET_SECONDS = 1.0
STEPS = 50  # at which a listener hears of the progress

_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


@contextmanager
def reported_to(listener: Callable[[str], None]) -> Iterator[None]:
    """For the command line, which has a status line of its own."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def in_batches(keys: list[bytes], size: int, name: str) -> Iterator[list[bytes]]:
    listener, live = _listener.get(), sys.stderr.isatty() or "ipykernel" in sys.modules
    options = {"delay": QUIET_SECONDS, "mininterval": 0.2 if live else 20, "disable": bool(listener) or not keys}
    told = -1
    with tqdm(desc=f"Embedding with {name}", total=len(keys), **options) as bar:
        for start in range(0, len(keys), size):
            if listener and told < (told := STEPS * start // len(keys)):
                drawn = "#" * (20 * start // len(keys))
                listener(f"Embedding with {name} [{drawn:20}] {start:,} of {len(keys):,}")
            yield (batch := keys[start : start + size])
            bar.update(len(batch))
