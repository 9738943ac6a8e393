"""Any accepted `X` as a float64 matrix, the same way at fitting and at prediction."""

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, hstack, issparse

from ssl_prob.errors import note, warn
from ssl_prob.features.as_fitted import as_fitted, require_thousands
from ssl_prob.features.cells import listed
from ssl_prob.features.columns import (
    FEW_ROWS,
    Column,
    beside_text,
    columns_of,
    encode,
    encode_sparse,
    indicator_limit,
    is_integer,
    is_prose,
    learn_column,
    refuse_numbers_as_text,
)
from ssl_prob.features.lists import spread, spread_like
from ssl_prob.features.parsing import STYLES, Style
from ssl_prob.features.words import WORD_RULE, count_words, learn_vocabulary
from ssl_prob.runtime.frequency import Frequency
from ssl_prob.runtime.layout import Layout
from ssl_prob.runtime.reuse import applied

Matrix: TypeAlias = np.ndarray | csr_array
Rows: TypeAlias = Any  # a user's X: an array, a sparse matrix, a pandas or Polars frame, documents, or a dict of those
Positions: TypeAlias = Sequence[int] | Sequence[bool] | set[int] | np.ndarray  # of rows in X, or a mask over them
Kind = Literal["array", "sparse", "frame", "text"]
WORDLESS = "no known word"  # the topic of a warning
DENSE_CELLS, DENSE_INDICATORS = 2_000_000, 128  # a table whose indicators exceed both is kept sparse
FEW_CELLS = 2  # the mean and the spread of so few give them away


class SparseTable(csr_array):
    """Numbers beside the indicators of many categories. Any other sparse matrix may be word counts."""


class FeatureMap(Protocol):
    """What stands between a user's `X` and a program's `x`: `base` reads X, and `of_matrix` transforms the result."""

    @property
    def base(self) -> "Features": ...

    @property
    def kind(self) -> Kind:
        """What the columns come from. Those of an "array" are known only by their position."""

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def levels(self) -> tuple[int, ...]: ...

    @property
    def integer(self) -> bool: ...

    @property
    def layout(self) -> Layout: ...

    def __call__(self, X: Rows) -> Matrix: ...

    def for_prediction(self, X: Rows) -> Matrix: ...

    def of_matrix(self, x: Matrix) -> Matrix: ...


