"""The features by which a search ranks the rows of X."""

import numpy as np
from scipy import sparse

from ssl_prob.features.embedded import EmbeddedFeatures, learn_blended
from ssl_prob.features.encoder import Matrix, Rows
from ssl_prob.features.pretrained.model import Pretrained
from ssl_prob.runtime.reuse import applied
from ssl_prob.selection.ranking import search_features

VECTORS, COLUMNS, WORDS = 1.0, 0.5, 1.0  # their weights in the features' variance


def searched(X: Rows, encoder: Pretrained | None, seed: int) -> Matrix:
    features = learn_blended(X, encoder, None)
    x = applied(features, X)
    if not isinstance(features, EmbeddedFeatures):
        fields = features.by_text_column(X)
        return search_features(x, fields if len(fields) > 1 else (), features.kind == "text", seed)
    vectors, columns, words = features.positions()
    centred = (z := _dense(x[:, vectors])) - z.mean(0)
    parts = [(VECTORS, centred / (np.sqrt(np.sum(centred**2) / len(z)) or 1))]
    if len(columns):
        parts.append((COLUMNS, search_features(_dense(x[:, columns]), (), False, seed)))
    if len(words):
        parts.append((WORDS, search_features(x[:, words], (), True, seed)))
    total = sum(weight for weight, _ in parts)
    scaled = [np.sqrt(weight / total) * z for weight, z in parts]
    return sparse.hstack(list(map(sparse.csr_array, scaled)), format="csr") if len(words) else np.hstack(scaled)


def _dense(x: Matrix) -> np.ndarray:
    return sparse.csr_array(x).toarray() if sparse.issparse(x) else x
