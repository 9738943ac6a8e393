"""A fit that also reads columns of guesses."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ssl_prob.arguments import confidence
from ssl_prob.display import MOST_ROWS, Displayed, Table
from ssl_prob.ensemble.fitted import digest
from ssl_prob.ensemble.tags import TagsFit
from ssl_prob.errors import note, warn
from ssl_prob.estimation.accuracy import Accuracy
from ssl_prob.estimation.copies import copies_of
from ssl_prob.estimation.refits import stand_ins
from ssl_prob.features.cells import listed
from ssl_prob.features.matrix import FeatureMap, Features, Rows, count_rows, is_dict
from ssl_prob.inference.calibration import Calibration, corrected, decided
from ssl_prob.inference.disclosure import require_no_lone_class
from ssl_prob.inference.fitted import Fit, name_of
from ssl_prob.inference.protocol import Encoded, Fitted, Part, Recipe
from ssl_prob.inference.sandwich import Sandwich
from ssl_prob.inference.summary import covariance_of, summary_of
from ssl_prob.information.quantities import Quantities
from ssl_prob.information.scores import Point
from ssl_prob.labels.evidence import FIRST_PARTIAL, Likelihoods, OneOf
from ssl_prob.labels.reading import Targets
from ssl_prob.labels.weights import Weighted
from ssl_prob.program.pool import Pool
from ssl_prob.program.trace import Model
from ssl_prob.runtime.frequency import Frequency, or_ones
from ssl_prob.runtime.precision import in_float64
from ssl_prob.runtime.reuse import Reusable, reusable, rows_at
from ssl_prob.sources.accuracy import sources_frame
from ssl_prob.sources.bases import BlendBase, NoBase, ProgramBase, with_guesses
from ssl_prob.sources.label_model import LabelModel
from ssl_prob.sources.learner import GuessLearner, Teacher, testimony_of
from ssl_prob.sources.parameters import resampled_models, widened_sandwich
from ssl_prob.sources.pooling import BESIDE_BLEND, BESIDE_PROGRAM, WITHOUT_X, Pooling, Testimony
from ssl_prob.sources.reading import GuessColumns, Guesses
from ssl_prob.sources.student import Student, student_view
from ssl_prob.sources.votes import ABSENT, Votes
from ssl_prob.storage import archive

BLOCK_ROWS = 2**13
UNMATCHED = "unmatched guesses"  # the topic of a warning


class Constant(Features):
    """The features of an X that holds nothing but guesses."""

    def __call__(self, X: Rows) -> np.ndarray:
        return np.zeros((count_rows(X), 1))


@dataclass(frozen=True, eq=False, repr=False)
class GuessFit(Displayed):
    """What `sp.fit` returns when it is given `guesses`."""

    saved_as = "GuessFit"

    base: Fitted  # of the other columns: "auto" on the true labels, or a program on those and the guesses
    n_labeled: float
    n_partial: float
    n_unlabeled: float
    # The rest is not public.
    columns: GuessColumns
    label_model: LabelModel
    student: Student | None  # only beside "auto"
    pooling: Pooling
    unguessed: Pooling | None  # for an X with no guess column; None if the base then predicts by itself
    has_x: bool  # else the base is a stand-in, fitted to a constant
    figures: np.ndarray  # of `sources`
    checked: tuple[float, float, float, int] | None  # of `accuracy`
    picked: bool = False  # the labels are plainly no random sample
    tallied: LabelModel | None = None  # describes the sources, if the labels were chosen
    calibration: Calibration | None = None
    unmatched: dict[str, dict[str, int]] = field(default_factory=dict)  # public, but not saved: these are cells of X
    held_out: tuple[str, Testimony] | None = None  # with the digest of the rows and labels that it is of

    @property
    def classes(self) -> np.ndarray:
        return self.base.classes

    @property
    def guesses(self) -> tuple[str, ...]:
        """The names of the columns."""
        return self.columns.names

    @property
    def sources(self) -> pd.DataFrame:
        """By column: the share of rows answered, the accuracy on those with its 90% range, and a guess's worth."""
        return sources_frame(self.guesses, self.figures)

    @property
    def accuracy(self) -> Accuracy | None:
        """That of the fit, on the labels that `sources` is measured on, each held out. None if there are too few."""
        if self.checked is None:
            return None
        estimate, low, high, n_rows = self.checked
        return Accuracy(estimate, (low, high), n_rows)

    @property
    def confusion(self) -> pd.DataFrame:
        """By source and true class: the estimated share of its answers that name each class."""
        index = pd.MultiIndex.from_product([self.guesses, self.classes], names=["source", "true"])
        cells = (self.tallied or self.label_model).confusion.reshape(len(index), -1)
        return pd.DataFrame(cells, index, pd.Index(self.classes, name="guess"))

    @property
    def converged(self) -> bool:
        return self.base.converged

    @property
    def stop_reason(self) -> str:
        return self.base.stop_reason

    @in_float64
    def predict(self, X: Rows) -> np.ndarray:
        """The most probable class of each row."""
        return self.classes[decided(self.calibration, self.predict_proba(X))]

    @in_float64
    def predict_proba(self, X: Rows) -> np.ndarray:
        """p(y | x, guesses). A guess column that X lacks is left out, and a blank in one that it has is evidence."""
        shared = reusable(X)
        guesses = self._read(shared)
        warn_of_unmatched(guesses.unmatched, self.columns)
        if self.has_x:
            self.base.features.base.for_prediction(others_of(shared, self.columns, True))  # for its warnings
        elif not self.columns.columns(shared.value):
            raise ValueError(f"This fit has only guesses to go by, and X has none of {listed(self.guesses)}.")
        return self.probabilities(self.encode(shared))

    @in_float64
    def log_likelihood(self, X: Rows, y: Targets = None, *, sample_weight: ArrayLike | None = None) -> float:
        """Σ labeled log p(y | x, guesses)."""
        given = self.apply_weights(reusable(X).value, y, sample_weight, new_rows=True)
        p = self.probabilities(self.encode(given.X))
        labels = self.labels(given.y, len(p))
        terms = np.log(labels[labels.known].probability(p[labels.known]))
        return float(terms @ or_ones(given.frequency, len(p))[labels.known])

    @in_float64
    def summary(self, X: Rows, y: Targets, level: float = 0.95, *, sample_weight: ArrayLike | None = None) -> Any:
        """As a program's. The errors allow for the sources' error rates being estimates."""
        level = confidence("level", level)
        return summary_of(*self._sandwich(X, y, sample_weight), level)

    @in_float64
    def covariance(self, X: Rows, y: Targets, *, sample_weight: ArrayLike | None = None) -> Any:
        return covariance_of(*self._sandwich(X, y, sample_weight))

    @in_float64
    def standard_errors(self, X: Rows, y: Targets, *, sample_weight: ArrayLike | None = None) -> dict[str, Any]:
        _, quantities, sandwich = self._sandwich(X, y, sample_weight)
        program = quantities.prior.program
        errors = {site: sandwich.errors[quantities.sites == site] for site in program.parameters}
        return program.trees.nested({site: errors[site].reshape(shape) for site, shape in program.parameters.items()})

    def _sandwich(self, X: Rows, y: Targets, sample_weight: ArrayLike | None) -> tuple[Point, Quantities, Sandwich]:
        base = self._program
        X, y, frequency, _ = self.apply_weights(X, y, sample_weight)
        encoded = self.encode(X)
        codes = encoded[-1].value
        labels = self.labels(y, len(codes))
        rows, left = stand_ins(labels.known, frequency, self.seed)
        teacher = teacher_of([rows_at(x, rows) for x in encoded], self.features, self.classes, left, self.seed, False)
        resampled = resampled_models(teacher, labels[rows], self.seed)
        pool = base.bound(encoded[0].value).with_frequency(frequency)
        return widened_sandwich(base, pool, labels, codes, self.label_model, resampled)

    def to_arviz(self, X: Rows, y: Targets, *arguments: Any, **options: Any) -> Any:
        """The program's posterior, given the sources' error rates as estimated."""
        guessed = self.label_model.log_likelihood(self._read(reusable(X)).codes)
        y = as_targets(with_guesses(self.labels(y, count_rows(X)), guessed), self.classes)
        return self._program.to_arviz(self.columns.others(X), y, *arguments, **options)

    def sample(self, X: Rows, seed: int = 0) -> dict[str, Any]:
        """As a program's, which does not read the guesses."""
        return self._program.sample(self.columns.others(X), seed)

    @property
    def _program(self) -> Fit:
        if not (self.has_x and isinstance(self.base, Fit)):
            raise ValueError(
                'A fit of "auto" with guesses is no single program, so it has no parameters. Fit one program, or let '
                "the guesses narrow the ranges of a program's parameters, with sp.estimate(X, y, of=program)."
            )
        return self.base

    def save(self, path: str | Path) -> None:
        """Write a file that `sp.load` opens."""
        require_no_lone_class(self.parts)
        archive.write(self, Path(path))

    def to_record(self) -> dict[str, Any]:
        return {own.name: getattr(self, own.name) for own in fields(self) if own.name not in ("unmatched", "held_out")}

    def __getattr__(self, name: str) -> Any:
        """A program's `params`, the `members` of "auto", and so on."""
        if name.startswith("_") or not vars(self).get("has_x"):
            raise AttributeError(f"This fit of guesses has no {name!r}.")
        return getattr(self.base, name)

    def _shown(self) -> tuple[str, Table]:
        model = '"auto"' if isinstance(self.specification, str) else name_of(self.specification)
        partial = f"{self.n_partial:,} partly, " if self.n_partial else ""
        rows = f"{self.n_labeled:,} rows labeled, {partial}{self.n_unlabeled:,} not"
        head = f"Fit of {model} with guesses ({len(self.classes)} classes; {rows})\n  {self._basis}"
        lines = []
        if self.checked:
            lines.append(["this fit", "100.0%", *_spelled(*self.checked[:3]), ""])
        leading = self.sources.sort_values("answered", ascending=False, kind="stable")[:MOST_ROWS]
        for name, (answered, estimate, low, high, worth) in leading.iterrows():
            lines.append([f"{name} alone", f"{answered:.1%}", *_spelled(estimate, low, high), f"{worth:.2f}"])
        header = ["", "answers", "accuracy", "90% range", "a guess, in labels"]
        return head, Table(header, lines, len(self.guesses) + bool(self.checked))

    @property
    def _basis(self) -> str:
        if self.picked:
            return "Nothing is verified: the labels are plainly no random sample, so these are the model's estimates."
        if not self.n_labeled:
            return (
                "Nothing is verified: with no true label, these estimates rest on agreement, and may be far too high."
            )
        return (
            "Accuracy is on the true labels, taken for a random sample. The fit did not see the one that it predicts."
        )

    @property
    def specification(self) -> Model | str:
        return self.base.specification if self.has_x else "auto"

    @property
    def features(self) -> FeatureMap:
        return self.base.features if self.has_x else Constant("frame", ("constant",), (0,), False)

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.base.parts

    @property
    def seed(self) -> int:
        return self.base.seed

    @property
    def models_missing_labels(self) -> bool:
        return False

    def apply_weights(self, X: Rows, y: Targets, sample_weight: ArrayLike | None, new_rows: bool = False) -> Weighted:
        return self.base.apply_weights(X, y, sample_weight, new_rows)

    def unmasked(self, X: Rows, y: Targets) -> Targets:
        return y

    def labels(self, y: Targets, n_rows: int) -> Likelihoods:
        return self.base.labels(y, n_rows)

    def encode(self, X: Rows) -> Encoded:
        """The base's matrices, and last the guesses' codes."""
        shared = reusable(X)
        return [*self.base.encode(others_of(shared, self.columns, self.has_x)), Reusable(self._read(shared).codes)]

    def _read(self, X: Reusable[Rows]) -> Guesses:
        return guesses_in(X, self.columns, self.classes)

    def pools(self, encoded: Encoded) -> list[Pool]:
        return self.base.pools(encoded[:-1])

    @in_float64
    def probabilities(self, encoded: Encoded) -> np.ndarray:
        codes = encoded[-1].value
        present = (codes != ABSENT).any(0)
        p = self.base.probabilities(encoded[:-1])
        pooling = self.pooling if present.any() else self.unguessed
        if pooling is None or not len(p):
            return corrected(self.calibration, p)
        model = self.label_model.among(present)
        student = self.student.log_likelihood(encoded[0]) if self.student else None

        def of_block(rows: slice) -> np.ndarray:
            votes = Votes(codes[rows], len(self.classes))
            of_student = None if student is None else student[rows]
            return np.exp(pooling(testimony_of(model, votes, of_student, np.log(p[rows] + 1e-300))))

        p = np.concatenate([of_block(slice(start, start + BLOCK_ROWS)) for start in range(0, len(p), BLOCK_ROWS)])
        return corrected(self.calibration, p)

    def recipe(
        self, encoded: Encoded, labels: Likelihoods, chosen: np.ndarray, thinned: float, frequency: Frequency = None
    ) -> Recipe:
        """The learners are those of the parts, then that of the labels alone, and last that of the whole."""
        of_base = self.base.recipe(encoded[:-1], labels, chosen, thinned, frequency)
        blended = not isinstance(self.base, Fit)
        teacher = teacher_of(
            encoded, self.features if self.has_x else None, self.classes, frequency, self.seed, blended
        )
        whole = learner_of(self.base, of_base, teacher, encoded, labels, thinned)
        if self.held_out and self.held_out[0] == digest_of(encoded, labels, frequency):
            whole = replace(whole, known=self.held_out[1])
        if isinstance(whole.base, BlendBase):
            learners = (*of_base.learners, replace(whole.base, members=of_base.alone), whole)
        else:
            learners = (of_base.learners[0], whole)
        return Recipe(learners, used=[len(learners) - 1], alone=[len(learners) - 2], views=of_base.views)


