"""The programs that "auto" tries.

The first is always plain logistic regression, to which the blend leans. The next two see the smooth and graph views.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse
from scipy.special import softmax

from ssl_prob import models
from ssl_prob.ensemble.names import named_views
from ssl_prob.ensemble.solvers.base import MemberSolver, shrunk_shares
from ssl_prob.ensemble.solvers.members import logits_of, solver_for
from ssl_prob.estimation.gain import Predictions
from ssl_prob.features.effects import learn_curves
from ssl_prob.features.embedded import EmbeddedFeatures
from ssl_prob.features.matrix import Features, Matrix
from ssl_prob.features.products import Damped
from ssl_prob.features.transforms import Affine, ColumnSubset, RowNormalizer, ZeroPadding
from ssl_prob.features.vector_views import VectorViews, learn_vector_views
from ssl_prob.features.views import WIDTH, Transformed, Views, compact, learn_views, whitened
from ssl_prob.inference.estimate import Settings
from ssl_prob.inference.learner import Folds
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.models.linear import log_odds
from ssl_prob.models.normal import isotropic
from ssl_prob.program.trace import Model
from ssl_prob.runtime.frequency import Frequency
from ssl_prob.runtime.reuse import Reusable
from ssl_prob.runtime.threads import together

SCALE = 2.0  # the features carry each member's prior variance, so that one compiled program serves them all
MAP = Settings("map", tol=1e-7)
# Few steps keep EM near the labels when the model is wrong, and a right model has most of its gain by then.
EM = Settings("em", max_steps=15, tol=0)
FOREST = "forest"
LONG = 100.0  # the length of a document, beside which the intercept's 1 counts for nothing
COMPONENTS_A_CLASS = 16  # of vectors, for the tied Gaussian, whose cost grows as their square


class Candidate(NamedTuple):
    name: str
    model: Model
    seen: Transformed
    settings: Settings
    supervised: bool = False
    worded: bool = False  # it needs the words of a text that also has a vector
    prior: float = 1.0  # its share of the weight before any label, relative to the others'
    named: bool = False  # it starts from the classes' names

    def solver(self, frequency: Frequency, n_classes: int) -> MemberSolver:
        return solver_for(self.model, self.seen.steps, self.settings, self.seen.z, frequency, n_classes)


def candidates(
    features: Features, x: Reusable[Matrix], counts: np.ndarray, seed: int, names: np.ndarray | None = None
) -> list[Candidate]:
    """`counts` are the labels of each class, and `names` the vectors of the classes' names."""
    if isinstance(features, EmbeddedFeatures):
        views = x.result(learn_vector_views, features, len(counts), seed)
        return _seeded(chain(_for_vectors(views, counts), () if names is None else _for_names(views, names)), seed)
    return on_views(x.result(learn_views, len(counts), seed, features.kind == "text"), counts, seed)


def boosting_for(features: Features, x: Reusable[Matrix], n_classes: int, seed: int) -> Candidate | None:
    """A member for tables. It is slow, so it is fitted only where the others leave it something to gain."""
    if isinstance(features, EmbeddedFeatures):
        return None
    plain = x.result(learn_views, n_classes, seed, features.kind == "text").plain
    if issparse(plain.z):
        return None
    return Candidate(
        "boosting", log_odds(), plain.derived(_damped), replace(MAP, seed=seed), supervised=True, prior=2.0
    )


def _damped(plain: Transformed) -> Transformed:
    return plain.then(Damped(0.5 / np.maximum(plain.z.std(0), 1e-9)))


def on_views(views: Views, counts: np.ndarray, seed: int) -> list[Candidate]:
    return _seeded(_for_documents(views, counts) if issparse(views.plain.z) else _for_tables(views, counts, seed), seed)


def _seeded(found: Iterator[Candidate], seed: int) -> list[Candidate]:
    return [candidate._replace(settings=replace(candidate.settings, seed=seed)) for candidate in found]


def _for_tables(views: Views, counts: np.ndarray, seed: int) -> Iterator[Candidate]:
    yield _on_all_columns("logistic", views, 30)
    yield _logistic("logistic, kernel", views.smooth, 80, supervised=True)._replace(prior=0.5)
    yield _logistic("logistic, graph", views.graph, 50)
    few = views.plain.derived(compact, seed)
    weighted = replace(EM, unlabeled_weight=_pool_weight(few, counts, 5.0))
    yield Candidate("gaussian, tied", models.gaussian("tied"), few, weighted, prior=2.0)
    yield Candidate("gaussian, full", models.gaussian("full"), few, EM)
    yield _on_all_columns("logistic, shrunk", views, 3)
    yield _logistic("logistic, whitened", views.plain.derived(whitened, seed), 50)
    curved = views.plain.derived(_curved)
    yield Candidate("logistic, sparse effects", models.logistic(SCALE), curved, MAP, supervised=True)
    yield Candidate(FOREST, log_odds(), views.wide or views.plain, MAP, supervised=True, prior=2.0)


