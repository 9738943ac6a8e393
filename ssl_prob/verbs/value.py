"""`sp.value`."""

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np

from ssl_prob.auto import AutoFit
from ssl_prob.data.features import take_rows
from ssl_prob.evidence.blend import weigh
from ssl_prob.evidence.gain import paired
from ssl_prob.evidence.refits import Learner, Team, cross_blended, folds_of, halves, held_out, standing_for
from ssl_prob.evidence.stopping import (
    Accuracy,
    Stopping,
    accuracy_of,
    regret,
    stopping,
    supported_labels,
    without_evidence,
)
from ssl_prob.fitted import Fit
from ssl_prob.inference.estimate import is_labeled
from ssl_prob.precision import in_float64
from ssl_prob.verbs.fisher import information_of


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

    def __repr__(self) -> str:
        low, high = (100 * end for end in self.interval)
        error = f" ± {self.equivalent_labels_error:,.0f}" * (self.equivalent_labels_error >= 0.5)
        lines = {
            "verdict": f"{self.verdict}: {100 * self.gain:+.1f} points of accuracy (90%: {low:+.1f} to {high:+.1f})",
            "promise": f"as good as {self.equivalent_labels:,.0f}{error} labels, if the model is right",
            "evidence": f"as good as {self.supported_labels:,.0f} labels",
        }
        if self.accuracy:
            estimate, (low, high), n_rows = self.accuracy
            lines["accuracy"] = f"{estimate:.1%} (90%: {low:.1%} to {high:.1%}), on {n_rows:,} held-out labels"
        lines["labeling"] = f"{self.stopping.recommendation}. {self.stopping.reason}"
        entries = [*lines.items(), *(("note", note) for note in self.notes)]
        wrapped = (textwrap.fill(f"  {name:9} {text}", 110, subsequent_indent=" " * 12) for name, text in entries)
        return "\n".join([f"Value of {self.n_unlabeled:,} unlabeled rows beside {self.n_labeled:,} labeled", *wrapped])


@in_float64
def value(fit: Fit | AutoFit, X: Any, y: Any, *, random_rows: Any = None) -> Value:
    members = fit.members if isinstance(fit, AutoFit) else (fit,)
    n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
    codes = fit._codes(y, n_rows)
    labeled = is_labeled(members[0]._program, codes)
    random = labeled.copy()
    if random_rows is not None:
        random &= np.isin(np.arange(n_rows), take_rows(np.arange(n_rows), random_rows))
    n_l, n_u = int(labeled.sum()), int((~labeled).sum())
    rows = standing_for(labeled)
    X, codes, random = take_rows(X, rows), codes[rows], random[rows]
    pools = [member._pool(X) for member in members]
    last, notes = members[-1], []
    promise, error = float(n_l), 0.0
    if last._program.generative:
        information, options = information_of(last, pools[-1]), {"prior": True}
        options["unlabeled_weight"] = last._settings.unlabeled_weight
        promise = information.equivalent_labels(n_l, n_u, **options)
        error = information.equivalent_labels_error(n_l, n_u, **options)
        if n_l < last._prior_on(pools[-1]).size:
            notes.append("The promise is a large-sample figure, and there are fewer labels than parameters.")
    if fit.classes is None or n_l < 2 or not random.any():
        why = "There is no accuracy to measure yet."
        return Value(promise, error, n_l, "unclear", 0.0, (-1.0, 1.0), None, without_evidence(n_u, why), (), n_l, n_u)
    team = Team(tuple(Learner(m._prior_on(p), p, m._settings) for m, p in zip(members, pools, strict=True)), weigh)
    alone = Team((team.learners[0].weighted(0.0),), weigh)
    folds = folds_of(codes)
    order = np.concatenate(folds)
    truth, scored, found = codes[order], random[order], []
    for side in (team, alone):
        log_p = held_out(side.learners, codes, folds)
        blend = side.rule(log_p, truth)
        whole, *rough = (blend(np.array([f(c) for f in side.learners])) for c in (codes, *halves(codes, 1)))
        found.append((cross_blended(side, log_p, truth, folds)[scored], regret(whole, rough)))
    (p, room), (q, room_alone) = found
    gain, accuracy = paired(p, q, truth[scored]), accuracy_of(p.argmax(1) == truth[scored])
    supported = supported_labels(gain.proven, np.mean(q.argmax(1) != truth[scored]), room_alone, n_l, n_u)
    stop = stopping(accuracy, room, np.bincount(truth, minlength=len(fit.classes)), n_u, gain.verdict == "hurts")
    return Value(
        promise, error, supported, gain.verdict, gain.estimate, gain.interval, accuracy, stop, tuple(notes), n_l, n_u
    )
