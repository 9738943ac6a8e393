"""What every verb may ask of a fit, whether of one program or of a blend."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ssl_prob.features.matrix import FeatureMap, Matrix, Rows
from ssl_prob.inference.learner import Folds, Refitter
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.labels.reading import Targets
from ssl_prob.labels.weights import Weighted
from ssl_prob.program.pool import Pool
from ssl_prob.program.trace import Model
from ssl_prob.runtime.frequency import Frequency
from ssl_prob.runtime.reuse import Reusable

if TYPE_CHECKING:
    from ssl_prob.inference.fitted import Fit

# The same rows under each feature map of a fit; the first is that of `fit.features`.
Encoded: TypeAlias = Sequence[Reusable[Matrix]]


class Part(NamedTuple):
    """One of the programs that make a fit's predictions."""

    name: str
    fit: "Fit"
    weight: float
    supervised: bool  # it takes no more from unlabeled rows than the columns' scales


class Recipe(NamedTuple):
    """How a fit is made again from other labels, with the unlabeled rows and without."""

    learners: tuple[Refitter, ...]
    used: Sequence[int]  # the learners that make the fit
    alone: Sequence[int] = ()  # those that stand for the labels alone; none if the fit uses nothing else
    prior: np.ndarray | None = None  # made-up labels for each learner, if they are blended; else the best is chosen
    held_out: np.ndarray | None = None  # (learners, labeled rows, classes), if fitting has computed it
    views: Sequence[np.ndarray] = ()  # the smooth and the graph features in any unit, if fitting has learned them
    temperature: float = 1.0  # of the blend of the learners
    power: float = 1.0  # of the mean that blends them


class Fitted(Protocol):
    """A fitted classifier or regression. Only the members down to `save` are public."""

    @property
    def classes(self) -> Any: ...

    @property
    def converged(self) -> bool: ...

    @property
    def stop_reason(self) -> str: ...

    @property
    def n_labeled(self) -> float: ...

    @property
    def n_partial(self) -> float: ...

    @property
    def n_unlabeled(self) -> float: ...

    def predict(self, X: Rows) -> np.ndarray: ...

    def predict_proba(self, X: Rows) -> np.ndarray: ...

    def log_likelihood(self, X: Rows, y: Targets = None, *, sample_weight: ArrayLike | None = None) -> float: ...

    def save(self, path: str | Path) -> None: ...

    @property
    def specification(self) -> Model | str:
        """What `sp.fit` was given as its model."""

    @property
    def features(self) -> FeatureMap: ...

    @property
    def parts(self) -> tuple[Part, ...]: ...

    @property
    def seed(self) -> int: ...

    @property
    def models_missing_labels(self) -> bool:
        """Whether a site `labeled` says which rows have a label, so that the labels are no random sample."""

    def apply_weights(self, X: Rows, y: Targets, sample_weight: ArrayLike | None, new_rows: bool = False) -> Weighted:
        """A verb's rows, labels and weights."""

    def unmasked(self, X: Rows, y: Targets) -> Targets:
        """y with a blank for each label that a mask hides."""

    def labels(self, y: Targets, n_rows: int) -> Likelihoods:
        """What `y` says of each row."""

    def encode(self, X: Rows) -> Encoded: ...

    def pools(self, encoded: Encoded) -> list[Pool]:
        """The rows as each part sees them."""

    def probabilities(self, encoded: Encoded) -> np.ndarray:
        """(rows, classes)."""

    def recipe(
        self, encoded: Encoded, labels: Likelihoods, chosen: np.ndarray, thinned: float, frequency: Frequency = None
    ) -> Recipe:
        """`chosen` are the labeled rows that were not drawn at random. Each unlabeled row stands for `thinned`."""


class Predicted(NamedTuple):
    """What a regression says of y given x, for each row."""

    mean: np.ndarray  # NaN if y has none
    variance: np.ndarray  # infinite if y has none
    log_density: np.ndarray | None = None  # of the row's own label, where that was held out


class Regression(Fitted, Protocol):
    """A fit whose y is a number: its `classes` are None. Only `predict_interval` is public."""

    def predict_interval(self, X: Rows, level: float = 0.9) -> np.ndarray: ...

    def predicted(self, encoded: Encoded) -> Predicted: ...

    def cross_validated(
        self, encoded: Encoded, labels: Likelihoods, folds: Folds, frequency: Frequency = None, alone: bool = False
    ) -> Predicted:
        """For the folds' rows in turn, each from a fit without its fold's labels; if `alone`, nor unlabeled rows."""

    def refitted(
        self, encoded: Encoded, labelings: Sequence[Likelihoods], frequency: Frequency = None, alone: bool = False
    ) -> Predicted:
        """(labelings, rows), each from a fit to those labels."""


def is_fitted(value: object) -> bool:
    return hasattr(type(value), "recipe")
