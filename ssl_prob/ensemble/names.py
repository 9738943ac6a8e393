"""What the classes' names say of the rows, and whether the labels bear it out."""

import numpy as np
from scipy.special import logsumexp, softmax

from ssl_prob.ensemble.solvers.centres import Centres, ClassNames, unit_rows
from ssl_prob.features.embedded import EmbeddedFeatures
from ssl_prob.features.matrix import Matrix
from ssl_prob.features.transforms import Affine, ColumnSubset, RowNormalizer
from ssl_prob.features.vector_views import VectorViews
from ssl_prob.features.views import Transformed, side_by_side
from ssl_prob.labels.evidence import Likelihoods

OWN_SHARE = 0.4  # of a row's own vector, beside its neighbours'
EM_STEPS = 3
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


def beside_rows(views: VectorViews, names: np.ndarray) -> Transformed:
    """The rows' own vectors, with the names among them."""
    rows = views.centred.derived(_unit)
    return rows.then(ClassNames(_placed(names, _through(views.centred, names)), 0))


def beside_neighbours(views: VectorViews, names: np.ndarray) -> Transformed:
    """The rows' components, drawn towards their neighbours', with the names among them."""
    leading, smoothed = views.vectors
    rows = leading.derived(_towards, smoothed)
    return rows.then(ClassNames(_placed(names, _through(leading, names)), EM_STEPS))


def _unit(seen: Transformed) -> Transformed:
    return seen.then(RowNormalizer())


def _towards(leading: Transformed, smoothed: Transformed) -> Transformed:
    mixing = np.kron([[OWN_SHARE], [1 - OWN_SHARE]], np.eye(leading.z.shape[1]))
    return side_by_side(leading, smoothed).then(Affine(mixing, np.zeros(()))).then(RowNormalizer())


def _through(seen: Transformed, vectors: np.ndarray) -> np.ndarray:
    """Vectors after the steps that made these rows, but for the first, which picks the vectors' columns."""
    for step in seen.steps[1:]:
        vectors = step(vectors)
    return vectors


def _placed(names: np.ndarray, moved: np.ndarray) -> np.ndarray:
    return unit_rows(moved) * names.any(1, keepdims=True)
