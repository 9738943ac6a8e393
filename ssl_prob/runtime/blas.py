"""One BLAS thread while our own threads work. Its others would spin beside them, and triple the time of a small fit."""

import contextlib
import functools
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

_controller = functools.cache(ThreadpoolController)  # it takes milliseconds to find the libraries
_lock, _limit, _holders = threading.Lock(), contextlib.ExitStack(), set[object]()


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """The setting is the whole process's, so the last to leave restores it."""
    holder = object()
    try:
        with _lock:
            if not _holders:
                _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
            _holders.add(holder)
        yield
    finally:
        with _lock:
            _holders.discard(holder)
            if not _holders:
                _limit.close()