@dataclass(frozen=True, repr=False)
class Features:
    """The map from a user's `X` to a matrix, as plain data."""

    saved_as = "Features"

    kind: Kind
    names: tuple[str, ...]  # the output columns; for text, the vocabulary
    levels: tuple[int, ...]  # for each output column its number of categories; 0 for a number or an indicator
    integer: bool  # the input was all integers or codes
    columns: tuple[Column, ...] = ()  # a frame's input columns
    one_hot: bool = False
    means: tuple[float, ...] = ()  # what fills a gap in each output column; empty if gaps stay
    word_rule: int = 1  # how documents are split into words
    sparse: bool = False  # a frame becomes a `SparseTable`

    def __call__(self, X: Rows) -> Matrix:
        kind, rows = _classify(X)
        if self.kind == "text" and self.columns and kind in ("frame", "text"):
            return self._count(rows, kind)
        if (kind == "text") != (self.kind == "text"):
            wanted = "a list of documents" if self.kind == "text" else "a table with one row a case"
            raise ValueError(f"X must be {wanted}, as it was when the model was fitted.")
        if kind == "text":
            return count_words(rows, self.names, self.word_rule)
        if self.kind == "frame" and kind != "sparse":
            given = self._columns_in(rows, by_name=hasattr(X, "columns"))
            if self.sparse:
                return self._sparse_table(given)
            rows = np.hstack([encode(column, given[column.name], self.one_hot) for column in self.columns])
        elif kind == "frame":
            rows = np.hstack([encode(Column(name, None), c, False) for name, c in spread(columns_of(rows)).items()])
        _check_width(rows.shape[1], len(self.names))
        if "sparse" in (kind, self.kind):
            return canonical(rows, self.names)
        matrix = _dense(rows, self.names)
        if self.means and any(np.isnan(chunk).any() for _, chunk in _chunks(matrix)):
            return np.where(np.isnan(matrix), self.means, matrix)
        return matrix

    def for_prediction(self, X: Rows) -> Matrix:
        """The matrix, with a warning about documents that hold no known word."""
        x = applied(self, X).value
        if rows := np.flatnonzero(self.wordless(x)).tolist():
            warn(note(WORDLESS, self.about_wordless(f"row {listed(rows)} of X"), rows=rows))
        return x

    @property
    def base(self) -> "Features":
        return self

    @property
    def layout(self) -> Layout:
        return ()

    @property
    def takes_list(self) -> bool:
        """Whether X was a list of documents or images, and not a table."""
        return self.kind == "text" and not self.columns

    @property
    def image_columns(self) -> tuple[str, ...]:
        return ()

    def of_matrix(self, x: Matrix) -> Matrix:
        return x

    def by_text_column(self, X: Rows) -> list[csr_array]:
        """The word counts of each of a frame's text columns by itself."""
        names = [column.name for column in self.columns if column.text]
        return [count_words(_documents([self._named(X)[name]]), self._vocabulary, self.word_rule) for name in names]

    def wordless(self, x: Any) -> np.ndarray:
        """Which rows of the matrix are documents with no word of the vocabulary."""
        if self.kind != "text":
            return np.zeros(x.shape[0], bool)
        return np.diff(x[:, : len(self._vocabulary)].indptr) == 0

    @property
    def without_words(self) -> str:
        """What is left to a prediction for such a row."""
        return "nothing to go on" if all(c.text for c in self.columns) else "nothing to go on but the other columns"

    def about_wordless(self, where: str) -> str:
        return (
            f"The text of {where} is empty or has no word that the model knows, so there is {self.without_words}. "
            "Do not rely on that prediction, however sure it looks."
        )

    def __repr__(self) -> str:
        return f"Features({self.kind}, {len(self.names)} columns)"

    def _columns_in(self, rows: Any, by_name: bool) -> dict[str, pd.Series]:
        names = [column.name for column in self.columns]
        if not by_name:
            _check_width(rows.shape[1], len(names))
            rows = pd.DataFrame(rows).set_axis(names, axis=1)
        return self._named(rows)

    def _sparse_table(self, given: dict[str, pd.Series]) -> SparseTable:
        matrix = hstack([encode_sparse(column, given[column.name]) for column in self.columns], format="csr")
        gaps = np.isnan(matrix.data)
        matrix.data[gaps] = np.array(self.means)[matrix.indices[gaps]]
        return SparseTable(canonical(matrix, self.names))

    def _count(self, rows: Any, kind: Kind) -> csr_array:
        """Word counts, then the other columns' indicators; bare documents have gaps there."""
        if kind == "text":
            counts = count_words(rows, self._vocabulary, self.word_rule)
            counts.resize(len(rows), len(self.names))
            return counts
        given = self._named(rows)
        documents = _documents([given[c.name] for c in self.columns if c.text])
        counts = count_words(documents, self._vocabulary, self.word_rule)
        others = [encode_sparse(c, given[c.name]) for c in self.columns if not c.text]
        return canonical(hstack([counts, *others], format="csr"), self.names)

    @property
    def _vocabulary(self) -> tuple[str, ...]:
        return self.names[: len(self.names) - sum(len(column.indicators()) for column in self.columns)]

    def _named(self, frame: Any) -> dict[str, pd.Series]:
        given = columns_of(frame)
        from_file = any(column.style for column in self.columns)
        if from_file:
            given = as_fitted(given, self.columns)
        given = spread_like(given, [column.name for column in self.columns])
        if absent := [column.name for column in self.columns if column.name not in given]:
            raise ValueError(f"X lacks columns that the model was fitted on: {listed(absent, 20)}.")
        if from_file and STYLES not in getattr(frame, "attrs", {}):
            require_thousands(given, self.columns)
        return given


def learn_features(X: Rows, *, one_hot: bool = False, fill: bool = False, frequency: Frequency = None) -> Features:
    """Learn the columns, categories or vocabulary of `X`: an array, a sparse matrix, a frame or documents.

    A frame with columns of prose (or those named in its `attrs["text"]`) becomes word counts, and its other columns
    indicators beside them. With `fill`, a gap becomes the mean that its column has here.
    """
    features = _learn(X, one_hot, fill, frequency)
    if not fill or features.kind in ("sparse", "text"):
        return features
    if not (one_hot and any(column.categories for column in features.columns)):
        return replace(features, means=tuple(_means(features(X), frequency).tolist()))
    given = spread(columns_of(_classify(X)[1]))
    means: list[float] = []
    for column in features.columns:
        if column.categories is None:
            means += _means(_dense(encode(column, given[column.name], True), (column.name,)), frequency).tolist()
        else:
            means += [0.0] * len(column.categories)  # indicators have no gaps
    indicators = sum(len(column.categories or ()) for column in features.columns)
    many = indicators > max(DENSE_INDICATORS, DENSE_CELLS / count_rows(X))
    return replace(features, means=tuple(means), sparse=many)


