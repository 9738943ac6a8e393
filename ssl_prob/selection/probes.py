"""What a few products with the prior's precision Λ show of it, where it is too wide for a matrix."""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from ssl_prob.information.curvature import Curvature
from ssl_prob.program.program import Program
from ssl_prob.program.trace import Params
from ssl_prob.runtime.compiling import jit_with
from ssl_prob.runtime.internals.jaxprs import dependencies

WIDEST = 1e6  # the variance of a coordinate that its prior says nothing about


def sites_behind(program: Program, function: Callable[[Params], Array]) -> tuple[str, ...]:
    """The sites of α that `function` reads, in program order."""
    used = dependencies(lambda **params: {"": function(params)}, **program.zeros())[0][""]
    return tuple(name for name in program.parameters if name in used)


@jit_with(small=0)
def prior_times(curvature: Curvature, u: Array, vectors: Array) -> Array:
    """Λv for each row v of `vectors`, in unconstrained coordinates."""
    return jax.lax.map(curvature.times(curvature.frame.prior.constrain, u), vectors)


def signs(count: int, size: int) -> np.ndarray:
    return np.random.default_rng(0).integers(2, size=(count, size), dtype=np.int8) * 2.0 - 1


def from_probes(probes: np.ndarray) -> tuple[np.ndarray, bool]:
    """The diagonal of a map M from ξ · Mξ for random signs ξ, and whether M is diagonal. If not, it errs high."""
    diagonal = np.sqrt(np.square(probes).mean(0))
    return diagonal, bool(np.allclose(probes, probes[0], rtol=1e-6, atol=1e-9 * diagonal.mean()))


def inverse(precision: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(precision)
    return vectors / np.maximum(values, 1 / WIDEST) @ vectors.T
