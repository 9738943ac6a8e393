"""Work that fits to the same rows have in common, such as those for several tags or for the rounds of a loop.

Whoever makes several such calls wraps X once, and passes that in its place. The results go when the wrapper does.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")
R = TypeVar("R")


class Entry(NamedTuple):
    inputs: tuple
    result: Any


class Reusable(Generic[T]):
    """A value that nothing may change, with the latest results that were computed from it."""

    def __init__(self, value: T) -> None:
        self.value = value
        self._entries: dict[Callable, list[Entry]] = {}

    def result(self, function: Callable[..., R], *arguments: object, keep: int = 2) -> R:
        """Return `function(self.value, *arguments)`, which runs only if it is not among the `keep` last used."""
        return self.remembered(function, arguments, partial(function, self.value, *arguments), keep)

    def remembered(self, function: Callable, inputs: tuple, work: Callable[[], R], keep: int = 2) -> R:
        """As `result`, for `work` that calls `function` and depends only on the value and these inputs."""
        entries = self._entries.get(function, [])
        found = next((entry for entry in entries if _same(entry.inputs, inputs)), None) or Entry(inputs, work())
        self._entries[function] = [found, *(entry for entry in entries if entry is not found)][:keep]
        return found.result

    def replaced_by(self, value: T) -> "Reusable[T]":
        """Return this if the value is the same object, and otherwise one with no results."""
        return self if value is self.value else Reusable(value)


def reusable(value: Any) -> Reusable:
    return value if isinstance(value, Reusable) else Reusable(value)


def applied(function: Callable[[Any], R], X: Any) -> Reusable[R]:
    """Return `function` of X, which may be a `Reusable`."""
    rows = reusable(X)
    return rows.remembered(applied, (function,), lambda: Reusable(function(rows.value)), keep=3)


def rows_at(x: Reusable, rows: np.ndarray) -> Reusable:
    if np.array_equal(rows, np.arange(x.value.shape[0])) and not isinstance(x.value, np.memmap):
        return x
    return x.remembered(rows_at, (rows,), lambda: Reusable(x.value[rows]))


def _same(first: object, second: object) -> bool:
    """Arrays and plain values are compared. Anything else, such as a program, must be the same object."""
    if first is second:
        return True
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first.dtype == second.dtype and np.array_equal(first, second)
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return isinstance(first, int | float | str) and type(first) is type(second) and first == second
