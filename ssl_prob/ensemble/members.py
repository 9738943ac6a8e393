"""The programs that "auto" tries.

The first is always plain logistic regression, to which the blend leans. The next two see the smooth and graph views.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from ssl_prob import models
from ssl_prob.features.transforms import ZeroPadding
from ssl_prob.features.views import WIDTH, Transformed, Views, compact
from ssl_prob.inference.estimate import Settings
from ssl_prob.program.trace import Model

SCALE = 2.0  # the features carry each member's prior variance, so that one compiled program serves them all
MAP = Settings("map", tol=1e-7)
# Few steps keep EM near the labels when the model is wrong, and a right model has most of its gain by then.
EM = Settings("em", max_steps=15, tol=0)
ROWS_A_LABEL = 5.0  # what the whole pool weighs in the tied Gaussian, for each label


class Candidate(NamedTuple):
    name: str
    model: Model
    seen: Transformed
    settings: Settings
    supervised: bool = False


def candidates(views: Views, counts: np.ndarray, seed: int) -> list[Candidate]:
    """`counts` are the labels of each class."""
    found = _for_documents(views, counts) if issparse(views.plain.z) else _for_tables(views, counts, seed)
    return [candidate._replace(settings=replace(candidate.settings, seed=seed)) for candidate in found]


def smooth_and_graph(features: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Those two views, from the `features` of each candidate."""
    return [Transformed(z).spread().z for z in features[1:3]]


def _for_tables(views: Views, counts: np.ndarray, seed: int) -> Iterator[Candidate]:
    yield _logistic("logistic", views.plain, 30, supervised=True)
    yield _logistic("logistic, kernel", views.smooth, 80, supervised=True)
    yield _logistic("logistic, graph", views.graph, 50)
    few = compact(views.plain, seed)
    weight = min(1.0, ROWS_A_LABEL * int(counts.sum()) / max(len(few.z) - int(counts.sum()), 1))
    yield Candidate("gaussian, tied", models.gaussian("tied"), few, replace(EM, unlabeled_weight=weight))
    yield Candidate("gaussian, full", models.gaussian("full"), few, EM)


def _for_documents(views: Views, counts: np.ndarray) -> Iterator[Candidate]:
    yield Candidate("logistic", models.logistic(10.0), views.plain, MAP, supervised=True)
    yield _logistic("logistic, topics", views.smooth, 50)
    yield _logistic("logistic, graph", views.graph, 50)
    if not (views.plain.z.data < 0).any():
        settings = replace(EM, max_steps=8, class_shares=tuple(shrunk_shares(counts).tolist()))
        yield Candidate("multinomial", models.multinomial(smoothing=0.04), views.plain, settings)


def _logistic(name: str, seen: Transformed, logit_variance: float, supervised: bool = False) -> Candidate:
    seen = seen.spread(logit_variance / SCALE**2).then(ZeroPadding(WIDTH))
    return Candidate(name, models.logistic(SCALE), seen, MAP, supervised)


def shrunk_shares(counts: np.ndarray) -> np.ndarray:
    """The labels' class shares, drawn towards equal ones by as much of their spread as chance explains."""
    k, expected = len(counts), counts.mean()
    chi_square = np.square(counts - expected).sum() / max(expected, 1e-9)
    chance = (k - 1) / max(chi_square, k - 1)
    return chance / k + (1 - chance) * (counts + 0.5) / (counts.sum() + k / 2)
