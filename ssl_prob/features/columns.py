"""The columns of a pandas or Polars frame as numbers."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ssl_prob.errors import warn
from ssl_prob.features.lists import is_list
from ssl_prob.features.words import length_in_words
from ssl_prob.runtime.frequency import Frequency, or_ones

FEWEST_INDICATORS, MOST_INDICATORS = 100, 1_000  # the range of the limit on one column's
INDICATOR_CELLS = 20_000_000  # indicators are dense, so a long table gets fewer
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_TIMES = {"datetime64", "datetime", "date"}


@dataclass(frozen=True)
class Column:
    """An input column: numeric, coded by position in `categories`, or documents."""

    saved_as = "Column"

    name: str
    categories: tuple[str, ...] | None
    text: bool = False
    edges: tuple[float, ...] = ()  # beside documents, a number is counted as the range that it falls in
    style: tuple[Any, ...] = ()  # the fields of a `parsing.Style`: how its file wrote numbers and dates

    def indicators(self) -> list[str]:
        ranges = [f"<={edge:.6g}" for edge in self.edges] + [f">{edge:.6g}" for edge in self.edges[-1:]]
        return [self.name + suffix for suffix in ranges or [f"={category}" for category in self.categories or ()]]


def is_prose(values: pd.Series) -> bool:
    """Whether a column holds documents, not categories: several words each, and few repeats."""
    sample = values.dropna().iloc[:: max(1, len(values) // 500)]
    if pd.api.types.infer_dtype(sample) != "string" or len(sample) < 10:
        return False
    length, distinct = np.mean([length_in_words(text[:500]) for text in sample]), sample.nunique()
    # Whole sentences are documents even if each is there several times, as when several people label it.
    return bool((length >= 4 and distinct > len(sample) / 2) or (length >= 8 and distinct >= 30))


def indicator_limit(columns: Iterable[pd.Series]) -> int:
    """How many indicators each of these columns may become."""
    many = [c for c in columns if not is_numeric(c) and c.astype(str).nunique() > FEWEST_INDICATORS]
    return int(np.clip(INDICATOR_CELLS // max(sum(map(len, many)), 1), FEWEST_INDICATORS, MOST_INDICATORS))


def beside_text(name: str, values: pd.Series, limit: int | None, frequency: Frequency = None) -> Column:
    """A column as indicators, which can stand among word counts."""
    column = learn_column(name, values, limit, frequency)
    if column.categories:
        return column
    numbers = _numbers(name, values)
    order = np.argsort(numbers)
    if not len(order := order[np.isfinite(numbers[order])]):
        return replace(column, edges=(0.0,))
    ends = np.cumsum(np.ceil(or_ones(frequency, len(numbers)))[order])
    edges = np.unique(numbers[order[np.searchsorted(ends, np.array([0.2, 0.4, 0.6, 0.8]) * (ends[-1] - 1), "right")]])
    return replace(column, edges=tuple(edges.tolist()))


def columns_of(frame: Any) -> dict[str, pd.Series]:
    names = [str(name) for name in frame.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"X has more than one column named {repeated[0]!r}. Give each column its own name.")
    if isinstance(frame, pd.DataFrame):
        return {name: frame.iloc[:, j] for j, name in enumerate(names)}
    return {c.name: pd.Series(c.to_numpy() if c.dtype.is_float() else c.to_list()) for c in frame.iter_columns()}


def learn_column(name: str, values: pd.Series, limit: int | None, frequency: Frequency = None) -> Column:
    """With a `limit`, the categories are to become indicators, and only that many are kept."""
    if is_numeric(values):
        return Column(name, None)
    counts = spelled(values).value_counts().sort_index()
    if doubt := _doubt_about_categories(name, values, counts):
        warn(doubt)
    if limit:
        if frequency is not None:
            counts = pd.Series(np.ceil(frequency).astype(int)).groupby(spelled(values)).sum()
        limit = FEWEST_INDICATORS if len(counts) > 0.9 * counts.sum() else limit  # an id's indicators are only noise
        kept = counts.nlargest(limit).sort_index()
        if len(kept) < len(counts):
            warn(
                f"Column {name!r} has {len(counts):,} categories, and only the {limit:,} commonest are used. The rest, "
                f"on {counts.sum() - kept.sum():,} rows, are read as gaps. If they matter, group them into fewer."
            )
        counts = kept
    elif isinstance(values.dtype, pd.CategoricalDtype):
        return Column(name, tuple(spelled(values.cat.categories.to_series()).dropna().unique()))
    return Column(name, tuple(counts.index) or None)


def encode(column: Column, values: pd.Series, one_hot: bool) -> np.ndarray:
    """Rows x output columns. A gap or an unseen category is NaN as a code and all zeros as indicators."""
    if column.edges:
        numbers = _numbers(column.name, values)[:, None]
        return (np.searchsorted(column.edges, numbers) == np.arange(len(column.edges) + 1)) & ~np.isnan(numbers)
    if column.categories is None:
        return _numbers(column.name, values)[:, None]
    codes = pd.Index(column.categories, dtype=object).get_indexer(spelled(values))[:, None]
    return codes == np.arange(len(column.categories)) if one_hot else np.where(codes < 0, np.nan, codes)


def is_integer(column: Column, values: pd.Series) -> bool:
    return column.categories is not None or pd.api.types.infer_dtype(values) in ("integer", "boolean")


def days_since_1970(times: Any) -> np.ndarray:
    """Counted in microseconds, since nanoseconds reach only from 1677 to 2262."""
    instants = pd.DatetimeIndex(times).tz_convert(None).to_numpy().astype("datetime64[us]")
    return (instants - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def is_numeric(values: pd.Series) -> bool:
    return pd.api.types.infer_dtype(values) in _NUMBERS | _TIMES | {"timedelta64"} or values.isna().all()


def _numbers(name: str, values: pd.Series) -> np.ndarray:
    """Floats; dates and durations count days."""
    if pd.api.types.infer_dtype(values) in _TIMES:
        return days_since_1970(pd.to_datetime(values, utc=True))
    if values.dtype.kind == "m":
        values = values / pd.Timedelta(days=1)
    try:
        return pd.to_numeric(values).to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Column {name!r} held numbers when the model was fitted. {error}.") from None


def spelled(values: pd.Series) -> pd.Series:
    """Categories as text, so that 1 and the 1.0 of a column with gaps are the same one."""

    def spell(value: Any) -> str | None:
        return str(int(value) if isinstance(value, float) and value.is_integer() else value) or None

    if pd.api.types.infer_dtype(values) == "string":
        texts = values.to_numpy(object, na_value="")
        return pd.Series(np.where(texts == "", np.array(None), texts), dtype=object)
    return pd.Series([None if gap else spell(v) for v, gap in zip(values, values.isna(), strict=True)], dtype=object)


def _doubt_about_categories(name: str, values: pd.Series, counts: pd.Series) -> str | None:
    if any(map(is_list, values.iloc[:100])) and len(counts) > 0.5 * counts.sum():
        return (
            f"Column {name!r} holds lists that differ in length or are not of numbers, so each is read as one "
            "category. Give their items columns of their own."
        )
    if len(counts) < 30:
        return None
    words = counts.index[pd.to_numeric(counts.index, errors="coerce").isna()]
    if 0 < len(words) <= 3:
        return (
            f"Column {name!r} is read as {len(counts)} categories because it holds {words[0]!r} among its numbers. "
            "If that marks a gap, replace it with NaN and make the column numeric."
        )
    if len(counts) > 0.9 * counts.sum():
        return (
            f"Column {name!r} is read as categories, but nearly every row has its own. If it is an id, drop it; "
            f"if it holds numbers or dates, convert it; if it holds documents, pass X[{name!r}] alone."
        )
    return None
