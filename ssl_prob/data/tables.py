"""A CSV, TSV, Excel, Parquet or JSON Lines file as a frame of text cells."""

import csv
import io
import json
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from ssl_prob.data.cells import fold, listed

MAX_BYTES = 200 * 10**6
MAX_ROWS = 1_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 20_000_000
TITLE_ROWS = 30  # how far down the header may be

DELIMITED = (".csv", ".tsv", ".tab", ".txt")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
FORMATS = (*DELIMITED, *WORKBOOKS, ".parquet", ".jsonl", ".ndjson")

Rows = list[list[str]]


def read_table(path: Path, wanted: Sequence[str], *, encoding: str = "utf-8-sig", sheet: bool = False) -> pd.DataFrame:
    """Stripped text cells, indexed by the row numbers that a spreadsheet shows. Empty rows are dropped.

    The header is the row that names most of `wanted`, which also settles the separator and the worksheet.
    A label `sheet` may have short rows and undecodable text, as only its ids and answers are read.
    """
    suffix = path.suffix.lower()
    if (size := path.stat().st_size) > MAX_BYTES:
        raise ValueError(f"{path} is {size / 1e6:,.0f} MB; the limit is {MAX_BYTES // 10**6} MB. {_TOO_LARGE}")
    if suffix in DELIMITED:
        return _framed(path, _delimited(path, wanted, encoding, sheet), wanted, short_rows=sheet)
    if suffix in WORKBOOKS:
        return _framed(path, _workbook(path, wanted), wanted)
    if suffix not in FORMATS:
        raise ValueError(f"{path} is not a kind of table that can be read. Save it as one of {', '.join(FORMATS)}.")
    names, rows = _parquet(path) if suffix == ".parquet" else _json_lines(path, encoding)
    return _frame(path, [_spell(name) for name in names], enumerate(rows, 1))


def find_column(table: pd.DataFrame, name: str) -> str | None:
    """The column's own name; letter case, spaces and underscores may differ."""
    alike = [name] if name in table else [column for column in table if _name_key(column) == _name_key(name)]
    return alike[0] if len(alike) == 1 else None


def require_column(table: pd.DataFrame, name: str, path: Path, remedy: str = "") -> str:
    if (found := find_column(table, name)) is None:
        raise ValueError(f"{path} has no column {name!r}. Its columns are {listed(table, 20)}. {remedy}".strip())
    return found


_TOO_LARGE = "Use a sample of it, or the Python library, which has no such limit."


def _name_key(name: str) -> str:
    return fold(name.replace("_", " "))


def _header(rows: Rows, wanted: Sequence[str]) -> tuple[tuple[int, int], int]:
    """How much the likeliest header among the first rows looks like one, and its position."""
    keys = set(map(_name_key, wanted))

    def likeness(row: list[str]) -> tuple[int, int]:
        named = len(keys.intersection(_name_key(cell) for cell in row if len(cell) < 200))
        width = max((j + 1 for j, cell in enumerate(row) if cell.strip()), default=0)
        return named, min(width, 2) if named else width

    scores = [likeness(row) for row in rows[:TITLE_ROWS]] or [(0, 0)]
    return max(scores), scores.index(max(scores))


