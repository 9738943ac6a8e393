"""Totals from rows that were drawn with known probabilities. They hold whatever the model is.

Let g be a row's score, such as 1 if it is of a class, and ĝ what a fit expects of it without the row's label. A draw
of row i from the open rows, with probability q, estimates the total of g:

    Z = Σ over all rows of ĝ + Σ over the closed rows of (g − ĝ) + (g(i) − ĝ(i)) / q

So does a weighted mean of the Z, which is Σ ĝ + Σ w (g − ĝ), where w is the number of rows that a row stands for.
The spread of the Z gives the range. Rows that joined at different times are strata: a draw speaks only for those that
it could have been. A row that has left has g = ĝ = 0.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri, stdtrit

TAIL = 0.05  # on each side of a range
MADE_UP = 0.25  # of a surprise, which is added to those that were met


class Range(NamedTuple):
    """An estimate with its range: numbers, or arrays with an entry for each class."""

    estimate: Any
    low: Any
    high: Any


class Stratum(NamedTuple):
    rows: np.ndarray  # a mask
    weights: np.ndarray  # of each draw. They sum to 1, and are 0 for a draw that is not used


class Sample(NamedTuple):
    """The draws in their order. A row is closed to a draw if it could not be drawn, mostly because it had a label.

    No draw speaks for a row that is in no stratum.
    """

    rows: np.ndarray  # -1 for one that has left
    q: np.ndarray
    least_q: np.ndarray  # of any open row
    n_open: np.ndarray
    changes: csr_array  # (draws, rows): 1 for a row that has closed since the draw before, -1 for one that has opened
    strata: tuple[Stratum, ...] = ()
    spread: np.ndarray | None = None  # by which each Z understates its error, in a sample that had no order

    def closed(self, values: np.ndarray) -> np.ndarray:
        """For each draw, the sum of the closed rows' values."""
        return np.cumsum(self.changes @ values, axis=0)

    def drawn(self, values: np.ndarray) -> np.ndarray:
        """For each draw, its row's value; 0 if the row has left."""
        return (values[self.rows].T * (self.rows >= 0)).T

    @property
    def used(self) -> np.ndarray:
        """A mask of the draws that count for their own row's stratum."""
        return np.any([self.drawn(rows) & (weights > 0) for rows, weights in self.strata], axis=0)

    @property
    def unreached(self) -> np.ndarray:
        """A mask of the rows that are in no stratum."""
        return ~np.any([stratum.rows for stratum in self.strata], axis=0)

    @property
    def touched(self) -> np.ndarray:
        """A mask of the rows that were ever drawn or closed."""
        return np.bincount(np.r_[self.rows, self.changes.indices] + 1, minlength=self.changes.shape[1] + 1)[1:] > 0

    def on(self, rows: np.ndarray) -> "Sample":
        """The same draws, as if all but the rows at these rising positions had left."""
        at = np.minimum(np.searchsorted(rows, self.rows), len(rows) - 1)
        strata = tuple(Stratum(mask[rows], weights) for mask, weights in self.strata)
        return self._replace(rows=np.where(rows[at] == self.rows, at, -1), changes=self.changes[:, rows], strata=strata)

    def within(self, rows: np.ndarray) -> "Sample | None":
        """The draws that fell among these rows, given that they did; None if there is none.

        What the rows' chances added up to is not known, but their number is. So in each stratum the chances are scaled
        until the draws stand for that many rows, as in Hájek's estimator.
        """
        whole = self.on(rows)
        kept = np.flatnonzero(whole.used)
        if not len(kept):
            return None
        earlier = np.arange(kept[-1] + 1)
        merged = csr_array((np.ones(len(earlier)), (np.searchsorted(kept, earlier), earlier)), (len(kept), len(self.q)))
        spread = None if self.spread is None else self.spread[kept]
        found = Sample(
            whole.rows[kept], self.q[kept], self.least_q[kept], self.n_open[kept], merged @ whole.changes, (), spread
        )
        strata = []
        for mask, weights in whole.strata:
            own = mask[found.rows] & (weights[kept] > 0)
            if not own.any():
                continue
            n_open = np.maximum(mask.sum() - found.closed(1.0 * mask)[own], 1)
            shares = draw_weights(n_open, n_open)
            shares /= shares.sum()
            q = (self.q * self.n_open)[kept[own]] / n_open
            q *= shares @ (1 / q) / (shares @ n_open)
            found.q[own] = q
            found.least_q[own] = q * (self.least_q / self.q)[kept[own]]
            found.n_open[own] = n_open
            strata.append(Stratum(mask, np.bincount(np.flatnonzero(own), shares, len(kept))))
        return found._replace(strata=tuple(strata))

    def rates(self) -> np.ndarray:
        """For each row, the least that its chances to be drawn have added up to."""
        return np.sum([rows * self.least_q[weights > 0].sum() for rows, weights in self.strata], axis=0)

    def row_weights(self) -> tuple[np.ndarray, float]:
        """How many rows each row stands for, and what the least likely draw would stand for."""
        found = np.ones(self.changes.shape[1])
        heaviest = 1.0
        for rows, weights in self.strata:
            later = np.cumsum(weights[::-1])[::-1]
            drawn = np.bincount(self.rows + 1, weights / self.q, len(rows) + 1)[1:]
            found[rows] = (self.changes.T @ later + drawn)[rows]
            heaviest = max(heaviest, weights @ (weights / self.least_q + later - weights))
        return np.maximum(found, 0).round(12), float(heaviest)


