"""A CSV, TSV, Excel, Parquet, JSON or RIS file as a frame of text cells."""

import importlib.util
import io
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import pandas as pd

from ssl_prob.errors import routine
from ssl_prob.features.cells import fold, listed, spell
from ssl_prob.storage.bibliographies import is_bibliography, read_bibliography
from ssl_prob.storage.merges import merges_of, unmerge
from ssl_prob.storage.quotes import swallowing_row
from ssl_prob.storage.records import Records, read_json, read_parquet

MAX_BYTES = 200 * 10**6
MAX_ROWS = 1_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 20_000_000
SHARED_CELLS = 2**17
TITLE_ROWS = 30  # how far down the header may be

DELIMITED = (".csv", ".tsv", ".tab", ".txt")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
FORMATS = (*DELIMITED, *WORKBOOKS, ".parquet", ".jsonl", ".ndjson", ".json")
# Text of these kinds would pass for a table of one column.
_NO_TABLES = {
    r"^TY  - ": "is a bibliography in RIS format. Give it the extension .ris",
    r"\A\s*PMID- ": "is a bibliography in MEDLINE format. Export it from your reference manager as RIS",
    r'\A\s*(\[\s*)?\{\s*"': "holds JSON. Give it the extension .json",
}

Grid = list[list[str]]


class Table(NamedTuple):
    """A file's cells, and what else the file says about them."""

    cells: pd.DataFrame
    notes: list[str]
    positions: pd.Series  # by row: its number, from 1, among the data rows, of which the blank ones count too
    typed: frozenset[str] = frozenset()  # the columns with fractions stored as numbers, not as text
    index_columns: tuple[str, ...] = ()  # those that hold the index of a pandas frame
    separator: str = ""
    header: int = 0  # the number of that row, in a file that may have others above it
    worksheet: str = ""


def read_table(path: Path, wanted: Sequence[str], *, encoding: str = "utf-8-sig", sheet: bool = False) -> pd.DataFrame:
    """The cells of `read_file`."""
    return read_file(path, wanted, encoding=encoding, sheet=sheet).cells


def read_file(path: Path, wanted: Sequence[str], *, encoding: str = "utf-8-sig", sheet: bool = False) -> Table:
    """Stripped text cells, indexed by the row numbers that a spreadsheet shows. Empty rows are dropped.

    The header is the row that names most of `wanted`, which also settles the separator and the worksheet.
    A label `sheet` may have short rows and undecodable text, as only its ids and answers are read.
    """
    suffix = path.suffix.lower()
    if (size := path.stat().st_size) > MAX_BYTES:
        raise ValueError(f"{path} is {size / 1e6:,.0f} MB; the limit is {MAX_BYTES // 10**6} MB. {TOO_LARGE}")
    if is_bibliography(path):
        return _of_records(path, read_bibliography(path, read_text(path, encoding, "Save it as UTF-8")))
    if suffix in DELIMITED:
        return _delimited(path, wanted, encoding, sheet)
    if suffix in WORKBOOKS:
        return _workbook(path, wanted, sheet)
    if suffix not in FORMATS:
        raise ValueError(f"{path} is not a kind of table that can be read. Save it as one of {', '.join(FORMATS)}.")
    if suffix == ".parquet":
        return _of_records(path, read_parquet(path, wanted, _check_size))
    return _of_records(path, read_json(path, read_text(path, encoding), _check_size))


def header_position(values: Sequence[Sequence[Any]], wanted: Sequence[str]) -> int:
    return _header(_spelled(values[:TITLE_ROWS]), wanted)[1]


def _of_records(path: Path, records: Records) -> Table:
    names = [spell(name) for name in records.names]
    rows = _spelled(zip(*records.columns, strict=True))
    table = _table(path, names, dict(zip(records.rows, rows, strict=False)))
    return table._replace(typed=_typed(names, records.columns), index_columns=records.index_columns)


def about_positions(table: Table) -> list[str]:
    """A note for when positions serve as ids and blank rows lie between them, which programs count in two ways."""
    positions = table.positions[table.cells.index]
    plain = pd.RangeIndex(1, len(positions) + 1)
    if positions.empty or not pd.api.types.is_integer_dtype(positions.index):
        return []
    shifted = positions[(positions != plain) | (positions.index - positions.index[0] + 1 != plain)]
    if shifted.empty:
        return []
    row = shifted.index[0]
    return [routine(f"Rows are known by their position. Row {row} follows a blank row, and has the id {shifted[row]}.")]


def find_column(table: pd.DataFrame, name: str) -> str | None:
    """The column's own name; letter case, spaces and underscores may differ."""
    alike = [name] if name in table else [column for column in table if _name_key(column) == _name_key(name)]
    return alike[0] if len(alike) == 1 else None


