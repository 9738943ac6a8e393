"""What the classes' names say of the rows, and whether the labels bear it out."""

import numpy as np
from scipy.special import logsumexp, softmax

from ssl_prob.ensemble.solvers.centres import SHARPNESS, Centres, ClassNames, unit_rows
from ssl_prob.features.embedded import EmbeddedFeatures
from ssl_prob.features.matrix import Matrix
from ssl_prob.features.summaries import rounded
from ssl_prob.features.transforms import Affine, ColumnSubset, RowNormalizer
from ssl_prob.features.vector_views import VectorViews
from ssl_prob.features.views import Transformed, side_by_side
from ssl_prob.labels.evidence import Likelihoods

OWN_SHARE = 0.4  # of a row's own vector, beside its neighbours'
EM_STEPS = 3
CAUTIOUS = 7.0  # logits for each unit of cosine, where the names claim rows for their classes
SAMPLE = 2000  # rows that stand for the pool when the names are tested
TRUST = np.array([0.1, 0.3, 0.6])  # shares of the labels that may follow the names, each as likely a priori
REFUTED = 0.1  # the Bayes factor below which names are left out


def are_refuted(names: np.ndarray, features: EmbeddedFeatures, x: Matrix, labels: Likelihoods) -> bool:
    """Whether the labels are clearly likelier if the names mean nothing than if some of the labels follow them."""
    if not labels.known.any():
        return False
    vectors = ColumnSubset(features.positions()[0], True)
    pool = vectors(x[:: x.shape[0] // SAMPLE + 1])
    centre = pool.mean(0)
    nearest = Centres(_placed(names, names - centre), np.zeros(len(names)))
    usual = softmax(nearest(unit_rows(pool - centre)), axis=1).mean(0)
    p = softmax(nearest(unit_rows(vectors(x[labels.known]) - centre)), axis=1)
    given = labels[labels.known]
    lift = given.probability(p) / given.probability(np.tile(usual, (len(p), 1)))
    log_factors = np.log1p(TRUST[:, None] * (lift - 1)).sum(1)
    return bool(logsumexp(log_factors) < np.log(REFUTED * len(TRUST)))


def named_views(views: VectorViews, names: np.ndarray) -> tuple[Transformed, Transformed]:
    """The rows' own vectors, and their components drawn towards their neighbours'. Each has the names among them."""
    cosines = unit_rows(views.raw.z) @ unit_rows(names).T
    if not names.any(1).all():  # any row may then be of a class that has no name
        cosines = np.zeros_like(cosines)
    guesses = softmax(2 * SHARPNESS * cosines, axis=1)
    leaders = np.sort(softmax(CAUTIOUS * cosines, axis=1), axis=1)
    claimed = rounded((leaders[:, -1] - leaders[:, -2]) @ guesses, np.ones(())) / (len(guesses) + len(names))

    def with_names(seen: Transformed, moved: np.ndarray, claimed: np.ndarray, em_steps: int) -> Transformed:
        centre = _balanced_centre(seen.z, guesses)
        rows = seen.then(Affine(np.ones(len(centre)), -centre)).then(RowNormalizer())
        return rows.then(ClassNames(_placed(names, moved - centre), claimed, em_steps))

    leading, smoothed = views.vectors
    near = with_names(leading.derived(_towards, smoothed), _through(leading, names), claimed, EM_STEPS)
    return with_names(views.raw, names, np.zeros(len(names)), 0), near


def _balanced_centre(z: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """The mean of the classes' means. The pool's own mean would lie within a class that has most of the rows."""
    weights = guesses @ (1 / (guesses.sum(0) + 2))  # a class of a row or two counts for less
    weights /= weights.sum()
    return rounded(weights @ z, weights.max() * z.std(0))


def _towards(leading: Transformed, smoothed: Transformed) -> Transformed:
    mixing = np.kron([[OWN_SHARE], [1 - OWN_SHARE]], np.eye(leading.z.shape[1]))
    return side_by_side(leading, smoothed).then(Affine(mixing, np.zeros(())))


def _through(seen: Transformed, vectors: np.ndarray) -> np.ndarray:
    """Vectors after the steps that made these rows, but for the first, which picks the vectors' columns."""
    for step in seen.steps[1:]:
        vectors = step(vectors)
    return vectors


def _placed(names: np.ndarray, moved: np.ndarray) -> np.ndarray:
    return unit_rows(moved) * names.any(1, keepdims=True)
