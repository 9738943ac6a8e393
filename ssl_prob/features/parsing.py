"""Columns of text cells as numbers, dates or categories. Whatever is not taken at face value gets a note."""

import json
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ssl_prob.errors import routine
from ssl_prob.features.cells import GAPS, Names, fold, listed, usual_spellings
from ssl_prob.features.columns import Column, hashed
from ssl_prob.features.dates import FIRST_YEAR, read_dates
from ssl_prob.features.numbers import is_currency, is_factor, read_number

# The key in a frame's `attrs` of each column's style. They are one JSON string, as pandas copies `attrs` at every step.
STYLES = "ssl_prob.styles"
DATE = "a date"  # dates are days in a unit of their own
NONE = "None"  # a category, which pandas reads as a gap
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
_BAND = re.compile(r"\d+(\. [^\W\d_]|\. [<>]| ?[-–] ?\d+\D*$|\+$|st|nd|rd|th)|[<>]\d+$")
_LIKE_A_NUMBER = re.compile(r"\W{0,3}\d[\d\W]*\D{0,12}|\D{2,5}\d[\d.,' ]*[.,]\d+|[A-Z]{3} \d+")


class Style(NamedTuple):
    """How a column was written at fitting. Saved models hold these by position, so add new fields at the end."""

    mark: str = ""  # the decimal mark; empty if unknown
    unit: str | None = None  # None if unknown
    order: str = ""  # of day and month
    first_year: int | None = None
    thousands_points: bool = False  # its numbers were whole, and some were written as 8.500 is
    gap: str | None = None  # the category that a gap is read as


class Parsed(NamedTuple):
    X: pd.DataFrame
    styles: dict[str, Style]
    notes: list[str]


class _Readings(NamedTuple):
    """A column's distinct cells but the gaps."""

    cells: pd.DataFrame  # count, unit, and the value under "." and under "," as the decimal mark: NaN if it has none
    style: Style
    notes: list[str]  # that hold if the column is read as numbers

    @property
    def readable(self) -> pd.Series:
        return self.cells["."].notna() | self.cells[","].notna()

    @property
    def marks(self) -> set[str]:
        """Those without which some cell is no number."""
        lacks = {mark: np.isnan(self.cells[mark].to_numpy()) for mark in ".,"}
        return {mark for mark, other in (".,", ",.") if (lacks[other] & ~lacks[mark]).any()}

    @property
    def numeric(self) -> bool:
        """All are numbers, or many with a few stray words. "1, 2, 3, many" are categories."""
        readable, counts = self.readable, self.cells["count"]
        return bool(readable.all() or (readable.sum() >= 10 and counts[readable].sum() >= 0.8 * counts.sum()))


def parse_columns(
    table: pd.DataFrame,
    decimal: str | None = None,
    like: Sequence[Column] = (),
    typed: Collection[str] = (),
    separator: str = "",
) -> Parsed:
    """Type each column by its cells, or read it as the column of its name in `like` was read at fitting.

    Args:
        typed: the columns that the file stores as numbers, so that their points are decimal points.
        separator: that of the file, if it has one.
    """
    known = {column.name: column for column in like}
    fitted = {name: Style(*known[name].style) if name in known else Style(first_year=FIRST_YEAR) for name in table}
    readings = {
        name: _readings(cells, fitted[name], name in typed)
        for name, cells in table.items()
        if name not in known or not (known[name].text or known[name].categories is not None)
    }
    # A column that only one decimal mark fits shows how the file writes its numbers.
    shown = {mark for found in readings.values() if found.numeric for mark in found.marks}
    usual = shown.pop() if len(shown) == 1 else ""
    columns, styles, notes = {}, {}, []
    for name, cells in table.items():
        column, found = known.get(name), readings.get(name)
        if found is None:
            columns[name], remarks = (cells, []) if known[name].text else _noted_categories(cells, known[name])
            notes += remarks
        elif column or found.numeric:
            mark, remarks = _decimal_mark(name, found, decimal, usual, separator)
            first, second = ",." if mark == "," else ".,"
            columns[name] = cells.map(found.cells[first].fillna(found.cells[second])).astype(float)
            grouped = mark == "," and (found.cells[","] > found.cells["."]).any() and not (columns[name] % 1 > 0).any()
            styles[name] = found.style._replace(mark=mark, thousands_points=bool(grouped))
            notes += found.notes + remarks + _about_unreadable(cells, found)
        else:
            columns[name], styles[name], remarks = _new_categories(cells, found)
            notes += remarks
    X = pd.DataFrame(columns, index=table.index)
    X.attrs[STYLES] = json.dumps(styles)
    return Parsed(X, styles, notes)


