"""`models.logistic(prior_scale)`, for several labelings at once."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import logsumexp

from ssl_prob.ensemble.solvers.base import Solution, by_fold
from ssl_prob.features.effects import ColumnCurves, Relevance
from ssl_prob.features.encoder import Matrix
from ssl_prob.inference.learner import Folds
from ssl_prob.inference.solver import Estimate, Stop
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.program.trace import Params
from ssl_prob.runtime.interrupts import checkpoint

FIT, REFIT = 1e-4, 1e-2  # the largest slope that is left, in coordinates whose curvature is about 1
CURVATURE = 0.05  # of one label's log-likelihood, roughly, where most labels are predicted well
MOST_ROTATED = 2048  # dimensions; beyond, an eigendecomposition costs more than the steps that it saves
LOGIT_VARIANCE = 10.0  # a priori, of all sparse effects together

Weights = np.ndarray  # (classes, labelings, columns + 1), with the intercept last


class Given(NamedTuple):
    """The labeled rows' labels."""

    weights: np.ndarray  # (classes, labelings, rows); a partial label's weight is divided between its classes
    partial: np.ndarray  # the positions of the rows whose label is partial in any labeling
    log_likelihoods: np.ndarray  # (classes, labelings, those rows)


@dataclass(frozen=True, eq=False)
class Logistic:
    """It works in the span of the labeled rows, where the weights lie."""

    z: Matrix
    counts: np.ndarray
    n_classes: int
    scale: float
    balanced: bool = field(default=False, kw_only=True)  # each class's labels weigh the same together

    def solve(self, labels: Likelihoods, folds: Folds) -> Solution:
        rows = np.flatnonzero(labels.known)
        x, squares, back = _rotated(_with_ones(self.z[rows]))
        v, history, converged = _maximised(x, squares, self._given(labels[None], rows), self.scale, FIT)

        def refits(labelings: Likelihoods, scored: np.ndarray) -> np.ndarray:
            weights = _maximised(x, squares, self._given(labelings, rows), self.scale, REFIT)[0]
            return _logits(weights, x[np.searchsorted(rows, scored)])

        return Solution(_estimate(back(v), history, converged), by_fold(refits, labels, folds))

    def refits(self, labelings: Likelihoods) -> np.ndarray:
        rows = np.flatnonzero(labelings.known.any(0))
        x, squares, back = _rotated(_with_ones(self.z[rows]))
        weights = back(_maximised(x, squares, self._given(labelings, rows), self.scale, REFIT)[0])
        return _logits(weights[..., :-1], self.z) + weights[..., -1].T[:, None]

    def _given(self, labelings: Likelihoods, rows: np.ndarray) -> Given:
        own = labelings[:, rows]
        weights = np.ascontiguousarray(np.moveaxis(own.shares(self.n_classes), 2, 0)) * self.counts[rows]
        if self.balanced:
            sizes = np.maximum(weights.sum(2, keepdims=True), 1e-300)
            weights = weights / sizes * sizes.mean(0)
        partial = np.flatnonzero(own.partial.any(0))
        return Given(weights, partial, np.moveaxis(own[:, partial].log(self.n_classes), 2, 0))