def _on_all_columns(name: str, views: Views, logit_variance: float) -> Candidate:
    if views.wide is None:
        return _logistic(name, views.plain, logit_variance, supervised=True)
    return Candidate(name, models.logistic(logit_variance**0.5), views.wide, MAP, supervised=True)


def _curved(plain: Transformed) -> Transformed:
    seen = plain.then(learn_curves(plain.z))
    return seen.then(Affine(np.ones(seen.z.shape[1]), -seen.z.mean(0))).then(ZeroPadding(WIDTH))


def _for_documents(views: Views, counts: np.ndarray) -> Iterator[Candidate]:
    # On few labels of long sparse rows, an intercept or a common class would take most predictions.
    balanced = replace(MAP, class_shares=(1 / len(counts),) * len(counts))
    long = views.plain.derived(_long)
    yield Candidate("logistic", models.logistic(10 / LONG), long, balanced, supervised=True, prior=1.5)
    yield _logistic("logistic, topics", views.smooth, 50)
    yield _logistic("logistic, graph", views.graph, 50)
    if not (views.plain.z.data < 0).any():
        settings = replace(EM, max_steps=8, class_shares=tuple(shrunk_shares(counts).tolist()))
        yield Candidate("multinomial", models.multinomial(smoothing=0.04), views.plain, settings)


def _long(plain: Transformed) -> Transformed:
    return plain.then(RowNormalizer(LONG))


def _for_vectors(views: VectorViews, counts: np.ndarray) -> Iterator[Candidate]:
    # Clusters of vectors are seldom quite the classes, so a class must be kept from taking over its neighbour's.
    shares = tuple(shrunk_shares(counts).tolist())
    held = replace(EM, max_steps=8, class_shares=shares, unlabeled_weight=_pool_weight(views.plain, counts, 2.5))
    width = COMPONENTS_A_CLASS * len(counts)
    yield _logistic("logistic", views.plain, 80, supervised=True)._replace(prior=3.0)
    yield Candidate("gaussian, isotropic", isotropic(), views.vectors.leading, held)
    yield _logistic("logistic, neighbours", views.vectors.smoothed, 80)
    if views.table is not None:
        yield _on_all_columns("columns: logistic", views.table, 30)
        yield _logistic("columns: kernel", views.table.smooth, 80, supervised=True)
    if views.words is None or views.both is None or views.everything is None:
        yield Candidate("gaussian, tied", models.gaussian("tied"), views.vectors.leading.derived(_first, width), held)
        return
    worded = [
        *(c._replace(name=f"words: {c.name}", prior=1.0) for c in _for_documents(views.words, counts)),
        _logistic("both: logistic", views.everything, 80),
        _logistic("both: neighbours", views.both.smoothed, 80),
        Candidate("both: gaussian, tied", models.gaussian("tied"), views.both.leading.derived(_first, width), held),
    ]
    yield from (candidate._replace(worded=True) for candidate in worded)


def _for_names(views: VectorViews, names: np.ndarray) -> Iterator[Candidate]:
    own, near = named_views(views, names)
    yield Candidate("names", log_odds(), own, MAP, supervised=True, prior=2.0, named=True)
    yield Candidate("names, neighbours", log_odds(), near, MAP, prior=4.0, named=True)


def _first(seen: Transformed, width: int) -> Transformed:
    return seen.then(ColumnSubset(np.arange(min(width, seen.z.shape[1])), True))


def _pool_weight(seen: Transformed, counts: np.ndarray, rows_a_label: float) -> float:
    """The λ at which the whole pool weighs as much as so many rows for each label."""
    return min(1.0, rows_a_label * round(counts.sum()) / max(len(seen.z) - round(counts.sum()), 1))


def _logistic(name: str, seen: Transformed, logit_variance: float, supervised: bool = False) -> Candidate:
    return Candidate(name, models.logistic(SCALE), seen.derived(_scaled, logit_variance), MAP, supervised)


def _scaled(seen: Transformed, logit_variance: float) -> Transformed:
    return seen.spread(logit_variance / SCALE**2).then(ZeroPadding(WIDTH))


def judges(views: Views, labels: Likelihoods, n_classes: int, seed: int, folds: Folds) -> list[Predictions]:
    """The members as judges of another program: they say where it is right on rows that have no label."""

    def judge(candidate: Candidate) -> Predictions:
        z = candidate.seen.z
        estimate, held_out, learned = candidate.solver(None, n_classes).solve(labels, folds)
        logits = logits_of(candidate.model, estimate.params, learned[0](z) if learned else z)
        return Predictions(softmax(logits, axis=1), softmax(held_out, axis=1))

    tried = on_views(views, labels.tally(n_classes), seed)
    return together((partial(judge, candidate) for candidate in tried), "Fitting the reference model")
