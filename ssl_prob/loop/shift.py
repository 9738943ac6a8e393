"""Whether new rows differ from old ones, and which of them no label speaks for. It takes features, and no fit.

The test is that of nearest neighbours (Schilling, 1986; Henze, 1988): if the rows are alike, a new row's neighbours
are new no more often than when "new" is dealt out at random.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ssl_prob.estimation.checks import DRAWS, LEVEL
from ssl_prob.features.matrix import Matrix
from ssl_prob.selection.coverage import squared_distances

SAMPLE = 2048  # of the old rows, and at most as many of the new
MOST_LABELS = 8192
NEIGHBOURS = 20
CROWDED = 0.95  # the share of rows whose neighbours would be new less often, if nothing had changed
FAR = 2.0  # times the squared distance within which 99% of the old rows have a label
BLOCK = 2**22  # distances at a time


class Shift(NamedTuple):
    """What no label changes."""

    differ: bool
    old: np.ndarray  # a sample of them
    new: np.ndarray  # all of them. The rest has an entry for each
    crowded: np.ndarray  # a mask of those that lie among too many other new rows
    reach: np.ndarray  # the squared distance that takes in its neighbours, and an old row


def shift_of(z: Matrix, old: np.ndarray, new: np.ndarray, rng: np.random.Generator) -> Shift:
    """Compare the rows of `z` at the positions `new` with those at `old`."""
    old = rng.permutation(old)[:SAMPLE]
    # In a random order, so that ties between equal rows favour neither side.
    sample = rng.permutation(np.r_[old, rng.permutation(new)[: max(len(old), 5 * NEIGHBOURS)]])
    is_new = np.isin(sample, new)
    centred = is_new - is_new.mean()
    graph, _ = _neighbours(z, sample, sample, is_new)
    dealt = rng.permuted(np.tile(centred[:, None], DRAWS), axis=0)
    by_chance = graph @ dealt
    as_extreme = np.sum(by_chance * dealt, axis=0) >= centred @ (graph @ centred) - 1e-9
    if (1 + as_extreme.sum()) / (1 + DRAWS) > LEVEL:
        return Shift(False, old, new, np.zeros(len(new), bool), np.zeros(len(new)))
    graph, reach = _neighbours(z, new, sample, is_new)
    return Shift(True, old, new, graph @ centred > np.quantile(by_chance[:, :20], CROWDED), reach)


def unlike(z: Matrix, shift: Shift, labeled: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The new rows that are unlike any of the `labeled`. While there are none, the old rows stand in for them.

    Such a row lies far further from a label than old rows do. Or it is further than most of them, and lies in a crowd
    of new rows that has no label of its own. Few words are shared by short texts, so only the second can show there.
    """
    known = rng.permutation(labeled)[:MOST_LABELS] if len(labeled) else shift.old
    typical, rare = np.quantile(_nearest(z, shift.old, known), [0.5, 0.99], method="higher")
    distance = _nearest(z, shift.new, known)
    crowded = shift.crowded & (distance > typical + 1e-9)
    crowded[crowded] = _nearest(z, shift.new[crowded], np.intersect1d(known, shift.new)) > shift.reach[crowded]
    return np.setdiff1d(shift.new[crowded | (distance > FAR * rare + 1e-9)], labeled)


def _neighbours(z: Matrix, rows: np.ndarray, sample: np.ndarray, is_new: np.ndarray) -> tuple[csr_array, np.ndarray]:
    """(rows, sample): the weights of each row's neighbours, of which the nearer count for more. And its reach."""
    k = max(min(NEIGHBOURS, len(sample) // 4), 1)
    nearest, reach = [], []
    for distances in _distances(z, rows, sample):
        some = np.argpartition(distances, k - 1, axis=1)[:, :k]
        near = np.take_along_axis(distances, some, 1)
        nearest.append(np.take_along_axis(some, near.argsort(1), 1))
        reach.append(np.maximum(near.max(1), distances[:, ~is_new].min(1)))
    weights = np.tile(np.arange(1, k + 1) ** -0.5, len(rows))
    graph = csr_array((weights, np.vstack(nearest).ravel(), k * np.arange(len(rows) + 1)), (len(rows), len(sample)))
    return graph, np.concatenate(reach)


def _nearest(z: Matrix, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    if not (len(rows) and len(others)):
        return np.full(len(rows), np.inf)
    return np.concatenate([distances.min(1) for distances in _distances(z, rows, others)])


def _distances(z: Matrix, rows: np.ndarray, others: np.ndarray) -> Iterator[np.ndarray]:
    """Squared, for a block of the rows at a time. No row is its own neighbour."""
    theirs = z[others]
    for block in np.array_split(rows, len(rows) * len(others) // BLOCK + 1):
        distances = squared_distances(z[block], theirs)
        distances[block[:, None] == others] = np.inf
        yield distances
