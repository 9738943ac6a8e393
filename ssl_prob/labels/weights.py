"""A user's `sample_weight`: how many equal cases each row stands for."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ssl_prob.features.encoder import Rows, count_rows, take_rows
from ssl_prob.features.indexes import check_indexes
from ssl_prob.labels.reading import Targets, check_pairing, is_known
from ssl_prob.runtime.frequency import Frequency

MOST_CASES = 1e15  # a float counts exactly up to about here


class Weighted(NamedTuple):
    """The rows whose weight is above 0. The others are as good as absent, so nothing may be learned from them."""

    X: Rows
    y: Targets
    frequency: Frequency
    positions: np.ndarray | None = None  # in the user's X, if any row was left out

    def in_x(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.positions is None else self.positions[rows]


def apply_weights(X: Rows, y: Targets, sample_weight: ArrayLike | None) -> Weighted:
    if sample_weight is None:
        return Weighted(X, y, None)
    weight = read_weights(sample_weight, count_rows(X))
    check_pairing(X, y)
    check_indexes(X, y=y, sample_weight=sample_weight)
    kept = np.flatnonzero(weight)
    frequency = None if (weight[kept] == 1).all() else weight[kept]
    if len(kept) == len(weight):
        return Weighted(X, y, frequency)
    is_known(y, len(weight))  # refuses a y of another length, which taking rows would hide
    return Weighted(take_rows(X, kept), None if y is None else take_rows(y, kept), frequency, kept)


def read_weights(sample_weight: ArrayLike, n_rows: int) -> np.ndarray:
    given = np.asarray(sample_weight)
    if given.shape != (n_rows,):
        raise ValueError(
            f"sample_weight must hold one number for each of the {n_rows} rows of X, but its shape is {given.shape}."
        )
    try:
        if given.dtype.kind not in "biufO":
            raise TypeError
        weight = np.where(np.ma.getmask(sample_weight), np.nan, given.astype(float))
    except (TypeError, ValueError):
        raise ValueError("sample_weight must hold a number for each row, and no text or blanks.") from None
    if (wrong := ~(np.isfinite(weight) & (weight >= 0))).any():
        raise ValueError(
            f"sample_weight is {weight[wrong][0]:g} at row {wrong.argmax()}, but a weight counts equal rows, so it "
            "must be finite and not negative. A weight of 0 leaves the row out."
        )
    if not weight.any():
        raise ValueError("Every sample_weight is zero, which leaves no rows.")
    if weight.sum() > MOST_CASES:
        raise ValueError(
            f"sample_weight adds up to over {MOST_CASES:.0e} rows, which cannot be counted. Scale it down."
        )
    return weight