def _text(path: Path, encoding: str, errors: str = "strict") -> str:
    try:
        return path.read_text(encoding=encoding, errors=errors)
    except UnicodeError:
        raise ValueError(
            f'{path} is not {encoding.removesuffix("-sig").upper()} text. Save it as "CSV UTF-8", or name its '
            "encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from None
    except LookupError:
        raise ValueError(f"There is no text encoding named {encoding!r}. Try cp1252, latin-1 or utf-16.") from None


def _delimited(path: Path, wanted: Sequence[str], encoding: str, sheet: bool) -> Rows:
    text = _text(path, encoding, "replace" if sheet else "strict")
    csv.field_size_limit(MAX_BYTES)

    def likeness(separator: str) -> tuple[int, int]:
        return _header(list(islice(csv.reader(io.StringIO(text[: 2**20]), delimiter=separator), TITLE_ROWS)), wanted)[0]

    separator = max(",;\t|", key=likeness)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows: Rows = []
    cells = 0
    try:
        for row in reader:
            rows.append(row)
            if (cells := cells + len(row)) > 2 * MAX_CELLS or len(rows) > 2 * MAX_ROWS:
                _check_size(path, len(rows), cells // len(rows) + 1)
    except csv.Error as error:
        raise ValueError(
            f"{path}, row {len(rows) + 1}: a quotation mark is out of place ({error}). "
            'Put the whole cell in quotation marks and write each one inside it as "".'
        ) from None
    # Cleaning the cells is the slow part, so a file that is sure to be refused is refused first.
    widths = [len(row) for row in rows[TITLE_ROWS:] if any(row)]
    _check_size(path, len(widths), min(widths, default=0))
    for row in rows:
        row[:] = map(_spell, row)
    return rows


def _workbook(path: Path, wanted: Sequence[str]) -> Rows:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheets = [book.get_sheet_by_name(name) for name in book.sheet_names]
    except CalamineError as error:
        raise ValueError(f"{path} cannot be opened as a workbook ({error}). Save it again, unprotected.") from None

    def cells(sheet: Any, n_rows: int | None = None) -> Rows:
        return [[_spell(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False, nrows=n_rows)]

    best = max(sheets, key=lambda sheet: _header(cells(sheet, TITLE_ROWS), wanted)[0])
    _check_size(path, best.height - 1, best.width)
    return cells(best)


def _parquet(path: Path) -> tuple[list[str], Rows]:
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            _check_size(path, file.metadata.num_rows, file.metadata.num_columns)
            table = file.read().flatten()
    except pyarrow.ArrowException as error:
        raise ValueError(f"{path} cannot be opened as Parquet ({error}).") from None
    columns = [[_spell(value) for value in column.to_pylist()] for column in table.columns]
    return table.column_names, [list(row) for row in zip(*columns, strict=True)]


def _json_lines(path: Path, encoding: str) -> tuple[list[str], Rows]:
    records = []
    for row, line in enumerate(_text(path, encoding).split("\n"), 1):
        try:
            records.append(dict(_flat(json.loads(line.strip() or "{}").items())))
        except (ValueError, AttributeError):
            raise ValueError(f"{path}, row {row} is not one JSON object: {line[:60]!r}.") from None
    names = list(dict.fromkeys(name for record in records for name in record))
    _check_size(path, len(records) - 1, len(names))
    return names, [[_spell(record.get(name)) for name in names] for record in records]


def _flat(items: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    for name, value in items:
        if isinstance(value, dict):
            yield from _flat((f"{name}.{key}", inner) for key, inner in value.items())
        else:
            yield name, value


def _spell(value: Any) -> str:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.replace("\0", "").strip())
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return "" if value is None or value != value else str(value)


def _framed(path: Path, rows: Rows, wanted: Sequence[str], short_rows: bool = False) -> pd.DataFrame:
    """The table under the header."""
    start = _header(rows, wanted)[1]
    names = rows[start] if rows else []
    body = list(enumerate(rows[start + 1 :], start + 2))
    width = len(names)
    for number, row in body:
        # Many writers leave off an empty last cell; anything else out of step would shift values between columns.
        if any(row[width:]) or (len(row) < width - 1 and any(row) and not short_rows):
            raise ValueError(
                f"{path}, row {number} has {len(row)} cells, but the header in row {start + 1} has {width}. "
                "Put quotation marks around a cell that holds the separator, and remove lines that are not data."
            )
        row[:] = row[:width] + [""] * (width - len(row))
    return _frame(path, names, body)


def _frame(path: Path, names: list[str], numbered: Iterable[tuple[int, list[str]]]) -> pd.DataFrame:
    rows = {number: row for number, row in numbered if any(row)}
    if not any(names):
        raise ValueError(f"{path} is empty.")
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"{path} has more than one column named {repeated[0]!r}. Give each its own name.")
    _check_size(path, len(rows), len(names))
    table = pd.DataFrame(list(rows.values()), index=list(rows), columns=range(len(names)), dtype=object)
    kept = [j for j, name in enumerate(names) if name or (table[j] != "").any()]
    return table[kept].set_axis([names[j] or f"column {j + 1}" for j in kept], axis=1)


def _check_size(path: Path, n_rows: int, n_columns: int) -> None:
    for count, limit, what in (
        (n_rows, MAX_ROWS, "rows"),
        (n_columns, MAX_COLUMNS, "columns"),
        (n_rows * n_columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise ValueError(f"{path} has more than the limit of {limit:,} {what}. {_TOO_LARGE}")
