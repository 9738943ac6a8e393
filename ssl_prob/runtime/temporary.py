"""Settings of the whole process that hold only while the package works."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager


def shared_among_threads(change: Callable[[], AbstractContextManager]) -> Callable[[], AbstractContextManager]:
    """Wrap a context manager so that the first thread to enter makes the change, and the last to leave undoes it."""
    lock = threading.Lock()
    undo = contextlib.ExitStack()
    holders: set[object] = set()

    @contextlib.contextmanager
    def held() -> Iterator[None]:
        holder = object()
        try:
            with lock:
                if not holders:
                    undo.enter_context(change())
                holders.add(holder)
            yield
        finally:
            with lock:
                holders.discard(holder)
                if not holders:
                    undo.close()

    return held
