"""The regressions that "auto" tries. Each is a learner on features that were learned from all rows."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.sparse import issparse

from ssl_prob.ensemble.numbers.ridge import spectrum_of
from ssl_prob.features.embedded import EmbeddedFeatures
from ssl_prob.features.matrix import Features, Matrix
from ssl_prob.features.transforms import Affine, Transform
from ssl_prob.features.vector_views import learn_vector_views
from ssl_prob.features.views import learn_views

CLUSTERS = 4  # the graph's features are learned as for so many classes


class Learned(NamedTuple):
    steps: tuple[Transform, ...]  # from the member's features to one column
    held_out: np.ndarray  # each label's prediction from the others


class Learner(Protocol):
    def fit(self, z: Matrix, t: np.ndarray, weights: np.ndarray) -> Learned: ...


@dataclass(frozen=True)
class Ridge:
    saved_as = "Ridge"

    def fit(self, z: Matrix, t: np.ndarray, weights: np.ndarray) -> Learned:
        slopes, intercept, held_out = spectrum_of(z, weights).solve(t)
        return Learned((Affine(slopes[:, None], np.array(intercept)),), held_out)


@dataclass(frozen=True, eq=False)
class Member:
    """All of a member that no label has shaped."""

    saved_as = "NumberMember"

    name: str
    view: tuple[Transform, ...]
    learner: Learner
    supervised: bool  # it takes no more from unlabeled rows than the columns' scales


def members_for(x: Matrix, features: Features, seed: int) -> tuple[Member, ...]:
    """The first is always plain ridge regression."""
    if isinstance(features, EmbeddedFeatures):
        found = learn_vector_views(x, features, CLUSTERS, seed)
        seen = [("ridge", found.plain, True), ("ridge, neighbours", found.vectors.smoothed, False)]
    else:
        views = learn_views(x, CLUSTERS, seed, features.kind == "text")
        seen = [
            ("ridge", views.wide or views.plain, True),
            ("kernel", views.smooth, not issparse(views.plain.z)),
            ("graph", views.graph, False),
        ]
    return tuple(Member(name, view.steps, Ridge(), supervised) for name, view, supervised in seen)
