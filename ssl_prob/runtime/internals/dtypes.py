"""Let one NumPy array serve in both of JAX's precisions.

JAX remembers what it made of an array by the array's identity, whatever `jax_enable_x64` was then. A program is
read in float64, so in float32 its index arrays would fail, and the other way round its constants would lose digits.
"""

import functools

import numpy as np
from jax._src import dtypes


@functools.cache
def mend_conversions() -> None:
    """For the rest of the process. Only a conversion that came out in the other precision changes."""
    remembering = dtypes.canonicalize_value

    def convert(value: object) -> object:
        found = remembering(value)
        stale = type(value) is np.ndarray and found.dtype != dtypes.canonicalize_dtype(value.dtype)
        return remembering(value.view()) if stale else found  # type: ignore[attr-defined]

    dtypes.canonicalize_value = convert  # type: ignore[assignment]
