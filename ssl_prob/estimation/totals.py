"""The rows of each class, in all and by group, and the differences between groups."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ssl_prob.estimation.draws import TAIL, Range, Sample, margin_above

TRUST = 0.5  # the squared deviations of ĝ that the draws must show, to outweigh the belief that it is right in scale


class Known(NamedTuple):
    """All that an estimate rests on."""

    sample: Sample | None  # None if no drawn row has a label
    likelihood: np.ndarray  # (rows, classes), of each row's label
    p: np.ndarray  # (rows, classes), from fits that did not see the row's label

    def within(self, rows: np.ndarray) -> "Known":
        return Known(self.sample and self.sample.within(rows), self.likelihood[rows], self.p[rows])

    @property
    def weights(self) -> np.ndarray:
        """The rows that each row stands for."""
        return np.ones(len(self.p)) if self.sample is None else self.sample.row_weights()[0]

    @property
    def expected(self) -> np.ndarray:
        """p(class | x, label)."""
        expected = self.likelihood * (self.p + 1e-12)
        return expected / _by_row(expected)

    @property
    def sure(self) -> np.ndarray:
        possible = 1.0 * (self.likelihood > 0)
        return possible * (_by_row(possible) == 1)


class Totals(NamedTuple):
    counts: Range
    undecided: np.ndarray  # (2, classes): how much of the way down, and up, is the worst case for rows with no class
    n_rows: int


def known_of(sample: Sample | None, likelihood: np.ndarray, p: np.ndarray, unlabeled: np.ndarray) -> Known:
    """While only one class is named, a second stands in for those that the unlabeled rows may have."""
    if likelihood.shape[1] >= 2:
        return Known(sample, likelihood, p)
    return Known(sample, np.c_[likelihood, unlabeled], np.c_[p, 1 - p.sum(1)])


def class_totals(sample: Sample | None, likelihood: np.ndarray, p: np.ndarray, tail: float = TAIL) -> Range:
    """The rows of each class. Without a sample, the estimate is the model's and the range is all that is possible.

    A drawn or closed row whose class is not sure may be of any that its label allows, so each end of the range takes
    the worst case for it.
    """
    return all_totals(Known(sample, likelihood, p), tail).counts


def all_totals(known: Known, tail: float = TAIL) -> Totals:
    mean = _summed(known.p) / len(known.p)
    return _totals(known, mean + _slope(known, mean) * (known.p - mean), tail)


def group_totals(known: Known, groups: list[np.ndarray], tail: float = TAIL) -> list[Totals]:
    """Each group rests on the draws that fell in it. How far to trust the predictions is learned from all of them."""
    means = np.zeros_like(known.p)
    for rows in groups:
        means[rows] = _summed(known.p[rows]) / len(rows)
    predicted = means + _slope(known, means) * (known.p - means)
    parts = ((known.within(rows), predicted[rows]) for rows in groups)
    return [_totals(part, own + _mean_error(part, own), tail) for part, own in parts]


def difference(one: Totals, other: Totals) -> Range:
    """Of the shares of two groups (Newcombe, 1998). Their errors are independent, but worst cases add up."""

    def parts(totals: Totals) -> tuple[np.ndarray, np.ndarray]:
        estimate, low, high = totals.counts
        margins = np.array([estimate - low, high - estimate])
        undecided = np.minimum(totals.undecided, margins)
        return undecided / totals.n_rows, (margins - undecided) / totals.n_rows

    worst, chance = parts(one)
    other_worst, other_chance = parts(other)
    below, above = worst + other_worst[::-1] + np.hypot(chance, other_chance[::-1])
    estimate = one.counts.estimate / one.n_rows - other.counts.estimate / other.n_rows
    return Range(estimate, estimate - below, estimate + above)


def random_width(share: np.ndarray, n: np.ndarray | float, n_rows: int, tail: float = TAIL) -> np.ndarray:
    """The width, in rows, of Wilson's range from `n` plain random labels, drawn without replacement."""
    spread = ndtri(1 - tail) ** 2 * np.maximum(n_rows - n, 0) / (n * max(n_rows - 1, 1))
    return 2 * n_rows * np.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)


def worth(counts: Range, n_rows: int, tail: float = TAIL) -> np.ndarray:
    """The most plain random labels whose range would be no narrower."""
    return labels_for(
        counts.high - counts.low, lambda n: random_width(counts.estimate / n_rows, n, n_rows, tail), n_rows
    )


def labels_for(width: np.ndarray, width_from: Callable[[np.ndarray], np.ndarray], n_rows: int) -> np.ndarray:
    """The most labels n whose `width_from(n)` is at least `width`."""
    sizes = np.unique(np.geomspace(1, n_rows, 4000).round())[:, None]
    return (sizes * (width_from(sizes) >= width)).max(0).astype(int)


def _totals(known: Known, predicted: np.ndarray, tail: float) -> Totals:
    sample, _, p = known
    possible = 1.0 * (known.likelihood > 0)
    sure = known.sure
    expected = known.expected
    least = _summed(sure)
    most = _summed(possible)
    if sample is None:
        estimate = _summed(expected)
        return Totals(Range(estimate, least, most), np.array([estimate - least, most - estimate]), len(p))
    weights = sample.row_weights()[0]
    base = (1 - weights) @ predicted
    rest = np.maximum(base + weights @ expected - least, 1e-9)
    estimate = np.minimum(least + (len(p) - least.sum()) * rest / rest.sum(), most)
    low = base + weights @ sure - margin_above(sample, predicted - sure, np.maximum(predicted, 0), tail)
    high = base + weights @ possible + margin_above(sample, possible - predicted, np.maximum(1 - predicted, 0), tail)
    low = np.clip(low.round(), least, estimate)
    high = np.clip(high.round(), estimate, most)
    undecided = np.array([weights @ (expected - sure), weights @ (possible - expected)])
    return Totals(Range(estimate, np.floor(low + 1e-6), np.ceil(high - 1e-6)), undecided, len(p))


def _slope(known: Known, mean: np.ndarray) -> np.ndarray | float:
    """By which p is drawn towards `mean`, for the least variance of the Z. So a bad fit costs next to nothing."""
    if known.sample is None:
        return 1.0
    rows, sure, stands_for = _answered(known)
    mean = np.broadcast_to(mean, known.p.shape)[rows]
    deviation = known.p[rows] - mean
    weights = stands_for**2
    return np.clip((weights @ (deviation * (sure - mean)) + TRUST) / (weights @ deviation**2 + TRUST), 0, 1)


def _mean_error(known: Known, predicted: np.ndarray) -> np.ndarray | float:
    """A group's weights add up to its size, so this does not move its estimate, and is no part of its variance."""
    if known.sample is None:
        return 0.0
    rows, sure, stands_for = _answered(known)
    return stands_for @ (sure - predicted[rows]) / max(stands_for.sum(), 1e-300)


def _answered(known: Known) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The drawn rows that have a sure class, that class, and what they stand for beside a uniform draw."""
    sample = known.sample
    assert sample is not None
    used = np.flatnonzero(sample.used)
    sure = Known(None, known.likelihood[sample.rows[used]], known.p).sure
    kept = used[sure.any(1)]
    return sample.rows[kept], sure[sure.any(1)], 1 / (sample.q * sample.n_open)[kept]


# NumPy sums a tall, narrow array several times slower than it multiplies one.
def _summed(values: np.ndarray) -> np.ndarray:
    return np.ones(len(values)) @ values


def _by_row(values: np.ndarray) -> np.ndarray:
    return values @ np.ones((values.shape[1], 1))
