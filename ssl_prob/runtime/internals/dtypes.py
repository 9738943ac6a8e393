"""Let one NumPy array serve in both of JAX's precisions.

JAX remembers what it made of an array by the array's identity, whatever `jax_enable_x64` was then. A program is read in
float64, so its index arrays would then fail in the user's own float32 code, and the other way round they would fail
here and its constants would lose digits. So within our calls JAX sees a view of each array, one for each precision.
"""

import contextlib
import weakref
from collections.abc import Hashable, Iterator

import numpy as np
from jax._src import dtypes

from ssl_prob.runtime.internals.settings import x64_enabled
from ssl_prob.runtime.temporary import shared_among_threads

# An array that is used twice must be one constant of the trace. A view keeps its memory from being used for another.
_views: weakref.WeakValueDictionary[Hashable, np.ndarray] = weakref.WeakValueDictionary()


@shared_among_threads
@contextlib.contextmanager
def separate_conversions() -> Iterator[None]:
    usual = dtypes.canonicalize_value

    def convert(value: object) -> object:
        return usual(_view_of(value) if type(value) is np.ndarray else value)

    dtypes.canonicalize_value = convert  # type: ignore[assignment]
    try:
        yield
    finally:
        dtypes.canonicalize_value = usual


def _view_of(array: np.ndarray) -> np.ndarray:
    key = (array.ctypes.data, array.shape, array.strides, array.dtype, x64_enabled())
    return _views.setdefault(key, array.view())
