"""Float64 for the length of one call, so that importing the package changes no JAX setting."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax

P = ParamSpec("P")
R = TypeVar("R")


def in_float64(entry: Callable[P, R]) -> Callable[P, R]:
    """Decorate a public entry that computes with JAX."""

    @functools.wraps(entry)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> R:
        with jax.enable_x64(True):
            return entry(*args, **kwargs)

    return wrapped
