"""How one question of a loop stands. Nothing in it changes, so whatever is worked out is kept."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy.stats import hypergeom

from ssl_prob.estimation import means
from ssl_prob.estimation.accuracy import Weighted, accuracy
from ssl_prob.estimation.draws import Range, Sample
from ssl_prob.estimation.means import KnownNumbers
from ssl_prob.estimation.numbers import Error, error_of
from ssl_prob.estimation.people import Fallibility, against_truth, allowing, wrong_shares
from ssl_prob.estimation.totals import Known, Totals, all_totals, group_totals, known_of
from ssl_prob.inference.calibration import Calibration, calibration_of, decided
from ssl_prob.inference.protocol import Fitted
from ssl_prob.labels.types import CLASS, Question
from ssl_prob.loop.costs import cost_matrix
from ssl_prob.loop.learned import Learned, LearnedNumbers
from ssl_prob.loop.people import Shared, fallibility, shared_answers
from ssl_prob.loop.pool import Pool
from ssl_prob.loop.sample import Design, n_labeled, sample_of
from ssl_prob.sources.accuracy import source_table
from ssl_prob.sources.fitted import GuessFit

FEW_NEW = 0.02  # of all rows: more new ones than that must be drawn from before a fit has figures
OVERLOOKED = 0.05  # the chance below which it is no accident that no earlier draw had a class


@dataclass(frozen=True, eq=False)
class Sampled:
    """Which rows answer a question, whatever they say."""

    pool: Pool
    design: Design

    @cached_property
    def source(self) -> np.ndarray:
        """For each row, the one whose label and prediction it has: a labeled copy, or itself."""
        return np.where(self.pool.unlabeled, np.arange(len(self.pool.index)), self.pool.source)

    @cached_property
    def sample(self) -> Sample | None:
        return sample_of(self.design, self.pool)

    @cached_property
    def n_drawn(self) -> int:
        return n_labeled(self.sample, self.pool)

    @property
    def uniform(self) -> np.ndarray:
        """A mask of the rows that are a plain random sample."""
        return self.pool.index.mask(draw.row for draw in self.design.draws if draw.uniform)

    @property
    def drew_all(self) -> bool:
        """Whether the loop itself drew every row of that sample."""
        return not self.pool.history.options.get("random_rows")

    @cached_property
    def n_untried(self) -> int:
        """The unlabeled rows that joined later, and among which no drawn row has a label yet."""
        if self.sample is None:
            return 0
        tried = self.sample.used & self.sample.drawn(~self.pool.unlabeled)
        cohorts = [rows for rows, _ in self.design.cohorts if not (tried & self.sample.drawn(rows)).any()]
        return sum(int(np.sum(rows & self.pool.unlabeled)) for rows in cohorts)

    @property
    def is_tried(self) -> bool:
        """Whether all but a few rows are like some that were drawn and labeled."""
        return self.n_untried <= FEW_NEW * len(self.pool.index)

    @cached_property
    def unaccounted(self) -> np.ndarray:
        """For each row with no sure label, the rows that it stands for. The draws say nothing about those."""
        return (self.sample.row_weights()[0] if self.sample else 0.0) * ~self.sure

    @property
    def sure(self) -> np.ndarray:
        return ~self.pool.unlabeled


@dataclass(frozen=True, eq=False)
class QuestionState(Sampled):
    """The question of the class, or that of a tag."""

    question: Question
    learned: Learned

    @property
    def named(self) -> int | None:
        """The class that the user says matters most, if it is one of this question's."""
        names = self.question.names
        positive = self.pool.history.options.get("positive")
        return names.index(positive) if positive in names[self.question.shown] else None

    @cached_property
    def codes(self) -> np.ndarray:
        return self.learned.codes[self.source]

    @cached_property
    def picked(self) -> np.ndarray:
        """A mask of the rows that nobody asked for or drew. They may have been picked for their class."""
        history = self.pool.history
        asked = [row for batch, _ in history.rounds for row in batch.rows]
        return ~self.pool.index.mask([*asked, *history.options.get("random_rows", ())])

    @cached_property
    def costs(self) -> np.ndarray | None:
        """Of errors, true class by predicted class; None if they are equal."""
        return cost_matrix(self.pool.history.options.get("error_costs", ()), self.question.values)

    @cached_property
    def calibration(self) -> Calibration:
        rows = self.learned.labeled
        p = self.learned.sampled_p
        held_out = p[np.searchsorted(self.learned.trial.rows, rows)]
        found = calibration_of(held_out, self.learned.codes[rows], self.picked[rows], p)
        return replace(found, costs=self.costs)

    @cached_property
    def fit(self) -> Fitted:
        """Until two classes have labels, nothing tells the rows apart, and all get the labels' shares."""
        fit = self.learned.fit
        if not self.learned.can_fit:
            return replace(fit, calibration=Calibration(0.0, np.log(self.learned.tally + 0.5)))
        # Unequal costs make the size of a probability matter, and not only which is largest.
        if self.costs is not None or self.picked[self.learned.labeled].any():
            fit = replace(fit, calibration=self.calibration)
        return self._verified(fit) if self.learned.hints.guesses else fit

    def _verified(self, fit: GuessFit) -> GuessFit:
        """With the sources measured on the drawn rows. Chosen ones are those on which the sources fail."""
        measured = self.weighted if self.sample and self.is_tried else None
        codes = self.learned.encoded[-1].value
        rows = self.learned.trial.rows
        tallied = fit.label_model.tallied(codes[rows], self.sampled_p, self.codes[rows]) if fit.n_labeled else None
        table = source_table(fit.guesses, codes, measured, tallied or fit.label_model, np.mean(codes >= 0, axis=0))
        if self.fallibility:
            wrong, _ = wrong_shares(self.fallibility, self.known.weights)
            _, table["low"], table["high"] = against_truth(Range(None, table["low"], table["high"]), wrong)
        said = np.zeros(len(codes), int)  # only labeled rows are scored, and to predict all would take long
        said[rows] = decided(self.calibration, self.sampled_p)
        checked = None if measured is None else (*map(float, accuracy(measured, said[self.source])), self.n_drawn)
        picked = bool(fit.n_labeled) and not checked
        return replace(fit, figures=table.to_numpy(), checked=cast(Any, checked), picked=picked, tallied=tallied)

    @cached_property
    def weighted(self) -> Weighted:
        assert self.sample is not None
        return Weighted(self.codes, *self.sample.row_weights(), self.learned.case[self.source])

    @cached_property
    def p(self) -> np.ndarray:
        """Held out and calibrated. Without a fit, every row gets the labels' shares."""
        if self.learned.can_fit:
            return self.calibration(self.learned.p)[self.source]
        return np.tile(self.learned.tally / max(self.learned.tally.sum(), 1), (len(self.pool.index), 1))

    @cached_property
    def sampled_p(self) -> np.ndarray:
        """`p` on the rows of the fit's trial."""
        return self.calibration(self.learned.sampled_p)

    @cached_property
    def said(self) -> np.ndarray:
        """The class that each row is predicted to have, by `p`."""
        return decided(self.calibration if self.learned.can_fit else None, self.p)

    @cached_property
    def expected_cost(self) -> np.ndarray:
        """Of each row's prediction, where errors differ in cost."""
        assert self.costs is not None
        return (self.p @ self.costs).min(1)

    @property
    def sure(self) -> np.ndarray:
        return self.codes >= 0

    @cached_property
    def overlooked(self) -> dict[int, np.ndarray]:
        """For each late class that earlier draws must have met: the rows that were answered without it."""
        history, index = self.pool.history, self.pool.index
        rows = self.design.sample.rows
        rows = np.unique(rows[self.design.sample.drawn(self.codes >= 0)])
        found = {}
        for k, name in enumerate(self.question.values if self.question.key == CLASS else ()):
            if not (came := history.added_at.get(name)):
                continue
            early = index.mask(row for row, number in history.acted.items() if number < came)[self.source]
            n_hits = np.sum(self.codes[rows] == k)
            if n_hits and hypergeom.pmf(0, len(rows), n_hits, early[rows].sum()) < OVERLOOKED:
                found[k] = early
        return found

    @cached_property
    def known(self) -> Known:
        likelihood = self.learned.likelihood[self.source]
        for k, early in self.overlooked.items():
            likelihood[early, k] = 1.0
        return known_of(self.sample, likelihood, self.p, self.pool.unlabeled)

    @cached_property
    def shared(self) -> Shared:
        return shared_answers(self.pool.history, self.question.key, self.question.values)

    @cached_property
    def fallibility(self) -> Fallibility | None:
        """Of the people who answered, if their answers show it."""
        found = fallibility(self.pool.history, self.pool.index, self.shared, self.learned.codes >= 0)
        return found and found.within(self.source)

    @cached_property
    def totals_as_given(self) -> Totals:
        return all_totals(self.known)

    @cached_property
    def counts_as_given(self) -> Range:
        """Of the labels that people would give. More draws narrow these, and leave the people's errors."""
        return Range(*np.array(self.totals_as_given.counts)[:, : len(self.question.values)])

    @cached_property
    def group_counts_as_given(self) -> list[Totals]:
        """For each of the job's groups. They have a class too many while only one is named."""
        groups = self.learned.data.groups
        return [] if groups is None else group_totals(self.known, groups.rows())

    @cached_property
    def counts(self) -> Range:
        if self.fallibility is None:
            return self.counts_as_given
        return allowing([self.totals_as_given], self.known, None, self.fallibility)[0].counts

    @cached_property
    def group_counts(self) -> list[Totals]:
        groups = self.learned.data.groups
        return (
            [] if groups is None else allowing(self.group_counts_as_given, self.known, groups.rows(), self.fallibility)
        )


@dataclass(frozen=True, eq=False)
class NumberState(Sampled):
    """The question of the number."""

    learned: LearnedNumbers

    @cached_property
    def known(self) -> KnownNumbers:
        y = self.learned.y[self.source]
        if not self.learned.can_fit:
            return means.unpredicted(self.sample, y)
        mean, variance, _ = self.learned.held_out
        return KnownNumbers(self.sample, y, mean[self.source], variance[self.source])

    @cached_property
    def total(self) -> Totals:
        return means.group_totals(self.known, None)[0]

    @cached_property
    def group_totals(self) -> list[Totals]:
        groups = self.learned.data.groups
        return [] if groups is None else means.group_totals(self.known, groups.rows())

    @cached_property
    def error(self) -> Error | None:
        """A chosen row keeps its neighbours from being chosen. So held out, it is predicted worse than a new row like
        it would be. But it stands for little more than itself."""
        if not (self.learned.can_fit and self.sample and self.is_tried and self.n_drawn >= 2):
            return None
        weights = np.bincount(self.source, self.known.weights, len(self.source))
        rows = np.flatnonzero(weights)
        return error_of(self.known.y[rows], self.known.mean[rows], weights[rows])._replace(n_rows=self.n_drawn)
