"""`sp.value`."""

import math
import textwrap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.linalg import LinAlgError
from numpy.typing import ArrayLike

from ssl_prob.api import missing, value_notes
from ssl_prob.api.fisher import information_of, tempering
from ssl_prob.api.missing import AS_PROMISE
from ssl_prob.api.value_input import ValueInput, value_input
from ssl_prob.api.value_numbers import number_value
from ssl_prob.api.value_result import Value, unmeasured
from ssl_prob.ensemble.members import judges
from ssl_prob.ensemble.tags import TagsFit, for_each, with_their_tags
from ssl_prob.errors import note
from ssl_prob.estimation.accuracy import Accuracy
from ssl_prob.estimation.checks import LEVEL, PICKED, looks_drawn
from ssl_prob.estimation.evidence import evidence_of
from ssl_prob.features.matrix import Positions, Rows
from ssl_prob.features.transforms import as_coordinates
from ssl_prob.features.views import Transformed, learn_views
from ssl_prob.inference.protocol import Fitted
from ssl_prob.information.summary import WIDE, of_the_bound
from ssl_prob.labels.evidence import UNLABELED
from ssl_prob.labels.reading import Targets
from ssl_prob.runtime.precision import in_float64
from ssl_prob.runtime.reuse import Reusable
from ssl_prob.runtime.threads import together

SIDE_BY_SIDE = 2**19  # numbers; with more, either half of the work fills the cores, and their memory would add up
DRAWS = 2048  # for the promise
NO_PROMISE = "A blend with guesses makes no promise. The gain is that of the guesses and the unlabeled rows."


@dataclass(frozen=True, eq=False, repr=False)
class TagsValue(Mapping[Any, Value]):
    """The `Value` of each tag, by its name."""

    by_tag: dict[Any, Value]
    precision: pd.DataFrame  # by tag: estimate, low and high, on held-out random labels; NaN if there are none
    recall: pd.DataFrame

    def __getitem__(self, tag: Any) -> Value:
        return self.by_tag[tag]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.by_tag)

    def __len__(self) -> int:
        return len(self.by_tag)

    @property
    def verdict(self) -> str:
        """That of the tags, if those with a clear one agree."""
        clear = {value.verdict for value in self.values()} - {"unclear"}
        return clear.pop() if len(clear) == 1 else "unclear"

    @property
    def n_labeled(self) -> float:
        """Of the tag that has most."""
        return max(value.n_labeled for value in self.values())

    @property
    def n_unlabeled(self) -> float:
        return min(value.n_unlabeled for value in self.values())

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"The value of tags has no {name!r}. Each tag has a value of its own: value[tag].")

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(with_their_tags({tag: value.notes for tag, value in self.items()}))

    def __repr__(self) -> str:
        table = pd.DataFrame(
            {
                "precision": spelled(self.precision),
                "recall": spelled(self.recall),
                "unlabeled rows": [f"{value.verdict} ({100 * value.gain:+.1f})" for value in self.values()],
                "promise": [f"{value.equivalent_labels:,.0f}" for value in self.values()],
                "labeling": [value.stopping.recommendation for value in self.values()],
            }
        )
        head = "Value for each tag, with 90% ranges, the gain in points of accuracy, and the promise in labels"
        notes = (textwrap.fill(f"note  {text}", 110, subsequent_indent=" " * 6) for text in self.notes)
        return "\n".join([head, table.to_string(index_names=False), *notes])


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

    For a regression the gain is in squared error, or in log loss if y is censored or has no mean.
    For a fit of tags it maps each tag to its value, and has frames of their `precision` and `recall`.

    Args:
        X, y: the rows and labels that `fit` was fitted on.
        random_rows: the labeled rows that were drawn at random, as positions in X or a mask. Every label is used for
            fitting, but only these are scored. By default all are, unless they plainly differ from the other rows:
            there is then no accuracy and no verdict.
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
        shared = Reusable(X)
        return tags_value(for_each(fit.by_tag, lambda tag, own: of_tag(own, shared, columns[tag])))
    return value_in(value_input(fit, X, y, random_rows, sample_weight))


@in_float64
def value_in(case: ValueInput) -> Value:
    jobs: list[Callable[[], Any]] = [partial(_promise, case), partial(_evidence, case)]
    small = case.x.value.size <= SIDE_BY_SIDE
    (promise, error, caveats), found = together(jobs, "Valuing the rows") if small else [job() for job in jobs]
    return replace(found, equivalent_labels=promise, equivalent_labels_error=error, notes=(*found.notes, *caveats))


@in_float64
def evidence(fit: Fitted, X: Rows, y: Targets, random_rows: Positions | None = None) -> Value:
    """All of `value` but the promise."""
    return _evidence(value_input(fit, X, y, random_rows))


