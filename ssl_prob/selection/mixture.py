"""Wide exponential-family programs, such as naive Bayes on words or full covariances.

Each component is taken to have parameters of its own, known as well as if its rows were labeled. Then G A⁻¹ Gᵀ is
the Fisher kernel of its family over its number of rows, and needs no matrix. The few parameters of p(state) keep a
matrix, because unlabeled rows may say nothing about them: the link from shared components to classes is one.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import issparse

from ssl_prob.information.complete import expected_statistics
from ssl_prob.information.curvature import Curvature, columns_of, prior_curvature
from ssl_prob.information.scores import Point
from ssl_prob.program.densities.paths import Exponential, Natural
from ssl_prob.program.draw import observed_values
from ssl_prob.program.families.kernels import Pairing, Slopes
from ssl_prob.program.program import Program
from ssl_prob.program.trace import Params
from ssl_prob.runtime.blocks import Matrix
from ssl_prob.runtime.compiling import ONCE, jit_with
from ssl_prob.selection.factors import Factors
from ssl_prob.selection.probes import inverse, signs, sites_behind


class MixtureKernel(NamedTuple):
    path: Exponential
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
            left, right = (Slopes(self._values(rows.x, name), rows.a) for rows in (first, second))
            counts = self.rows * self.totals.get(name, 1.0)
            for term in family.fisher_kernel(pair, self.parameters[name], left, right, counts):
                kernel += term
        return kernel

    def _values(self, x: Matrix, name: str) -> Matrix:
        values = observed_values(self.path, x, name)
        return values.toarray() if issparse(values) and not self.path.families[name].sparse else values


def kernel(point: Point, path: Exponential, x: Matrix, posterior: np.ndarray, n: float) -> MixtureKernel:
    """`x` is a sample of the `n` rows, and `posterior` their probabilities of each state."""
    prior = point.prior
    h = prior.positions(_state_sites(prior.program))
    probe = signs(1, prior.size)[0]
    probe[h] = 0
    parts = _parts(prior_curvature(point), path, point.u, expected_statistics(point, x), probe)
    log_state, parameters, slopes, precision, prior_rows = jax.device_get(parts)
    # States with equal parameters are one component.
    varying = [p.reshape(len(p), -1) for site in parameters.values() for p in site if len(p) == len(log_state)]
    names = sum((p @ np.linspace(1, 2, p.shape[1]) for p in varying), np.zeros(len(log_state)))
    first = np.isclose(names[:, None], names, rtol=1e-12, atol=0).argmax(1)
    kept, component = np.unique(first, return_inverse=True)
    member = np.eye(len(kept))[component]
    marginal = (posterior - posterior.mean(0)) @ slopes
    counted = [name for name, site in prior.program.observed.items() if site.has_total]
    return MixtureKernel(
        path,
        {name: [p[kept] if len(p) == len(first) else p for p in site] for name, site in parameters.items()},
        member,
        n * np.exp(log_state) @ member + max(np.nan_to_num(prior_rows) / len(kept), 0.1),
        {name: max(float(observed_values(path, x, name).sum()) / x.shape[0], 1e-12) for name in counted},
        slopes @ np.linalg.cholesky(inverse(precision + n / len(marginal) * marginal.T @ marginal)),
    )


@functools.lru_cache(maxsize=128)
def _state_sites(program: Program) -> tuple[str, ...]:
    path = Exponential(program, False, jnp.zeros(program.n_columns))
    return sites_behind(program, lambda params: path.parameters(params)[0])


@jit_with(small=ONCE)
def _parts(curvature: Curvature, path: Exponential, u: Array, statistics: Natural, probe: Array) -> tuple:
    """log p(state), the sites' parameters, the slopes and the prior's precision of the former, and the prior's rows."""
    prior, params, _ = curvature.frame
    sites = _state_sites(prior.program)
    h, chart = u[prior.positions(sites)], functools.partial(prior.moved, params, sites)

    def slope(u: Array) -> Array:
        return jax.jvp(lambda u: path.expected_log_joint(statistics, prior.constrain(u)), (u,), (probe,))[1]

    def own_sites(h: Array) -> Params:
        return {name: value for name, value in chart(h).items() if name in sites}

    return (
        *path.parameters(params),
        jax.jacfwd(lambda h: path.parameters(chart(h))[0])(h),
        columns_of(curvature.times(own_sites, h), len(h)) if len(h) else jnp.zeros((0, 0)),
        -probe @ curvature.times(prior.constrain, u)(probe) / jax.jvp(slope, (u,), (probe,))[1],
    )
