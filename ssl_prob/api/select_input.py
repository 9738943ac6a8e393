"""The arguments of `sp.select`, checked and turned into a `Request`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import issparse

from ssl_prob.api.fisher import information_of
from ssl_prob.api.missing import ASKED
from ssl_prob.ensemble.numbers.fitted import NumberFit
from ssl_prob.ensemble.tags import TagsFit
from ssl_prob.features.matrix import Positions, Rows, count_rows, row_mask, take_rows
from ssl_prob.features.named import learn_flat
from ssl_prob.features.transforms import View
from ssl_prob.inference.fitted import Fit
from ssl_prob.inference.margin import Hyperplane, rows_of, signs_of
from ssl_prob.inference.protocol import Fitted, Part, is_fitted
from ssl_prob.information.quantities import quantities_of, slopes_of
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.labels.reading import Targets, check_pairing, is_known, is_sure
from ssl_prob.labels.tags import is_tags, read_tags
from ssl_prob.labels.weights import Weighted, apply_weights
from ssl_prob.program.pool import Pool
from ssl_prob.runtime.frequency import Frequency, taken
from ssl_prob.runtime.precision import in_float64
from ssl_prob.runtime.reuse import Reusable, reusable
from ssl_prob.runtime.threads import together
from ssl_prob.selection.request import Request
from ssl_prob.selection.spaces import MAX_PRIMAL
from ssl_prob.selection.task import Population, Task

MEMBERS, ENOUGH_WEIGHT = 3, 0.75  # the members of a blend whose information is used
BLEND_ROWS = 2**13  # a blend writes out its members' features, so these stand for a pool of over four times as many

Asker: TypeAlias = Fitted | Sequence[Fitted] | TagsFit | Hyperplane | None  # what the rows are chosen for


def as_tasks(fit: Asker, X: Rows, y: Targets) -> tuple[Any, Targets]:
    """Tags are fits that share a batch, with a column of y for each."""
    if isinstance(fit, TagsFit):
        return fit.fits, fit.matrix(X, y)
    if fit is None and is_tags(y) and (issparse(y) or np.array(y, object).ndim == 1):  # else it has a column a task
        return None, np.where(np.isnan(read_tags(y, count_rows(X)).matrix).any(1), np.nan, 1.0)
    return fit, y


@in_float64
def request_of(
    fit: Any,
    X: Rows,
    y: Targets,
    seed: int,
    candidates: Positions | None,
    cost: ArrayLike | None,
    target: Rows,
    n: int = 0,
    sample_weight: ArrayLike | None = None,
) -> tuple[Request, np.ndarray]:
    """A request for no rows yet, and the position in X of each of its rows."""
    shared = reusable(X)
    X = shared.value
    rng, n_rows = np.random.default_rng(seed), count_rows(X)
    allowed, cost = row_mask("candidates", candidates, n_rows), costs_of(cost, n_rows)
    positions, tasks, one_class = np.arange(n_rows), [], False
    notes: dict[str, None] = {}
    X, y, frequency, present = weighed(fit, X, y, sample_weight)
    if present is not None:
        positions = present
        allowed = allowed[present]
        cost = cost[present]
        n_rows = len(present)
    fits, labels, labeled = labels_of(fit, X, y)
    if fit is None or isinstance(fit, Hyperplane):
        x = learn_flat(X, one_hot=True)(X) if fit is None else rows_of(X)
    else:
        one_class = all(map(_has_one_class, fits, labels))
        codes = [own.sure_codes for own in labels]
        if any(own.partial.any() for own in labels):
            notes["Rows with a OneOf are candidates, and count as unlabeled in the gains."] = None
        if any(f.models_missing_labels for f in fits):
            notes[ASKED] = None
        if any(len(f.parts) > 1 for f in fits):
            notes["The blend's probabilities were used with the information of its leading linear members."] = None
            if n_rows > max(4 * BLEND_ROWS, 2 * n):
                kept = _sampled(labeled, allowed, n, rng)
                X = take_rows(X, kept)
                labeled = labeled[:, kept]
                allowed = allowed[kept]
                cost = cost[kept]
                positions = positions[kept]
                frequency = taken(frequency, kept)
                codes = [own[kept] for own in codes]
                notes[f"A sample of {len(positions):,} rows stands for the {n_rows:,} of X."] = None
        rows = shared.replaced_by(X)
        aim = Reusable(target)
        jobs = [partial(_tasks, f, rows, labeled[i], codes[i], aim, i, frequency) for i, f in enumerate(fits)]
        # The first makes the features that the others share.
        tasks = list(chain(jobs[0](), *together(jobs[1:], "Predicting")))
        x = tasks[0].rows.pool.x
        for sites in filter(None, (task.rows.fit.settings.integrate for task in tasks)):
            notes[f"The effects {list(sites)} count as parameters, with their prior at its fitted scale."] = None
    free = np.flatnonzero(allowed & ~labeled.all(0))
    none = np.zeros(0, int)
    known = np.flatnonzero(labeled.all(0))
    return Request(tasks, x, known, free, none, 0, cost, rng, one_class, notes, frequency), positions


@in_float64
def aimed_at(request: Request, fit: Asker, quantity: str | None) -> Request:
    if quantity is None:
        return request
    if not isinstance(fit, Fit):
        raise ValueError('A quantity belongs to the fit of one program. Fit that program, and not "auto" or a list.')
    [task] = request.tasks
    point = task.rows.point
    pool = task.rows.pool
    if point.prior.size > MAX_PRIMAL:
        raise ValueError(
            f"Selection for a quantity needs a matrix over all {point.prior.size:,} parameters, and the limit is "
            f"{MAX_PRIMAL:,}. Use fewer columns, or leave quantity out."
        )
    _, slopes = slopes_of(quantities_of(point.prior, pool.x, pool.frequency), point.u, quantity)
    return replace(request, tasks=[replace(task, quantity=slopes)])


def weighed(fit: Asker, X: Rows, y: Targets, sample_weight: ArrayLike | None) -> Weighted:
    """The rows whose weight is above 0. Here y may have a column for each task."""
    given = apply_weights(X, None, sample_weight)
    if not (fit is None or isinstance(fit, Hyperplane)):
        for each, column in zip(*_by_task(fit, y), strict=True):
            each.apply_weights(X, column, sample_weight)
    if given.positions is None or y is None:
        return given._replace(y=y)
    for column in by_column(y):
        is_known(column, count_rows(X))
    return given._replace(y=take_rows(y, given.positions))


def labels_of(fit: Asker, X: Rows, y: Targets) -> tuple[list[Fitted], list[Likelihoods], np.ndarray]:
    """The fits, the coded labels of each, and a mask (tasks, rows) of the rows with a sure label."""
    n_rows = count_rows(X)
    if fit is None or isinstance(fit, Hyperplane):
        sure = _any_labels(y, n_rows) if fit is None else signs_of(y, n_rows) != 0
        return [], [], sure[None]
    fits, columns = _by_task(fit, y)
    for column in columns:
        check_pairing(X, column)
    labels = [f.labels(f.unmasked(X, column), n_rows) for f, column in zip(fits, columns, strict=True)]
    return fits, labels, np.array([own.sure for own in labels])


def _sampled(labeled: np.ndarray, allowed: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """A mask of the labeled rows and a uniform sample, with more candidates if that holds too few."""
    free = np.flatnonzero(allowed & ~labeled.all(0))
    kept = rng.random(len(allowed)) < BLEND_ROWS / len(allowed)
    wanted = min(len(free), max(n, BLEND_ROWS // 32))
    if kept[free].sum() < wanted:
        kept[rng.choice(free, wanted, replace=False)] = True
    return kept | labeled.any(0)


def _has_one_class(fit: Fitted, labels: Likelihoods) -> bool:
    """Classes that share components are an exception: the criterion itself then asks for each component's label."""
    if getattr(fit, "guesses", ()):  # they tell the classes apart without a label
        return False
    if fit.classes is None or all(p.fit.program.generative and not p.fit.program.x_reads_label for p in fit.parts):
        return False
    return len(np.unique(labels.codes[labels.known])) < 2 and not fit.models_missing_labels


