"""What a fit may keep in place of rows and cells, so that a saved file holds none of them.

A mean alone is not enough: one that overlaps another, or in which all cells but one are zero, gives a cell away.
So every mean is also rounded, by about as much as one row moves it.
"""

import numpy as np
from scipy.sparse import csr_array

from ssl_prob.features.transforms import nearest

GROUP = 5  # the fewest rows that a kept point stands for


def rounded(values: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Round to the largest power of two within `step`, which is exact and says little of it. A step of 0 keeps all."""
    unit = np.ldexp(0.5, np.frexp(step)[1])
    return np.where(step > 0, np.round(values / unit) * unit, values)


def quantile_knots(ordered: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` rising quantiles of a sorted column, and the mean rank of the cells around each."""
    size = int(np.clip(len(ordered) // 4, 1, GROUP))
    starts = np.linspace(0, len(ordered) - size, count).round().astype(int)
    cells = ordered[starts[:, None] + np.arange(size)]
    below = np.searchsorted(ordered, cells)
    above = np.searchsorted(ordered, cells, "right")
    # Equal cells may be one row with a weight, so they are rounded too, short of the next value.
    fenced = np.r_[-np.inf, ordered, np.inf]
    gap = np.minimum(cells - fenced[below], fenced[above + 1] - cells).min(1)
    step = np.maximum(np.ptp(cells, axis=1), np.nan_to_num(gap, posinf=0.0)) / 4
    return np.sort(rounded(cells.mean(1), step)), (below + above).mean(1) / 2


def group_centres(z: np.ndarray) -> tuple[np.ndarray, csr_array]:
    """Return the rounded centres of groups of near rows, and the (groups, rows) matrix that averages over each."""
    group = _groups(z)
    means = csr_array((1 / np.bincount(group)[group], (group, np.arange(len(z)))))
    centres = means @ z
    spread = np.sqrt(np.square(z - centres[group]).mean(0))
    return rounded(centres, spread / 2), means


def _groups(z: np.ndarray) -> np.ndarray:
    """Number each row by its group. The tightest groups form first, and the last few rows join the nearest."""
    group = np.full(len(z), -1)
    if len(z) < GROUP:
        return group + 1
    count = 0
    while len(free := np.flatnonzero(group < 0)) >= GROUP:
        distance, position = nearest(z[free], z[free], 2 * GROUP)
        for neighbours in free[position[np.argsort(distance[:, GROUP - 1].round(6), kind="stable")]]:
            members = neighbours[group[neighbours] < 0][:GROUP]
            if len(members) == GROUP and members[0] == neighbours[0]:
                group[members] = count
                count += 1
    if len(free):
        placed = np.flatnonzero(group >= 0)
        group[free] = group[placed[nearest(z[free], z[placed], 1)[1][:, 0]]]
    return group