def _means(matrix: Any, frequency: Frequency) -> np.ndarray:
    totals, counts, filled = np.zeros((3, matrix.shape[1]))
    for start, chunk in _chunks(matrix):
        weight = 1 if frequency is None else frequency[start : start + len(chunk), None]
        totals += np.nansum(weight * chunk, axis=0, dtype=np.float64)
        counts += (weight * ~np.isnan(chunk)).sum(axis=0)
        filled += (np.abs(chunk) > 0).sum(axis=0)
    means = totals / np.where(counts, counts, 1)
    telling = (filled <= FEW_CELLS) & (len(matrix) >= FEW_ROWS)
    means[telling] = [float(f"{mean:.1g}") for mean in means[telling]]
    return means


def _learn(X: Rows, one_hot: bool, fill: bool, frequency: Frequency) -> Features:
    kind, rows = _classify(X)
    if kind == "text":
        words = learn_vocabulary(rows, frequency)
        return Features(kind, words, (0,) * len(words), True, word_rule=WORD_RULE)
    if 0 in rows.shape:
        raise ValueError(f"X is empty: its shape is {rows.shape}.")
    if kind != "frame":
        width = rows.shape[1]
        return Features(kind, _numbered(width), (0,) * width, rows.dtype.kind in "biu")
    return _learn_frame(spread(columns_of(rows)), getattr(rows, "attrs", {}), one_hot, fill, frequency)


def _learn_frame(
    given: dict[str, pd.Series], attrs: dict[str, Any], one_hot: bool, fill: bool, frequency: Frequency
) -> Features:
    declared, styles = attrs.get("text"), json.loads(attrs.get(STYLES, "{}"))
    text = [name for name, values in given.items() if (is_prose(values) if declared is None else name in declared)]
    if STYLES not in attrs:  # a file's columns have been told apart already
        for name in [name for name in given if name not in text]:
            refuse_numbers_as_text(name, given[name])
    # Only a table without gaps can be sparse.
    limit = count_rows(given) if text or fill or not one_hot else indicator_limit(given.values())

    def learned(name: str, values: pd.Series) -> Column:
        style = tuple(styles.get(name, Style())) if STYLES in attrs else ()
        if name in text:
            return Column(name, None, True, style=style)
        learn, most = (beside_text, limit) if text else (learn_column, limit if one_hot else None)
        column = learn(name, values, most, frequency)
        return replace(column, style=style)

    columns = tuple(learned(name, values) for name, values in given.items())
    if text:
        words = learn_vocabulary(_documents([given[name] for name in text]), frequency)
        words += tuple(name for column in columns for name in column.indicators())
        return Features("text", words, (0,) * len(words), True, columns, word_rule=WORD_RULE)
    outputs: list[tuple[str, int]] = []
    for column in columns:
        if one_hot and column.categories is not None:
            outputs += [(name, 0) for name in column.indicators()]
        else:
            outputs.append((column.name, len(column.categories or ())))
    if not outputs:
        raise ValueError(
            f"No two rows of X share a category in {listed(given)}, so there is nothing to learn from. If a column "
            "holds documents, pass it alone, as a list."
        )
    names, levels = zip(*outputs, strict=True)
    return Features("frame", names, levels, all(is_integer(c, given[c.name]) for c in columns), columns, one_hot)


@functools.lru_cache(maxsize=4)
def _numbered(width: int) -> tuple[str, ...]:
    return tuple(f"x{j}" for j in range(width))


def row_index(X: Rows) -> pd.Index | None:
    """The index of a pandas frame or series."""
    return X.index if isinstance(X, pd.DataFrame | pd.Series) else None


def is_dict(X: Rows) -> bool:
    """Of named data. SciPy's DOK matrices are dicts too."""
    return isinstance(X, Mapping) and not issparse(X)


def count_rows(X: Rows) -> int:
    if is_dict(X):
        return max(map(count_rows, X.values()), default=0)
    return X.shape[0] if hasattr(X, "shape") else len(X if hasattr(X, "__len__") else np.asarray(X))


