"""`jax.jit` with as much effort as the work deserves.

On a CPU a small fit spends nearly all its time compiling, and unoptimised code compiles several
times faster. The effort follows from the size of the arguments, so results stay reproducible.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax

SMALL = 2**14  # numbers in the arguments
ONCE = 2**20  # the same, for code that runs about once a fit
LARGE = 2**19

_tracing = threading.RLock()  # NumPyro's handlers are shared by all threads


def jit(function: Callable[..., Any], small: int = SMALL, **options: Any) -> Callable[..., Any]:
    @functools.wraps(function)
    def traced(*arguments: Any) -> Any:
        with _tracing:
            return function(*arguments)

    @functools.cache
    def compiled(effort: str) -> Callable[..., Any]:
        return jax.jit(traced, compiler_options=_compiler_options(effort), **options)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        leaves = jax.tree.leaves(arguments)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return compiled("nested")(*arguments)
        size = sum(leaf.size for leaf in leaves if hasattr(leaf, "shape"))
        return compiled("little" if size <= small else "some" if size <= LARGE else "full")(*arguments)

    return call


def jit_with(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return functools.partial(jit, **options)


@functools.cache
def _compiler_options(effort: str) -> dict[str, Any] | None:
    if effort in ("nested", "full") or jax.default_backend() != "cpu":
        return None
    options: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(lambda: 0).lower().compile(options)
    except jax.errors.JaxRuntimeError:  # later versions of XLA have no such choice
        options = {}
    return options | ({"xla_backend_optimization_level": 0} if effort == "little" else {})
