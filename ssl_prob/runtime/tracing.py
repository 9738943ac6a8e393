"""Keep JAX's tracers out of the verbs that compute with NumPy."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax

from ssl_prob.runtime.internals.dtypes import separate_conversions
from ssl_prob.runtime.internals.executables import any_traced
from ssl_prob.runtime.internals.settings import in_transform, untransformed

P = ParamSpec("P")
R = TypeVar("R")

FIRST = 16  # entries of a list that are looked at; it may hold a million documents
TRACER_ERRORS = jax.errors.TracerArrayConversionError, jax.errors.UnexpectedTracerError


def is_traced(value: object) -> bool:
    """Whether a transform traces this value, or an entry of this container."""
    if isinstance(value, dict | list | tuple):
        return any(map(is_traced, value.values() if isinstance(value, dict) else value[:FIRST]))
    return any_traced([value])


def with_numpy(verb: Callable[P, R]) -> Callable[P, R]:
    """Decorate a verb that needs the values of its arguments. On plain values it works under a transform too."""

    @functools.wraps(verb)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> R:
        if is_traced((args, kwargs)):
            raise _refusal(verb)
        try:
            with untransformed(), separate_conversions():
                return verb(*args, **kwargs)
        except Exception as error:
            # A program may read a traced variable from outside, or a container may hide one.
            if (isinstance(error, TRACER_ERRORS) or isinstance(error.__cause__, TRACER_ERRORS)) and in_transform():
                raise _refusal(verb) from error
            raise

    return wrapped


def _refusal(verb: Callable) -> TypeError:
    return TypeError(
        f"{getattr(verb, '__name__', 'This')} needs the values of its arrays, so it cannot take what jax.jit, grad, "
        "vmap or export traces. Use sp.pure: build `pure = sp.pure(model, X)` from plain arrays, and give whatever "
        "varies to its functions as params, as in pure.predict_proba(params, X) or pure.risk(params, 100, 1000)."
    )
