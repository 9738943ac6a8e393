"""The information in a row's label as a sum of squares, I_conditional(x) = GᵀG, and what is asked of A⁻¹."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy.sparse import issparse, vstack

from ssl_prob.runtime.blocks import Matrix


class Factors(NamedTuple):
    """G for some rows, as [x ⊗ a, e]. A linear predictor never has its x ⊗ a written out."""

    x: Matrix  # (rows, d)
    a: np.ndarray  # (rows, r, outputs): the slope along each predictor or component
    e: np.ndarray  # (rows, r, explicit): the slope along each other coordinate

    def take(self, rows: np.ndarray | slice) -> "Factors":
        return Factors(self.x[rows], self.a[rows], self.e[rows])

    def mixed(self, left: np.ndarray) -> "Factors":
        """left @ G for each row."""
        return Factors(self.x, left @ self.a, left @ self.e)

    def weighted(self, weight: np.ndarray) -> "Factors":
        root = np.sqrt(weight)[:, None, None]
        return Factors(self.x, root * self.a, root * self.e)

    def sizes(self) -> np.ndarray:
        """tr GᵀG."""
        lengths = (self.x * self.x).sum(1) if issparse(self.x) else np.nansum(np.square(self.x), 1)
        return lengths * np.square(self.a).sum((1, 2)) + np.square(self.e).sum((1, 2))


def explicit(g: np.ndarray) -> Factors:
    return Factors(np.zeros((len(g), 0)), g[..., :0], g)


def stacked(array: np.ndarray) -> np.ndarray:
    """(rows, r, k) as one matrix of directions."""
    return array.reshape(array.shape[0] * array.shape[1], array.shape[2])


def joined(first: Factors, second: Factors) -> Factors:
    x = vstack([first.x, second.x], "csr") if issparse(first.x) else np.concatenate([first.x, second.x])
    return Factors(x, np.concatenate([first.a, second.a]), np.concatenate([first.e, second.e]))


class Design(NamedTuple):
    """Candidates beside A and I_p."""

    variance: np.ndarray  # (candidates, r, r): G A⁻¹ Gᵀ
    reach: np.ndarray  # (candidates, r, r): G A⁻¹ I_p A⁻¹ Gᵀ
    # Add candidate c to A, given R with R Rᵀ = (I + variance[c])⁻¹. For v = A⁻¹ G_cᵀ R, so that A⁻¹ falls by v vᵀ,
    # it returns G v and G A⁻¹ I_p v.
    label: Callable[[int, np.ndarray], tuple[np.ndarray, np.ndarray]]
    # G of shape (candidates, r, k) and I_p, in coordinates where A = I. Valid before any `label`.
    whitened: Callable[[], tuple[np.ndarray, np.ndarray]]


class Posterior(Protocol):
    """The normal with precision A = Λ + n I_marginal + Σ labeled I_conditional(x)."""

    def variance(self, rows: Factors) -> np.ndarray:
        """G A⁻¹ Gᵀ for each row."""

    def design(self, rows: Factors, n_candidates: int, weight: np.ndarray) -> Design:
        """The first rows are the candidates, and I_p = Σ weight · GᵀG over all of them."""
