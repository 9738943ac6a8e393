"""The label column of the user's file, with each class or tag in one spelling."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from ssl_prob.app.dataset.number_column import without_gaps
from ssl_prob.app.options import Options
from ssl_prob.errors import routine
from ssl_prob.features.cells import GAPS, Names, fold, listed, number, resembles, usual_spellings
from ssl_prob.features.lists import unlisted
from ssl_prob.labels import tag_cells
from ssl_prob.labels.suspicious import placeholders, suspicious_labels

MAX_CLASSES = 100
_AS_NUMBERS = " To predict them, or to estimate their mean, add --numeric."
_TOO_MANY = {
    "classes": "The label column must hold one class a row. For numbers, add --numeric; for lists, add --tags.",
    "tags": "Check that --tags names the mark between a row's tags, and keep those that matter most.",
}


def read_label_column(cells: pd.Series, options: Options, notes: list[str]) -> pd.Series:
    """Each row's label as a cell, and NaN for an unlabeled row."""
    if options.numeric:
        return without_gaps(unlisted(cells), options.missing_label, notes).astype(object)
    labels = _tags(cells, options, options.tags, notes) if options.tags else _classes(unlisted(cells), options, notes)
    return labels.astype(object)


def sorted_classes(names: Iterable[str], plural: str = "classes") -> list[str]:
    """By value, if all are numbers."""
    classes = sorted(set(names))
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"The labels name {len(classes):,} {plural} ({listed(classes, 4)}); the limit is {MAX_CLASSES}. "
            + _TOO_MANY[plural]
        )
    values: dict[str, Any] = {name: number(name) for name in classes}
    return classes if None in values.values() else sorted(classes, key=values.__getitem__)


def on_placeholder(mark: str, noun: str) -> str:
    quoted = shlex.quote(mark)
    return (
        f"{mark!r} may be a {noun}, or may mean that the row has no label. Add --class={quoted} if it is a {noun}, "
        f"or --missing-label={quoted} if it is not."
    )


def on_unlikely_classes(counts: Mapping[str, int], declared: Collection[str], column: str) -> Iterator[str]:
    """A warning for each kind of label that is probably no class, unless --class has named one of that kind."""
    for finding, labels, quantities in suspicious_labels(counts, column):
        if set(labels).isdisjoint(declared):
            finding += _AS_NUMBERS if quantities else ""
            marks = [mark for mark in ";|,/+" if mark in labels[0] and "several" in finding]
            tags = f" For several tags a row, add --tags {shlex.quote(marks[0])}." if marks else ""
            yield f"{finding}{tags} If they are classes, confirm one with --class={shlex.quote(labels[0])}."


def refuse_quantities(counts: Mapping[str, int], declared: Collection[str], column: str) -> None:
    """No figure about them as classes would be of use."""
    if any(suspicion.quantities for suspicion in suspicious_labels(counts, column)):
        for message in on_unlikely_classes(counts, declared, column):
            raise ValueError(message)


def refuse_scores(guesses: pd.Series, classes: Collection[str]) -> None:
    """A guess names a class. `classes` are those that are declared or have a label."""
    counts = guesses[guesses != ""].value_counts().to_dict()
    are_numbers = any(suspicion.quantities for suspicion in suspicious_labels(counts))
    if are_numbers and set(map(fold, classes)).isdisjoint(map(fold, counts)):
        raise ValueError(
            f"The guesses in column {guesses.name!r} look like scores ({listed(counts, 3)}), but a guess names a "
            "class. A score is learned from like any column, so leave out this --guess. If they are classes, name them "
            "with --class."
        )


