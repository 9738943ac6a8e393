"""Cells that hold a list. Equally long lists of numbers, such as embeddings, are that many columns."""

import ast
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ssl_prob.features.cells import GAPS, fold, spell

_ITEM = re.compile(r"(.*)\[\d+\]", re.DOTALL)


def list_name(name: str) -> str:
    """The column of lists that a column such as `embedding[3]` came from. Any other name is returned as it is."""
    return match[1] if (match := _ITEM.fullmatch(name)) else name


def spread(given: dict[str, pd.Series]) -> dict[str, pd.Series]:
    """The columns, with each column of equally long lists of numbers replaced by one for each position."""
    columns: dict[str, pd.Series] = {}
    for name, values in given.items():
        width = _width(values)
        columns |= _positions(name, values, width) if width else {name: values}
    return columns


def spread_like(given: dict[str, pd.Series], fitted: Iterable[str]) -> dict[str, pd.Series]:
    """The columns, and the positions of those lists that the `fitted` columns came from."""
    columns = dict(given)
    for name, width in Counter(list_name(name) for name in fitted if name not in given).items():
        if name in given:
            columns |= _positions(name, given[name], width)
    return columns


def number_lists(cells: pd.Series) -> pd.Series | None:
    """A column of text cells as lists of numbers, if all but its gaps are such."""
    lists = []
    for cell in cells:
        if (numbers := _number_list(cell)) is None and (len(cell) > 10 or fold(cell) not in GAPS):
            return None
        lists.append(numbers)
    return pd.Series(lists, cells.index, dtype=object)


def _number_list(cell: str) -> list[float] | None:
    """The numbers of a cell that was written from a list or an array, such as `[1, 2.5]` or `[1. 2.5]`."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    items = cell[1:-1].replace(",", " ").split()
    try:
        return [np.nan if item in ("None", "null") else float(item) for item in items]
    except ValueError:
        return None


def unlisted(cells: pd.Series) -> pd.Series:
    """Each cell that was written from a list as its items, with semicolons between them."""
    distinct = set(cells) - {""}
    if all(len(_number_list(cell) or ()) == 2 for cell in distinct):
        return cells  # intervals, such as [10, 20]
    return cells.map({cell: _joined(cell) for cell in (*distinct, "")})


def _joined(cell: str) -> str:
    if not (cell.startswith("[") and cell.endswith("]")):
        return cell
    try:
        items = ast.literal_eval(re.sub(r"(?<=['\"]) (?=['\"])", ", ", cell))  # NumPy writes no commas
    except (ValueError, SyntaxError, TypeError):
        return cell
    return ";".join(dict.fromkeys(filter(None, map(spell, items))))


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _width(values: pd.Series) -> int:
    """The length of the lists, or 0 unless they are all of numbers and equally long. An empty one is a gap."""
    if values.dtype.kind != "O" or not all(map(is_list, given := values.dropna().tolist())):
        return 0
    try:
        rows = np.array([row for row in given if len(row)])
    except ValueError:
        return 0
    numbers = rows.dtype.kind in "biuf" or all(isinstance(item, int | float | None) for item in rows.flat)
    return rows.shape[1] if rows.ndim == 2 and numbers else 0


def _positions(name: str, values: pd.Series, width: int) -> dict[str, pd.Series]:
    matrix = np.full((len(values), width), np.nan)
    for i, (row, gap) in enumerate(zip(values, values.isna(), strict=True)):
        if is_list(row) and len(row) == width:
            matrix[i] = row
        elif not gap and (not is_list(row) or len(row)):
            raise ValueError(
                f"Column {name!r} held lists of {width} numbers when the model was fitted, but row {values.index[i]} "
                f"holds {f'a list of {len(row)}' if is_list(row) else repr(row)[:60]}."
            )
    return {f"{name}[{j}]": pd.Series(matrix[:, j], values.index) for j in range(width)}
