"""Independent columns of codes. The parameter is a table of log p, (m, categories)."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from scipy.sparse import csr_array

from ssl_prob.program.families.base import Arrays, Coefficients, Family, HostArrays, Values
from ssl_prob.program.families.kernels import Statistic
from ssl_prob.program.site_density import CATEGORICAL, log_probs
from ssl_prob.runtime.blocks import Matrix
from ssl_prob.runtime.sparse import dense

FEW = 32  # categories; with more, indicators are not written out


class Categorical(Family):
    distributions = CATEGORICAL
    neutral = -1.0  # no category
    has_codes = True

    def parameters(self, distribution: dist.Distribution, shape: tuple[int, ...]) -> Arrays:
        table = log_probs(distribution)
        return (jnp.broadcast_to(table, (*shape, table.shape[-1])).reshape(-1, table.shape[-1]),)

    def statistics(self, values: Values, natural: Arrays) -> tuple[Values, ...]:
        return (jax.nn.one_hot(dense(values).astype(int), natural[0].shape[-1]).reshape(values.shape[0], -1),)

    def log_prob(self, natural: Arrays, values: Values) -> Array:
        (table,) = natural
        codes = dense(values).astype(int)
        if table.shape[-1] <= FEW:
            return super().log_prob(natural, values)
        known = (codes >= 0) & (codes < table.shape[-1])
        found = table.transpose(1, 2, 0)[jnp.arange(codes.shape[1]), jnp.where(known, codes, 0)]
        return jnp.where(known[..., None], found, 0.0).sum(1)

    def coefficients(self, parameters: Arrays, origin: Array) -> Coefficients:
        return Coefficients(parameters, jnp.zeros(parameters[0].shape[:2]))

    def means(self, parameters: Arrays, origin: Array) -> Arrays:
        return (jnp.exp(parameters[0]),)

    def draw(self, rng: np.random.Generator, parameters: HostArrays, like: np.ndarray) -> np.ndarray:
        edges, uniform = np.exp(parameters[0]).cumsum(-1)[:, :-1], rng.random(like.shape)
        return np.column_stack(list(map(np.searchsorted, edges, uniform.T)))

    def standardised(self, parameters: HostArrays, values: Matrix) -> Iterator[Statistic]:
        (table,) = parameters
        roots = np.maximum(np.exp(table / 2), 1e-6)
        if table.shape[1] > FEW:
            yield from map(_of_column, values.T, roots)
            return
        hot = values[..., None] == np.arange(table.shape[1])
        centred = hot / roots - hot.any(2, keepdims=True) * roots
        yield Statistic(centred.reshape(len(values), table.size), np.ones(len(values)), np.zeros(table.size))


def _of_column(values: np.ndarray, root: np.ndarray) -> Statistic:
    known = (values >= 0) & (values < len(root))
    codes = values[known].astype(int)
    hot = csr_array((1 / root[codes], (np.flatnonzero(known), codes)), (len(values), len(root)))
    return Statistic(hot, 1.0 * known, -root)
