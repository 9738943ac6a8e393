"""What a log of events comes to. It knows no model and no X."""

import copy
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, assert_never

import numpy as np

from ssl_prob.features.cells import fold
from ssl_prob.labels.evidence import Name, likelihoods_of, majority, simplest
from ssl_prob.labels.types import CLASS, Label, LabelType, label_type
from ssl_prob.loop.events import (
    Answered,
    Asked,
    ClassesSet,
    Event,
    Id,
    OptionSet,
    PassedOver,
    Renamed,
    Retracted,
    RowsChanged,
    Skipped,
    Started,
)

Answers = Mapping[int, Answered]  # of one row, by their numbers


class Moment(NamedTuple):
    """When a batch was made, or labeling began."""

    number: int = 0
    n_changes: int = 0  # of the rows, until then
    classes: tuple[Name, ...] = ()


class Round(NamedTuple):
    batch: Asked
    at: Moment


@dataclass(eq=False)
class History:
    """Nothing changes it, unless it is a `draft` that is still being made. It speaks of rows that have left, too."""

    events: list[Event] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    classes: tuple[Name, ...] = ()
    by_age: tuple[Name, ...] = ()  # the same, the newest last, so that a class keeps its key on the page
    changes: list[RowsChanged] = field(default_factory=list)
    start: Started = Started((), 0)
    started_at: Moment = Moment()
    rounds: list[Round] = field(default_factory=list)
    closed: set[Id] = field(default_factory=set)  # to the last batch
    answers: dict[Id, Answers] = field(default_factory=dict)
    labels: dict[Id, Label] = field(default_factory=dict)
    skips: dict[Id, int] = field(default_factory=dict)  # in how many batches
    passes: dict[Id, int] = field(default_factory=dict)
    acted: dict[Id, int] = field(default_factory=dict)  # the number of the row's last answer or skip
    void: frozenset[int] = frozenset()  # the events that are retracted
    widened: int = 0  # the number of the event that last added a question
    untouched: bool = False  # nothing has been told since the last batch

    @property
    def type(self) -> LabelType:
        return label_type(self.options.get("tags", ""))

    @property
    def needed(self) -> tuple[Name, ...]:
        """The questions that a row must answer to count as labeled. A search needs only that of its class."""
        if self.options.get("goal") == "find":
            return (self.type.key_of(self.options["positive"]),)
        return self.type.keys(self.classes)

    def is_labeled(self, row: Id) -> bool:
        return row in self.labels and all(key in self.labels[row] for key in self.needed)

    def spelled(self, row: Id) -> str:
        """The row's label as a cell."""
        return self.type.spelled(self.labels[row], self.classes) if row in self.labels else ""

    def is_settled(self, row: Id) -> bool:
        """Whether a second look decides the row's label."""
        return any(answer.second_look for answer in self.answers.get(row, {}).values())

    def disagreements(self) -> dict[Id, list[Name]]:
        """The rows on which people differ, with the questions. To correct your own answer is no disagreement."""
        found = {}
        for row, answers in self.answers.items():
            if len(answers) > 1:
                found[row] = [
                    key for key in self.labels.get(row, ()) if len(set(last_words(answers, key).values())) > 1
                ]
        return {row: keys for row, keys in found.items() if keys}

    def after(self, events: Iterable[Event]) -> "History":
        events = list(events)
        if any(isinstance(event, Retracted) for event in events):
            return history_of([*self.events, *events])
        history = self.draft() if events else self
        for event in events:
            apply(history, event)
        return history

    def draft(self) -> "History":
        """A copy for `apply`."""
        return History(**{name: copy.copy(value) for name, value in vars(self).items()})

    def asking(self, batch: Asked, closed: Set[Id]) -> Asked:
        """The event for a batch to which these rows were closed, however much has happened since it was made."""
        return replace(batch, toggled=sorted(closed ^ self.closed, key=str))

    def with_rows(self, ids: Sequence[Id]) -> list[Event]:
        """The event that leaves these rows and no others, if any is needed."""
        present: set[Id] = set()
        for change in self.changes:
            present.update(change.added)
            present.difference_update(change.removed)
        added = [id_ for id_ in ids if id_ not in present]
        removed = sorted(present.difference(ids), key=str)
        return [RowsChanged(added, removed)] if added or removed else []

    def setting(self, options: Mapping[str, Any]) -> list[Event]:
        """The events for those of the options that are new."""
        known = {"tags": ""} | self.options
        return [OptionSet(name, value) for name, value in options.items() if known.get(name) != value]


def history_of(events: Sequence[Event]) -> History:
    void: set[int] = set()
    for number in range(len(events), 0, -1):
        event = events[number - 1]
        if isinstance(event, Retracted) and number not in void:
            void.update(event.numbers)
    history = History(void=frozenset(void))
    for event in events:
        apply(history, event)
    return history


def shuffled(ids: Sequence[Id], seed: int) -> list[Id]:
    """First labels that are a random sample, in an order as random as that of draws."""
    return [ids[i] for i in np.random.default_rng(seed).permutation(len(ids))]


