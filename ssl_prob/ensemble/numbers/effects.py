"""Each column's own effect on the label, how much each column matters, and a kernel over those that do."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dtrtri

from ssl_prob.ensemble.numbers.ridge import tuning_rows
from ssl_prob.features.effects import learn_curves
from ssl_prob.features.summaries import GROUP, group_centres, rounded
from ssl_prob.features.transforms import Affine, ColumnSubset, RankTransform, through
from ssl_prob.features.views import Transformed, distinct, side_by_side
from ssl_prob.runtime.blocks import Matrix

WAVE = 0.5  # the size of a curve's waves, beside the column itself
SKEWED = 0.7  # from this skewness on, a column that is never negative also enters as its logarithm
LANDMARKS = 160
STEPS = 5
LENGTH, KERNEL = 1.5, 0.7  # the kernel's length, and its size beside that of the columns' own effects


@dataclass(frozen=True, eq=False)
class Logarithms:
    """Of each column's distance from its origin, and straight within a unit of that."""

    saved_as = "Logarithms"

    origins: np.ndarray
    units: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.arcsinh((x - self.origins) / self.units)


@dataclass(frozen=True, eq=False)
class MaternFeatures:
    """Nyström features of a Matérn 3/2 kernel in the first columns, each of which has its own factor."""

    saved_as = "MaternFeatures"

    factors: np.ndarray
    landmarks: np.ndarray
    whitening: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return _matern(x[:, : len(self.factors)] * self.factors, self.landmarks * self.factors) @ self.whitening


@dataclass(frozen=True, eq=False)
class Effects:
    """What no label has shaped. The view begins with the columns themselves."""

    saved_as = "ColumnEffects"

    columns: np.ndarray  # that each feature comes from
    variances: np.ndarray  # of the features, over all rows
    landmarks: np.ndarray  # centres of groups of rows

    def relevance(self, z: np.ndarray, t: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the prior variance of each column's slopes, by MacKay's updates, drawn towards their common level."""
        some = tuning_rows(z)
        z = z[some]
        t = t[some]
        weights = weights[some] / weights[some].mean()
        root = np.sqrt(weights)
        z = root[:, None] * (z - weights @ z / len(t))
        t = root * (t - weights @ t / len(t))
        t = t / (t.std() or 1.0)
        n_columns = self.landmarks.shape[1]
        relevance = np.full(n_columns, 0.7 / n_columns)
        noise = 0.3
        products = z.T @ z if z.shape[1] <= len(t) else None
        for _ in range(STEPS):
            slopes, determined = _posterior(z, products, t, relevance[self.columns] / noise)
            common = max(np.exp(np.log(relevance).mean()), 0.02 / n_columns)
            relevance = (np.bincount(self.columns, slopes**2) + common) / (np.bincount(self.columns, determined) + 1)
            noise = (np.square(t - z @ slopes).sum() + 1e-4) / max(len(t) - 1 - determined.sum(), 1)
        relevance /= max(relevance[self.columns] @ self.variances, 1e-12)
        return rounded(relevance, relevance / 4)

    def kernel(self, relevance: np.ndarray) -> MaternFeatures:
        factors = np.sqrt(relevance / max(relevance @ self.variances[: len(relevance)], 1e-12)) / LENGTH
        scaled = self.landmarks * factors
        among = _matern(scaled, scaled)
        whitening = dtrtri(np.linalg.cholesky(among + 1e-6 * np.eye(len(among))).T)[0]
        return MaternFeatures(factors, self.landmarks, KERNEL / np.sqrt(max(1 - among.mean(), 0.1)) * whitening)


def unranked(x: Matrix, plain: Transformed) -> Transformed:
    """Return the columns with their heavy tails left in, since a label may be straight in them."""
    steps = tuple(step for step in plain.steps if not isinstance(step, RankTransform))
    return Transformed(through(x, (steps,))[0], steps)


def learn_effects(x: Matrix, plain: Transformed, raw: Transformed, seed: int) -> tuple[Transformed, Effects]:
    """A column enters as in `plain`, as a curve, and, where those differ from that, as it is and as its logarithm."""
    curves = learn_curves(plain.z)
    n_columns = plain.z.shape[1]
    sizes = np.where(np.arange(len(curves.columns)) < n_columns, 1.0, WAVE)
    parts = [plain.then(curves).then(Affine(sizes, np.zeros(())))]
    ranked = np.concatenate([np.zeros(0, int), *(s.columns for s in plain.steps if isinstance(s, RankTransform))])
    parts.append(_standardised(raw.then(ColumnSubset(ranked, True))))
    logged, logarithms = _logarithms(raw.z, through(0 * x[:1], (raw.steps,))[0][0], curves.curved)
    parts.append(_standardised(raw.then(ColumnSubset(logged, True)).then(logarithms)))
    view = side_by_side(*parts)
    landmarks, _ = group_centres(distinct(view.z[:, :n_columns], GROUP * LANDMARKS, np.random.default_rng(seed)))
    return view, Effects(np.r_[curves.columns, ranked, logged], view.z.var(0), landmarks)


def _logarithms(z: np.ndarray, zero: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, Logarithms]:
    """`zero` is where a cell of 0 lies in each column."""
    above = z[:, among] - zero[among]
    centred = above - above.mean(0)
    chosen = (above.min(0) > -1e-9 * above.std(0)) & (np.mean(centred**3, axis=0) > SKEWED * above.std(0) ** 3)
    small = np.array([np.quantile(column[column > 1e-9 * column.std()], 0.05) for column in above.T[chosen]])
    return among[chosen], Logarithms(zero[among[chosen]], rounded(small, small) / 2)


def _standardised(seen: Transformed) -> Transformed:
    sd = seen.z.std(0)
    return seen.then(Affine(1 / sd, -seen.z.mean(0) / sd))


def _posterior(z: np.ndarray, products: np.ndarray | None, t: np.ndarray, prior: np.ndarray) -> tuple[Matrix, Matrix]:
    """Return the slopes, and how far the labels determine each. `prior` holds their variances over the noise's."""
    if products is not None:
        covariance = np.linalg.inv(products + np.diag(1 / prior))
        return covariance @ (t @ z), np.maximum(1 - covariance.diagonal() / prior, 0)
    solved = np.linalg.inv((z * prior) @ z.T + np.eye(len(t))) @ z
    return prior * (t @ solved), np.maximum(prior * np.vecdot(z.T, solved.T), 0)


def _matern(x: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    distance = x @ (-6 * landmarks.T)
    distance += 3 * np.vecdot(x, x)[:, None]
    distance += 3 * np.vecdot(landmarks, landmarks)
    np.sqrt(distance.clip(0, 1e4, out=distance), out=distance)
    return (1 + distance) / np.exp(distance)
