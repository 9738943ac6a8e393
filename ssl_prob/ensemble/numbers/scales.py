"""The scale on which skewed labels are fitted, and the way back to their mean."""

from dataclasses import dataclass

import numpy as np

from ssl_prob.features.summaries import rounded

STRAIGHT = 2.0**14  # a unit of so many sd bends nothing
REACH = 1.0  # beyond the labels: about twice the furthest on a bent scale, and no limit on the straight one
UNITS = 2.0 ** np.arange(-3, 2)  # in sd


@dataclass(frozen=True)
class Scale:
    """t = asinh((y - origin) / unit): straight near the origin, and a logarithm far from it on either side."""

    saved_as = "LabelScale"

    origin: float
    unit: float

    def __call__(self, y: np.ndarray) -> np.ndarray:
        return np.arcsinh((y - self.origin) / self.unit)

    def inverse(self, t: np.ndarray) -> np.ndarray:
        return self.origin + self.unit * np.sinh(np.clip(t, -300, 300))

    def stretch(self, y: np.ndarray) -> np.ndarray:
        """Return dy / dt."""
        return np.hypot(y - self.origin, self.unit)


@dataclass(frozen=True)
class Mean:
    """From a prediction of t to the mean of y, by Duan's smearing estimate.

    Beyond the labels' range it goes on in a straight line, as an exponential would turn a small error into a huge one.
    """

    saved_as = "LabelMean"

    scale: Scale
    smearing: float
    low: float
    high: float

    def __call__(self, t: np.ndarray) -> np.ndarray:
        within = np.clip(t, self.low, self.high)
        beyond = np.clip(t - within, -REACH, REACH)
        return self.scale.origin + self.scale.unit * self.smearing * (np.sinh(within) + np.cosh(within) * beyond)


def mean_on(scale: Scale, t: np.ndarray, held_out: np.ndarray, weights: np.ndarray) -> Mean:
    smearing = np.average(np.cosh(np.clip(t - held_out, -3, 3)), weights=weights)
    low, high = rounded(np.array([t.min(), t.max()]), t.std() / 2)
    return Mean(scale, float(smearing), float(low), float(high))


def scales_for(y: np.ndarray) -> list[Scale]:
    """Return the straight scale, and then those that bend at either end of the labels, or at 0."""
    sd = spread_of(y)
    centre, low, high = rounded(np.array([y.mean(), y.min(), y.max()]), np.array(sd / 2)).tolist()
    origins = [0.0 if 0 <= y.min() < sd else low, high]
    bent = [Scale(origin, sd * unit) for origin in origins for unit in UNITS.tolist()]
    first, median, third = np.quantile(y, [0.25, 0.5, 0.75])
    if 1e-9 * sd < third - first < sd / 2:  # a few labels make the sd, so the others need a finer unit
        middle, unit = rounded(np.array([median, third - first]), (third - first) / 2).tolist()
        bent += [Scale(middle, unit), Scale(0.0 if 0 <= y.min() < unit else middle - 2 * unit, unit / 4)]
    return [Scale(centre, STRAIGHT * sd), *bent]


def spread_of(y: np.ndarray) -> float:
    """Return about the sd. Labels that are all equal have only their size to go by."""
    size = float(np.abs(y).max()) or 1.0
    sd = size * (y / size).std() if np.ptp(y) > 1e-13 * size else size
    return float(rounded(np.array(sd), np.array(sd / 4)))
