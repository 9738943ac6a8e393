"""What held-out labels show about a fit: its accuracy, its gain from unlabeled rows, and whether to label more."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ssl_prob.estimation import accuracy, stopping
from ssl_prob.estimation.accuracy import Accuracy
from ssl_prob.estimation.baseline import recall_of, shortfalls
from ssl_prob.estimation.blend import Blend, Rule
from ssl_prob.estimation.draws import Range, most_unseen
from ssl_prob.estimation.gain import Gain, Predictions, gain_of, reference_model, ridge, supported_labels
from ssl_prob.estimation.refits import Comparison, cross_blended, folds_of, halves, held_out, refitted
from ssl_prob.estimation.stopping import Performance, Stopping, Verdict
from ssl_prob.inference.learner import Folds
from ssl_prob.labels.evidence import Likelihoods

OUTWEIGHED = Verdict(False, "More labels would do little for this fit, as the unlabeled rows outweigh them. Change it.")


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
    p: np.ndarray  # (rows, classes), from all labels
    room: float  # the accuracy that unlimited labels would add


class _Side(NamedTuple):
    predictions: Predictions
    halves: list[np.ndarray]  # the predictions of fits to half of the labels
    hidden_room: float  # of a blend; one program cannot learn what it does not model

    @property
    def room(self) -> float:
        """The accuracy that unlimited labels would add."""
        return max(stopping.room(self.predictions.pool, self.halves), self.hidden_room)


def evidence_of(
    comparison: Comparison,
    labels: Likelihoods,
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
    folds, used, alone = _sides(comparison if n_unlabeled else comparison._replace(alone=None), labels, seed)
    order = np.concatenate(folds)
    # A partial label cannot say if a prediction is right. It widens the ranges, since such rows may be the hard ones.
    sample = accuracy.plain_sample(labels.sure_codes[order[random[order]]])
    of_sample = used.predictions.held_out.argmax(1)[random[order]]
    sure = labels.sure[order]
    order = order[sure]
    used = used._replace(predictions=_of_rows(used.predictions, sure))
    truth = labels.codes[order]
    scored = random[order]
    gain = Gain(0.0, 0.0)
    supported = float(n_labeled)
    if alone is not None:
        alone = alone._replace(predictions=_of_rows(alone.predictions, sure))
        outsiders = [ridge(z, order, truth, len(classes)) for z in views]
        if judges:
            outsiders += [_of_rows(each, sure) for each in judges(Folds(folds, comparison.copies.representative))]
        reference = reference_model([alone.predictions, used.predictions, *outsiders], truth)
        gain = gain_of(used.predictions, alone.predictions, reference, truth, scored)
        wrong = np.mean(alone.predictions.held_out.argmax(1)[scored] != truth[scored])
        slope = stopping.room(alone.predictions.pool, alone.halves)
        supported = supported_labels(gain.shown, wrong, slope, n_labeled, n_unlabeled)
    said = used.predictions.held_out.argmax(1)
    right = accuracy.accuracy(sample, of_sample)
    tested, found = recall_of(said, truth, scored, len(classes))
    measured = Performance(
        Accuracy(right.estimate, (right.low, right.high), int(scored.sum())),
        accuracy.baseline(sample),
        np.where(tested, found / np.maximum(tested, 1), 1.0),
    )
    advice = _verdict(used, measured, truth, classes.tolist(), counts)
    if advice.stop and n_unlabeled and gain.verdict == "hurts":
        advice = OUTWEIGHED
    return Evidence(
        gain,
        supported,
        measured.accuracy,
        measured.baseline,
        _by_class(accuracy.precision(sample, of_sample, len(classes)), said[scored], classes),
        _by_class(accuracy.recall(sample, of_sample, len(classes)), truth[scored], classes),
        stopping.stopping(advice, measured.accuracy, used.room, len(truth), n_unlabeled),
        tuple(shortfalls(used.predictions, truth, scored, measured, classes)),
        len(truth),
        used.predictions.pool,
        used.room,
    )


def _of_rows(predictions: Predictions, rows: np.ndarray) -> Predictions:
    return predictions._replace(held_out=predictions.held_out[rows])


def _verdict(
    fit: _Side, measured: Performance, truth: np.ndarray, classes: list[Any], counts: tuple[int, int]
) -> Verdict:
    n_labeled, n_unlabeled = counts
    if not n_unlabeled:
        return stopping.ALL_LABELED
    p = fit.predictions.pool
    tally = np.bincount(truth, minlength=len(classes))
    rare = stopping.rarest(tally, p.sum(0))
    if reason := stopping.shortfall(classes, tally, rare, measured):
        return Verdict(False, reason)
    rate = np.sum(1 / (n_unlabeled + np.arange(1, measured.accuracy.n_rows + 1)))
    unseen = most_unseen(rate, n_unlabeled) / (n_labeled + n_unlabeled)
    measure = "accuracy" if rare is None else f"F1 for {stopping.named(classes[rare])}"
    return stopping.verdict(fit.room if rare is None else stopping.room(p, fit.halves, rare), measure, unseen)


def _by_class(shares: Range, among: np.ndarray, classes: np.ndarray) -> dict[Any, Accuracy]:
    """Of each class that is `among` the rows that the shares are of."""
    sizes = np.bincount(among, minlength=len(classes)).tolist()
    lines = zip(classes.tolist(), np.transpose(shares).tolist(), sizes, strict=True)
    return {name: Accuracy(estimate, (low, high), size) for name, (estimate, low, high), size in lines if size}


def _sides(comparison: Comparison, labels: Likelihoods, seed: int) -> tuple[list[np.ndarray], _Side, _Side | None]:
    """The folds, in the order of the held-out predictions, and the fit with and without unlabeled rows."""
    copies = comparison.copies
    dear = comparison.held_out is None and any(one.prior.program.call.guide for one in comparison.learners)
    folds = folds_of(copies.once(labels.codes), seed, dear)
    order = np.concatenate(folds)
    times = 2 if len(order) < 100 and not dear else 1
    log_p = held_out(comparison.learners, labels, folds, copies) if comparison.held_out is None else comparison.held_out

    labelings = [labels, *halves(labels, copies, times, seed)]

    @cache
    def refits(i: int) -> np.ndarray:
        return refitted([comparison.learners[i]], labelings)[0]

    def side(rule: Rule) -> _Side:
        weights, temperatures, power = rule(log_p, labels[order])
        used = np.flatnonzero(weights)
        blend = Blend(weights[used], temperatures[used], power)
        whole, *rougher = (blend(members) for members in np.stack([refits(i) for i in used], axis=1))
        hidden = stopping.hidden_room(whole, len(order)) if len(used) > 1 else 0.0
        return _Side(Predictions(whole, cross_blended(rule, log_p, labels[order], folds)), rougher, hidden)

    return folds, side(comparison.rule), None if comparison.alone is None else side(comparison.alone)
