"""JAX's settings in this thread, which it documents how to set but not how to read, and the transform that it is in."""

import contextlib
from collections.abc import Hashable

import jax
from jax._src import config
from jax.extend.core import get_opaque_trace_state


def default_device() -> jax.Device | None:
    return jax.default_device.value


def x64_enabled() -> bool:
    return jax.enable_x64.value


def tracing_settings() -> Hashable:
    """All those under which `jax.jit` would trace a function anew."""
    return config.trace_context()


def untransformed() -> contextlib.AbstractContextManager:
    """Within it, computing on plain arrays gives plain arrays. Under `jit` it would give tracers.

    `jax.ensure_compile_time_eval` would also fold constants in whatever is traced inside, and so change a program's
    fingerprint.
    """
    return jax.core.eval_context()


def in_transform() -> bool:
    here = get_opaque_trace_state()
    with untransformed():
        return here != get_opaque_trace_state()
