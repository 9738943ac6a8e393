"""Work that fits to the same rows have in common, such as those for several tags or for the rounds of a loop."""

import functools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import numpy as np

P, T = ParamSpec("P"), TypeVar("T")
Results = dict[Hashable, tuple[Any, ...]]

_results: ContextVar[Results | None] = ContextVar("results", default=None)


@contextmanager
def reusing(earlier: Results | None = None, *, apart: bool = False) -> Iterator[Results]:
    """Within this, a function marked `once` is not run twice on the same objects, so nothing may change them.

    It starts from the `earlier` results, and shares those of a block around it unless it is set `apart`.
    """
    outer = None if apart else _results.get()
    results = {} if outer is None else outer
    results |= earlier or {}
    token = _results.set(results)
    try:
        yield results
    finally:
        _results.reset(token)


def once(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def reused(*args: P.args, **kwargs: P.kwargs) -> T:
        if (results := _results.get()) is None:
            return function(*args, **kwargs)
        key = function, *kwargs, *map(_identity, (*args, *kwargs.values()))
        if key not in results:  # the arguments are kept too, or a new object could get the id of one
            results[key] = function(*args, **kwargs), args, kwargs
        return results[key][0]

    return reused


@once
def applied(function: Callable[[Any], T], x: Any) -> T:
    return function(x)


@once
def rows_at(x: Any, rows: np.ndarray) -> Any:
    return x if np.array_equal(rows, np.arange(x.shape[0])) and not isinstance(x, np.memmap) else x[rows]


def _identity(value: object) -> Hashable:
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "if":  # positions or weights
        return value.dtype.str, value.tobytes()
    return ("value", value) if isinstance(value, int | float | str | None) else id(value)
