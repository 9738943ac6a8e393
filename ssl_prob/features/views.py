"""Learn the features that the members see. No label is read, so holding labels out stays honest."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.fft import dct
from scipy.linalg import eigh
from scipy.sparse import csr_array, diags_array, issparse
from scipy.sparse.linalg import ArpackError, eigsh
from scipy.stats import rankdata

from ssl_prob.features.columns import FEW_ROWS
from ssl_prob.features.encoder import DENSE_CELLS, FEW_CELLS, Matrix, SparseTable
from ssl_prob.features.summaries import GROUP, group_centres, quantile_knots
from ssl_prob.features.transforms import (
    Affine,
    ColumnSubset,
    NeighbourAverage,
    RankTransform,
    RbfFeatures,
    RowNormalizer,
    SideBySide,
    TfIdf,
    Transform,
    affinities,
    beside,
    inverse_document_frequency,
    nearest,
)

WIDTH = 128  # principal components, topics or kernel features
COMPACT = 20  # columns for the Gaussian members, whose parameters grow as its square
LANDMARKS, ANCHORS, EIGENVECTORS = 400, 3000, 48
NEAR_GROUPS = 6  # of a row, among the groups of anchors; the furthest only sets the bandwidth
KNOTS, MOST_WORDS = 128, 30_000


@dataclass(frozen=True, eq=False)
class Transformed:
    """The rows after some steps."""

    z: Any  # a dense or a sparse matrix: which, the steps decide
    steps: tuple[Transform, ...] = ()
    _derived: dict[Hashable, "Transformed"] = field(default_factory=dict, init=False, repr=False)

    def derived(self, function: Callable[..., "Transformed"], *arguments: Hashable) -> "Transformed":
        """Return `function(self, *arguments)`, made once for all the fits that share these rows."""
        key = (function, *arguments)
        found = self._derived.get(key) or function(self, *arguments)
        if found is not self:  # a cycle would keep the rows in memory
            self._derived[key] = found
        return found

    def then(self, step: Transform) -> "Transformed":
        return Transformed(step(self.z), (*self.steps, step))

    def spread(self, variance: float = 1.0, matrix: np.ndarray | None = None) -> "Transformed":
        """Times `matrix`, centred, and scaled as a whole so that the columns' variances add up to `variance`."""
        matrix = np.ones(self.z.shape[1]) if matrix is None else matrix
        z = Affine(matrix, np.zeros(()))(self.z)
        total = z.var(0).sum()
        factor = np.sqrt(variance / total) if total > 1e-18 else 0.0
        step = Affine(factor * matrix, -factor * z.mean(0))
        return Transformed(factor * z + step.shift, (*self.steps, step))

    def after(self, first: "Transformed") -> "Transformed":
        """If these steps began with the rows of `first`."""
        return Transformed(self.z, first.steps + self.steps)


class Views(NamedTuple):
    plain: Transformed  # a table's scaled columns, or tf-idf
    smooth: Transformed  # a table's kernel features, or the documents' topics
    graph: Transformed
    wide: Transformed | None = None  # all of a sparse table, of whose indicators the others see only the commonest

    def after(self, first: Transformed) -> "Views":
        return Views(*(view.after(first) for view in self if view is not None))


def learn_views(x: Matrix, n_classes: int, seed: int = 0, words: bool = False) -> Views:
    """A sparse matrix is read as words, unless it is a table or narrower than the features that would be made."""
    rng = np.random.default_rng(seed)
    if isinstance(x, SparseTable):
        return _of_sparse_table(x, n_classes, seed)
    if issparse(x) and (words or x.shape[1] > WIDTH):
        plain = documents(x)
        topics = plain.then(Affine(principal(plain.z, WIDTH, seed), np.zeros(()))).then(RowNormalizer()).spread()
        return Views(plain, topics, diffusion(topics, n_classes, rng))
    plain = columns(x)
    narrow = plain.spread(1.0, principal(plain.z, WIDTH, seed)) if plain.z.shape[1] > WIDTH else plain
    return Views(plain, kernel(narrow, rng), diffusion(locally_whitened(narrow, rng), n_classes, rng))


