"""The exact information in (x, state) on the exponential path.

log p(x, state) is ⟨statistics, coefficients(α)⟩, so its expected Hessian needs only the expected statistics.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import issparse

from ssl_prob.compiling import ONCE, jit_with
from ssl_prob.information.curvature import columns_of
from ssl_prob.information.scores import Point
from ssl_prob.program.draw import observed_values
from ssl_prob.program.families import Coefficients, Multinomial
from ssl_prob.program.paths import Exponential, General, Natural
from ssl_prob.program.prior import Prior
from ssl_prob.program.rows import Matrix
from ssl_prob.program.trace import Params


def expected_statistics(point: Point, x: Matrix) -> Natural:
    """For one row with the totals and gaps of an average row of `x`."""
    amounts = {}
    for name, site in point.path.program.observed.items():
        values = observed_values(point.path, x, name)
        if isinstance(site.family, Multinomial):
            amounts[name] = np.array([values.sum() / x.shape[0]])
        else:
            amounts[name] = np.ones(site.size) if issparse(values) else np.mean(~np.isnan(values), axis=0)
    return _expected(point.path, point.params, amounts)


@jit_with(small=ONCE)
def _expected(path: Exponential, params: Params, amounts: dict[str, Array]) -> Natural:
    log_state, parameters = path.parameters(params)
    share, origins, sites = jnp.exp(log_state), path.origins(), {}
    for name, family in path.families.items():
        weight = share[:, None] * amounts[name]
        natural, constant = family.coefficients(parameters[name], origins[name])
        statistics = []
        for mean, eta in zip(family.means(parameters[name], origins[name]), natural, strict=True):
            statistic = mean * weight.reshape(*weight.shape, *[1] * (mean.ndim - 2))
            statistics.append(statistic.sum(0, keepdims=True) if len(eta) < len(statistic) else statistic)
        sites[name] = Coefficients(tuple(statistics), jnp.broadcast_to(weight, constant.shape))
    return Natural(share, sites)


def expected_log_joint(path: General, statistics: Natural, params: Params) -> Array:
    return sum(jax.tree.leaves(jax.tree.map(jnp.vdot, statistics, path.coefficients(params))), jnp.zeros(()))


@jit_with(small=256)
def complete_information(prior: Prior, path: General, statistics: Natural, u: Array) -> Array:
    _, hessian_times = jax.linearize(jax.grad(lambda u: expected_log_joint(path, statistics, prior.constrain(u))), u)
    return -columns_of(hessian_times, len(u))
