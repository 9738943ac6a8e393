"""Coordinates around one value of α, on each site's own scale.

A covariance matrix is measured in the axes where it is the identity and its prior is diagonal, so
that which eigenvalues of the prior's curvature count as negative does not depend on the units of the columns.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import constraints

from ssl_prob.program.prior import Prior
from ssl_prob.program.trace import Params


class Frame(NamedTuple):
    """Coordinates around `params`. Each covariance is F Fᵀ for its `axes` F."""

    prior: Prior
    params: Params
    axes: dict[str, Array]

    def shifted(self, e: Params) -> Params:
        """A linear step on each site's own scale, for some of the sites or all."""
        return self.params | {name: self.params[name] + self._step(name, step) for name, step in e.items()}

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
                onto = self.prior.terms(params).bijection[name]
                params[name] = onto(jnp.nan_to_num(u, posinf=36, neginf=-36) + v[name])
        return params

    def centre(self) -> Params:
        """v = 0."""
        on_own_scale = [*self.axes, *self.prior.sites_in(constraints.simplex)]
        shapes = self.prior.shape_of | {name: self.params[name].shape for name in on_own_scale}
        return {name: jnp.zeros(shape) for name, shape in shapes.items()}

    def linear(self, params: Params) -> Params:
        """The inverse of `shifted`, up to a constant."""
        e = dict(params)
        for name in sorted(self.axes.keys() & params.keys()):
            inverse = jnp.linalg.inv(self.axes[name])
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
    for name in prior.sites_in(constraints.positive_definite):
        root = jnp.linalg.cholesky(params[name])
        axes[name] = root @ jnp.linalg.eigh(root.mT @ gradient[name] @ root)[1]
    return Frame(prior, params, axes)
