"""Two classifiers on the same held-out labels: how much better is the first?"""

from typing import NamedTuple

import numpy as np
from scipy.stats import norm

Z = float(norm.ppf(0.95))  # a 90% interval, in standard errors
CALL = 1.0  # standard errors from zero at which a gain is called


class Gain(NamedTuple):
    estimate: float
    error: float

    @property
    def interval(self) -> tuple[float, float]:
        return max(self.estimate - Z * self.error, -1.0), min(self.estimate + Z * self.error, 1.0)

    @property
    def proven(self) -> float:
        """The part of the estimate that lies beyond the threshold for a call."""
        return float(np.sign(self.estimate) * max(abs(self.estimate) - CALL * self.error, 0.0))

    @property
    def verdict(self) -> str:
        return "helps" if self.proven > 0 else "hurts" if self.proven < 0 else "unclear"


def paired(first: np.ndarray, second: np.ndarray, truth: np.ndarray) -> Gain:
    difference = (first.argmax(1) == truth).astype(float) - (second.argmax(1) == truth)
    n = len(truth)
    return Gain(float(difference.mean()), float(np.sqrt((n * difference.var() + 1) / n**2)))
