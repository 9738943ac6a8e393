"""Bayesian ridge regression, with its penalty integrated out and each label left out in closed form."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from scipy.special import softmax

RATIOS = 2.0 ** np.arange(-6, 30)  # of the signal's variance to the noise's
LOG_PRIOR = -0.25 * np.abs(np.log(RATIOS / 2))


class Solution(NamedTuple):
    slopes: np.ndarray
    intercept: float
    held_out: np.ndarray  # each label's prediction from the others


class Spectrum(NamedTuple):
    """Of the labeled rows, centred and weighted. One serves every penalty, and every scale of the labels."""

    z: Any
    weights: np.ndarray  # their mean is 1
    vectors: np.ndarray  # (rows, rank)
    values: np.ndarray  # of z zᵀ
    variance: float  # of a row, summed over the columns

    def log_evidence(self, t: np.ndarray) -> np.ndarray:
        """Return log p(t, ratio) up to a constant, for each of `RATIOS`. The noise's variance is integrated out."""
        centred = self._centred(t)
        along = self.vectors.T @ centred
        total = centred @ centred
        signal = RATIOS[:, None] * (self.values / self.variance)
        left = max(total - along @ along, 1e-13 * total, 1e-300) + (1 / (1 + signal)) @ np.square(along)
        return LOG_PRIOR - np.log1p(signal).sum(1) / 2 - (len(t) - 1) / 2 * np.log(left)

    def solve(self, t: np.ndarray) -> Solution:
        signal = RATIOS[:, None] * (self.values / self.variance)
        kept = softmax(self.log_evidence(t)) @ (signal / (1 + signal))
        root = np.sqrt(self.weights)
        centred = self._centred(t)
        along = kept * (self.vectors.T @ centred)
        slopes = self.z.T @ (root * (self.vectors @ (along / self.values)))
        leverage = self.weights / len(t) + np.square(self.vectors) @ kept
        residuals = (centred - self.vectors @ along) / root / np.maximum(1 - leverage, 1e-12)
        return Solution(slopes, float(np.average(t - self.z @ slopes, weights=self.weights)), t - residuals)

    def _centred(self, t: np.ndarray) -> np.ndarray:
        return np.sqrt(self.weights) * (t - self.weights @ t / len(t))


def spectrum_of(z: Any, weights: np.ndarray) -> Spectrum:
    """Work with the smaller of z zᵀ and zᵀ z."""
    n_rows, width = z.shape
    root = np.sqrt(weights)
    if issparse(z) and width >= n_rows:
        inner = (z @ z.T).toarray()
        means = inner @ weights / n_rows
        values, vectors = np.linalg.eigh(
            (inner - means - means[:, None] + means @ weights / n_rows) * np.outer(root, root)
        )
    else:
        dense = z.toarray() if issparse(z) else z
        centred = root[:, None] * (dense - weights @ dense / n_rows)
        values, vectors = np.linalg.eigh(centred.T @ centred if width < n_rows else centred @ centred.T)
        if width < n_rows:
            vectors = centred @ vectors / np.sqrt(np.maximum(values, 1e-300))
    kept = values > 1e-11 * max(values[-1], 1e-3)
    return Spectrum(z, weights, vectors[:, kept], values[kept], max(values[kept].sum() / n_rows, 1e-300))
