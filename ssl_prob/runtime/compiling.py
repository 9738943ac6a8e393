"""`jax.jit` with as much effort as the work deserves, and with none where an earlier run has done the work.

On a CPU a small fit spends nearly all its time compiling, and unoptimised code compiles several
times faster. The effort follows from the size of the arguments, so results stay reproducible.
"""

import contextlib
import functools
import inspect
import pickle
import threading
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from ssl_prob.runtime import cache

SMALL = 2**14  # numbers in the arguments
ONCE = 2**20  # the same, for code that runs about once a fit
LARGE = 2**19

Function = Callable[..., Any]


def jit(function: Function, small: int = SMALL, static: int = 0, **options: Any) -> Function:
    """The first `static` arguments are no arrays, and each value of them has its own code."""
    loaded: dict[Any, Function] = {}
    loading = threading.Lock()

    @functools.cache
    def jitted(effort: str) -> Any:
        return jax.jit(function, static_argnums=range(static), compiler_options=_compiler_options(effort), **options)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        leaves, tree = jax.tree.flatten(arguments[static:])
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return jitted("nested")(*arguments)
        size = sum(leaf.size for leaf in leaves if hasattr(leaf, "shape"))
        effort = "little" if size <= small else "some" if size <= LARGE else "full"
        if cache.folder is None:
            return jitted(effort)(*arguments)
        key = (*arguments[:static], tree, *map(jax.typeof, leaves), jax.default_device.value, jax.enable_x64.value)
        if key not in loaded:
            with loading:
                loaded[key] = loaded.get(key) or _kept((function, *key), lambda: jitted(effort), arguments, static)
        return loaded[key](*arguments[static:])

    return call


def jit_with(**options: Any) -> Callable[[Function], Function]:
    return functools.partial(jit, **options)


def _kept(key: tuple, jitted: Callable[[], Any], arguments: tuple, static: int) -> Function:
    """The code that an earlier run left under `key`, or else new code.

    JAX's own cache is looked up by the lowered code, and to trace and lower that is a third of a short run.
    """
    device = jax.default_device.value or jax.local_devices()[0]
    name = repr([*map(_named, key), device.platform, device.device_kind, device.client.platform_version])
    if " at 0x" in name:  # some part has no name that another process would know it by
        return functools.partial(jitted(), *arguments[:static])
    if content := cache.read(name):
        _load_lapack()
        code, results = pickle.loads(content)
        given = jax.tree.structure((arguments[static:], {}))
        return deserialize_and_load(code, given, results, device.client, [device])
    compiled = jitted().lower(*arguments).compile()
    with contextlib.suppress(ValueError, NotImplementedError, pickle.PicklingError, jax.errors.JaxRuntimeError):
        cache.write(name, pickle.dumps(serialize(compiled)[::2]))  # or else the next run compiles it again
    return compiled


@functools.cache
def _load_lapack() -> None:
    """JAX binds LAPACK when it first lowers a call to it. Stored code that ran before that would crash."""
    jax.jit(jax.lax.linalg.cholesky).lower(jax.ShapeDtypeStruct((2, 2), "float32"))


def _named(part: Any) -> Any:
    plain = inspect.isfunction(part) and "<" not in part.__qualname__  # neither a lambda nor a closure
    return f"{part.__module__}.{part.__qualname__}" if plain else part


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
