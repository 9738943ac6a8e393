"""Labeled rows that are copies of one case. Held out one at a time, each would be predicted from its own label.

Equal rows need not be copies: in a table of a few categories they are separate cases, and new rows equal them too.
The unlabeled rows tell the two apart. A held-out row should have an equal among the labels as often as they do.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from ssl_prob.labels.evidence import UNLABELED, Likelihoods
from ssl_prob.runtime.blocks import Matrix

LEAST_POOL = 20  # unlabeled rows; fewer cannot show how often rows repeat
SLACK = 0.2  # of the labels; by chance, so many more may repeat than the pool leads one to expect


class Copies(NamedTuple):
    """One row of each set of copies represents it, and only that row is scored."""

    representative: np.ndarray  # for each row; itself, if it has no copy

    def once(self, codes: np.ndarray) -> np.ndarray:
        """The labels of the representatives alone."""
        return np.where(self.representative == np.arange(len(codes)), codes, UNLABELED)

    def preferring(self, mask: np.ndarray) -> "Copies":
        """The same sets, each represented by one of the masked rows if it has any."""
        chosen = np.arange(len(mask))
        better = np.flatnonzero(mask & ~mask[self.representative])
        chosen[self.representative[better]] = better
        return Copies(chosen[self.representative])

    def of(self, rows: np.ndarray) -> np.ndarray:
        """These representatives and all their copies."""
        return np.flatnonzero(np.isin(self.representative, rows))


def copies_of(x: Matrix, labels: Likelihoods) -> Copies:
    """Among the rows with any label. A sure one represents its set, since only that can show a prediction right."""
    return find_copies(x, labels.known).preferring(labels.sure)


def find_copies(x: Matrix, labeled: np.ndarray, documents: bool = False) -> Copies:
    """`labeled` is a mask. With `documents`, or a sparse `x`, only the pool can show that rows are equal by chance."""
    representative = np.arange(len(labeled))
    rows = np.random.default_rng(0).permutation(np.flatnonzero(labeled))  # copies may disagree, so none is favoured
    known: dict[bytes, int] = {}
    sets = np.array([known.setdefault(key, len(known)) for key in _keys(x[rows])], int)
    if len(known) == len(rows):
        return Copies(representative)
    sizes = np.bincount(sets)
    repeats, pool = np.mean(sizes[sets] > 1), x[np.flatnonzero(~labeled)]
    if pool.shape[0] >= LEAST_POOL:
        shared = np.bincount([known[key] for key in _keys(pool) if key in known], minlength=len(known))
        together = _unexplained(sizes, shared, repeats, shared.sum() / pool.shape[0])
    else:
        together = np.full(len(known), documents or issparse(x) or repeats > 2 * _repeats_by_chance(x[rows]))
    first = rows[np.unique(sets, return_index=True)[1]]
    representative[rows] = np.where(together[sets], first[sets], rows)
    return Copies(representative)


def _keys(x: Matrix) -> Iterator[bytes]:
    if not issparse(x):
        return ((row + 0.0).tobytes() for row in np.asarray(x))  # adding 0 makes -0.0 and 0.0 one number
    ends = zip(x.indptr[:-1], x.indptr[1:], strict=True)
    return (x.indices[a:b].astype(int).tobytes() + x.data[a:b].tobytes() for a, b in ends)


def _unexplained(sizes: np.ndarray, shared: np.ndarray, repeats: float, expected: float) -> np.ndarray:
    """Which sets of equal rows are copies: those rarest in the pool, until the rest repeat no more than `expected`.

    Args:
        sizes, shared: the labeled rows of each set, and the unlabeled rows that equal them.
        repeats, expected: the shares of labeled and of unlabeled rows that equal another row with a label.
    """
    together = np.zeros(len(sizes), bool)
    if repeats > min(2 * expected, expected + SLACK):
        order = np.argsort(shared / sizes, kind="stable")
        order = order[sizes[order] > 1]
        together[order] = np.cumsum(sizes[order]) - sizes[order] / 2 < (repeats - expected) * sizes.sum()
    return together


def _repeats_by_chance(x: np.ndarray) -> float:
    """The share of rows that would equal another if the columns were independent."""
    variables = [x[:, 0]]
    for column in x.T[1:]:
        if (column * variables[-1]).any():
            variables.append(column)
        else:  # never both set, like the indicators of one category
            variables[-1] = variables[-1] + column * (np.abs(variables[-1]).max() + 1)
    equal = np.prod([np.square(np.unique(v, return_counts=True)[1] / len(x)).sum() for v in variables])
    return float(1 - (1 - equal) ** (len(x) - 1))
