"""`sp.value`."""

import functools
import textwrap
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from ssl_prob.auto import AutoFit
from ssl_prob.auto.search import contest_of
from ssl_prob.auto.views import learn_views
from ssl_prob.data.features import Features, Matrix, row_mask
from ssl_prob.errors import note
from ssl_prob.evidence.blend import Blend, Rule
from ssl_prob.evidence.gain import Gain, Opinion, gain_of, refereed, ridge
from ssl_prob.evidence.refits import Contest, cross_blended, folds_of, halves, held_out, standing_for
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
from ssl_prob.information.summary import WIDE
from ssl_prob.precision import in_float64
from ssl_prob.program.rows import UNLABELED
from ssl_prob.verbs import remarks
from ssl_prob.verbs.fisher import information_of

DRAWS = 2048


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
    """What the unlabeled rows of `X` are worth to `fit`, how accurate it is, and whether to label more.

    Args:
        X, y: the rows and labels that `fit` was fitted on.
        random_rows: the labeled rows that were drawn at random, as positions in X or a mask; by default, all.
            Every label is used for fitting, but only these are scored.
    """
    found, contest = evidence(fit, X, y, random_rows)
    if contest is None:
        return found
    promise, error, caveats = _promise(fit, contest, found.n_labeled, found.n_unlabeled)
    return replace(found, equivalent_labels=promise, equivalent_labels_error=error, notes=(*found.notes, *caveats))


@in_float64
def evidence(fit: Fit | AutoFit, X: Any, y: Any, random_rows: Any = None) -> tuple[Value, Contest | None]:
    """All of `value` but the promise, and the learners that it was measured on."""
    if not isinstance(fit, Fit | AutoFit):
        remedy = " Pass the estimator's fit_." * hasattr(fit, "fit_")
        raise TypeError(f"fit must be what sp.fit returned, not {type(fit).__name__}.{remedy}")
    first, x = fit.members[0] if isinstance(fit, AutoFit) else fit, fit._features(X)
    codes = fit._codes(y, x.shape[0])
    labeled = is_labeled(first._program, codes)
    random = labeled & row_mask("random_rows", random_rows, len(codes))
    n_l, n_u = int(labeled.sum()), int((~labeled).sum())
    why = "A regression has no accuracy." if fit.classes is None else "No accuracy can be measured on so few labels."
    if n_l >= 2 and not random.any():
        finding = "No label was drawn at random, so none can measure the accuracy."
        why = note("too few random", finding, "Label some rows at random.")
    unknown = Value(
        1.0 * n_l, 0.0, 1.0 * n_l, "unclear", 0.0, (-1.0, 1.0), None, without_evidence(n_u, why), (why,), n_l, n_u
    )
    if fit.classes is None:
        return replace(unknown, interval=(0.0, 0.0), notes=("A regression learns nothing from unlabeled rows.",)), None
    if not len(codes):
        raise ValueError("X has no rows. Pass the rows that the model was fitted on.")

    seed = first._settings.seed
    rows = standing_for(labeled, seed)
    x, codes, random = x[rows], codes[rows], random[rows]
    contest = contest_of(fit, x, codes, np.flatnonzero(labeled[rows] & ~random), max(n_u, 1) / max(len(rows) - n_l, 1))
    if n_l < 2 or not random.any():
        return unknown, contest

    order, used, alone = _sides(contest if n_u else contest._replace(alone=None), codes, seed)
    truth, scored, n_classes = codes[order], random[order], len(fit.classes)
    numbers = _numbers(x, fit._features)
    views = learn_views(numbers, n_classes, seed, words=getattr(fit._features, "kind", "") == "text")
    gain, supported = Gain(0.0, 0.0), float(n_l)
    if alone is not None:
        outsiders = [ridge(view.z, order, truth, n_classes) for view in (views.smooth, views.graph)]
        referee = refereed([alone.opinion, used.opinion, *outsiders], truth)
        gain = gain_of(used.opinion, alone.opinion, referee, truth, scored)
        wrong = np.mean(alone.opinion.held_out.argmax(1)[scored] != truth[scored])
        supported = supported_labels(gain.shown, wrong, alone.room, n_l, n_u)
    accuracy = accuracy_of(used.opinion.held_out.argmax(1)[scored] == truth[scored])
    return replace(
        unknown,
        supported_labels=supported,
        verdict=gain.verdict,
        gain=gain.estimate,
        interval=gain.interval,
        accuracy=accuracy,
        stopping=stopping(accuracy, used.room, np.bincount(truth, minlength=n_classes), n_u, gain.verdict == "hurts"),
        notes=(
            *remarks.on_the_model(fit, contest.learners[0], codes, gain.verdict),
            *remarks.on_the_rows(numbers, views.smooth.z, codes, random, rows),
        ),
    ), contest


