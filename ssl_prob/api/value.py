"""`sp.value`."""

import textwrap
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from ssl_prob.api import value_notes
from ssl_prob.api.promise import promise_of
from ssl_prob.api.value_input import ValueInput, value_input
from ssl_prob.ensemble import AutoFit
from ssl_prob.ensemble.members import smooth_and_graph
from ssl_prob.errors import note
from ssl_prob.features.encoder import Features, Matrix
from ssl_prob.features.views import learn_views
from ssl_prob.inference.fitted import Fit
from ssl_prob.program.rows import UNLABELED
from ssl_prob.runtime.precision import in_float64
from ssl_prob.runtime.threads import together
from ssl_prob.validation.baseline import baseline_of, shortfalls
from ssl_prob.validation.blend import Blend, Rule
from ssl_prob.validation.gain import Gain, Predictions, gain_of, reference_model, ridge
from ssl_prob.validation.refits import Comparison, cross_blended, folds_of, halves, held_out
from ssl_prob.validation.stopping import (
    Accuracy,
    Stopping,
    accuracy_of,
    regret,
    stopping,
    supported_labels,
    without_evidence,
)

SIDE_BY_SIDE = 2**19  # numbers; with more, either half of the work fills the cores, and their memory would add up


@dataclass(frozen=True, repr=False)
class Value:
    """What the unlabeled rows are worth: the model's promise, and what held-out labels show."""

    equivalent_labels: float  # labels alone that would give the same risk, if the model is right
    equivalent_labels_error: float  # its numerical standard error
    supported_labels: float  # labels alone that would give the accuracy that was measured
    verdict: str  # "helps", "hurts" or "unclear"
    gain: float  # in accuracy, as a fraction
    interval: tuple[float, float]  # of the gain, 90%
    accuracy: Accuracy | None  # None for a regression, or with no random label
    stopping: Stopping
    notes: tuple[str, ...]  # checks that failed, with what to try, and limits of the figures above
    n_labeled: int
    n_unlabeled: int
    baseline: float | None = None  # the accuracy of always guessing the commonest class, on the same labels

    def __repr__(self) -> str:
        low, high = (100 * end for end in self.interval)
        error = f" ± {self.equivalent_labels_error:,.0f}" * (self.equivalent_labels_error >= 0.5)
        verdict = "probably " * (self.verdict != "unclear" and low <= 0 <= high) + self.verdict
        lines = {
            "verdict": f"{verdict}: {100 * self.gain:+.1f} points of accuracy (90%: {low:+.1f} to {high:+.1f})",
            "promise": f"as good as {self.equivalent_labels:,.0f}{error} labels, if the model is right",
            "evidence": f"as good as {self.supported_labels:,.0f} labels",
        }
        if self.accuracy:
            estimate, (low, high), n_rows = self.accuracy
            lines["accuracy"] = f"{estimate:.1%} (90%: {low:.1%} to {high:.1%}), on {n_rows:,} held-out labels"
            lines["baseline"] = f"{self.baseline:.1%}, by always guessing the commonest class"
        lines["labeling"] = f"{self.stopping.recommendation}. {self.stopping.reason}"
        entries = [*lines.items(), *(("note", note) for note in self.notes)]
        wrapped = (textwrap.fill(f"  {name:9} {text}", 110, subsequent_indent=" " * 12) for name, text in entries)
        return "\n".join([f"Value of {self.n_unlabeled:,} unlabeled rows beside {self.n_labeled:,} labeled", *wrapped])


@in_float64
def value(fit: Fit | AutoFit, X: Any, y: Any, *, random_rows: Any = None) -> Value:
    """What the unlabeled rows of `X` are worth to `fit`, how accurate it is, and whether to label more.

    Args:
        X, y: the rows and labels that `fit` was fitted on.
        random_rows: the labeled rows that were drawn at random, as positions in X or a mask; by default, all.
            Every label is used for fitting, but only these are scored.
    """
    case = value_input(fit, X, y, random_rows)
    jobs: list[Any] = [partial(promise_of, case), partial(_evidence, case)]
    (promise, error, caveats), found = together(jobs) if case.x.size <= SIDE_BY_SIDE else [job() for job in jobs]
    return replace(found, equivalent_labels=promise, equivalent_labels_error=error, notes=(*found.notes, *caveats))


@in_float64
def evidence(fit: Fit | AutoFit, X: Any, y: Any, random_rows: Any = None) -> Value:
    """All of `value` but the promise."""
    return _evidence(value_input(fit, X, y, random_rows))


