"""JAX's settings in this thread. It documents how to set them, but not how to read them."""

import jax


def default_device() -> jax.Device | None:
    return jax.default_device.value


def x64_enabled() -> bool:
    return jax.enable_x64.value
