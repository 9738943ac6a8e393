"""CSV files that people open in a spreadsheet, fill in and save again."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ssl_prob.features.cells import Names, fold, guard, unguard
from ssl_prob.storage.tables import DELIMITED, WORKBOOKS, find_column, read_table, require_column

# A spreadsheet rounds long numbers and turns 3-4 or MARCH1 into dates. Such ids get a second, safe column.
KEY = "id as text"
_FRAGILE = re.compile(r"\d{12,}|[\d(+.-].*\D.*|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ -]?\d+", re.I)
# A spreadsheet that splits at another separator ignores our quotation marks, and starts a cell after each of these.
_INNER_FORMULA = r"(?<=[;\t\r\n]){}(?=(?:['\"]|[^\S\t\r\n])*[=+\-@])"
_NEEDS_CARE = re.compile(r"""[,;\t\r\n"=+@-]""")


class Entry(NamedTuple):
    """One row of a sheet as it came back."""

    where: str  # the file and row, for messages
    id: str
    answer: str
    exact: bool  # no spreadsheet can have changed the id
    others: dict[str, str]  # the row's other cells, by column
    by: str = ""  # who answered
    note: str = ""
    source: str = ""  # what labels.csv says of the label
    version: str = ""  # and of the moment at which it was written
    typed: bool = False  # the file stores numbers as such, so a point in one is a decimal point


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[str]]) -> bytes:
    """UTF-8; with a byte order mark where Excel needs one to show the text."""
    text = "".join(",".join(map(_written, row)) + "\r\n" for row in chain([header], rows))
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def sheet_bytes(header: Sequence[str], rows: Sequence[Sequence[str]], ids: Names) -> bytes:
    """A sheet whose first column holds ids."""
    if any(_FRAGILE.fullmatch(row[0]) or len(ids.alike(row[0])) > 1 for row in rows):
        return csv_bytes([*header, KEY], [[*row, f"#{row[0]}"] for row in rows])
    return csv_bytes(header, rows)


def read_sheet(path: Path, id_column: str, label_column: str) -> list[Entry]:
    table = read_table(path, [_guarded(id_column), _guarded(label_column)], sheet=True).rename(columns=_unguarded)
    remedy = "Put that column back: the sheet was left as it is."
    ids, answers = (table.pop(require_column(table, name, path, remedy)) for name in (id_column, label_column))
    key_column = find_column(table, KEY)
    keys = table.pop(key_column) if key_column else [""] * len(table)
    others = table.map(_unguarded).to_dict("index")
    return [
        Entry(
            f"{path.name}, row {row}",
            _unguarded(key)[1:] or _unguarded(id_),
            _unguarded(answer),
            bool(key[1:]),
            others[row],
            typed=path.suffix.lower() not in DELIMITED,
        )
        for row, id_, answer, key in zip(table.index, ids, answers, keys, strict=True)
    ]


def other_worksheets(path: Path, id_column: str, label_column: str) -> Iterator[tuple[str, list[str]]]:
    """Each row, with its place, of a workbook's worksheets besides the first that has these two columns."""
    if path.suffix.lower() not in WORKBOOKS:
        return
    book = pd.read_excel(path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="calamine")
    header = {fold(id_column), fold(label_column)}
    read = next((name for name, table in book.items() if header <= set(map(fold, table.to_numpy().flat))), None)
    for name in [name for name in book if name != read and len(book) > 1]:
        for row, cells in enumerate(book[name].to_numpy().tolist(), 1):
            yield f"{path.name}, worksheet {name!r}, row {row}", [_unguarded(cell.strip()) for cell in cells]


def _written(cell: str) -> str:
    return _quoted(_guarded(cell)) if _NEEDS_CARE.search(cell) else cell


def _guarded(cell: str) -> str:
    return guard(re.sub(_INNER_FORMULA.format(""), "'", cell))


def _unguarded(cell: str) -> str:
    return re.sub(_INNER_FORMULA.format("'"), "", unguard(cell))


def _quoted(cell: str) -> str:
    """The csv module would leave a semicolon or a tab bare, where a spreadsheet may split at those too."""
    return '"' + cell.replace('"', '""') + '"' if re.search(r'[,;\t\r\n"]', cell) else cell
