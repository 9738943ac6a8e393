"""Whether the labeled rows can be the sample that their chances describe."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse
from scipy.special import xlogy

from ssl_prob.runtime.blocks import Matrix

PLAINLY = 0.005  # a bound on the chance that a true sample is refused. The chance itself is about a tenth of that
MOST_COLUMNS = 50
TYPICAL_ROWS = 4096  # that a column's usual values are taken from
MATERIAL = 0.02  # a held-out prediction differs a little from the others, however its row was picked
BLOCK_ROWS = 2**14


class Statistics(NamedTuple):
    """Values for each row, whose mean over the labeled rows should be what their chances suggest."""

    names: list[str]
    values: Matrix  # (rows, names)
    least_shift: float = 0.0  # of that mean, to count at all
    one_sided: bool = False  # only a rise counts


def of_classes(p: np.ndarray, fitted_p: np.ndarray) -> Iterator[Statistics]:
    """Rows that were picked may differ in their class, or in how unsure the fit is of them."""
    yield Statistics(["their predicted classes"] * p.shape[1], p, MATERIAL)
    # Their own labels make a fit surer.
    yield Statistics(["how unsure the model is of them"], 1 - np.vecdot(fitted_p, fitted_p)[:, None], MATERIAL, True)


def of_numbers(mean: np.ndarray) -> Statistics:
    return Statistics(["their predicted values"], mean[:, None], 2 * MATERIAL * float(mean.std()))


def of_columns(x: Matrix, columns: tuple[str, ...]) -> Statistics:
    if issparse(x):
        return Statistics(["their length"], np.log1p(np.diff(x.indptr))[:, None])
    return Statistics([f"column {name!r}" for name in columns[:MOST_COLUMNS]], x[:, :MOST_COLUMNS])


def imbalance(statistics: list[Statistics], labeled: np.ndarray, chance: np.ndarray) -> str | None:
    """What the labeled rows plainly differ in, if anything. Bennett's inequality bounds each sum's tail."""
    n_tests = 2 * (1 + sum(len(each.names) for each in statistics))
    variance = chance * (1 - chance)
    if _bound(labeled.sum() - chance.sum(), variance.sum(), 1.0) * n_tests < PLAINLY:
        return f"their number, which should be about {chance.sum():,.0f} and is {labeled.sum():,}"
    for names, values, least_shift, one_sided in statistics:
        typical = np.nan_to_num(np.asarray(values[:: len(values) // TYPICAL_ROWS + 1], float))
        low, high = np.quantile(typical, [0.01, 0.99], axis=0)
        centre = typical.clip(low, high).mean(0)
        excess, squares = np.zeros((2, len(names)))
        for start in range(0, len(values), BLOCK_ROWS):
            part = slice(start, start + BLOCK_ROWS)
            block = np.fmax(np.fmin(values[part], high), low) - centre
            excess += (labeled[part] - chance[part]) @ block
            squares += variance[part] @ block**2
        size = excess if one_sided else np.abs(excess)
        bound = _bound(size, squares, np.maximum(high - centre, centre - low))
        plain = (bound * n_tests < PLAINLY) & (size > least_shift * labeled.sum()) & (high > low)
        if plain.any():
            return names[np.where(plain, bound, 1).argmin()]
    return None


def _bound(excess: np.ndarray, variance: np.ndarray, largest: np.ndarray | float) -> np.ndarray:
    ratio = largest * np.abs(excess) / np.maximum(variance, 1e-150)
    return np.exp(
        -np.maximum(variance, 1e-150) / np.maximum(np.square(largest), 1e-100) * (xlogy(1 + ratio, 1 + ratio) - ratio)
    )
