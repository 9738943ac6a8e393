"""Learned maps from one matrix to another, as plain records of arrays. Each treats every row on its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Protocol

import numpy as np
from scipy.sparse import csr_array, hstack, issparse, vstack

from ssl_prob.features.matrix import Features, Kind, Matrix
from ssl_prob.runtime.layout import Layout
from ssl_prob.runtime.threads import together

NEIGHBOURS = 24  # the furthest only sets the bandwidth
BLOCK_ROWS = 2**11


class Transform(Protocol):
    def __call__(self, x: Any, /) -> Any: ...


@dataclass(frozen=True, eq=False)
class ColumnSubset:
    """Some of the columns."""

    saved_as = "Kept"

    columns: np.ndarray
    dense: bool

    def __call__(self, x: Matrix) -> Matrix:
        kept = x[:, self.columns]
        if isinstance(kept, np.ndarray):
            return np.asarray(kept, float)
        return kept.toarray() if self.dense else kept.sorted_indices()


@dataclass(frozen=True, eq=False)
class Affine:
    """x M + shift, or column by column if M is a vector."""

    saved_as = "Affine"

    matrix: np.ndarray
    shift: np.ndarray

    def __call__(self, x: Matrix) -> np.ndarray:
        return (x * self.matrix if self.matrix.ndim == 1 else x @ self.matrix) + self.shift


@dataclass(frozen=True, eq=False)
class RankTransform:
    """Each of `columns` through its own piecewise-linear curve, which is flat beyond its knots."""

    saved_as = "Bent"

    columns: np.ndarray
    knots: np.ndarray
    values: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        x = x.copy()
        for column, knots, values in zip(self.columns, self.knots, self.values, strict=True):
            x[:, column] = np.interp(x[:, column], knots, values)
        return x


@dataclass(frozen=True, eq=False)
class ZeroPadding:
    """Columns of zeros on the right, so that programs share one shape and compile once."""

    saved_as = "Padded"

    width: int

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.pad(x, ((0, 0), (0, max(self.width - x.shape[1], 0))))


@dataclass(frozen=True, eq=False)
class TfIdf:
    """(1 + log count) · idf; a value below 1 is left as it is."""

    saved_as = "TfIdf"

    idf: np.ndarray

    def __call__(self, x: csr_array) -> csr_array:
        damped = np.minimum(x.data, 1) + np.log(np.maximum(x.data, 1))
        return scale_columns(csr_array((damped, x.indices, x.indptr), x.shape), self.idf)


def scale_columns(x: Matrix, factors: np.ndarray) -> Matrix:
    if isinstance(x, np.ndarray):
        return x * factors
    return csr_array((x.data * factors[x.indices], x.indices, x.indptr), x.shape)


def inverse_document_frequency(x: csr_array) -> np.ndarray:
    """1 + log((1 + rows) / (1 + rows that hold the column)), as in scikit-learn."""
    return 1 + np.log((1 + x.shape[0]) / (1 + np.bincount(x.indices, minlength=x.shape[1])))


def tf_idf(x: csr_array, *, sublinear: bool = True) -> csr_array:
    """These rows weighted by their own idf, each at length 1. Without `sublinear`, counts are not damped."""
    idf = inverse_document_frequency(x)
    return RowNormalizer()(TfIdf(idf)(x) if sublinear else scale_columns(x, idf))


@dataclass(frozen=True, eq=False)
class RowNormalizer:
    """Every row at one length, unless it is all zeros."""

    saved_as = "Lengths"

    length: float = 1.0

    def __call__(self, x: Matrix) -> Matrix:
        factor = self.length / np.maximum(np.sqrt((x * x).sum(1)), 1e-9)
        if isinstance(x, np.ndarray):
            return x * factor[:, None]
        return csr_array((x.data * factor.repeat(np.diff(x.indptr)), x.indices, x.indptr), x.shape)


@dataclass(frozen=True, eq=False)
class RbfFeatures:
    """The Gaussian kernel between a row and each landmark."""

    saved_as = "Bumps"

    landmarks: np.ndarray
    precision: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        squared = np.square(x).sum(1)[:, None] - 2 * x @ self.landmarks.T + np.square(self.landmarks).sum(1)
        return np.exp(-self.precision / 2 * squared.clip(0, 600 / self.precision))


@dataclass(frozen=True, eq=False)
class NeighbourAverage:
    """The mean of `values` over a row's nearest anchors."""

    saved_as = "Averaged"

    anchors: np.ndarray
    values: np.ndarray
    neighbours: int = NEIGHBOURS

    def __call__(self, x: np.ndarray) -> np.ndarray:
        weights = affinities(x, self.anchors, self.neighbours)
        return weights @ self.values / (weights.sum(1)[:, None] + 1e-6)


