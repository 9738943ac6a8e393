"""The columns of a pandas or Polars frame as numbers."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ssl_prob.errors import warn
from ssl_prob.features.lists import is_list
from ssl_prob.features.words import length_in_words
from ssl_prob.runtime.frequency import Frequency, or_ones

FEWEST_INDICATORS, MOST_INDICATORS = 100, 1_000  # the range of the limit on one column's
INDICATOR_CELLS = 20_000_000  # where indicators must be dense, a long table gets fewer
MANY_VALUES = 30  # so many different numbers are more likely a quantity than codes
FEW_ROWS = 10  # in fewer, any category may occur only once
LONE_SHARE = 0.05  # of the rows; if more have a category of their own, the user is told that those are gaps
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
    # The positions of the categories that one row had, such as a name. Unknown in files before format 3.
    lone: tuple[int, ...] | None = field(default=None, compare=False)
    hashed: bool = False  # those are held as digests, as in a saved file

    def to_record(self) -> dict[str, Any]:
        if self.lone is None and (self.categories or self.edges):
            warn(
                f"This fit was loaded from a file of an earlier format, so column {self.name!r} is saved with cells "
                "that single rows may have had. To leave those out, fit it again and save that."
            )
        if self.hashed or not self.lone:
            return dict(vars(self))
        categories = list(self.categories or ())
        for position in self.lone:
            categories[position] = hashed(categories[position])
        return vars(self) | {"categories": tuple(categories), "hashed": True}

    def indicators(self) -> list[str]:
        ranges = [f"<={edge:.6g}" for edge in self.edges] + [f">{edge:.6g}" for edge in self.edges[-1:]]
        return [self.name + suffix for suffix in ranges or [f"={category}" for category in self.categories or ()]]


def hashed(category: str) -> str:
    return "#" + hashlib.sha256(category.encode(errors="surrogatepass")).hexdigest()[:16]


def is_prose(values: pd.Series) -> bool:
    """Whether a column holds documents, not categories: several words each, and few repeats."""
    sample = values.dropna().iloc[:: max(1, len(values) // 500)]
    if pd.api.types.infer_dtype(sample) != "string" or len(sample) < 10:
        return False
    length = np.mean([length_in_words(text[:500]) for text in sample])
    distinct = sample.nunique()
    # Whole sentences are documents even if each is there several times, as when several people label it.
    return bool((length >= 4 and distinct > len(sample) / 2) or (length >= 8 and distinct >= 30))


def indicator_limit(columns: Iterable[pd.Series]) -> int:
    """How many indicators each of these columns may become."""
    many = [c for c in columns if not is_numeric(c) and c.astype(str).nunique() > FEWEST_INDICATORS]
    return int(np.clip(INDICATOR_CELLS // max(sum(map(len, many)), 1), FEWEST_INDICATORS, MOST_INDICATORS))


def beside_text(name: str, values: pd.Series, limit: int | None, frequency: Frequency = None) -> Column:
    """A column as indicators, which can stand among word counts."""
    column = learn_column(name, values, limit, frequency)
    if column.categories is not None:
        return column
    numbers = _numbers(name, values)
    order = np.argsort(numbers)
    order = order[np.isfinite(numbers[order])]
    if not len(order):
        return replace(column, edges=(0.0,))
    ends = np.cumsum(np.ceil(or_ones(frequency, len(numbers)))[order])
    edges = np.unique(numbers[order[np.searchsorted(ends, np.array([0.2, 0.4, 0.6, 0.8]) * (ends[-1] - 1), "right")]])
    following = np.r_[numbers[order], np.inf][np.searchsorted(numbers[order], edges, "right")]
    return replace(column, edges=tuple(map(_roundest, edges.tolist(), following.tolist())))


def _roundest(cell: float, following: float) -> float:
    """Return a short number that parts the rows as `cell` does, so that a saved edge is not someone's cell."""
    if following == math.inf:  # a fifth of the rows share it
        return cell
    digits = -math.ceil(math.log10(following - cell))
    shortest = (round(number, places) for places in (digits, digits + 1) for number in (cell, (cell + following) / 2))
    return next((edge for edge in shortest if cell <= edge < following), cell)


def columns_of(frame: Any) -> dict[str, pd.Series]:
    names = [str(name) for name in frame.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"X has more than one column named {repeated[0]!r}. Give each column its own name.")
    if isinstance(frame, pd.DataFrame):
        return {name: frame.iloc[:, j] for j, name in enumerate(names)}
    return {c.name: pd.Series(c.to_numpy() if c.dtype.is_float() else c.to_list()) for c in frame.iter_columns()}


