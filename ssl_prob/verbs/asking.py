"""The arguments of `sp.select`, checked and turned into a `Request`."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from ssl_prob.data.features import learn_features, take_rows
from ssl_prob.data.labels import is_known
from ssl_prob.fitted import Fit
from ssl_prob.inference.estimate import is_labeled
from ssl_prob.inference.margin import Hyperplane, _rows, _signs
from ssl_prob.program.pool import Pool
from ssl_prob.selection.request import Request
from ssl_prob.selection.task import Population, Task
from ssl_prob.verbs.fisher import information_of

MEMBERS, ENOUGH_WEIGHT = 3, 0.8  # the members of a blend that are consulted
BLEND_ROWS = 2**17  # a blend writes out its members' features, so a larger pool is sampled first


def request_of(
    fit: Any, X: Any, y: Any, seed: int, candidates: Any, cost: Any, target: Any, n: int = 0
) -> tuple[Request, np.ndarray]:
    """A request for no rows yet, and the position in X of each of its rows."""
    rng, n_rows = np.random.default_rng(seed), X.shape[0] if hasattr(X, "shape") else len(X)
    allowed, cost = _mask(candidates, n_rows), _costs(cost, n_rows)
    positions, notes, tasks = np.arange(n_rows), {}, []
    if fit is None or isinstance(fit, Hyperplane):
        x = learn_features(X, one_hot=True)(X) if fit is None else _rows(X)
        labeled = (_any_labels(y, n_rows) if fit is None else _signs(y, n_rows) != 0)[None]
        one_class = False
    else:
        fits, columns = _by_task(fit, y)
        codes = [f._codes(column, n_rows) for f, column in zip(fits, columns, strict=True)]
        labeled = np.array([is_labeled(_members(f)[0][0]._program, c) for f, c in zip(fits, codes, strict=True)])
        one_class = all(f.classes is not None and len(set(c[c >= 0])) < 2 for f, c in zip(fits, codes, strict=True))
        free, thinned = np.flatnonzero(allowed & ~labeled.all(0)), 1.0
        if n_rows > 2 * max(BLEND_ROWS, n) and any(hasattr(f, "members") for f in fits):
            kept = labeled.any(0) | (rng.random(n_rows) < BLEND_ROWS / n_rows)
            kept[rng.choice(free, min(len(free), max(n, 2**12)), replace=False)] = True
            thinned, positions = n_rows / kept.sum(), np.flatnonzero(kept)
            X, labeled, allowed, cost = take_rows(X, positions), labeled[:, kept], allowed[kept], cost[kept]
            notes[f"A sample of {len(positions):,} rows stands for the {n_rows:,} of X."] = None
        for f, mask in zip(fits, labeled, strict=True):
            tasks += [_task(member, X, mask, target, weight, thinned) for member, weight in _members(f)]
            if len(_members(f)) < len(getattr(f, "members", ())):
                notes[f"Of the blend's {len(f.members)} members, {len(_members(f))} with most weight chose."] = None
        x = tasks[0].rows.pool.x
    free, none = np.flatnonzero(allowed & ~labeled.all(0)), np.zeros(0, int)
    return Request(tasks, x, np.flatnonzero(labeled.all(0)), free, none, 0, cost, rng, one_class, notes), positions


def _task(fit: Fit, X: Any, labeled: np.ndarray, target: Any, weight: float, thinned: float) -> Task:
    rows, aim = Population(fit, fit._pool(X)), None if target is None else Population(fit, fit._pool(target))
    if aim is not None and not len(aim.pool):
        raise ValueError("target has no rows. Give rows like those to be predicted, or leave it out.")
    return Task(rows, labeled, functools.partial(_marginal, fit, rows.pool), aim, weight, thinned)


def _marginal(fit: Fit, pool: Pool) -> np.ndarray:
    return information_of(fit, pool).marginal


def _members(fit: Any) -> list[tuple[Fit, float]]:
    if isinstance(fit, Fit):
        return [(fit, 1.0)]
    order = np.argsort(-fit.weights, kind="stable")[:MEMBERS]
    order = order[: np.searchsorted(np.cumsum(fit.weights[order]), ENOUGH_WEIGHT) + 1]
    return [(fit.members[i], fit.weights[i] / fit.weights[order].sum()) for i in order]


def _by_task(fit: Any, y: Any) -> tuple[list[Any], list[Any]]:
    fits = list(fit) if isinstance(fit, list | tuple) else [fit]
    for f in fits or [fit]:
        if not isinstance(f, Fit) and not hasattr(f, "members"):
            remedy = "Pass the estimator's fit_" if hasattr(f, "fit_") else "Pass None if there is no fit yet"
            raise TypeError(f"fit must be what sp.fit returned, or a list of those, not {type(f).__name__}. {remedy}.")
    if not isinstance(fit, list | tuple):
        return fits, [y]
    if np.shape(y)[1:] != (len(fits),):
        raise ValueError(f"With {len(fits)} fits, y needs a column for each, but its shape is {np.shape(y)}.")
    return fits, _columns(y)


def _columns(y: Any) -> list[Any]:
    if isinstance(y, pd.DataFrame):
        return [column for _, column in y.items()]
    return list((y if isinstance(y, np.ndarray) else np.array(y, dtype=object)).T)


def _any_labels(y: Any, n_rows: int) -> np.ndarray:
    columns = _columns(y) if np.ndim(y) == 2 else [y]
    return np.all([is_known(column, n_rows) for column in columns], axis=0)


def _mask(candidates: Any, n_rows: int) -> np.ndarray:
    if candidates is None:
        return np.ones(n_rows, bool)
    given = np.asarray(sorted(candidates) if isinstance(candidates, set) else candidates)
    if given.dtype == bool and given.shape == (n_rows,):
        return given
    whole = given.ndim == 1 and (given.dtype.kind in "iu" or not given.size)
    if not whole or ((given < 0) | (given >= n_rows)).any():
        raise ValueError(f"candidates must be positions in X, from 0 to {n_rows - 1}, or a mask of {n_rows} booleans.")
    return np.bincount(given.astype(int), minlength=n_rows) > 0


def _costs(cost: Any, n_rows: int) -> np.ndarray:
    if cost is None:
        return np.ones(n_rows)
    given = np.asarray(cost)
    if given.dtype.kind not in "iuf" or given.shape != (n_rows,) or not np.all(np.isfinite(given) & (given > 0)):
        raise ValueError(f"cost must hold a positive number for each of the {n_rows} rows of X.")
    return given.astype(float)
