"""A loop at one moment. Nothing in it changes, so whatever is worked out is kept."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from scipy.stats import hypergeom

from ssl_prob.ensemble.tags import TagsFit, for_each
from ssl_prob.estimation.draws import Range, Sample
from ssl_prob.estimation.totals import Known, Totals, class_totals, group_totals, known_of
from ssl_prob.inference.calibration import Calibration, calibration_of, decided
from ssl_prob.inference.protocol import Fitted
from ssl_prob.labels.evidence import Name
from ssl_prob.labels.types import CLASS, Question
from ssl_prob.loop.costs import cost_matrix
from ssl_prob.loop.events import Event, OptionSet
from ssl_prob.loop.history import History
from ssl_prob.loop.learned import Data, Learned
from ssl_prob.loop.new_rows import NewRows, new_rows_of
from ssl_prob.loop.pool import Pool
from ssl_prob.loop.sample import Design, design_of, n_labeled, sample_of

T = TypeVar("T")
OVERLOOKED = 0.05  # the chance below which it is no accident that no earlier draw had a class


@dataclass(frozen=True, eq=False)
class QuestionState:
    """How one question stands: that of the class, or that of a tag."""

    question: Question
    pool: Pool
    design: Design
    learned: Learned

    @property
    def named(self) -> int | None:
        """The class that the user says matters most, if it is one of this question's."""
        names = self.question.names
        positive = self.pool.history.options.get("positive")
        return names.index(positive) if positive in names[self.question.shown] else None

    @cached_property
    def source(self) -> np.ndarray:
        """For each row, the one whose label and prediction it has: a labeled copy, or itself."""
        return np.where(self.pool.unlabeled, np.arange(len(self.pool.index)), self.pool.source)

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
        found = calibration_of(self.learned.p[rows], self.learned.codes[rows], self.picked[rows], self.learned.p)
        return replace(found, costs=self.costs)

    @cached_property
    def fit(self) -> Fitted:
        """Until two classes have labels, nothing tells the rows apart, and all get the labels' shares."""
        if not self.learned.can_fit:
            return replace(self.learned.fit, calibration=Calibration(0.0, np.log(self.learned.tally + 0.5)))
        # Unequal costs make the size of a probability matter, and not only which is largest.
        if self.costs is not None or self.picked[self.learned.labeled].any():
            return replace(self.learned.fit, calibration=self.calibration)
        return self.learned.fit

    @cached_property
    def p(self) -> np.ndarray:
        """Held out and calibrated. Without a fit, every row gets the labels' shares."""
        if self.learned.can_fit:
            return self.calibration(self.learned.p)[self.source]
        return np.tile(self.learned.tally / max(self.learned.tally.sum(), 1), (len(self.pool.index), 1))

    @cached_property
    def said(self) -> np.ndarray:
        """The class that each row is predicted to have, by `p`."""
        return decided(self.calibration if self.learned.can_fit else None, self.p)

    @cached_property
    def expected_cost(self) -> np.ndarray:
        """Of each row's prediction, where errors differ in cost."""
        assert self.costs is not None
        return (self.p @ self.costs).min(1)

    @cached_property
    def sample(self) -> Sample | None:
        return sample_of(self.design, self.pool)

    @cached_property
    def n_drawn(self) -> int:
        return n_labeled(self.sample, self.pool)

    @cached_property
    def unaccounted(self) -> np.ndarray:
        """For each row with no sure class, the rows that it stands for. The draws say nothing about those."""
        return (self.sample.row_weights()[0] if self.sample else 0.0) * (self.codes < 0)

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
    def counts(self) -> Range:
        return Range(*np.array(class_totals(*self.known))[:, : len(self.question.values)])

    @cached_property
    def group_counts(self) -> list[Totals]:
        """For each of the job's groups. They have a class too many while only one is named."""
        groups = self.learned.data.groups
        return [] if groups is None else group_totals(self.known, groups.rows())


