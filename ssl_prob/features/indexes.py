"""Entries pair with rows by position, so pandas indexes that pair them otherwise are refused."""

import itertools
from typing import Any

import pandas as pd

from ssl_prob.features.encoder import is_dict


def check_indexes(X: Any, **others: Any) -> None:
    """Refuse pandas objects with an entry a row, if their indexes pair the rows otherwise than their positions do."""
    given = {f"X[{key!r}]": value for key, value in X.items()} if is_dict(X) else {"X": X}
    indexes = {name: v.index for name, v in (given | others).items() if isinstance(v, pd.DataFrame | pd.Series)}
    for first, second in itertools.combinations(indexes, 2):
        if _disagree(indexes[first], indexes[second]):
            raise ValueError(
                f"{first} and {second} have their indexes in different orders, so it is not clear which entries belong "
                f"together. Pass {second}.loc[{first}.index] to pair them by index, or {second}.to_numpy() to pair "
                "them by position."
            )


def _disagree(one: pd.Index, other: pd.Index) -> bool:
    """An index of 0, 1, 2, ... may only count the rows, so it disagrees only with a shuffle of itself."""
    if len(one) != len(other) or one.equals(other):
        return False
    one = one.to_flat_index()
    other = other.to_flat_index()
    shared = one.isin(other)
    counting = pd.RangeIndex(len(one))
    if one.equals(counting) or other.equals(counting):
        return bool(shared.all() and other.isin(one).all())
    return not one[shared].equals(other[shared])
