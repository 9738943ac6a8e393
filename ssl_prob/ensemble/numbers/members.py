"""The regressions that "auto" tries. Each is ridge regression on its own features, learned from all rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import issparse

from ssl_prob.ensemble.numbers.effects import Effects, learn_effects, unranked
from ssl_prob.features.effects import Relevance
from ssl_prob.features.embedded import EmbeddedFeatures
from ssl_prob.features.matrix import Features, Matrix
from ssl_prob.features.transforms import SideBySide, Transform
from ssl_prob.features.vector_views import VectorViews, learn_vector_views
from ssl_prob.features.views import Views, kernel, learn_views

CLUSTERS = 4  # the graph's features are learned as for so many classes


@dataclass(frozen=True, eq=False)
class Member:
    """All of a member that no label has shaped."""

    saved_as = "NumberMember"

    name: str
    view: tuple[Transform, ...]
    supervised: bool = True  # it takes no more from unlabeled rows than the columns' scales and a kernel's landmarks
    effects: Effects | None = None  # if labels say how much each column matters
    prior: float = 1.0  # its share of the weight before any label, relative to the others'
    selects: bool = False  # rows are chosen by what they would teach it
    interacts: bool = False  # a kernel over those columns stands beside their own effects

    def steps(self, relevance: np.ndarray) -> tuple[Transform, ...]:
        """Return those that follow the view, given the `relevance` of its effects."""
        assert self.effects is not None
        own = (Relevance(np.sqrt(relevance[self.effects.columns])),)
        return (SideBySide((own, (self.effects.kernel(relevance),))),) if self.interacts else own


def members_for(x: Matrix, features: Features, seed: int) -> tuple[Member, ...]:
    """The labels' scale is chosen for the first. The order of the rows changes none."""
    x = x[np.argsort(x @ np.random.default_rng(0).random(x.shape[1]), kind="stable")]
    if isinstance(features, EmbeddedFeatures):
        return tuple(_for_vectors(x, learn_vector_views(x, features, CLUSTERS, seed), seed))
    views = learn_views(x, CLUSTERS, seed, features.kind == "text")
    return tuple(_for_documents(views, "") if issparse(views.plain.z) else _for_tables(x, views, "", seed))


def _for_tables(x: Matrix, views: Views, prefix: str, seed: int) -> Iterator[Member]:
    raw = unranked(x, views.plain)
    curves, effects = learn_effects(x, views.plain, raw, seed)
    yield Member(f"{prefix}sparse effects", curves.steps, effects=effects)
    yield Member(f"{prefix}sparse effects and kernel", curves.steps, effects=effects, selects=True, interacts=True)
    yield Member(f"{prefix}ridge", (views.wide or views.plain).steps)
    yield Member(f"{prefix}kernel", views.smooth.steps, prior=0.5)
    yield Member(f"{prefix}graph", views.graph.steps, supervised=False, prior=0.25)


def _for_documents(views: Views, prefix: str) -> Iterator[Member]:
    yield Member(f"{prefix}ridge", views.plain.steps)
    yield Member(f"{prefix}topics", views.smooth.steps, supervised=False, selects=True)
    yield Member(f"{prefix}graph", views.graph.steps, supervised=False, prior=0.25)


def _for_vectors(x: Matrix, views: VectorViews, seed: int) -> Iterator[Member]:
    smooth = kernel(views.vectors.leading, np.random.default_rng(seed))
    yield Member("ridge", views.plain.steps)
    yield Member("kernel", smooth.steps, supervised=False, selects=True)
    yield Member("neighbours", views.vectors.smoothed.steps, supervised=False)
    if views.table is not None:
        yield from _for_tables(x, views.table, "columns: ", seed)
    if views.words is not None and views.everything is not None:
        yield from _for_documents(views.words, "words: ")
        yield Member("both: ridge", views.everything.steps, supervised=False)