def _tasks(
    fit: Fitted, X: Reusable, labeled: np.ndarray, codes: np.ndarray, target: Reusable, asker: int, frequency: Frequency
) -> list[Task]:
    if isinstance(fit, NumberFit):
        raise ValueError(
            'A fit of "auto" to numbers chooses rows by itself, with sp.select: not in a list of fits, for a quantity, '
            "or by resampling."
        )
    if target.value is not None and not count_rows(target.value):
        raise ValueError("target has no rows. Give rows like those to be predicted, or leave it out.")
    parts = fit.parts
    weights = _leading_parts(parts)
    by_program = isinstance(fit, Fit) and not _predicts_by_guide(fit)

    def populations(X: Reusable, frequency: Frequency = None) -> list[Population]:
        encoded = fit.encode(X)
        pools = [pool.uncensored for pool in fit.pools(encoded)]
        log_p = None if by_program else np.log(np.maximum(fit.probabilities(encoded), 1e-300))
        return [
            Population(parts[i].fit, pools[i].with_frequency(frequency), log_p, _scale(parts[i].fit)) for i in weights
        ]

    aims = [None] * len(weights) if target.value is None else populations(target)
    return [
        Task(rows, labeled, codes, partial(_marginal, rows.fit, rows.pool), aim, weight, asker)
        for rows, aim, weight in zip(populations(X, frequency), aims, weights.values(), strict=True)
    ]


