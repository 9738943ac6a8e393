"""Weights and temperatures for several classifiers, from their predictions of held-out labels."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

TEMPERATURES = np.geomspace(1 / 8, 512, 37)


class Blend(NamedTuple):
    """p(y | x) = Σ weight · softmax(log p / temperature), over the members."""

    weights: np.ndarray
    temperatures: np.ndarray

    def __call__(self, log_p: np.ndarray) -> np.ndarray:
        return np.tensordot(self.weights, softmax(log_p / self.temperatures[:, None, None], axis=-1), 1)


def brier(p: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """For each row, along the last axis but one."""
    return np.square(p - np.eye(p.shape[-1])[truth]).sum(-1)


def temperature(log_p: np.ndarray, truth: np.ndarray) -> float:
    scores = np.array([brier(softmax(log_p / t, axis=1), truth).sum() for t in TEMPERATURES])
    return float(TEMPERATURES[np.argmin(scores + 0.05 * np.log(TEMPERATURES) ** 2)])


def weigh(log_p: np.ndarray, truth: np.ndarray) -> Blend:
    temperatures = np.array([temperature(member, truth) for member in log_p])
    scores = brier(softmax(log_p / temperatures[:, None, None], axis=-1), truth).sum(1)
    return Blend(softmax(-scores), temperatures)
