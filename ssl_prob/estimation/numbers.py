"""A regression tried on its own labels: its held-out predictions, its error, and what more labels would buy."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ssl_prob.display import figure
from ssl_prob.estimation.copies import Copies, copies_of
from ssl_prob.estimation.draws import TAIL
from ssl_prob.estimation.refits import folds_of, halves, subsample
from ssl_prob.estimation.stopping import LEAST_DRAWN, WORTHWHILE, Verdict, few_drawn
from ssl_prob.inference.learner import Folds
from ssl_prob.inference.protocol import Encoded, Predicted, Regression
from ssl_prob.labels.evidence import UNLABELED, Likelihoods
from ssl_prob.runtime.reuse import rows_at

WIDENING = 1.5  # of the variance of a cross-validated loss; measured, as the folds' fits share their labels


class Error(NamedTuple):
    """The root mean squared error on new rows like the pool's, judged on `n_rows` drawn labels that were held out."""

    estimate: float
    interval: tuple[float, float]  # 90%
    n_rows: int
    baseline: float  # that of always guessing the mean


@dataclass(frozen=True, eq=False)
class NumberTrial:
    fit: Regression
    encoded: Encoded  # of `rows`
    rows: np.ndarray  # in X: every labeled row, and a sample that stands for the others
    labels: Likelihoods  # of those rows
    copies: Copies
    seed: int

    @cached_property
    def folds(self) -> Folds:
        return number_folds(self.labels, self.copies, self.seed)

    def predictions(self, fitted: Predicted) -> Predicted:
        """For all rows of X, from the fit's own. A row is predicted without its label, or that of a copy."""
        scored = np.concatenate([np.zeros(0, int), *self.folds.scored])
        if len(scored) < 2:
            return fitted
        held_out = self.fit.cross_validated(self.encoded, self.labels, self.folds)
        place = np.zeros(len(self.labels), int)
        place[scored] = np.arange(len(scored))
        at = place[self.copies.representative[self.labels.known]]
        mean = fitted.mean.copy()
        variance = fitted.variance.copy()
        mean[self.rows[self.labels.known]] = held_out.mean[at]
        variance[self.rows[self.labels.known]] = held_out.variance[at]
        return Predicted(mean, variance)

    def from_halves(self) -> np.ndarray:
        """(labelings, `rows`): the means from fits to half of the labels."""
        hidden = halves(Likelihoods(_as_one_class(self.labels)), self.copies, 2, self.seed)
        return self.fit.refitted(self.encoded, [self.labels.without(~half.known) for half in hidden]).mean


def number_trial_of(fit: Regression, encoded: Encoded, labels: Likelihoods, seed: int) -> NumberTrial:
    rows = subsample(labels.known, seed)
    encoded = [rows_at(x, rows) for x in encoded]
    return NumberTrial(fit, encoded, rows, labels[rows], copies_of(encoded[0].value, labels[rows]), seed)


def with_a_mean(predicted: Predicted) -> Predicted:
    if not np.isfinite(predicted.mean).all():
        raise ValueError('This program gives y no finite mean, so it cannot predict a number. Use another, or "auto".')
    return predicted


def number_folds(labels: Likelihoods, copies: Copies, seed: int) -> Folds:
    return Folds(folds_of(copies.once(_as_one_class(labels)), seed), copies.representative)


def error_of(y: np.ndarray, predicted: np.ndarray, weights: np.ndarray, widening: float = WIDENING) -> Error:
    """From labels that each stand for `weights` rows. Independent errors need a `widening` of only 1.

    Squared errors are skewed, so the range is made for the logarithm of their mean. A sample that has missed the large
    ones shows too little spread as well, so one more row is made up, which adds twice as much as any other. A chosen
    row's error may be far larger, but it stands for few rows.
    """
    shares = weights / weights.sum()
    squares = np.square(y - predicted)
    mean = shares @ squares
    baseline = float(np.sqrt(shares @ np.square(y - shares @ y)))
    n_effective = 1 / (shares @ shares)
    if not mean:
        return Error(0.0, (0.0, 0.0), len(y), baseline)
    relative = squares / mean - 1
    variance = widening * max(shares**2 @ relative**2, 2 / n_effective)
    critical = stdtrit(max(n_effective - 1, 1), 1 - TAIL)
    below = critical * np.sqrt(widening * shares**2 @ relative**2)
    above = critical * np.sqrt(variance + (2 * np.max(shares * relative)) ** 2) + variance / 2
    low, high = np.sqrt(mean * np.exp([-below, above])).tolist()
    return Error(float(np.sqrt(mean)), (low, high), len(y), baseline)


def room(mean: np.ndarray, from_halves: Sequence[np.ndarray] | np.ndarray) -> float:
    """The mean squared error that unlimited labels would take away. `stopping.room` says why the halves show it."""
    return float(np.mean(np.square(np.asarray(from_halves) - mean)))


def gain_of(error: Error, room: float) -> float:
    """As a share of the labels' variance."""
    return min(room, error.estimate**2) / error.baseline**2 if error.baseline else 0.0


def shortfall(error: Error | None) -> str | None:
    """Why a forecast would not be believed yet. The halves of a fit that only guesses the mean agree with it."""
    if error is None or error.n_rows < LEAST_DRAWN:
        return few_drawn(error.n_rows if error else 0, "to be sure of the error")
    if error.baseline and error.interval[1] >= error.baseline:
        return "The predictions are not yet clearly better than always guessing the mean."
    return None


def verdict(error: Error, room: float) -> Verdict:
    """For a fit with no shortfall."""
    gain = gain_of(error, room)
    least = np.sqrt(max(error.estimate**2 - room, 0.0))
    buys = (
        f"Twice the labels may bring the typical error from {figure(error.estimate)} down to {figure(least)}, "
        f"which explains {100 * gain:.1f} points more of the labels' variance."
    )
    return Verdict(False, buys) if gain >= WORTHWHILE else Verdict(True, f"{buys} That is less than 1 point.")


def _as_one_class(labels: Likelihoods) -> np.ndarray:
    return np.where(labels.known, 0, UNLABELED)
