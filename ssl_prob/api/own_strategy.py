"""A user's own selection strategy: what it is given, and the check of what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ssl_prob.features.encoder import Rows
from ssl_prob.labels.reading import Targets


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


OwnStrategy: TypeAlias = Callable[[Query], ArrayLike]


def chosen_by(strategy: OwnStrategy, query: Query) -> np.ndarray:
    rows = np.asarray(strategy(replace(query, candidates=query.candidates.copy())))
    if rows.shape != (query.n,) or rows.dtype.kind not in "iu" or len(np.intersect1d(rows, query.candidates)) < query.n:
        raise ValueError(
            f"A strategy must return {query.n} different unlabeled positions, not "
            f"{np.array2string(rows, threshold=20)}. Write it as strategy(query), and choose query.n of "
            "query.candidates."
        )
    return rows.astype(np.intp)
