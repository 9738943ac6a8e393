"""Rank rows by how likely they are to be of one class, quickly enough to do it after every batch of a search.

A search needs an order and no probabilities, and its labels are mostly near misses. So this is a linear SVM that
gives the few rows of the class most of the weight, with about the settings of ASReview's default model. Its features
are learned once, from all rows.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy import sparse

from ssl_prob.estimation.refits import MOST_ROWS
from ssl_prob.features.matrix import Matrix
from ssl_prob.features.transforms import beside
from ssl_prob.features.views import documents, learn_views

# Shares of the features' variance.
NUMBERS = 0.3, 0.4, 0.3  # the plain, the smooth and the graph view of a table
WORDS = 0.3, 0.2  # the words and the topics of documents
FIELDS = 0.5  # their columns, each by itself, so that a word counts for more in a title than in a long text
OTHERS = 0.1  # the weight of all labels of other classes, if those of the class have 1
C = 0.1


def search_features(x: Matrix, fields: Sequence[Matrix], words: bool, seed: int) -> Matrix:
    """`fields` are the word counts of each text column, if there are several."""
    sample = np.random.default_rng(seed).permutation(x.shape[0])[:MOST_ROWS]
    views = learn_views(x[np.sort(sample)], 2, seed, words=words)
    used = views.wide or views.plain, views.smooth, views.graph
    parts = [view.z if len(sample) == x.shape[0] else reduce(lambda z, step: step(z), view.steps, x) for view in used]
    if not sparse.issparse(views.plain.z):
        return beside([np.sqrt(share) * z for share, z in zip(NUMBERS, parts, strict=True)])
    parts[2:] = [documents(counts).z for counts in fields]
    shares = np.r_[WORDS, np.full(len(fields), FIELDS / max(len(fields), 1))]
    scaled = [sparse.csr_array(np.sqrt(share) * z) for share, z in zip(shares / shares.sum(), parts, strict=True)]
    return sparse.hstack(scaled, format="csr")


def scores(z: Matrix, labeled: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """Higher for a likelier row. `hits` marks the `labeled` rows that are of the class, and there must be one."""
    from sklearn.svm import LinearSVC

    if hits.all():  # the nearest rows come first
        return z @ np.asarray(z[labeled].mean(0)).ravel()
    weights = np.where(hits, 1 / hits.sum(), OTHERS / np.sum(~hits))
    x = z[labeled]
    if sparse.issparse(x):  # liblinear takes no wider indices
        x.indices, x.indptr = x.indices.astype(np.int32), x.indptr.astype(np.int32)
    return LinearSVC(C=C, dual=False).fit(x, hits, weights / weights.mean()).decision_function(z)