@dataclass(frozen=True, eq=False, repr=False)
class GuessTagsFit(TagsFit):
    """What `sp.fit` returns for tags with `guesses`."""

    saved_as = "GuessTagsFit"

    fits: tuple[GuessFit, ...]

    @property
    def guesses(self) -> tuple[str, ...]:
        return self.fits[0].guesses

    @property
    def unmatched(self) -> dict[str, dict[str, int]]:
        return self.fits[0].unmatched

    @property
    def sources(self) -> pd.DataFrame:
        """By tag and column. A source is right where it lists a tag that the row has, or leaves out one it lacks."""
        return pd.concat([fit.sources for fit in self.fits], keys=self.classes.tolist(), names=["tag"])

    def _shown(self) -> tuple[str, Table]:
        head, _ = super()._shown()
        shown = self.guesses[:4]
        lines = []
        for tag, fit in zip(self.classes.tolist(), self.fits, strict=True):
            own = f"{fit.checked[0]:.1%}" if fit.checked else "not verified"
            lines.append([str(tag), f"{fit.n_labeled:,}", own, *(f"{a:.1%}" for a in fit.figures[: len(shown), 1])])
        header = ["tag", "labeled", "this fit", *(f"{name} alone" for name in shown)]
        basis = "The figures are accuracies. Where nothing is verified, a source's rests on agreement alone."
        return f"{head}, with guesses\n  {basis}", Table(header, lines)


