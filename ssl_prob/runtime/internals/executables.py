"""Compiled code as bytes, and the compiler's options."""

import functools
import pickle
from collections.abc import Callable, Iterable

import jax
from jax.experimental.serialize_executable import deserialize_and_load, serialize


def any_traced(leaves: Iterable[object]) -> bool:
    """Whether the caller is itself being traced."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)


def describe(device: jax.Device) -> list[str]:
    """All that compiled code depends on in a device."""
    return [device.platform, device.device_kind, device.client.platform_version]


def dump(compiled: jax.stages.Compiled) -> bytes | None:
    """None if this code cannot be stored. The arguments' tree is left out, as it may hold a user's function."""
    try:
        code, _, results = serialize(compiled)
        return pickle.dumps((code, results))
    except (ValueError, NotImplementedError, pickle.PicklingError, jax.errors.JaxRuntimeError):
        return None


def load(content: bytes, arguments: tuple, device: jax.Device) -> Callable:
    _load_lapack()
    code, results = pickle.loads(content)
    return deserialize_and_load(code, jax.tree.structure((arguments, {})), results, device.client, [device])


@functools.cache
def _load_lapack() -> None:
    """JAX binds LAPACK when it first lowers a call to it. Stored code that ran before that would crash."""
    jax.jit(jax.lax.linalg.cholesky).lower(jax.ShapeDtypeStruct((2, 2), "float32"))


@functools.cache
def quick_cpu_options(optimise: bool) -> dict[str, bool | int]:
    """XLA's options for compiling sooner at some cost in speed."""
    options = {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(lambda: 0).lower().compile({**options})
    except jax.errors.JaxRuntimeError:  # later versions of XLA have no such choice
        options = {}
    return {**options} if optimise else {**options, "xla_backend_optimization_level": 0}
