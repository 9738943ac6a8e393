"""The members of "auto" on their rows, to be fitted to any labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ssl_prob.ensemble.numbers.blend import NumberBlend, cases_of, learn_blend
from ssl_prob.ensemble.numbers.members import Member
from ssl_prob.ensemble.numbers.spread import spread_from
from ssl_prob.estimation.copies import Copies, find_copies
from ssl_prob.estimation.numbers import number_folds
from ssl_prob.features.matrix import Matrix
from ssl_prob.inference.learner import Folds
from ssl_prob.inference.protocol import Encoded, Predicted, Regression
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.runtime.frequency import Frequency, or_ones
from ssl_prob.runtime.threads import together

INNER_FOLDS = 4  # for the user's members, which have no closed form for a held-out label


@dataclass(frozen=True, eq=False)
class Problem:
    members: Sequence[Member]
    seen: Sequence[Matrix]  # each member's features of the rows
    own: Sequence[tuple[Regression, Encoded]]  # the user's members, with the rows as each takes them
    representative: np.ndarray  # for each row, the one that stands for it and its copies
    frequency: Frequency
    seed: int
    alone: bool = False  # the user's members are fitted without the unlabeled rows

    def folds(self, labels: Likelihoods) -> Folds:
        """They do not depend on the labels' values."""
        return number_folds(labels, Copies(self.representative), self.seed)

    def blend(self, labels: Likelihoods) -> NumberBlend:
        if not labels.known.any():
            raise ValueError("No label is left to fit to. Label more rows.")
        cases = cases_of(labels.codes, or_ones(self.frequency, len(labels)), self.representative)
        own = np.full((len(self.own), len(cases.rows)), np.nan)
        if self.own and len(cases.rows) > 1:
            inner = self.folds(labels).scored
            scored = [np.concatenate(inner[i::INNER_FOLDS]) for i in range(min(INNER_FOLDS, len(inner)))]
            folds = Folds(scored, self.representative)
            for means, (fit, x) in zip(own, self.own, strict=True):
                held_out = fit.cross_validated(x, labels, folds, self.frequency, self.alone)
                means[np.searchsorted(cases.rows, np.concatenate(scored))] = held_out.mean
        return learn_blend(self.members, self.seen, cases, list(_or_mean(own, labels)))

    def calibrated(self, labels: Likelihoods) -> tuple[NumberBlend, Predicted]:
        """Return the blend with intervals from wholly held-out labels, and the predictions of those labels."""
        folds = self.folds(labels)
        blend = self.blend(labels)
        held_out = self.cross_validated(labels, folds)
        mean = np.zeros(len(labels))
        mean[np.concatenate(folds.scored)] = held_out.mean
        cases = cases_of(labels.codes, or_ones(self.frequency, len(labels)), self.representative)
        spread = spread_from(blend.spread.scale, labels.codes[cases.rows], mean[cases.rows], cases.weights)
        return replace(blend, spread=replace(spread, floor=blend.spread.floor)), held_out

    def cross_validated(self, labels: Likelihoods, folds: Folds) -> Predicted:
        found = self._predicted(folds.labelings(labels), folds.scored, labels.codes)
        return Predicted(*np.concatenate([np.zeros((3, 0)), *found], axis=1))

    def refitted(self, labelings: Sequence[Likelihoods]) -> Predicted:
        rows = np.arange(len(self.representative))
        found = np.array(self._predicted(labelings, [rows] * len(labelings), np.zeros(len(rows))))
        return Predicted(found[:, 0], found[:, 1])

    def _predicted(self, labelings: Sequence[Likelihoods], scored: list[np.ndarray], y: np.ndarray) -> list[np.ndarray]:
        """Return the mean, the variance and the log density of y, at the `scored` rows of each labeling."""
        own = [fit.refitted(x, labelings, self.frequency, self.alone).mean for fit, x in self.own]

        def of_labeling(i: int, rows: np.ndarray) -> np.ndarray:
            blend = self.blend(labelings[i])
            mean = blend.mean([z[rows] for z in self.seen], [_or_mean(means[i, rows], labelings[i]) for means in own])
            return np.array([mean, blend.spread.variance(mean), blend.spread.log_density(mean, y[rows])])

        return together((partial(of_labeling, *job) for job in enumerate(scored)), "Fitting with labels held out")


def _or_mean(means: np.ndarray, labels: Likelihoods) -> np.ndarray:
    """A refit that failed on a row has no opinion about it."""
    return np.where(np.isfinite(means), means, np.nanmean(labels.codes))


def representatives(x: Matrix, labeled: np.ndarray) -> np.ndarray:
    """If all labels are of one row, each is taken for a case of its own, so that some can be held out."""
    found = find_copies(x, labeled).representative
    return found if len(np.unique(found[labeled])) > 1 else np.arange(len(labeled))
