"""The dates among a column's cells, as days since 1970."""

import re
from typing import NamedTuple

import pandas as pd

from ssl_prob.features.columns import days_since_1970

FIRST_YEAR = 1940  # of the hundred that a year of two digits can mean

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_PLAIN = re.compile(rf"\d{{4}}([-/.])\d\d?\1\d|\d\d?[ -]{_MONTH}[ -]\d\d|{_MONTH} \d\d?,? \d{{4}}", re.I)
_LOCAL = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4}|(?<=/)\d\d)( .*)?")  # day or month first
_SHORT_YEAR = re.compile(rf"^(\d\d?[-/.]\d\d?/|\d\d?[ -]{_MONTH}[ -])(\d\d)\b", re.I)


class Dates(NamedTuple):
    days: pd.Series  # by cell
    order: str  # "day" or "month", whichever comes first; empty if unknown
    notes: list[str]


def read_dates(name: str, cells: list[str], fitted_order: str, first_year: int | None) -> Dates:
    """In the order that the cells show, or else that of fitting. With no `first_year`, pandas picks the century."""
    local = [match for cell in cells if (match := _LOCAL.fullmatch(cell))]
    shown = [order for part, order in ((1, "day"), (2, "month")) if any(int(match[part]) > 12 for match in local)]
    order = "" if len(shown) == 2 else shown[0] if shown else fitted_order
    doubtful = [
        match[0] for match in local if int(match[1]) != int(match[2]) and max(map(int, match.group(1, 2))) <= 12
    ]
    if doubtful and not order and 2 * len(local) > len(cells):
        raise ValueError(
            f"Column {name!r} holds {doubtful[0]!r}, and its dates do not show whether the day or the month comes "
            "first. Write them as 2024-12-31."
        )
    settled = sorted({match[0] for match in local}.difference(() if order else doubtful))
    plain = [cell for cell in cells if _PLAIN.match(cell)]
    days = pd.concat([_days(plain, False, first_year), _days(settled, order == "day", first_year)]).dropna()
    notes = []
    if doubtful and order and fitted_order not in ("", order):
        notes.append(f"Column {name!r} has the {order} first, unlike at fitting, so {doubtful[0]!r} is read that way.")
    if first_year and (short := next(filter(_SHORT_YEAR.match, days.index), None)):
        notes.append(
            f"Column {name!r} has years of two digits, as in {short!r}. They are read as {first_year} to "
            f"{first_year + 99}; if that is wrong, write all four."
        )
    return Dates(days, order, notes)


def _days(cells: list[str], day_first: bool, first_year: int | None) -> pd.Series:
    def in_full(match: re.Match[str]) -> str:
        return f"{match[1]}{first_year + (int(match[2]) - first_year) % 100}" if first_year else match[0]

    written = [_SHORT_YEAR.sub(in_full, cell) for cell in cells]
    times = pd.to_datetime(written, format="mixed", dayfirst=day_first, errors="coerce", utc=True)
    return pd.Series(days_since_1970(times), pd.Index(cells, dtype=object))
