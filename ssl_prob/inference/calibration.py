"""Correct a classifier's class shares and its confidence, when some labels were picked by their class."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

LEAST_P = 1e-6  # a model that is surer than this says no more by it
SLOPE_SCALE, OFFSET_SCALE = 0.75, 0.9  # prior sds: of the slope's logarithm, and of an offset at most
LEAST_LABELS, MOST_ROWS = 6, 5000


@dataclass(frozen=True, eq=False)
class Calibration:
    """p(y | x) ∝ exp(slope · log p + offset of the class)."""

    saved_as = "Calibration"

    slope: float
    offsets: np.ndarray
    costs: np.ndarray | None = None  # true class by predicted class, if errors differ in cost

    def __call__(self, p: np.ndarray) -> np.ndarray:
        return softmax(self.slope * _logs(p) + self.offsets, axis=1)


def corrected(calibration: Calibration | None, p: np.ndarray) -> np.ndarray:
    return p if calibration is None else calibration(p)


def decided(calibration: Calibration | None, p: np.ndarray) -> np.ndarray:
    """For each row of corrected probabilities, the class of least expected cost: with equal costs, the likeliest."""
    return p.argmax(1) if calibration is None or calibration.costs is None else (p @ calibration.costs).argmin(1)


def calibration_of(held_out: np.ndarray, truth: np.ndarray, picked: np.ndarray, pool: np.ndarray) -> Calibration:
    """The one under which the held-out labels are likeliest.

    A row that was selected by its x has likelihood p(y | x). One that was `picked` to stand for its class has
    p(x | y) ∝ p(y | x) / p(y), as in a case-control study, where p(y) is the mean of p(y | x) over the `pool`.
    """
    n_classes = pool.shape[1]
    tested = np.bincount(truth, minlength=n_classes)[truth] > 1  # a class's only label cannot be predicted without it
    if tested.sum() < LEAST_LABELS:
        return Calibration(1.0, np.zeros(n_classes))
    logs, rows = _logs(held_out[tested]), _logs(pool[:: len(pool) // MOST_ROWS + 1])
    labels = np.eye(n_classes)[truth[tested]]
    n_picked = picked[tested] @ labels
    scale = OFFSET_SCALE * np.sqrt(np.max(n_picked / np.maximum(labels.sum(0), 1)))  # other labels dilute the bias

    def loss(standard: np.ndarray) -> tuple[float, np.ndarray]:
        slope, offsets = np.exp(SLOPE_SCALE * standard[0]), scale * standard[1:]
        log_p, p = log_softmax(slope * logs + offsets, axis=1), softmax(slope * rows + offsets, axis=1)
        shares = p.mean(0) + 1e-300
        value = n_picked @ np.log(shares) - np.sum(labels * log_p) + standard @ standard / 2
        by_label, by_row = np.exp(log_p) - labels, p * (n_picked / shares - (p @ (n_picked / shares))[:, None]) / len(p)
        by_slope = np.sum(by_label * logs) + np.sum(by_row * rows)
        return value, standard + np.r_[SLOPE_SCALE * slope * by_slope, scale * (by_label.sum(0) + by_row.sum(0))]

    best = minimize(loss, np.zeros(n_classes + 1), jac=True, method="L-BFGS-B", bounds=[(-6, 6)] * (n_classes + 1)).x
    return Calibration(float(np.exp(SLOPE_SCALE * best[0])), scale * best[1:])


def _logs(p: np.ndarray) -> np.ndarray:
    return np.log(p + LEAST_P)