@dataclass(frozen=True, eq=False)
class SparseEffects(Logistic):
    """Each column gets a share of the prior variance that grows with what it alone says of the labels."""

    curves: ColumnCurves  # which made the first columns of z

    def solve(self, labels: Likelihoods, folds: Folds) -> Solution:
        weights, factors, history, converged = self._fitted(labels[None], FIT)
        estimate = _estimate(weights / factors, history, converged)

        def refits(labelings: Likelihoods, scored: np.ndarray) -> np.ndarray:
            return _logits(self._fitted(labelings, REFIT)[0], _with_ones(self.z[scored]))

        return Solution(estimate, by_fold(refits, labels, folds), (Relevance(factors[0, :-1]),))

    def refits(self, labelings: Likelihoods) -> np.ndarray:
        return _logits(self._fitted(labelings, REFIT)[0], _with_ones(self.z))

    def _fitted(self, labelings: Likelihoods, tol: float) -> tuple[Weights, np.ndarray, list[float], bool]:
        rows = np.flatnonzero(labelings.known.any(0))
        x, given = _with_ones(self.z[rows]), self._given(labelings, rows)
        factors = np.ones((len(labelings), x.shape[1]))
        used = len(self.curves.columns)
        factors[:, :used] = np.sqrt(self._variances(x[:, :used], given.weights)) / self.scale
        weights, history, converged = _maximised(x, np.square(x).sum(0), given, self.scale * factors, tol)
        return weights, factors, history, converged

    def _variances(self, x: np.ndarray, given: np.ndarray) -> np.ndarray:
        """(labelings, features), from the excess over chance of each feature's score statistic."""
        weight = given.sum(0)
        free = self.n_classes - 1
        columns = self.curves.columns
        n = np.maximum(weight.sum(1, keepdims=True), 1e-9)
        shares = (given.sum(2, keepdims=True) + 0.5) / (n + self.n_classes / 2)
        spread = np.maximum(weight @ np.square(x) / n - np.square(weight @ x / n), 0) + 1e-6
        chi_square = (np.square((given - weight * shares) @ x) / (n * shares)).sum(0) / spread
        excess = np.maximum(chi_square - free, 0) / np.sqrt(free) * self.curves.amplitudes
        relevance = np.square(1 + np.array([np.bincount(columns, own)[columns] for own in excess]))
        return LOGIT_VARIANCE * relevance / np.maximum(relevance @ self._spreads, 1e-9)[:, None]

    @cached_property
    def _spreads(self) -> np.ndarray:
        return self.z[:: len(self.z) // 1024 + 1, : len(self.curves.columns)].var(0)


def linear_logits(params: Params, z: Matrix) -> np.ndarray:
    logits = z @ np.asarray(params["w"]) + params["intercept"]
    return np.c_[np.zeros(len(logits)), logits] if logits.ndim == 1 else logits


def _maximised(
    x: Any, squares: np.ndarray, labels: Given, scale: float | np.ndarray, tol: float
) -> tuple[Weights, list[float], bool]:
    """With the objective after each step, and whether it converged. `squares` are those of the columns of x."""
    given, partial = labels.weights.copy(), labels.partial
    # Two classes have one vector of weights, which is the difference of two with half the variance.
    weight = given.sum(0)
    variance = np.square(scale) / (1 + (len(given) == 2))
    unit = (1 / variance + CURVATURE * weight.sum() / max(weight.size, 1) * squares) ** -0.5
    penalty = unit**2 / variance
    shape = (*given.shape[:2], len(squares))

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        checkpoint()
        v = flat.reshape(shape)
        logits = ((v * unit).reshape(-1, shape[2]) @ x.T).reshape(given.shape)
        logits -= logits.max(0)
        odds = np.exp(np.maximum(logits, -100))
        total, pull = odds.sum(0), penalty * v
        entropy = 0.0
        if len(partial):  # an E-step: log Σ L e^logit = Σ r logit + Σ r log(L / r), at the responsibilities r
            joint = logits[..., partial] + labels.log_likelihoods
            evidence = logsumexp(joint, axis=0)
            given[..., partial] = weight[:, partial] * np.exp(joint - evidence)
            entropy = np.vdot(weight[:, partial], evidence) - np.vdot(given[..., partial], logits[..., partial])
        errors = (odds * (weight / total) - given).reshape(shape[0] * shape[1], -1)
        value = (weight * np.log(total)).sum() - (given * logits).sum() - entropy + (pull * v).sum() / 2
        return value, ((errors @ x).reshape(shape) * unit + pull).ravel()

    history = [-loss(np.zeros(np.prod(shape)))[0] if len(partial) else -weight.sum() * np.log(len(given))]
    found = minimize(
        loss,
        np.zeros(np.prod(shape)),
        jac=True,
        method="L-BFGS-B",
        callback=lambda intermediate_result: history.append(-intermediate_result.fun),
        options={"gtol": tol, "ftol": 1e-14, "maxcor": 5, "maxiter": 2000},
    )
    return found.x.reshape(shape) * unit, history, found.status != 1


def _estimate(weights: Weights, history: list[float], converged: bool) -> Estimate[Params]:
    own = weights[1, 0] - weights[0, 0] if len(weights) == 2 else weights[:, 0].T
    params = {"w": own[:-1], "intercept": own[-1]}
    return Estimate(params, history, converged, Stop.CONVERGED if converged else Stop.MAX_STEPS)


def _logits(weights: Weights, x: Any) -> np.ndarray:
    return (x @ weights.reshape(-1, weights.shape[2]).T).reshape(-1, *weights.shape[:2]).transpose(2, 0, 1)


def _with_ones(z: Any) -> Any:
    ones = np.ones((z.shape[0], 1))
    return sparse.hstack([z, ones], format="csr") if sparse.issparse(z) else np.hstack([z, ones])


def _rotated(x: Any) -> tuple[Any, np.ndarray, Callable[[Weights], Weights]]:
    """The rows in orthogonal coordinates, each coordinate's sum of squares, and the way back for weights."""
    if not 0 < min(x.shape) <= MOST_ROTATED:
        return x, (x * x).sum(0), lambda v: v
    wide = x.shape[0] < x.shape[1]
    gram = x @ x.T if wide else x.T @ x
    squares, axes = np.linalg.eigh(gram.toarray() if sparse.issparse(gram) else gram)
    kept = squares > 1e-12 * squares[-1]
    squares, axes = squares[kept], axes[:, kept]
    if wide:
        return axes * np.sqrt(squares), squares, lambda v: _times(v / np.sqrt(squares) @ axes.T, x)
    return x @ axes, squares, lambda v: v @ axes.T


def _times(v: np.ndarray, x: Any) -> Weights:
    return (v.reshape(-1, v.shape[2]) @ x).reshape(*v.shape[:2], -1)
