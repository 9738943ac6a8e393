"""A dict, a frame with named data, or an array with several axes, laid into one flat matrix."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ssl_prob.errors import warn
from ssl_prob.features.cells import listed
from ssl_prob.features.columns import columns_of, spelled
from ssl_prob.features.encoder import Features, Matrix, Rows, SparseTable, canonical, is_dict, learn_features
from ssl_prob.features.indexes import check_indexes
from ssl_prob.features.lists import list_name
from ssl_prob.runtime.frequency import Frequency
from ssl_prob.runtime.layout import ROWS_ARGUMENT, Argument, Kind, Layout


@dataclass(frozen=True)
class Entry:
    """One piece of X, and how it becomes columns."""

    saved_as = "Entry"

    key: str | None  # None for X itself: an array, or a frame's other columns
    shape: tuple[int, ...] | None  # of one row, if it is an array
    features: Features

    def __call__(self, X: Rows) -> Matrix:
        value = X if self.key is None else _entry(X, self.key)
        if self.shape is None:
            return self.features(_frame(self.key, value) if self.key and _is_column(value) else value)
        array = _array(value)
        what = "X" if self.key is None else f"X[{self.key!r}]"
        if array.shape[1:] != self.shape or not array.ndim:
            raise ValueError(
                f"{what} has the shape {array.shape}, but the model was fitted on rows of shape {self.shape}. "
                "The first axis counts the rows, even if there is only one."
            )
        return self.features(self._table_of(array)).reshape(len(array), len(self.names))

    def _table_of(self, array: np.ndarray) -> Any:
        """All the cells of an array of categories are one column, so that they share their codes."""
        if self.features.columns:
            return _frame(self.key, array.ravel())
        return array.reshape(len(array), len(self.features.names))

    @property
    def names(self) -> tuple[str, ...]:
        if self.shape is None or not self.features.columns:
            return self.features.names
        return tuple(f"{name}{list(place)}" for place in np.ndindex(self.shape) for name in self.features.names)


@dataclass(frozen=True, repr=False)
class NamedFeatures(Features):
    """The columns of its entries, side by side. Those of x come first."""

    saved_as = "NamedFeatures"

    entries: tuple[Entry, ...] = ()
    arguments: Layout = ()

    @property
    def layout(self) -> Layout:
        return self.arguments

    def __call__(self, X: Rows) -> Matrix:
        check_indexes(X)
        if is_dict(X) and self.entries[0].key is None and self.entries[0].shape is None:
            X = pd.DataFrame({key: _series(value) for key, value in X.items()})
        for key in (entry.key for entry in self.entries if entry.key):
            _require_entry(X, key)
        blocks = [entry(X) for entry in self.entries]
        _require_equal_lengths({entry.key: block.shape[0] for entry, block in zip(self.entries, blocks, strict=True)})
        if len(blocks) == 1:
            return blocks[0]
        if any(map(sparse.issparse, blocks)):
            matrix = canonical(sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr"), self.names)
            return SparseTable(matrix) if self.sparse else matrix
        return np.hstack(blocks)

    def by_text_column(self, X: Rows) -> list[sparse.csr_array]:
        return []  # its entries lie side by side already

    def wordless(self, x: Any) -> np.ndarray:
        return self.entries[0].features.wordless(x)


def names_in(X: Rows) -> list[str]:
    """What X offers a program by name."""
    if is_dict(X):
        return list(map(str, X))
    return [name for column in getattr(X, "columns", ()) for name in {str(column), list_name(str(column))}]


def learn_flat(X: Rows, *, one_hot: bool = False, fill: bool = False, frequency: Frequency = None) -> Features:
    """Everything in X as the columns of x."""
    if not (is_dict(X) or _has_axes(X)):
        return learn_features(X, one_hot=one_hot, fill=fill, frequency=frequency)
    keys: Sequence[str | None] = [None]
    if is_dict(X):
        keys = sorted(names_in(X), key=lambda key: key != ROWS_ARGUMENT)
    return _joined([_learn(X, key, one_hot, fill, frequency=frequency) for key in keys], ())


def learn_named(
    X: Rows,
    named: Sequence[str],
    takes_rows: bool,
    one_hot: bool = False,
    fill: bool = False,
    frequency: Frequency = None,
) -> Features:
    """The `named` columns or entries as arguments of their own, and the rest as x, if the program `takes_rows`."""
    if not (named or is_dict(X) or _has_axes(X)):
        return learn_features(X, one_hot=one_hot, fill=fill, frequency=frequency)
    # A name of several words is a category. But a program without x has no other way to get documents.
    own = [_learn(X, name, prose=not takes_rows, frequency=frequency) for name in named]
    rest = _rest(X, named, one_hot, fill, frequency) if takes_rows else []
    layout = []
    start = sum(len(entry.names) for entry in rest)
    if len(rest) == 1 and (len(rest[0].shape or ()) > 1 or (rest[0].key == ROWS_ARGUMENT and own)):
        layout.append(_argument(ROWS_ARGUMENT, 0, rest[0], X))
    elif takes_rows and own:
        whole = bool(rest) and all(entry.features.integer for entry in rest)
        layout.append(Argument(ROWS_ARGUMENT, 0, (start,), "whole" if whole else "float"))
    for name, entry in zip(named, own, strict=True):
        layout.append(_argument(name, start, entry, X))
        start += len(entry.names)
    return _joined([*rest, *own], tuple(layout))


def with_new_categories(features: Features, X: Rows, columns: Collection[int]) -> Matrix:
    """The matrix, but in these `columns` each category that fitting did not see gets a code past the known ones.

    Such a category is otherwise a gap. Rows of one new category share their code.
    """
    x = features(X)
    cells = {name: _series(_entry(X, name)) for name in names_in(X) if _codes(features, name, columns)}
    for name, values in cells.items():
        j, given = features.names.index(name), spelled(values)
        new = np.isnan(x[:, j]) & given.notna().to_numpy()
        x[new, j] = features.levels[j] + pd.factorize(given[new])[0]
    return x


def _codes(features: Features, name: str, columns: Collection[int]) -> bool:
    return any(features.names[j] == name and features.levels[j] for j in columns)


def _rest(X: Rows, named: Sequence[str], one_hot: bool, fill: bool, frequency: Frequency) -> list[Entry]:
    if is_dict(X):
        keys = [key for key in names_in(X) if key not in named]
        if ROWS_ARGUMENT in keys and (unused := [key for key in keys if key != ROWS_ARGUMENT]):
            warn(
                f"The program takes no argument for these entries of X, so they are not used: {listed(unused)}. "
                "An argument gets the entry of its name only if it has no default."
            )
            keys = [ROWS_ARGUMENT]
        return [_learn(X, key, one_hot, fill, frequency=frequency) for key in keys]
    if not named:
        return [_learn(X, None, one_hot, fill, frequency=frequency)]
    others = {name: values for name, values in columns_of(X).items() if not {name, list_name(name)} & set(named)}
    if not others:
        return []
    return [Entry(None, None, learn_features(_framed(others, X), one_hot=one_hot, fill=fill, frequency=frequency))]


def _learn(
    X: Rows, key: str | None, one_hot: bool = False, fill: bool = False, prose: bool = True, frequency: Frequency = None
) -> Entry:
    value = X if key is None else _entry(X, key)
    shape = None
    if _is_column(value):
        table = _framed({key: _series(value)}, X, prose)
        if key == ROWS_ARGUMENT and pd.api.types.infer_dtype(table[key]) == "string":
            table.attrs["text"] = [key]  # as it would be if it were all of X
    elif sparse.issparse(value) or hasattr(value, "columns"):
        table = value
    elif (array := _array(value)).dtype.kind in "OUT":
        table = _framed({key: pd.Series(array.ravel())}, None, False)
        shape = array.shape[1:]
        frequency = None if frequency is None else frequency.repeat(math.prod(shape))
    else:
        table = array.reshape(len(array), math.prod(array.shape[1:]))
        shape = array.shape[1:]
    features = learn_features(table, one_hot=one_hot, fill=fill, frequency=frequency)
    if features.kind in ("array", "sparse"):
        places = np.ndindex(shape or len(features.names))
        features = replace(features, names=tuple(f"{key or ROWS_ARGUMENT}{list(place)}" for place in places))
    return Entry(key, shape, features)


def _argument(name: str, start: int, entry: Entry, X: Rows) -> Argument:
    value = X if entry.key is None else _entry(X, entry.key)
    features = entry.features
    scalar = _is_column(value) and features.names == (entry.key,)
    shape = entry.shape if entry.shape and math.prod(entry.shape) == len(entry.names) else (len(entry.names),)
    numbers: Any = entry(X)
    numbers = numbers.data if sparse.issparse(numbers) else numbers
    kind: Kind
    if not features.integer:
        kind = "whole" if name != ROWS_ARGUMENT and not (np.floor(numbers) < numbers).any() else "float"
    elif features.kind in ("sparse", "text") or (name == ROWS_ARGUMENT and len(shape) < 2) or np.isnan(numbers.sum()):
        kind = "whole"  # a table of counts is floats, as it is without named data, and only floats hold a gap
    else:
        kind = "bool" if _is_boolean(value) and not any(features.levels) else "int"
    return Argument(name, start, () if scalar else shape, kind)


def _joined(entries: list[Entry], layout: Layout) -> NamedFeatures:
    if not entries:
        raise ValueError("X is an empty dict. Give it an entry for each of the program's data arguments.")
    names = tuple(name for entry in entries for name in entry.names)
    levels = tuple(n for e in entries for n in e.features.levels * (len(e.names) // len(e.features.names)))
    tabular = all(entry.shape is None and entry.features.columns for entry in entries)
    return NamedFeatures(
        "text" if entries[0].features.kind == "text" else "frame",
        names,
        levels,
        not layout and all(entry.features.integer for entry in entries),
        tuple(column for entry in entries for column in entry.features.columns) if tabular else (),
        sparse=any(e.features.sparse for e in entries) and all(e.features.kind in ("frame", "array") for e in entries),
        entries=tuple(entries),
        arguments=layout,
    )


def _require_entry(X: Rows, key: str) -> None:
    if key not in names_in(X):
        raise ValueError(f"X must be a frame or a dict with {key!r} in it, as it was when the model was fitted.")


def _entry(X: Rows, key: str) -> Any:
    if not is_dict(X):
        own = [column for column in X.columns if str(column) == key]
        own = own or [column for column in X.columns if list_name(str(column)) == key]
        return _stacked(columns_of(X[own]).get(key, X[own]))  # a file's column of lists has been spread already
    value = next(value for name, value in X.items() if str(name) == key)
    if isinstance(value, str | Mapping) or not (getattr(value, "shape", None) or isinstance(value, Sequence)):
        raise ValueError(
            f"X[{key!r}] must hold one value for each row, but it is {value!r:.60}. Give the program a constant as a "
            "default, or bind it with functools.partial."
        )
    return _stacked(value)


def _stacked(value: Any) -> Any:
    """A column whose cells are arrays with several axes, as one array."""
    cells = value.tolist() if isinstance(value, pd.Series) and value.dtype == object else []
    return _array(cells) if _has_axes(cells) else value


def _require_equal_lengths(lengths: dict[str | None, int]) -> None:
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The entries of X must have the same number of rows, but they have {lengths}.")


def _shape(value: Any) -> tuple[int, ...]:
    """Of a list, by its first items. NumPy would copy it all."""
    if isinstance(value, list | tuple):
        return (len(value), *(_shape(value[0]) if value else ()))
    return tuple(getattr(value, "shape", ()))


def _has_axes(X: Rows) -> bool:
    return len(_shape(X)) > 2


def _is_column(value: Any) -> bool:
    return isinstance(value, range) or (len(_shape(value)) == 1 and not sparse.issparse(value))


def _is_boolean(value: Any) -> bool:
    return pd.api.types.infer_dtype(_series(value) if _is_column(value) else _array(value).ravel()) == "boolean"


def _array(value: Any) -> np.ndarray:
    if isinstance(value, np.ma.MaskedArray):
        return np.ma.filled(value.astype(float), np.nan)
    try:
        array = value.toarray() if sparse.issparse(value) else np.asanyarray(value)
    except ValueError:
        raise ValueError("The rows of X differ in shape. Pad the shorter ones with NaN, which marks a gap.") from None
    return np.array(value, object) if array.dtype.kind == "U" else array  # or a NaN in a list would be text


def _series(value: Any) -> pd.Series:
    """Paired with the other entries by position."""
    if isinstance(value, pd.Series):
        return value.reset_index(drop=True)
    if hasattr(value, "to_frame") and not isinstance(value, pd.Index):
        return next(iter(columns_of(value.to_frame()).values()))
    plain = hasattr(value, "shape") and not isinstance(value, pd.Index | pd.api.extensions.ExtensionArray)
    return pd.Series(_array(value) if plain else value)


def _frame(key: str | None, value: Any) -> pd.DataFrame:
    return _framed({key: _series(value)}, None)


def _framed(columns: Mapping[Any, pd.Series], source: Rows, prose: bool = True) -> pd.DataFrame:
    """With what the `source` frame's attrs say of its columns. Without `prose`, none is read as documents."""
    frame = pd.DataFrame({name or ROWS_ARGUMENT: values.reset_index(drop=True) for name, values in columns.items()})
    frame.attrs = dict(getattr(source, "attrs", {})) | ({} if prose else {"text": []})
    return frame
