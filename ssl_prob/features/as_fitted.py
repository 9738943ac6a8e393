"""A frame that pandas made of a file, read as the command line read the file that the model was fitted on."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ssl_prob.errors import warn
from ssl_prob.features.cells import fold, spell
from ssl_prob.features.columns import Column, is_numeric, spelled
from ssl_prob.features.lists import list_name, number_lists
from ssl_prob.features.parsing import Style, known_categories, parse_columns


def as_fitted(given: dict[str, pd.Series], columns: Sequence[Column]) -> dict[str, pd.Series]:
    """Return the `given` columns under the fitted names, with text turned into their numbers, dates and categories.

    What has been read already stays as it is.
    """
    found = _renamed(given, columns)
    for name in {list_name(column.name) for column in columns if column.name not in found} & set(found):
        if pd.api.types.infer_dtype(found[name]) == "string":
            lists = number_lists(_cells(found[name]))
            found[name] = found[name] if lists is None else lists
    unread = {}
    for column in columns:
        if column.text or column.name not in found:
            continue
        values = found[column.name]
        if column.categories is not None:
            found[column.name] = known_categories(spelled(values).fillna(""), column)
        elif not is_numeric(values) or (values.dtype.kind == "f" and np.isinf(values).any()):
            unread[column.name] = values
    if not unread:
        return found
    typed = [name for name, values in unread.items() if any(isinstance(value, float) for value in values.dropna())]
    table = pd.DataFrame({name: _cells(values) for name, values in unread.items()})
    parsed = parse_columns(table, like=columns, typed=typed)
    for message in parsed.notes:
        warn(message)
    return found | dict(parsed.X.items())


def require_thousands(given: dict[str, pd.Series], columns: Sequence[Column]) -> None:
    """Refuse a column whose thousands points pandas took for decimal points: 8.000 can no longer be told from 8."""
    for column in columns:
        values = given[column.name]
        misreadable = Style(*column.style).thousands_points and values.dtype.kind == "f"
        if misreadable and values.abs().max() < 1000 and (values % 1 > 0).any():
            raise ValueError(
                f"Column {column.name!r} held whole numbers such as 8.500 for 8500 when the model was fitted, and now "
                f"holds {values[values % 1 > 0].iloc[0]:g}. Read the file as text: pd.read_csv(file, dtype=str)."
            )


def _renamed(given: dict[str, pd.Series], columns: Sequence[Column]) -> dict[str, pd.Series]:
    """Letter case, spaces and underscores may differ, and pandas has its own name for a column without one."""

    def key(name: str) -> str:
        unnamed = re.fullmatch(r"Unnamed: (\d+)", name)
        return f"column {int(unnamed[1]) + 1}" if unnamed else fold(name.replace("_", " "))

    found = dict(given)
    absent = {list_name(column.name) for column in columns if column.name not in given}
    for name in absent - set(given):
        alike = [other for other in given if key(other) == key(name)]
        if len(alike) == 1:
            found[name] = given[alike[0]]
    return found


def _cells(values: pd.Series) -> pd.Series:
    """As text, numbered by position."""
    return pd.Series(list(map(spell, values.astype(object).where(values.notna(), ""))), dtype=object)
