"""What a model learns from the labels of one question. It does not depend on how they came."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ssl_prob.api.fit import fit as fit_model
from ssl_prob.api.fit_blend import starts_from_names
from ssl_prob.api.fit_program import takes_partial_labels
from ssl_prob.api.grades import require_known_order
from ssl_prob.estimation.numbers import NumberTrial, number_trial_of, room, with_a_mean
from ssl_prob.estimation.trial import Trial, trial_of
from ssl_prob.features.groups import Groups
from ssl_prob.features.matrix import Matrix, Rows
from ssl_prob.features.pretrained.model import Pretrained
from ssl_prob.inference.protocol import Encoded, Predicted
from ssl_prob.labels.evidence import UNLABELED, Likelihoods, Name, OneOf, likelihood_matrix
from ssl_prob.loop.pool import RowIndex
from ssl_prob.loop.search import neighbour_features_of, search_features_of
from ssl_prob.loop.shift import Shift
from ssl_prob.program.trace import Model
from ssl_prob.runtime.precision import in_float64
from ssl_prob.runtime.reuse import Reusable, rows_at
from ssl_prob.sources.fitted import has_others, others_of
from ssl_prob.sources.reading import GuessColumns


@dataclass(frozen=True, eq=False)
class Data:
    """What no answer changes."""

    X: Rows
    index: RowIndex
    model: Model | str
    seed: int
    encoder: Pretrained | None = None
    spelling: dict[Name, Name] = field(default_factory=dict)  # of the classes in fits, where it differs
    groups: Groups | None = None  # whose counts the job is about
    guesses: tuple[str, ...] = ()  # the columns of X that guess the label
    shifts: dict[bytes, Shift] = field(default_factory=dict, repr=False)  # by which rows are new

    @cached_property
    def shared(self) -> Reusable[Rows]:
        """X, with the features that need no labels."""
        return Reusable(self.X)

    @cached_property
    def described(self) -> Reusable[Rows]:
        """X without the guesses."""
        if not self.guesses:
            return self.shared
        columns = GuessColumns(self.guesses)
        return others_of(self.shared, columns, has_others(self.X, columns))

    @cached_property
    def search_features(self) -> Matrix:
        return search_features_of(self.described, self.encoder, self.seed)

    @cached_property
    def neighbour_features(self) -> Matrix:
        return neighbour_features_of(self.described, self.encoder, self.seed)


class Hints(NamedTuple):
    """What is known of a question's classes beside the labels."""

    ordered: bool  # the user has put them in order
    descriptions: dict[Name, str]
    guesses: GuessColumns | None


