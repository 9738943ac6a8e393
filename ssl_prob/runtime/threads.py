"""Independent work on several cores. XLA compiles and computes without Python's lock, so threads are enough."""

import contextvars
import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TypeVar

import jax
import joblib
from threadpoolctl import ThreadpoolController

from ssl_prob.runtime.internals.settings import default_device
from ssl_prob.runtime.interrupts import checkpoint, while_wanted
from ssl_prob.runtime.precision import in_float64, placement
from ssl_prob.runtime.progress import counting
from ssl_prob.runtime.temporary import shared_among_threads

T = TypeVar("T")

MOST = 4  # each holds a fit's memory, and more would only queue for Python's lock
_controller = functools.cache(ThreadpoolController)  # it takes milliseconds to find the libraries


@functools.cache
def usable_cores() -> int:
    """Count the cores within this process's affinity and its container's limit, which `os.cpu_count` ignores."""
    return joblib.cpu_count()


def together(jobs: Iterable[Callable[[], T]], what: str) -> list[T]:
    """The result of each job, in order. No job may draw on another's random numbers. `what` names the progress bar."""
    jobs = list(jobs)
    cores = min(usable_cores(), MOST)
    device = default_device()

    def run(job: Callable[[], T]) -> T:
        checkpoint()
        result = job()
        advance()
        return result

    def on_a_thread(job: Callable[[], T]) -> T:
        with jax.default_device(device):
            return in_float64(run)(job)

    with counting(what, "parts", len(jobs)) as advance, while_wanted():
        if len(jobs) < 2 or cores < 2 or placement().devices:  # devices are busy, and processes must keep in step
            return list(map(run, jobs))
        threads = ThreadPoolExecutor(cores)
        try:
            with one_blas_thread():
                futures = [threads.submit(contextvars.copy_context().run, on_a_thread, job) for job in jobs]
                return [future.result() for future in futures]
        finally:
            threads.shutdown(wait=False, cancel_futures=True)


@shared_among_threads
def one_blas_thread() -> AbstractContextManager:
    """BLAS's other threads would spin beside our own, and triple the time of a small fit."""
    return _controller().limit(limits=1, user_api="blas")
