"""What rows with several answers show about the people who gave them, and how far their errors can move a figure.

Two people's answers cannot show which of them is right, nor whether a class is given too often or too seldom. But if
people err independently, their disagreement bounds both: with d the chance that one says a class and another does not,
single answers miss that class in at most d / (1 − e) of all rows, where e is the share of its answers in dispute.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ssl_prob.estimation.accuracy import ratio
from ssl_prob.estimation.draws import TAIL, Range
from ssl_prob.estimation.totals import Known, Totals

LEAST_SHARED = 20  # rows with several answers. Fewer are mostly corrections, which say nothing of the usual row


class Fallibility(NamedTuple):
    disputed: np.ndarray  # (classes,): d
    error: np.ndarray  # (classes,): its standard error
    given: np.ndarray  # (classes,): the share of the answers
    rivals: np.ndarray  # (classes, classes): of a class's disputes, the share with each other class
    lead: np.ndarray  # (rows,): the votes by which the row's label leads; 0 if it has none, or none that is in doubt

    def within(self, rows: np.ndarray) -> "Fallibility":
        return self._replace(lead=self.lead[rows])

    def bias(self, weights: np.ndarray) -> np.ndarray:
        """(2, classes): the most rows that a class can have too many, and too few. The first are its rivals' losses.

        `weights` are the rows that each label stands for.
        """
        rates = np.minimum(self.disputed / np.maximum(self.given, 1e-300), 0.5)  # beyond, people do worse than chance
        odds = (rates / (1 - rates))[:, None]
        sizes = np.bincount(self.lead, weights)[1:]
        more = np.arange(len(sizes))
        # Each label counts by its chance to be wrong, beside that of a single answer.
        exposed = odds**more * (1 + odds) / (1 + odds ** (more + 1)) @ sizes
        lost = exposed / (1 - rates)
        return self.disputed * np.array([self.rivals @ lost, lost])


class Judged(NamedTuple):
    """One person's answers, beside the others' on the same rows."""

    n_shared: int
    agreement: float  # with the others, one by one
    low: float  # of the accuracy
    high: float


def tallies_of(codes: np.ndarray, n_classes: int) -> np.ndarray:
    """(rows, classes), from the class that each person gave each row; negative for none."""
    rows, people = np.nonzero(codes >= 0)
    flat = np.bincount(rows * n_classes + codes[rows, people], minlength=len(codes) * n_classes)
    return flat.reshape(len(codes), n_classes)


def agreement_of(tallies: np.ndarray) -> float:
    """The chance that two people give a row the same class. Each row has two answers or more."""
    return float(1 - _disputes(tallies).sum(1).mean())


def fallibility_of(tallies: np.ndarray, lead: np.ndarray) -> Fallibility:
    disputes = _disputes(tallies)
    disputed = disputes.mean(0)
    given = (tallies / tallies.sum(1, keepdims=True)).mean(0)
    error = np.sqrt(disputes.var(0) * len(disputes) + 0.25) / len(disputes)  # with one more row in dispute
    n = tallies.sum(1, keepdims=True)
    pairs = ((tallies / (n * (n - 1))).T @ tallies + 1e-9) * (1 - np.eye(len(given)))
    return Fallibility(disputed, error, given, pairs / pairs.sum(1, keepdims=True), lead)


def allowing(
    totals: list[Totals],
    known: Known,
    groups: list[np.ndarray] | None,
    fallibility: Fallibility | None,
    tail: float = TAIL,
) -> list[Totals]:
    """Counts of the true classes, from those of the labels in each group, or in all rows as one."""
    if fallibility is None:
        return totals
    if groups is None:
        return [_widened(totals[0], fallibility, known.weights, tail)]
    pairs = zip(totals, groups, strict=True)
    return [_widened(own, fallibility.within(rows), known.within(rows).weights, tail) for own, rows in pairs]


def _widened(totals: Totals, fallibility: Fallibility, weights: np.ndarray, tail: float) -> Totals:
    estimate, low, high = totals.counts
    bias = fallibility.bias(weights)
    at_most = fallibility._replace(disputed=fallibility.disputed - ndtri(tail) * fallibility.error).bias(weights)
    undecided = np.minimum(totals.undecided, [estimate - low, high - estimate])
    chance = np.hypot([estimate - low, high - estimate] - undecided, at_most - bias)
    below, above = bias + undecided + chance
    low = np.maximum(np.floor(estimate - below + 1e-6), 0)
    high = np.minimum(np.ceil(estimate + above - 1e-6), totals.n_rows)
    return Totals(Range(estimate, low, high), undecided + bias, totals.n_rows)


def wrong_shares(fallibility: Fallibility, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """At most: the share of all labels that are wrong, and that of each class's."""
    missed = fallibility.bias(weights)[1] / max(weights.sum(), 1e-300)
    return min(float(missed.sum()), 1.0), np.minimum(missed / np.maximum(fallibility.given, 1e-300), 1)


def against_truth(share: Range, wrong: np.ndarray | float) -> Range:
    """A share of right predictions. A wrong label makes a right one look wrong, and can match a wrong one."""
    estimate, low, high = share
    return Range(estimate, np.maximum(low - wrong * (1 - low), 0), np.minimum(high + wrong, 1))


def judged(codes: np.ndarray, tallies: np.ndarray) -> Judged:
    """`codes` are one person's, on rows that others answered too, and `tallies` are all answers to those.

    The others err as well, so agreement with them is a floor. Only rows on which several of them agree give a ceiling.
    """
    n_others = tallies.sum(1) - 1
    others = tallies - (codes[:, None] == np.arange(tallies.shape[1]))
    agreeing = others[np.arange(len(codes)), codes] / n_others
    with_all = _share(agreeing > 0.5)
    confirmed = (others.max(1) >= 2) & (others.max(1) >= n_others * 0.75)
    with_confirmed = _share(agreeing[confirmed] > 0.5)
    low = min(max(with_all.low, with_confirmed.low), with_confirmed.high)
    return Judged(len(codes), float(agreeing.mean()), low, with_confirmed.high)


def _share(hits: np.ndarray) -> Range:
    return ratio(np.ones(hits.sum()), np.ones(np.sum(~hits)), np.zeros(0), 1.0)


def _disputes(tallies: np.ndarray) -> np.ndarray:
    """(rows, classes): of the ordered pairs of a row's answers, the share in which only the first is the class."""
    n = tallies.sum(1, keepdims=True)
    return tallies * (n - tallies) / (n * (n - 1))
