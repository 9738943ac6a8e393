"""A loop at one moment. Nothing in it changes, so whatever is worked out is kept."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from ssl_prob.ensemble.tags import TagsFit, for_each
from ssl_prob.features.class_names import tag_descriptions
from ssl_prob.labels.evidence import Name
from ssl_prob.labels.types import CLASS
from ssl_prob.loop.events import Event, OptionSet
from ssl_prob.loop.history import History
from ssl_prob.loop.learned import Data, Hints, Learned, LearnedNumbers
from ssl_prob.loop.new_rows import NewRows, new_rows_of
from ssl_prob.loop.pool import Pool
from ssl_prob.loop.questions import NumberState, QuestionState, Sampled
from ssl_prob.loop.sample import Design, design_of
from ssl_prob.sources.fitted import GuessTagsFit
from ssl_prob.sources.reading import SEPARATORS, GuessColumns

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class State:
    history: History
    data: Data
    learned: dict[Name, Learned]  # by question
    numbers: LearnedNumbers | None = None  # in their place, if the label is a number

    def after(self, events: Iterable[Event]) -> "State":
        """A question's fit is kept unless one of its labels or classes has changed."""
        history = self.history.after(events)
        return self if history is self.history else state_of(history, self.data, self)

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
            found[question.key] = QuestionState(pool, self.design, question, self.learned[question.key])
        return found

    @cached_property
    def number(self) -> NumberState:
        assert self.numbers is not None
        return NumberState(self.pool, self.design, self.numbers)

    @property
    def sampled(self) -> Sequence[Sampled]:
        """Of the questions that the stop waits for, of any type."""
        return [self.number] if self.numbers else self.aimed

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
        return self.numbers.can_fit if self.numbers else any(own.can_fit for own in self.learned.values())

    @cached_property
    def y(self) -> np.ndarray:
        columns = [self.numbers.y] if self.numbers else [own.y for own in self.learned.values()]
        return self.history.type.column(columns, len(self.data.index))

    @cached_property
    def fit(self) -> Any:
        if not self.can_fit:
            return None
        if self.numbers:
            return self.numbers.fit
        fits: list[Any] = self.each(lambda own: own.fit)
        if CLASS in self.questions:
            return fits[0]
        of_tags = GuessTagsFit if self.data.guesses else TagsFit
        return of_tags(np.array([self.data.spelling.get(tag, tag) for tag in self.history.classes]), tuple(fits))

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
        return self.number.n_drawn if self.numbers else max((own.n_drawn for own in self.questions.values()), default=0)


def state_of(history: History, data: Data, before: State | None = None) -> State:
    """What `before` has learned on the same `data` is kept, where its labels are the same."""
    position = data.index.position
    labels = [(position[row], label) for row, label in history.labels.items() if row in position]
    if history.type.numeric:
        numbers = {row: label[CLASS] for row, label in labels}
        kept = before.numbers if before and before.numbers and before.numbers.values == numbers else None
        return State(history, data, {}, kept or LearnedNumbers(data, numbers))
    learned = {}
    for question in history.type.questions(history.classes):
        values = {row: label[question.key] for row, label in labels if question.key in label}
        old = before.learned.get(question.key) if before else None
        hints = _hints(history, data, question.key)
        same = old and (old.classes, old.values, old.hints) == (question.values, values, hints)
        learned[question.key] = old if old and same else Learned(data, values, question.values, hints)
    return State(history, data, learned)


def _hints(history: History, data: Data, key: Name) -> Hints:
    """A guess of a class that has been renamed since still counts."""
    ordered = bool(history.options.get("ordered"))
    descriptions = history.descriptions if key == CLASS else tag_descriptions(key, history.descriptions, data.encoder)
    if not data.guesses:
        return Hints(ordered, descriptions, None)
    former = dict.fromkeys(name for revision in history.revisions for name in revision.classes)
    aliases = [(old, new) for old in former if old not in history.classes for new in history.descendants(old)[:1]]
    if key == CLASS:
        spelled = tuple((old, data.spelling.get(new, new)) for old, new in aliases)
        return Hints(ordered, descriptions, GuessColumns(data.guesses, aliases=spelled))
    separators = "".join(dict.fromkeys(history.type.separator + SEPARATORS))
    return Hints(ordered, descriptions, GuessColumns(data.guesses, key, history.classes, separators, tuple(aliases)))