def _of_sparse_table(x: SparseTable, n_classes: int, seed: int) -> Views:
    counts = np.bincount(x.indices, minlength=x.shape[1])
    numeric = np.unique(x.indices[x.data != 1])
    indicators = np.setdiff1d(np.flatnonzero(counts), numeric)
    commonest = indicators[np.argsort(-counts[indicators], kind="stable")[: max(WIDTH, DENSE_CELLS // x.shape[0])]]
    dense = Transformed(x).then(ColumnSubset(np.union1d(numeric, commonest), True))
    # As `columns` scales them, a categorical column has a variance of about 4, and a normal one of 2 / π.
    of_numbers = 2 / np.pi * len(numeric)
    of_categories = 4 * counts[indicators].sum() / x.shape[0]
    share = of_numbers / (of_numbers + of_categories)
    parts = [Transformed(x).then(ColumnSubset(indicators, False)).then(RowNormalizer(float(np.sqrt(1 - share))))]
    if len(numeric):
        numbers = Transformed(x).then(ColumnSubset(numeric, True))
        parts.append(columns(numbers.z).spread(share).after(numbers))
    return learn_views(dense.z, n_classes, seed).after(dense)._replace(wide=side_by_side(*parts))


def side_by_side(*views: Transformed) -> Transformed:
    return Transformed(beside([view.z for view in views]), (SideBySide(tuple(view.steps for view in views)),))


def columns(x: Matrix) -> Transformed:
    """Free of units, and moved towards their ranks as far as their tails are heavy."""
    seen = Transformed(x).then(ColumnSubset(np.arange(x.shape[1]), True))
    width = np.ptp(seen.z, axis=0)
    varies = (width > 1e-12 * np.abs(seen.z).max(0)) & ~_hold_single_cells(seen.z)
    seen = Transformed(x).then(ColumnSubset(np.flatnonzero(varies) if varies.any() else np.zeros(1, int), True))
    if not varies.any():
        return seen.spread(0.0)
    sd = width[varies] * (seen.z / width[varies]).std(0)  # squares may overflow, and the width is made of two cells
    seen = seen.then(Affine(1 / sd, -seen.z.mean(0) / sd))
    kurtosis = np.mean(np.square(np.square(seen.z / seen.z.std(0))), axis=0)
    heaviness = np.clip(np.log(kurtosis / 3) / np.log(4), 0, 1)  # from a normal's 3 to 12
    binary = ((seen.z == seen.z.min(0)) | (seen.z == seen.z.max(0))).all(0)  # ranks would change only its unit
    heavy = np.flatnonzero((heaviness > 0) & ~binary)
    if len(heavy):
        knots, values = zip(*(_towards_ranks(seen.z[:, j], heaviness[j]) for j in heavy), strict=True)
        seen = seen.then(RankTransform(heavy, np.array(knots), np.array(values)))
    return seen.spread(1.0, 1 / _unit(seen.z))


def _hold_single_cells(z: np.ndarray) -> np.ndarray:
    """Which columns are constant but for a cell or two, which their mean and spread would give away."""
    if len(z) < FEW_ROWS:
        return np.zeros(z.shape[1], bool)
    indicator = ((z == 0) | (z == 1)).all(0)
    return ((z != np.median(z, axis=0)).sum(0) <= FEW_CELLS) & ~indicator


def _towards_ranks(column: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Knots, and where each goes."""
    ordered = np.sort(column)
    knots, ranks = quantile_knots(ordered, KNOTS)
    return knots, (1 - share) * knots / _unit(ordered) + share * ranks / _unit(rankdata(ordered))


def documents(x: csr_array) -> Transformed:
    """The columns that occur twice or more, in rows of length 1. Whole counts are weighted as tf-idf first."""
    frequency = np.bincount(x.indices, minlength=x.shape[1])
    commonest = np.argsort(-frequency, kind="stable")[: np.clip(np.sum(frequency >= 2), 2, MOST_WORDS)]
    kept = np.sort(commonest) if x.shape[0] >= 50 or not x.nnz else np.flatnonzero(frequency)
    seen = Transformed(x).then(ColumnSubset(kept, False))
    if np.array_equal(x.data, np.abs(x.data.round())):
        seen = seen.then(TfIdf(inverse_document_frequency(seen.z)))
    return seen.then(RowNormalizer())


def compact(plain: Transformed, seed: int) -> Transformed:
    """The leading principal components, rotated to even out their variances, as a diagonal prior then shrinks all."""
    if plain.z.shape[1] <= COMPACT:
        return plain
    return plain.spread(1.0, dct(principal(plain.z, COMPACT, seed), type=4, norm="ortho"))


def whitened(plain: Transformed, seed: int) -> Transformed:
    """Principal components of about one variance, for a class that lies in the difference of columns that are alike."""
    axes = principal(plain.z, WIDTH, seed)
    variances = (plain.z @ axes).var(0)
    return plain.spread(1.0, axes / np.sqrt(variances + 0.005 * variances.mean() + 1e-12))


def kernel(seen: Transformed, rng: np.random.Generator) -> Transformed:
    """Nyström features: their inner products are those of a Gaussian kernel."""
    rbf = RbfFeatures(group_centres(distinct(seen.z, GROUP * LANDMARKS, rng))[0], 1.5)
    values, vectors = np.linalg.eigh(rbf(rbf.landmarks))
    kept = np.flatnonzero(values > 1e-7 * values[-1])[-WIDTH:]
    return seen.then(rbf).spread(1.0, vectors[:, kept] / np.sqrt(values[kept]))


def locally_whitened(seen: Transformed, rng: np.random.Generator) -> Transformed:
    """Shrink the directions in which neighbours differ: they mostly share a class, so those say little about it."""
    anchors = distinct(seen.z, ANCHORS, rng)
    differences = (anchors[:, None] - anchors[nearest(anchors, anchors, 6)[1]]).reshape(-1, anchors.shape[1])
    values, vectors = np.linalg.eigh(differences.T @ differences)
    return seen.spread(1.0, vectors / np.sqrt(values + 0.3 * values.mean() + 1e-12))


def diffusion(seen: Transformed, n_classes: int, rng: np.random.Generator) -> Transformed:
    """Smooth eigenvectors of the neighbour graph, scaled so that inner products are a regularised inverse Laplacian."""
    anchors = distinct(seen.z, ANCHORS, rng)
    edges = affinities(anchors, anchors)
    edges = edges + edges.T - 2 * diags_array(edges.diagonal())
    degree = edges.sum(1)
    root = diags_array((degree + 0.01 * degree.mean() + 1e-9) ** -0.5)  # the extra keeps stray pairs off the top
    values, vectors = _leading(csr_array(root @ edges @ root), max(EIGENVECTORS, min(2 * n_classes, WIDTH)), rng)
    roughness = values[0] - values
    coordinates = root @ vectors / np.sqrt(roughness + 0.15 * roughness[min(n_classes, len(values) - 1)] + 1e-4)
    return averaged(seen, anchors, coordinates - coordinates.mean(0))


def averaged(seen: Transformed, anchors: np.ndarray, values: np.ndarray) -> Transformed:
    """Give each row the `values` of the anchors near it. Only groups of anchors are kept, as each anchor is a row."""
    centres, means = group_centres(anchors)
    return seen.then(NeighbourAverage(centres, means @ values, NEAR_GROUPS)).then(RowNormalizer()).spread()


def _unit(z: np.ndarray) -> np.ndarray:
    """About the sd of a dense column, but half the typical value of a rare one, which an sd would blow up."""
    return z.var(0) / np.abs(z - z.mean(0)).mean(0)


def distinct(z: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    sample = z[rng.permutation(len(z))[: 2 * most]]
    return sample[np.sort(np.unique(sample.round(9), axis=0, return_index=True)[1])[:most]]


def principal(z: Matrix, n: int, seed: int) -> np.ndarray:
    """Far fewer axes than rows, since rows, above all sparse ones, can be found in a space that spans them."""
    from sklearn.utils.extmath import randomized_svd

    most = max(z.shape[0] // (GROUP if issparse(z) else 2), 2)
    return randomized_svd(z, min(n, *z.shape, most), n_iter=3, random_state=seed % 2**32)[2].T


def _leading(matrix: csr_array, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues of a symmetric matrix, falling, with their vectors."""
    size = matrix.shape[0]
    try:
        found = eigsh(matrix, n, which="LA", tol=1e-6, v0=rng.random(size)) if size > 8 * n else None
    except ArpackError:
        found = None
    values, vectors = found or eigh(matrix.toarray(), subset_by_index=(max(size - n, 0), size - 1))
    order = np.argsort(-values)
    return values[order], vectors[:, order]
