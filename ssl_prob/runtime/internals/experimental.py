"""What is taken from `jax.experimental`: index checks, and gathering across processes."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import checkify

P = ParamSpec("P")
R = TypeVar("R")


def with_index_check(function: Callable[P, R]) -> Callable[P, tuple[Array, R]]:
    """`function`, also saying first whether it indexed past the end of an array."""

    def checked(*args: P.args, **kwargs: P.kwargs) -> tuple[Array, R]:
        error, result = checkify.checkify(function, checkify.index_checks)(*args, **kwargs)
        failed = [leaf.any() for leaf in jax.tree.leaves(error) if leaf.dtype == bool]
        return functools.reduce(jnp.logical_or, failed, jnp.asarray(False)), result

    return checked


def all_gather(array: np.ndarray) -> np.ndarray:
    """(processes, *array.shape): every process's array."""
    from jax.experimental.multihost_utils import process_allgather

    return np.array(process_allgather(array))
