"""Checks on a caller's arguments. Each returns the plain, hashable value."""

import math
import reprlib
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np


def whole(name: str, value: Any, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {reprlib.repr(value)}.")
    return int(value)


def wholes(name: str, value: Any, least: int = 0) -> int | tuple[int, ...]:
    """One whole number, or a sequence of them."""
    if isinstance(value, list | tuple | np.ndarray):
        return tuple(whole(f"Each entry of {name}", entry, least) for entry in value)
    return whole(name, value, least)


def positive(name: str, value: Any) -> float:
    if not _real(value) > 0:
        raise ValueError(f"{name} must be a positive number, not {reprlib.repr(value)}.")
    return float(value)


def non_negative(name: str, value: Any) -> float:
    if not _real(value) >= 0:
        raise ValueError(f"{name} must be a number of at least 0, not {reprlib.repr(value)}.")
    return float(value)


def fraction(name: str, value: Any) -> float:
    if not 0 <= _real(value) <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1, not {reprlib.repr(value)}.")
    return float(value)


def confidence(name: str, value: Any) -> float:
    if not 0.5 <= _real(value) < 1:
        raise ValueError(f"{name} must be at least 0.5 and below 1, such as 0.95, not {reprlib.repr(value)}.")
    return float(value)


def one_of(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(options)}, not {reprlib.repr(value)}.")
    return value


def keep(record: Any, **checked: Any) -> None:
    """Set fields of a frozen dataclass while it is being built."""
    for name, value in checked.items():
        object.__setattr__(record, name, value)


def _real(value: Any) -> float:
    """NaN, which fails every comparison, unless the value is a finite number. A sum of JAX's or NumPy's is one."""
    value = value.item() if getattr(value, "shape", None) == () else value
    return (
        float(value) if isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value) else math.nan
    )
