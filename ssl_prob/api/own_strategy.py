"""A user's own selection strategy: what it is given, and the check of what it returns."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ssl_prob.features.encoder import Rows
from ssl_prob.features.labels import Targets


@dataclass(frozen=True, eq=False)
class Query:
    """What a strategy is asked. It returns `n` different positions from `candidates`, best first."""

    fit: Any  # as `sp.select` was given it
    X: Rows
    y: Targets
    n: int
    candidates: np.ndarray  # positions in X: unlabeled, allowed, and not drawn at random already
    cost: np.ndarray  # (rows of X,)
    seed: int


OwnStrategy: TypeAlias = Callable[[Query], ArrayLike] | Callable[[Any, Rows, Targets, int, int], ArrayLike]


def chosen_by(strategy: Callable[..., ArrayLike], query: Query, drawn: np.ndarray) -> np.ndarray:
    """`drawn` are the rows that are in the batch already."""
    if not _takes_five_arguments(strategy):
        return _checked(strategy(replace(query, candidates=query.candidates.copy())), query.n, query.candidates)
    # This form is not told of the drawn rows, so it is asked for enough to do without them.
    n = query.n + len(drawn)
    rows = _checked(strategy(query.fit, query.X, query.y, n, query.seed), n, np.r_[drawn, query.candidates])
    return rows[~np.isin(rows, drawn)][: query.n]


def _takes_five_arguments(strategy: Callable[..., ArrayLike]) -> bool:
    try:
        inspect.signature(strategy).bind("fit", "X", "y", "n", "seed")
    except TypeError:
        return False
    return True


def _checked(returned: ArrayLike, n: int, allowed: np.ndarray) -> np.ndarray:
    rows = np.asarray(returned)
    if rows.shape != (n,) or rows.dtype.kind not in "iu" or len(np.intersect1d(rows, allowed)) < n:
        raise ValueError(
            f"A strategy must return {n} different unlabeled positions, not {np.array2string(rows, threshold=20)}. "
            "Write it as strategy(query), and choose query.n of query.candidates."
        )
    return rows.astype(np.intp)