@dataclass(frozen=True, eq=False)
class Learned:
    data: Data
    values: dict[int, Any]  # by position: a class or a `OneOf`
    classes: tuple[Name, ...]
    hints: Hints

    @cached_property
    def y(self) -> np.ndarray:
        y = np.full(len(self.data.index), None, object)
        y[list(self.values)] = list(self.values.values())
        return y

    @cached_property
    def likelihood(self) -> np.ndarray:
        """(rows, classes), of each row's own label."""
        likelihood = np.ones((len(self.data.index), len(self.classes)))
        likelihood[list(self.values)] = likelihood_matrix(list(self.values.values()), self.classes)
        return likelihood

    @cached_property
    def codes(self) -> np.ndarray:
        """The class of each row whose label is sure."""
        code = {name: k for k, name in enumerate(self.classes)}
        codes = np.full(len(self.data.index), UNLABELED)
        codes[list(self.values)] = [code.get(value, UNLABELED) for value in self.values.values()]
        return codes

    @cached_property
    def labeled(self) -> np.ndarray:
        return np.flatnonzero(self.codes != UNLABELED)

    @cached_property
    def tally(self) -> np.ndarray:
        return np.bincount(self.codes[self.labeled], minlength=len(self.classes))

    @property
    def has_two_classes(self) -> bool:
        return bool(np.count_nonzero(self.tally) >= 2)

    @cached_property
    def can_fit(self) -> bool:
        """Guesses need no label, and nor do names that an encoder reads."""
        data = self.data
        if self.has_two_classes or len(self.classes) < 2:
            return self.has_two_classes
        if self.hints.guesses is not None:
            return True
        return starts_from_names(data.model, data.shared, data.encoder, list(self.classes), self.hints.descriptions)

    @cached_property
    def targets(self) -> np.ndarray:
        """`y` as the fit spells it. A tie must not end a job, so it is a blank if the program cannot use it."""
        data = self.data
        targets = np.full(len(self.y), None, object)
        targets[list(self.values)] = [_spelled(value, data.spelling) for value in self.values.values()]
        vague = [row for row, value in self.values.items() if isinstance(value, OneOf)]
        if vague and not takes_partial_labels(data.model, data.described, len(self.classes), data.encoder):
            targets[vague] = None
        return targets

    @cached_property
    def fit(self) -> Any:
        data = self.data
        classes = {data.spelling.get(name, name): self.hints.descriptions.get(name) for name in self.classes}
        options: dict[str, Any] = {"seed": data.seed, "encoder": data.encoder, "guesses": self.hints.guesses}
        fit = fit_model(data.model, data.shared, self.targets, classes=classes, **options)
        if fit.classes is None:
            raise ValueError("This program is a regression, but the labels are classes. Start a job of numbers.")
        if not self.hints.ordered:
            require_known_order(fit, data.described.value, None)
        return fit

    @cached_property
    def encoded(self) -> Encoded:
        return self.fit.encode(self.data.shared)

    @cached_property
    @in_float64
    def trial(self) -> Trial:
        return trial_of(self.fit, self.encoded, self.fit.labels(self.targets, len(self.y)), self.data.seed)

    @cached_property
    def case(self) -> np.ndarray:
        """For each row, the first row that is a copy of it and has its label; or itself."""
        rows = self.trial.rows
        key = self.trial.copies.representative * (len(self.classes) + 1) + self.trial.labels.sure_codes
        _, first, which = np.unique(key, return_index=True, return_inverse=True)
        case = np.arange(len(self.codes))
        case[rows] = rows[first[which]]
        return case

    @cached_property
    @in_float64
    def fitted_p(self) -> np.ndarray:
        return self.fit.probabilities(self.encoded)

    @cached_property
    @in_float64
    def p(self) -> np.ndarray:
        """(rows, classes). A row is predicted without what is known of its label, as an unlabeled one is."""
        if len(self.trial.rows) == len(self.codes):
            return self.sampled_p
        p = self.fitted_p.copy()
        p[self.trial.rows] = self.sampled_p
        return p

    @cached_property
    @in_float64
    def sampled_p(self) -> np.ndarray:
        """`p` on the rows of the `trial`. Choosing a batch needs no more, however many rows there are."""
        encoded = [rows_at(x, self.trial.rows) for x in self.encoded]
        return self.trial.among_rows(self.fit.probabilities(encoded))

    @cached_property
    @in_float64
    def from_halves(self) -> list[np.ndarray]:
        return self.trial.from_halves()


@dataclass(frozen=True, eq=False)
class LearnedNumbers:
    data: Data
    values: dict[int, float]  # by position

    @cached_property
    def y(self) -> np.ndarray:
        y = np.full(len(self.data.index), np.nan)
        y[list(self.values)] = list(self.values.values())
        return y

    @cached_property
    def labeled(self) -> np.ndarray:
        return np.flatnonzero(~np.isnan(self.y))

    @property
    def can_fit(self) -> bool:
        return len(self.values) >= 2

    @cached_property
    def fit(self) -> Any:
        data = self.data
        return fit_model(data.model, data.shared, self.y, numeric=True, seed=data.seed, encoder=data.encoder)

    @cached_property
    @in_float64
    def trial(self) -> NumberTrial:
        return number_trial_of(self.fit, self.fit.encode(self.data.shared), Likelihoods(self.y), self.data.seed)

    @cached_property
    @in_float64
    def fitted(self) -> Predicted:
        return with_a_mean(self.fit.predicted(self.fit.encode(self.data.shared)))

    @cached_property
    @in_float64
    def held_out(self) -> Predicted:
        """A row is predicted without its label, as an unlabeled one is."""
        return self.trial.predictions(self.fitted)

    @cached_property
    @in_float64
    def room(self) -> float:
        return room(self.fitted.mean[self.trial.rows], self.trial.from_halves())


def _spelled(value: Name | OneOf, spelling: dict[Name, Name]) -> Name | OneOf:
    if isinstance(value, OneOf):
        return OneOf({spelling.get(name, name): likelihood for name, likelihood in value.likelihoods.items()})
    return spelling.get(value, value)