def known_categories(cells: pd.Series, column: Column) -> pd.Series:
    """Return the category of `column` that each cell means, or a gap."""
    categories, gap = set(column.categories or ()), Style(*column.style).gap
    if column.hashed:
        categories |= {cell for cell in set(cells) if hashed(cell) in categories}
    odd = set(cells) - categories
    names = Names(categories if odd - {""} else ())
    found = {cell: names.find(cell) or (gap if fold(cell) in GAPS else None) for cell in odd}
    return cells.map(found | {name: name for name in categories})


def _noted_categories(cells: pd.Series, column: Column) -> tuple[pd.Series, list[str]]:
    found = known_categories(cells, column)
    unknown = cells[found.isna()]
    new = unknown[unknown.isin([cell for cell in set(unknown) if fold(cell) not in GAPS])]
    return found, _as_gaps(new, "categories that were learned at fitting")


def _new_categories(cells: pd.Series, found: _Readings) -> tuple[pd.Series, Style, list[str]]:
    """A gap joins the category None, or the model could not be given the same file through pandas."""
    spellings = usual_spellings(cells[cells.isin(found.cells.index)])
    categories = cells.map(spellings)
    notes = _about_categories(str(cells.name), found)
    if NONE not in spellings:
        return categories, Style(), notes
    if categories.isna().any():
        notes.append(routine(f"Column {cells.name!r} has the category {NONE!r}, and its gaps are read as that too."))
    return categories.fillna(spellings[NONE]), Style(gap=spellings[NONE]), notes


def _readings(cells: pd.Series, fitted: Style, typed: bool) -> _Readings:
    name, counts = str(cells.name), cells.value_counts()
    plain = pd.to_numeric(counts.index.to_series(), errors="coerce").astype(float)
    plain = plain.where(np.isfinite(plain))
    factors = [
        1 if typed or "." not in c else 1000 if _THOUSANDS.fullmatch(c) else np.nan for c in counts.index.tolist()
    ]
    grouped = plain.where(np.equal(factors, 1), (plain * factors).round())
    found = pd.DataFrame({"count": counts, ".": plain, ",": grouped, "unit": ""})
    # Only the few cells that are not plain decimals need a closer look.
    odd = plain.index[plain.isna()].tolist()
    if not odd:
        return _in_one_unit(name, _Readings(found, fitted, []))
    gaps = {cell for cell in odd if len(cell) < 10 and fold(cell) in GAPS}
    dates = read_dates(
        name, [cell for cell in odd if len(cell) < 40 and cell not in gaps], fitted.order, fitted.first_year
    )
    values: dict[str, tuple[float, float, str]] = {cell: number for cell in odd if (number := read_number(cell))}
    values |= {cell: (days, days, DATE) for cell, days in dates.days.items()}
    if values:
        found.update(pd.DataFrame(list(values.values()), list(values), [".", ",", "unit"]))
    return _in_one_unit(name, _Readings(found.drop(list(gaps)), fitted._replace(order=dates.order), dates.notes))


