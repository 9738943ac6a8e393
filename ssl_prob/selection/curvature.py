"""The prior's precision Λ where it is too wide for a matrix, and the few sites that can still have one."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_prob.program.prior import Prior
from ssl_prob.program.program import Program
from ssl_prob.program.trace import Params
from ssl_prob.runtime.compiling import jit_with
from ssl_prob.runtime.internals.jaxprs import dependencies

WIDEST = 1e6  # the variance of a coordinate that its prior says nothing about


def sites_behind(program: Program, function: Callable[[Params], Any]) -> tuple[str, ...]:
    """The sites of α that `function` reads, in program order."""
    used = dependencies(lambda **params: {"": function(params)}, **program.zeros())[0][""]
    return tuple(name for name in program.parameters if name in used)


def negative_hessian(log_density: Callable[[Params], Array], chart: Callable[[Array], Params], u: Array) -> Any:
    """v -> JᵀPJ v, with P the negative Hessian on the sites' own scale."""
    params, push = jax.linearize(chart, u)
    _, curve = jax.linearize(jax.grad(log_density), params)
    return lambda v: -jnp.nan_to_num(jax.linear_transpose(push, u)(curve(push(v)))[0], posinf=0, neginf=0)


@jit_with(small=0)
def prior_times(prior: Prior, u: Array, vectors: Array) -> Array:
    return jax.lax.map(negative_hessian(prior.log_prob, prior.constrain, u), vectors)


def signs(count: int, size: int) -> np.ndarray:
    return np.random.default_rng(0).integers(2, size=(count, size), dtype=np.int8) * 2.0 - 1


def from_probes(probes: np.ndarray) -> tuple[np.ndarray, bool]:
    """The diagonal of a map M from ξ · Mξ for random signs ξ, and whether M is diagonal. If not, it errs high."""
    diagonal = np.sqrt(np.square(probes).mean(0))
    return diagonal, bool(np.allclose(probes, probes[0], rtol=1e-6, atol=1e-9 * diagonal.mean()))


def inverse(precision: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(precision)
    return vectors / np.maximum(values, 1 / WIDEST) @ vectors.T
