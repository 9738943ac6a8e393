"""Features for a model in which each column acts by itself, and few of them matter."""

from dataclasses import dataclass

import numpy as np

from ssl_prob.features.summaries import quantile_knots

WAVES = np.array([2, 3])  # half-periods over a column's ranks; the column itself stands for the first
KNOTS, MOST_CURVED = 64, 64


@dataclass(frozen=True, eq=False)
class ColumnCurves:
    """The columns in units of their spread, and then slow waves in the ranks of those that are `curved`."""

    saved_as = "Curves"

    units: np.ndarray
    curved: np.ndarray
    knots: np.ndarray  # (curved, knots), rising
    ranks: np.ndarray  # at the knots, from 0 to 1

    def __call__(self, x: np.ndarray) -> np.ndarray:
        ranks = np.zeros((len(x), len(self.curved)))
        for i, column in enumerate(self.curved):
            ranks[:, i] = np.interp(x[:, column], self.knots[i], self.ranks[i])
        return np.hstack([x / self.units, *(np.sqrt(2) / k * np.cos(np.pi * k * ranks) for k in WAVES)])

    @property
    def columns(self) -> np.ndarray:
        """The column that each feature comes from."""
        return np.r_[np.arange(len(self.units)), np.tile(self.curved, len(WAVES))]

    @property
    def amplitudes(self) -> np.ndarray:
        return np.r_[np.ones(len(self.units)), np.repeat(1 / WAVES, len(self.curved))]


def learn_curves(z: np.ndarray) -> ColumnCurves:
    """The unit of a column of two values is half their distance, as an sd would blow up a rare category."""
    low, high = z.min(0), z.max(0)
    binary = ((z == low) | (z == high)).all(0)
    curved = np.flatnonzero(~binary) if np.sum(~binary) <= MOST_CURVED else np.zeros(0, int)
    found = np.array([quantile_knots(np.sort(z[:, j]), KNOTS) for j in curved]).reshape(len(curved), 2, KNOTS)
    units = np.where(binary, (high - low) / 2, z.std(0))
    return ColumnCurves(np.where(units > 0, units, 1.0), curved, found[:, 0], found[:, 1] / len(z))


@dataclass(frozen=True, eq=False)
class Relevance:
    """A factor for each feature. Unlike other steps it was learned from labels, so a refit must learn it again."""

    saved_as = "Relevance"

    factors: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x * self.factors
