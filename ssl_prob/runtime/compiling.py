"""`jax.jit` with as much effort as the work deserves, and with none where an earlier run has done the work.

On a CPU a small fit spends nearly all its time compiling, and unoptimised code compiles several
times faster. The effort follows from the size of the arguments, so results stay reproducible.
"""

import functools
import inspect
import threading
from collections.abc import Callable, Hashable
from typing import TypeVar

import jax

from ssl_prob.runtime import cache
from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.internals import executables
from ssl_prob.runtime.internals.settings import default_device, x64_enabled
from ssl_prob.runtime.interrupts import checkpoint

SMALL = 2**14  # numbers in the arguments
ONCE = 2**20  # the same, for code that runs about once a fit
LARGE = 2**19

R = TypeVar("R")  # arguments go unchecked: a compiled function takes NumPy's arrays for JAX's


def jit(
    function: Callable[..., R], small: int = SMALL, static: int = 0, donate_argnums: int | None = None
) -> Callable[..., R]:
    """The first `static` arguments are no arrays, and each value of them has its own code.

    An argument with an attribute `work` says that each number costs so many times the usual.
    """
    loaded: dict[Hashable, Callable[..., R]] = {}
    loading = threading.Lock()

    @functools.cache
    def jitted(effort: str) -> jax.stages.Wrapped:
        options = _compiler_options(effort)
        return jax.jit(function, static_argnums=range(static), donate_argnums=donate_argnums, compiler_options=options)

    @functools.wraps(function)
    def call(*arguments: Tree) -> R:
        leaves, tree = jax.tree.flatten(arguments[static:])
        if executables.any_traced(leaves):
            return jitted("nested")(*arguments)
        checkpoint()
        size = sum(leaf.size for leaf in leaves if hasattr(leaf, "shape"))
        work = size * max((getattr(argument, "work", 1) for argument in arguments), default=1)
        effort = "little" if work <= small else "some" if size <= LARGE else "full"
        if cache.folder is None:
            return jitted(effort)(*arguments)
        settings = default_device(), x64_enabled()
        key = (*arguments[:static], tree, *map(jax.typeof, leaves), *settings)
        if key not in loaded:
            with loading:
                loaded[key] = loaded.get(key) or _cached((function, *key), lambda: jitted(effort), arguments, static)
        return loaded[key](*arguments[static:])

    return call


def jit_with(
    small: int = SMALL, static: int = 0, donate_argnums: int | None = None
) -> Callable[[Callable[..., R]], Callable[..., R]]:
    return lambda function: jit(function, small, static, donate_argnums)


def _cached(key: tuple, jitted: Callable[[], jax.stages.Wrapped], arguments: tuple, static: int) -> Callable:
    """The code that an earlier run left under `key`, or else new code."""
    device = default_device() or jax.local_devices()[0]
    name = repr([*map(_named, key), *executables.describe(device)])
    if " at 0x" in name:  # some part has no name that another process would know it by
        return functools.partial(jitted(), *arguments[:static])
    if content := cache.read(name):
        return executables.load(content, arguments[static:], device)
    compiled = jitted().lower(*arguments).compile()
    if content := executables.dump(compiled):  # or else the next run compiles it again
        cache.write(name, content)
    return compiled


def _named(part: object) -> object:
    if inspect.isfunction(part) and "<" not in part.__qualname__:  # neither a lambda nor a closure
        return f"{part.__module__}.{part.__qualname__}"
    return part


def _compiler_options(effort: str) -> dict[str, bool | int] | None:
    if effort in ("nested", "full") or jax.default_backend() != "cpu":
        return None
    return executables.quick_cpu_options(optimise=effort == "some")