def _evidence(case: ValueInput) -> Value:
    fit, rows, x, labels, random, n_l, n_u, comparison, frequency, assumed, *_ = case
    seed = fit.seed
    if comparison is None:
        return number_value(case)
    if fit.models_missing_labels:
        return unmeasured(case, missing.NO_ACCURACY)
    of_one_of = " A OneOf cannot say if a prediction is right." if labels.partial.any() else ""
    distinct = comparison.copies.once(labels.sure_codes)
    if np.sum(distinct != UNLABELED) < 2:
        return unmeasured(case, "No accuracy can be measured on so few labels." + of_one_of)
    random = np.isin(np.arange(len(labels)), comparison.copies.representative[random])
    if not np.any(random & labels.sure):
        finding = "No label was drawn at random, so none can measure the accuracy."
        return unmeasured(case, note("too few random", finding, "Label some rows at random." + of_one_of))
    numbers = as_coordinates(x.value, fit.features.levels)
    views = [Transformed(z).spread().z for z in comparison.views]
    others = None
    if not views:
        learned = x.replaced_by(numbers).result(learn_views, len(fit.classes), seed, fit.features.kind == "text")
        views = [learned.smooth.z, learned.graph.z]
        others = partial(judges, learned, labels, len(fit.classes), seed)
    found = evidence_of(comparison, labels, random, views, fit.classes, (math.ceil(n_l), math.ceil(n_u)), seed, others)
    chance = 1.0
    if n_u and not case.drawn:
        chance = looks_drawn(numbers, views[0], found.p, np.flatnonzero(random), np.random.default_rng(0))
    picked = chance <= (PICKED if assumed else LEVEL)  # it takes more to overrule the user
    verdict = "unclear" if picked else found.gain.verdict
    notes = (
        *value_notes.on_the_copies(int(labels.sure.sum()), found.n_distinct),
        *value_notes.on_partial_labels(int(labels.partial.sum()), int(np.sum(labels.partial & random))),
        *value_notes.on_the_weights(frequency),
        *value_notes.on_the_model(fit, comparison.learners[0], distinct, math.ceil(n_u), verdict),
        *value_notes.on_the_rows(numbers, labels.sure_codes, rows),
    )
    if picked:
        withheld = unmeasured(case, value_notes.on_picked_labels(chance))
        return replace(withheld, notes=(*withheld.notes, *notes))
    return replace(
        unmeasured(case, ""),
        supported_labels=found.supported_labels,
        verdict=verdict,
        gain=found.gain.estimate,
        interval=found.gain.interval,
        accuracy=found.accuracy,
        baseline=found.baseline,
        precision=found.precision,
        recall=found.recall,
        stopping=found.stopping,
        notes=(*found.shortfalls, *notes),
        assumes_random=assumed and bool(n_u),
        room=found.room,
    )


def _promise(case: ValueInput) -> tuple[float, float, list[str]]:
    """Equivalent labels, their error, and the limits of that figure. For "auto", its first generative member's."""
    fit, comparison, n_l, n_u = case.fit, case.comparison, case.n_l, case.n_u
    members = [part.fit for part in fit.parts]
    i = next((i for i, member in enumerate(members) if member.program.uses_unlabeled), None)
    if i is None or not (n_u and members[i].unlabeled_weight and members[i].params):
        return float(n_l), 0.0, []
    has_guesses = bool(getattr(fit, "guesses", ()))
    if has_guesses and isinstance(fit.specification, str):  # one member's, without them, would say nothing of the fit
        return float(n_l), 0.0, [note("promise", NO_PROMISE)]
    name = fit.parts[i].name
    member = members[i]
    learner = (
        comparison.learners[i]
        if comparison
        else member.learner(fit.pools(case.encoded)[i].with_frequency(case.frequency))
    )
    caveats = []
    if has_guesses:
        caveats.append("The promise leaves the guesses out; the gain is that of the guesses and the unlabeled rows.")
    if isinstance(fit.specification, str):
        n_u = min(n_u, member.n_unlabeled)
        caveats.append(f"The promise is that of the member {name!r}; the evidence is about the whole blend.")
    size = learner.prior.size
    if n_l < size:
        caveats.append(
            f"The promise is a large-sample figure, and {n_l:,.0f} labels are few for {size:,} parameters. "
            "Read it as a best case, and go by the evidence."
        )
    if member.models_missing_labels:
        caveats.append(AS_PROMISE)
    if caveat := tempering(member.program):
        return float(n_l), float(n_u), [note("promise", f"{caveat} The promise counts only the labels.")]
    caveats += of_the_bound(learner.prior)
    # The promise is rough at best, so a few draws will do where an exact sum is out of reach.
    information = information_of(member, learner.pool, max(DRAWS, 6 * size) if 40 < size <= WIDE else None, rough=True)
    options: dict[str, Any] = {"unlabeled_weight": member.unlabeled_weight, "prior": True}
    try:
        promise = information.equivalent_labels(n_l, n_u, **options)
        error = information.equivalent_labels_error(n_l, n_u, **options)
    except LinAlgError:  # the evidence does not need it
        unknown = "The promise is unknown, as the information could not be inverted. Only the labels are counted."
        return float(n_l), float(n_u), [note("promise", unknown)]
    notes: list[str] = [note("promise", caveat) for caveat in caveats]
    if error > promise / 2:
        notes.append("The promise could not be computed closely for this model: its numerical error is as large.")
    return promise, error, notes


def tags_value(values: dict[Any, Value]) -> TagsValue:
    def frame(figure: str) -> pd.DataFrame:
        own: list[Accuracy | None] = [getattr(value, figure).get(1) for value in values.values()]
        rows = [(each.estimate, *each.interval) if each else (np.nan, 0.0, 1.0) for each in own]
        return pd.DataFrame(rows, pd.Index(list(values), name="tag"), ["estimate", "low", "high"])

    return TagsValue(values, frame("precision"), frame("recall"))


def spelled(shares: pd.DataFrame) -> pd.Series:
    cells = ["unknown" if np.isnan(v) else f"{v:.0%} ({low:.0%} to {high:.0%})" for v, low, high in shares.to_numpy()]
    return pd.Series(cells, shares.index)
