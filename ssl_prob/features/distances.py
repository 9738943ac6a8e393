"""A program may take gaps and category codes, but distances between rows need neither."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import issparse

from ssl_prob.features.encoder import Matrix


def as_coordinates(x: Matrix, levels: Sequence[int]) -> Matrix:
    """Gaps become their column's mean, and the codes of a column with `levels` become indicators."""
    if issparse(x):
        return x
    cells, counts = np.ma.masked_invalid(np.asarray(x, float)), np.array(levels)
    indicators = [cells[:, [j]].filled(-1) == np.arange(min(counts[j], 100)) for j in np.flatnonzero(counts)]
    cells = cells[:, counts == 0]
    return np.hstack([np.where(np.ma.getmaskarray(cells), cells.mean(0).filled(0.0), cells.data), *indicators])
