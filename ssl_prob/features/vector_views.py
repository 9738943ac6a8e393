"""What the members see when an encoder has made vectors of the texts or images. No label is read."""

from typing import NamedTuple

import numpy as np

from ssl_prob.features.embedded import EmbeddedFeatures
from ssl_prob.features.matrix import Matrix, SparseTable
from ssl_prob.features.transforms import ColumnSubset, RowNormalizer, affinities
from ssl_prob.features.views import WIDTH, Transformed, Views, averaged, distinct, learn_views, principal, side_by_side

ANCHORS = 8000  # rows of the neighbour graph
RESTART, STEPS = 0.1, 30  # of personalised PageRank, which spreads each row's vector over that graph


class Components(NamedTuple):
    leading: Transformed  # the principal components, in rows of one length
    smoothed: Transformed  # those, averaged over the neighbour graph


class VectorViews(NamedTuple):
    plain: Transformed  # the vectors, beside a table's other columns
    vectors: Components
    raw: Transformed  # the vectors as the encoder gave them
    table: Views | None = None  # of the other columns
    words: Views | None = None
    both: Components | None = None  # of the vectors beside the words' topics
    everything: Transformed | None = None  # `plain` beside the topics


def learn_vector_views(x: Matrix, features: EmbeddedFeatures, n_classes: int, seed: int) -> VectorViews:
    of_vectors, of_columns, of_words = features.positions()

    def views_of(columns: np.ndarray, words: bool) -> Views:
        many = not words and features.inner.sparse
        kept = Transformed(x).then(ColumnSubset(columns, not (words or many)))
        return learn_views(SparseTable(kept.z) if many else kept.z, n_classes, seed, words=words).after(kept)

    raw = Transformed(x).then(ColumnSubset(of_vectors, True))
    plain = raw.spread()
    vectors = _components(plain, seed)
    found = VectorViews(plain, vectors, raw)
    if len(of_columns):
        table = views_of(of_columns, False)
        found = found._replace(plain=side_by_side(plain, table.plain), table=table)
    if len(of_words):
        words = views_of(of_words, True)
        both = _components(side_by_side(vectors.leading, words.smooth), seed)
        found = found._replace(words=words, both=both, everything=side_by_side(found.plain, words.smooth))
    return found


def _components(seen: Transformed, seed: int) -> Components:
    axes = principal(seen.z, WIDTH, seed)
    spreads = (seen.z @ axes).std(0)  # a few rows span fewer dimensions, and a Gaussian would magnify the rest
    leading = seen.spread(1.0, axes[:, spreads >= 1e-6 * spreads[0]]).then(RowNormalizer()).spread()
    values = anchors = distinct(leading.z, ANCHORS, np.random.default_rng(seed))
    edges = affinities(anchors, anchors)
    edges = edges + edges.T
    for _ in range(STEPS):
        values = RESTART * anchors + (1 - RESTART) * (edges @ values) / (edges.sum(1)[:, None] + 1e-9)
    return Components(leading, averaged(leading, anchors, values))
