"""`sp.select` for a fit of "auto" to numbers."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ssl_prob.api.select_input import costs_of
from ssl_prob.ensemble.numbers.fitted import NumberFit
from ssl_prob.features.matrix import Positions, Rows, count_rows, row_mask
from ssl_prob.labels.reading import Targets, check_pairing
from ssl_prob.runtime.frequency import or_ones, taken
from ssl_prob.runtime.reuse import Reusable
from ssl_prob.selection.numbers import design_of, least_variance, most_unsure
from ssl_prob.selection.request import Request
from ssl_prob.selection.strategies import STRATEGIES, Strategy

MOST_ROWS = 2**12  # that stand for the pool
BY_DESIGN = {
    "auto": (least_variance, "fall in the predictions' variance, over that of the noise"),
    "fisher": (least_variance, "fall in the predictions' variance, over that of the noise"),
    "bald": (most_unsure, "information about the parameters"),
}


def number_request(
    fit: NumberFit,
    X: Reusable[Rows],
    y: Targets,
    name: str,
    n: int,
    seed: int,
    candidates: Positions | None,
    cost: ArrayLike | None,
    target: Rows,
    sample_weight: ArrayLike | None,
) -> tuple[Request, np.ndarray, Strategy]:
    """Return a request for no rows yet, the position in X of each of its rows, and the strategy of that name."""
    if name not in (*BY_DESIGN, "varied", "random"):
        raise ValueError(
            f'Strategy {name!r} does not suit a blend of regressions. Use "auto", "fisher", "bald", "varied" or '
            '"random".'
        )
    if target is not None and not count_rows(target):
        raise ValueError("target has no rows. Give rows like those to be predicted, or leave it out.")
    check_pairing(X.value, y)
    given = fit.apply_weights(X.value, y, sample_weight)
    encoded = fit.encode(X.replaced_by(given.X))
    x = encoded[0].value
    positions = given.in_x(np.arange(x.shape[0]))
    labeled = fit.labels(given.y, len(positions)).known
    free = row_mask("candidates", candidates, count_rows(X.value))[positions] & ~labeled
    costs = costs_of(cost, count_rows(X.value))[positions]
    rng = np.random.default_rng(seed)
    rows = np.arange(len(positions))
    strategy = STRATEGIES[name]
    notes: dict[str, None] = {}
    if name in BY_DESIGN:
        rows, fair = _sampled(labeled, free, n, rng)
        x = x[rows]
        if free[rows].sum() < free.sum():
            notes[f"The rows come from a sample of {free[rows].sum():,} of the {free.sum():,} candidates."] = None
        weights = or_ones(given.frequency, len(positions))[rows]
        z, importance = fit.coordinates(encoded, rows)
        aimed, importance = (z, importance * weights * fair) if target is None else _target(fit, target, rng)
        choose, gain = BY_DESIGN[name]
        strategy = Strategy(partial(choose, design_of(z, weights, aimed, importance)), gain)
    known = np.flatnonzero(labeled[rows])
    open_rows = np.flatnonzero(free[rows])
    frequency = taken(given.frequency, rows)
    request = Request([], x, known, open_rows, known[:0], 0, costs[rows], rng, notes=notes, frequency=frequency)
    return request, positions[rows], strategy


def _sampled(labeled: np.ndarray, free: np.ndarray, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the labeled rows, a sample of all, and enough candidates; and which of those are that sample."""
    fair = _some(np.arange(len(free)), MOST_ROWS, rng)
    rows = np.union1d(np.flatnonzero(labeled), fair)
    wanted = max(2 * n, MOST_ROWS // 4)
    if free[rows].sum() < wanted:
        rows = np.union1d(rows, _some(np.flatnonzero(free), wanted, rng))
    return rows, np.isin(rows, fair)


def _target(fit: NumberFit, target: Rows, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    return fit.coordinates(fit.encode(target), _some(np.arange(count_rows(target)), MOST_ROWS, rng))


def _some(rows: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    return rows if len(rows) <= most else np.sort(rng.choice(rows, most, replace=False))