def nearest(x: np.ndarray, anchors: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The distances to each row's nearest anchors, and their positions."""
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(n_neighbors=min(k, len(anchors)), algorithm="brute").fit(anchors).kneighbors(x)


def affinities(x: np.ndarray, anchors: np.ndarray, neighbours: int = NEIGHBOURS) -> csr_array:
    """Rows x anchors. A weight falls to zero at the last neighbour, so it does not matter how ties are broken."""
    distance, position = nearest(x, anchors, neighbours)
    weight = np.exp(-3 * np.square(distance / (distance[:, -1:] + 1e-6))) - np.exp(-3)
    starts = np.arange(0, weight.size + 1, weight.shape[1])
    return csr_array((weight.ravel(), position.ravel(), starts), (len(x), len(anchors)))


@dataclass(frozen=True, eq=False)
class SideBySide:
    """The columns that several series of steps make of the same rows."""

    saved_as = "SideBySide"

    series: tuple[tuple[Transform, ...], ...]

    def __call__(self, x: Matrix) -> Matrix:
        return beside(through(x, self.series))


def beside(blocks: list[Matrix]) -> Matrix:
    if any(map(issparse, blocks)):
        return hstack([csr_array(block) for block in blocks], format="csr")
    return np.hstack(blocks)


def through(x: Matrix, series: tuple[tuple[Transform, ...], ...]) -> list[Matrix]:
    """The rows after each series of steps. What several begin with is done once."""
    if x.shape[0] <= BLOCK_ROWS:
        return _of_block(series, x)
    # In blocks, as the rows after every step are held until the last series is done.
    first = _of_block(series, x[:1])
    # Dense blocks go straight to their place. What a thread has held, the allocator keeps for that thread.
    dense = {i: np.empty((x.shape[0], z.shape[1]), z.dtype) for i, z in enumerate(first) if not issparse(z)}

    def placed(start: int) -> dict[int, Matrix]:
        rows = slice(start, start + BLOCK_ROWS)
        block = dict(enumerate(_of_block(series, x[rows])))
        for i, whole in dense.items():
            whole[rows] = block.pop(i)
        return block

    rest = together((partial(placed, start) for start in range(0, x.shape[0], BLOCK_ROWS)), "Making features")
    return [dense[i] if i in dense else vstack([block[i] for block in rest], format="csr") for i in range(len(series))]


def _of_block(series: tuple[tuple[Transform, ...], ...], x: Matrix) -> list[Matrix]:
    done: dict[tuple[Transform, ...], Matrix] = {(): x}
    return [_after(steps, done) for steps in series]


def _after(steps: tuple[Transform, ...], done: dict[tuple[Transform, ...], Any]) -> Matrix:
    if steps not in done:
        if len(steps) == 1 and isinstance(steps[0], SideBySide):
            done[steps] = beside([_after(own, done) for own in steps[0].series])
        else:
            done[steps] = steps[-1](_after(steps[:-1], done))
    return done[steps]


@dataclass(frozen=True, eq=False, repr=False)
class View:
    """What one member sees of the user's `X`. It stands where a plain fit has its `Features`."""

    saved_as = "View"

    base: Features
    steps: tuple[Transform, ...]
    width: int
    holds_rows: bool = True  # its steps do, if it comes from a file of format 1 or 2

    integer: ClassVar[bool] = False
    kind: ClassVar[Kind] = "array"
    layout: ClassVar[Layout] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"z{j}" for j in range(self.width))

    @property
    def levels(self) -> tuple[int, ...]:
        return (0,) * self.width

    def __call__(self, X: Any) -> Matrix:
        return self.of_matrix(self.base(X))

    def for_prediction(self, X: Any) -> Matrix:
        return self.of_matrix(self.base.for_prediction(X))

    def of_matrix(self, x: Matrix) -> Matrix:
        return through(x, (self.steps,))[0] if x.shape[0] else np.zeros((0, self.width))

    def to_record(self) -> dict[str, Any]:
        if self.holds_rows:
            raise ValueError(
                "This fit was loaded from a file of an earlier format, and still holds rows that it was trained on. "
                "Fit it again and save that. To pass it on with those rows, copy the old file."
            )
        return {"base": self.base, "steps": self.steps, "width": self.width, "holds_rows": False}

    def __repr__(self) -> str:
        return f"View({self.base}, then {', '.join(type(step).__name__ for step in self.steps)})"


def as_coordinates(x: Matrix, levels: Sequence[int]) -> Matrix:
    """For distances between rows: a gap becomes its column's mean, and the codes of `levels` become indicators."""
    if issparse(x):
        return x
    cells, counts = np.ma.masked_invalid(np.asarray(x, float)), np.array(levels)
    indicators = [cells[:, [j]].filled(-1) == np.arange(min(counts[j], 100)) for j in np.flatnonzero(counts)]
    cells = cells[:, counts == 0]
    return np.hstack([np.where(np.ma.getmaskarray(cells), cells.mean(0).filled(0.0), cells.data), *indicators])
