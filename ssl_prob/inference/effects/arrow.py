"""A curvature in arrow form, H = [[D, C], [Cᵀ, S]], where D is block diagonal and S is small.

Independent groups, random slopes and nested groups are all in D. Of crossed factors, the smaller ones are in S.
H is held as one matrix: a row for each slot of each block, then one for each shared effect, then one that collects
whatever belongs nowhere. Its columns are the slots of that row's own block, and then the shared effects.
"""

import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from ssl_prob.runtime.sparse import bucket

MOST_SHARED_SITES = 3


class Arrow(NamedTuple):
    row: np.ndarray  # (effects + 1,): the last entry stands for no effect
    column: np.ndarray  # (effects + 1,)
    empty: np.ndarray  # (blocks, slots): 1 where a slot holds no effect
    shared: np.ndarray  # (shared,): those effects

    @property
    def shape(self) -> tuple[int, int]:
        return self.empty.size + len(self.shared) + 1, self.empty.shape[1] + len(self.shared)

    @property
    def block(self) -> np.ndarray:
        """(effects + 1,), if none is shared. An effect that is held is in the block after the last."""
        return self.row // self.empty.shape[1]

    def split(self, vector: Array) -> tuple[Array, Array]:
        """(effects,) -> (blocks, slots), (shared,)."""
        laid = jnp.zeros(self.shape[0]).at[self.row[:-1]].add(vector)
        return laid[: self.empty.size].reshape(self.empty.shape), laid[self.empty.size : -1]

    def joined(self, local: Array, shared: Array) -> Array:
        return jnp.concatenate([local.ravel(), shared, jnp.zeros(1)])[self.row[:-1]]


def arrow_of(coupled: csr_array, free: np.ndarray, shared: np.ndarray) -> Arrow:
    """The `free` effects that are not `shared` fall into the blocks that `coupled` leaves apart. Both are masks."""
    local, shared = np.flatnonzero(free & ~shared), np.flatnonzero(free & shared)
    block, slot = components(coupled[local][:, local])
    blocks, slots = bucket(int(block.max()) + 1, 4), int(slot.max()) + 1  # so that refits share compiled code
    row, column = np.full(len(free) + 1, blocks * slots + len(shared)), np.zeros(len(free) + 1, int)
    row[local], column[local] = block * slots + slot, slot
    row[shared], column[shared] = blocks * slots + np.arange(len(shared)), slots + np.arange(len(shared))
    empty = np.ones((blocks, slots))
    empty[block, slot] = 0
    return Arrow(row, column, empty, shared)


def cheapest_arrow(coupled: csr_array, owner: np.ndarray) -> Arrow:
    """Over the choices of whole sites to share. `owner` is each effect's site."""
    n_sites, free = int(owner.max()) + 1, np.ones(len(owner), bool)
    choices = (c for n in range(min(n_sites, MOST_SHARED_SITES + 1)) for c in itertools.combinations(range(n_sites), n))

    def work(shared: np.ndarray) -> float:
        block, slot = components(coupled[~shared][:, ~shared])
        blocks = block.max() + 1.0
        slots = slot.max() + 1.0
        m = float(shared.sum())
        return blocks * slots * (slots + m) ** 2 + m**3

    return arrow_of(coupled, free, min((np.isin(owner, choice) for choice in choices), key=work))


def components(coupled: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Each node's connected component, and its place in that."""
    label = connected_components(coupled, directed=False)[1]
    order, place = np.argsort(label, kind="stable"), np.zeros(len(label), int)
    place[order] = np.arange(len(label)) - np.searchsorted(label[order], label[order])
    return label, place


class Cholesky(NamedTuple):
    """H = LLᵀ with L = [[R, 0], [Wᵀ, T]]. It is NaN unless H is positive definite."""

    arrow: Arrow
    inverse: Array  # R⁻¹, (blocks, slots, slots)
    cross: Array  # W, (blocks, slots, shared)
    corner: Array  # T, (shared, shared)

    @property
    def half_log_det(self) -> Array:
        return jnp.log(jnp.diagonal(self.corner)).sum() - jnp.log(jnp.diagonal(self.inverse, axis1=1, axis2=2)).sum()

    def coloured(self, local: Array, shared: Array) -> Array:
        """L⁻ᵀz as (effects,): standard normal z become a draw with the covariance H⁻¹."""
        if shared.size:
            shared = solve_triangular(self.corner, shared, lower=True, trans="T")
            local = local - self.cross @ shared
        return self.arrow.joined(jnp.einsum("bji,bj->bi", self.inverse, local), shared)

    def solve(self, vector: Array) -> Array:
        local, shared = self.arrow.split(vector)
        local = jnp.einsum("bij,bj->bi", self.inverse, local)
        if shared.size:
            shared = solve_triangular(self.corner, shared - jnp.tensordot(local, self.cross, 2), lower=True)
        return self.coloured(local, shared)


def cholesky(arrow: Arrow, matrix: Array, damping: Array | None = None) -> Cholesky:
    """With `damping`, a block that is not positive definite has that share of its rows' sizes added to its diagonal."""
    blocks, slots = arrow.empty.shape
    m = len(arrow.shared)
    upper = matrix[: blocks * slots].reshape(blocks, slots, slots + m)
    root = _root(upper[..., :slots] + arrow.empty[..., None] * jnp.eye(slots), damping)
    identity = jnp.broadcast_to(jnp.eye(slots), root.shape)
    inverse = 1 / root if slots == 1 else solve_triangular(root, identity, lower=True)
    cross, corner = inverse @ upper[..., slots:], matrix[blocks * slots : -1, slots:]
    if m:
        corner = _root(corner - jnp.tensordot(cross, cross, ((0, 1), (0, 1))), damping)
    return Cholesky(arrow, inverse, cross, corner)


def _root(matrices: Array, damping: Array | None) -> Array:
    size = matrices.shape[-1]
    root = jnp.sqrt(matrices) if size == 1 else jnp.linalg.cholesky(matrices)
    if damping is None:
        return root
    failed = ~(jnp.diagonal(root, axis1=-2, axis2=-1) > 0).all(-1, keepdims=True)
    return _root(matrices + (failed * damping * jnp.abs(matrices).sum(-1))[..., None] * jnp.eye(size), None)
