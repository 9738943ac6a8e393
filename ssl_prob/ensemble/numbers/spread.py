"""How far a label lies from its prediction, as held-out labels show it."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from ssl_prob.ensemble.numbers.scales import Scale
from ssl_prob.features.summaries import rounded

KNOTS = 200  # quantiles that are kept
HEAVIEST = 5  # degrees of freedom of the tail beyond the largest error that was seen


@dataclass(frozen=True, eq=False)
class Spread:
    """Conformal intervals, on the scale where the errors are most alike."""

    saved_as = "Spread"

    scale: Scale
    floor: float  # 0 if no label is negative
    centre: float  # of the errors: a skewed label's mean lies above its middle
    sd: float
    error: float  # the root mean squared error in y, over that of the scale's stretch
    levels: np.ndarray  # rising
    sizes: np.ndarray  # a new error is within each with the chance of its level
    n_labels: int

    def interval(self, mean: np.ndarray, level: float) -> np.ndarray:
        """Return (rows, 2)."""
        size = np.interp(level, self.levels, self.sizes)
        if level > self.levels[-1]:
            tail = stats.t(min(max(self.n_labels - 1, 1), HEAVIEST))
            size *= tail.ppf((1 + level) / 2) / tail.ppf((1 + self.levels[-1]) / 2)
        middle = self.scale(mean) + self.centre
        return np.maximum(self.scale.inverse(middle[:, None] + [-size, size]), self.floor)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return np.square(self.error * self.scale.stretch(mean))

    def log_density(self, mean: np.ndarray, y: np.ndarray) -> np.ndarray:
        errors = self.scale(y) - self.scale(mean) - self.centre
        return stats.t.logpdf(errors, max(self.n_labels - 1, 1), scale=self.sd) - np.log(self.scale.stretch(y))

    def draw(self, mean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        errors = rng.choice([-1, 1], len(mean)) * np.interp(rng.random(len(mean)), self.levels, self.sizes)
        return np.maximum(self.scale.inverse(self.scale(mean) + self.centre + errors), self.floor)


def spread_from(scale: Scale, y: np.ndarray, held_out: np.ndarray, weights: np.ndarray) -> Spread:
    """The k-th smallest of n errors exceeds a new one with chance k / (n + 1), whatever the model."""
    errors = scale(y) - scale(held_out)
    centre = np.average(errors, weights=weights)
    sizes = np.abs(errors - centre) * len(y) / max(len(y) - 1, 1)  # as if the centre were that of the others
    order = np.argsort(sizes)
    levels = np.cumsum(weights[order]) / (weights.sum() + weights @ weights / weights.sum())
    kept = np.unique(np.linspace(0, len(y) - 1, KNOTS).round().astype(int))
    sd = max(np.sqrt(np.average(np.square(sizes), weights=weights)), 1e-14)
    sizes = rounded(sizes[order][kept], sizes[order][kept] / 32)
    floor = 0.0 if y.min() >= 0 else -np.inf
    root = np.sqrt(weights) / scale.unit
    error = np.linalg.norm(root * (y - held_out)) / np.linalg.norm(root * scale.stretch(held_out))
    return Spread(
        scale,
        floor,
        float(centre),
        float(sd),
        max(float(error), 1e-14),
        np.r_[0, levels[kept]],
        np.r_[0, sizes],
        len(y),
    )