@dataclass(frozen=True, eq=False)
class State:
    history: History
    data: Data
    learned: dict[Name, Learned]  # by question

    def after(self, events: Iterable[Event]) -> "State":
        """A question's fit is kept unless one of its labels or classes has changed."""
        history = self.history.after(events)
        return self if history is self.history else state_of(history, self.data, self.learned)

    @property
    def goal(self) -> str:
        return self.history.options["goal"]

    @property
    def positive(self) -> Name:
        return self.history.options.get("positive")

    @cached_property
    def proven(self) -> "State":
        """Without the assumption that the first labels are random."""
        if not (self.history.options.get("assumed") and self.history.options.get("random_rows")):
            return self
        return replace(self, history=self.history.after([OptionSet("random_rows", [])]))

    @cached_property
    def pool(self) -> Pool:
        return Pool(self.history, self.data.index, self.history.needed)

    @cached_property
    def design(self) -> Design:
        return design_of(self.history, self.data.index)

    @cached_property
    def new_rows(self) -> NewRows | None:
        return new_rows_of(self.history, self.data, self.design.arrived) if len(self.history.changes) > 1 else None

    @cached_property
    def unlike(self) -> np.ndarray:
        """A mask of the new rows that are unlike any labeled row."""
        return np.isin(np.arange(len(self.data.index)), self.new_rows.unlike if self.new_rows else [])

    @cached_property
    def questions(self) -> dict[Name, QuestionState]:
        found = {}
        for question in self.history.type.questions(self.history.classes):
            pool = self.pool if self.pool.keys == (question.key,) else replace(self.pool, keys=(question.key,))
            found[question.key] = QuestionState(question, pool, self.design, self.learned[question.key])
        return found

    @property
    def main(self) -> QuestionState | None:
        """The question of the class, or of the tag that matters most."""
        return self.questions.get(self.history.type.key_of(self.positive))

    @property
    def aimed(self) -> list[QuestionState]:
        """The questions that the stop waits for."""
        return [self.main] if self.main else list(self.questions.values())

    def each(self, work: Callable[[QuestionState], T]) -> list[T]:
        """The work for each question."""
        if len(self.questions) == 1:
            return [work(own) for own in self.questions.values()]
        return list(for_each(self.questions, lambda key, own: work(own)).values())

    def by_class(self, work: Callable[[QuestionState], Any], shape: tuple[int, ...]) -> np.ndarray:
        """Arrays whose last axis is a question's classes, as one whose last axis is the loop's classes or tags."""
        parts = self.each(lambda own: np.asarray(work(own))[..., own.question.shown])
        return np.concatenate([np.zeros((*shape, 0)), *parts], axis=-1)

    @property
    def can_fit(self) -> bool:
        return any(own.can_fit for own in self.learned.values())

    @cached_property
    def y(self) -> np.ndarray:
        return self.history.type.column([own.y for own in self.learned.values()], len(self.data.index))

    @cached_property
    def fit(self) -> Any:
        if not self.can_fit:
            return None
        fits = self.each(lambda own: own.fit)
        if CLASS in self.questions:
            return fits[0]
        return TagsFit(np.array([self.data.spelling.get(tag, tag) for tag in self.history.classes]), tuple(fits))

    @cached_property
    def p(self) -> np.ndarray:
        """(rows, classes or tags), held out and calibrated."""
        return self.by_class(lambda own: own.p, (len(self.data.index),))

    @cached_property
    def group_counts(self) -> np.ndarray:
        """(groups, 3, classes or tags): the estimate, low and high in each of the job's groups."""
        assert self.data.groups is not None
        shape = len(self.data.groups.names), 3
        return self.by_class(lambda own: [totals.counts for totals in own.group_counts], shape)

    @property
    def n_drawn(self) -> int:
        """Of the question that has most."""
        return max((own.n_drawn for own in self.questions.values()), default=0)


def state_of(history: History, data: Data, before: dict[Name, Learned] | None = None) -> State:
    position = data.index.position
    labels = [(position[row], label) for row, label in history.labels.items() if row in position]
    learned = {}
    for question in history.type.questions(history.classes):
        values = {row: label[question.key] for row, label in labels if question.key in label}
        old = (before or {}).get(question.key)
        same = old and old.classes == question.values and old.values == values
        fresh = Learned(data, values, question.values, bool(history.options.get("ordered")))
        learned[question.key] = old if old and same else fresh
    return State(history, data, learned)
