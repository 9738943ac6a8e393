"""Independent normal columns, with the statistics v and v²."""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from ssl_prob.program.families.base import Arrays, Coefficients, Family, HostArrays, Values, flattened, mapped
from ssl_prob.program.families.kernels import Statistic, elementwise
from ssl_prob.runtime.blocks import Matrix
from ssl_prob.runtime.sparse import Sparse


class Normal(Family):
    distributions = (dist.Normal,)
    sparse = has_location = True

    def parameters(self, distribution: dist.Distribution, shape: tuple[int, ...]) -> Arrays:
        return flattened(shape, distribution.loc, distribution.scale)

    def centred(self, values: Array, origin: Array) -> Array:
        return values - origin

    def statistics(self, values: Values, natural: Arrays) -> tuple[Values, ...]:
        return values, mapped(jnp.square, values)

    def coefficients(self, parameters: Arrays, origin: Array) -> Coefficients:
        loc, scale = parameters[0] - origin, parameters[1]
        constant = -0.5 * (loc / scale) ** 2 - jnp.log(scale) - 0.5 * jnp.log(2 * jnp.pi)
        return Coefficients((loc / scale**2, -0.5 / scale**2), constant)

    def log_prob(self, natural: Arrays, values: Values) -> Array:
        if isinstance(values, Sparse):
            return super().log_prob(natural, values)
        return (natural[0] @ values.T + natural[1] @ jnp.square(values).T).T  # states first, as the E-step reads them

    def means(self, parameters: Arrays, origin: Array) -> Arrays:
        loc, scale = parameters[0] - origin, parameters[1]
        return loc, loc**2 + scale**2

    def draw(self, rng: np.random.Generator, parameters: HostArrays, like: np.ndarray) -> np.ndarray:
        return rng.normal(parameters[0], parameters[1], like.shape)

    def response_nodes(self, distribution: dist.Distribution) -> tuple[Array, Array]:
        """Gauss-Hermite: a squared score is a polynomial of degree 4."""
        mean, variance = distribution.mean.reshape(-1, 1), distribution.variance.reshape(-1, 1)
        nodes = mean + jnp.sqrt(3 * variance) * jnp.array([-1.0, 0.0, 1.0])
        return nodes, jnp.broadcast_to(jnp.array([1, 4, 1]) / 6, nodes.shape)

    def standardised(self, parameters: HostArrays, values: Matrix) -> Iterator[Statistic]:
        yield elementwise(lambda v, loc, scale: (v - loc) / scale, values, *parameters)
        yield elementwise(lambda v, loc, scale: (((v - loc) / scale) ** 2 - 1) / np.sqrt(2), values, *parameters)

    def n_differing(self, parameters: HostArrays) -> int:
        """A scale that all components share cancels from the odds between them."""
        return 2 if np.ptp(parameters[1], 0).any() else 1
