"""A table as CSV, TSV, Excel, Parquet or JSON. A cell changes only where the format cannot hold it as it is."""

import datetime
import io
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from functools import partial
from typing import Any

from ssl_prob.features.cells import guard
from ssl_prob.storage import bibliographies
from ssl_prob.storage.originals import ABSENT, Dialect, ErrorValue, Number, Original, Quoted

EXCEL_CHARACTERS = 32_767  # in a cell
EXCEL_DIGITS = 15  # of a number
# XML cannot hold these characters, so Excel writes them as _x000B_. Text that looks like that is escaped in turn.
_NO_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def text_of(value: Any) -> str:
    if isinstance(value, list | dict | tuple):
        return _json_text(value)
    if isinstance(value, bytes):
        return value.hex()
    return "" if is_blank(value) else str(value)


def is_blank(value: Any) -> bool:
    return value is None or value is ABSENT or (isinstance(value, float) and math.isnan(value))


def delimited_bytes(table: Original, separator: str) -> bytes:
    """Text that comes from another format, where it could be no formula, is kept from becoming one."""
    dialect = table.dialect if table.dialect.separator else Dialect()

    def written(value: Any) -> str:
        text = guard(value) if isinstance(value, str) and not dialect.separator else text_of(value)
        marks = f'{separator}"\r\n' + ("" if dialect.separator == separator else ",;\t")
        if isinstance(value, Quoted) or any(mark in text for mark in marks):
            return '"' + text.replace('"', '""') + '"'
        return text

    text = "".join(separator.join(map(written, row)) + dialect.newline for _, row in _grid(table))
    return _encoded(text, dialect)


def bibliography_bytes(table: Original, decisions: Mapping[int, bibliographies.Decision]) -> bytes:
    dialect = table.dialect if table.references else Dialect(encoding="utf-8")
    names = table.names
    lines = []
    for number, row in table.rows.items():
        reference = table.references.get(number)
        reference = reference or bibliographies.reference_of(dict(zip(names, map(text_of, row), strict=False)))
        lines += [*bibliographies.written(reference, decisions.get(number, bibliographies.Decision((), ()))), ""]
    return _encoded("".join(line + dialect.newline for line in lines), dialect)


def excel_bytes(table: Original) -> bytes:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    for number, row in table.rows.items():
        if any(isinstance(value, str | bytes | list | dict) and _is_too_long(value) for value in row):
            raise ValueError(
                f"Row {number} has a cell of more than {EXCEL_CHARACTERS:,} characters, which Excel would cut short. "
                "Export as .csv, .parquet or .jsonl."
            )
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet(re.sub(r"[\\/*?:\[\]]", " ", table.worksheet)[:31] or None)

    def cell_of(value: Any, number_format: str | None) -> Any:
        content, kind = _for_excel(value)
        cell = WriteOnlyCell(sheet, content)
        cell.data_type = kind or cell.data_type  # or else text that begins with = would be a formula
        if number_format:
            cell.number_format = number_format
        return cell

    for number, row in _grid(table):
        sheet.append([cell_of(value, table.number_formats.get((number, j))) for j, value in enumerate(row)])
    book.save(file := io.BytesIO())
    return file.getvalue()


def parquet_bytes(table: Original) -> bytes:
    import pyarrow
    from pyarrow import parquet

    names = _keys(table)
    result = pyarrow.table({})
    if table.arrow is not None:
        result = table.arrow.take(pyarrow.array([number - 1 for number in table.rows], pyarrow.int64()))
    fields, columns = list(result.schema), list(result.columns)
    retyped = set()
    for j in range(len(names)):
        if j < result.num_columns and j not in table.changed:
            continue
        old = fields[j].type if j < result.num_columns else None
        column = _arrow_column([row[j] if j < len(row) else None for row in table.rows.values()], old)
        fields[j : j + 1] = [pyarrow.field(names[j], column.type)]
        columns[j : j + 1] = [column]
        if column.type != old:
            retyped.add(names[j])
    metadata = dict(result.schema.metadata or {})
    if about := result.schema.pandas_metadata:  # pandas would turn a column back into the type that it had
        kept = [each for each in about["columns"] if each["name"] not in retyped]
        metadata[b"pandas"] = json.dumps(about | {"columns": kept}).encode()
    parquet.write_table(pyarrow.table(columns, schema=pyarrow.schema(fields, metadata)), file := io.BytesIO())
    return file.getvalue()