def last_words(answers: Answers, key: Name) -> dict[str, Any]:
    """Each person's last answer to a question. The answers with no name are one person's."""
    words: dict[str, Any] = {}
    for answer in answers.values():
        if answer.label.get(key) is not None:
            words[fold(answer.by)] = answer.label[key]
        elif key in answer.label and answer.by:
            words.pop(fold(answer.by), None)
        elif key in answer.label:
            words.clear()
    return words


def resolved(answers: Answers, keys: Sequence[Name]) -> Label:
    """The one rule: each person's last answer, and then the majority. A second look overrules both."""
    if len(answers) == 1:
        [only] = answers.values()
        return {key: only.label[key] for key in keys if only.label.get(key) is not None}
    label = {}
    for key in keys:
        looks = [answer.label[key] for answer in answers.values() if answer.second_look and key in answer.label]
        values = looks[-1:] or list(last_words(answers, key).values())
        if values and values != [None]:
            label[key] = majority(values)
    return label


def apply(history: History, event: Event) -> None:
    """Change a draft. A retraction takes `after`, as all that followed must be worked out again."""
    history.events.append(event)
    number = len(history.events)
    if number in history.void:
        return
    if isinstance(event, Answered | Skipped | PassedOver | Retracted | Asked):
        history.untouched = isinstance(event, Asked)
    match event:
        case Answered():
            _answer(history, event.row, {**history.answers.get(event.row, {}), number: event})
            history.acted[event.row] = number
            if history.is_labeled(event.row):
                history.skips.pop(event.row, None)
                history.passes.pop(event.row, None)
        case Skipped():
            asked_again = bool(history.rounds) and history.acted.get(event.row, 0) < history.rounds[-1].at.number
            asked_again = asked_again and event.row in history.rounds[-1].batch.rows
            history.skips[event.row] = max(history.skips.get(event.row, 0) + asked_again, 1)
            history.acted[event.row] = number
            if event.withdraws:
                _answer(history, event.row, {})
        case PassedOver():
            history.passes.update({row: history.passes.get(row, 0) + 1 for row in event.rows})
        case Asked():
            history.rounds.append(Round(event, Moment(number, len(history.changes), history.classes)))
            history.closed.symmetric_difference_update(event.toggled)
        case Started():
            history.start = event
            history.started_at = Moment(number, len(history.changes), history.classes)
        case RowsChanged():
            history.changes.append(event)
        case ClassesSet():
            _set_classes(history, event)
        case Renamed():
            _rename(history, {pair[0]: pair[1] for pair in event.pairs})
        case OptionSet():
            history.options[event.name] = event.value
        case Retracted():
            pass
        case _:
            assert_never(event)


def _answer(history: History, row: Id, answers: Answers) -> None:
    keys = history.type.keys(history.classes)
    label = resolved(answers, keys)
    history.answers[row] = answers
    if label or (answers and not keys):  # before there is any tag, a label says "none"
        history.labels[row] = label
    else:
        history.labels.pop(row, None)


def _set_classes(history: History, event: ClassesSet) -> None:
    before = history.type.keys(history.classes)
    history.classes = tuple(event.names)
    history.by_age = tuple(name for name in dict.fromkeys([*history.by_age, *event.names]) if name in event.names)
    now = history.type.keys(history.classes)
    if now == before:
        return
    new = [key for key in now if key not in before]

    def completed(answer: Answered) -> Answered:
        whole = event.absent and all(key in answer.label for key in before)
        return replace(answer, label=dict.fromkeys(new, 0) | answer.label) if whole else answer

    for row, answers in list(history.answers.items()):
        _answer(history, row, {number: completed(answer) for number, answer in answers.items()})
    history.widened = len(history.events)
    if event.absent:  # the earlier batches have asked about the new tags too
        history.rounds = [Round(batch, at._replace(classes=history.classes)) for batch, at in history.rounds]
        history.started_at = history.started_at._replace(classes=history.classes)


def _rename(history: History, names: Mapping[Name, Name]) -> None:
    def new(name: Name) -> Name:
        return names.get(name, name)

    def label(old: Label) -> Label:
        if CLASS not in old:
            return {new(tag): value for tag, value in old.items()}
        if old[CLASS] is None:
            return old
        merged: dict[Name, float] = {}
        for name, likelihood in likelihoods_of(old[CLASS]).items():
            merged[new(name)] = max(likelihood, merged.get(new(name), 0.0))
        return {CLASS: simplest(merged)}

    def moment(at: Moment) -> Moment:
        return at._replace(classes=tuple(map(new, at.classes)))

    history.classes = tuple(dict.fromkeys(map(new, history.classes)))
    history.by_age = tuple(dict.fromkeys(map(new, history.by_age)))
    history.started_at = moment(history.started_at)
    history.rounds = [Round(replace(batch, checks=new(batch.checks)), moment(at)) for batch, at in history.rounds]
    if "positive" in history.options:
        history.options["positive"] = new(history.options["positive"])
    if "classes" in history.options:
        history.options["classes"] = list(dict.fromkeys(map(new, history.options["classes"])))
    for row, answers in list(history.answers.items()):
        _answer(history, row, {number: replace(old, label=label(old.label)) for number, old in answers.items()})