def _in_one_unit(name: str, found: _Readings) -> _Readings:
    """Without the values in another unit than that of fitting, or else than the commonest."""
    cells, fitted = found.cells, found.style.unit
    if not fitted and not any(cells["unit"].tolist()):
        return found._replace(style=found.style._replace(unit=""))
    counts = cells[found.readable].groupby("unit")["count"].sum()
    bare, counts = counts.get("", 0), counts.drop("", errors="ignore")
    written = fitted or (counts.idxmax() if len(counts) else "")
    many, notes = 2 * counts.get(written, 0) >= bare, found.notes
    if written != DATE and not is_factor(written) and (fitted or many or is_currency(written)):
        unit, alike = written, {written, ""}
        if unit and not is_currency(unit) and (bare or fitted == ""):
            notes = [*notes, f"Column {name!r} has numbers with and without {unit!r}. All are read as in that unit."]
    else:
        unit = fitted if fitted is not None else written if many else ""
        alike = {unit}
        if unit not in ("", DATE, fitted):
            notes = [*notes, f"Column {name!r} is read in units of {unit!r}, so 24{unit} is 24."]
    kept = cells["unit"].isin(alike) | ((cells["."] == 0) & (DATE not in alike))  # zero is zero in any unit
    cells = cells.assign(**{mark: cells[mark].where(kept) for mark in ".,"})
    return _Readings(cells, found.style._replace(unit=unit), notes)


def _decimal_mark(
    name: str, found: _Readings, decimal: str | None, usual: str, separator: str
) -> tuple[str, list[str]]:
    """What the column shows; else `decimal`; else what is `usual` in the file; else that of fitting."""
    cells, shown, fitted = found.cells, found.marks, found.style.mark
    mark = next(iter(shown)) if len(shown) == 1 else str(decimal or ("" if shown else usual or fitted))
    doubtful = cells.index[(cells["."] - cells[","]).abs() > 0].tolist()
    if not doubtful or (mark and (decimal or fitted in ("", mark))):
        return mark, []
    cell = next((cell for cell in doubtful if "," in cell), doubtful[0])
    if mark:
        return mark, [
            f"Column {name!r} has {mark!r} as its decimal mark, unlike at fitting, so {cell!r} is read that way."
        ]
    sign = "comma" if "," in cell else "point"
    doubt = f"Column {name!r} holds {cell!r}, where the {sign} may mark decimals or thousands."
    if "," in cell or shown or separator == ";":  # semicolons stand between cells where commas are decimal marks
        raise ValueError(f"{doubt} Say which is the decimal mark: --decimal , or --decimal .")
    whole = (cells["."] == cells[","]) & (cells["."] != 0)
    return ".", [f"{doubt} It is read as decimals; if it marks thousands, add --decimal ,"] if whole.any() else []


def _about_unreadable(cells: pd.Series, found: _Readings) -> list[str]:
    if found.readable.all():
        return []
    unreadable, unit = found.cells[~found.readable], found.style.unit
    numbers = f"numbers in {unit!r}" if unit else "numbers with no unit" if any(unreadable["unit"]) else "numbers"
    return _as_gaps(cells[cells.isin(unreadable.index)], "dates" if unit == DATE else numbers)


def _as_gaps(cells: pd.Series, held: str) -> list[str]:
    if cells.empty:
        return []
    return [
        f"Column {cells.name!r} holds {held}, so {listed(cells.unique(), 3)} in row {listed(cells.index, 5)} "
        "is read as a gap. To use such a cell, write it as one of those."
    ]


def _about_categories(name: str, found: _Readings) -> list[str]:
    """A note if they look like numbers or dates. A few bands or ranks, such as 10-19 or 1st, are plainly categories."""
    cells, readable = found.cells, found.readable
    shaped = np.array([len(cell) < 60 and bool(_LIKE_A_NUMBER.fullmatch(cell)) for cell in cells.index])
    alike = readable | (cells["unit"] != "") | shaped
    bands = len(cells) <= 20 and all(map(_BAND.match, cells.index[alike]))
    if bands or 2 * cells["count"][alike].sum() < cells["count"].sum():
        return []
    beside = f" beside {cells.index[readable][0]!r}" if readable.any() else ""
    return [
        f"Column {name!r} is not read as numbers or dates, because it holds {listed(cells.index[~readable], 3)}"
        f"{beside}. If it is a quantity, write plain numbers in one unit, or dates as 2024-12-31."
    ]
