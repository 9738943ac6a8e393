"""Rank rows by how likely they are to be of one class, quickly enough to do it after every batch of a search."""

import numpy as np

from ssl_prob.features.encoder import Matrix
from ssl_prob.features.views import learn_views


def search_features(x: Matrix, words: bool, seed: int) -> Matrix:
    return learn_views(x, 2, seed, words=words).plain.z


def scores(z: Matrix, labeled: np.ndarray, hits: np.ndarray) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(class_weight="balanced", max_iter=500).fit(z[labeled], hits).decision_function(z)
