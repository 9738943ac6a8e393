"""What tells the rows of X apart: a digest of each, and which are exact copies of another."""

import os
from collections.abc import Iterator, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, issparse

from ssl_prob.features.columns import is_prose
from ssl_prob.features.matrix import Rows, count_rows, is_dict, take_rows
from ssl_prob.features.pretrained.items import are_images, content_key, is_blank, is_image
from ssl_prob.features.sources import is_table, parts_of
from ssl_prob.sources.fitted import has_others
from ssl_prob.sources.reading import GuessColumns

BLOCK = 2**22  # cells that are hashed at a time
SAMPLE = 2000  # rows, from which it is judged whether equal rows can be chance
MEASURED = 0.5  # of the distinct rows: a column with more values than that is a measurement
NO_CHANCE = 1e-12  # that two rows are equal, if the columns were independent


def digests(X: Rows) -> np.ndarray:
    """64 bits for each row. Numbers count in single precision, so a table that is read again is the same."""
    if is_dict(X) or is_table(X):
        parts = X if is_dict(X) else parts_of(X)
        return sum(
            (pd.util.hash_array(digests(part) ^ _hash(name)) for name, part in parts.items()), np.zeros(1, np.uint64)
        )
    if issparse(X):
        x = csr_array(X)
        cells = pd.util.hash_array(_bits(x.data) + (x.indices.astype(np.uint64) << np.uint64(32))) * (x.data != 0)
        return np.diff(np.r_[np.uint64(0), np.cumsum(cells, dtype=np.uint64)][x.indptr])
    if getattr(getattr(X, "dtype", None), "kind", "O") not in "biuf" or isinstance(X, pd.Series) and X.hasnans:
        if isinstance(X, pd.Series) and isinstance(X.dtype, pd.StringDtype) and not are_images(X):
            return pd.util.hash_array(X.fillna("").to_numpy(object))
        if not (isinstance(X, pd.Series) and pd.api.types.is_numeric_dtype(X)):
            return _of_items(X)
        X = X.to_numpy(float, na_value=np.nan)
    x = np.asarray(X).reshape(len(X), -1)
    factors = pd.util.hash_array(np.arange(1, x.shape[1] + 1)) | np.uint64(1)
    step = max(BLOCK // max(x.shape[1], 1), 1)
    return np.concatenate([_mixed(_bits(x[i : i + step])) @ factors for i in range(0, len(x), step)])


def originals(X: Rows, digest: np.ndarray) -> np.ndarray:
    """For each row, the first of which it is a copy; or itself.

    In a table of a few categories, equal rows are separate cases whose labels may differ. So rows are copies only
    where they could hardly be equal by chance: in texts, images and measurements.
    """
    _, first, which = np.unique(digest, return_index=True, return_inverse=True)
    own = np.arange(len(digest))
    if len(first) == len(digest):
        return own
    columns = list(_columns(take_rows(X, np.sort(first[:: len(first) // SAMPLE + 1]))))
    if not (issparse(X) or _are_telling(columns)):
        return own
    repeated = np.flatnonzero(np.bincount(which) > 1)
    empty = np.zeros(len(first), bool)
    empty[repeated] = _are_empty(take_rows(X, first[repeated]))
    return np.where(empty[which], own, first[which])


def originals_beside(X: Rows, digest: np.ndarray, guesses: Sequence[str]) -> np.ndarray:
    """Equal guesses make no two rows one case, and different ones do not part two copies of a text."""
    if not guesses:
        return originals(X, digest)
    columns = GuessColumns(tuple(guesses))
    if not has_others(X, columns):
        return np.arange(len(digest))
    others = columns.others(X)
    return originals(others, digests(others))


def image_key(item: Any) -> str:
    """A file is known by its content, so that its folder may move."""
    is_file = isinstance(item, str | os.PathLike) and is_image(item) and Path(item).is_file()
    return "" if is_blank(item) else content_key(item, is_file).hex()


def _of_items(items: Any) -> np.ndarray:
    if are_images(items):
        return pd.util.hash_array(np.array([image_key(item) for item in items], object))
    return pd.util.hash_array(np.array([_spelled(item) for item in items], object))


def _spelled(item: Any) -> str:
    if isinstance(item, Real):
        return "" if item != item else f"{item:.7g}"
    if isinstance(item, str) or not np.iterable(item):
        return "" if item is None else str(item)
    return repr(list(map(_spelled, item)))


def _hash(name: Any) -> np.uint64:
    return pd.util.hash_array(np.array([str(name)], object))[0]


def _bits(x: np.ndarray) -> np.ndarray:
    """Whole numbers that single precision cannot hold, such as times, keep what it would round off."""
    with np.errstate(over="ignore", invalid="ignore"):
        single = np.where(x != x, np.float32("nan"), x.astype(np.float32) + np.float32(0))  # one NaN, and one 0
        rest = np.where((np.abs(x) > 2**24) & (x == np.round(x)), np.nan_to_num(x % 2**20), 0) if x.dtype != bool else x
    return single.view(np.uint32).astype(np.uint64) + rest.astype(np.uint64)


def _mixed(bits: np.ndarray) -> np.ndarray:
    return bits ^ (bits >> np.uint64(13))


def _columns(X: Rows) -> Iterator[pd.Series]:
    if is_dict(X) or is_table(X):
        for part in (X if is_dict(X) else parts_of(X)).values():
            yield from _columns(part)
    elif not issparse(X) and are_images(X):
        yield pd.Series(list(map(image_key, X)), name="images")
    elif not issparse(X):
        cells = np.array(
            X if hasattr(X, "shape") else [_spelled(item) if np.ndim(item) == 0 else item for item in X], object
        )
        yield from (pd.Series(list(map(_spelled, column))) for column in cells.reshape(len(cells), -1).T[:200])


def _are_telling(columns: list[pd.Series]) -> bool:
    """`columns` are those of distinct rows."""
    if any(column.name == "images" or is_prose(column[column != ""]) for column in columns):
        return True
    measured = sum(column.nunique() > max(MEASURED * len(column), 20) for column in columns)
    chance = np.prod([np.square(column.value_counts(normalize=True)).sum() for column in columns])
    return bool(measured >= 2 or chance < NO_CHANCE)


def _are_empty(X: Rows) -> np.ndarray:
    """Rows that hold next to nothing are equal without being one case."""
    if issparse(X):
        return np.diff(csr_array(X).indptr) < 2
    filled = [(column.str.strip() != "").to_numpy() for column in _columns(X)]
    return np.mean(filled, axis=0) < 0.5 if filled else np.zeros(count_rows(X), bool)
