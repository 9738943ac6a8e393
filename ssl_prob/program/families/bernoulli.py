"""Independent flags. The parameters are log p and log (1 - p)."""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from ssl_prob.program.families.base import Arrays, Coefficients, Family, HostArrays, flattened
from ssl_prob.program.families.kernels import Statistic, z_scores
from ssl_prob.program.site_density import off_the_kink
from ssl_prob.runtime.blocks import Matrix


class Bernoulli(Family):
    distributions = (dist.BernoulliProbs, dist.BernoulliLogits)
    sparse = True

    def parameters(self, distribution: dist.Distribution, shape: tuple[int, ...]) -> Arrays:
        distribution = off_the_kink(distribution)
        return flattened(shape, distribution.log_prob(1.0), distribution.log_prob(0.0))

    def coefficients(self, parameters: Arrays, origin: Array) -> Coefficients:
        log_one, log_zero = parameters
        return Coefficients((log_one - log_zero,), log_zero)

    def means(self, parameters: Arrays, origin: Array) -> Arrays:
        return (jnp.exp(parameters[0]),)

    def draw(self, rng: np.random.Generator, parameters: HostArrays, like: np.ndarray) -> np.ndarray:
        return rng.random(like.shape) < np.exp(parameters[0])

    def standardised(self, parameters: HostArrays, values: Matrix) -> Iterator[Statistic]:
        log_one, log_zero = parameters
        yield z_scores(values, np.exp(log_one), np.exp(log_one + log_zero))
