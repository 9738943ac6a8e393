"""The trees of scikit-learn's histogram boosting, to which it has no public way."""

from typing import Any

import numpy as np


def node_tables(model: Any) -> list[np.ndarray]:
    """A record array for each tree, by round and then by class. Its children are numbered within the tree."""
    return [tree.nodes for trees in model._predictors for tree in trees]


def starting_scores(model: Any) -> np.ndarray:
    """What the trees' values are added to."""
    return model._baseline_prediction.ravel()
