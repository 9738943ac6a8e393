"""A label type reads, merges and prints its values, so that code above it need not ask which type it has.

A label answers questions, each of which has classes. A class answers the one question `CLASS`. A tag is a question of
its own, with the classes 0 and 1. A number stands where the class would, and has none.
"""

import statistics
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from ssl_prob.features.cells import Names, listed
from ssl_prob.features.indexes import check_indexes
from ssl_prob.features.lists import is_list
from ssl_prob.features.matrix import Rows, count_rows
from ssl_prob.labels import number_cells, tag_cells
from ssl_prob.labels.evidence import Name, OneOf, likelihoods_of, majority, simplest
from ssl_prob.labels.number_cells import NumberStyle
from ssl_prob.labels.reading import (
    Targets,
    check_pairing,
    read_labels,
    read_responses,
    refuse_placeholders,
    refuse_quantities,
)
from ssl_prob.labels.tags import MOST_TAGS, has_columns, is_collection, is_tags, read_tags, refuse_placeholder_tags

CLASS = ""  # no tag has this name
BINARY = (0, 1)  # the classes of a tag
EITHER = " or "  # between the classes of a `OneOf` in a cell
Label: TypeAlias = dict[Name, Any]  # by question: a class or a `OneOf`. In an answer, None withdraws the question


class Question(NamedTuple):
    key: Name  # CLASS, or a tag
    values: tuple[Name, ...]  # its classes, as labels and fits have them
    names: tuple[Name, ...]  # and as messages call them
    shown: slice  # those that have figures of their own
    focus: int | None = None  # the class that its figures are about, if the user names none
    complete: bool = False  # no other class can turn up


class Read(NamedTuple):
    """What a user gave."""

    names: list[Name]  # the classes or tags, in order
    labels: list[Label | None]  # for each entry; None where it says nothing


@dataclass(frozen=True)
class ClassType:
    """A row has one class."""

    noun = "class"
    plural = "classes"
    needs = "labels of two classes"  # to fit
    separator = ""
    numeric = False
    merged = staticmethod(majority)  # several people's answers to a question, as one

    def questions(self, classes: Sequence[Name]) -> list[Question]:
        return [Question(CLASS, tuple(classes), tuple(classes), slice(len(classes)))]

    def keys(self, classes: Sequence[Name]) -> tuple[Name, ...]:
        return (CLASS,)

    def key_of(self, name: Name) -> Name:
        """The question that a class or a tag belongs to."""
        return CLASS

    def extended(self, classes: Sequence[Name], new: Iterable[Name]) -> tuple[Name, ...]:
        """Classes that were sorted stay so."""
        names = distinct([*classes, *new])
        return tuple(sorted(names)) if list(classes) == sorted(classes) else names

    def first_labels(self, X: Rows, y: Targets, classes: Any) -> Read:
        check_pairing(X, y)
        entries = list(y) if getattr(y, "dtype", object) == np.object_ and np.iterable(y) else []
        vague = {row: entry for row, entry in enumerate(entries) if isinstance(entry, OneOf)}
        if vague:
            y = [None if row in vague else entry for row, entry in enumerate(entries)]
        declared = classes if classes is not None and len(classes) else None
        found, codes = read_labels(y, count_rows(X), classes=declared)
        names = found.tolist()
        labels = [None if code < 0 else {CLASS: names[code]} for code in codes.tolist()]
        for row, entry in vague.items():
            labels[row] = {CLASS: simplest(entry.likelihoods)}
            new = [name for name in entry.likelihoods if name not in names]
            if new and declared is not None:
                raise ValueError(f"y holds {new[0]!r} at row {row}, which is not one of the classes. Correct it.")
            names = list(self.extended(names, new))
        return Read(names, labels)

    def answers(self, given: Any, classes: Sequence[Name], established: Sequence[Name]) -> Read:
        """Until two classes are `established`, the answers may bring their own."""
        own = {name: name for name in classes}  # 1.0 is 1
        values = [entry if isinstance(entry, OneOf) else name_of(entry) for entry in entries_of(given)]
        named = (name for value in values if value is not None for name in likelihoods_of(value))
        new = [name for name in dict.fromkeys(named) if name not in own]
        if new and len(established) >= 2:
            raise not_one_of(self.plural, new[0], classes)
        refuse_placeholders(new, classes)
        if new:
            refuse_quantities([value for value in values if value in new])

        def label(value: Name | OneOf) -> Label:
            return {CLASS: simplest({own.get(name, name): each for name, each in likelihoods_of(value).items()})}

        return Read(list(self.extended(classes, new)), [None if value is None else label(value) for value in values])

    def column(self, columns: Sequence[np.ndarray], n_rows: int) -> np.ndarray:
        """`y` as `sp.fit` takes it, from the values of each question."""
        return columns[0].copy()

    def names_in(self, label: Label) -> list[Name]:
        """The class that a label gives, or its tags. Of several classes, the first is the one in use."""
        return list(likelihoods_of(label[CLASS]))[:1]

    def public(self, label: Label) -> Any:
        return label[CLASS]

    def of_public(self, value: Any, classes: Sequence[Name]) -> Label:
        return {CLASS: value}

    def of_names(self, names: Sequence[Name], classes: Sequence[Name]) -> Label | None:
        """The label that says these and no other, if there is one."""
        return {CLASS: names[0]} if len(names) == 1 else None

    def named_in(self, cell: str) -> list[str]:
        return [cell]

    def parsed(self, cell: str, classes: Sequence[str], names: Names) -> Label | None:
        """The label that a cell means, if it means one. `names` looks up the `classes`."""
        found = [names.find(cell)] if names.alike(cell) else [names.find(part) for part in cell.split(EITHER)]
        return None if None in found else {CLASS: simplest(dict.fromkeys(found, 1.0))}

    def spelled(self, label: Label, classes: Sequence[Name]) -> str:
        return str(self.names_in(label)[0])

    def predicted(self, p: np.ndarray, classes: Sequence[Name]) -> np.ndarray:
        """A cell for each row of probabilities."""
        return np.asarray(classes)[p.argmax(1)]

    def confidence(self, p: np.ndarray) -> np.ndarray:
        """The probability that the prediction is right."""
        return p.max(1)

    def against(self, p: np.ndarray, k: int) -> np.ndarray:
        """1 − p[:, k], which does not round to 0."""
        return np.delete(p, k, axis=1).sum(1)


