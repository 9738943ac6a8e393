"""The joint density of the rows and the effects, in the unconstrained coordinates u of all sites."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_prob.inference.objective import Tilt, row_log_likelihood
from ssl_prob.program.densities.paths import General
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import Prior
from ssl_prob.program.rows import MIN_ROWS, Rows, chunked_x, make_rows
from ssl_prob.runtime.internals.jaxprs import pruned
from ssl_prob.runtime.sparse import bucket

Sites = tuple[str, ...]

CHUNK_NUMBERS = 2**22  # large, since each chunk evaluates the effects of all groups again
COPIES = 32  # enough for the nodes of one effect, or the second derivatives of a few


class Data(NamedTuple):
    path: General
    rows: Rows
    tilt: Tilt


def rows_of(pool: Pool, y: np.ndarray, weight: np.ndarray, copies: int = COPIES) -> Rows:
    """In chunks that leave room for so many `copies` of a row's work."""
    most = max(CHUNK_NUMBERS // (copies * pool.path.row_cost), MIN_ROWS)
    size = min(bucket(max(len(pool), MIN_ROWS), 1 if len(pool) < 4096 else 4), 1 << (most.bit_length() - 1))
    return make_rows(pool.path, chunked_x(pool.path, pool.x, size), y, weight, size)


def log_joints(prior: Prior, path: General, u: Array, chunk: Rows) -> Array:
    """(rows, states)."""
    return pruned(lambda u: path.log_joint(path.coefficients(prior.constrain(u)), chunk.x, chunk.values), u)


def row_terms(prior: Prior, data: Data, u: Array, chunk: Rows) -> Array:
    """(rows,): each row's weighted term of the objective."""
    return chunk.weight * row_log_likelihood(log_joints(prior, data.path, u, chunk), chunk.label, data.tilt)


def log_jacobian(sites: Sites, prior: Prior, u: Array) -> Array:
    params, pieces = prior.constrain(u), prior.split(u)
    bijection = prior.terms(params).bijection
    return sum(
        (bijection[name].log_abs_det_jacobian(pieces[name], params[name]).sum() for name in sites), jnp.zeros(())
    )


def log_prior(sites: Sites, prior: Prior, u: Array) -> Array:
    """A density in u for the `sites`, which are integrated over, and on their own scale for the rest."""
    return pruned(lambda u: prior.log_prob(prior.constrain(u)) + log_jacobian(sites, prior, u), u)


def prior_gradient(sites: Sites, prior: Prior, u: Array) -> Array:
    return jax.grad(log_prior, 2)(sites, prior, u)


def prior_change(sites: Sites, prior: Prior, u: Array, step: Array, points: int) -> Array:
    """log p(u + step) - log p(u), shared out over the coordinates. Independent groups each get their own change.

    The prior gives only its total, so its gradient is integrated along the step. One point is exact for a normal.
    """
    places, weights = np.polynomial.legendre.leggauss(points)
    gradients = jax.vmap(lambda t: prior_gradient(sites, prior, u + t * step))((places + 1) / 2)
    return step * (weights / 2 @ gradients)
