"""Independent counts."""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln

from ssl_prob.program.families.base import Arrays, Coefficients, Family, HostArrays, Values, flattened, mapped, row_sums
from ssl_prob.program.families.kernels import Statistic, z_scores
from ssl_prob.runtime.blocks import Matrix


class Poisson(Family):
    distributions = (dist.Poisson,)
    sparse = True

    def parameters(self, distribution: dist.Distribution, shape: tuple[int, ...]) -> Arrays:
        return flattened(shape, distribution.rate)

    def coefficients(self, parameters: Arrays, origin: Array) -> Coefficients:
        (rate,) = parameters
        return Coefficients((jnp.log(jnp.maximum(rate, jnp.finfo(rate.dtype).tiny)),), -rate)

    def log_base(self, values: Values, member: Array) -> Array:
        return -log_factorials(values, member)

    def means(self, parameters: Arrays, origin: Array) -> Arrays:
        return parameters

    def draw(self, rng: np.random.Generator, parameters: HostArrays, like: np.ndarray) -> np.ndarray:
        return rng.poisson(parameters[0], like.shape)

    def response_nodes(self, distribution: dist.Distribution) -> tuple[Array, Array]:
        """The score is linear in y, and 0 and rate + 1 match its mean and variance without going negative."""
        rate = distribution.mean.reshape(-1, 1)
        return jnp.hstack([0 * rate, rate + 1]), jnp.hstack([jnp.ones_like(rate), rate]) / (rate + 1)

    def standardised(self, parameters: HostArrays, values: Matrix) -> Iterator[Statistic]:
        yield z_scores(values, parameters[0], parameters[0])


def log_factorials(counts: Values, member: Array) -> Array:
    """Σ log count! over the columns in `member`. The other columns of a sparse x may be negative."""
    return row_sums(mapped(lambda count: gammaln(jnp.abs(count) + 1), counts), member)