def json_bytes(table: Original, array: bool = False) -> bytes:
    keys = _keys(table)
    objects = [
        _json_text({key: value for key, value in zip(keys, row, strict=False) if value is not ABSENT})
        for row in table.rows.values()
    ]
    text = "[\n" + ",\n".join(objects) + "\n]\n" if array else "".join(f"{line}\n" for line in objects)
    return text.encode(errors="backslashreplace")  # half of a surrogate pair is spelled as JSON spells it


WRITERS: dict[str, Callable[[Original], bytes]] = {
    ".csv": lambda table: delimited_bytes(table, table.dialect.separator or ","),
    ".tsv": partial(delimited_bytes, separator="\t"),
    ".xlsx": excel_bytes,
    ".parquet": parquet_bytes,
    ".jsonl": json_bytes,
    ".ndjson": json_bytes,
    ".json": partial(json_bytes, array=True),
}
GRIDS = ".csv", ".tsv", ".xlsx"  # these can have titles, blank rows and a footer


def _grid(table: Original) -> Iterator[tuple[int, list[Any]]]:
    yield from table.titles.items()
    yield 0, table.header
    yield from table.rows.items()


def _keys(table: Original) -> list[str]:
    return [text_of(cell) or name for cell, name in zip(table.header, table.names, strict=True)]


def _encoded(text: str, dialect: Dialect) -> bytes:
    """Of a new file, with a byte order mark only where Excel needs one."""
    try:
        return text.encode("ascii" if dialect == Dialect() and text.isascii() else dialect.encoding)
    except UnicodeEncodeError as error:
        raise ValueError(
            f"{error.object[error.start : error.end]!r} cannot be written in {dialect.encoding}. Export as .jsonl or "
            ".xlsx."
        ) from None


def _json_text(value: Any) -> str:
    """json.dumps would respell 1.10, and knows no dates."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_json_text(str(key))}: {_json_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_json_text, value)) + "]"
    if isinstance(value, Number | Decimal):
        return str(value)
    return json.dumps(None if is_blank(value) else value, ensure_ascii=False, default=text_of)


def _is_too_long(value: Any) -> bool:
    return len(_for_excel(value)[0] or "") > EXCEL_CHARACTERS


def _for_excel(value: Any) -> tuple[Any, str | None]:
    """The content, and its type if openpyxl would get that wrong. What Excel would alter becomes text."""
    if is_blank(value) or (isinstance(value, str) and not value):
        return None, None
    if isinstance(value, ErrorValue):
        return str(value), "e"
    if isinstance(value, bool | datetime.timedelta):
        return value, None
    if isinstance(value, datetime.date | datetime.time) and not getattr(value, "tzinfo", None):
        is_finer = getattr(value, "microsecond", 0) % 1000 or getattr(value, "nanosecond", 0)
        if getattr(value, "year", 1900) >= 1900 and not is_finer:
            return value, None
    if isinstance(value, float) and math.isfinite(value):
        return float.__repr__(value), "n"  # openpyxl would round it to 16 digits
    if isinstance(value, int | Decimal) and len(Decimal(value).as_tuple().digits) <= EXCEL_DIGITS:
        return str(value), "n"
    return _NO_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", text_of(value)), "s"


def _arrow_column(values: list[Any], old: Any) -> Any:
    """Of the type that it had, if that holds the values; or of the type that they share; or else text."""
    import pyarrow

    values = [None if value is ABSENT else value for value in values]
    given = [value for value in values if not is_blank(value)]
    if any(isinstance(value, datetime.datetime) for value in given):  # a worksheet gives midnight as a date
        values = [_as_time(value) for value in values]
    for kind in [*([old] if old is not None and not pyarrow.types.is_null(old) else []), None]:
        try:
            column = pyarrow.array(values, kind)
        except (pyarrow.ArrowException, OverflowError, TypeError, ValueError):
            continue
        is_kept = kind is None or given == [value for value in column.to_pylist() if not is_blank(value)]
        if is_kept and "struct<>" not in str(column.type):  # Parquet cannot hold an empty record
            return column
    return pyarrow.array([None if is_blank(value) else text_of(value) for value in values], pyarrow.string())


def _as_time(value: Any) -> Any:
    return datetime.datetime.combine(value, datetime.time()) if type(value) is datetime.date else value
