"""Exponential families: log p(v | state) is linear in coefficients that do not depend on v.

A family works on one site's values flattened to (rows, m) and on parameters stacked over the
states. Because `log_prob` is linear in the coefficients, its transpose gives the sufficient
statistics, and no family has to spell them out.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import gammaln

from ssl_prob.program.density import CATEGORICAL, MULTINOMIAL, log_probs, off_the_kink
from ssl_prob.runtime.sparse import Sparse

Values = Array | Sparse
Arrays = tuple[Array, ...]


class Coefficients(NamedTuple):
    natural: Arrays  # one array for each sufficient statistic, states first
    constant: Array  # (states, m): minus the log-normaliser, by column so that a gap drops its own


class Family:
    """Independent columns. `origin` is a typical value, subtracted first where that saves digits."""

    sparse = True  # the statistics of a zero are zero
    gaps = True

    def parameters(self, distribution: Any, shape: tuple[int, ...]) -> Arrays:
        """The parameters in one state, for a value of this shape."""
        raise NotImplementedError

    def coefficients(self, parameters: Arrays, origin: Array) -> Coefficients:
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, parameters: Any, like: np.ndarray) -> np.ndarray:
        """Values in one state, shaped as the observed values `like` and with their totals."""
        raise NotImplementedError

    def means(self, parameters: Arrays, origin: Array) -> Arrays:
        """Expected statistics in each state (for a multinomial, per unit of its total)."""
        raise NotImplementedError

    def statistics(self, values: Values, natural: Arrays) -> tuple[Values, ...]:
        return (values,)

    def centred(self, values: Array, origin: Array) -> Array:
        return values

    def log_base(self, values: Values, member: Array) -> Array:
        """The part of the log density that has no parameters, over the columns in `member`."""
        return jnp.zeros(values.shape[0])

    def log_prob(self, natural: Arrays, values: Values) -> Array:
        """(rows, states), without the constant and the base measure."""
        statistics = self.statistics(values, natural)
        terms = [t @ eta.reshape(len(eta), -1).T for t, eta in zip(statistics, natural, strict=True)]
        return sum(terms[1:], terms[0])


def whole(rng: np.random.Generator, totals: np.ndarray) -> np.ndarray:
    """Round fractional totals, such as those of tf-idf, without bias."""
    return np.floor(totals + rng.random(len(totals))).astype(int)


def _flat(shape: tuple[int, ...], *parameters: Any) -> Arrays:
    return tuple(jnp.broadcast_to(jnp.asarray(p, float), shape).reshape(-1) for p in parameters)


def _apply(function: Any, values: Values) -> Values:
    return values.map(function) if isinstance(values, Sparse) else function(values)


def _row_sums(values: Values, member: Array) -> Array:
    return (values @ member[:, None])[:, 0]


class Normal(Family):
    def parameters(self, distribution: Any, shape: tuple[int, ...]) -> Arrays:
        return _flat(shape, distribution.loc, distribution.scale)

    def coefficients(self, parameters: Arrays, origin: Array) -> Coefficients:
        loc, scale = parameters[0] - origin, parameters[1]
        constant = -0.5 * (loc / scale) ** 2 - jnp.log(scale) - 0.5 * jnp.log(2 * jnp.pi)
        return Coefficients((loc / scale**2, -0.5 / scale**2), constant)

    def draw(self, rng: np.random.Generator, parameters: Any, like: np.ndarray) -> np.ndarray:
        return rng.normal(parameters[0], parameters[1], like.shape)

    def means(self, parameters: Arrays, origin: Array) -> Arrays:
        loc, scale = parameters[0] - origin, parameters[1]
        return loc, loc**2 + scale**2

    def statistics(self, values: Values, natural: Arrays) -> tuple[Values, ...]:
        return values, _apply(jnp.square, values)

    def log_prob(self, natural: Arrays, values: Values) -> Array:
        if isinstance(values, Sparse):
            return super().log_prob(natural, values)
        return (natural[0] @ values.T + natural[1] @ jnp.square(values).T).T  # states first, as the E-step reads them

    def centred(self, values: Array, origin: Array) -> Array:
        return values - origin


class MultivariateNormal(Normal):
    """The scale has one entry, not one a state, when the states share it."""

    sparse = False
    gaps = False

    def parameters(self, distribution: Any, shape: tuple[int, ...]) -> Arrays:
        return *_flat(shape, distribution.loc), distribution.scale_tril.reshape(shape[-1], shape[-1])

    def coefficients(self, parameters: Arrays, origin: Array) -> Coefficients:
        loc, tril = parameters[0] - origin, parameters[1]
        whiten = solve_triangular(tril, jnp.broadcast_to(jnp.eye(len(origin)), tril.shape), lower=True)
        white = (whiten @ loc[..., None])[..., 0]
        log_scale = jnp.log(jnp.abs(jnp.diagonal(tril, axis1=1, axis2=2)))
        constant = -0.5 * white**2 - log_scale - 0.5 * jnp.log(2 * jnp.pi)
        return Coefficients(((white[:, None] @ whiten)[:, 0], -0.5 * whiten.mT @ whiten), constant)

    def draw(self, rng: np.random.Generator, parameters: Any, like: np.ndarray) -> np.ndarray:
        return parameters[0] + rng.normal(size=like.shape) @ parameters[1].T

    def means(self, parameters: Arrays, origin: Array) -> Arrays:
        loc, tril = parameters[0] - origin, parameters[1]
        return loc, loc[:, :, None] * loc[:, None, :] + tril @ tril.mT

    def log_prob(self, natural: Arrays, values: Any) -> Array:
        linear, quadratic = natural
        n, m = values.shape
        if n >= 512 and 16 < m <= 4 * len(quadratic):  # enough states to share the cost of writing out x xᵀ
            return values @ linear.T + _by_upper_bands(quadratic, values)
        mapped = values @ quadratic.transpose(1, 0, 2).reshape(m, -1)
        return values @ linear.T + (mapped.reshape(n, -1, m) * values[:, None]).sum(-1)


def _by_upper_bands(quadratic: Array, x: Array) -> Array:
    """xᵀQx for each row and each Q, from four bands of x xᵀ that cover its upper triangle: 5/8 of the products."""
    (n, m), symmetric, terms = x.shape, (quadratic + quadratic.mT) / 2, []
    for start in range(0, m, width := -(-m // 4)):
        band, times = slice(start, start + width), np.where(np.arange(m - start) < width, 1, 2)
        products = (x[:, band, None] * x[:, None, start:]).reshape(n, -1)
        terms.append(products @ (symmetric[:, band, start:] * times).reshape(len(quadratic), -1).T)
    return sum(terms[1:], terms[0])


class Bernoulli(Family):
    def parameters(self, distribution: Any, shape: tuple[int, ...]) -> Arrays:
        distribution = off_the_kink(distribution)
        return _flat(shape, distribution.log_prob(1.0), distribution.log_prob(0.0))

    def coefficients(self, parameters: Arrays, origin: Array) -> Coefficients:
        log_one, log_zero = parameters
        return Coefficients((log_one - log_zero,), log_zero)

    def draw(self, rng: np.random.Generator, parameters: Any, like: np.ndarray) -> np.ndarray:
        return rng.random(like.shape) < np.exp(parameters[0])

    def means(self, parameters: Arrays, origin: Array) -> Arrays:
        return (jnp.exp(parameters[0]),)


class Poisson(Family):
    def parameters(self, distribution: Any, shape: tuple[int, ...]) -> Arrays:
        return _flat(shape, distribution.rate)

    def coefficients(self, parameters: Arrays, origin: Array) -> Coefficients:
        (rate,) = parameters
        return Coefficients((jnp.log(jnp.maximum(rate, jnp.finfo(rate.dtype).tiny)),), -rate)

    def draw(self, rng: np.random.Generator, parameters: Any, like: np.ndarray) -> np.ndarray:
        return rng.poisson(parameters[0], like.shape)

    def means(self, parameters: Arrays, origin: Array) -> Arrays:
        return parameters

    def log_base(self, values: Values, member: Array) -> Array:
        return -_row_sums(_apply(lambda count: gammaln(jnp.abs(count) + 1), values), member)


class Multinomial(Poisson):
    gaps = False

    def parameters(self, distribution: Any, shape: tuple[int, ...]) -> Arrays:
        return _flat(shape, log_probs(distribution))

    def coefficients(self, parameters: Arrays, origin: Array) -> Coefficients:
        return Coefficients(parameters, jnp.zeros((len(parameters[0]), 1)))

    def draw(self, rng: np.random.Generator, parameters: Any, like: np.ndarray) -> np.ndarray:
        probs = np.exp(parameters[0])
        return rng.multinomial(whole(rng, like.sum(1)), probs / probs.sum())

    def means(self, parameters: Arrays, origin: Array) -> Arrays:
        return (jnp.exp(parameters[0]),)

    def log_base(self, values: Values, member: Array) -> Array:
        return gammaln(_row_sums(values, member) + 1) + super().log_base(values, member)


class Categorical(Family):
    sparse = False

    def parameters(self, distribution: Any, shape: tuple[int, ...]) -> Arrays:
        table = log_probs(distribution)
        return (jnp.broadcast_to(table, (*shape, table.shape[-1])).reshape(-1, table.shape[-1]),)

    def coefficients(self, parameters: Arrays, origin: Array) -> Coefficients:
        return Coefficients(parameters, jnp.zeros(parameters[0].shape[:2]))

    def draw(self, rng: np.random.Generator, parameters: Any, like: np.ndarray) -> np.ndarray:
        return (rng.random((*like.shape, 1)) > np.exp(parameters[0]).cumsum(-1)[:, :-1]).sum(-1)

    def means(self, parameters: Arrays, origin: Array) -> Arrays:
        return (jnp.exp(parameters[0]),)

    def centred(self, values: Array, origin: Array) -> Array:
        return values + 1  # a gap is then filled with 0, which is no category

    def statistics(self, values: Any, natural: Arrays) -> tuple[Values, ...]:
        return (jax.nn.one_hot(values.astype(int) - 1, natural[0].shape[-1]).reshape(len(values), -1),)


# By exact type: a subclass may have changed the density.
FAMILIES: dict[type, Family] = {
    dist.Normal: Normal(),
    dist.MultivariateNormal: MultivariateNormal(),
    dist.Poisson: Poisson(),
    **dict.fromkeys((dist.BernoulliProbs, dist.BernoulliLogits), Bernoulli()),
    **dict.fromkeys(MULTINOMIAL, Multinomial()),
    **dict.fromkeys(CATEGORICAL, Categorical()),
}
