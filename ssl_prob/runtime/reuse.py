"""Work that fits to the same rows have in common, such as those for several tags or for the rounds of a loop."""

import functools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")
Results = dict[Callable[..., Any], dict[Hashable, tuple[Any, ...]]]  # by function, and then by its arguments

_results: ContextVar[Results | None] = ContextVar("results", default=None)


@contextmanager
def reusing(memo: Results | None = None) -> Iterator[None]:
    """Within this, a function marked `once` is not run twice on the same objects, so nothing may change them.

    The results go into `memo`, or into that of a block around this one, or are dropped at the end.
    """
    token = _results.set(at_hand() if memo is None else memo)
    try:
        yield
    finally:
        _results.reset(token)


def at_hand() -> Results:
    """The results of the present block, or none."""
    return {} if (results := _results.get()) is None else results


def once(keep: int = 2) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Only the `keep` results that were last used stay, so that a long loop does not fill the memory."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def reused(*args: P.args, **kwargs: P.kwargs) -> T:
            if (results := _results.get()) is None:
                return function(*args, **kwargs)
            own, key = results.setdefault(function, {}), (*kwargs, *map(_identity, (*args, *kwargs.values())))
            # The arguments are kept too, or a new object could get the id of one.
            own[key] = entry = own.pop(key, None) or (function(*args, **kwargs), args, kwargs)
            for stale in list(own)[:-keep]:
                own.pop(stale, None)
            return entry[0]

        return reused

    return decorate


def remembered(work: Callable[[], T], *inputs: object) -> T:
    """As `once`, for work that depends on these objects alone."""
    if not (kept := _place_for(*inputs)):
        kept.append(work())
    return kept[0]


@once()
def _place_for(*inputs: object) -> list[Any]:
    return []


@once(keep=3)
def applied(function: Callable[[Any], T], x: Any) -> T:
    return function(x)


@once()
def rows_at(x: Any, rows: np.ndarray) -> Any:
    return x if np.array_equal(rows, np.arange(x.shape[0])) and not isinstance(x, np.memmap) else x[rows]


def _identity(value: object) -> Hashable:
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "if":  # positions or weights
        return value.dtype.str, value.tobytes()
    if isinstance(value, tuple) and len(value) < 100:  # a longer one is data
        return tuple(map(_identity, value))
    return ("value", value) if isinstance(value, int | float | str | None) else id(value)
