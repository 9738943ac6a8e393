"""A⁻¹ as a matrix over the parameters."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
from scipy.sparse import issparse

from ssl_prob.information.dense import inverse_root, scaled_eigen, whitener
from ssl_prob.selection.factors import Design, Factors, stacked

FLOOR = 1e-6  # the precision, in rows, of a direction that nothing has determined yet


@dataclass(frozen=True, eq=False)
class Primal:
    base: np.ndarray  # Λ + n I_marginal
    jacobian: np.ndarray | None  # of the coordinates of `Factors` in u, if they are not u itself
    labeled: Factors

    def variance(self, rows: Factors) -> np.ndarray:
        rows = _dense(rows)
        root = self._root_for(rows, np.full(len(rows.e), 1 / len(rows.e)))
        return _blocks(rows, root @ root.T)

    def design(self, rows: Factors, n_candidates: int, weight: np.ndarray) -> Design:
        rows = _dense(rows)
        root, candidates = self._root_for(rows, weight), rows.take(slice(n_candidates))
        target = _information(rows.weighted(weight))
        white, covariance = root.T @ target @ root, root @ root.T

        def label(c: int, shrink: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            nonlocal covariance
            v = covariance @ (_written_out(candidates.take(slice(c, c + 1)))[0].T @ shrink)
            both = _times(candidates, np.hstack([v, covariance @ (target @ v)]))
            covariance -= v @ v.T.copy()  # not SciPy's dgemm, whose threads would spin against NumPy's
            return both[..., : v.shape[1]], both[..., v.shape[1] :]

        variance = _blocks(candidates, covariance)
        reach = _blocks(candidates, root @ white @ root.T)
        return Design(variance, reach, label, lambda: (_times(candidates, root), white))

    def _root_for(self, rows: Factors, weight: np.ndarray) -> np.ndarray:
        """R with R Rᵀ = A⁻¹. Where A is singular, a sliver of these rows' information keeps the risk finite."""
        root = self._root
        if root is None:
            root = whitener(self._precision + FLOOR * self._in_u(_information(rows.weighted(weight))))
        return root if self.jacobian is None else self.jacobian @ root

    @functools.cached_property
    def _precision(self) -> np.ndarray:
        return self.base + self._in_u(_information(_dense(self.labeled)))

    @functools.cached_property
    def _root(self) -> np.ndarray | None:
        root, pivot = inverse_root(self._precision)
        return root if pivot >= 1e-5 or (pivot and scaled_eigen(self._precision)[0].all()) else None

    def _in_u(self, information: np.ndarray) -> np.ndarray:
        return information if self.jacobian is None else self.jacobian.T @ information @ self.jacobian


def _dense(rows: Factors) -> Factors:
    return rows._replace(x=rows.x.toarray()) if issparse(rows.x) else rows


def _written_out(rows: Factors) -> np.ndarray:
    x, a, e = rows
    return np.concatenate([(x[:, None, :, None] * a[:, :, None, :]).reshape(*a.shape[:2], -1), e], axis=2)


def _times(rows: Factors, v: np.ndarray) -> np.ndarray:
    """G v."""
    x, a, e = rows
    k = v.shape[1]
    split = x.shape[1] * a.shape[2]
    product = (stacked(e) @ v[split:]).reshape(*e.shape[:2], k)
    if split:
        product += a @ (x @ v[:split].reshape(x.shape[1], -1)).reshape(len(x), -1, k)
    return product


def _information(rows: Factors) -> np.ndarray:
    """Σ GᵀG."""
    x, a, e = rows
    n, d = x.shape
    outputs = a.shape[2]
    explicit = e.shape[2]
    coupling, inner = a.mT @ a, np.empty((d, outputs, d, outputs))
    for s, t in itertools.combinations_with_replacement(range(outputs), 2):
        inner[:, s, :, t] = inner[:, t, :, s] = x.T @ (coupling[:, s, t, None] * x)
    cross = (x.T @ (a.mT @ e).reshape(n, outputs * explicit)).reshape(d * outputs, explicit)
    return np.block([[inner.reshape(d * outputs, d * outputs), cross], [cross.T, stacked(e).T @ stacked(e)]])


def _blocks(rows: Factors, matrix: np.ndarray) -> np.ndarray:
    """G matrix Gᵀ for each row."""
    x, a, e = rows
    n, d = x.shape
    outputs = a.shape[2]
    split = d * outputs
    blocks = (stacked(e) @ matrix[split:, split:]).reshape(e.shape) @ e.mT
    inner, paired = np.empty((n, outputs, outputs)), matrix[:split, :split].reshape(d, outputs, d, outputs)
    for s in range(outputs):  # the matrix is symmetric, so half of the pairs will do
        product = x @ paired[:, s, :, s:].mT.reshape(d, (outputs - s) * d)
        inner[:, s, s:] = inner[:, s:, s] = np.vecdot(product.reshape(n, outputs - s, d), x[:, None])
    cross = (x @ matrix[:split, split:].reshape(d, outputs * e.shape[2])).reshape(n, outputs, e.shape[2])
    mixed = a @ cross @ e.mT
    return blocks + a @ inner @ a.mT + mixed + mixed.mT