def require_column(table: pd.DataFrame, name: str, path: Path, remedy: str = "") -> str:
    if (found := find_column(table, name)) is None:
        raise ValueError(f"{path} has no column {name!r}. Its columns are {listed(table, 20)}. {remedy}".strip())
    return found


TOO_LARGE = "Use a sample of it, or the Python library, which has no such limit."


def _name_key(name: str) -> str:
    return fold(name.replace("_", " "))


def _header(rows: Grid, wanted: Sequence[str]) -> tuple[tuple[int, int], int]:
    """How much the likeliest header among the first rows looks like one, and its position."""
    keys = set(map(_name_key, wanted))

    def likeness(row: list[str]) -> tuple[int, int]:
        named = len(keys.intersection(_name_key(cell) for cell in row if len(cell) < 200))
        width = max((j + 1 for j, cell in enumerate(row) if cell.strip()), default=0)
        return named, min(width, 2) if named else width

    scores = [likeness(row) for row in rows[:TITLE_ROWS]] or [(0, 0)]
    return max(scores), scores.index(max(scores))


def read_text(path: Path, encoding: str, remedy: str = 'Save it as "CSV UTF-8"', errors: str = "strict") -> str:
    try:
        return path.read_text(encoding=encoding, errors=errors)
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig').upper()} text. {remedy}, or name its "
            "encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from None
    except LookupError:
        raise ValueError(f"There is no text encoding named {encoding!r}. Try cp1252, latin-1 or utf-16.") from None


