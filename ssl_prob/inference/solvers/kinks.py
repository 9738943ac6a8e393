"""Where a prior's log density has kinks that each lie along one coordinate, as a Laplace prior's do."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints

from ssl_prob.program.prior import Prior
from ssl_prob.program.trace import Params
from ssl_prob.runtime.compiling import ONCE, jit_with
from ssl_prob.runtime.internals.switches import has_switches, switch_values


def prior_kinks(prior: Prior, params: Params) -> np.ndarray:
    """(parameters,): the value of each coordinate of u at which the prior may have a kink, or NaN.

    They are read from the computation, so an `abs` in a factor counts as a Laplace density does. Left out are a kink
    that ties coordinates together, a coordinate's second kink, and those of a site with a constraint.
    """
    kinks = np.full(prior.size, np.nan)
    real = prior.sites_in(constraints.real)
    inputs = [len(prior.statistics) + sorted(prior.program.parameters).index(name) for name in real]
    if not has_switches(prior.graph, inputs, _log_densities(prior)):
        return kinks

    is_real = np.isin(np.arange(prior.size), prior.positions(real))
    noise = np.random.default_rng(0).uniform(1, 2, prior.size)
    directions = np.stack([np.ones(prior.size), np.arange(prior.size), noise])
    values, (slopes, by_position, by_noise) = jax.device_get(_switches(prior, params, is_real, directions))
    # A switch that reads one coordinate j has these derivatives: its slope times 1, j and noise[j].
    with np.errstate(all="ignore"):
        position = np.clip(np.nan_to_num(by_position / slopes), 0, prior.size - 1).round().astype(int)
        location = 0.0 - values / slopes
        alone = np.abs(by_noise / slopes - noise[position]) < 1e-9
    usable = alone & is_real[position] & np.isfinite(location)
    coordinates, first = np.unique(position[usable], return_index=True)
    kinks[coordinates] = location[usable][first]
    return kinks


def _log_densities(prior: Prior) -> slice:
    """They are the first outputs of the prior's graph."""
    return slice(len(prior.program.parameters) + len(prior.program.penalties))


@jit_with(small=ONCE)
def _switches(prior: Prior, params: Params, is_real: Array, directions: Array) -> tuple[Array, Array]:
    """The switches' values where all real sites are zero, and their derivatives along each direction."""

    def at(u: Array) -> Array:
        inputs = [*prior.statistics, *jax.tree.leaves(prior.constrain(u))]
        return switch_values(prior.graph, inputs, _log_densities(prior))

    values, derivative = jax.linearize(at, jnp.where(is_real, 0.0, prior.unconstrain(params)))
    return values, jax.vmap(derivative)(directions)