def learn_column(name: str, values: pd.Series, limit: int | None, frequency: Frequency = None) -> Column:
    """With a `limit`, the categories are to become indicators, and at most that many are kept."""
    if is_numeric(values):
        return Column(name, None, lone=())
    counts = spelled(values).value_counts().sort_index()
    if warning := _warning_about_categories(name, values, counts):
        warn(warning)
    if counts.empty and not isinstance(values.dtype, pd.CategoricalDtype):
        return Column(name, None, lone=())
    if limit:
        if frequency is not None:
            counts = pd.Series(np.ceil(frequency).astype(int)).groupby(spelled(values)).sum()
        return Column(name, _indicated(name, counts, limit, told=bool(warning)), lone=())
    if isinstance(values.dtype, pd.CategoricalDtype):
        counts = counts.reindex(spelled(values.cat.categories.to_series()).dropna().unique(), fill_value=0)
    return Column(name, tuple(counts.index), lone=tuple(np.flatnonzero(counts <= 1).tolist()))


def _indicated(name: str, counts: pd.Series, limit: int, told: bool) -> tuple[str, ...]:
    """The indicator of a single row is noise to a model, and would put that row's name into a saved file."""
    shared = counts[counts > 1] if counts.sum() >= FEW_ROWS else counts
    kept = shared.nlargest(limit).sort_index()
    lost = counts.sum() - kept.sum()
    if len(kept) < len(shared):
        warn(
            f"Column {name!r} has {len(counts):,} categories, and only the {limit:,} commonest are used. The rest, on "
            f'{lost:,} rows, are read as gaps. If they matter, use "auto", logistic() or mixed(), which take them all.'
        )
    elif lost > max(LONE_SHARE * counts.sum(), 1) and not told:
        warn(
            f"Column {name!r} has {lost:,} categories that occur in one row each. Those are read as gaps. "
            "If they matter, group them into fewer."
        )
    return tuple(kept.index)


def encode(column: Column, values: pd.Series, one_hot: bool) -> np.ndarray:
    """Rows x output columns. A gap or an unseen category is NaN as a code and all zeros as indicators."""
    if column.edges:
        numbers = _numbers(column.name, values)[:, None]
        return (np.searchsorted(column.edges, numbers) == np.arange(len(column.edges) + 1)) & ~np.isnan(numbers)
    if column.categories is None:
        return _numbers(column.name, values)[:, None]
    codes = _codes(column, values)[:, None]
    return codes == np.arange(len(column.categories)) if one_hot else np.where(codes < 0, np.nan, codes)


def encode_sparse(column: Column, values: pd.Series) -> csr_array:
    """As `encode` with indicators."""
    if column.categories is None:
        return csr_array(encode(column, values, True), dtype=np.float64)
    codes = _codes(column, values)
    known = codes >= 0
    starts = np.r_[0, np.cumsum(known)]
    return csr_array((np.ones(known.sum()), codes[known], starts), (len(codes), len(column.categories)))


def _codes(column: Column, values: pd.Series) -> np.ndarray:
    """-1 for a gap or an unseen category."""
    categories, cells = pd.Index(column.categories, dtype=object), spelled(values)
    codes = categories.get_indexer(cells)
    if column.hashed:
        unknown = (codes < 0) & cells.notna().to_numpy()
        codes[unknown] = categories.get_indexer(cells[unknown].map(hashed))
    return codes


def is_integer(column: Column, values: pd.Series) -> bool:
    return column.categories is not None or pd.api.types.infer_dtype(values) in ("integer", "boolean")


def days_since_1970(times: Any) -> np.ndarray:
    """Weighted in microseconds, since nanoseconds reach only from 1677 to 2262."""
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


def refuse_numbers_as_text(name: str, values: pd.Series) -> None:
    """As categories, they would lose their order, and most would be too rare to count."""
    if is_numeric(values) or isinstance(values.dtype, pd.CategoricalDtype):
        return
    cells = spelled(values).dropna().drop_duplicates()
    numbers = pd.to_numeric(cells, errors="coerce")
    words = cells[numbers.isna()]
    if len(cells) < MANY_VALUES or len(words) > 3 or (words.empty and (numbers % 1 == 0).all()):
        return
    held = f"{words.iloc[0]!r} among its numbers" if len(words) else "numbers as text"
    raise ValueError(
        f'Column {name!r} holds {held}. If it is a quantity, convert it with pd.to_numeric(..., errors="coerce"), '
        'which makes a gap of any word. If it holds codes, convert it with .astype("category").'
    )


def _warning_about_categories(name: str, values: pd.Series, counts: pd.Series) -> str | None:
    if any(map(is_list, values.iloc[:100])) and len(counts) > 0.5 * counts.sum():
        return (
            f"Column {name!r} holds lists that differ in length or are not of numbers, so each is read as one "
            "category. Give their items columns of their own."
        )
    if len(counts) >= MANY_VALUES and len(counts) > 0.9 * counts.sum():
        return (
            f"Column {name!r} is read as categories, but nearly every row has its own. If it is an id, drop it; "
            f"if it holds numbers or dates, convert it; if it holds documents, pass X[{name!r}] alone."
        )
    return None
