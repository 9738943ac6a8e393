"""A label column of numbers, and which numbers may be slips."""

import json
import shlex
import statistics
from collections.abc import Collection, Mapping
from typing import TypeVar

import pandas as pd

from ssl_prob.errors import routine
from ssl_prob.features.cells import GAPS, fold, listed
from ssl_prob.features.numbers import is_factor, read_number
from ssl_prob.features.parsing import STYLES, Style, parse_columns
from ssl_prob.labels import number_cells
from ssl_prob.labels.number_cells import NumberStyle
from ssl_prob.labels.suspicious import placeholders
from ssl_prob.storage.tables import Table

CONFIRMED = "!"  # after a number: it is meant, however far it lies from the rest
TRUSTED = 0.75  # of all numbers: those nearest to the middle, against which the others are checked
Key = TypeVar("Key")


def without_gaps(cells: pd.Series, missing: Collection[str], notes: list[str]) -> pd.Series:
    """With NaN for each cell that says "no label"."""
    declared = {"", *map(fold, missing)}
    gaps = [cell for cell in cells.unique() if fold(cell) in GAPS - declared]
    notes += [routine(f"The label {cell!r} is read as unlabeled.") for cell in gaps]
    return cells.mask(cells.isin([cell for cell in cells.unique() if fold(cell) in GAPS | declared]))


def usual_mark(X: pd.DataFrame) -> str:
    """The decimal mark of the file's other columns, if they show one."""
    marks = {Style(*style).mark for style in json.loads(X.attrs[STYLES]).values()} - {""}
    return marks.pop() if len(marks) == 1 else ""


def read_numbers(cells: pd.Series, file: Table, decimal: str, notes: list[str]) -> tuple[pd.Series, NumberStyle]:
    """Each label as `number_cells.written` has it, and how the column writes them. `decimal` may be empty.

    They are read as any column of numbers is, but a cell that would be a gap there is refused.
    """
    given = cells.dropna().str.removesuffix(CONFIRMED)
    usual, style = _usual_numbers(given, file, decimal, notes)
    numbers = {}
    for row, cell in given.drop_duplicates().items():
        try:
            numbers[cell] = _number(cell, style, usual)
        except ValueError as error:
            raise ValueError(
                f"In row {row} of column {cells.name!r}, {error} If it means that the row has no label, add "
                f"--missing-label={shlex.quote(cell)}."
            ) from None
    values = given.map(numbers).astype(float)
    unconfirmed = values[given == cells.dropna()]
    _refuse_codes(unconfirmed, given, has_blanks=len(given) < len(cells))
    if far := far_among(unconfirmed.to_dict(), []):
        notes.append(
            f"The label {listed(given[far], 3)} in row {listed(far, 3)} lies far outside the others, and is used as it "
            "is. If it is a slip, correct it in your file."
        )
    written = values.map(lambda value: number_cells.written(value, style))
    return written.astype(object).reindex(cells.index), style


def far_among(new: Mapping[Key, float], known: Collection[float]) -> list[Key]:
    """The new numbers that lie far outside the rest. They are tried from the middle out, so no slip hides another."""
    if not new:
        return []
    middle = statistics.median([*known, *new.values()])
    keys = sorted(new, key=lambda key: abs(new[key] - middle))
    n_trusted = max(int(TRUSTED * (len(known) + len(new))) - len(known), 0)
    others = sorted([*known, *(new[key] for key in keys[:n_trusted])])
    far = []
    for key in keys[n_trusted:]:
        ends = others[: number_cells.LEAST_OTHERS] + others[number_cells.LEAST_OTHERS :][-1:]
        if number_cells.is_far(new[key], ends):
            far.append(key)
        else:
            others = sorted([*ends, new[key]])
    return far


def on_far(value: float, others: Collection[float], style: NumberStyle) -> str:
    number, least, most = (number_cells.written(each, style) for each in (value, min(others), max(others)))
    return f"{number} lies far outside the other labels, which go from {least} to {most}."


def _usual_numbers(
    cells: pd.Series, file: Table, decimal: str, notes: list[str]
) -> tuple[dict[str, float], NumberStyle]:
    """What the cells in the commonest unit mean, and how they are written."""
    units = cells.map({cell: found.unit for cell in cells.unique() if (found := read_number(cell))}).dropna()
    if units.empty:
        return {}, NumberStyle(decimal)
    unit = units.value_counts().idxmax()
    usual = cells[units.index[units == unit]]
    table, styles, remarks = parse_columns(usual.to_frame(), decimal, (), file.typed, file.separator)
    notes += remarks
    values = pd.to_numeric(table[cells.name], errors="coerce").set_axis(usual).dropna()
    return values.to_dict(), NumberStyle(styles[str(cells.name)].mark or decimal, unit)


def _number(cell: str, style: NumberStyle, usual: Mapping[str, float]) -> float:
    value = number_cells.read(cell, style)
    if value and cell not in usual and is_factor(style.unit):  # 0.05 beside 4% is on another scale
        raise ValueError(f"{cell!r} is not in {style.unit!r} like the other labels. Write them all in one unit.")
    return usual.get(cell, value)


def _refuse_codes(values: pd.Series, cells: pd.Series, has_blanks: bool) -> None:
    """Programs write -999 or 9999 for a missing value, which would ruin a mean."""
    counts = values.value_counts()
    for code in map(float, placeholders([repr(value) for value in counts.index.tolist()])):
        stands_in = not has_blanks and counts[code] > len(cells) / 2
        if stands_in or (counts[code] > 1 and number_cells.is_far(code, values[values != code].tolist())):
            cell = cells[values.index[values == code][0]]
            raise ValueError(
                f"In {counts[code]:,} of the rows, the label {cell!r} may mean that the row has none. If so, add "
                f"--missing-label={shlex.quote(cell)}. If it is a true value, write it as {cell}{CONFIRMED} there."
            )
