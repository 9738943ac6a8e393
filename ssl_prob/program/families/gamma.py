"""Independent positive columns, with the statistics log z and z - 1 for z = v / origin."""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import digamma, gammaln
from scipy import special

from ssl_prob.program.families.base import Arrays, Coefficients, Family, HostArrays, Values, flattened, row_sums
from ssl_prob.program.families.kernels import Statistic, z_scores
from ssl_prob.runtime.blocks import Matrix
from ssl_prob.runtime.sparse import dense


class Gamma(Family):
    distributions = (dist.Gamma,)
    neutral = 1.0
    positive = True

    def parameters(self, distribution: dist.Distribution, shape: tuple[int, ...]) -> Arrays:
        return flattened(shape, distribution.concentration, distribution.rate)

    def centred(self, values: Array, origin: Array) -> Array:
        return values / _unit(origin)

    def statistics(self, values: Values, natural: Arrays) -> tuple[Values, ...]:
        return jnp.log(dense(values)), dense(values) - 1

    def coefficients(self, parameters: Arrays, origin: Array) -> Coefficients:
        shape, rate = parameters[0], parameters[1] * _unit(origin)
        return Coefficients((shape, -rate), shape * jnp.log(rate) - rate - gammaln(shape))

    def log_base(self, values: Values, member: Array) -> Array:
        return -row_sums(jnp.log(dense(values)), member)

    def means(self, parameters: Arrays, origin: Array) -> Arrays:
        shape, rate = parameters[0], parameters[1] * _unit(origin)
        return digamma(shape) - jnp.log(rate), shape / rate - 1

    def draw(self, rng: np.random.Generator, parameters: HostArrays, like: np.ndarray) -> np.ndarray:
        """At a small shape a draw can round to 0, which has no density."""
        return np.maximum(rng.gamma(parameters[0], 1 / parameters[1], like.shape), 1e-300)

    def standardised(self, parameters: HostArrays, values: Matrix) -> Iterator[Statistic]:
        """g = rate · v, and what of log g it does not explain: Var g = shape, Cov(g, log g) = 1."""
        shape, rate = parameters
        g = values * rate
        yield z_scores(g, shape, shape)
        yield z_scores(np.log(g) - g / shape, special.digamma(shape) - 1, special.polygamma(1, shape) - 1 / shape)

    def n_differing(self, parameters: HostArrays) -> int:
        """A shape that all components share cancels log v from the odds between them."""
        return 2 if np.ptp(parameters[0], 0).any() else 1


def _unit(origin: Array) -> Array:
    return jnp.where(origin > 0, origin, 1.0)
