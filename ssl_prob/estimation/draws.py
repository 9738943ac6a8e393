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
UNSEEN = -np.log(2 * TAIL)  # surprises that the draws could be expected to meet, and still meet none one time in ten
MADE_UP = 0.25  # of a surprise, which is added to those that were met
TRUST = 0.5  # the squared deviations of ĝ that the draws must show, to outweigh the belief that it is right in scale


class Range(NamedTuple):
    """An estimate with its 90% range: numbers, or arrays with an entry for each class."""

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


def class_totals(sample: Sample | None, likelihood: np.ndarray, p: np.ndarray) -> Range:
    """The rows of each class. Without a sample, the estimate is the model's and the range is all that is possible.

    A drawn or closed row whose class is not sure may be of any that its label allows, so each end of the range takes
    the worst case for it.

    Args:
        likelihood: (rows, classes), of each row's label.
        p: (rows, classes), from fits that did not see the row's label.
    """
    possible = 1.0 * (likelihood > 0)
    sure = possible * (possible.sum(1, keepdims=True) == 1)
    least = sure.sum(0)
    most = possible.sum(0)
    expected = likelihood * (p + 1e-12)
    expected /= expected.sum(1, keepdims=True)
    if sample is None:
        return Range(expected.sum(0), least, most)
    predicted = _scaled(p, sample, sure)
    rest = np.maximum(_total(sample, expected, predicted) - least, 1e-9)
    estimate = np.minimum(least + (len(p) - least.sum()) * rest / rest.sum(), most)
    low = -_upper_end(sample, -sure, -predicted, predicted)
    high = _upper_end(sample, possible, predicted, 1 - predicted)
    low = np.clip(low.round(), least, estimate)
    high = np.clip(high.round(), estimate, most)
    return Range(estimate, np.floor(low + 1e-6), np.ceil(high - 1e-6))


def _scaled(p: np.ndarray, sample: Sample, sure: np.ndarray) -> np.ndarray:
    """p drawn towards its mean, as far as that lowers the variance of the Z. So a bad fit costs next to nothing."""
    used = sample.used & sample.drawn(sure.sum(1) > 0)
    rows = sample.rows[used]
    weights = (sample.q * sample.n_open)[used] ** -2.0
    mean = p.mean(0)
    deviation = p[rows] - mean
    slope = (weights @ (deviation * (sure[rows] - mean)) + TRUST) / (weights @ deviation**2 + TRUST)
    return mean + np.clip(slope, 0, 1) * (p - mean)


def _estimates(sample: Sample, rows: np.ndarray, g: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Z of each draw, for the total over `rows`."""
    residual = (g - predicted) * rows[:, None]
    return rows @ predicted + sample.closed(residual) + sample.drawn(residual) / sample.q[:, None]


def _total(sample: Sample, g: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return predicted.sum(0) + sample.row_weights()[0] @ (g - predicted)


def _upper_end(sample: Sample, g: np.ndarray, predicted: np.ndarray, room: np.ndarray) -> np.ndarray:
    """A score interval, as Wilson's is: the variance is that at the end itself, to which skewness gives the slope.

    Draws that met few surprises show too little of both, so part of one is made up. With none, as when the model
    is sure and a class is rare, the range still has room for `UNSEEN` of them.

    Args:
        room: (rows, classes), by how much each row's g could exceed what is predicted.
    """
    terms, surprises, variances, degrees = [], [], [], []
    for rows, weights in sample.strata:
        z = _estimates(sample, rows, g, predicted)
        terms.append(weights[:, None] * (z - weights @ z))
        surprises.append(_surprise(sample, weights, room[rows]))
        variances.append((terms[-1] ** 2).sum(0) + MADE_UP * surprises[-1] ** 2 + 1e-12)
        degrees.append(max(weights @ sample.drawn(rows) / (weights @ weights) - 1, 1))
    surprise = np.max(surprises, axis=0)
    second, third = ((np.sum(terms, axis=0) ** k).sum(0) + MADE_UP * surprise**k for k in (2, 3))
    freedom = np.sum(variances, axis=0) ** 2 / (np.reciprocal(degrees, dtype=float) @ np.square(variances))  # Welch's
    variance = second * (freedom + 1) / freedom
    critical = stdtrit(freedom, 1 - TAIL) ** 2
    shift = critical / 2 * third / np.maximum(second, 1e-12)
    margin = np.maximum(shift + np.sqrt(shift**2 + critical * variance), UNSEEN * surprise)
    return _total(sample, g, predicted) + margin


def _surprise(sample: Sample, weights: np.ndarray, room: np.ndarray) -> np.ndarray:
    """What one drawn row would typically add to the total, if its g took all the room that it has."""
    typical = (room**2).sum(0) / np.maximum(room.sum(0), 1e-12)
    unevenness = weights @ (sample.q * sample.n_open) ** -2.0  # the open rows' mean 1 / q, over that of uniform draws
    return typical * unevenness * (weights**2 @ sample.n_open)


def most_unseen(rate: float, n_unlabeled: float) -> float:
    """The most rows that a class can have if no draw has met it. `rate` is the sum of a row's chances to be drawn."""
    return min(UNSEEN / max(rate, 1e-300), n_unlabeled)


def random_width(share: np.ndarray, n: np.ndarray | int, n_rows: int) -> np.ndarray:
    """The width, in rows, of Wilson's 90% range from `n` plain random labels, drawn without replacement."""
    spread = ndtri(1 - TAIL) ** 2 * np.maximum(n_rows - n, 0) / (n * max(n_rows - 1, 1))
    return 2 * n_rows * np.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)


def worth(counts: Range, n_rows: int) -> np.ndarray:
    """The most plain random labels whose range would be no narrower."""
    sizes = np.unique(np.geomspace(1, n_rows, 4000).round())[:, None]
    wider = random_width(counts.estimate / n_rows, sizes, n_rows) >= counts.high - counts.low
    return (sizes * wider).max(0).astype(int)
