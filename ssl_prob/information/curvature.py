"""The prior's precision Λ = JᵀPJ, with P its negative Hessian on each site's own scale, made non-negative.

A covariance matrix is measured in the axes where it is the identity and its prior is diagonal, so
that which eigenvalues of P count as negative does not depend on the units of the columns.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from numpyro.distributions import constraints
from scipy.sparse.csgraph import connected_components

from ssl_prob.information.scores import Point
from ssl_prob.program.prior import Prior
from ssl_prob.program.trace import Params
from ssl_prob.runtime.compiling import jit_with


class Frame(NamedTuple):
    """Coordinates around `params`. Each covariance is F Fᵀ for its `axes` F."""

    prior: Prior
    params: Params
    axes: dict[str, Array]

    def shifted(self, e: Params) -> Params:
        """A linear step on each site's own scale."""
        return {name: value + self._step(name, e[name]) for name, value in self.params.items()}

    def chart(self, v: Params) -> Params:
        """A step that stays in the support. The information of a wide site is nearly diagonal in v."""
        params = dict(self.params)
        for name, support in zip(self.prior.program.parameters, self.prior.supports, strict=True):
            if support is type(constraints.simplex):
                tilted = params[name] * jnp.exp(v[name])
                params[name] = tilted / tilted.sum(-1, keepdims=True)
            elif name in self.axes:
                params[name] += self._step(name, v[name])
            elif support is type(constraints.real):
                params[name] += self._whitened(v[name])
            else:
                u = self.prior.terms(self.params).bijection[name].inv(params[name])
                params[name] = self.prior.terms(params).bijection[name](
                    jnp.nan_to_num(u, posinf=36, neginf=-36) + v[name]
                )
        return params

    def centre(self) -> Params:
        """v = 0."""
        return {
            name: jnp.zeros(
                self.params[name].shape if name in self.axes or support is type(constraints.simplex) else shape
            )
            for name, support, shape in zip(
                self.prior.program.parameters, self.prior.supports, self.prior.shapes, strict=True
            )
        }

    def linear(self, params: Params) -> Params:
        """The inverse of `shifted`, up to a constant."""
        e = dict(params)
        for name, axes in self.axes.items():
            inverse = jnp.linalg.inv(axes)
            e[name] = jnp.triu(inverse @ params[name] @ inverse.mT)
        return e

    def prior_gradient(self, e: Params) -> Params:
        return jax.grad(lambda e: -self.prior.log_prob(self.shifted(e)))(e)

    def _whitened(self, v: Array) -> Array:
        """A site shaped like the means of a covariance moves along that covariance's axes."""
        for axes in self.axes.values():
            if v.shape[-1:] == axes.shape[-1:] and axes.shape[:-2] in ((), v.shape[:-1]):
                return (axes @ v[..., None])[..., 0]
        return v

    def _step(self, name: str, e: Array) -> Array:
        if name not in self.axes:
            return e
        return self.axes[name] @ (jnp.triu(e) + jnp.triu(e, 1).mT) @ self.axes[name].mT


def frame_at(prior: Prior, params: Params) -> Frame:
    gradient, axes = jax.grad(prior.log_prob)(params), {}
    for name, support in zip(prior.program.parameters, prior.supports, strict=True):
        if support is type(constraints.positive_definite):
            root = jnp.linalg.cholesky(params[name])
            axes[name] = root @ jnp.linalg.eigh(root.mT @ gradient[name] @ root)[1]
    return Frame(prior, params, axes)


def prior_precision(point: Point) -> np.ndarray:
    """Λ as a dense matrix in unconstrained coordinates."""
    curvature, jacobian = map(np.array, _curvature(point.prior, point.params, point.u))
    curvature = np.nan_to_num(curvature, posinf=0.0, neginf=0.0)  # at the very edge of a support
    scale = np.sqrt(np.abs(np.diag(curvature)))
    scale[scale == 0] = 1.0
    scaled = curvature / scale / scale[:, None]
    _, block = connected_components(np.abs(scaled) > 1e-8, directed=False)
    alone = np.bincount(block)[block] == 1
    root = [np.sqrt(np.maximum(np.diag(curvature)[alone], 0))[:, None] * jacobian[alone]]
    for members in (np.flatnonzero(block == b) for b in np.unique(block[~alone])):
        values, vectors = np.linalg.eigh(scaled[np.ix_(members, members)])
        root.append((vectors * np.sqrt(np.maximum(values, 0))).T * scale[members] @ jacobian[members])
    stacked = np.concatenate(root)
    return stacked.T @ stacked


@jit_with(small=2**13)
def _curvature(prior: Prior, params: Params, u: Array) -> tuple[Array, Array]:
    frame = frame_at(prior, params)
    flat, unflatten = ravel_pytree(params)
    _, hessian_times = jax.linearize(lambda e: ravel_pytree(frame.prior_gradient(unflatten(e)))[0], 0 * flat)
    _, jacobian_times = jax.linearize(lambda u: ravel_pytree(frame.linear(prior.constrain(u)))[0], u)
    return columns_of(hessian_times, len(flat)), columns_of(jacobian_times, len(u))


def columns_of(linear: Any, size: int) -> Array:
    """The matrix of a linear map, built in bounded memory."""
    return jax.lax.map(linear, jnp.eye(size), batch_size=size if size <= 256 else None).T
