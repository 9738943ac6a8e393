"""The pieces from which a family builds its Fisher kernel: inner products of scores, in the metric of I⁻¹."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from ssl_prob.runtime.blocks import Matrix


class Pairing(NamedTuple):
    """Which pairs of rows a kernel is wanted for. The results of the two functions broadcast."""

    rows: Callable[[Matrix, Matrix], np.ndarray]  # of (rows, d)
    directions: Callable[[np.ndarray, np.ndarray], np.ndarray]  # of (rows, r, k)


class Slopes(NamedTuple):
    """Some rows at one site. Their scores are Σ a[..., k] · (the score of the values in component k)."""

    values: Matrix  # (rows, m)
    a: np.ndarray  # (rows, r, components)


class Statistic(NamedTuple):
    """values + amount ⊗ offset, which has mean 0 and covariance I in one component. Sparse values stay sparse."""

    values: Matrix  # (rows, columns)
    amount: np.ndarray  # (rows,)
    offset: np.ndarray  # (columns,)


def elementwise(function: Callable[..., np.ndarray], values: Matrix, *by_column: np.ndarray) -> Statistic:
    """`function(values, *by_column)`, which is 0 at a gap."""
    ones = np.ones(values.shape[0])
    if not issparse(values):
        return Statistic(np.nan_to_num(function(values, *by_column)), ones, np.zeros(values.shape[1]))
    at_zero = function(0.0, *by_column)
    data = function(values.data, *(p[values.indices] for p in by_column)) - at_zero[values.indices]
    return Statistic(csr_array((data, values.indices, values.indptr), values.shape), ones, at_zero)


def z_scores(values: Matrix, mean: np.ndarray, variance: np.ndarray) -> Statistic:
    return elementwise(lambda v, mean, sd: (v - mean) / sd, values, mean, np.sqrt(np.maximum(variance, 1e-12)))


def products(pair: Pairing, s: Statistic, t: Statistic) -> np.ndarray:
    found = pair.rows(s.values, t.values)
    if s.offset.any():
        left = np.c_[s.values @ s.offset + s.amount * (s.offset @ s.offset), s.amount]
        found += pair.rows(left, np.c_[t.amount, t.values @ s.offset])
    return found
