"""The features by which a search ranks the rows of X, and those by which new rows are compared with old ones."""

import numpy as np
import pandas as pd
from scipy import sparse

from ssl_prob.features.embedded import EmbeddedFeatures, Embedding, learn_blended
from ssl_prob.features.matrix import Matrix, Rows
from ssl_prob.features.pretrained.model import Pretrained
from ssl_prob.features.sources import parts_of
from ssl_prob.runtime.reuse import Reusable, applied
from ssl_prob.selection.coverage import embedded
from ssl_prob.selection.ranking import search_features

VECTORS, COLUMNS = 1.0, 0.5  # weights in the features' variance
WORDS = 0.3, 4.0  # the least and the most weight of the words, which grows with their number
AS_TELLING = 25  # different words in a text, which then weigh as much as its vector
INDICATOR = 2.0  # standard deviations between 0 and 1, as if both were as common


def search_features_of(X: Reusable[Rows], encoder: Pretrained | None, seed: int) -> Matrix:
    features = learn_blended(X, encoder, None)
    x = applied(features, X).value
    if not isinstance(features, EmbeddedFeatures):
        fields = features.by_text_column(X.value)
        return search_features(x, fields if len(fields) > 1 else (), features.kind == "text", seed)
    vectors, columns, words = features.positions()
    centred = (z := _dense(x[:, vectors])) - z.mean(0)
    parts = [(VECTORS, centred / (np.sqrt(np.sum(centred**2) / len(z)) or 1))]
    if len(columns):
        parts.append((COLUMNS, search_features(_dense(x[:, columns]), (), False, seed)))
    if len(words):
        weight = np.clip(np.mean((x[:, words] > 0).sum(1)) / AS_TELLING, *WORDS)
        parts.append((weight, search_features_of(Reusable(_texts(X.value, features.embedding)), None, seed)))
    total = sum(weight for weight, _ in parts)
    scaled = [np.sqrt(weight / total) * z for weight, z in parts]
    return sparse.hstack(list(map(sparse.csr_array, scaled)), format="csr") if len(words) else np.hstack(scaled)


def neighbour_features_of(X: Reusable[Rows], encoder: Pretrained | None, seed: int) -> Matrix:
    """A search's features draw far rows in, and its topics cost much. So words and plain tables do without them."""
    features = learn_blended(X, encoder, None)
    x = applied(features, X).value
    if isinstance(features, EmbeddedFeatures) or (sparse.issparse(x) and features.kind != "text"):
        return search_features_of(X, encoder, seed)
    z = embedded(x)
    if not sparse.issparse(z):  # in units of its spread, a rare category would outweigh all else
        return np.where(np.isin(x, (0, 1)).all(0), INDICATOR * x, z)
    wordless = z.sum(1)[:, None] == 0  # left at the origin, such a row would be every row's neighbour
    return sparse.hstack([z, sparse.csr_array(1.0 * wordless)], format="csr")


def _texts(X: Rows, embedding: Embedding) -> Rows:
    if len(embedding.texts) < 2:
        return embedding.documents(X)
    texts = pd.DataFrame({name: list(cells) for name, cells in parts_of(X).items() if name in embedding.texts})
    texts.attrs = {"text": list(texts)}
    return texts


def _dense(x: Matrix) -> np.ndarray:
    return sparse.csr_array(x).toarray() if sparse.issparse(x) else x