@dataclass(frozen=True)
class TagType:
    """A row has any number of tags."""

    separator: str = ";"  # between the tags in a cell
    noun = "tag"
    plural = "tags"
    needs = "a row with a tag, and a row without it"
    numeric = False
    merged = staticmethod(majority)

    def questions(self, classes: Sequence[Name]) -> list[Question]:
        return [Question(tag, BINARY, (f"not {tag}", tag), slice(1, 2), 1, True) for tag in classes]

    def keys(self, classes: Sequence[Name]) -> tuple[Name, ...]:
        return tuple(classes)

    def key_of(self, name: Name) -> Name:
        return name

    def extended(self, classes: Sequence[Name], new: Iterable[Name]) -> tuple[Name, ...]:
        """New tags come last, so that a row of 0 and 1 keeps its meaning."""
        tags = distinct([*classes, *new])
        if len(tags) > MOST_TAGS:
            raise ValueError(f"That would be {len(tags):,} tags, and the limit is {MOST_TAGS}. Keep those that matter.")
        return tags

    def first_labels(self, X: Rows, y: Targets, classes: Any) -> Read:
        check_indexes(X, y=y)
        if not is_tags(y):  # only guesses have shown that there are tags
            y = [None] * count_rows(X)
        names, matrix = _tags_of(y, count_rows(X), classes)
        if not names:  # [] says that a row has no tag, whichever may come
            return Read([], [{} if is_list(entry) or isinstance(entry, Set) else None for entry in y])
        if classes is None:
            refuse_placeholder_tags(y, read_tags(y, len(matrix)))
        return Read(names, [label or None for label in _labels_of(names, matrix)])

    def answers(self, given: Any, classes: Sequence[Name], established: Sequence[Name]) -> Read:
        """Until a tag is `established`, the answers may bring their own. NaN leaves a tag as it is."""
        entries = given if has_columns(given) else entries_of(given)
        if not established and len(entries):
            classes = self.extended(classes, _tags_of(entries, len(entries), None)[0])
        named = getattr(entries, "columns", None)
        if named is None:
            named = [tag for entry in entries if is_collection(entry) for tag in entry]
        if new := [tag for tag in named if isinstance(tag, str) and tag.strip() and tag not in classes]:
            raise not_one_of(self.plural, name_of(new[0]), classes)
        labels: list[Any] = _labels_of(*_tags_of(entries, len(entries), classes))
        for i, entry in enumerate(() if has_columns(entries) else entries):
            if isinstance(entry, Mapping):
                labels[i] |= {tag: None for tag in classes if entry.get(tag, 0) is None}
            elif not is_collection(entry):
                labels[i] = None
        return Read(list(classes), labels)

    def column(self, columns: Sequence[np.ndarray], n_rows: int) -> np.ndarray:
        matrix = np.full((n_rows, len(columns)), np.nan)
        for k, values in enumerate(columns):
            matrix[values == 0, k] = 0
            matrix[values == 1, k] = 1
        return matrix

    def names_in(self, label: Label) -> list[Name]:
        return [tag for tag, value in label.items() if value is not None and next(iter(likelihoods_of(value))) == 1]

    def public(self, label: Label) -> Any:
        return self.names_in(label)

    def of_public(self, value: Any, classes: Sequence[Name]) -> Label:
        return {tag: int(tag in value) for tag in classes}

    def of_names(self, names: Sequence[Name], classes: Sequence[Name]) -> Label | None:
        return self.of_public(names, classes)

    def named_in(self, cell: str) -> list[str]:
        return sorted(tag_cells.parsed(cell, self.separator).named)

    def parsed(self, cell: str, classes: Sequence[str], names: Names) -> Label | None:
        tagging = tag_cells.resolved(cell, self.separator, names)
        return tagging and {tag: flag for tag in classes if (flag := tagging.has(tag)) is not None}

    def spelled(self, label: Label, classes: Sequence[Name]) -> str:
        present = frozenset(map(str, self.names_in(label)))
        unknown = frozenset(str(tag) for tag in classes if label.get(tag) is None)
        return tag_cells.written(tag_cells.Tagging(present, unknown), self.separator)

    def predicted(self, p: np.ndarray, classes: Sequence[Name]) -> np.ndarray:
        kinds, which = np.unique(p > 0.5, axis=0, return_inverse=True)
        cells = [self.spelled(dict(zip(classes, flags, strict=True)), classes) for flags in (1 * kinds).tolist()]
        return np.array(cells, object)[which]

    def confidence(self, p: np.ndarray) -> np.ndarray:
        """That all of a row's tags are right."""
        return np.maximum(p, 1 - p).prod(1)

    def against(self, p: np.ndarray, k: int) -> np.ndarray:
        return 1 - p[:, k]


