"""The information as dense matrices, and the risk that follows from them."""

import functools
from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import solve_triangular

from ssl_prob.information.curvature import prior_precision
from ssl_prob.information.risk import Sample, covariance, excess_risk, expected_hessian
from ssl_prob.information.scores import Point

NULL = 1e-13  # an eigenvalue this far below the largest, once units are scaled out, is zero


@dataclass(frozen=True, eq=False)
class Parts:
    marginal: np.ndarray
    conditional: np.ndarray
    whitened: dict[bool, list[np.ndarray]] = field(default_factory=dict)  # with the prior and without, once asked for


@dataclass(frozen=True, eq=False)
class Dense:
    point: Point
    method: str
    groups: list[np.ndarray]  # independent estimates of (marginal, conditional[, within classes])
    complete: np.ndarray | None = None  # their exact sum, if it is known

    @functools.cached_property
    def parts(self) -> Parts:
        return self._rescaled(sum(self.groups[1:], self.groups[0]) / len(self.groups))

    @functools.cached_property
    def precision(self) -> np.ndarray:
        return prior_precision(self.point)

    @functools.cached_property
    def jackknife(self) -> list[Parts]:
        """The estimate without each group in turn; empty if it is exact."""
        total, n = sum(self.groups), len(self.groups)
        return [self._rescaled((total - group) / (n - 1)) for group in self.groups] if n > 1 else []

    def risk(self, sample: Sample) -> float:
        return self._risk(self.parts, sample)

    def replicates(self, sample: Sample) -> np.ndarray:
        return np.array([self._risk(parts, sample) for parts in self.jackknife])

    def bias(self, sample: Sample) -> float:
        return 0.0

    def _risk(self, parts: Parts, sample: Sample) -> float:
        """R = ½ tr(H⁻¹ V H⁻¹ I_conditional), which is ½ tr(A⁻¹ I_conditional) when λ = 1."""
        precision, marginal, conditional = self._whitened(parts, sample.prior)
        hessian = precision + expected_hessian(marginal, conditional, sample)
        inverse = np.linalg.inv(hessian) if sample.n_labeled > 0 else inverse_for(hessian, conditional)
        if inverse is None:
            return np.inf
        spread = inverse if sample.weight == 1 else covariance(inverse, marginal, sample)
        return max(float(excess_risk(spread, conditional)), 0.0)

    def _whitened(self, parts: Parts, prior: bool) -> list[np.ndarray]:
        """Return the prior's precision and both parts, in a basis where they add up to the identity."""
        if prior not in parts.whitened:
            precision = self.precision if prior else np.zeros_like(parts.marginal)
            matrices = precision, parts.marginal, parts.conditional
            basis = whitener(precision + parts.marginal + parts.conditional)
            parts.whitened[prior] = [basis.T @ matrix @ basis for matrix in matrices]
        return parts.whitened[prior]

    def _rescaled(self, sampled: np.ndarray) -> Parts:
        """Map the sampled parts so that they add up to the exact whole. Subtracting one would be indefinite."""
        if self.complete is None:
            return Parts(sampled[0], sampled[1])
        basis = self._basis
        values, vectors = np.linalg.eigh(basis.T @ sampled.sum(0) @ basis)
        seen = values > 1e-9
        inverse_root = vectors[:, seen] / np.sqrt(values[seen]) @ vectors[:, seen].T
        root = self.complete @ basis
        t, unseen = root @ inverse_root @ basis.T, root @ vectors[:, ~seen]
        # No draw moved in an unseen direction, such as a very rare word, so none showed a doubtful label there.
        return Parts(_symmetric(t @ sampled[0] @ t.T) + unseen @ unseen.T, _symmetric(t @ sampled[1] @ t.T))

    @functools.cached_property
    def _basis(self) -> np.ndarray:
        assert self.complete is not None
        return whitener(self.complete)


def inverse_for(hessian: np.ndarray, weight: np.ndarray) -> np.ndarray | None:
    """A pseudo-inverse; None if it would leave out a direction that has any weight. Both matrices are whitened."""
    values, vectors = np.linalg.eigh(hessian)
    known = values > 1e-10 * values.max(initial=0)
    if np.vdot(vectors[:, ~known], weight @ vectors[:, ~known]) > 1e-6:
        return None
    return vectors[:, known] / values[known] @ vectors[:, known].T


def _symmetric(matrix: np.ndarray) -> np.ndarray:
    return (matrix + matrix.T) / 2


def scaled_eigen(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Eigenvalues and vectors of the matrix scaled to a unit diagonal, and that scale. Null values are exactly 0."""
    scale = np.sqrt(np.maximum(matrix.diagonal(), 0))
    scale = np.where(scale > 1e-140, scale, 1.0)
    values, vectors = np.linalg.eigh(matrix / scale / scale[:, None])
    return np.where(values > NULL * max(values[-1], 1.0) * np.sqrt(len(values)), values, 0.0), vectors, scale


def whitener(matrix: np.ndarray) -> np.ndarray:
    """W with Wᵀ matrix W = I, over the directions where the matrix is not zero. W Wᵀ is a pseudo-inverse."""
    values, vectors, scale = scaled_eigen(matrix)
    return vectors[:, values > 0] / np.sqrt(values[values > 0]) / scale[:, None]


def inverse_root(precision: np.ndarray) -> tuple[np.ndarray, float]:
    """R with R Rᵀ = precision⁻¹ by Cholesky, and its least pivot once units are scaled out: 0 if it fails."""
    scale = np.sqrt(np.maximum(precision.diagonal(), 1e-300))
    try:
        tril = np.linalg.cholesky(precision / scale / scale[:, None])
    except np.linalg.LinAlgError:
        return np.zeros_like(precision), 0.0
    return solve_triangular(tril, np.diag(1 / scale), lower=True, check_finite=False).T, tril.diagonal().min()
