"""Parquet and JSON files as columns of values. A nested object becomes columns `outer.inner`."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

SizeCheck = Callable[[Path, int, int], None]  # raises if there are too many rows or columns


class Records(NamedTuple):
    names: list[str]
    columns: list[list[Any]]
    rows: Sequence[int]  # the records' numbers; in JSON Lines, those of their lines
    index_columns: tuple[str, ...] = ()  # those in which pandas stored a frame's index


def read_parquet(path: Path, wanted: Sequence[str], check_size: SizeCheck) -> Records:
    """A struct that is `wanted` by its own name stays whole, as a saved model may have learned from it so."""
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            check_size(path, file.metadata.num_rows, file.metadata.num_columns)
            table = file.read()
    except pyarrow.ArrowException as error:
        raise ValueError(f"{path} cannot be opened as Parquet ({error}).") from None
    index = (table.schema.pandas_metadata or {}).get("index_columns", ())

    def leaves(table: Any) -> Iterator[tuple[str, Any]]:
        for name, column in zip(table.column_names, table.columns, strict=True):
            nested = pyarrow.types.is_struct(column.type) and name not in wanted
            yield from leaves(pyarrow.table({name: column}).flatten()) if nested else [(name, column)]

    names, columns = [], []
    for name, column in leaves(table):
        names.append(name)
        try:
            columns.append(column.to_pylist())
        except (OverflowError, ValueError, pyarrow.ArrowException) as error:
            raise ValueError(
                f"{path}: column {name!r} holds a {column.type} that cannot be read ({error}). "
                "Dates must lie in the years 1 to 9999. Correct the value, or save the file without that column."
            ) from None
    stored_index = tuple(name for name in index if isinstance(name, str))
    return Records(names, columns, range(1, table.num_rows + 1), stored_index)


def read_json(path: Path, text: str, check_size: SizeCheck) -> Records:
    """One array of objects, or one object a line."""
    if text.lstrip().startswith("["):
        try:
            objects = dict(enumerate(json.loads(text), 1))
        except json.JSONDecodeError as error:
            raise ValueError(f"{path} is neither one JSON array nor one JSON object a line ({error}).") from None
    else:
        objects = {row: _decoded(line) for row, line in enumerate(text.split("\n"), 1) if line.strip()}
    records = []
    for row, value in objects.items():
        if not isinstance(value, dict):
            raise ValueError(
                f"{path}, row {row} is not one JSON object: {str(value)[:60]!r}. "
                "Write one object a line, or one array of objects."
            )
        records.append(dict(_flat(value.items())))
    names = list(dict.fromkeys(name for record in records for name in record))
    check_size(path, len(records), len(names))
    return Records(names, [[record.get(name) for record in records] for name in names], list(objects))


def _decoded(line: str) -> Any:
    try:
        return json.loads(line.strip())
    except json.JSONDecodeError:
        return line


def _flat(items: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    for name, value in items:
        if isinstance(value, dict):
            yield from _flat((f"{name}.{key}", inner) for key, inner in value.items())
        else:
            yield name, value
