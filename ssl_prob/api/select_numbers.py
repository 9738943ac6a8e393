"""`sp.select` for a fit of "auto" to numbers."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ssl_prob.api.select_input import costs_of
from ssl_prob.ensemble.numbers.fitted import NumberFit
from ssl_prob.features.matrix import Positions, Rows, count_rows, row_mask
from ssl_prob.labels.reading import Targets, check_pairing
from ssl_prob.runtime.frequency import or_ones, taken
from ssl_prob.runtime.reuse import Reusable, rows_at
from ssl_prob.selection.numbers import Design, least_variance, most_unsure
from ssl_prob.selection.request import Request
from ssl_prob.selection.strategies import STRATEGIES, Strategy

MOST_ROWS = 2**13  # that stand for the pool, and as many that may be chosen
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
    x = fit.encode(X.replaced_by(given.X))[0]
    positions = given.in_x(np.arange(x.value.shape[0]))
    labeled = fit.labels(given.y, len(positions)).known
    free = row_mask("candidates", candidates, count_rows(X.value))[positions] & ~labeled
    costs = costs_of(cost, count_rows(X.value))[positions]
    rng = np.random.default_rng(seed)
    rows = np.arange(len(positions))
    strategy = STRATEGIES[name]
    notes: dict[str, None] = {}
    if name in BY_DESIGN:
        rows = np.union1d(np.flatnonzero(labeled), _some(np.flatnonzero(free), max(MOST_ROWS, 2 * n), rng))
        if free[rows].sum() < free.sum():
            notes[f"The rows come from a sample of {free[rows].sum():,} of the {free.sum():,} candidates."] = None
        weights = or_ones(given.frequency, len(positions))
        aimed = (x, weights) if target is None else (fit.encode(target)[0], np.ones(count_rows(target)))
        design = Design(fit.coordinates(x, rows)[0], weights[rows], _aim(fit, *aimed, rng))
        choose, gain = BY_DESIGN[name]
        strategy = Strategy(partial(choose, design), gain)
    known = np.flatnonzero(labeled[rows])
    frequency = taken(given.frequency, rows)
    request = Request(
        [],
        rows_at(x, rows).value,
        known,
        np.flatnonzero(free[rows]),
        known[:0],
        0,
        costs[rows],
        rng,
        False,
        notes,
        frequency,
    )
    return request, positions[rows], strategy


def _aim(fit: NumberFit, x: Reusable, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    rows = _some(np.arange(len(weights)), MOST_ROWS, rng)
    z, importance = fit.coordinates(x, rows)
    importance = importance * weights[rows]
    return (z.T * (importance / importance.sum())) @ z


def _some(rows: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    return rows if len(rows) <= most else np.sort(rng.choice(rows, most, replace=False))