@dataclass(frozen=True)
class NumberType:
    """A row has one number."""

    style: NumberStyle = NumberStyle()
    noun = "number"
    plural = "numbers"
    needs = "two labels"
    separator = ""
    numeric = True

    def merged(self, values: Sequence[float]) -> float:
        """The median, which is the majority's answer if there is one."""
        return float(statistics.median(values))

    def questions(self, classes: Sequence[Name]) -> list[Question]:
        """Those that have classes."""
        return []

    def keys(self, classes: Sequence[Name]) -> tuple[Name, ...]:
        return (CLASS,)

    def key_of(self, name: Name) -> Name:
        return CLASS

    def extended(self, classes: Sequence[Name], new: Iterable[Name]) -> tuple[Name, ...]:
        for name in new:
            raise ValueError(f"The labels are numbers, so there is no class {name!r}. Leave it out.")
        return ()

    def first_labels(self, X: Rows, y: Targets, classes: Any) -> Read:
        check_pairing(X, y)
        return self._read(read_responses(y, count_rows(X)), () if classes is None else classes)

    def answers(self, given: Any, classes: Sequence[Name], established: Sequence[Name]) -> Read:
        entries = entries_of(given)
        return self._read(read_responses(entries, len(entries)), ())

    def _read(self, values: np.ndarray, classes: Iterable[Name]) -> Read:
        labels = [None if value != value else {CLASS: value} for value in values.tolist()]
        return Read(list(self.extended((), classes)), labels)

    def column(self, columns: Sequence[np.ndarray], n_rows: int) -> np.ndarray:
        return columns[0].copy()

    def names_in(self, label: Label) -> list[Name]:
        return []

    def public(self, label: Label) -> Any:
        return label[CLASS]

    def of_public(self, value: Any, classes: Sequence[Name]) -> Label:
        return {CLASS: float(value)}

    def of_names(self, names: Sequence[Name], classes: Sequence[Name]) -> Label | None:
        return None

    def named_in(self, cell: str) -> list[str]:
        return []

    def parsed(self, cell: str, classes: Sequence[str], names: Names) -> Label | None:
        """`number_cells.read` says why a cell means none."""
        try:
            return {CLASS: number_cells.read(cell, self.style)}
        except ValueError:
            return None

    def spelled(self, label: Label, classes: Sequence[Name]) -> str:
        return number_cells.written(label[CLASS], self.style)


