"""Signs that a figure rests on something false. Each test gives a p-value by resampling."""

import numpy as np
from scipy.sparse import csr_array, issparse
from scipy.special import softmax
from scipy.stats import rankdata

from ssl_prob.information.scores import Point, equally_weighted, log_joint, scores
from ssl_prob.runtime.blocks import Matrix

DRAWS, MOST_LABELS, MOST_NUMBERS = 999, 512, 2**23
MOST_COLUMNS = 100
LEVEL = 0.01
PICKED = 0.04  # the p-value at which labels are no longer taken for a random sample


def labels_agree(point: Point, x: Matrix, truth: np.ndarray, rng: np.random.Generator) -> float | None:
    """Would the labeled rows `x` alone give the same estimate as the joint fit? None if there are too many parameters.

    To first order the two estimates differ by H⁻¹ Σ g, with g = ∇ log p(y | x) at the joint fit, and the sandwich
    H⁻¹ (Σ g gᵀ) H⁻¹ is the covariance of that difference. So this asks whether Σ g is long for its covariance.
    Random signs give the null, which needs no inverse and so holds with fewer labels than parameters.
    Given x, g has mean zero however the rows were chosen.
    """
    room = min(MOST_LABELS, MOST_NUMBERS // point.prior.size)
    if room < min(len(truth), 32):
        return None
    rows = np.sort(rng.permutation(len(truth))[:room])
    nodes, program = equally_weighted(x[rows]), point.path.program
    terms = log_joint(point, nodes)
    own = np.arange(program.n_states) // (program.n_states // program.n_classes) == truth[rows, None]
    given_label = softmax(np.where(own, terms, -np.inf), axis=1)
    joint, g = (np.concatenate(list(scores(point, nodes, d))) for d in (given_label, given_label - softmax(terms, 1)))
    unit = np.sqrt(np.square(joint).sum(0) + np.square(g).sum(0))
    g = np.nan_to_num(g / np.where(unit > 0, unit, 1.0))
    gram, signs = g @ g.T, rng.choice([-1.0, 1.0], (DRAWS, len(g)))
    return _p_value(gram.sum(), np.sum(signs @ gram * signs, axis=1))


def looks_drawn(x: Matrix, z: np.ndarray, p: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> float:
    """Could `rows` be a plain random draw? The least p-value of four statistics, calibrated on true draws.

    Rows that were picked differ from the pool in their mean features `z`, in one column of `x`, in how far out they
    lie, or in how unsure the fit's probabilities `p` are. Their own labels make a fit surer, so that counts one way.
    """
    rows = rng.permutation(rows)[:MOST_LABELS]
    draws = np.array([rows, *(rng.choice(len(z), len(rows), False) for _ in range(DRAWS))])
    means = csr_array((np.full(draws.size, 1 / len(rows)), draws.ravel(), len(rows) * np.arange(len(draws) + 1)))
    means.resize(len(draws), len(z))
    centred = z - z.mean(0)
    second, first = np.sort(p, axis=1)[:, -2:].T
    statistics = [
        np.square(means @ centred).sum(1),
        np.abs(means @ _ranked(np.square(centred).sum(1))),
        -means @ _ranked(first - second),
    ]
    if not issparse(x):
        statistics.append(np.abs(means @ _ranked(x[:, :MOST_COLUMNS])).max(1))
    least = rankdata(-np.round(statistics, 10), "max", axis=1).min(0)
    return _p_value(-float(least[0]), -least[1:])


def _ranked(values: np.ndarray) -> np.ndarray:
    """Each column's ranks, with mean 0 and variance 1."""
    ranks = rankdata(values, axis=0)
    return (ranks - ranks.mean(0)) / np.maximum(ranks.std(0), 1e-12)


def _p_value(observed: float, null: np.ndarray) -> float:
    return float((1 + np.sum(null >= observed - 1e-9 * abs(observed) - 1e-12)) / (1 + len(null)))
