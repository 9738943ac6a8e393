"""Step outside the JAX transform that the caller is in."""

import contextlib

import jax
from jax.extend.core import get_opaque_trace_state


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
