"""The label column of the user's file as classes."""

import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from ssl_prob.errors import routine
from ssl_prob.features.cells import GAPS, fold, listed, number, resembles, usual_spellings
from ssl_prob.features.doubts import doubts, placeholders

MAX_CLASSES = 100
_TOO_MANY = {
    "classes": "The label column must hold one class a row, not measurements or free text. For lists, add --tags.",
    "tags": "Check that --tags names the mark between a row's tags, and keep those that matter most.",
}


def ordered_classes(names: Iterable[str], kind: str = "classes") -> list[str]:
    """Sorted, by value if all are numbers."""
    classes = sorted(set(names))
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"The labels name {len(classes):,} {kind} ({listed(classes, 4)}); the limit is {MAX_CLASSES}. "
            + _TOO_MANY[kind]
        )
    values: dict[str, Any] = {name: number(name) for name in classes}
    return classes if None in values.values() else sorted(classes, key=values.__getitem__)


def read_label_column(cells: pd.Series, missing_label: str | None, declared: list[str], notes: list[str]) -> pd.Series:
    """Each label in its usual spelling, and NaN for an unlabeled row."""
    counts = cells.value_counts()
    names = {fold(name): name for name in declared}
    blank = {"", *(cell for cell in counts.index if fold(cell) == fold(missing_label or ""))}
    for cell, count in counts.drop(list(blank), errors="ignore").items():
        # NA may be a class, so it is a gap only where nothing else marks the unlabeled rows.
        stands_in = not blank & set(counts.index) and fold(cell) in GAPS - {"-"} and count == counts.max()
        if (cell == "?" or stands_in) and fold(cell) not in names:
            blank.add(cell)
            notes.append(routine(f"The label {cell!r} is read as unlabeled. If it is a class, add --class {cell!r}."))
    given = cells[~cells.isin(blank)]
    usual = {cell: names.get(fold(cell), name) for cell, name in usual_spellings(given).items()}
    usual |= {name: name for name in declared}  # so a and A are two classes if both are named
    classes = ordered_classes(usual.values())
    sizes = given.map(usual).value_counts()
    notes += doubtful_classes(sizes.to_dict(), declared, str(cells.name))
    for cell in sizes.index[sizes == 1].difference(declared):
        if meant := [name for name in classes if sizes.get(name, 0) > 1 and resembles(cell, name)]:
            row = given.index[given == cell][0]
            notes.append(f"Row {row} is the only one labeled {cell!r}, read as a class. Was {meant[0]!r} meant?")
    notes += [routine(f"The label {cell!r} is read as {name!r}.") for cell, name in usual.items() if cell != name]
    return cells.map(usual).astype(object)


def doubtful_classes(counts: Mapping[str, int], declared: Collection[str], column: str) -> Iterator[str]:
    """A warning for each kind of label that is probably no class, unless --class has named one of that kind."""
    marks = [mark for mark in placeholders(counts) if mark not in declared]
    for mark in marks:
        rows = "1 row" if counts[mark] == 1 else f"{counts[mark]:,} rows"
        yield (
            f"The label {mark!r} is read as a class ({rows}). If it means unlabeled, empty those cells or add "
            f"--missing-label={shlex.quote(mark)}{' (which takes one label)' * (len(marks) > 1)}; "
            f"if it is a class, add --class={shlex.quote(mark)}."
        )
    for finding, labels in doubts(counts, column):
        if not set(labels) & set(declared):
            marks = [mark for mark in ";|,/+" if mark in labels[0]] * ("several" in finding)
            tags = "".join(f" For several tags a row, add --tags {shlex.quote(mark)}." for mark in marks[:1])
            yield f"{finding}{tags} If they are classes, confirm one with --class={shlex.quote(labels[0])}."
