"""What a log of events comes to. It knows no model and no X."""

import copy
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, assert_never

import numpy as np

from ssl_prob.features.cells import fold
from ssl_prob.labels.evidence import Name, OneOf, likelihoods_of
from ssl_prob.labels.types import CLASS, EITHER, Label, LabelType, label_type
from ssl_prob.loop.class_changes import ClassChange, changed_descriptions, changed_label, changed_names
from ssl_prob.loop.costs import changed_costs
from ssl_prob.loop.events import (
    FILE,
    Answered,
    Asked,
    ClassesSet,
    Event,
    Id,
    OptionSet,
    PassedOver,
    Removed,
    Renamed,
    Retracted,
    RowsChanged,
    Skipped,
    Split,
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


class Revision(NamedTuple):
    """A change of the classes."""

    number: int
    change: ClassChange
    classes: tuple[Name, ...]  # before it


@dataclass(eq=False)
class History:
    """Nothing changes it, unless it is a `draft` that is still being made. It speaks of rows that have left, too."""

    events: list[Event] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    classes: tuple[Name, ...] = ()
    by_age: tuple[Name, ...] = ()  # the same, the newest last, so that a class keeps its key on the page
    added_at: dict[Name, int] = field(default_factory=dict)  # of a class that came once two others had answers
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
    revisions: list[Revision] = field(default_factory=list)
    reopened: set[Id] = field(default_factory=set)  # a split or a removal has left their answers vague, or void
    void: frozenset[int] = frozenset()  # the events that are retracted
    widened: int = 0  # the number of the event that last added a question
    untouched: bool = False  # nothing has been told since the last batch

    @property
    def type(self) -> LabelType:
        return label_type(self.options.get("tags", ""), self.options.get("numeric"))

    @property
    def descriptions(self) -> dict[Name, str]:
        """Of the classes or tags that have one."""
        return {name: text for name, text in self.options.get("descriptions", ()) if name in self.classes}

    @property
    def needed(self) -> tuple[Name, ...]:
        """The questions that a row must answer to count as labeled. A search needs only that of its class."""
        if self.options.get("goal") == "find":
            return (self.type.key_of(self.options["positive"]),)
        return self.type.keys(self.classes)

    def is_labeled(self, row: Id) -> bool:
        return row in self.labels and all(key in self.labels[row] for key in self.needed) and not self.is_vague(row)

    def is_vague(self, row: Id) -> bool:
        """Whether the row's class has been split since its last answer."""
        return row in self.reopened and CLASS in self.labels.get(row, ())

    def names(self, row: Id) -> list[Name]:
        """The class that is in use for the row, or its tags."""
        return [] if row not in self.labels or self.is_vague(row) else self.type.names_in(self.labels[row])

    def note(self, row: Id) -> str:
        """The last that was kept with an answer."""
        return next((answer.note for answer in reversed([*self.answers.get(row, {}).values()]) if answer.note), "")

    def descendants(self, name: Name) -> tuple[Name, ...]:
        """What a class of earlier days is now."""
        names: tuple[Name, ...] = (name,)
        for _, change, _ in self._lasting_revisions():
            names = changed_names(change, names)
        return names

    def revised(self, label: Label) -> Label:
        """What a label of earlier days means now."""
        for _, change, classes in self._lasting_revisions():
            label = changed_label(change, label, classes)
        return label

    def _lasting_revisions(self) -> list[Revision]:
        """A class that was removed may have been added again."""
        return [
            each
            for each in self.revisions
            if not (isinstance(each.change, Removed) and each.change.name in self.options.get("classes", ()))
        ]

    def spelled(self, row: Id) -> str:
        """The row's label as a cell."""
        if self.is_vague(row):
            return EITHER.join(map(str, likelihoods_of(self.labels[row][CLASS])))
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


def resolved(answers: Answers, keys: Sequence[Name], kind: LabelType) -> Label:
    """The one rule: each person's last answer, and then the majority. A second look overrules both."""
    if len(answers) == 1:
        [only] = answers.values()
        return {key: only.label[key] for key in keys if only.label.get(key) is not None}
    label = {}
    for key in keys:
        looks = [answer.label[key] for answer in answers.values() if answer.second_look and key in answer.label]
        values = looks[-1:] or list(last_words(answers, key).values())
        if values and values != [None]:
            label[key] = kind.merged(values)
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
            history.reopened.discard(event.row)
            if event.source == FILE and history.revisions and isinstance(event.label.get(CLASS), OneOf):
                history.reopened.add(event.row)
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
        case Renamed() | Split() | Removed():
            _revise(history, event)
        case OptionSet():
            history.options[event.name] = event.value
        case Retracted():
            pass
        case _:
            assert_never(event)


def _answer(history: History, row: Id, answers: Answers) -> None:
    keys = history.type.keys(history.classes)
    label = resolved(answers, keys, history.type)
    history.answers[row] = answers
    if label or (answers and not keys):  # before there is any tag, a label says "none"
        history.labels[row] = label
    else:
        history.labels.pop(row, None)


def _set_classes(history: History, event: ClassesSet) -> None:
    before = history.type.keys(history.classes)
    if len(history.classes) >= 2 and history.labels:
        history.added_at |= {name: len(history.events) for name in event.names if name not in history.classes}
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


def _revise(history: History, change: ClassChange) -> None:
    before = history.classes
    positive = history.options.get("positive")
    # A class may be split off after it was added. The answers since then had the choice.
    aware = history.added_at.get(change.new if isinstance(change, Split) else None, len(history.events))
    history.revisions.append(Revision(len(history.events), change, before))
    history.classes = changed_names(change, before)
    kept = [name for old in history.by_age for name in changed_names(change, [old])[:1]]
    history.by_age = tuple(dict.fromkeys([*kept, *history.classes]))

    def first(name: Name) -> Name:
        return next(iter(changed_names(change, [name])), None)

    def moment(at: Moment) -> Moment:
        return at._replace(classes=changed_names(change, at.classes))

    history.added_at = {
        first(name): number
        for name, number in history.added_at.items()
        if first(name) not in before or first(name) == name
    }
    if isinstance(change, Split):  # it is now known where its rows were put
        history.added_at.pop(change.new, None)
    history.started_at = moment(history.started_at)
    history.rounds = [Round(replace(batch, checks=first(batch.checks)), moment(at)) for batch, at in history.rounds]
    if positive is not None:
        history.options["positive"] = first(positive)
    if "classes" in history.options:  # those that a command was told of
        split = [change.old] if isinstance(change, Split) else []
        history.options["classes"] = list(changed_names(change, [*history.options["classes"], *split]))
    if "descriptions" in history.options:
        history.options["descriptions"] = changed_descriptions(change, history.options["descriptions"])
    if history.options.get("error_costs"):
        history.options["error_costs"] = changed_costs(change, history.options["error_costs"], before)
    old_labels = dict(history.labels)
    for row, answers in list(history.answers.items()):
        revised = {
            n: old if n > aware else replace(old, label=changed_label(change, old.label, before))
            for n, old in answers.items()
        }
        _answer(
            history,
            row,
            {n: answer for n, answer in revised.items() if answer.label or not answers[n].label or not history.classes},
        )
    if isinstance(change, Renamed):
        history.reopened = {row for row in history.reopened if not _is_sure(history.labels.get(row))}
        return
    history.widened = len(history.events)
    if isinstance(change, Split) and history.options.get("goal") == "find" and change.old != positive:
        return  # a search needs to know only that a row is not of its class
    name = change.old if isinstance(change, Split) else change.name
    affected = {row for row, label in old_labels.items() if name in history.type.names_in(label)}
    history.reopened = {row for row in history.reopened | affected if not _is_sure(history.labels.get(row))}


def _is_sure(label: Label | None) -> bool:
    return label is not None and CLASS in label and not isinstance(label[CLASS], OneOf)
