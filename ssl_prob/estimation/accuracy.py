"""A classifier's accuracy, precision and recall, as ratios of totals. A plain random sample has equal weights."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from ssl_prob.estimation.draws import TAIL, Range


class Accuracy(NamedTuple):
    """On new rows like the pool's, judged on `n_rows` drawn labels, each hidden from the fit that predicted it."""

    estimate: float
    interval: tuple[float, float]  # 90%
    n_rows: int


class Weighted(NamedTuple):
    """Labels that stand for the pool."""

    codes: np.ndarray  # each row's class; negative if that is not sure
    weights: np.ndarray  # how many rows each stands for
    heaviest: float  # what the least likely draw would stand for
    case: np.ndarray  # for each row, the one that carries the weight of all its copies


def plain_sample(codes: np.ndarray) -> Weighted:
    return Weighted(codes, np.ones(len(codes)), 1.0, np.arange(len(codes)))


def accuracy(labels: Weighted, said: np.ndarray) -> Range:
    """`said` is the class that each row is predicted to have."""
    return _right_among(labels, said, np.ones(len(said), bool))


def precision(labels: Weighted, said: np.ndarray, n_classes: int) -> Range:
    return Range(*np.transpose([_right_among(labels, said, said == k) for k in range(n_classes)]))


def recall(labels: Weighted, said: np.ndarray, n_classes: int) -> Range:
    weights = np.bincount(labels.case, labels.weights, len(said))
    unknown = labels.codes < 0
    by_class = []
    for k in range(n_classes):
        found = weights[(labels.codes == k) & (said == k)]
        missed = weights[(labels.codes == k) & (said != k)]
        # A row with no label can only be missed if it is not predicted, and only be found if it is.
        worst, best = (
            ratio(found, missed, weights[doubtful], min(labels.heaviest, doubtful.sum() + 1))
            for doubtful in (unknown & (said != k), unknown & (said == k))
        )
        by_class.append((np.clip(worst.estimate, worst.low, best.high), worst.low, best.high))
    return Range(*np.transpose(by_class))


def baseline(labels: Weighted) -> float:
    """The accuracy of always guessing the commonest class."""
    known = labels.codes >= 0
    sizes = np.bincount(labels.codes[known], labels.weights[known], 1)
    return float(sizes.max() / max(sizes.sum(), 1e-300))


def ratio(right: np.ndarray, wrong: np.ndarray, unknown: np.ndarray, unseen: float) -> Range:
    """right / (right + wrong) on new rows, from the weights of the rows of each kind.

    Each end counts the `unknown` rows against itself, and one more row of weight `unseen`. Weighted counts are taken
    to be gamma variables (Fay and Feuer, 1997), so with equal weights this is Clopper and Pearson's interval. That
    errs wide, which offsets the dependence between cross-validated errors.
    """
    total = right.sum() + wrong.sum()
    low = _lower_end(right, np.r_[wrong, unknown, unseen])
    high = 1 - _lower_end(wrong, np.r_[right, unknown, unseen])
    return Range(float(np.clip(right.sum() / total if total else 0.0, low, high)), low, high)


def _right_among(labels: Weighted, said: np.ndarray, rows: np.ndarray) -> Range:
    """A row stands for no more than the unlabeled ones among `rows`, which are few once a class was sought out.

    If there are none, each row counts once, however it came to be labeled.
    """
    unknown = rows & (labels.codes < 0)
    most = unknown.sum() + 1
    weights = np.bincount(labels.case, np.clip(labels.weights, most == 1, most), len(said))
    right = rows & (said == labels.codes)
    return ratio(weights[right], weights[rows & ~right & ~unknown], weights[unknown], min(labels.heaviest, most))


def _lower_end(right: np.ndarray, wrong: np.ndarray) -> float:
    if not right.any():
        return 0.0
    scales = [weights @ weights / weights.sum() for weights in (right, wrong)]
    share = betaincinv(right.sum() / scales[0], wrong.sum() / scales[1], TAIL)
    return float(scales[0] * share / (scales[0] * share + scales[1] * (1 - share)))
