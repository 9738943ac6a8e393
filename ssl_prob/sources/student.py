"""A ridge regression from x to what the guesses say. It learns from every row, and not only from the labeled ones."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from ssl_prob.features.embedded import EmbeddedFeatures
from ssl_prob.features.matrix import FeatureMap, Matrix
from ssl_prob.features.summaries import rounded
from ssl_prob.features.transforms import Transform, as_coordinates, through
from ssl_prob.features.vector_views import learn_vector_views
from ssl_prob.features.views import Transformed, learn_views, side_by_side
from ssl_prob.runtime.blocks import row_kinds
from ssl_prob.runtime.reuse import Reusable

PENALTIES = 2.0 ** np.arange(-4, 10)  # in units of the features' mean eigenvalue
WIDEST = 1024  # columns of a table that it sees as they are


@dataclass(frozen=True, eq=False)
class Student:
    saved_as = "Student"

    steps: tuple[Transform, ...]
    weights: np.ndarray  # (features, classes)
    offsets: np.ndarray

    def log_likelihood(self, x: Reusable[Matrix]) -> np.ndarray:
        """(rows, classes): log p(x | class), up to a term for each row."""
        return x.result(_projected, self)


def _projected(x: Matrix, student: Student) -> np.ndarray:
    """In blocks, as the features are far wider than the classes."""
    blocks = (x[start : start + 2**13] for start in range(0, x.shape[0], 2**13))
    scores = [through(block, (student.steps,))[0] @ student.weights for block in blocks]
    return np.concatenate([student.weights[:0], *scores]) + student.offsets


def student_view(x: Reusable[Matrix], features: FeatureMap, n_classes: int, seed: int, blended: bool) -> Transformed:
    """Dense, centred features. If x is that of "auto", they are made of the views that its members have."""
    if blended and isinstance(features, EmbeddedFeatures):
        of_vectors = x.result(learn_vector_views, features, n_classes, seed)
        seen = of_vectors.everything or of_vectors.plain
        return side_by_side(of_vectors.vectors.leading) if issparse(seen.z) else seen
    numbers = x if blended else x.result(_coordinates, features.levels)
    views = numbers.result(learn_views, n_classes, seed, features.kind == "text")
    plain = [] if issparse(views.plain.z) or views.plain.z.shape[1] > WIDEST else [views.plain]
    return side_by_side(*plain, views.smooth, views.graph)


def _coordinates(x: Matrix, levels: tuple[int, ...]) -> Reusable[Matrix]:
    return Reusable(as_coordinates(x, levels))


class Basis(NamedTuple):
    """The principal axes of weighted rows, which no target changes."""

    axes: np.ndarray  # (features, axes)
    rows: np.ndarray  # (rows, axes)
    eigenvalues: np.ndarray
    weights: np.ndarray
    case: np.ndarray  # equal rows have one number, and are left out together


def basis_of(z: np.ndarray, weights: np.ndarray) -> Basis:
    eigenvalues, axes = np.linalg.eigh(z.T @ (weights[:, None] * z))
    kept = eigenvalues > 1e-9 * eigenvalues[-1] + 1e-12
    return Basis(axes[:, kept], z @ axes[:, kept], eigenvalues[kept], weights, row_kinds(z, 8))


class Lesson(NamedTuple):
    """A regression, and its scores of the rows that it learned from."""

    weights: np.ndarray  # (axes, classes)
    fitted: np.ndarray
    left_out: np.ndarray  # each without the row's own target


@dataclass(frozen=True, eq=False)
class Ridge:
    basis: Basis
    penalty: float

    def regression(self, targets: np.ndarray) -> Lesson:
        _, rows, _, weights, case = self.basis
        centred = weights[:, None] * (targets - np.average(targets, axis=0, weights=weights))
        coefficients = self._inverse[:, None] * (rows.T @ centred)
        fitted = rows @ coefficients
        own = np.column_stack([np.bincount(case, column) for column in centred.T])[case]
        rest = 1 - self._leverage * np.bincount(case, weights)[case]
        return Lesson(coefficients, fitted, (fitted - self._leverage[:, None] * own) / rest[:, None])

    def rounded_weights(self, lesson: Lesson) -> np.ndarray:
        """Of the features. They are rounded by about as much as one row moves them, so that they give no row away."""
        axes, _, eigenvalues, weights, _ = self.basis
        moves = np.sqrt(np.square(axes) @ (eigenvalues * self._inverse**2) / weights.sum())
        return rounded(axes @ lesson.weights, moves[:, None])

    @cached_property
    def _inverse(self) -> np.ndarray:
        return 1 / (self.basis.eigenvalues + self.penalty)

    @cached_property
    def _leverage(self) -> np.ndarray:
        """Of one case of each row."""
        return np.square(self.basis.rows) @ self._inverse


def ridge_for(basis: Basis, targets: np.ndarray) -> Ridge:
    """The one that best predicts each row's targets without them."""
    if not len(basis.eigenvalues):
        return Ridge(basis, 1.0)
    centred = targets - np.average(targets, axis=0, weights=basis.weights)
    ridges = [Ridge(basis, penalty) for penalty in PENALTIES * basis.eigenvalues.mean()]
    return min(ridges, key=lambda ridge: basis.weights @ np.square(ridge.regression(targets).left_out - centred).sum(1))
