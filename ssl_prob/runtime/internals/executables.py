"""Compiled code as bytes, and the compiler's options."""

import functools
import pickle
from collections.abc import Callable, Iterable
from typing import Any

import jax
from jax.experimental.serialize_executable import deserialize_and_load, serialize


def any_traced(leaves: Iterable[object]) -> bool:
    """Whether the caller is itself being traced."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)


def describe(device: jax.Device) -> list[str]:
    """All that compiled code depends on in a device."""
    return [device.platform, device.device_kind, device.client.platform_version]


def dump(compiled: jax.stages.Compiled, beside: object) -> bytes | None:
    """The code and whatever goes `beside` it, or None if they cannot be stored."""
    try:
        return pickle.dumps((serialize(compiled), beside))
    except (ValueError, NotImplementedError, pickle.PicklingError, jax.errors.JaxRuntimeError):
        return None


def load(content: bytes, device: jax.Device) -> tuple[Callable, Any]:
    _load_lapack()
    (code, arguments, results), beside = pickle.loads(content)
    return deserialize_and_load(code, arguments, results, device.client, [device]), beside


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
