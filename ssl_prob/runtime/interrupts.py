"""Ctrl-C reaches only the main thread, so work on the others asks now and then whether it is still wanted."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_ended: ContextVar[tuple[threading.Event, ...]] = ContextVar("ends of the blocks around", default=())


@contextmanager
def while_wanted() -> Iterator[None]:
    """Work that began with a copy of this block's context stops at its next `checkpoint` once the block is left."""
    ended = threading.Event()
    token = _ended.set((*_ended.get(), ended))
    try:
        yield
    finally:
        ended.set()
        _ended.reset(token)


def checkpoint() -> None:
    if any(ended.is_set() for ended in _ended.get()):
        raise KeyboardInterrupt
