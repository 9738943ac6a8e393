"""What `sp.value` returns."""

import math
import textwrap
from dataclasses import dataclass, field
from typing import Any

from ssl_prob.api.value_input import ValueInput
from ssl_prob.display import figure
from ssl_prob.estimation.accuracy import Accuracy
from ssl_prob.estimation.number_evidence import SQUARED_ERROR, LogLoss
from ssl_prob.estimation.numbers import Error
from ssl_prob.estimation.stopping import ALL_LABELED, Stopping, Verdict, stopping


@dataclass(frozen=True, repr=False)
class Value:
    """What the unlabeled rows are worth: the model's promise, and what held-out labels show."""

    equivalent_labels: float  # labels alone that would give the same risk, if the model is right
    equivalent_labels_error: float  # its numerical standard error
    supported_labels: float  # labels alone that would give the gain that was measured
    verdict: str  # "helps", "hurts" or "unclear"
    gain: float  # accuracy as a fraction, the share of the squared error that is taken away, or the fall in log loss
    interval: tuple[float, float]  # of the gain, 90%
    accuracy: Accuracy | None  # None for a regression, or if no labels stand for the rows
    stopping: Stopping
    notes: tuple[str, ...]  # checks that failed, with what to try, and limits of the figures above
    n_labeled: float  # an int, unless the rows' weights are fractions
    n_unlabeled: float
    baseline: float | None = None  # the accuracy of always guessing the commonest class, on the same labels
    precision: dict[Any, Accuracy] = field(default_factory=dict)  # of each class that was predicted for one of them
    recall: dict[Any, Accuracy] = field(default_factory=dict)  # of each class that one of them has
    assumes_random: bool = False  # the figures take the labels for a random sample, though nobody said that they are
    room: float = 0.0  # not public: what unlimited labels would gain
    measure: str = "accuracy"  # of the gain; for a regression, "squared error" or "log loss"
    error: Error | None = None  # of a regression: the root mean squared error, beside that of guessing the mean
    log_loss: LogLoss | None = None  # in its place, if y is censored or has no mean

    def __repr__(self) -> str:
        low, high = self.interval
        error = f" ± {self.equivalent_labels_error:,.0f}" if self.equivalent_labels_error >= 0.5 else ""
        verdict = f"probably {self.verdict}" if self.verdict != "unclear" and low <= 0 <= high else self.verdict
        lines = {
            "verdict": f"{verdict}: {self._gained()}",
            "promise": f"as good as {self.equivalent_labels:,.0f}{error} labels, if the model is right",
            "evidence": f"as good as {self.supported_labels:,.0f} labels",
        }
        if self.interval == (-1, 1):
            lines = {"verdict": "unclear: it could not be measured", "promise": lines["promise"]}
        if self.accuracy:
            estimate, (low, high), n_rows = self.accuracy
            lines["accuracy"] = f"{estimate:.1%} (90%: {low:.1%} to {high:.1%}), on {n_rows:,} held-out labels"
            lines["baseline"] = f"{self.baseline:.1%}, by always guessing the commonest class"
        if self.error:
            estimate, (low, high), n_rows, baseline = self.error
            lines["error"] = f"{figure(estimate)} (90%: {figure(low)} to {figure(high)}), on {n_rows:,} held-out labels"
            lines["baseline"] = f"{figure(baseline)}, by always guessing the mean"
        if self.log_loss:
            estimate, (low, high), n_rows = self.log_loss
            lines["log loss"] = f"{estimate:,.3f} (90%: {low:,.3f} to {high:,.3f}), on {n_rows:,} held-out labels"
        if self.assumes_random:
            label = "class" if self.measure == "accuracy" else "label"
            lines["assumes"] = f"that the labeled rows are a random sample, and were not picked by their {label}"
        lines["labeling"] = f"{self.stopping.recommendation}. {self.stopping.reason}"
        entries = [*lines.items(), *(("note", note) for note in self.notes)]
        wrapped = (textwrap.fill(f"  {name:9} {text}", 110, subsequent_indent=" " * 12) for name, text in entries)
        return "\n".join([f"Value of {self.n_unlabeled:,} unlabeled rows beside {self.n_labeled:,} labeled", *wrapped])

    def _gained(self) -> str:
        low, high = self.interval
        if self.measure == "accuracy":
            return f"{100 * self.gain:+.1f} points of accuracy (90%: {100 * low:+.1f} to {100 * high:+.1f})"
        if low == high == 0:
            return "they change no prediction"
        if self.measure == SQUARED_ERROR:
            return f"they change the squared error by {-self.gain:+.1%} (90%: {-high:+.1%} to {-low:+.1%})"
        return f"they change the log loss by {-self.gain:+.3f} (90%: {-high:+.3f} to {-low:+.3f})"


def unmeasured(case: ValueInput, why: str, measure: str = "accuracy") -> Value:
    advice = Verdict(False, why) if case.n_u else ALL_LABELED
    return Value(
        equivalent_labels=float(case.n_l),
        equivalent_labels_error=0.0,
        supported_labels=float(case.n_l),
        verdict="unclear",
        gain=0.0,
        interval=(-1.0, 1.0),
        accuracy=None,
        stopping=stopping(advice, None, 0.0, math.ceil(case.n_l), math.ceil(case.n_u)),
        notes=(why,),
        n_labeled=case.n_l,
        n_unlabeled=case.n_u,
        measure=measure,
    )
