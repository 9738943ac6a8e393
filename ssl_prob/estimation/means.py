"""The mean of a numeric label, in all and by group."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ssl_prob.estimation.draws import TAIL, Range, Sample, margin_above
from ssl_prob.estimation.totals import Known, Totals

TRUST = 2.0  # label variances that the predictions' deviations must show, to outweigh that their scale is right
SURPRISE = 2.0  # times the typical residual, at least
LONGEST = 4.0  # times the other tail, beyond which a tail counts as no longer
FEW = 16  # drawn labels. Fewer often miss the large residuals, and most of a long tail
GRID = 16  # values of y, at which a program's score is averaged


class KnownNumbers(NamedTuple):
    """All that an estimate rests on."""

    sample: Sample | None  # None if no drawn row has a label
    y: np.ndarray  # NaN for a row with no label
    mean: np.ndarray  # of y, from fits that did not see the row's label
    variance: np.ndarray

    def within(self, rows: np.ndarray) -> "KnownNumbers":
        return KnownNumbers(
            self.sample and self.sample.within(rows), self.y[rows], self.mean[rows], self.variance[rows]
        )

    @property
    def weights(self) -> np.ndarray:
        """The rows that each label stands for, with 0 for a row that has none."""
        weights = np.ones(len(self.y)) if self.sample is None else self.sample.row_weights()[0]
        return weights * ~np.isnan(self.y)


def unpredicted(sample: Sample | None, y: np.ndarray) -> KnownNumbers:
    """Without a fit, every row gets the labels' mean."""
    labels = y[~np.isnan(y)]
    mean, variance = (labels.mean(), labels.var()) if len(labels) else (np.nan, np.nan)
    return KnownNumbers(sample, y, np.full(len(y), mean), np.full(len(y), variance))


def group_totals(known: KnownNumbers, groups: list[np.ndarray] | None, tail: float = TAIL) -> list[Totals]:
    """The sum of y in each group, or in all rows as one. Each array has one entry.

    Each group rests on the draws that fell in it. How far to trust the predictions, and how large a surprise can be,
    is learned from all of them.
    """
    every = [np.arange(len(known.y))] if groups is None else groups
    labeled = ~np.isnan(known.y)
    if not labeled.any():
        return [
            Totals(Range(*np.array([[np.nan], [-np.inf], [np.inf]])), np.zeros((2, 1)), len(rows)) for rows in every
        ]
    # A wild prediction would move the total, and the draws might not meet it.
    mean = known.mean.clip(known.y[labeled].min(), known.y[labeled].max())
    centres = np.zeros(len(mean))
    for rows in every:
        centres[rows] = mean[rows].mean()
    known = known._replace(mean=centres + _slope(known, mean - centres, centres) * (mean - centres))
    surprises = _surprises(known)
    parts = [known] if groups is None else map(known.within, groups)
    return [_totals(part, plausible(known.y), surprises, tail) for part in parts]


def plausible(y: np.ndarray) -> np.ndarray:
    """The least and the most that a skipped row is taken to have. It may have been skipped for being extreme."""
    least = np.nanmin(y)
    most = np.nanmax(y)
    beyond = (most - least) / 2
    return np.array([least - beyond if least < 0 else max(least - beyond, 0), most + beyond])


def spread_of(known: KnownNumbers) -> float:
    """The standard deviation of y over the rows, as the labels show it; 0 if they show none."""
    weights = known.weights
    if not weights.any():
        return 0.0
    y = np.nan_to_num(known.y)
    return float(np.sqrt(np.average(np.square(y - np.average(y, weights=weights)), weights=weights)))


def plain_width(spread: float, n: np.ndarray, n_rows: int, tail: float = TAIL) -> np.ndarray:
    """That of the range for a mean from `n` plain random labels."""
    return 2 * ndtri(1 - tail) * spread * np.sqrt(np.maximum(1 / n - 1 / n_rows, 0))