def _evidence(case: ValueInput) -> Value:
    fit, rows, x, codes, random, n_l, n_u, seed, comparison = case
    if comparison is None or not random.any():
        return _unmeasured(case)
    distinct = comparison.copies.once(codes)
    if np.sum(distinct != UNLABELED) < 2:
        return _unmeasured(case)
    random = np.isin(np.arange(len(codes)), comparison.copies.representative[random])
    order, used, alone = _sides(comparison if n_u else comparison._replace(alone=None), codes, seed)
    truth, scored, n_classes = codes[order], random[order], len(fit.classes)
    numbers = _numbers(x, fit.encoder)
    if isinstance(fit, AutoFit):
        smooth, graph = smooth_and_graph([learner.pool.x for learner in comparison.learners])
    else:
        views = learn_views(numbers, n_classes, seed, words=getattr(fit.encoder, "kind", "") == "text")
        smooth, graph = views.smooth.z, views.graph.z
    gain, supported = Gain(0.0, 0.0), float(n_l)
    if alone is not None:
        outsiders = [ridge(z, order, truth, n_classes) for z in (smooth, graph)]
        reference = reference_model([alone.predictions, used.predictions, *outsiders], truth)
        gain = gain_of(used.predictions, alone.predictions, reference, truth, scored)
        wrong = np.mean(alone.predictions.held_out.argmax(1)[scored] != truth[scored])
        supported = supported_labels(gain.shown, wrong, alone.room, n_l, n_u)
    accuracy = accuracy_of(used.predictions.held_out.argmax(1)[scored] == truth[scored])
    faults = tuple(shortfalls(used.predictions, truth, scored, accuracy, fit.classes))
    counts = np.bincount(truth, minlength=n_classes)
    return replace(
        _unmeasured(case),
        supported_labels=supported,
        verdict=gain.verdict,
        gain=gain.estimate,
        interval=gain.interval,
        accuracy=accuracy,
        baseline=baseline_of(truth[scored]),
        stopping=stopping(accuracy, used.room, counts, n_u, gain.verdict == "hurts", bool(faults)),
        notes=(
            *faults,
            *value_notes.on_the_copies(n_l, len(truth)),
            *value_notes.on_the_model(fit, comparison.learners[0], distinct, n_u, gain.verdict),
            *value_notes.on_the_rows(numbers, smooth, codes, random, rows),
        ),
    )


def _unmeasured(case: ValueInput) -> Value:
    n_l, n_u, interval = case.n_l, case.n_u, (-1.0, 1.0)
    why = remark = "No accuracy can be measured on so few labels."
    if case.comparison is None:
        why, remark = "A regression has no accuracy.", "A regression learns nothing from unlabeled rows."
        interval = (0.0, 0.0)
    elif n_l >= 2 and not case.random.any():
        finding = "No label was drawn at random, so none can measure the accuracy."
        why = remark = note("too few random", finding, "Label some rows at random.")
    return Value(
        1.0 * n_l, 0.0, 1.0 * n_l, "unclear", 0.0, interval, None, without_evidence(n_u, why), (remark,), n_l, n_u
    )


class _Side(NamedTuple):
    predictions: Predictions
    room: float  # the accuracy that unlimited labels would add


def _sides(comparison: Comparison, codes: np.ndarray, seed: int) -> tuple[np.ndarray, _Side, _Side | None]:
    """The scored rows in the order of their held-out predictions, and the fit with and without unlabeled rows."""
    copies = comparison.copies
    folds = folds_of(copies.once(codes), seed)
    order = np.concatenate(folds)
    times = 2 if len(order) < 100 else 1
    log_p = held_out(comparison.learners, codes, folds, copies) if comparison.held_out is None else comparison.held_out

    @cache
    def refits(i: int) -> np.ndarray:
        learn = comparison.learners[i].refit
        return np.array(together(partial(learn, labels) for labels in (codes, *halves(codes, copies, times, seed))))

    def side(rule: Rule) -> _Side:
        weights, temperatures = rule(log_p, codes[order])
        used = np.flatnonzero(weights)
        blend = Blend(weights[used], temperatures[used])
        whole, *rougher = (blend(members) for members in np.stack([refits(i) for i in used], axis=1))
        return _Side(Predictions(whole, cross_blended(rule, log_p, codes[order], folds)), regret(whole, rougher))

    return order, side(comparison.rule), None if comparison.alone is None else side(comparison.alone)


def _numbers(x: Any, features: Features) -> Matrix:
    """A program may take gaps and category codes, but distances need neither."""
    if issparse(x):
        return x
    x, levels = np.ma.masked_invalid(np.asarray(x, float)), np.array(features.levels)
    indicators = [x[:, [j]].filled(-1) == np.arange(min(levels[j], 100)) for j in np.flatnonzero(levels)]
    x = x[:, levels == 0]
    return np.hstack([np.where(np.ma.getmaskarray(x), x.mean(0).filled(0.0), x.data), *indicators])
