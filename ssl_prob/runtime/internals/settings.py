"""JAX's settings in this thread. It documents how to set them, but not how to read them."""

from collections.abc import Hashable

import jax
from jax._src import config


def default_device() -> jax.Device | None:
    return jax.default_device.value


def x64_enabled() -> bool:
    return jax.enable_x64.value


def tracing_settings() -> Hashable:
    """All those under which `jax.jit` would trace a function anew."""
    return config.trace_context()
