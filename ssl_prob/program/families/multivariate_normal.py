"""Correlated normal columns, with the statistics v and v vᵀ."""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.linalg import solve_triangular
from scipy import linalg

from ssl_prob.program.families.base import Arrays, Coefficients, Family, HostArrays, Values, flattened
from ssl_prob.program.families.kernels import Pairing, Slopes, Statistic
from ssl_prob.runtime.blocks import Matrix
from ssl_prob.runtime.sparse import dense


class MultivariateNormal(Family):
    """The scale has one entry, not one a state, when the states share it."""

    distributions = (dist.MultivariateNormal,)
    correlated = has_location = True
    gaps = False

    def parameters(self, distribution: dist.Distribution, shape: tuple[int, ...]) -> Arrays:
        return *flattened(shape, distribution.loc), distribution.scale_tril.reshape(shape[-1], shape[-1])

    def scale(self, distribution: dist.Distribution) -> Arrays:
        return (distribution.scale_tril,)

    def with_shared_scale(self, parameters: Arrays) -> Arrays:
        return parameters[0], parameters[1][:1]

    def centred(self, values: Array, origin: Array) -> Array:
        return values - origin

    def coefficients(self, parameters: Arrays, origin: Array) -> Coefficients:
        loc, tril = parameters[0] - origin, parameters[1]
        whiten = solve_triangular(tril, jnp.broadcast_to(jnp.eye(len(origin)), tril.shape), lower=True)
        white = (whiten @ loc[..., None])[..., 0]
        log_scale = jnp.log(jnp.abs(jnp.diagonal(tril, axis1=1, axis2=2)))
        constant = -0.5 * white**2 - log_scale - 0.5 * jnp.log(2 * jnp.pi)
        return Coefficients(((white[:, None] @ whiten)[:, 0], -0.5 * whiten.mT @ whiten), constant)

    def log_prob(self, natural: Arrays, values: Values) -> Array:
        linear, quadratic = natural
        x = dense(values)
        n, m = x.shape
        # Enough states to share the cost of writing out x xᵀ. Under `jax.export` n may be a symbol.
        if isinstance(n, int) and n >= 512 and 16 < m <= 4 * len(quadratic):
            return x @ linear.T + _by_upper_bands(quadratic, x)
        images = x @ quadratic.transpose(1, 0, 2).reshape(m, -1)
        return x @ linear.T + (images.reshape(n, len(quadratic), m) * x[:, None]).sum(-1)

    def means(self, parameters: Arrays, origin: Array) -> Arrays:
        loc, tril = parameters[0] - origin, parameters[1]
        return loc, loc[:, :, None] * loc[:, None, :] + tril @ tril.mT

    def draw(self, rng: np.random.Generator, parameters: HostArrays, like: np.ndarray) -> np.ndarray:
        return parameters[0] + rng.normal(size=like.shape) @ parameters[1].T

    def standardised(self, parameters: HostArrays, values: Matrix) -> Iterator[Statistic]:
        """z and (z zᵀ - I) / √2. `fisher_kernel` gets their inner products without writing them out."""
        z = _whitened(values, *parameters)
        for statistic in z, (z[:, :, None] * z[:, None] - np.eye(z.shape[1])).reshape(len(z), -1) / np.sqrt(2):
            yield Statistic(statistic, np.ones(len(z)), np.zeros(statistic.shape[1]))

    def fisher_kernel(
        self, pair: Pairing, parameters: HostArrays, first: Slopes, second: Slopes, rows: np.ndarray
    ) -> Iterator[np.ndarray]:
        loc, tril = parameters
        if len(tril) == 1:
            yield _tied_kernel(pair, first, second, loc, tril[0], rows)
            return
        for k, n in enumerate(rows):
            term = pair.directions(first.a[..., k, None] / n, second.a[..., k, None])
            term *= _products(pair, _whitened(first.values, loc[k], tril[k]), _whitened(second.values, loc[k], tril[k]))
            yield term


def _by_upper_bands(quadratic: Array, x: Array) -> Array:
    """xᵀQx for each row and each Q, from four bands of x xᵀ that cover its upper triangle: 5/8 of the products."""
    n, m = x.shape
    symmetric = (quadratic + quadratic.mT) / 2
    terms = []
    width = -(-m // 4)
    for start in range(0, m, width):
        band, times = slice(start, start + width), np.where(np.arange(m - start) < width, 1, 2)
        products = (x[:, band, None] * x[:, None, start:]).reshape(n, -1)
        terms.append(products @ (symmetric[:, band, start:] * times).reshape(len(quadratic), -1).T)
    return sum(terms[1:], terms[0])


def _whitened(values: np.ndarray, loc: np.ndarray, tril: np.ndarray) -> np.ndarray:
    return linalg.solve_triangular(tril, np.nan_to_num(values - loc).T, lower=True).T


def _products(pair: Pairing, z: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Of the statistics z and (z zᵀ - I) / √2."""
    d, dot = z.shape[1], pair.rows(z, w)
    lengths = pair.rows(np.c_[np.square(z).sum(1) - d, np.ones(len(z))], np.c_[np.ones(len(w)), np.square(w).sum(1)])
    return dot + (dot * dot - lengths) / 2


def _tied_kernel(
    pair: Pairing, first: Slopes, second: Slopes, loc: np.ndarray, tril: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """With Σ a = 0, the score of mean k is a_k (z - μ_k) and that of the covariance ½ (Σ a μ μᵀ - z mᵀ - m zᵀ)."""
    z, w, mu = (_whitened(v, loc.mean(0), tril) for v in (first.values, second.values, loc))
    a = first.a
    b = second.a
    gram = mu @ mu.T
    dot = pair.rows(z, w)
    m, along_z = (a @ mu, (z @ mu.T)[:, None])
    n, along_w = (b @ mu, (w @ mu.T)[:, None])
    crossed = pair.directions(m, w[:, None]) * pair.directions(z[:, None], n)
    one = a / rows * (gram.diagonal() - along_z) + (a @ gram**2 / 2 - along_z * (a @ gram)) / rows.sum()
    other = b / rows * along_w + along_w * (b @ gram) / rows.sum()
    low_rank = pair.directions(np.concatenate([one, -a], 2), np.concatenate([b, other], 2))
    return dot * pair.directions(a / rows + a @ gram / rows.sum(), b) + crossed / rows.sum() + low_rank