LabelType: TypeAlias = ClassType | TagType | NumberType


def label_type(separator: str, numeric: Sequence[str] | None = None) -> LabelType:
    """From a job's options "tags" and "numeric". The second holds a `NumberStyle`."""
    if numeric is not None:
        return NumberType(NumberStyle(*numeric))
    return TagType(separator) if separator else ClassType()


def options_of(kind: LabelType) -> dict[str, Any]:
    return {"tags": kind.separator, "numeric": list(kind.style) if isinstance(kind, NumberType) else None}


def type_of(y: Targets, numeric: bool = False) -> LabelType:
    if numeric and is_tags(y):
        raise ValueError("y holds tags, but a numeric label is one number a row. Give it that, or leave out numeric.")
    return NumberType() if numeric else TagType() if is_tags(y) else ClassType()


def type_of_answers(given: Any) -> LabelType:
    return TagType() if has_columns(given) or any(map(is_collection, entries_of(given))) else ClassType()


def contradicts(one: Label, other: Label) -> bool:
    """Whether no row can have both labels."""
    shared = (key for key in one if one[key] is not None and other.get(key) is not None)
    return any(likelihoods_of(one[key]).keys().isdisjoint(likelihoods_of(other[key])) for key in shared)


def name_of(given: Any) -> Name:
    """A class or a tag as JSON holds it. A blank is None."""
    name = given.item() if getattr(given, "shape", None) == () else given
    if np.ndim(name) == 0 and (pd.isna(name) or (isinstance(name, str) and not name.strip())):
        return None
    if not isinstance(name, str | Real):
        raise ValueError(f"A label is text or a number, not {name!r}.")
    return name


def entries_of(given: Any) -> list[Any]:
    """One value stands for a list of it."""
    return [given] if isinstance(given, str) or not np.iterable(given) else list(given)


def distinct(names: Iterable[Name]) -> tuple[Name, ...]:
    known = tuple(name for name in dict.fromkeys(names) if name is not None)
    if len({isinstance(name, str) for name in known}) > 1:
        raise ValueError(f"The classes would mix text and numbers: {listed(known)}. Spell them one way.")
    return known


def not_one_of(plural: str, name: Name, known: Sequence[Name]) -> ValueError:
    return ValueError(
        f"{name!r} is not one of the {plural} ({listed(known)}). Correct it, or call loop.add_class({name!r}) first if "
        "it is a new one."
    )


def _tags_of(y: Targets, n_rows: int, tags: Any) -> tuple[list[Name], np.ndarray]:
    """Unlike a fit, a loop may have no tag at all yet."""
    if tags is not None and len(tags):
        names, matrix = read_tags(y, n_rows, names=tags)
    elif y.shape[1] if has_columns(y) else any(is_collection(entry) and len(entry) for entry in y):
        names, matrix = read_tags(y, n_rows)
    else:
        return [], read_tags(None if has_columns(y) else y, n_rows, names=["any"]).matrix[:, :0]
    return names.tolist(), matrix


def _labels_of(tags: list[Name], matrix: np.ndarray) -> list[Label]:
    labels: list[Label] = [{} for _ in matrix]
    for row, k in np.argwhere(~np.isnan(matrix)).tolist():
        labels[row][tags[k]] = int(matrix[row, k])
    return labels
