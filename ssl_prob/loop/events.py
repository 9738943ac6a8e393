"""All that can happen in a labeling job. Rows are known by their ids, and events by their numbers, from 1."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, TypeAlias

from ssl_prob.labels.evidence import Name, OneOf
from ssl_prob.labels.types import Label

Id: TypeAlias = str | int
FILE, SHEET, PAGE = "file", "sheet", "page"  # where an answer came from. `Loop` has its `y` for the first


@dataclass(frozen=True, slots=True)
class RowsChanged:
    added: Sequence[Id] = ()
    removed: Sequence[Id] = ()


@dataclass(frozen=True, slots=True)
class Started:
    """These of the `n_rows` had a label before labeling began. The option "random_rows" may name a sample of them."""

    rows: Sequence[Id]
    n_rows: int


@dataclass(frozen=True, slots=True)
class Answered:
    row: Id
    label: Label
    by: str = ""
    source: str = SHEET
    second_look: bool = False  # it decides the label, whatever others say
    note: str = ""


@dataclass(frozen=True, slots=True)
class Skipped:
    row: Id
    by: str = ""
    source: str = SHEET
    withdraws: bool = False  # it is a second look, and ends the answers that the row had


@dataclass(frozen=True, slots=True)
class PassedOver:
    """These rows were handed out, and left without an answer or a skip."""

    rows: Sequence[Id]


class Draw(NamedTuple):
    row: Id
    q: float  # the probability with which it was drawn
    least_q: float  # that of the least likely row
    n_open: int  # the rows that it was drawn from
    uniform: bool  # the draws with this mark are a plain random sample
    since: int = 0  # it was drawn from the rows that came with this change of the rows, or later


@dataclass(frozen=True, slots=True)
class Asked:
    """A batch. Its draws were made first, in their order, from the rows that were not closed."""

    rows: Sequence[Id]  # as they were handed out, with any earlier draws that still lacked an answer
    draws: Sequence[Draw] = ()
    toggled: Sequence[Id] = ()  # the rows that have closed or opened since the batch before
    checks: Name = None  # the class whose search these draws put to the test


@dataclass(frozen=True, slots=True)
class Retracted:
    numbers: Sequence[int]
    by: str = ""


@dataclass(frozen=True, slots=True)
class ClassesSet:
    """The classes or tags are now these, in this order."""

    names: Sequence[Name]
    absent: bool = False  # the answers so far had none of the new tags; otherwise they say nothing of them


@dataclass(frozen=True, slots=True)
class Renamed:
    """Classes that get the same name are merged."""

    pairs: Sequence[Sequence[Name]]  # of an old name and a new one
    by: str = ""
    source: str = SHEET


@dataclass(frozen=True, slots=True)
class Split:
    """The answers so far that name `old` mean one of the two."""

    old: Name
    new: Name
    by: str = ""
    source: str = SHEET


@dataclass(frozen=True, slots=True)
class Removed:
    """The answers that name this class are withdrawn."""

    name: Name
    by: str = ""
    source: str = SHEET


@dataclass(frozen=True, slots=True)
class OptionSet:
    name: str
    value: Any


Event: TypeAlias = (
    RowsChanged
    | Started
    | Answered
    | Skipped
    | PassedOver
    | Asked
    | Retracted
    | ClassesSet
    | Renamed
    | Split
    | Removed
    | OptionSet
)
# The names in files, which never change.
KINDS: dict[str, Any] = {
    "rows": RowsChanged,
    "start": Started,
    "answer": Answered,
    "skip": Skipped,
    "pass": PassedOver,
    "batch": Asked,
    "retract": Retracted,
    "classes": ClassesSet,
    "rename": Renamed,
    "split": Split,
    "remove": Removed,
    "option": OptionSet,
}
_STORED = {kind: (name, [field.name for field in fields(kind)]) for name, kind in KINDS.items()}


def to_record(event: Event) -> dict[str, Any]:
    """What JSON can hold."""
    kind, names = _STORED[type(event)]
    record = {"kind": kind} | {name: getattr(event, name) for name in names}
    if isinstance(event, RowsChanged):
        record["added"] = list(event.added)
    if isinstance(event, Answered):
        record["label"] = [[key, _stored(value)] for key, value in event.label.items()]
    return record


def from_record(record: dict[str, Any]) -> Event:
    values = dict(record)
    kind = KINDS[values.pop("kind")]
    if kind is Answered:
        values["label"] = {key: _restored(value) for key, value in values["label"]}
    if kind is Asked:
        values["draws"] = [Draw(*draw) for draw in values["draws"]]
    return kind(**values)


def with_ids(event: Event, id_of: Callable[[Any], Id]) -> Event:
    """The same event, about rows that go by other ids."""
    changes: dict[str, Any] = {}
    for name in {"rows", "added", "removed", "toggled"}.intersection(_STORED[type(event)][1]):
        changes[name] = list(map(id_of, getattr(event, name)))
    if isinstance(event, Answered | Skipped):
        changes["row"] = id_of(event.row)
    if isinstance(event, Asked):
        changes["draws"] = [draw._replace(row=id_of(draw.row)) for draw in event.draws]
    if isinstance(event, OptionSet) and event.name == "random_rows":
        changes["value"] = list(map(id_of, event.value))
    if isinstance(event, OptionSet) and event.name == "groups" and isinstance(event.value, list):
        changes["value"] = [[name, list(map(id_of, rows))] for name, rows in event.value]
    return replace(event, **changes)


def _stored(value: Any) -> Any:
    return list(map(list, value.likelihoods.items())) if isinstance(value, OneOf) else value


def _restored(value: Any) -> Any:
    return OneOf(dict(value)) if isinstance(value, list) else value
