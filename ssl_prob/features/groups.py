"""The groups that an estimate is broken down by."""

import re
from datetime import date
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ssl_prob.features.cells import listed, number
from ssl_prob.features.columns import columns_of
from ssl_prob.features.dates import FIRST_YEAR, read_dates
from ssl_prob.features.indexes import check_indexes
from ssl_prob.features.matrix import Rows, count_rows, is_dict

BLANK = "(blank)"
MOST_GROUPS = 1000
MOSTLY_DATES = 0.9  # of the rows that are filled in
_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_IN_TIME = {word[:n]: i for i, word in enumerate(f"{_MONTHS} {_WEEKDAYS}".split()) for n in (3, None)}


class Groups(NamedTuple):
    names: list[Any]  # in order
    codes: np.ndarray  # of each row
    title: str = "group"

    def rows(self) -> list[np.ndarray]:
        """The rising positions of each group's."""
        return np.split(np.argsort(self.codes, kind="stable"), np.cumsum(self.sizes)[:-1])

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.names))

    def position(self, name: Any) -> int:
        """A date stands for its month."""
        name = f"{name.year:04}-{name.month:02}" if isinstance(name, date | pd.Period) else name
        if np.ndim(name) or name not in self.names:
            raise ValueError(f"versus is {name!r}, which is not one of the groups ({listed(self.names)}).")
        return self.names.index(name)


def read_groups(X: Rows, groups: Any) -> Groups:
    """From a column's name, or a value for each row."""
    if not names_a_column(groups):
        check_indexes(X, groups=groups)
        if np.ndim(groups) != 1 or len(groups) != count_rows(X):
            raise ValueError(
                f"groups must be a column's name, or hold one value for each of the {count_rows(X):,} rows."
            )
        values = pd.Series(groups.to_list() if hasattr(groups, "null_count") else groups)  # as Polars' series have
        return groups_of(values, str(getattr(groups, "name", None) or "group"))
    columns = dict(X) if is_dict(X) else columns_of(X) if hasattr(X, "columns") else {}
    if str(groups) not in columns:
        known = f"Its columns are {listed(columns)}" if columns else "It has no named columns"
        raise ValueError(f"groups is {groups!r}, which X lacks. {known}. You can also give a value for each row.")
    return groups_of(pd.Series(columns[str(groups)]), str(groups))


def names_a_column(groups: Any) -> bool:
    return isinstance(groups, str | int)


def groups_of(values: pd.Series, title: str = "group") -> Groups:
    """Dates are grouped by month. Rows with no value are a group of their own, which comes last."""
    codes, found = pd.factorize(values, sort=isinstance(values.dtype, pd.CategoricalDtype))
    names = [None if isinstance(name, str) and not name.strip() else name for name in found.tolist()]
    names = _months(names, np.bincount(codes + 1, minlength=len(names) + 1)[1:], title) or names
    ordered = list(dict.fromkeys(name for name in names if name is not None and name != BLANK))
    if len(ordered) > MOST_GROUPS:
        raise ValueError(
            f"{title!r} has {len(ordered):,} different values, and the limit is {MOST_GROUPS:,} groups. Put its values "
            "into fewer groups first."
        )
    if not getattr(values.dtype, "ordered", False):
        ordered.sort(key=_place)
    position = {name: k for k, name in enumerate(ordered)}
    codes = np.array([position.get(name, len(ordered)) for name in [*names, None]])[codes]
    return Groups([*ordered, BLANK] if (codes == len(ordered)).any() else ordered, codes, title)


def _months(values: list[Any], sizes: np.ndarray, title: str) -> list[str | None] | None:
    """None unless the values are dates."""
    if all(isinstance(value, date | pd.Period | None) for value in values):
        return [value and f"{value.year:04}-{value.month:02}" for value in values]
    texts = [value for value in values if isinstance(value, str)]
    days = read_dates(title, texts, "", FIRST_YEAR).days
    # The month is that of the place where the date was written, not that at Greenwich.
    local = {text: text[:7] for text in days.index if re.match(r"\d{4}-\d\d-", text)}
    months = dict(zip(days.index, pd.to_datetime(days.to_numpy(), unit="D").strftime("%Y-%m"), strict=True)) | local
    n_dated = sizes @ [value in months for value in values]
    return [months.get(value) for value in values] if n_dated >= MOSTLY_DATES * (sizes @ pd.notna(values)) else None


def _place(name: Any) -> tuple[Any, ...]:
    """Numbers in order, then months and weekdays, then other text, with "week 2" before "week 10"."""
    if isinstance(name, Real | pd.Interval):
        return 0, float(name.mid if isinstance(name, pd.Interval) else name)
    text = str(name).casefold()
    if (value := number(text)) is not None:
        return 0, float(value)
    if text in _IN_TIME:
        return 1, _IN_TIME[text]
    return 2, [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]{1,18})", text))]
