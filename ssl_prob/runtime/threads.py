"""Independent work on several cores. XLA compiles and computes without Python's lock, so threads are enough."""

import contextvars
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax

from ssl_prob.runtime.internals.settings import default_device
from ssl_prob.runtime.precision import in_float64, placement

T = TypeVar("T")

MOST = 4  # each holds a fit's memory, and more would only queue for Python's lock


def together(jobs: Iterable[Callable[[], T]]) -> list[T]:
    """The result of each job, in order. No job may draw on another's random numbers."""
    jobs, cores = list(jobs), min(os.cpu_count() or 1, MOST)
    if len(jobs) < 2 or cores < 2 or placement().devices:  # devices are busy, and processes must keep in step
        return [job() for job in jobs]
    device, threads = default_device(), ThreadPoolExecutor(cores)

    def run(job: Callable[[], T]) -> T:
        with jax.default_device(device):
            return in_float64(job)()

    try:
        futures = [threads.submit(contextvars.copy_context().run, run, job) for job in jobs]
        return [future.result() for future in futures]
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
