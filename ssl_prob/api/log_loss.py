"""The held-out log loss of several fits, on the same folds."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from ssl_prob.api.missing import NO_ACCURACY
from ssl_prob.api.value_input import ValueInput, value_input
from ssl_prob.estimation.copies import Copies, copies_of
from ssl_prob.estimation.refits import folds_of, held_out
from ssl_prob.estimation.response_weight import ranks_of
from ssl_prob.features.matrix import Positions, Rows
from ssl_prob.inference.fitted import Fit
from ssl_prob.inference.learner import Folds
from ssl_prob.inference.regression import held_out_densities
from ssl_prob.labels.reading import Targets
from ssl_prob.runtime.frequency import cases, or_ones


def log_losses(
    fits: Mapping[str, Fit], X: Rows, y: Targets, random_rows: Positions | None, sample_weight: ArrayLike | None
) -> dict[str, np.ndarray]:
    """Each fit's mean of -log p(y | x), how far that is above the lowest, and the standard error of that difference."""
    for name, fit in fits.items():
        if fit.program.regression != next(iter(fits.values())).program.regression:
            raise ValueError(
                f"Of {name!r} and the first fit, only one is a regression, so their log losses cannot be compared."
            )
        if fit.program.indicator:
            raise ValueError(f"The log loss of {name!r} cannot be measured, so leave y out. {NO_ACCURACY}")
    if len({fit.program.counts_y for fit in fits.values() if fit.program.regression}) > 1:
        raise ValueError(
            "Some of these fits give a count its probability and others give y a density, so their log losses cannot "
            "be compared. Compare each kind by itself, or leave y out."
        )
    inputs = [value_input(fit, X, y, random_rows, sample_weight) for fit in fits.values()]
    first = inputs[0]
    for name, case in zip(fits, inputs, strict=True):
        if not np.array_equal(case.rows[case.labels.known], first.rows[first.labels.known]):
            raise ValueError(f"{name!r} and the first fit disagree on which rows have a label. Use one missing_label.")
    # Each fit may keep other unlabeled rows, so the labeled ones are known by their order among themselves.
    labeled = np.flatnonzero(first.labels.known)
    copies = Copies(np.searchsorted(labeled, copies_of(first.x.value, first.labels).representative[labeled]))
    codes = ranks_of(first.labels) if first.fit.classes is None else first.labels.codes
    folds = folds_of(copies.once(codes[labeled]), dear=any(fit.program.call.guide for fit in fits.values()))
    order = np.concatenate([np.zeros(0, int), *folds])
    scored = np.isin(order, copies.representative[first.random[labeled]])
    if scored.sum() < 2:
        raise ValueError("A held-out log loss needs at least two distinct labeled rows that were drawn at random.")
    losses = np.array([_losses(case, folds, copies)[scored] for case in inputs])
    weight = or_ones(first.frequency, len(first.labels))[labeled[order[scored]]]
    weight, n = weight / weight.sum(), len(weight)
    differences = losses - losses[np.argmin(losses @ weight)]
    deviations = weight * (differences - (differences @ weight)[:, None])
    return {
        "log_loss": losses @ weight,
        "log_loss_difference": differences @ weight,
        "log_loss_difference_error": np.sqrt(np.square(deviations).sum(1) * n / (n - 1)),
    }


def _losses(case: ValueInput, folds: list[np.ndarray], copies: Copies) -> np.ndarray:
    """Of each held-out row, in the folds' order. Nothing is calibrated: these are the program's own probabilities."""
    labeled = np.flatnonzero(case.labels.known)
    (part,) = case.fit.parts
    representative = np.arange(len(case.labels))
    representative[labeled] = labeled[copies.representative]
    if case.comparison is None:
        return _of_responses(case, Folds([labeled[fold] for fold in folds], representative))
    # A λ that was chosen on the labels is chosen again for each fold, on the other folds.
    searched = bool(part.fit.settings.weights_tried) and not part.supervised
    learners = case.comparison.learners
    learners = learners if searched else (learners[0 if part.supervised else 1],)
    log_p = held_out(learners, case.labels, [labeled[fold] for fold in folds], Copies(representative))
    truth = case.labels[labeled[np.concatenate(folds)]]
    fold = np.repeat(range(len(folds)), list(map(len, folds)))
    chosen = np.zeros(len(folds), int)
    for f in range(len(folds)) if searched else ():
        chosen[f] = case.comparison.rule(log_p[:, fold != f], truth[fold != f]).weights.argmax()
    return -logsumexp(log_p[chosen[fold], np.arange(len(truth))] + truth.log(log_p.shape[2]), axis=1)


def _of_responses(case: ValueInput, folds: Folds) -> np.ndarray:
    """The same for a regression."""
    fit = case.fit.parts[0].fit
    learner = fit.learner(fit.bound(case.x.value).with_frequency(case.frequency))
    thinned = (case.n_u or 1) / (cases(case.frequency, ~case.labels.known) or 1)
    weights = fit.settings.weights_tried or (fit.unlabeled_weight,)
    log_p = np.array([held_out_densities(learner.weighted(thinned * weight), case.labels, folds) for weight in weights])
    fold = np.repeat(range(len(folds.scored)), list(map(len, folds.scored)))
    chosen = np.array([log_p[:, fold != f].sum(1).argmax() for f in range(len(folds.scored))])
    return -log_p[chosen[fold], np.arange(len(fold))]
