"""Weights and temperatures for several classifiers, from their predictions of held-out labels.

A rule takes log probabilities of shape (classifiers, rows, classes) and the rows' labels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ssl_prob.labels.evidence import Likelihoods

TEMPERATURES = 2.0 ** (np.arange(-6, 31) / 3)
PRIOR_LABELS = 3.0  # what the members' prior weights are worth
POWER = 0.5  # a plain mean of calibrated members is too unsure, and a geometric one gives each a veto
FIRST, OTHERS = 1.0, 2.0  # made-up labels that favour the first classifier, and that all the others share
LEAN = 0.5  # standard errors by which another classifier must beat the first to replace it
FLOOR = 1e-3  # added to a label's probability, so that one confident mistake decides nothing


class Blend(NamedTuple):
    """p(y | x) ∝ (Σ weight · softmax(log p / temperature)^power)^(1 / power), over the classifiers."""

    weights: np.ndarray
    temperatures: np.ndarray
    power: float = 1.0

    def __call__(self, log_p: np.ndarray) -> np.ndarray:
        p = np.tensordot(self.weights, tempered(log_p, self.temperatures) ** self.power, 1) ** (1 / self.power)
        return p / p.sum(-1, keepdims=True)

    def without(self, left_out: Sequence[int]) -> "Blend":
        weights = np.where(np.isin(np.arange(len(self.weights)), left_out), 0.0, self.weights)
        return self._replace(weights=weights / weights.sum())


Rule = Callable[[np.ndarray, Likelihoods], Blend]


def tempered(log_p: np.ndarray, temperatures: np.ndarray) -> np.ndarray:
    return softmax(log_p / temperatures[:, None, None], axis=-1)


def losses_of(p: np.ndarray, truth: Likelihoods) -> np.ndarray:
    """Each row's Brier score, which one confident mistake does not decide; for a partial label, its log loss."""
    losses = np.square(p - truth.shares(p.shape[-1])).sum(-1)
    losses[..., truth.partial] = -np.log(truth[truth.partial].probability(p[..., truth.partial, :]) + FLOOR)
    return losses


def calibrated(log_p: np.ndarray, truth: Likelihoods, grid: np.ndarray = TEMPERATURES) -> np.ndarray:
    """Each classifier's temperature. The penalty holds it near 1 on thin evidence, yet lets naive Bayes reach 100."""
    sure, partial = (np.flatnonzero(mask)[:: mask.sum() // 2048 + 1] for mask in (truth.sure, truth.partial))
    logits = np.ascontiguousarray(log_p[:, sure] - log_p[:, sure].max(-1, keepdims=True))
    losses = np.array([_summed_brier(logits / t, truth.codes[sure]) for t in grid])
    if len(partial):
        losses += [losses_of(softmax(log_p[:, partial] / t, axis=-1), truth[partial]).sum(1) for t in grid]
    return grid[np.argmin(losses + np.log1p(np.log(grid) ** 2)[:, None], axis=0)]


def _summed_brier(logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Less a constant. The `logits` are at most 0, and are overwritten."""
    odds = np.exp(np.maximum(logits, -100, out=logits), out=logits)  # far smaller numbers are slow
    total = odds @ np.ones(odds.shape[-1])
    return ((np.vecdot(odds, odds) / total - 2 * odds[:, np.arange(len(truth)), truth]) / total).sum(1)


@dataclass(frozen=True, eq=False)
class Stack:
    """The weights of the mixture under which the labels are likeliest, by EM."""

    prior: np.ndarray  # made-up labels that favour each classifier
    power: float = 1.0

    def __call__(self, log_p: np.ndarray, truth: Likelihoods) -> Blend:
        temperatures, prior = calibrated(log_p, truth), self.prior
        likelihood = truth.probability(tempered(log_p, temperatures)) + FLOOR
        weights = prior / prior.sum()
        for _ in range(200):
            weights = (prior + weights * (likelihood @ (1 / (weights @ likelihood)))) / (prior.sum() + len(truth))
        return Blend(weights, temperatures, self.power)


def leaning_to_first(n: int) -> np.ndarray:
    """The prior of a saved blend that records none."""
    return np.r_[FIRST, np.full(n - 1, OTHERS / max(n - 1, 1))]


def choose(log_p: np.ndarray, truth: Likelihoods) -> Blend:
    """All weight on the lowest calibrated loss, if it is clearly below the first classifier's."""
    temperatures = calibrated(log_p, truth)
    losses = losses_of(tempered(log_p, temperatures), truth)
    change = losses - losses[0]
    clear = change.sum(1) + LEAN * np.sqrt(np.square(change).sum(1)) < 0
    return Blend(np.eye(len(log_p))[np.argmin(change.sum(1) * clear)], temperatures)


def among(positions: list[int], rule: Rule) -> Rule:
    """The rule for some of the classifiers; the rest get no weight."""

    def restricted(log_p: np.ndarray, truth: Likelihoods) -> Blend:
        weights, temperatures = np.zeros(len(log_p)), np.ones(len(log_p))
        weights[positions], temperatures[positions], power = rule(log_p[positions], truth)
        return Blend(weights, temperatures, power)

    return restricted
