"""A table's cells as they were written, for giving the table back. `tables` reads the same cells cleaned."""

import codecs
import io
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from ssl_prob.features.cells import spell
from ssl_prob.storage import bibliographies
from ssl_prob.storage.merges import merges_of, unmerge
from ssl_prob.storage.tables import DELIMITED, WORKBOOKS, Table, header_position

ABSENT: Any = type("Absent", (), {})()  # a key that a JSON object lacks, which is not the same as null


class Quoted(str):
    """A cell that stood in quotation marks."""


class ErrorValue(str):
    """A worksheet's #N/A and the like."""


class Number(float):
    """A fraction in JSON, which keeps its digits."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text


class Dialect(NamedTuple):
    separator: str = ""  # empty unless the file is delimited text
    newline: str = "\r\n"
    encoding: str = "utf-8-sig"


@dataclass(frozen=True)
class Original:
    """Rows go by the numbers of `Table.cells`. The fields after `rows` are those of one format each."""

    header: list[Any]
    rows: dict[int, list[Any]]  # with the blank ones and the footer
    titles: dict[int, list[Any]] = field(default_factory=dict)  # the rows above the header
    dialect: Dialect = Dialect()
    worksheet: str = ""
    number_formats: Mapping[tuple[int, int], str] = field(default_factory=dict)  # by row number and column
    arrow: Any = None  # a Parquet file's table
    references: Mapping[int, bibliographies.Reference] = field(default_factory=dict)
    changed: frozenset[int] = frozenset()  # the columns that have been filled in

    @property
    def names(self) -> list[str]:
        return [spell(name) or f"column {j + 1}" for j, name in enumerate(self.header)]

    def column(self, name: str) -> dict[int, Any]:
        """Its cells by row; none if there is no such column. `outer.inner` names a field of a record."""
        j, keys = self._place(name)
        cells = {number: row[j] for number, row in self.rows.items() if j < len(row)}
        for key in keys:
            cells = {number: cell.get(key) for number, cell in cells.items() if isinstance(cell, dict)}
        return cells

    def with_cells(self, name: str, cells: Mapping[int, Any]) -> "Original":
        """A new column comes last."""
        j, keys = self._place(name)
        header = self.header if j < len(self.header) else [*self.header, name]
        rows = {}
        for number, row in self.rows.items():
            rows[number] = [*row, *[None] * (len(header) - len(row))] if row else []
            if number in cells:
                rows[number][j] = _with_field(rows[number][j], keys, cells[number])
        return replace(self, header=header, rows=rows, changed=self.changed | {j})

    def only(self, numbers: set[int]) -> "Original":
        return replace(self, rows={number: row for number, row in self.rows.items() if number in numbers}, titles={})

    def _place(self, name: str) -> tuple[int, list[str]]:
        names = self.names
        if name in names:
            return names.index(name), []
        outer, *keys = name.split(".")
        if keys and outer in names and any(isinstance(cell, dict) for cell in self.column(outer).values()):
            return names.index(outer), keys
        return len(names), []


def read_original(path: Path, table: Table, wanted: list[str], encoding: str) -> Original:
    """`table` is what `read_file` has made of the file with these arguments, so the file is known to be sound."""
    suffix = path.suffix.lower()
    if suffix in WORKBOOKS:
        return _workbook(path, table, wanted)
    if suffix == ".parquet":
        return _parquet(path)
    content = path.read_bytes()
    text = content.decode(encoding)
    if encoding == "utf-8-sig" and not content.startswith(codecs.BOM_UTF8):
        encoding = "utf-8"
    line_end = re.search(r"\r\n|\r|\n", text)
    dialect = Dialect(table.separator, line_end[0] if line_end else "\r\n", encoding)
    if bibliographies.is_bibliography(path):
        rows = dict(zip(table.cells.index, table.cells.to_numpy().tolist(), strict=True))
        references = dict(enumerate(bibliographies.references_in(text, path), 1))
        return Original(list(table.cells), rows, dialect=dialect, references=references)
    if suffix in DELIMITED:
        return replace(_under_header(list(_delimited(text, table.separator)), table.header), dialect=dialect)
    return _json(io.StringIO(text, newline=None).read())


def _with_field(record: Any, keys: list[str], value: Any) -> Any:
    if not keys:
        return value
    record = record if isinstance(record, dict) else {}
    return record | {keys[0]: _with_field(record.get(keys[0]), keys[1:], value)}


def _under_header(rows: list[list[Any]], header: int) -> Original:
    """A row may end in more empty cells than the header does."""
    width = max(map(len, rows[header - 1 :]))
    names = [*rows[header - 1], *[""] * (width - len(rows[header - 1]))]
    return Original(names, dict(enumerate(rows[header:], header + 1)), dict(enumerate(rows[: header - 1], 1)))


def _delimited(text: str, separator: str) -> Iterator[list[str]]:
    """The csv module either drops the spaces that begin a cell, or fails to see a quotation mark after them."""
    mark = re.escape(separator)
    cell = re.compile(rf'(?!\Z)(?: *"((?:[^"]++|"")*+)"|([^{mark}\r\n]*))({mark}|\r\n|\r|\n|\Z)')
    row: list[str] = []
    for found in cell.finditer(text):
        quoted, plain, end = found.groups()
        row.append(plain if quoted is None else Quoted(quoted.replace('""', '"')))
        if end != separator:
            yield [] if row == [plain] == [""] else row
            row = []
    if row:
        yield [*row, ""]


def _workbook(path: Path, table: Table, wanted: list[str]) -> Original:
    """A formula gives its value. A cell that is merged over several rows stands in each, as they may be parted."""
    from python_calamine import CalamineWorkbook

    with path.open("rb") as file:
        worksheet = CalamineWorkbook.from_filelike(file).get_sheet_by_name(table.worksheet)
    values: list[list[Any]] = worksheet.to_python(skip_empty_area=False)
    unmerge(values, merges_of(path, worksheet), header_position(values, wanted))
    formats = {}
    for cell in _styled_cells(path, table.worksheet):
        if cell.number_format != "General":
            formats[cell.row, cell.column - 1] = cell.number_format
        if cell.data_type == "e":
            values[cell.row - 1][cell.column - 1] = ErrorValue(cell.value)
    rows = [[_stored(value) for value in row] for row in values]
    return replace(_under_header(rows, table.header), worksheet=table.worksheet, number_formats=formats)


def _stored(value: Any) -> Any:
    """calamine gives an empty cell as text, and a whole number as a fraction."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return None if value == "" else value


def _styled_cells(path: Path, worksheet: str) -> list[Any]:
    """calamine tells nothing of number formats and errors."""
    import openpyxl

    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return []
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # about the parts that it does not read
        try:
            sheet = openpyxl.load_workbook(file, read_only=True, data_only=True)[worksheet]
            sheet.reset_dimensions()  # some programs state them wrongly
            cells = (cell for row in sheet.iter_rows() for cell in row if cell.value is not None)
            return [cell for cell in cells if cell.number_format != "General" or cell.data_type == "e"]
        except (LookupError, TypeError, ValueError):  # it is stricter about styles, and the values need none
            return []


def _parquet(path: Path) -> Original:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        table = file.read()
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return Original(table.column_names, dict(enumerate(map(list, rows), 1)), arrow=table)


def _json(text: str) -> Original:
    if text.lstrip().startswith("["):
        objects = dict(enumerate(json.loads(text, parse_float=Number), 1))
    else:
        lines = enumerate(map(str.strip, text.split("\n")), 1)
        objects = {number: json.loads(line, parse_float=Number) for number, line in lines if line}
    names = list(dict.fromkeys(name for each in objects.values() for name in each))
    return Original(names, {number: [each.get(name, ABSENT) for name in names] for number, each in objects.items()})
