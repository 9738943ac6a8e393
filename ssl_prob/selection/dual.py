"""A⁻¹ as covariances between rows, for models with more parameters than a matrix can hold."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.sparse import issparse

from ssl_prob.program.families.kernels import Pairing
from ssl_prob.runtime.blocks import Matrix
from ssl_prob.selection.factors import Design, Factors, stacked

BLAS_ADVANTAGE = 400  # a dense product does about this many multiplications in the time of a sparse one


def inner_products(first: Matrix, second: Matrix) -> np.ndarray:
    """first @ second.T, dense. Of sparse columns, the few that most rows share are multiplied as a dense block."""
    if not issparse(first):
        return first @ second.T
    counts = [np.bincount(x.indices, minlength=x.shape[1]) for x in (first, second)]
    pairs = counts[0] * counts[1]
    common = pairs * BLAS_ADVANTAGE > first.shape[0] * second.shape[0]
    rare = (pairs > 0) & ~common
    products = first[:, common].toarray() @ second[:, common].toarray().T
    products += (first[:, rare] @ second[:, rare].T).toarray()
    return products


def _all_directions(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    product = stacked(first) @ stacked(second).T
    return product.reshape(*first.shape[:2], *second.shape[:2])


ALL = Pairing(lambda x, z: inner_products(x, z)[:, None, :, None], _all_directions)  # (rows, r, rows, r)
OWN = Pairing(lambda x, z: (x * z).sum(1)[:, None, None], lambda a, b: a @ b.mT)  # (rows, r, r)

Kernel = Callable[[Pairing, Factors, Factors], np.ndarray]  # G (Λ + n I_marginal)⁻¹ Gᵀ


@dataclass(frozen=True, eq=False)
class Dual:
    kernel: Kernel
    labeled: Factors

    def variance(self, rows: Factors) -> np.ndarray:
        known = self._known(rows).reshape(*rows.e.shape[:2], -1)
        return self.kernel(OWN, rows, rows) - known @ known.mT

    def design(self, rows: Factors, n_candidates: int, weight: np.ndarray) -> Design:
        m, r = n_candidates, rows.e.shape[1]
        known, weight = self._known(rows), np.repeat(weight, r)
        covariance = self._matrix(rows.take(slice(m)), rows)  # candidates by all rows
        covariance -= known[: m * r] @ known.T
        by_row = covariance.reshape(m, r, -1)
        steps = np.empty((m * r, len(weight)))  # what each label took off the covariance; only those used take memory
        taken = 0

        def label(c: int, inverse_root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            nonlocal taken
            earlier = steps[:taken]
            u = inverse_root.T @ (by_row[c] - earlier[:, c * r : (c + 1) * r].T @ earlier)
            pull = (weight * u).T
            w = covariance @ pull - earlier[:, : m * r].T @ (earlier @ pull)
            steps[taken : taken + r], taken = u, taken + r
            return u[:, : m * r].T.reshape(m, r, r), w.reshape(m, r, r)

        def whitened() -> tuple[np.ndarray, np.ndarray]:
            values, vectors = np.linalg.eigh(covariance[:, : m * r])
            kept = values > 1e-12 * values[-1]
            basis, length = vectors[:, kept], np.sqrt(values[kept])
            targets = (basis / length).T @ (covariance * np.sqrt(weight))
            return (basis * length).reshape(m, r, -1), targets @ targets.T

        own = np.einsum("iaib->iab", by_row[..., : m * r].reshape(m, r, m, r)).copy()
        return Design(own, np.einsum("iat,ibt,t->iab", by_row, by_row, weight), label, whitened)

    def _known(self, rows: Factors) -> np.ndarray:
        """V for which the labels take V Vᵀ off the kernel."""
        if not len(self.labeled.e):
            return np.zeros((rows.e.shape[0] * rows.e.shape[1], 0))
        kernel = self._matrix(rows, self.labeled).T
        return solve_triangular(self._tril, kernel, lower=True, overwrite_b=True, check_finite=False).T

    @functools.cached_property
    def _tril(self) -> np.ndarray:
        kernel = self._matrix(self.labeled, self.labeled)
        kernel[np.diag_indices_from(kernel)] += 1 + 1e-12 * kernel.diagonal()  # the last term outweighs rounding
        try:
            return np.linalg.cholesky(kernel)
        except np.linalg.LinAlgError:
            raise ValueError(
                "The prior's covariances were lost to rounding. Centre and scale the columns of X, or narrow the prior."
            ) from None

    def _matrix(self, first: Factors, second: Factors) -> np.ndarray:
        return self.kernel(ALL, first, second).reshape(first.e.shape[0] * first.e.shape[1], -1)