class _Side(NamedTuple):
    opinion: Opinion
    room: float  # the accuracy that unlimited labels would add


def _sides(contest: Contest, codes: np.ndarray, seed: int) -> tuple[np.ndarray, _Side, _Side | None]:
    """The labeled rows in the order of their held-out predictions, and the fit with and without unlabeled rows."""
    folds = folds_of(codes, seed)
    order, times = np.concatenate(folds), 2 if np.sum(codes != UNLABELED) < 100 else 1
    log_p = held_out(contest.learners, codes, folds) if contest.held_out is None else contest.held_out

    @functools.cache
    def refits(i: int) -> np.ndarray:
        return np.array([contest.learners[i](labels) for labels in (codes, *halves(codes, times, seed))])

    def side(rule: Rule) -> _Side:
        weights, temperatures = rule(log_p, codes[order])
        used = np.flatnonzero(weights)
        blend = Blend(weights[used], temperatures[used])
        whole, *rougher = (blend(members) for members in np.stack([refits(i) for i in used], axis=1))
        return _Side(Opinion(whole, cross_blended(rule, log_p, codes[order], folds)), regret(whole, rougher))

    return order, side(contest.rule), None if contest.alone is None else side(contest.alone)


def _promise(fit: Fit | AutoFit, contest: Contest, n_l: int, n_u: int) -> tuple[float, float, list[str]]:
    """Equivalent labels, their error, and the limits of that figure. For "auto", its first generative member's."""
    members = fit.members if isinstance(fit, AutoFit) else (fit,)
    i = next((i for i, member in enumerate(members) if member.kind == "generative"), None)
    if i is None or not n_u * members[i].unlabeled_weight:
        return float(n_l), 0.0, []
    member, caveats = members[i], []
    if isinstance(fit, AutoFit):
        n_u = min(n_u, member.n_unlabeled)
        caveats.append(f"The promise is that of the member {fit.names[i]!r}; the evidence is about the whole blend.")
    if n_l < (size := contest.learners[i].prior.size):
        caveats.append(
            f"The promise is a large-sample figure, and {n_l:,} labels are few for {size:,} parameters. "
            "Read it as a best case, and go by the evidence."
        )
    # The promise is rough at best, so a few draws will do where an exact sum is out of reach.
    information = information_of(member, contest.learners[i].pool, max(DRAWS, 6 * size) if 40 < size <= WIDE else None)
    options: dict[str, Any] = {"unlabeled_weight": member.unlabeled_weight, "prior": True}
    promise = information.equivalent_labels(n_l, n_u, **options)
    error = information.equivalent_labels_error(n_l, n_u, **options)
    notes: list[str] = [note("promise", caveat) for caveat in caveats]
    if error > promise / 2:
        notes.append("The promise could not be computed closely for this model: its numerical error is as large.")
    return promise, error, notes


def _numbers(x: Any, features: Features) -> Matrix:
    """A program may take gaps and category codes, but distances need neither."""
    if issparse(x):
        return x
    x, levels = np.ma.masked_invalid(np.asarray(x, float)), np.array(features.levels)
    indicators = [x[:, [j]].filled(-1) == np.arange(min(levels[j], 100)) for j in np.flatnonzero(levels)]
    x = x[:, levels == 0]
    return np.hstack([np.where(np.ma.getmaskarray(x), x.mean(0).filled(0.0), x.data), *indicators])
