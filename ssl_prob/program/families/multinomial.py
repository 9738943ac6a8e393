"""Counts given their total, such as the words of a document. The parameter is log p."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln
from scipy import special
from scipy.sparse import csr_array

from ssl_prob.program.families.base import Arrays, Coefficients, Family, HostArrays, Values, flattened, row_sums
from ssl_prob.program.families.kernels import Statistic, z_scores
from ssl_prob.program.families.poisson import log_factorials
from ssl_prob.program.site_density import MULTINOMIAL, log_probs
from ssl_prob.runtime.blocks import Matrix


class Multinomial(Family):
    distributions = MULTINOMIAL
    sparse = has_total = True
    gaps = False

    def parameters(self, distribution: dist.Distribution, shape: tuple[int, ...]) -> Arrays:
        return flattened(shape, log_probs(distribution))

    def coefficients(self, parameters: Arrays, origin: Array) -> Coefficients:
        return Coefficients(parameters, jnp.zeros((len(parameters[0]), 1)))

    def log_base(self, values: Values, member: Array) -> Array:
        return gammaln(row_sums(values, member) + 1) - log_factorials(values, member)

    def means(self, parameters: Arrays, origin: Array) -> Arrays:
        return (jnp.exp(parameters[0]),)

    def draw(self, rng: np.random.Generator, parameters: HostArrays, like: np.ndarray) -> np.ndarray:
        probs = np.exp(parameters[0])
        return rng.multinomial(_rounded(rng, like.sum(1)), probs / probs.sum())

    def draw_sparse(
        self, rng: np.random.Generator, parameters: HostArrays, shares: np.ndarray, like: csr_array
    ) -> csr_array:
        """Word by word, so that the cost follows the length of the documents and not the vocabulary."""
        (log_p,) = parameters
        lengths = _rounded(rng, like.sum(1))
        state = rng.choice(len(shares), len(lengths), p=shares)
        row = np.repeat(np.arange(len(lengths)), lengths)
        word, owner = np.zeros(len(row), int), state[row]
        for s in np.unique(owner):
            word[owner == s] = rng.choice(log_p.shape[1], np.sum(owner == s), p=special.softmax(log_p[s]))
        return csr_array((np.ones(len(row)), (row, word)), like.shape)

    def sample(self, distribution: dist.Distribution, like: Array, key: Array) -> Array:
        return jax.random.multinomial(key, like.sum(-1).round(), jnp.broadcast_to(distribution.probs, like.shape))

    def standardised(self, parameters: HostArrays, values: Matrix) -> Iterator[Statistic]:
        (log_p,) = parameters
        yield Statistic(z_scores(values, 0 * log_p, np.exp(log_p)).values, values.sum(1), -np.exp(log_p / 2))


def _rounded(rng: np.random.Generator, totals: np.ndarray) -> np.ndarray:
    """Round fractional totals, such as those of tf-idf, without bias."""
    return np.floor(totals + rng.random(len(totals))).astype(int)
