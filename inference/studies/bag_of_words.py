"""Steps that the naive Bayes studies share, after Nigam, McCallum, Thrun and Mitchell (2000)."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import xlogy

import ssl_prob as sp

TOL = 1e-6  # on EM's relative change


def equal_length(counts: csr_array, length: float) -> csr_array:
    return csr_array(counts * (length / np.maximum(counts.sum(1), 1))[:, None])


def informative_words(counts: csr_array, labels: np.ndarray, n: int) -> np.ndarray:
    """The `n` words whose presence has the highest mutual information with the class; ties go to the commoner."""
    member = labels[:, None] == np.unique(labels)
    present = ((counts > 0).T @ member.astype(float)).T
    joint = np.stack([present, member.sum(0)[:, None] - present]) / len(labels)
    independent = joint.sum(1, keepdims=True) * member.mean(0)[:, None]
    information = (xlogy(joint, joint) - xlogy(joint, independent)).sum((0, 1))
    return np.sort(np.lexsort((-counts.sum(0), -information.round(12)))[:n])


def fit(model, x: csr_array, labels: np.ndarray, labeled: np.ndarray, unlabeled: np.ndarray, **settings):
    """`sp.fit` on the rows `labeled` with their labels, and the rows `unlabeled` without."""
    y = [*labels[labeled].tolist(), *[None] * len(unlabeled)]
    return sp.fit(model, x[np.r_[labeled, unlabeled]], y, **{"tol": TOL} | settings)
