"""Pair a program with data: check the rows against it and choose the path."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import issparse

from ssl_prob.program.density import CATEGORICAL, IMPOSSIBLE
from ssl_prob.program.paths import lower
from ssl_prob.program.pool import Pool
from ssl_prob.program.program import Program
from ssl_prob.program.rows import Matrix


def bind(program: Program, x: Matrix, origin: np.ndarray | None = None, *, training: bool = False) -> Pool:
    if x.shape[1] != program.n_columns:
        raise ValueError(f"X has {x.shape[1]} columns, but the model was fitted on {program.n_columns}.")
    _require_in_support(program, x, training)
    if issparse(x):
        origin = np.zeros(x.shape[1])  # any other would fill in the zeros
    elif origin is None:
        sample = x[:: max(1, len(x) // 256)]
        origin = np.ma.median(np.ma.masked_invalid(np.asarray(sample, float)), axis=0).filled(0.0)
    return Pool(lower(program, origin, gap_columns(x)), x)


def gap_columns(x: Matrix) -> np.ndarray:
    """Which columns have a missing value."""
    return np.isnan(x.sum(0))


def _require_in_support(program: Program, x: Matrix, training: bool) -> None:
    for name, site in program.observed.items():
        low, high = site.bounds
        if not training and issubclass(site.distribution, CATEGORICAL):
            continue  # a category first seen at prediction is ignored
        if site.columns is None or not x.shape[0] or (low, high) == (-np.inf, np.inf):
            continue
        if issparse(x):
            wrong = np.flatnonzero(((x.data < low) | (x.data > high)) & np.isin(x.indices, site.columns))
            rows, columns = np.searchsorted(x.indptr, wrong, side="right") - 1, x.indices[wrong]
        else:
            lowest, highest = np.fmin.reduce(x), np.fmax.reduce(x)
            columns = site.columns[((lowest < low) | (highest > high))[site.columns]][:1]
            rows = np.flatnonzero((x[:, columns] < low) | (x[:, columns] > high))
        if len(rows):
            raise ValueError(
                f"Site '{name}' ({site.distribution.__name__}) needs values from {low:g} to {high:g}, but X holds "
                f"{x[rows[0], columns[0]]:g} in row {rows[0]}, column {columns[0]}. "
                "Transform the data, or choose a model that suits it."
            )


def require_finite(by_row: np.ndarray, pool: Pool) -> np.ndarray:
    if (wrong := ~(np.isfinite(by_row) & (by_row > IMPOSSIBLE / 2))).any():
        raise ValueError(f"The program gives row {wrong.argmax()} no finite probability. {likely_cause(pool)}")
    return by_row


def likely_cause(pool: Pool, columns: Sequence[str] = ()) -> str:
    """Why a density may not be finite on these rows."""
    if pool.path.gaps:
        first = int(gap_columns(pool.x).argmax())
        return (
            f"X has gaps, first in column {repr(columns[first]) if columns else first}, and a gap can be integrated "
            "out only where a site observes it. Fill the gaps in, or use a model such as gaussian() or mixed()."
        )
    return "Check that the data lies where its distributions allow, and that each scale is positive."
