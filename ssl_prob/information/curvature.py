"""The prior's precision Λ, which the information and the selection both take from here.

The rule: Λ = Jᵀ P₊ J. P is the negative Hessian of the log prior on each site's own scale, J is the Jacobian of that
scale, and P₊ is P with its negative eigenvalues set to 0, in the units where its diagonal is ±1. So a prior that
curves the wrong way, as a heavy tail does, adds nothing in that direction, and no unit of measurement changes Λ.

`prior_precision` writes Λ out. `prior_curvature` gives the same Λ as an operator, for programs too wide for that.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from scipy.sparse.csgraph import connected_components

from ssl_prob.information.frame import Frame, frame_at
from ssl_prob.information.scores import Point
from ssl_prob.program.prior import Prior
from ssl_prob.program.trace import Params
from ssl_prob.runtime.compiling import ONCE, jit_with

MAX_COUPLED = 512  # coordinates that the operator's P is written out for, to find its negative eigenvalues
LANCZOS_STEPS = 32  # beyond that: enough for a scale over many weights, but not for a scale on each of them

Product = Callable[[np.ndarray], np.ndarray]  # (2, size) -> (2, size)


class Block(NamedTuple):
    """Coordinates that P couples. There P = Σ values · axis axisᵀ."""

    members: np.ndarray
    values: np.ndarray  # the eigenvalues in units where the diagonal is ±1
    axes: np.ndarray  # (values, members)


def prior_precision(point: Point) -> np.ndarray:
    """Λ, (parameters, parameters), in unconstrained coordinates."""
    curvature, jacobian = map(np.array, _matrices(point.prior, point.params, point.u))
    curvature = _finite(curvature)
    alone, blocks = _decomposed(curvature)
    root = [np.sqrt(np.maximum(np.diag(curvature)[alone], 0))[:, None] * jacobian[alone]]
    root += [np.sqrt(np.maximum(values, 0))[:, None] * axes @ jacobian[members] for members, values, axes in blocks]
    stacked = np.concatenate(root)
    return stacked.T @ stacked


class Curvature(NamedTuple):
    """P₊ = kept · P + Σ root rootᵀ, in the coordinates of `Frame.shifted`."""

    frame: Frame
    kept: Params  # false where a coordinate that P couples to no other has negative curvature
    root: Params  # (directions, *shape): what the coupled coordinates lack

    def times(self, chart: Callable[[Array], Params], at: Array) -> Callable[[Array], Array]:
        """v -> Λv, in any coordinates with `chart(at)` at the frame. Sites that the chart leaves out stay fixed."""
        step, push = jax.linearize(lambda v: self.frame.linear(chart(v)), at)
        _, curve = jax.linearize(self.frame.prior_gradient, jax.tree.map(jnp.zeros_like, step))

        def times(v: Array) -> Array:
            e = push(v)
            along = sum(jnp.tensordot(self.root[name], e[name], e[name].ndim) for name in e)
            product = {
                name: self.kept[name] * jnp.nan_to_num(p, posinf=0, neginf=0) + jnp.tensordot(along, self.root[name], 1)
                for name, p in curve(e).items()
            }
            return jax.linear_transpose(push, at)(product)[0]

        return times


def prior_curvature(point: Point) -> Curvature:
    """From a few products with P, since nearly every prior is normal or has independent coordinates."""
    names, rng = sorted(point.params), np.random.default_rng(0)  # the order of `ravel_pytree`
    sizes = [np.size(point.params[name]) for name in names]
    sites = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    probes = rng.uniform(-1, 1, (2, sum(sizes)))
    probes += np.sign(probes)
    axes, products, normal = _probed(point.prior, point.params, probes)

    def times(vectors: np.ndarray) -> np.ndarray:
        return _finite(_probed(point.prior, point.params, vectors)[1])

    kept, root = np.ones(sum(sizes), bool), np.zeros((0, sum(sizes)))
    if not normal:
        first, second = _finite(products) / probes
        typical = np.repeat([np.abs(first[site]).sum() / max(len(site), 1) for site in sites], sizes)
        alone = np.abs(first - second) <= 1e-8 * np.abs(first) + 1e-12 * typical
        kept = ~alone | (first >= 0)
        if 0 < np.sum(~alone) <= MAX_COUPLED:
            root, negative = _written_out(times, np.flatnonzero(~alone), len(kept))
            kept[negative] = False
        elif not alone.all():
            root = _lacking([_by_lanczos(times, probes * ~alone, sites)], len(kept))

    def by_site(flat: np.ndarray) -> Params:
        pieces = zip(names, sites, strict=True)
        return {name: flat[..., site].reshape(flat.shape[:-1] + np.shape(point.params[name])) for name, site in pieces}

    return jax.device_put(Curvature(Frame(point.prior, point.params, axes), by_site(kept), by_site(root)))


def columns_of(linear: Callable[[Array], Array], size: int) -> Array:
    """The matrix of a linear map, built in bounded memory."""
    return jax.lax.map(linear, jnp.eye(size), batch_size=size if size <= 256 else None).T


def _decomposed(curvature: np.ndarray) -> tuple[np.ndarray, list[Block]]:
    """A mask of the coordinates that P couples to no other, and the blocks of the rest."""
    scale = _unit(np.diag(curvature))
    scaled = curvature / scale / scale[:, None]
    _, label = connected_components(np.abs(scaled) > 1e-8, directed=False)
    alone, blocks = np.bincount(label)[label] == 1, []
    for members in (np.flatnonzero(label == b) for b in np.unique(label[~alone])):
        values, vectors = np.linalg.eigh(scaled[np.ix_(members, members)])
        blocks.append(Block(members, values, vectors.T * scale[members]))
    return alone, blocks


def _written_out(times: Product, coupled: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """What P lacks on the `coupled` coordinates, and those of them that prove to be alone and negative."""
    pairs = np.resize(coupled, (-(-len(coupled) // 2), 2, 1))
    curvature = np.concatenate([times(1.0 * (pair == np.arange(size)))[:, coupled] for pair in pairs])[: len(coupled)]
    alone, blocks = _decomposed(curvature)
    root = _lacking([block._replace(members=coupled[block.members]) for block in blocks], size)
    return root, coupled[alone & (np.diag(curvature) < 0)]


def _by_lanczos(times: Product, probes: np.ndarray, sites: list[np.ndarray]) -> Block:
    """The extreme eigenvalues of P on the coordinates that `probes` move."""
    diagonal = np.zeros(probes.shape[1])
    for site in (site[probes[0, site] != 0] for site in sites):
        own = np.zeros_like(probes)
        own[:, site] = probes[:, site]
        # Exact if the entries of a site are independent given the other sites.
        diagonal[site] = np.sqrt(np.mean(np.square(times(own)[:, site] / probes[:, site]), 0))
    members = np.flatnonzero(probes[0])
    scale = _unit(diagonal[members])
    basis = [probes[0, members] / np.linalg.norm(probes[0])]
    images = []
    for _ in range(LANCZOS_STEPS):
        vectors = np.zeros_like(probes)
        vectors[0, members] = basis[-1] / scale
        fresh = times(vectors)[0, members] / scale
        images.append(fresh)
        known = np.array(basis)
        for _ in range(2):  # once leaves rounding errors that grow
            fresh = fresh - known @ fresh @ known
        if np.linalg.norm(fresh) <= 1e-9 * np.linalg.norm(images[-1]):
            break
        basis.append(fresh / np.linalg.norm(fresh))
    known = np.array(basis[: len(images)])
    values, vectors = np.linalg.eigh(known @ np.array(images).T)
    return Block(members, values, vectors.T @ known * scale)


def _lacking(blocks: list[Block], size: int) -> np.ndarray:
    """R, (directions, size), with P + RᵀR = P₊."""

    def rows() -> Iterator[np.ndarray]:
        for members, values, axes in blocks:
            for value, axis in zip(values[values < -1e-12], axes, strict=False):  # the values rise
                yield np.bincount(members, np.sqrt(-value) * axis, size)

    return np.array(list(rows())).reshape(-1, size)


def _unit(diagonal: np.ndarray) -> np.ndarray:
    return np.where(diagonal == 0, 1.0, np.sqrt(np.abs(diagonal)))


def _finite(curvature: Array | np.ndarray) -> np.ndarray:
    """At the very edge of a support the curvature is infinite, and counts as none."""
    return np.nan_to_num(curvature, posinf=0.0, neginf=0.0)


def _flat_gradient(frame: Frame) -> tuple[Callable[[Array], Array], Array]:
    flat, unflatten = ravel_pytree(frame.params)
    return lambda e: ravel_pytree(frame.prior_gradient(unflatten(e)))[0], jnp.zeros_like(flat)


@jit_with(small=2**13)
def _matrices(prior: Prior, params: Params, u: Array) -> tuple[Array, Array]:
    """P and J."""
    frame = frame_at(prior, params)
    gradient, zero = _flat_gradient(frame)
    _, jacobian_times = jax.linearize(lambda u: ravel_pytree(frame.linear(prior.constrain(u)))[0], u)
    return columns_of(jax.linearize(gradient, zero)[1], len(zero)), columns_of(jacobian_times, len(u))


@jit_with(small=ONCE)
def _probed(prior: Prior, params: Params, vectors: Array) -> tuple[Params, Array, Array]:
    """The frame's axes, P times each vector, and whether the prior is normal, so that P has nothing negative."""
    frame = frame_at(prior, params)
    gradient, zero = _flat_gradient(frame)
    here, times = jax.linearize(gradient, zero)
    products = jax.vmap(times)(vectors)
    misfit = jnp.abs(gradient(vectors[0]) - here - products[0])
    return frame.axes, products, jnp.all(misfit <= 1e-6 * jnp.abs(products[0]))
