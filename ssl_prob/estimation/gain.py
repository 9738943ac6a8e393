"""How much more accurate is one classifier than another, given few labels and many rows?

They differ only where they disagree. Few labels fall there, but many pool rows do, so a reference model says which is
right on those rows, and the held-out labels correct the reference model.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, ndtri

from ssl_prob.estimation.blend import POWER, PRIOR_LABELS, Stack
from ssl_prob.labels.evidence import Likelihoods

Z = float(ndtri(0.95))  # a 90% interval, in standard errors
CALL, LEAST = 0.8, 0.005  # a gain is called if it is this many standard errors from zero, and this large
TRUST, MOST_TRUST = 6.0, 240.0  # the reference model counts as so many labels for each that it has seen, up to a limit
CREDIT, WIDENING = 0.42, 1.3  # of that trust and of the variance; measured, as the same labels fit and correct it
RIDGE = 0.2  # for features whose variances add up to 1


class Predictions(NamedTuple):
    """Class probabilities on every row from all labels, and on each labeled row without its own."""

    pool: np.ndarray
    held_out: np.ndarray


class Gain(NamedTuple):
    estimate: float
    error: float

    @property
    def interval(self) -> tuple[float, float]:
        return max(self.estimate - Z * self.error, -1.0), min(self.estimate + Z * self.error, 1.0)

    @property
    def shown(self) -> float:
        """The part of the estimate beyond the threshold for a call."""
        return float(np.sign(self.estimate) * max(abs(self.estimate) - max(CALL * self.error, LEAST), 0.0))

    @property
    def verdict(self) -> str:
        return "helps" if self.shown > 0 else "hurts" if self.shown < 0 else "unclear"


def ridge(z: np.ndarray, labeled: np.ndarray, truth: np.ndarray, n_classes: int) -> Predictions:
    """Least squares on the classes' indicators, whose leave-one-out predictions have a closed form."""
    z = np.c_[z, np.full(len(z), np.sqrt(RIDGE))]
    seen, target = z[labeled], np.eye(n_classes)[truth] - 1 / n_classes
    solved = np.linalg.solve(seen.T @ seen + RIDGE * np.eye(z.shape[1]), seen.T)
    scores, leverage = z @ (solved @ target), np.sum(seen * solved.T, axis=1, keepdims=True)
    left_out = target - (target - scores[labeled]) / (1 - leverage)
    sharpness = 2 + 3 * np.log(n_classes)  # a rough scale for logits, which `Stack` then calibrates
    return Predictions(*(np.exp(log_softmax(sharpness * s, axis=1)) for s in (scores, left_out)))


def reference_model(models: Sequence[Predictions], truth: np.ndarray) -> Predictions:
    pool, held_out = (np.log(np.array(part) + 1e-300) for part in zip(*models, strict=True))
    blend = Stack(np.full(len(models), PRIOR_LABELS / len(models)), POWER)(held_out, Likelihoods(truth))
    return Predictions(blend(pool), blend(held_out))


def gain_of(
    first: Predictions, second: Predictions, reference: Predictions, truth: np.ndarray, random: np.ndarray
) -> Gain:
    """`random` marks the labeled rows that stand for the pool. With many of them, this is paired cross-validation."""

    def advantage(judge: np.ndarray, p: np.ndarray, q: np.ndarray) -> np.ndarray:
        rows = np.arange(len(judge))
        return judge[rows, p.argmax(1)] - judge[rows, q.argmax(1)]

    expected = advantage(reference.pool, first.pool, second.pool).mean()
    surprise = advantage(np.eye(first.pool.shape[1])[truth] - reference.held_out, first.held_out, second.held_out)
    trust = min(TRUST * len(truth), MOST_TRUST)
    # One row's difference in accuracy is ±1 where the two disagree, so that share bounds its variance.
    disagree = np.mean(first.pool.argmax(1) != second.pool.argmax(1)) + 0.01
    variance = disagree * (WIDENING / (random.sum() + CREDIT * trust) + 1 / len(first.pool))
    estimate = expected + surprise[random].sum() / (random.sum() + trust)
    return Gain(float(np.clip(estimate, -1, 1)), float(np.sqrt(variance)))


def supported_labels(gain: float, error: float, room: float, n_labeled: int, n_unlabeled: int) -> float:
    """The labels at which a labeled-only fit, whose `error` is greater by `room` on half of them, would `gain` this.

    Error is taken to be a power of the number of labels, through those two points.
    """
    if not gain:
        return float(n_labeled)
    error = max(error, gain + 0.5 / n_labeled, 0.5 / n_labeled)
    doublings = np.log(error / (error - gain)) / np.log1p(max(room, 1e-3) / error)
    return float(np.clip(n_labeled * 2 ** min(doublings, 60), 1, n_labeled + n_unlabeled))