def _spelled(estimate: float, low: float, high: float) -> list[str]:
    span = "not verified" if (low, high) == (0, 1) else f"{low:.0%} to {high:.0%}"
    return ["" if np.isnan(estimate) else f"{estimate:.1%}", span]


def guesses_in(X: Reusable[Rows], columns: GuessColumns, classes: np.ndarray) -> Guesses:
    return X.remembered(guesses_in, (repr(columns), classes), lambda: columns.read(X.value, classes.tolist()))


def has_others(X: Rows, columns: GuessColumns) -> bool:
    return len(X if is_dict(X) else X.columns) > len(columns.names)


def others_of(X: Reusable[Rows], columns: GuessColumns, has_x: bool) -> Reusable[Rows]:
    """What the base sees of X. The fits of several tags, and of a loop's rounds, share it."""

    def others() -> Reusable[Rows]:
        return Reusable(columns.others(X.value) if has_x else np.zeros((count_rows(X.value), 1)))

    return X.remembered(others_of, (columns.names, has_x), others)


def teacher_of(
    encoded: Encoded, features: FeatureMap | None, classes: np.ndarray, frequency: Frequency, seed: int, blended: bool
) -> Teacher:
    codes = encoded[-1].value
    seen = None if features is None else student_view(encoded[0], features, len(classes), seed, blended)
    return Teacher(Votes(codes, len(classes)), or_ones(frequency, len(codes)), seen)


