"""Which effects each row reads, and which the prior ties together, found from a few derivatives.

A program may pick an effect by indexing, by a product with indicators, or after scaling them all. A derivative sees
through each of these, where a search of the traced code for an index would not.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import csr_array

from ssl_prob.errors import ProgramError
from ssl_prob.inference.effects.joint import Sites, log_joints, prior_gradient
from ssl_prob.program.densities.paths import General
from ssl_prob.program.prior import Prior
from ssl_prob.program.rows import Rows
from ssl_prob.runtime.compiling import ONCE, jit_with

MAX_NUMBERS = 2**25  # in the curvature, and in its pieces from all rows; derivatives hold several copies

LinearMap = Callable[[np.ndarray], np.ndarray | Array]  # (3, coordinates of u) -> (3, outputs)


def reads(sites: Sites, prior: Prior, path: General, u: np.ndarray, rows: Rows) -> csr_array:
    """(rows with their padding, effects): true where a row's density depends on the effect, at u or near it."""
    noise = np.random.default_rng(0).normal(size=len(u))
    # The smallest move ends a product with zero, and cannot overflow as the larger might.
    near, far = (_pattern(sites, prior, partial(_row_slopes, prior, path, rows, u + s * noise)) for s in (1e-8, 0.1))
    return near + far


def ties(sites: Sites, prior: Prior, u: np.ndarray) -> csr_array:
    """(effects, effects): true on the diagonal, and where the log prior has a mixed derivative."""
    index, at = prior.positions(sites), u + 0.1 * np.random.default_rng(0).normal(size=len(u))
    found = _pattern(sites, prior, lambda v: np.asarray(_prior_slopes(sites, prior, at, v)[1])[:, index])
    return csr_array(found + found.T + csr_array((np.ones(len(index), bool), np.diag_indices(len(index)))))


def has_normal_prior(sites: Sites, prior: Prior, u: np.ndarray) -> bool:
    """Whether the gradient of the log prior is linear in the effects."""
    index, step = prior.positions(sites), np.zeros((3, len(u)))
    step[:, index] = np.random.default_rng(0).normal(size=len(index))
    (here, slopes), (there, _) = jax.device_get([_prior_slopes(sites, prior, at, step) for at in (u, u + step[0])])
    return bool(np.allclose((there - here)[index], slopes[0, index], rtol=1e-6, atol=0))


def colours(together: csr_array) -> np.ndarray:
    """A colour for each column, so that no row holds two of one colour. Greedy, after Curtis, Powell and Reid."""
    neighbours, found = csr_array(together.T @ together), np.full(together.shape[1], -1)
    for j in range(len(found)):
        taken = set(found[neighbours.indices[neighbours.indptr[j] : neighbours.indptr[j + 1]]].tolist())
        found[j] = min(set(range(len(taken) + 1)) - taken)
    return found


def owners(sites: Sites, prior: Prior) -> np.ndarray:
    """For each effect, the position of its site in `sites`."""
    return np.repeat(np.arange(len(sites)), [len(prior.positions([name])) for name in sites])


def too_large(sites: Sites, why: str) -> ProgramError:
    return ProgramError(
        f"The sites {list(sites)} cannot be integrated out in the memory allowed: {why}. "
        "Use fewer groups or rows, or leave a site out of integrate."
    )


def _pattern(sites: Sites, prior: Prior, times: LinearMap) -> csr_array:
    """Where a linear map of the effects is not zero.

    If an output reads just one of a set of effects, the ratio of two products gives its place, and a third confirms
    it. The set is halved for the outputs that read several.
    """
    index = prior.positions(sites)
    weight, mark = np.random.default_rng(0).uniform(1, 2, (2, len(index)))
    pending: list[tuple[np.ndarray, np.ndarray | bool]] = [(lane, True) for lane in _lanes(sites, prior)]
    outputs, effects, count = [], [], 0
    while pending:
        among, wanted = pending.pop()
        directions = np.zeros((3, prior.size))
        factors = np.stack([np.ones(len(among)), np.arange(len(among)), mark[among]])
        directions[:, index[among]] = weight[among] * factors
        total, placed, marked = np.nan_to_num(np.asarray(times(directions)), posinf=0, neginf=0)
        hit = wanted & (total != 0)
        guess = among[np.rint(placed / np.where(hit, total, np.inf)).clip(0, len(among) - 1).astype(int)]
        alone = hit & (np.isclose(marked, total * mark[guess], rtol=1e-9, atol=0) | (len(among) == 1))
        outputs.append(np.flatnonzero(alone))
        effects.append(guess[alone])
        count += len(outputs[-1])
        if count > MAX_NUMBERS / 4:
            raise too_large(sites, "each effect is tied to too many rows or other effects")
        if (several := hit & ~alone).any():
            pending += [(half, several) for half in np.array_split(among, 2)]
    places = np.concatenate(outputs), np.concatenate(effects)
    return csr_array((np.ones(count, bool), places), (len(total), len(index)))


def _lanes(sites: Sites, prior: Prior) -> list[np.ndarray]:
    """Sets of effects of which a row probably reads one: the lines along each site's longest axis."""
    lanes, start = [], 0
    for shape in (prior.shape_of[name] or (1,) for name in sites):
        effects = start + np.arange(math.prod(shape)).reshape(shape)
        lanes += list(np.moveaxis(effects, np.argmax(shape), -1).reshape(-1, max(shape)))
        start += effects.size
    return lanes


@jit_with(small=ONCE)
def _row_slopes(prior: Prior, path: General, rows: Rows, u: Array, directions: Array) -> Array:
    mixed = np.random.default_rng(0).uniform(1, 2, path.program.n_states)  # so that no two states cancel

    def of_chunk(chunk: Rows) -> Array:
        slopes = jax.vmap(lambda v: jax.jvp(lambda u: log_joints(prior, path, u, chunk), (u,), (v,))[1])(directions)
        return jnp.where(chunk.weight > 0, jnp.where(jnp.isfinite(slopes), slopes, 0.0) @ mixed, 0.0).T

    return jax.lax.map(of_chunk, rows).reshape(-1, len(directions)).T


@jit_with(small=ONCE, static=1)
def _prior_slopes(sites: Sites, prior: Prior, u: Array, directions: Array) -> tuple[Array, Array]:
    """The gradient, and the Hessian times each direction."""
    gradient, times = jax.linearize(lambda u: prior_gradient(sites, prior, u), u)
    return gradient, jax.vmap(times)(directions)
