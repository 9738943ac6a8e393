"""Columns of text cells as numbers, dates or categories. Whatever is not taken at face value gets a note."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ssl_prob.data.cells import GAPS, Names, fold, listed, usual_spellings
from ssl_prob.data.frames import Column

_AFFIXED = re.compile(r"([$€£¥]?) ?([+-]?[.,]?\d(?:[\d.,' ]*\d)?\.?(?:e[+-]?\d+)?) ?([^\d.,]{0,8})")
_WRITTEN = {
    ".": re.compile(r"[+-]?(\d*|[1-9]\d{0,2}([, ']\d{3})+)(\.\d*)?(e[+-]?\d+)?"),
    ",": re.compile(r"[+-]?(\d*|[1-9]\d{0,2}([. ']\d{3})+)(,\d*)?(e[+-]?\d+)?"),
}
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_PLAIN_DATE = re.compile(rf"\d{{4}}[-/]\d\d?[-/]\d|\d\d?[ -]{_MONTH}[ -]\d\d|{_MONTH} \d\d?,? \d{{4}}", re.I)
_LOCAL_DATE = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4}|(?<=/)\d\d)( .*)?")  # day or month first


def parse_columns(
    table: pd.DataFrame, decimal: str | None = None, like: Sequence[Column] = ()
) -> tuple[pd.DataFrame, list[str]]:
    """Type each column by its cells, or as the column of its name in `like` was typed at fitting."""
    known = {column.name: column for column in like}
    readings = {name: _readings(cells) for name, cells in table.items() if not (name in known and known[name].text)}
    # A column that only one decimal mark fits shows how the file writes its numbers.
    marks = {best[0] for found in readings.values() if len(best := _best_marks(found)) == 1 and _fits(found)}
    decimal = decimal or (marks.pop() if len(marks) == 1 else None)
    columns, notes = {}, []
    for name, cells in table.items():
        column = known.get(name)
        if column and column.text:
            columns[name] = cells
        elif column and column.categories:
            names = Names(column.categories)
            columns[name] = cells.map({cell: names.find(cell) for cell in set(cells)})
        elif column or _fits(readings[name]):
            columns[name] = cells.map(_numbers(name, readings[name], decimal)).astype(float)
            wrong = cells[columns[name].isna() & cells.isin(readings[name].index)]
            if len(wrong):
                notes.append(
                    f"Column {name!r} holds numbers, so {listed(wrong.unique(), 3)} in row {listed(wrong.index, 5)} "
                    "is read as a gap."
                )
        else:
            columns[name] = cells.map(usual_spellings(cells[cells.isin(readings[name].index)]))
    return pd.DataFrame(columns, index=table.index), notes


def _readings(cells: pd.Series) -> pd.DataFrame:
    """For each distinct cell but the gaps: its count, and its value under either decimal mark (NaN if it has none)."""
    counts = cells.value_counts()
    plain = pd.to_numeric(counts.index.to_series(), errors="coerce").astype(float)
    plain = plain.where(np.isfinite(plain))
    found = pd.DataFrame({"count": counts, ".": plain, ",": plain.where(plain == plain.round())})
    if plain.notna().all() and any(cell[-4:-3] != "." for cell in plain.index[found[","].isna()][:100]):
        return found  # all are numbers, and some point cannot be a mark of thousands
    # Only the few cells that are not plain decimals need a closer look.
    odd = [c for c, bad in zip(plain.index.tolist(), plain.isna().tolist(), strict=True) if bad or c[-4:-3] == "."]
    folded = {
        cell: " ".join(unicodedata.normalize("NFKC", cell[:60]).lower().replace("−", "-").split()) for cell in odd
    }
    parts = {cell: match.groups() for cell in odd if (match := _AFFIXED.fullmatch(folded[cell]))}
    units = {before + after for before, _, after in parts.values()} - {""}
    written = {cell: digits for cell, (before, digits, after) in parts.items() if len(units) < 2 or not before + after}
    if units and 2 * sum(counts[cell] for cell in parts if parts[cell][0] + parts[cell][2]) < plain.count():
        written = {cell: digits for cell, digits in written.items() if not parts[cell][0] + parts[cell][2]}
    for mark in _WRITTEN:
        found.loc[list(written), mark] = [_value(digits, mark) for digits in written.values()]
    days = _days(str(cells.name), [cell for cell in odd if len(cell) < 40])
    found.loc[days.index, "."] = found.loc[days.index, ","] = days
    truths = {cell: float(folded[cell] == "true") for cell in odd if folded[cell] in ("true", "false")}
    found.loc[list(truths), "."] = found.loc[list(truths), ","] = list(truths.values())
    return found.drop([cell for cell in odd if len(cell) < 10 and fold(cell) in GAPS])


def _days(name: str, cells: list[str]) -> pd.Series:
    """The days since 1970 of those cells that are dates."""
    dates = [cell for cell in cells if _PLAIN_DATE.match(cell)]
    local = [match for cell in cells if (match := _LOCAL_DATE.fullmatch(cell))]
    day_first, month_first = (any(int(match[part]) > 12 for match in local) for part in (1, 2))
    doubtful = [match[0] for match in local if int(match[1]) != int(match[2])]
    if doubtful and day_first == month_first and 2 * len(local) > len(cells):
        raise ValueError(
            f"Column {name!r} holds {doubtful[0]!r}, and its dates do not show whether the day or the month comes "
            f"first. Write them as 2024-12-31, or leave the column out with --ignore {name!r}."
        )
    days = [pd.Series(index=pd.Index([], dtype=object), dtype=float)]
    for written, first in ((dates, False), ([match[0] for match in local], day_first)):
        if written:
            times = pd.to_datetime(written, format="mixed", dayfirst=first, errors="coerce", utc=True)
            days.append(pd.Series((times - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1), written))
    return pd.concat(days)


def _value(digits: str, mark: str) -> float:
    if not _WRITTEN[mark].fullmatch(digits):
        return np.nan
    value = float(re.sub(rf"[^\de+\-{mark}]", "", digits).replace(",", "."))
    return value if np.isfinite(value) else np.nan


def _fits(found: pd.DataFrame) -> bool:
    """Whether these are numbers: all of them, or many with a few stray words. "1, 2, 3, many" are categories."""
    numeric = found["."].notna() | found[","].notna()
    return bool(numeric.all() or (numeric.sum() >= 10 and found["count"][numeric].sum() >= 0.8 * found["count"].sum()))


def _best_marks(found: pd.DataFrame) -> list[str]:
    read = {mark: found[mark].count() for mark in _WRITTEN}
    return [mark for mark in read if read[mark] == max(read.values())]


def _numbers(name: str, found: pd.DataFrame, decimal: str | None) -> pd.Series:
    marks = _best_marks(found)
    if len(marks) == 1 or decimal:
        return found[marks[0] if len(marks) == 1 else decimal]
    if doubtful := [cell for cell in found.index[(found["."] - found[","]).abs() > 0] if "," in cell]:
        raise ValueError(
            f"Column {name!r} holds {doubtful[0]!r}, where the comma may mark decimals or thousands. "
            "Say which is the decimal mark: --decimal , or --decimal ."
        )
    return found["."]