def learner_of(
    base: Fitted, recipe: Recipe, teacher: Teacher, encoded: Encoded, labels: Likelihoods, thinned: float
) -> GuessLearner:
    """`recipe` is that of the base."""
    copies = copies_of(encoded[0].value if teacher.seen else encoded[-1].value, labels)
    first = recipe.learners[0]
    common = labels, copies, base.seed, first.prior, first.pool
    if teacher.seen is None:
        return GuessLearner(teacher, NoBase(), WITHOUT_X, *common)
    if isinstance(base, Fit):
        learner = base.learner(first.pool).weighted(thinned * base.unlabeled_weight)
        return GuessLearner(teacher, ProgramBase(learner), BESIDE_PROGRAM, *common)
    return GuessLearner(teacher, BlendBase(recipe, recipe.used, labels, copies, base.seed), BESIDE_BLEND, *common)


def digest_of(encoded: Encoded, labels: Likelihoods, frequency: Frequency) -> str:
    return digest(encoded[-1].value, labels.codes, labels.table, frequency) + encoded[0].result(digest)


def as_targets(labels: Likelihoods, classes: np.ndarray) -> np.ndarray:
    """The `y` that says the same."""
    names = classes.tolist()
    partial = [OneOf(dict(zip(names, line, strict=True))) for line in np.exp(labels.table).tolist()]
    values = np.array([*names, *partial, None], object)
    return values[np.where(labels.partial, len(names) + FIRST_PARTIAL - labels.codes, labels.codes)]


def warn_of_unmatched(unmatched: dict[str, dict[str, int]], columns: GuessColumns) -> None:
    if not unmatched:
        return
    noun, outcome = ("class", "count as no answer") if columns.tag is None else ("tag", "are passed over")
    spellings = dict.fromkeys(spelling for own in unmatched.values() for spelling in own)
    n_guesses = sum(sum(own.values()) for own in unmatched.values())
    finding = f"Guesses in {listed(unmatched)} that name no {noun} {outcome} ({n_guesses:,}): {listed(spellings, 5)}."
    warn(note(UNMATCHED, finding, f"If one means a {noun}, correct it, or list it in classes=[...]."))
