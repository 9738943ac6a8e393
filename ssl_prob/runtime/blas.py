"""One BLAS thread while our own threads work. Its others would spin beside them, and triple the time of a small fit."""

import functools
from contextlib import AbstractContextManager

from threadpoolctl import ThreadpoolController

from ssl_prob.runtime.temporary import shared_among_threads

_controller = functools.cache(ThreadpoolController)  # it takes milliseconds to find the libraries


@shared_among_threads
def one_blas_thread() -> AbstractContextManager:
    return _controller().limit(limits=1, user_api="blas")