def _own_csv() -> ModuleType:
    """A new instance of Python's CSV reader that takes long cells. The limit of `csv` itself is the whole process's."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_BYTES)
    return module


def _delimited(path: Path, wanted: Sequence[str], encoding: str, sheet: bool) -> Table:
    text = read_text(path, encoding, errors="replace" if sheet else "strict")
    for pattern, message in _NO_TABLES.items():
        if re.search(pattern, "\n".join(text[:2000].split("\n", 5)[:5]), re.MULTILINE):
            raise ValueError(f"{path} {message}.")
    csv = _own_csv()

    def likeness(separator: str) -> tuple[int, int]:
        return _header(list(islice(csv.reader(io.StringIO(text[: 2**20]), delimiter=separator), TITLE_ROWS)), wanted)[0]

    separator = max("\t,;|" if path.suffix.lower() in (".tsv", ".tab") else ",;\t|", key=likeness)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows: Grid = []
    cells = 0
    once = lru_cache(SHARED_CELLS)(str)  # most cells repeat, and each string of its own would take 60 bytes
    try:
        for row in reader:
            rows.append(list(map(once, row)))
            cells += len(row)
            if cells > 2 * MAX_CELLS or len(rows) > 2 * MAX_ROWS:
                _check_size(path, len(rows), cells // len(rows) + 1)
    except csv.Error as error:
        raise ValueError(
            f"{path}, {_place(rows, len(rows))}: a quotation mark is out of place ({error}). "
            'Put the whole cell in quotation marks and write each one inside it as "".'
        ) from None
    # Cleaning the cells is the slow part, so a file that is sure to be refused is refused first.
    widths = [len(row) for row in rows[TITLE_ROWS:] if any(row)]
    _check_size(path, len(widths), min(widths, default=0))
    if not sheet:  # whose texts were quoted by this package
        _require_separate_rows(path, rows, wanted, separator)
    for row in rows:
        row[:] = map(spell, row)
    return _under_header(path, rows, wanted, short_rows=sheet)._replace(separator=separator)


def _require_separate_rows(path: Path, rows: Grid, wanted: Sequence[str], separator: str) -> None:
    start = _header(rows, wanted)[1]
    found = swallowing_row(rows[start + 1 :], separator, len(rows[start])) if rows else None
    if found is not None:
        index = start + 1 + found
        raise ValueError(
            f"{path}, line {_lines_in(rows[:index]) + 1}: a quotation mark opens a cell that runs on to line "
            f"{_lines_in(rows[: index + 1])}, though those lines look like rows of their own. Remove the first mark, "
            'or put its cell in quotation marks and write each one inside it as "". If the lines are one text, '
            "save the file as .xlsx."
        )


def _place(rows: Grid, index: int) -> str:
    """A row as a spreadsheet numbers it, and its line in an editor if that differs."""
    line = _lines_in(rows[:index]) + 1
    return f"row {index + 1}" if line == index + 1 else f"row {index + 1} (line {line})"


def _lines_in(rows: Grid) -> int:
    return sum("".join(row).count("\n") + 1 for row in rows)


def _workbook(path: Path, wanted: Sequence[str], sheet: bool) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        found = [about for about in book.sheets_metadata if about.typ == SheetTypeEnum.WorkSheet]
        sheets = {about.name: book.get_sheet_by_name(about.name) for about in found}
    except CalamineError as error:
        raise ValueError(f"{path} cannot be opened as a workbook ({error}). Save it again, unprotected.") from None
    hidden = {about.name for about in found if about.visible != SheetVisibleEnum.Visible}
    likeness = {
        name: _header(_spelled(one.to_python(skip_empty_area=False, nrows=TITLE_ROWS)), wanted)[0]
        for name, one in sheets.items()
    }
    best = max(sheets, key=lambda name: (likeness[name][0] > 0, name not in hidden, likeness[name]))
    _check_size(path, sheets[best].height - 1, sheets[best].width)
    values = sheets[best].to_python(skip_empty_area=False)
    unmerge(values, merges_of(path, sheets[best]), header_position(values, wanted))
    rows = _spelled(values)
    start = _header(rows, wanted)[1]
    table = _under_header(path, rows, wanted)
    notes = [f"The worksheet {best!r} is read although it is hidden."] if best in hidden else []
    if twins := [name for name in sheets if name != best and likeness[name][0] >= max(likeness[best][0], 1)]:
        if sheet and set(twins) - hidden:
            raise ValueError(f"{path} may have answers in worksheets {listed([best, *twins])}. Put them all in one.")
        notes.append(
            f"Only the worksheet {best!r} is read, not {listed(twins)}, which has such columns too. "
            "To use those rows, copy them into it or save them as a file of their own."
        )
    typed = _typed(rows[start], zip(*values[start + 1 :], strict=True))
    return table._replace(notes=notes, typed=typed, worksheet=best)


def _spelled(rows: Iterable[Iterable[Any]]) -> Grid:
    return [[spell(value) for value in row] for row in rows]


def _typed(names: list[str], columns: Iterable[Sequence[Any]]) -> frozenset[str]:
    return frozenset(
        name or f"column {j + 1}"
        for j, (name, values) in enumerate(zip(names, columns, strict=False))
        if any(isinstance(value, Decimal) or (isinstance(value, float) and value % 1 > 0) for value in values)
    )


def _under_header(path: Path, rows: Grid, wanted: Sequence[str], short_rows: bool = False) -> Table:
    start = _header(rows, wanted)[1]
    names = rows[start] if rows else []
    width = len(names)
    body = dict(enumerate(rows[start + 1 :], start + 2))
    # An empty line has too few cells to be a row, unless one column is all there is and the file is not double-spaced.
    if width > 1:
        body = {number: row for number, row in body.items() if len(row) > 1 or any(row)}
    elif _is_double_spaced(rows[start + 1 :]):
        body = {number: row for number, row in body.items() if row}
    for number, row in body.items():
        # Many writers leave off an empty last cell; anything else out of step would shift values between columns.
        if any(row[width:]) or (len(row) < width - 1 and any(row) and not short_rows):
            raise ValueError(
                f"{path}, row {number} has {len(row)} cells, but the header in row {start + 1} has {width}. "
                "Put quotation marks around a cell that holds the separator, and remove lines that are not data."
            )
        row[:] = row[:width] + [""] * (width - len(row))
    return _table(path, names, body)._replace(header=start + 1)


def _is_double_spaced(rows: Grid) -> bool:
    return len(rows) > 4 and not (any(rows[::2]) and any(rows[1::2]))


def _table(path: Path, names: list[str], body: Mapping[int, list[str]]) -> Table:
    """`body` has every data row, blank or not, under the number by which messages name it."""
    rows = {number: row for number, row in body.items() if any(row)}
    if not any(names):
        raise ValueError(f"{path} is empty.")
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"{path} has more than one column named {repeated[0]!r}. Give each its own name.")
    _check_size(path, len(rows), len(names))
    table = pd.DataFrame(list(rows.values()), index=list(rows), columns=range(len(names)), dtype=object)
    kept = [j for j, name in enumerate(names) if name or (table[j] != "").any()]
    cells = table[kept].set_axis([names[j] or f"column {j + 1}" for j in kept], axis=1)
    positions = pd.Series(range(1, len(body) + 1), index=list(body))
    return Table(cells, [], positions.loc[cells.index])


def _check_size(path: Path, n_rows: int, n_columns: int) -> None:
    for count, limit, what in (
        (n_rows, MAX_ROWS, "rows"),
        (n_columns, MAX_COLUMNS, "columns"),
        (n_rows * n_columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise ValueError(f"{path} has more than the limit of {limit:,} {what}. {TOO_LARGE}")
