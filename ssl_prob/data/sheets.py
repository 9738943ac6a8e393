"""CSV files that people open in a spreadsheet, fill in and save again."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ssl_prob.data.cells import Names, guard, unguard
from ssl_prob.data.tables import find_column, read_table, require_column

# A spreadsheet rounds long numbers and turns 3-4 or MARCH1 into dates. Such ids get a second, safe column.
KEY = "id as text"
_FRAGILE = re.compile(r"\d{12,}|[\d(+.-].*\D.*|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ -]?\d+", re.I)


class Entry(NamedTuple):
    """One row of a sheet as it came back."""

    where: str  # the file and row, for messages
    id: str
    answer: str
    exact: bool  # no spreadsheet can have changed the id


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[str]]) -> bytes:
    """UTF-8; with a byte order mark where Excel needs one to show the text."""
    out = io.StringIO()
    csv.writer(out).writerows([guard(cell) for cell in row] for row in (header, *rows))
    return out.getvalue().encode("ascii" if out.getvalue().isascii() else "utf-8-sig")


def sheet_bytes(header: Sequence[str], rows: Sequence[Sequence[str]], ids: Names) -> bytes:
    """A sheet whose first column holds ids."""
    if any(_FRAGILE.fullmatch(row[0]) or len(ids.alike(row[0])) > 1 for row in rows):
        return csv_bytes([*header, KEY], [[*row, f"#{row[0]}"] for row in rows])
    return csv_bytes(header, rows)


def read_sheet(path: Path, id_column: str, label_column: str) -> list[Entry]:
    table = read_table(path, [guard(id_column), guard(label_column)], sheet=True).rename(columns=unguard)
    remedy = "Put that column back: the sheet was left as it is."
    ids, answers = (table[require_column(table, name, path, remedy)] for name in (id_column, label_column))
    keys = table[key] if (key := find_column(table, KEY)) else [""] * len(table)
    return [
        Entry(f"{path.name}, row {row}", key[1:] or unguard(id_), unguard(answer), bool(key[1:]))
        for row, id_, answer, key in zip(table.index, ids, answers, keys, strict=True)
    ]
