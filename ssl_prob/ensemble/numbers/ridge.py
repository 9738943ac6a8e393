"""Bayesian ridge regression, with its penalty integrated out and each label left out in closed form."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from scipy.special import softmax

from ssl_prob.features.summaries import rounded

RATIOS = 2.0 ** np.arange(-6, 30)  # of the signal's variance to the noise's
LOG_PRIOR = -0.25 * np.abs(np.log(RATIOS / 2))
MOST_EXACT = 400  # with more labels and more features than this, no matrix of them is decomposed
LARGE_FOLDS = 4


class Solution(NamedTuple):
    slopes: np.ndarray
    intercept: float
    held_out: np.ndarray  # each label's prediction from the others
    penalty: float  # the noise's variance over that of a slope


class Spectrum(NamedTuple):
    """Of the labeled rows, centred and weighted. One serves every penalty, and every scale of the labels."""

    z: Any
    weights: np.ndarray  # their mean is 1
    vectors: np.ndarray  # (rows, rank)
    values: np.ndarray  # of z zᵀ
    variance: float  # of a row, summed over the columns

    def log_evidence(self, t: np.ndarray) -> np.ndarray:
        """Return log p(t, ratio) up to a constant, as (..., `RATIOS`). The noise's variance is integrated out."""
        centred = self._centred(t)
        along = np.square(centred @ self.vectors)
        total = np.vecdot(centred, centred)
        signal = RATIOS[:, None] * (self.values / self.variance)
        outside = np.maximum(total - along.sum(-1), 1e-13 * total + 1e-300)
        left = outside[..., None] + along @ (1 / (1 + signal.T))
        return LOG_PRIOR - np.log1p(signal).sum(1) / 2 - (t.shape[-1] - 1) / 2 * np.log(left)

    def solve(self, t: np.ndarray) -> Solution:
        posterior = softmax(self.log_evidence(t))
        signal = RATIOS[:, None] * (self.values / self.variance)
        kept = posterior @ (signal / (1 + signal))
        root = np.sqrt(self.weights)
        centred = self._centred(t)
        along = kept * (self.vectors.T @ centred)
        slopes = self.z.T @ (root * (self.vectors @ (along / self.values)))
        leverage = self.weights / len(t) + np.square(self.vectors) @ kept
        residuals = (centred - self.vectors @ along) / root / np.maximum(1 - leverage, 1e-12)
        intercept = self.weights @ (t - self.z @ slopes) / len(t)
        return Solution(slopes, intercept, t - residuals, self.variance / np.exp(posterior @ np.log(RATIOS)))

    def _centred(self, t: np.ndarray) -> np.ndarray:
        return np.sqrt(self.weights) * (t - (t @ self.weights)[..., None] / t.shape[-1])


def spectrum_of(z: Any, weights: np.ndarray) -> Spectrum:
    """Work with the smaller of z zᵀ and zᵀ z."""
    n_rows, width = z.shape
    weights = weights / weights.mean()
    root = np.sqrt(weights)
    if issparse(z) and width >= n_rows:
        inner = (z @ z.T).toarray()
        means = inner @ weights / n_rows
        inner += means @ weights / n_rows - means - means[:, None]
        values, vectors = np.linalg.eigh(inner * np.outer(root, root))
    else:
        dense = z.toarray() if issparse(z) else z
        centred = root[:, None] * (dense - weights @ dense / n_rows)
        values, vectors = np.linalg.eigh(centred.T @ centred if width < n_rows else centred @ centred.T)
        if width < n_rows:
            vectors = centred @ vectors / np.sqrt(np.maximum(values, 1e-300))
    kept = values > 1e-11 * max(values[-1], 1e-3)
    return Spectrum(z, weights, vectors[:, kept], values[kept], values[kept].sum() / n_rows if kept.any() else 1.0)


def tuning_rows(z: Any) -> np.ndarray:
    """Return the rows on which a member's few settings are chosen: all, unless the matrix is both long and wide."""
    n_rows = z.shape[0]
    return np.arange(n_rows) if min(z.shape) <= MOST_EXACT else np.linspace(0, n_rows - 1, MOST_EXACT).astype(int)


def solutions(z: Any, targets: list[np.ndarray], weights: np.ndarray) -> list[Solution]:
    """Return one for each of `targets`, rounded."""
    if min(z.shape) <= MOST_EXACT:
        found = list(map(spectrum_of(z, weights).solve, targets))
    else:
        some = tuning_rows(z)
        spectrum = spectrum_of(z[some], weights[some])
        found = [_iterated(z, t, weights, spectrum.solve(t[some]).penalty) for t in targets]
    return [_rounded(solution, z, t, weights) for solution, t in zip(found, targets, strict=True)]


def _iterated(z: Any, t: np.ndarray, weights: np.ndarray, penalty: float) -> Solution:
    from sklearn.linear_model import Ridge

    ridge = Ridge(penalty, solver="lsqr", max_iter=100)
    unit = t.std() or 1.0
    fold = np.arange(len(t)) % LARGE_FOLDS
    held_out = np.zeros(len(t))
    for hidden in (fold == f for f in range(LARGE_FOLDS)):
        held_out[hidden] = ridge.fit(z[~hidden], t[~hidden] / unit, weights[~hidden]).predict(z[hidden])
    ridge.fit(z, t / unit, weights)
    return Solution(unit * ridge.coef_, unit * ridge.intercept_, unit * held_out, penalty)


def _rounded(solution: Solution, z: Any, t: np.ndarray, weights: np.ndarray) -> Solution:
    """Round the slopes by about as much as one row moves them. Exact, they are a sum of rows that can be undone."""
    residual = np.sqrt(np.mean(np.square(weights * (t - solution.held_out))))
    squares = z * z
    cells = squares.sum(0) / np.maximum(abs(z).sum(0), 1e-300)  # a typical one of each column
    cell = np.median(cells[cells > 0] if cells.any() else 0.0)  # a step that followed a column's own cell would show it
    slopes = rounded(solution.slopes, residual * cell / (solution.penalty + weights @ squares))
    return solution._replace(slopes=slopes, intercept=weights @ (t - z @ slopes) / len(t))
