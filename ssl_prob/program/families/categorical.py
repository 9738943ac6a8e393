"""Independent columns of codes. The parameter is a table of log p, (m, categories)."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from ssl_prob.program.density import CATEGORICAL, log_probs
from ssl_prob.program.families.base import Arrays, Coefficients, Family, HostArrays, Values
from ssl_prob.program.families.kernels import Statistic
from ssl_prob.runtime.blocks import Matrix
from ssl_prob.runtime.sparse import dense


class Categorical(Family):
    distributions = CATEGORICAL
    neutral = -1.0  # no category
    has_codes = True

    def parameters(self, distribution: dist.Distribution, shape: tuple[int, ...]) -> Arrays:
        table = log_probs(distribution)
        return (jnp.broadcast_to(table, (*shape, table.shape[-1])).reshape(-1, table.shape[-1]),)

    def statistics(self, values: Values, natural: Arrays) -> tuple[Values, ...]:
        return (jax.nn.one_hot(dense(values).astype(int), natural[0].shape[-1]).reshape(values.shape[0], -1),)

    def coefficients(self, parameters: Arrays, origin: Array) -> Coefficients:
        return Coefficients(parameters, jnp.zeros(parameters[0].shape[:2]))

    def means(self, parameters: Arrays, origin: Array) -> Arrays:
        return (jnp.exp(parameters[0]),)

    def draw(self, rng: np.random.Generator, parameters: HostArrays, like: np.ndarray) -> np.ndarray:
        return (rng.random((*like.shape, 1)) > np.exp(parameters[0]).cumsum(-1)[:, :-1]).sum(-1)

    def standardised(self, parameters: HostArrays, values: Matrix) -> Iterator[Statistic]:
        (table,) = parameters
        hot, root = values[..., None] == np.arange(table.shape[1]), np.maximum(np.exp(table / 2), 1e-6)
        centred = hot / root - hot.any(2, keepdims=True) * root
        yield Statistic(centred.reshape(len(values), table.size), np.ones(len(values)), np.zeros(table.size))
