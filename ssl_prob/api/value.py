"""`sp.value`."""

import math
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ssl_prob.api import missing, value_notes
from ssl_prob.api.promise import promise_of
from ssl_prob.api.tags import tags_value
from ssl_prob.api.value_input import ValueInput, value_input
from ssl_prob.ensemble.judges import judges
from ssl_prob.ensemble.tags import TagsFit, for_each
from ssl_prob.errors import note
from ssl_prob.features.distances import as_coordinates
from ssl_prob.features.encoder import Positions, Rows
from ssl_prob.features.labels import Targets
from ssl_prob.features.views import learn_views
from ssl_prob.inference.protocol import Fitted
from ssl_prob.program.rows import UNLABELED
from ssl_prob.runtime.precision import in_float64
from ssl_prob.runtime.threads import together
from ssl_prob.validation.evidence import evidence_of
from ssl_prob.validation.stopping import Accuracy, Stopping, without_evidence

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
    n_labeled: float  # an int, unless the rows' weights are fractions
    n_unlabeled: float
    baseline: float | None = None  # the accuracy of always guessing the commonest class, on the same labels
    precision: dict[Any, Accuracy] = field(default_factory=dict)  # of each class that was predicted for one of them
    recall: dict[Any, Accuracy] = field(default_factory=dict)  # of each class that one of them has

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
def value(
    fit: Fitted | TagsFit,
    X: Rows,
    y: Targets,
    *,
    random_rows: Positions | None = None,
    sample_weight: ArrayLike | None = None,
) -> Any:
    """What the unlabeled rows of `X` are worth to `fit`, how accurate it is, and whether to label more.

    For a fit of tags it maps each tag to its value, and has frames of their `precision` and `recall`.

    Args:
        X, y: the rows and labels that `fit` was fitted on.
        random_rows: the labeled rows that were drawn at random, as positions in X or a mask; by default, all.
            Every label is used for fitting, but only these are scored.
        sample_weight: as in `sp.fit`. A weighted fit needs it.

    Example:
        >>> import ssl_prob as sp
        >>> from sklearn.datasets import load_iris
        >>> X, species = load_iris(return_X_y=True)
        >>> y = [name if i % 5 == 0 else None for i, name in enumerate(species)]
        >>> value = sp.value(sp.fit(sp.models.gaussian("tied"), X, y), X, y)
        >>> value.n_unlabeled, bool(value.equivalent_labels > value.n_labeled)
        (120, True)
    """
    if isinstance(fit, TagsFit):
        columns, of_tag = fit.columns(X, y), partial(value, random_rows=random_rows, sample_weight=sample_weight)
        return tags_value(for_each(fit.by_tag, lambda tag, own: of_tag(own, X, columns[tag])))
    case = value_input(fit, X, y, random_rows, sample_weight)
    jobs: list[Callable[[], Any]] = [partial(promise_of, case), partial(_evidence, case)]
    small = case.x.size <= SIDE_BY_SIDE
    (promise, error, caveats), found = together(jobs, "Valuing the rows") if small else [job() for job in jobs]
    return replace(found, equivalent_labels=promise, equivalent_labels_error=error, notes=(*found.notes, *caveats))


@in_float64
def evidence(fit: Fitted, X: Rows, y: Targets, random_rows: Positions | None = None) -> Value:
    """All of `value` but the promise."""
    return _evidence(value_input(fit, X, y, random_rows))


def _evidence(case: ValueInput) -> Value:
    fit, rows, x, codes, random, n_l, n_u, seed, comparison, frequency = case
    if comparison is None or not random.any() or fit.parts[0].fit.program.indicator:
        return _unmeasured(case)
    distinct = comparison.copies.once(codes)
    if np.sum(distinct != UNLABELED) < 2:
        return _unmeasured(case)
    random = np.isin(np.arange(len(codes)), comparison.copies.representative[random])
    numbers = as_coordinates(x, fit.encoder.levels)
    views, others, counts = comparison.views, None, (math.ceil(n_l), math.ceil(n_u))
    if not views:
        learned = learn_views(numbers, len(fit.classes), seed, words=fit.encoder.kind == "text")
        views, others = (learned.smooth.z, learned.graph.z), partial(judges, learned, codes, len(fit.classes), seed)
    found = evidence_of(comparison, codes, random, views, fit.classes, counts, seed, others)
    return replace(
        _unmeasured(case),
        supported_labels=found.supported_labels,
        verdict=found.gain.verdict,
        gain=found.gain.estimate,
        interval=found.gain.interval,
        accuracy=found.accuracy,
        baseline=found.baseline,
        precision=found.precision,
        recall=found.recall,
        stopping=found.stopping,
        notes=(
            *found.shortfalls,
            *value_notes.on_the_copies(int(np.sum(codes != UNLABELED)), found.n_distinct),
            *value_notes.on_the_weights(frequency),
            *value_notes.on_the_model(fit, comparison.learners[0], distinct, math.ceil(n_u), found.gain.verdict),
            *value_notes.on_the_rows(numbers, views[0], codes, random, rows),
        ),
    )


def _unmeasured(case: ValueInput) -> Value:
    n_l, n_u, interval = case.n_l, case.n_u, (-1.0, 1.0)
    why = remark = "No accuracy can be measured on so few labels."
    if case.comparison is None:
        why, remark = "A regression has no accuracy.", "A regression learns nothing from unlabeled rows."
        interval = (0.0, 0.0)
    elif case.fit.parts[0].fit.program.indicator:
        why = remark = missing.NO_ACCURACY
    elif n_l >= 2 and not case.random.any():
        finding = "No label was drawn at random, so none can measure the accuracy."
        why = remark = note("too few random", finding, "Label some rows at random.")
    return Value(
        1.0 * n_l,
        0.0,
        1.0 * n_l,
        "unclear",
        0.0,
        interval,
        None,
        without_evidence(math.ceil(n_u), why),
        (remark,),
        n_l,
        n_u,
    )
