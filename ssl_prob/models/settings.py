"""Checks on a model's settings. Each returns the plain, hashable value that the model keeps."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np


def positive(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def counts(name: str, value: Any, least: int = 1) -> int | tuple[int, ...]:
    """One count, or a sequence of them."""
    if isinstance(value, list | tuple | np.ndarray):
        return tuple(count(f"Each entry of {name}", entry, least) for entry in value)
    return count(name, value, least)


def keep(model: Any, **settings: Any) -> None:
    """Set fields of a frozen dataclass while it is being built."""
    for name, value in settings.items():
        object.__setattr__(model, name, value)