def _predicts_by_guide(fit: Fit) -> bool:
    return fit.program.trees.classifies and fit.program.n_states == fit.program.n_classes


def _scale(fit: Fit) -> float | None:
    return getattr(fit.model, "prior_scale", None) if isinstance(fit.features, View) else None


def _marginal(fit: Fit, pool: Pool) -> np.ndarray:
    """What each row has told already. That includes its label only if the program says which rows have one."""
    return getattr(information_of(fit, pool, rough=True), "observed_data" if fit.program.indicator else "marginal")


def _leading_parts(parts: Sequence[Part]) -> dict[int, float]:
    """The discriminative members with most weight. A generative one trusts its p(x), which the blend does not."""
    if len(parts) == 1:
        return {0: 1.0}
    # The blend's probabilities say nothing about a member's hidden states.
    programs = [part.fit.program for part in parts]
    linear = np.flatnonzero([bool(p.parameters) and not p.generative and p.n_states == p.n_classes for p in programs])
    weights = np.array([part.weight for part in parts]) + 1e-9
    order = linear[np.argsort(-weights[linear], kind="stable")][:MEMBERS]
    order = order[: np.searchsorted(np.cumsum(weights[order]), ENOUGH_WEIGHT * weights[linear].sum()) + 1]
    return dict(zip(order.tolist(), weights[order] / weights[order].sum(), strict=True))


def _by_task(fit: Any, y: Targets) -> tuple[list[Any], list[Any]]:
    fits = list(fit) if isinstance(fit, list | tuple) else [fit]
    for f in fits or [fit]:
        if not is_fitted(f):
            remedy = "Pass the estimator's fit_" if hasattr(f, "fit_") else "Pass None if there is no fit yet"
            raise TypeError(f"fit must be what sp.fit returned, or a list of those, not {type(f).__name__}. {remedy}.")
    if not isinstance(fit, list | tuple):
        return fits, [y]
    if np.shape(y)[1:] != (len(fits),):
        raise ValueError(f"With {len(fits)} fits, y needs a column for each, but its shape is {np.shape(y)}.")
    return fits, by_column(y)


def by_column(y: Targets) -> list[Any]:
    """The labels of each task."""
    if np.ndim(y) != 2:
        return [y]
    if isinstance(y, pd.DataFrame):
        return [column for _, column in y.items()]
    return list((y if isinstance(y, np.ndarray) else np.array(y, dtype=object)).T)


def _any_labels(y: Targets, n_rows: int) -> np.ndarray:
    return np.all([is_sure(column, n_rows) for column in by_column(y)], axis=0)


def costs_of(cost: ArrayLike | None, n_rows: int) -> np.ndarray:
    if cost is None:
        return np.ones(n_rows)
    given = np.asarray(cost)
    if given.dtype.kind not in "iuf" or given.shape != (n_rows,) or not np.all(np.isfinite(given) & (given > 0)):
        raise ValueError(f"cost must hold a positive number for each of the {n_rows} rows of X.")
    return given.astype(float)