def _classes(cells: pd.Series, options: Options, notes: list[str]) -> pd.Series:
    counts = cells.value_counts()
    declared = set(map(fold, options.classes))
    blank = {"", *_missing(counts.index, options)}
    for cell, count in counts.drop(list(blank), errors="ignore").items():
        # NA may be a class, so it is a gap only where nothing else marks the unlabeled rows.
        stands_in = blank.isdisjoint(counts.index) and fold(cell) in GAPS - {"-"} and count == counts.max()
        if (cell == "?" or stands_in) and fold(cell) not in declared:
            blank.add(cell)
            notes.append(routine(f"The label {cell!r} is read as unlabeled. If it is a class, add --class {cell!r}."))
    given = cells[~cells.isin(blank)]
    usual = _spellings(given, options.classes, "class", notes)
    sizes = given.map(usual).value_counts()
    refuse_quantities(sizes.to_dict(), options.classes, str(cells.name))
    unlikely = list(on_unlikely_classes(sizes.to_dict(), options.classes, str(cells.name)))
    if mark := _placeholder(sizes, options.classes, "class"):
        if len(sizes) != 2 or len(given) == len(cells):  # beside blanks, two labels are two classes, as NA and EU are
            raise ValueError(" ".join([mark, *unlikely]))
        notes.append(mark)
    notes += unlikely
    return cells.map(usual)


def _tags(cells: pd.Series, options: Options, separator: str, notes: list[str]) -> pd.Series:
    if odd := [name for name in options.classes if not tag_cells.is_tag(name, separator)]:
        raise ValueError(
            f"--class {odd[0]!r} cannot be a tag, which holds no {separator!r}, does not start with '?' and is not "
            f"{tag_cells.NO_TAG!r}. Give each tag a --class of its own."
        )
    distinct = cells.unique()
    blank = {*_missing(distinct, options), *(cell for cell in distinct if tag_cells.is_blank(cell, separator))}
    named = {cell: sorted(tag_cells.parsed(cell, separator).named) for cell in distinct if cell not in blank}
    if not blank and (bare := [cell for cell in named if not named[cell]]):
        notes.append(
            f"{bare[0]!r} is read as having no tag ({cells.isin(bare).sum():,} rows). If it means unlabeled, add "
            f"--missing-label={bare[0]!r}."
        )
    given = cells[~cells.isin(blank)].map(named).explode().dropna()
    usual = _spellings(given, options.classes, "tag", notes)
    if mark := _placeholder(given.map(usual).value_counts(), options.classes, "tag"):
        raise ValueError(mark)
    tags = set(usual.values())
    if joined := sorted(tag for tag in tags if tag not in options.classes and _seems_joined(tag, tags)):
        notes.append(f"Each of {listed(joined, 3)} is read as one tag. If it is several, part them by {separator!r}.")
    names = Names(tags)
    taggings = {cell: tag_cells.resolved(cell, separator, names) for cell in named}
    return cells.map({cell: tag_cells.written(tagging, separator) for cell, tagging in taggings.items() if tagging})


def _missing(cells: Iterable[str], options: Options) -> list[str]:
    marks = set(map(fold, options.missing_label))
    return [cell for cell in cells if fold(cell) in marks]


def _spellings(given: pd.Series, declared: Sequence[str], noun: str, notes: list[str]) -> dict[str, str]:
    """The class or tag that each of the names means. They are indexed by their rows."""
    own = {fold(name): name for name in declared}
    usual = {cell: own.get(fold(cell), name) for cell, name in usual_spellings(given).items()}
    usual |= {name: name for name in declared}  # so a and A are two classes if both are named
    names = sorted_classes(usual.values(), "tags" if noun == "tag" else "classes")
    sizes = Counter(given.map(usual).value_counts().to_dict())
    for name in [name for name in names if sizes[name] == 1 and name not in declared]:
        if meant := [other for other in names if sizes[other] > 1 and resembles(name, other)]:
            row = given.index[given == name][0]
            notes.append(f"Row {row} is the only one with the {noun} {name!r}. Was {meant[0]!r} meant?")
    notes += [routine(f"The {noun} {cell!r} is read as {name!r}.") for cell, name in usual.items() if cell != name]
    return usual


def _placeholder(sizes: pd.Series, declared: Collection[str], noun: str) -> str | None:
    marks = [mark for mark in placeholders([*sizes.index, *declared]) if mark not in declared]
    return f"In {sizes[marks[0]]:,} of the rows, the label {on_placeholder(marks[0], noun)}" if marks else None


def _seems_joined(tag: str, tags: Collection[str]) -> bool:
    parts = [part.strip() for part in re.split(r"[;,|/+]", tag)]
    return len(parts) > 1 and any(part in tags for part in parts)
