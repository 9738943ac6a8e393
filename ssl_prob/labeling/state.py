"""A loop at one moment. Nothing in it changes, so whatever is worked out is kept."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from ssl_prob.api.fit import fit as fit_model
from ssl_prob.api.value import Value, value
from ssl_prob.features.encoder import Matrix, Rows
from ssl_prob.features.pretrained.model import Pretrained
from ssl_prob.inference.calibration import Calibration, calibration_of
from ssl_prob.inference.protocol import Encoded, Fitted
from ssl_prob.labeling.history import History, Label
from ssl_prob.labeling.sampled import Step, n_labeled, predicted_of, sample_of, steps_of
from ssl_prob.labeling.search import searched
from ssl_prob.program.rows import UNLABELED
from ssl_prob.program.trace import Model
from ssl_prob.runtime.precision import in_float64
from ssl_prob.runtime.reuse import Results, at_hand, reusing
from ssl_prob.validation.draws import Range, Sample, totals
from ssl_prob.validation.trial import Trial, trial_of


class Aim(NamedTuple):
    goal: str
    positive: Label
    recall: float
    seed: int
    assumed: bool  # the random first labels are only taken to be so


@dataclass(frozen=True, eq=False)
class Data:
    """What no answer changes."""

    X: Rows
    model: Model | str
    seed: int
    encoder: Pretrained | None = None
    reused: Results = field(default_factory=at_hand, repr=False)  # the features that need no labels

    def fit(self, y: np.ndarray, classes: tuple[Label, ...]) -> Any:
        with reusing(self.reused):
            fit = fit_model(self.model, self.X, y, classes=classes, seed=self.seed, encoder=self.encoder)
        if fit.classes is None:
            raise ValueError("This program is a regression, but a Loop works with classes. Use sp.fit and sp.select.")
        return fit

    @cached_property
    def search_features(self) -> Matrix:
        with reusing(self.reused):
            return searched(self.X, self.encoder, self.seed)


class Moment(Protocol):
    """What a loop of classes and a loop of tags both give."""

    @property
    def aim(self) -> Aim: ...
    @property
    def history(self) -> History: ...
    @property
    def data(self) -> Data: ...
    @property
    def y(self) -> np.ndarray: ...
    @property
    def fit(self) -> Any: ...


@dataclass(frozen=True, eq=False)
class Learned:
    """What depends on the labels alone, and not on how they came."""

    data: Data
    y: np.ndarray
    classes: tuple[Label, ...]
    ready: Any = field(default=None, repr=False)  # a fit to these labels

    @cached_property
    def codes(self) -> np.ndarray:
        code = {None: UNLABELED} | {name: k for k, name in enumerate(self.classes)}
        return np.array([code[label] for label in self.y], int)

    @cached_property
    def labeled(self) -> np.ndarray:
        return np.flatnonzero(self.codes != UNLABELED)

    @cached_property
    def tally(self) -> np.ndarray:
        return np.bincount(self.codes[self.labeled], minlength=len(self.classes))

    @property
    def can_fit(self) -> bool:
        return bool(np.count_nonzero(self.tally) >= 2)

    @cached_property
    def fit(self) -> Any:
        return self.data.fit(self.y, self.classes) if self.ready is None else replace(self.ready, calibration=None)

    @cached_property
    def encoded(self) -> Encoded:
        with reusing(self.data.reused):
            return self.fit.encode(self.data.X)

    @cached_property
    @in_float64
    def trial(self) -> Trial:
        with reusing(self.data.reused):
            return trial_of(self.fit, self.encoded, self.codes, self.data.seed)

    @cached_property
    def case(self) -> np.ndarray:
        """For each row, the first row that is a copy of it and has its label; or itself."""
        case, rows, copies = np.arange(len(self.y)), self.trial.rows, self.trial.copies
        key = copies.representative * (len(self.classes) + 1) + self.trial.codes
        _, first, which = np.unique(key, return_index=True, return_inverse=True)
        case[rows] = rows[first[which]]
        return case

    @cached_property
    @in_float64
    def fitted_p(self) -> np.ndarray:
        with reusing(self.data.reused):
            return self.fit.probabilities(self.encoded)

    @cached_property
    @in_float64
    def p(self) -> np.ndarray:
        """(rows, classes). A labeled row is predicted without its label, as an unlabeled one is."""
        p = self.fitted_p.copy()
        if np.sum(self.trial.copies.once(self.trial.codes) != UNLABELED) >= 2:
            p[self.labeled] = self.trial.held_out()
        return p

    @cached_property
    @in_float64
    def from_halves(self) -> list[np.ndarray]:
        return self.trial.from_halves()


@dataclass(frozen=True, eq=False)
class State:
    aim: Aim
    history: History
    learned: Learned

    @property
    def data(self) -> Data:
        return self.learned.data

    @property
    def y(self) -> np.ndarray:
        return self.learned.y

    def after(self, history: History) -> "State":
        """The fit is kept unless a label or a class has changed."""
        same = history.labels == self.history.labels and history.classes == self.history.classes
        return State(self.aim, history, self.learned if same else learned_from(self.learned.data, history))

    @cached_property
    def proven(self) -> "State":
        """Without the assumption that the first labels are random."""
        if not (self.aim.assumed and self.history.random):
            return self
        return State(self.aim._replace(assumed=False), replace(self.history, random=()), self.learned)

    @cached_property
    def picked(self) -> np.ndarray:
        """A mask of the rows that nobody asked for or drew. They may have been picked for their class."""
        return ~(self.history.asked | self.history.mask(self.history.random))[: self.history.n_rows]

    @cached_property
    def calibration(self) -> Calibration:
        rows, p = self.learned.labeled, self.learned.p
        return calibration_of(p[rows], self.learned.codes[rows], self.picked[rows], p)

    @cached_property
    def fit(self) -> Fitted | None:
        if not self.learned.can_fit:
            return None
        needed = self.picked[self.learned.labeled].any()
        return replace(self.learned.fit, calibration=self.calibration) if needed else self.learned.fit

    @cached_property
    def p(self) -> np.ndarray:
        """Held out and calibrated. Without a fit, every row gets the labels' shares."""
        if self.learned.can_fit:
            return self.calibration(self.learned.p)
        return np.tile(self.learned.tally / max(self.learned.tally.sum(), 1), (self.history.n_rows, 1))

    @cached_property
    def value(self) -> Value | None:
        random = self.history.uniform[: self.history.n_rows]
        with reusing(self.data.reused):
            return None if self.fit is None else value(self.fit, self.data.X, self.y, random_rows=random)

    @cached_property
    def steps(self) -> list[Step]:
        return steps_of(self.history)

    @cached_property
    def sample(self) -> Sample | None:
        return sample_of(self.history, self.steps)

    @cached_property
    def n_drawn(self) -> int:
        return n_labeled(self.history, self.sample)

    @cached_property
    def counts(self) -> Range:
        """Before any draw, the estimate is the model's and the range is all that is possible."""
        history, tally = self.history, self.learned.tally
        if self.sample is None:
            rest = self.p[history.unlabeled[: history.n_rows]]
            return Range(tally + rest.sum(0), 1.0 * tally, 1.0 * tally + len(rest))
        gone = (0, history.n_gone), (0, 0)  # such a row is of no class
        p, known = np.pad(self.p, gone), np.pad(1.0 * (self.learned.codes[:, None] == np.arange(len(tally))), gone)
        return totals(self.sample, predicted_of(history, self.steps, self.sample, p), known, history.unlabeled, p)


def state_of(aim: Aim, history: History, data: Data, ready: Any = None) -> State:
    return State(aim, history, learned_from(data, history, ready))


def learned_from(data: Data, history: History, ready: Any = None) -> Learned:
    y = np.full(history.n_rows, None, object)
    y[list(history.labels)] = list(history.labels.values())
    return Learned(data, y, history.classes, ready)
