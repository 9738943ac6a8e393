"""Wide exponential-family programs, such as naive Bayes on words or full covariances.

Each component is taken to have parameters of its own, known as well as if its rows were labeled. Then G A⁻¹ Gᵀ is
the Fisher kernel of its family over its number of rows, and needs no matrix. The few parameters of p(state) keep a
matrix, because unlabeled rows may say nothing about them: the link from shared components to classes is one.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.linalg import solve_triangular
from scipy.sparse import csr_array, issparse

from ssl_prob.information.complete import expected_statistics
from ssl_prob.information.curvature import columns_of
from ssl_prob.information.scores import Point
from ssl_prob.program import families
from ssl_prob.program.draw import observed_values
from ssl_prob.program.paths import Exponential, Natural
from ssl_prob.program.prior import Prior
from ssl_prob.program.program import Program
from ssl_prob.program.trace import Params
from ssl_prob.runtime.blocks import Matrix
from ssl_prob.runtime.compiling import ONCE, jit_with
from ssl_prob.selection.curvature import inverse, negative_hessian, signs, sites_behind
from ssl_prob.selection.dual import Pairing
from ssl_prob.selection.factors import Factors


class Statistic(NamedTuple):
    """values + amount ⊗ offset, which has mean 0 and covariance I in one component. Sparse values stay sparse."""

    values: Matrix
    amount: np.ndarray  # (rows,)
    offset: np.ndarray  # (columns,)


class MixtureKernel(NamedTuple):
    path: Any
    parameters: dict[str, list[np.ndarray]]  # of each site, components first
    member: np.ndarray  # (states, components)
    rows: np.ndarray  # behind each component, the prior's included
    totals: dict[str, float]  # of an average row
    slopes: np.ndarray  # of log p(state), in coordinates where its parameters have covariance I

    def factors(self, point: Point, x: Matrix, directions: np.ndarray, responses: np.ndarray) -> Factors:
        return Factors(x, directions @ self.member, directions @ self.slopes)

    def between(self, pair: Pairing, first: Factors, second: Factors) -> np.ndarray:
        kernel = pair.directions(first.e, second.e)
        for name, family in self.path.families.items():
            parameters, values = self.parameters[name], [self._values(rows.x, name) for rows in (first, second)]
            correlated = isinstance(family, families.MultivariateNormal)
            tied = correlated and len(parameters[1]) == 1
            if tied:
                kernel += _tied(pair, values, (first.a, second.a), parameters[0], parameters[1][0], self.rows)
            for k in range(0 if tied else len(self.rows)):
                own = [p[k] for p in parameters]
                if correlated:
                    products: Any = _correlated(pair, *(_whitened(v, *own) for v in values))
                else:
                    # A scale that all components share cancels from the odds between them.
                    count = 1 if isinstance(family, families.Normal) and not np.ptp(parameters[1], 0).any() else 2
                    both = zip(range(count), *(_statistics(family, own, v) for v in values), strict=False)
                    products = sum(_products(pair, s, t) for _, s, t in both) / self.totals.get(name, 1.0)
                term = pair.directions(first.a[..., k, None] / self.rows[k], second.a[..., k, None])
                term *= products
                kernel += term
        return kernel

    def _values(self, x: Matrix, name: str) -> Matrix:
        values = observed_values(self.path, x, name)
        return values.toarray() if issparse(values) and not self.path.families[name].sparse else values


def _statistics(family: Any, parameters: list[np.ndarray], values: Matrix) -> Iterator[Statistic]:
    """The sufficient statistics of independent columns."""
    first, ones = parameters[0], np.ones(values.shape[0])

    def elementwise(function: Callable[..., np.ndarray], *by_column: np.ndarray) -> Statistic:
        if not issparse(values):
            return Statistic(np.nan_to_num(function(values, *by_column)), ones, 0 * first)
        at_zero = function(0.0, *by_column)
        data = function(values.data, *(p[values.indices] for p in by_column)) - at_zero[values.indices]
        return Statistic(csr_array((data, values.indices, values.indptr), values.shape), ones, at_zero)

    def standardised(mean: np.ndarray, variance: np.ndarray) -> Statistic:
        return elementwise(lambda v, mean, sd: (v - mean) / sd, mean, np.sqrt(np.maximum(variance, 1e-12)))

    if isinstance(family, families.Normal):
        yield elementwise(lambda v, loc, scale: (v - loc) / scale, *parameters)
        yield elementwise(lambda v, loc, scale: (((v - loc) / scale) ** 2 - 1) / np.sqrt(2), *parameters)
    elif isinstance(family, families.Bernoulli):
        yield standardised(np.exp(first), np.exp(first + parameters[1]))
    elif isinstance(family, families.Multinomial):
        yield Statistic(standardised(0 * first, np.exp(first)).values, values.sum(1), -np.exp(first / 2))
    elif isinstance(family, families.Poisson):
        yield standardised(first, first)
    else:
        hot, root = values[..., None] == np.arange(first.shape[1]), np.maximum(np.exp(first / 2), 1e-6)
        centred = hot / root - hot.any(2, keepdims=True) * root
        yield Statistic(centred.reshape(len(ones), first.size), ones, np.zeros(first.size))


def _products(pair: Pairing, s: Statistic, t: Statistic) -> np.ndarray:
    products = pair.rows(s.values, t.values)
    if s.offset.any():
        left = np.c_[s.values @ s.offset + s.amount * (s.offset @ s.offset), s.amount]
        products += pair.rows(left, np.c_[t.amount, t.values @ s.offset])
    return products


def _whitened(values: np.ndarray, loc: Any, tril: np.ndarray) -> np.ndarray:
    return solve_triangular(tril, np.nan_to_num(values - loc).T, lower=True).T


def _correlated(pair: Pairing, z: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Of the statistics z and (z zᵀ - I) / √2."""
    d, dot = z.shape[1], pair.rows(z, w)
    lengths = pair.rows(np.c_[np.square(z).sum(1) - d, np.ones(len(z))], np.c_[np.ones(len(w)), np.square(w).sum(1)])
    return dot + (dot * dot - lengths) / 2


