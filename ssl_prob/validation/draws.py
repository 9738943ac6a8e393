"""Totals and ratios from rows that were drawn with known probabilities. They hold whatever the model is.

A draw of row i from the open rows, with probability q, gives an unbiased estimate of a class's total:

    Z = (closed rows of the class) + Σ over the open rows of p + (y(i) − p(i)) / q

where p is any prediction made before the draw. So does a weighted mean of the Z.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import betaincinv, ndtri, stdtrit

TAIL = 0.05  # on each side of a range
UNSEEN = -np.log(2 * TAIL)  # surprises that the draws could be expected to meet, and still meet none one time in ten
MADE_UP = 0.25  # of a surprise, which is added to those that were met


class Range(NamedTuple):
    """An estimate with its 90% range: numbers, or arrays with an entry for each class."""

    estimate: Any
    low: Any
    high: Any


class Sample(NamedTuple):
    """The draws in their order. A row is closed to a draw if it could not be drawn, mostly because it had a label."""

    rows: np.ndarray
    q: np.ndarray
    least_q: np.ndarray  # of any open row
    weights: np.ndarray  # they sum to 1; 0 leaves a draw out
    changes: csr_array  # (draws, rows): 1 for a row that has closed since the draw before, -1 for one that has opened

    def closed(self, values: np.ndarray) -> np.ndarray:
        """For each draw, the sum of the closed rows' values."""
        return np.cumsum(self.changes @ values, axis=0)

    def row_weights(self) -> tuple[np.ndarray, float]:
        """How many rows each row stands for, with no prediction; and what the least likely draw would stand for."""
        later = np.cumsum(self.weights[::-1])[::-1]
        drawn = np.bincount(self.rows, self.weights / self.q, self.changes.shape[1])
        heaviest = self.weights @ (self.weights / self.least_q + later - self.weights)
        return np.maximum(self.changes.T @ later + drawn, 0).round(12), float(heaviest)


class Predicted(NamedTuple):
    """What the model said before each draw: (draws, classes)."""

    p: np.ndarray  # of the row that was drawn
    sums: np.ndarray  # of p over the open rows
    rise: np.ndarray  # the typical (1 − p) / q of a row that is of the class against expectation
    fall: np.ndarray  # the typical p / q of one that is not


def surprises(p: np.ndarray, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`rise` and `fall`, from the open rows' p (rows, classes) and q."""
    rise, fall = ((side**2).T @ (1 / q) / np.maximum(side.sum(0), 1e-12) for side in (1 - p, p))
    return rise, fall


def draw_weights(n_open: np.ndarray) -> np.ndarray:
    """Inverse to each Z's variance. For uniform draws, the mean of the Z is then that of a simple random sample."""
    return 1 / (n_open * np.maximum(n_open - 1.0, 1.0))


def totals(sample: Sample, predicted: Predicted, known: np.ndarray, unknown: np.ndarray, p: np.ndarray) -> Range:
    """The rows of each class.

    A drawn or closed row with no label may be of any class, so each end of the range takes the worst case for it.

    Args:
        known: (rows, classes), 1 where a row has that label.
        unknown: a mask of the rows that have none.
        p: (rows, classes), which stands in for those labels in the estimate.
    """

    def estimates(y: np.ndarray) -> np.ndarray:
        return sample.closed(y) + predicted.sums + (y[sample.rows] - predicted.p) / sample.q[:, None]

    least, left, w = known.sum(0), unknown.sum(), sample.weights
    low = -_upper_end(-estimates(known), w, w**2 @ predicted.fall)
    high = _upper_end(estimates(known + unknown[:, None]), w, w**2 @ predicted.rise)
    rest = np.maximum(w @ estimates(known + unknown[:, None] * p) - least, 1e-9)
    estimate = least + left * rest / rest.sum()
    low, high = np.clip(low.round(), least, estimate), np.clip(high.round(), estimate, least + left)
    return Range(estimate, np.floor(low + 1e-6), np.ceil(high - 1e-6))


def _upper_end(z: np.ndarray, weights: np.ndarray, surprise: np.ndarray) -> np.ndarray:
    """A score interval, as Wilson's is: the variance is that at the end itself, to which skewness gives the slope.

    Draws that met few surprises show too little of both, so part of one is made up. With none, as when the model
    is sure and a class is rare, the range still has room for `UNSEEN` of them.
    """
    mean, n = weights @ z, 1 / (weights @ weights)
    terms = weights[:, None] * (z - mean)
    second, third = ((terms**k).sum(0) + MADE_UP * surprise**k for k in (2, 3))
    variance = second * n / max(n - 1, 1)
    critical = stdtrit(max(n - 1, 1), 1 - TAIL) ** 2
    shift = critical / 2 * third / np.maximum(second, 1e-12)
    return mean + np.maximum(shift + np.sqrt(shift**2 + critical * variance), UNSEEN * surprise)


def ratio(right: np.ndarray, wrong: np.ndarray, unknown: np.ndarray, unseen: float) -> tuple[float, float, float]:
    """right / (right + wrong) on new rows, from the weights of the rows of each kind.

    Each end counts the `unknown` rows against itself, and one more row of weight `unseen`. Weighted counts are taken
    to be gamma variables (Fay and Feuer, 1997), so with equal weights this is Clopper and Pearson's interval.
    """
    total = right.sum() + wrong.sum()
    low, high = (_lower_end(a, np.r_[b, unknown, unseen]) for a, b in ((right, wrong), (wrong, right)))
    return float(np.clip(right.sum() / total if total else 0.0, low, 1 - high)), low, 1 - high


def _lower_end(right: np.ndarray, wrong: np.ndarray) -> float:
    if not right.any():
        return 0.0
    scales = [weights @ weights / weights.sum() for weights in (right, wrong)]
    share = betaincinv(right.sum() / scales[0], wrong.sum() / scales[1], TAIL)
    return float(scales[0] * share / (scales[0] * share + scales[1] * (1 - share)))


def random_width(share: np.ndarray, n: np.ndarray | int, n_rows: int) -> np.ndarray:
    """The width, in rows, of Wilson's 90% range from `n` plain random labels, drawn without replacement."""
    spread = ndtri(1 - TAIL) ** 2 * np.maximum(n_rows - n, 0) / (n * max(n_rows - 1, 1))
    return 2 * n_rows * np.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)


def worth(counts: Range, n_rows: int) -> np.ndarray:
    """The most plain random labels whose range would be no narrower."""
    sizes = np.unique(np.geomspace(1, n_rows, 4000).round())[:, None]
    wider = random_width(counts.estimate / n_rows, sizes, n_rows) >= counts.high - counts.low
    return (sizes * wider).max(0).astype(int)
