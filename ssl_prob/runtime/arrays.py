"""Names for the kinds of array that pass between NumPy, SciPy and JAX."""

from typing import Any, TypeAlias

import jax
import numpy as np

AnyArray: TypeAlias = jax.Array | np.ndarray
Tree: TypeAlias = Any  # arrays nested in tuples, dicts and records, which no type can spell
