"""The exact information in (x, state) on the exponential path.

log p(x, state) is ⟨T(x, state), η(α)⟩ for statistics T and coefficients η. So a score is T · ∂η, and
the information is ∂E[T]ᵀ ∂η, which equals the expected negative Hessian and needs no second derivative.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from scipy.sparse import issparse

from ssl_prob.information.curvature import columns_of
from ssl_prob.information.scores import Point
from ssl_prob.program.densities.paths import Exponential, General, Natural
from ssl_prob.program.draw import observed_values
from ssl_prob.program.families import Coefficients
from ssl_prob.program.prior import Prior
from ssl_prob.program.trace import Params
from ssl_prob.runtime.blocks import Matrix
from ssl_prob.runtime.compiling import ONCE, jit, jit_with

Amounts = dict[str, np.ndarray]  # for each site, an average row's total, or how often each value is present


class Complete(NamedTuple):
    jacobian: np.ndarray  # ∂η/∂u, (coefficients, parameters)
    information: np.ndarray


def amounts_in(path: General, x: Matrix) -> Amounts:
    amounts = {}
    for name, site in path.program.observed.items():
        values = observed_values(path, x, name)
        if site.has_total:
            amounts[name] = np.array([values.sum() / x.shape[0]])
        else:
            amounts[name] = np.ones(site.size) if issparse(values) else np.mean(~np.isnan(values), axis=0)
    return amounts


def expected_statistics(point: Point, x: Matrix) -> Natural:
    """For one row with the totals and gaps of an average row of `x`."""
    return _expected(point.path, point.params, amounts_in(point.path, x))


def mean_statistics(path: Exponential, params: Params, amounts: Amounts) -> Natural:
    """E[T]."""
    log_state, parameters = path.parameters(params)
    share = jnp.exp(log_state)
    origins = path.origins()
    sites = {}
    for name, family in path.families.items():
        weight = share[:, None] * amounts[name]
        natural, constant = family.coefficients(parameters[name], origins[name])
        statistics = []
        for mean, eta in zip(family.means(parameters[name], origins[name]), natural, strict=True):
            statistic = mean * weight.reshape(*weight.shape, *[1] * (mean.ndim - 2))
            statistics.append(statistic.sum(0, keepdims=True) if len(eta) < len(statistic) else statistic)
        sites[name] = Coefficients(tuple(statistics), jnp.broadcast_to(weight, constant.shape))
    return Natural(share, sites)


_expected = jit(mean_statistics, ONCE)


def complete_information(point: Point, x: Matrix) -> Complete:
    jacobians = np.asarray(_jacobians(point.prior, point.path, amounts_in(point.path, x), point.u))
    of_coefficients, of_means = np.split(jacobians, 2)
    information = of_means.T @ of_coefficients
    return Complete(of_coefficients, (information + information.T) / 2)


@jit_with(small=2**12)
def _jacobians(prior: Prior, path: Exponential, amounts: Amounts, u: Array) -> Array:
    def both(u: Array) -> Array:
        params = prior.constrain(u)
        return ravel_pytree((path.coefficients(params), mean_statistics(path, params, amounts)))[0]

    return columns_of(jax.linearize(both, u)[1], len(u))