def on_grid(known: KnownNumbers) -> tuple[Known, np.ndarray]:
    """As classes: some of the labels' values, and last the row's own label. Also gives those values.

    A row's prediction becomes probabilities of the values that have its mean, and about its variance.
    """
    labeled = ~np.isnan(known.y)
    grid = np.unique(np.quantile(known.y[labeled], np.linspace(0, 1, GRID), method="nearest"))
    mean = known.mean.clip(grid[0], grid[-1])
    step = np.minimum(np.sqrt(3 * known.variance), np.minimum(mean - grid[0], grid[-1] - mean))
    p = np.zeros((len(mean), len(grid) + 1))
    for nodes, weight in ((mean - step, 1 / 6), (mean, 2 / 3), (mean + step, 1 / 6)):  # Gauss and Hermite's
        place = np.interp(nodes, grid, np.arange(len(grid)))
        below = place.astype(int)
        p[np.arange(len(p)), below] += weight * (below + 1 - place)
        p[np.arange(len(p)), below + 1] += weight * (place - below)
    likelihood = np.c_[np.tile(~labeled[:, None], len(grid)), labeled]
    return Known(known.sample, 1.0 * likelihood, p), grid


def _totals(known: KnownNumbers, extremes: np.ndarray, surprises: np.ndarray, tail: float) -> Totals:
    """A row that was drawn and left without a label may have any value between the `extremes`."""
    sample, y, mean, _ = known
    labeled = ~np.isnan(y)
    n_rows = len(y)
    if labeled.all() or sample is None or not _drawn(known).any():
        estimate = np.where(labeled, y, mean).sum()
        margin = 0.0 if labeled.all() else np.inf
        return Totals(Range(*(estimate + np.array([[0], [-margin], [margin]]))), np.zeros((2, 1)), n_rows)
    weights = sample.row_weights()[0]
    # The weights add up to the rows, so a common error moves no estimate, and is no part of its variance.
    drawn = _drawn(known)
    mean = mean + np.average((y - mean)[drawn], weights=weights[drawn] + 1e-12)
    residual = np.where(labeled, y - mean, 0.0)
    estimate = mean.sum() + weights @ residual
    worst = np.where(labeled[:, None], residual[:, None], extremes - mean[:, None]) * [-1, 1]
    undecided = np.maximum((weights * ~labeled) @ worst, 0)
    # A few residuals may be small by chance, where those of all the groups are not.
    room = np.broadcast_to(surprises * max(FEW / drawn.sum(), 1) ** 0.5, worst.shape)
    # That is a score interval, which leans on the bounds of a share. A number has none.
    unbounded = np.sqrt(1 + ndtri(tail) ** 2 / drawn.sum())
    below, above = undecided + unbounded * margin_above(sample, worst, room, tail, fitted=True)
    low = estimate - below
    if extremes[0] >= 0:  # no label is negative, so the total is hardly less than that of the labels
        low = max(low, min(y[labeled].sum(), estimate))
    return Totals(Range(*np.array([[estimate], [low], [estimate + above]])), undecided[:, None], n_rows)


def _drawn(known: KnownNumbers) -> np.ndarray:
    """A mask of the drawn rows that have a label."""
    if known.sample is None:
        return np.zeros(len(known.y), bool)
    return (np.bincount(known.sample.rows[known.sample.used], minlength=len(known.y)) > 0) & ~np.isnan(known.y)


def _slope(known: KnownNumbers, deviation: np.ndarray, centres: np.ndarray) -> float:
    """By which the predictions are drawn towards their mean, for the least variance. So a bad fit costs little."""
    drawn = _drawn(known)
    if not drawn.any():
        return 1.0
    weights = np.square(known.weights[drawn])
    weights /= max(weights.mean(), 1e-300)
    trust = TRUST * np.var(known.y[drawn]) + 1e-300
    together = weights @ (deviation * (known.y - centres))[drawn]
    return float(np.clip((together + trust) / (weights @ deviation[drawn] ** 2 + trust), 0, 1))


def _surprises(known: KnownNumbers) -> np.ndarray:
    """How far below and above its prediction a label may be: as far as any was, and further in a long tail."""
    labeled = ~np.isnan(known.y)
    y = known.y[labeled]
    residuals = y - known.mean[labeled]
    residuals -= residuals.mean()
    if not np.ptp(y):  # equal labels show no scale but their own
        return np.full(2, abs(y[0]) or 1.0)
    reach = np.array([y.mean() - y.min(), y.max() - y.mean()])
    longer = np.clip(reach / reach[::-1], 1, LONGEST) ** min(FEW / len(y), 1) ** 0.5
    return longer * np.maximum([-residuals.min(), residuals.max()], SURPRISE * residuals.std())
