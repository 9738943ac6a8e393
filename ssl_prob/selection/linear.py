"""Linear predictors η = x W(α): a label's information is x ⊗ a in W, and a few slopes in the sites after it."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import issparse

from ssl_prob.features.transforms import scale_columns
from ssl_prob.inference.solvers.map import coordinates
from ssl_prob.information.curvature import columns_of, prior_curvature
from ssl_prob.information.scores import Point
from ssl_prob.program.densities.paths import predictors_of
from ssl_prob.program.families.kernels import Pairing
from ssl_prob.program.pool import coefficients
from ssl_prob.program.prior import Prior
from ssl_prob.program.program import Program
from ssl_prob.program.trace import LABEL, Params
from ssl_prob.runtime.blocks import Matrix
from ssl_prob.runtime.compiling import ONCE, jit_with
from ssl_prob.selection.factors import Factors
from ssl_prob.selection.probes import from_probes, inverse, prior_times, signs, sites_behind

CHUNK = 2048  # directions
MAX_COUPLING = 2**25  # numbers in the prior's covariance between W and the head


class Layout(NamedTuple):
    predictors: int
    head: tuple[str, ...]  # the sites that act after the product, such as an intercept
    shared: bool  # one of them is also in W


@functools.lru_cache(maxsize=128)
def layout(program: Program) -> Layout:
    cut = predictors_of(program)
    predictors = jax.eval_shape(cut.weights, program.zeros()).shape[1]
    head = sites_behind(program, lambda params: cut.head(params, jnp.zeros(predictors), _values(program, 0.0)))
    return Layout(predictors, head, bool(set(head) & set(sites_behind(program, cut.weights))))


def factors(point: Point, x: Matrix, directions: np.ndarray, responses: np.ndarray) -> Factors:
    (n, r, states), prior = directions.shape, point.prior
    x = x if issparse(x) else np.asarray(x, float)
    predictors, head, _ = layout(prior.program)
    params, weights = coefficients(point.path, point.params)
    flat = [np.repeat(x @ np.asarray(weights), r, axis=0), directions.reshape(-1, states), responses.ravel()]
    h = point.u[prior.positions(head)]
    slopes: np.ndarray = np.empty((n * r, predictors + len(h)))
    for start in range(0, n * r, CHUNK):
        rows = np.arange(start, min(start + CHUNK, n * r))
        padded = (part[np.resize(rows, CHUNK)] for part in flat)
        slopes[rows] = np.asarray(_slopes(prior, params, h, *padded))[: len(rows)]
    slopes = slopes.reshape(n, r, predictors + len(h))
    if prior.program.regression and r > slopes.shape[2]:  # many draws of y span few directions
        slopes = np.asarray(np.linalg.qr(slopes, mode="r"))
    return Factors(x, slopes[..., :predictors], slopes[..., predictors:])


def _values(program: Program, response: float | Array) -> dict[str, Array]:
    return {LABEL: jnp.full(1, response)} if program.regression else {}


@jit_with(small=0)
def _slopes(prior: Prior, params: Params, h: Array, eta: Array, directions: Array, responses: Array) -> Array:
    program = prior.program
    cut = predictors_of(program)

    def along(eta: Array, h: Array, direction: Array, response: Array) -> Array:
        return direction @ cut.head(prior.moved(params, layout(program).head, h), eta, _values(program, response))

    return jnp.hstack(jax.vmap(jax.grad(along, (0, 1)), (0, None, 0, 0))(eta, h, directions, responses))


@jit_with(small=ONCE)
def jacobian(prior: Prior, u: Array) -> Array:
    """Of W and the head's coordinates."""
    head = prior.positions(layout(prior.program).head)
    return columns_of(jax.linearize(lambda u: jnp.append(_weights(prior, u), u[head]), u)[1], len(u))


def _weights(prior: Prior, u: Array) -> Array:
    cut = predictors_of(prior.program)
    return cut.weights(prior.constrain(u))


@jit_with(small=0)
def _pushed(prior: Prior, u: Array, vectors: Array) -> Array:
    return jax.lax.map(jax.linearize(functools.partial(_weights, prior), u)[1], vectors)


class LinearKernel(NamedTuple):
    """The prior's covariance: entries of W are independent, and the head may depend on them."""

    variance: np.ndarray  # of W: (columns, predictors), or (columns, 1) if the predictors are alike
    coupling: np.ndarray | None  # between W and the head: (columns, predictors, head)
    head: np.ndarray

    def between(self, pair: Pairing, first: Factors, second: Factors) -> np.ndarray:
        left, right = first.e @ self.head, second.e
        if self.coupling is not None:
            left = np.concatenate([left + _with_head(first, self.coupling), first.e], axis=2)
            right = np.concatenate([right, _with_head(second, self.coupling)], axis=2)
        kernel = pair.directions(left, right)
        for s, variance in enumerate(self.variance.T):
            outputs = slice(None) if self.variance.shape[1] == 1 else slice(s, s + 1)
            term = pair.directions(first.a[..., outputs], second.a[..., outputs])
            term *= pair.rows(scale_columns(first.x, variance), second.x)
            kernel += term
        return kernel


def _with_head(rows: Factors, coupling: np.ndarray) -> np.ndarray:
    return rows.a @ (rows.x @ coupling.reshape(len(coupling), -1)).reshape(len(rows.a), *coupling.shape[1:])


def kernel(point: Point) -> tuple[LinearKernel, bool]:
    """And whether it is exact, which it is if the prior has that form."""
    prior, u = point.prior, point.u
    _, sites, shared = layout(prior.program)
    head = prior.positions(sites)
    coupled = len(head) * len(u) <= MAX_COUPLING
    apart = head if coupled else head[:0]
    probes = signs(4, len(u))
    probes[:, apart] = 0
    axes = np.zeros((len(apart), len(u)))
    axes[np.arange(len(apart)), apart] = 1
    both = np.vstack([probes, axes])
    products, rows = np.split(np.asarray(prior_times(prior_curvature(point), u, both)), [len(probes)])
    # Given the other coordinates v, the head has the covariance `own` and the mean -`pull` v.
    own = inverse(rows[:, apart])
    pull = own @ rows
    pull[:, apart] = 0
    precision, diagonal = from_probes(probes * (products - probes @ rows.T @ pull))
    flat = precision == 0
    flat[apart] = False
    if flat.any():  # a Laplace prior, or a heavy tail, has no curvature, but it has a spread
        precision[flat] = np.asarray(coordinates(prior, point.params)[1])[flat] ** -2.0
    precision[apart] = np.inf
    pushed = np.asarray(_pushed(prior, u, np.vstack([probes / np.sqrt(precision), -pull / precision])))
    spread, independent = from_probes(np.abs(pushed[: len(probes)]))
    found = LinearKernel(
        np.square(spread[:, :1] if np.allclose(spread, spread[:, :1], atol=0) else spread),
        np.ascontiguousarray(np.moveaxis(pushed[len(probes) :], 0, 2)) if pull.any() else None,
        own + pull / precision @ pull.T if coupled else np.diag(1 / precision[head]),
    )
    return found, diagonal and independent and coupled and not shared and not flat.any()
