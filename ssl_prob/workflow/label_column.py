"""The label column of the user's file as classes."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from ssl_prob.data.cells import GAPS, fold, listed, number, resembles, usual_spellings

MAX_CLASSES = 100


def ordered_classes(names: Iterable[str]) -> list[str]:
    """Sorted, by value if all are numbers."""
    classes = sorted(set(names))
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"The labels name {len(classes):,} classes ({listed(classes, 4)}); the limit is {MAX_CLASSES}. "
            "The label column must hold classes, not measurements or free text."
        )
    values: dict[str, Any] = {name: number(name) for name in classes}
    return classes if None in values.values() else sorted(classes, key=values.__getitem__)


def read_label_column(cells: pd.Series, missing_label: str | None, declared: list[str], notes: list[str]) -> pd.Series:
    """Each label in its usual spelling, and NaN for an unlabeled row."""
    counts = cells.value_counts()
    names = {fold(name): name for name in declared}
    blank = {"", *(cell for cell in counts.index if fold(cell) == fold(missing_label or ""))}
    for cell, count in counts.drop(list(blank), errors="ignore").items():
        if fold(cell) not in GAPS | {"-1", "none", "unknown", "unlabeled"} or fold(cell) in names:
            continue
        # NA may be a class, so it is a gap only where nothing else marks the unlabeled rows.
        stands_in = not blank & set(counts.index)
        if cell == "?" or (stands_in and fold(cell) in GAPS - {"-"} and count == counts.max()):
            blank.add(cell)
            notes.append(f"The label {cell!r} is read as unlabeled. If it is a class, add --class {cell!r}.")
        elif fold(cell) in GAPS - {"-"} or (stands_in and len(counts) > 2):
            notes.append(f"The label {cell!r} is read as a class. If it means unlabeled, add --missing-label={cell}.")
    given = cells[~cells.isin(blank)]
    usual = {cell: names.get(fold(cell), name) for cell, name in usual_spellings(given).items()}
    usual |= {name: name for name in declared}  # so a and A are two classes if both are named
    classes = ordered_classes(usual.values())
    sizes = given.map(usual).value_counts()
    for cell in sizes.index[sizes == 1].difference(declared):
        if meant := [name for name in classes if sizes.get(name, 0) > 1 and resembles(cell, name)]:
            row = given.index[given == cell][0]
            notes.append(f"Row {row} is the only one labeled {cell!r}, read as a class. Was {meant[0]!r} meant?")
    notes += [f"The label {cell!r} is read as {name!r}." for cell, name in usual.items() if cell != name]
    return cells.map(usual).astype(object)