def _tied(pair: Pairing, values: list, slopes: tuple, loc: np.ndarray, tril: np.ndarray, rows: np.ndarray) -> Any:
    """With Σ a = 0, the score of mean k is a_k (z - μ_k) and that of the covariance ½ (Σ a μ μᵀ - z mᵀ - m zᵀ)."""
    (z, w), (a, b) = (_whitened(v, loc.mean(0), tril) for v in values), slopes
    mu = _whitened(loc, loc.mean(0), tril)
    gram, dot = mu @ mu.T, pair.rows(z, w)
    (m, along_z), (n, along_w) = ((a @ mu, (z @ mu.T)[:, None]), (b @ mu, (w @ mu.T)[:, None]))
    crossed = pair.directions(m, w[:, None]) * pair.directions(z[:, None], n)
    one = a / rows * (gram.diagonal() - along_z) + (a @ gram**2 / 2 - along_z * (a @ gram)) / rows.sum()
    other = b / rows * along_w + along_w * (b @ gram) / rows.sum()
    low_rank = pair.directions(np.concatenate([one, -a], 2), np.concatenate([b, other], 2))
    return dot * pair.directions(a / rows + a @ gram / rows.sum(), b) + crossed / rows.sum() + low_rank


def kernel(point: Point, x: Matrix, posterior: np.ndarray, n: float) -> MixtureKernel:
    """`x` is a sample of the `n` rows, and `posterior` their probabilities of each state."""
    prior, path = point.prior, point.path
    h = prior.positions(_state_sites(prior.program))
    probe = signs(1, prior.size)[0]
    probe[h] = 0
    parts = _parts(prior, path, point.params, point.u, expected_statistics(point, x), probe)
    log_state, parameters, slopes, precision, prior_rows = jax.device_get(parts)
    # States with equal parameters are one component.
    varying = [p.reshape(len(p), -1) for site in parameters.values() for p in site if len(p) == len(log_state)]
    names: Any = sum(p @ np.linspace(1, 2, p.shape[1]) for p in varying)
    first = np.isclose(names[:, None], names, rtol=1e-12, atol=0).argmax(1)
    kept, component = np.unique(first, return_inverse=True)
    member, marginal = np.eye(len(kept))[component], (posterior - posterior.mean(0)) @ slopes
    multinomial = [name for name, site in prior.program.observed.items() if type(site.family) is families.Multinomial]
    return MixtureKernel(
        path,
        {name: [p[kept] if len(p) == len(first) else p for p in site] for name, site in parameters.items()},
        member,
        n * np.exp(log_state) @ member + max(np.nan_to_num(prior_rows) / len(kept), 0.1),
        {name: max(float(observed_values(path, x, name).sum()) / x.shape[0], 1e-12) for name in multinomial},
        slopes @ np.linalg.cholesky(inverse(precision + n / len(marginal) * marginal.T @ marginal)),
    )


@functools.lru_cache(maxsize=128)
def _state_sites(program: Program) -> tuple[str, ...]:
    path = Exponential(program, False, jnp.zeros(program.n_columns))
    return sites_behind(program, lambda params: path.parameters(params)[0])


@jit_with(small=ONCE)
def _parts(prior: Prior, path: Exponential, params: Params, u: Array, statistics: Natural, probe: Array) -> tuple:
    sites = _state_sites(prior.program)
    h, chart = u[prior.positions(sites)], functools.partial(prior.moved, params, sites)

    def of_sites(params: Params) -> Array:
        return sum((prior.terms(params).log_prob[name] for name in sites), jnp.zeros(()))

    def bend(function: Callable[[Any], Array], at: Any, along: Any) -> Array:
        return jax.jvp(lambda at: jax.jvp(function, (at,), (along,))[1], (at,), (along,))[1]

    step = jax.jvp(prior.constrain, (u,), (probe,))[1]
    of_row = bend(lambda u: path.expected_log_joint(statistics, prior.constrain(u)), u, probe)
    return (
        *path.parameters(params),
        jax.jacfwd(lambda h: path.parameters(chart(h))[0])(h),
        columns_of(negative_hessian(of_sites, chart, h), len(h)) if len(h) else jnp.zeros((0, 0)),
        bend(prior.log_prob, params, step) / of_row,  # how many rows the prior is worth
    )
