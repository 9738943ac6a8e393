"""Rows that each stand for several equal ones. Nothing here takes memory in proportion to how many."""

from typing import TypeAlias

import numpy as np
from scipy.sparse import issparse

from ssl_prob.runtime.blocks import Matrix, thinned

Frequency: TypeAlias = np.ndarray | None  # (rows,): how many cases each row stands for, above 0; None if one each

MOST_REPEATED = 2**22  # numbers in rows that are written out as often as they occur


def or_ones(frequency: Frequency, n_rows: int) -> np.ndarray:
    return np.ones(n_rows) if frequency is None else frequency


def taken(frequency: Frequency, rows: np.ndarray | slice) -> Frequency:
    return None if frequency is None else frequency[rows]


def cases(frequency: Frequency, mask: np.ndarray) -> float:
    """How many the masked rows stand for: an int, if that is whole."""
    count = float(mask.sum() if frequency is None else frequency[mask].sum())
    return round(count) if np.isclose(count, round(count), rtol=1e-12, atol=0) else count


def repeats(frequency: np.ndarray, most: int) -> np.ndarray | None:
    """Each row's position as often as it occurs; None if a frequency is a fraction, or they add up to over `most`."""
    if frequency.sum() > most or (frequency % 1).any():
        return None
    return np.repeat(np.arange(len(frequency)), frequency.astype(int))


def repeats_of(x: Matrix, frequency: np.ndarray) -> np.ndarray | None:
    """`repeats`, if a copy of x with those rows is small."""
    return repeats(frequency, MOST_REPEATED // max(np.diff(x.indptr).max() if issparse(x) else x.shape[1], 1))


def representative(x: Matrix, frequency: Frequency, most: int) -> Matrix:
    """At most `most` rows, among which each row of x has its share: to within one, and exactly if `repeats` allows."""
    if frequency is None:
        return thinned(x, most)
    if (rows := repeats(frequency, most)) is not None:
        return x[rows]
    ends = np.cumsum(frequency)
    points = (np.arange(most) + np.random.default_rng(0).random(most)) * (ends[-1] / most)
    return x[np.searchsorted(ends[:-1], points, "right")]


def pieces(frequency: np.ndarray, most: int) -> tuple[np.ndarray, float]:
    """Into how many equal pieces to cut each row so that none outweighs the unit, and that unit.

    The unit is 1, so that a piece of a whole frequency is one case, unless that would make over `most` pieces.
    """
    unit = max(1.0, frequency.sum() / max(most, len(frequency)))
    return np.ceil(frequency / unit).astype(int), unit