def row_mask(name: str, rows: Any, n_rows: int) -> np.ndarray:
    """The argument `name`, given as positions or as a mask, as a mask. None means every row."""
    if rows is None:
        return np.ones(n_rows, bool)
    given = np.asarray(sorted(rows) if isinstance(rows, set) else rows)
    if given.dtype == bool and given.shape == (n_rows,):
        return given
    whole = given.ndim == 1 and (given.dtype.kind in "iu" or not given.size)
    if not whole or ((given < 0) | (given >= n_rows)).any():
        raise ValueError(f"{name} must be positions in X, from 0 to {n_rows - 1}, or a mask of {n_rows} booleans.")
    return np.bincount(given.astype(int), minlength=n_rows) > 0


def take_rows(X: Rows, positions: Any) -> Any:
    """The rows of `X` at `positions` (integers or a mask), in the same kind of container."""
    positions = np.asarray(positions)
    positions = np.flatnonzero(positions) if positions.dtype == bool else positions.astype(np.intp)
    if isinstance(X, pd.DataFrame | pd.Series):
        return X.iloc[positions]
    if is_dict(X):
        return {key: take_rows(value, positions) for key, value in X.items()}
    if isinstance(X, Sequence):
        return [X[i] for i in positions]
    return X.tocsr()[positions] if issparse(X) else X[positions]


def _classify(X: Rows) -> tuple[Kind, Any]:
    """What `X` is, and its rows as a two-dimensional array, a sparse matrix, a frame or a list of strings."""
    if issparse(X):
        return "sparse", X.reshape(-1, 1) if X.ndim == 1 else X
    if hasattr(X, "columns"):
        return "frame", X
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    rows = X if isinstance(X, np.memmap) else np.array(X, dtype=object) if _has_text(X) else np.asarray(X)
    if rows.ndim not in (1, 2):
        raise ValueError(
            "X must be a table with one row a case (an array, a sparse matrix or a frame) or a list of documents, "
            f"but it is a {type(X).__name__} of shape {rows.shape}."
        )
    if rows.dtype.kind in "biuf":
        return "array", rows[:, None] if rows.ndim == 1 else rows
    if rows.dtype.kind == "c":
        raise ValueError("Complex data not supported: X must hold real numbers.")
    if rows.ndim == 1 and _has_text(rows.tolist()):
        return "text", ["" if gap else str(d) for d, gap in zip(rows, pd.isna(rows), strict=True)]
    if rows.ndim == 1 and any(np.ndim(row) for row in rows):
        return _classify(rows.tolist())
    frame = pd.DataFrame(rows).infer_objects().add_prefix("x")
    if all(pd.api.types.is_numeric_dtype(c) or c.isna().all() for _, c in frame.items()):
        return "array", frame.to_numpy(dtype=np.float64, na_value=np.nan)
    return "frame", frame


def _documents(columns: list[pd.Series]) -> list[str]:
    cells = (column.astype(object).where(column.notna(), "") for column in columns)
    return ["\n".join(map(str, row)) for row in zip(*cells, strict=True)]


def _has_text(X: Rows) -> bool:
    """NumPy would pad every string of a list to the longest, and turn the numbers beside them into text."""
    return isinstance(X, list | tuple) and any(isinstance(v, str) or _has_text(v) for v in X)


def _check_width(given: int, fitted: int) -> None:
    if given != fitted:
        raise ValueError(f"X has {given} columns, but the model was fitted on {fitted}. One case is one row: [[...]].")


def _chunks(matrix: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """A mapped file may not fit in memory."""
    step = max(1, 2**20 // matrix.shape[1])
    return ((start, matrix[start : start + step]) for start in range(0, len(matrix), step))


def _dense(rows: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
    matrix = rows if isinstance(rows, np.memmap) else np.ascontiguousarray(rows, dtype=np.float64)
    for start, chunk in _chunks(matrix):
        if (infinite := np.isinf(chunk)).any():
            row, column = np.argwhere(infinite)[0]
            raise ValueError(f"X is infinite at row {start + row}, column {names[column]!r}. Use NaN for a gap.")
    return matrix


def canonical(rows: Any, names: tuple[str, ...]) -> csr_array:
    matrix = rows if isinstance(rows, csr_array) else csr_array(rows)
    matrix = matrix.astype(np.float64, copy=False)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    if not (finite := np.isfinite(matrix.data)).all():
        entry = finite.argmin()
        row = np.searchsorted(matrix.indptr, entry, side="right") - 1
        column = names[matrix.indices[entry]]
        raise ValueError(
            f"X holds {matrix.data[entry]} at row {row}, column {column!r}. Sparse data can hold no NaN or infinity: "
            "fill the value in, or fit on a dense array with NaN for each gap."
        )
    return matrix
