"""Signs that the promise rests on something false. Each test gives a p-value by resampling."""

import numpy as np
from scipy.special import softmax

from ssl_prob.information.scores import Point, equally_weighted, log_joint, scores
from ssl_prob.runtime.blocks import Matrix

DRAWS, MOST_LABELS, MOST_NUMBERS = 999, 512, 2**23
LEVEL = 0.01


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


def resembles(z: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> float:
    """Could `rows` be a random draw? The statistic is the distance from their mean features to those of all rows."""
    rows = rng.permutation(rows)[:MOST_LABELS]
    centre = z.mean(0)

    def distance(drawn: np.ndarray) -> float:
        return float(np.square(z[drawn].mean(0) - centre).sum())

    return _p_value(distance(rows), np.array([distance(rng.choice(len(z), len(rows), False)) for _ in range(DRAWS)]))


def _p_value(observed: float, null: np.ndarray) -> float:
    return float((1 + np.sum(null >= observed * (1 - 1e-9) - 1e-12)) / (1 + len(null)))