def draw_weights(n_open: np.ndarray, n_in_stratum: np.ndarray) -> np.ndarray:
    """Inverse to each Z's variance. For uniform draws, the mean of the Z is then that of a simple random sample."""
    return 1 / (n_open * np.maximum(n_in_stratum - 1.0, 1.0))


def sample_by_chance(labeled: np.ndarray, chance: np.ndarray) -> Sample | None:
    """Rows that each got a label with a known chance π, in no order. None if none was left to chance.

    Each stands for itself and for (1 − π) / π others, as if it had been drawn once more from among those.
    """
    rows = np.flatnonzero(labeled & (chance < 1))
    reached = labeled | (chance > 0)
    n_open = np.sum(reached & ~labeled)
    if not (len(rows) and n_open):
        return None
    odds = chance[rows] / (1 - chance[rows])
    q = odds * np.mean(1 / odds) / n_open  # scaled, as in `within`
    least = chance[reached].min()
    closed = np.flatnonzero(labeled)
    changes = csr_array((np.ones(len(closed)), (np.zeros(len(closed), int), closed)), (len(rows), len(labeled)))
    stratum = Stratum(reached, np.full(len(rows), 1 / len(rows)))
    least_q = q / odds * least / (1 - least)
    return Sample(rows, q, least_q, np.full(len(rows), float(n_open)), changes, (stratum,), (1 - chance[rows]) ** -0.5)


def margin_above(
    sample: Sample, residual: np.ndarray, room: np.ndarray, tail: float = TAIL, fitted: bool = False
) -> np.ndarray:
    """How far a total may lie above its estimate.

    It is a score interval, as Wilson's is: the variance is that at the end itself, to which skewness gives the slope.
    Draws that met few surprises show too little of both, so part of one is made up. With none, as when the model
    is sure and a class is rare, the range still has room for those that may have gone `unseen`.

    Args:
        residual: (rows, totals), g − ĝ.
        room: (rows, totals), how large it would be in a surprise.
        fitted: the residuals are those of an estimate that these draws decided, so a few large ones lose much freedom.
    """
    spread = np.ones(len(sample.q)) if sample.spread is None else sample.spread
    terms, surprises, variances, degrees = [], [], [], []
    for rows, weights in sample.strata:
        own = residual if rows.all() else residual * rows[:, None]
        z = sample.closed(own) + sample.drawn(own) / sample.q[:, None]
        terms.append((weights * spread)[:, None] * (z - weights @ z))
        surprises.append(_surprise(sample, weights, room if rows.all() else room[rows]))
        variances.append((terms[-1] ** 2).sum(0) + MADE_UP * surprises[-1] ** 2 + 1e-100)
        degrees.append(max(weights @ sample.drawn(rows) / (weights @ weights) - 1, 1))
    surprise = np.max(surprises, axis=0)
    each = np.sum(terms, axis=0)
    second, third, fourth = ((each**k).sum(0) + MADE_UP * surprise**k for k in (2, 3, 4))
    second = np.maximum(second, 1e-100)
    n_less_one = np.sum(variances, axis=0) ** 2 / (
        np.reciprocal(degrees, dtype=float) @ np.square(variances)
    )  # Welch's
    # Of the noise in the variance, what the skewness does not explain. Values of two kinds have none, as Wilson's do.
    unexplained = fourth / second**2 - third**2 / second**3 - 1 / (n_less_one + 1)
    least = np.minimum(n_less_one, 2) if fitted else n_less_one
    freedom = np.clip(2 / np.maximum(unexplained, 1e-30), least, 3 * n_less_one)
    variance = second * (freedom + 1) / freedom
    critical = stdtrit(freedom, 1 - tail) ** 2
    shift = critical / 2 * third / second
    if fitted:  # residuals of both signs look skewed towards their own error, so that narrows no range
        shift = np.maximum(shift, 0)
    bend = 1 + ndtri(tail) ** 2 / (n_less_one + 1)
    return np.maximum((shift + np.sqrt(shift**2 + bend * critical * variance)) / bend, unseen(tail) * surprise)


def unseen(tail: float = TAIL) -> float:
    """The surprises that the draws could be expected to meet, and still meet none as often as a range may miss."""
    return -np.log(2 * tail)


def _surprise(sample: Sample, weights: np.ndarray, room: np.ndarray) -> np.ndarray:
    """What one drawn row would typically add to the total, if its g took all the room that it has."""
    ones = np.ones(len(room))
    typical = ones @ room**2 / np.maximum(ones @ room, 1e-100)
    unevenness = weights @ (sample.q * sample.n_open) ** -2.0  # the open rows' mean 1 / q, over that of uniform draws
    return typical * unevenness * (weights**2 @ sample.n_open)


def most_unseen(rate: float, n_unlabeled: float) -> float:
    """The most rows that a class can have if no draw has met it. `rate` is the sum of a row's chances to be drawn."""
    return min(unseen() / max(rate, 1e-300), n_unlabeled)
