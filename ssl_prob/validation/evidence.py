"""What held-out labels show about a fit: its accuracy, its gain from unlabeled rows, and whether to label more."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ssl_prob.inference.learner import Folds
from ssl_prob.validation.baseline import baseline_of, shortfalls
from ssl_prob.validation.blend import Blend, Rule
from ssl_prob.validation.gain import Gain, Predictions, gain_of, reference_model, ridge
from ssl_prob.validation.refits import Comparison, cross_blended, folds_of, halves, held_out, refitted
from ssl_prob.validation.stopping import Accuracy, Stopping, accuracy_of, regret, stopping, supported_labels


class Evidence(NamedTuple):
    gain: Gain
    supported_labels: float
    accuracy: Accuracy
    baseline: float
    precision: dict[Any, Accuracy]
    recall: dict[Any, Accuracy]
    stopping: Stopping
    shortfalls: tuple[str, ...]  # ways in which the classifier does no better than guessing
    n_distinct: int  # labeled rows, with copies counted once


class _Side(NamedTuple):
    predictions: Predictions
    room: float  # the accuracy that unlimited labels would add


def evidence_of(
    comparison: Comparison,
    codes: np.ndarray,
    random: np.ndarray,
    views: Sequence[np.ndarray],
    classes: np.ndarray,
    counts: tuple[int, int],
    seed: int,
    judges: Callable[[Folds], list[Predictions]] | None = None,
) -> Evidence:
    """Cross-validate both sides of the comparison.

    Args:
        random: a mask of the rows whose labels are scored.
        views: features of the rows for the reference model.
        counts: the labeled and the unlabeled rows that these stand for.
        judges: further classifiers for the reference model.
    """
    n_labeled, n_unlabeled = counts
    folds, used, alone = _sides(comparison if n_unlabeled else comparison._replace(alone=None), codes, seed)
    order = np.concatenate(folds)
    truth, scored = codes[order], random[order]
    gain, supported = Gain(0.0, 0.0), float(n_labeled)
    if alone is not None:
        outsiders = [ridge(z, order, truth, len(classes)) for z in views]
        outsiders += judges(Folds(folds, comparison.copies.representative)) if judges else []
        reference = reference_model([alone.predictions, used.predictions, *outsiders], truth)
        gain = gain_of(used.predictions, alone.predictions, reference, truth, scored)
        wrong = np.mean(alone.predictions.held_out.argmax(1)[scored] != truth[scored])
        supported = supported_labels(gain.shown, wrong, alone.room, n_labeled, n_unlabeled)
    accuracy = accuracy_of(used.predictions.held_out.argmax(1)[scored] == truth[scored])
    faults = tuple(shortfalls(used.predictions, truth, scored, accuracy, classes))
    by_class = np.bincount(truth, minlength=len(classes))
    advice = stopping(accuracy, used.room, by_class, n_unlabeled, gain.verdict == "hurts", bool(faults))
    said, real = used.predictions.held_out.argmax(1)[scored], truth[scored]
    precision, recall = (
        {name: accuracy_of((said == real)[of == k]) for k, name in enumerate(classes.tolist()) if k in of}
        for of in (said, real)
    )
    return Evidence(gain, supported, accuracy, baseline_of(real), precision, recall, advice, faults, len(truth))


def _sides(comparison: Comparison, codes: np.ndarray, seed: int) -> tuple[list[np.ndarray], _Side, _Side | None]:
    """The folds, in the order of the held-out predictions, and the fit with and without unlabeled rows."""
    copies = comparison.copies
    dear = comparison.held_out is None and any(one.prior.program.call.guide for one in comparison.learners)
    folds = folds_of(copies.once(codes), seed, dear)
    order = np.concatenate(folds)
    times = 2 if len(order) < 100 and not dear else 1
    log_p = held_out(comparison.learners, codes, folds, copies) if comparison.held_out is None else comparison.held_out

    labelings = [codes, *halves(codes, copies, times, seed)]

    @cache
    def refits(i: int) -> np.ndarray:
        return refitted([comparison.learners[i]], labelings)[0]

    def side(rule: Rule) -> _Side:
        weights, temperatures, power = rule(log_p, codes[order])
        used = np.flatnonzero(weights)
        blend = Blend(weights[used], temperatures[used], power)
        whole, *rougher = (blend(members) for members in np.stack([refits(i) for i in used], axis=1))
        return _Side(Predictions(whole, cross_blended(rule, log_p, codes[order], folds)), regret(whole, rougher))

    return folds, side(comparison.rule), None if comparison.alone is None else side(comparison.alone)
