"""What the members see when an encoder has made vectors of the texts or images. No label is read."""

from typing import NamedTuple

import numpy as np

from ssl_prob.features.embedded import EmbeddedFeatures
from ssl_prob.features.encoder import Matrix
from ssl_prob.features.transforms import ColumnSubset, RowNormalizer, SideBySide
from ssl_prob.features.views import WIDTH, Transformed, Views, columns, diffusion, learn_views, principal
from ssl_prob.runtime.reuse import once


class VectorViews(NamedTuple):
    plain: Transformed  # the vectors, beside a table's other columns
    smooth: Transformed
    graph: Transformed
    words: Views | None


@once()
def learn_vector_views(features: EmbeddedFeatures, x: Matrix, n_classes: int, seed: int) -> VectorViews:
    rng, (of_vectors, of_columns, of_words) = np.random.default_rng(seed), features.positions()
    plain, words = Transformed(x).then(ColumnSubset(of_vectors, True)).spread(), None
    if len(of_columns):
        others = Transformed(x).then(ColumnSubset(of_columns, True))
        plain = _side_by_side(plain, columns(others.z).after(others))
    if len(of_words):
        counts = Transformed(x).then(ColumnSubset(of_words, False))
        words = Views(*(view.after(counts) for view in learn_views(counts.z, n_classes, seed, words=True)))
    smooth = plain.spread(1.0, principal(plain.z, WIDTH, seed)).then(RowNormalizer()).spread()
    return VectorViews(plain, smooth, diffusion(smooth, n_classes, rng), words)


def _side_by_side(*views: Transformed) -> Transformed:
    return Transformed(np.hstack([view.z for view in views]), (SideBySide(tuple(view.steps for view in views)),))
