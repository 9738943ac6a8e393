"""scikit-learn's histogram boosting, on the columns and on the products of those that interact.

A tree splits on one column at a time, so it takes thousands of labels to find a pair of which neither matters alone.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from ssl_prob.ensemble.solvers.base import Solution
from ssl_prob.ensemble.solvers.forest import NUDGE, Forest, coarse
from ssl_prob.features.products import beyond_linear, interactions, with_products
from ssl_prob.inference.learner import Folds
from ssl_prob.inference.solver import Estimate, Stop
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.runtime.internals.boosted_trees import node_tables, starting_scores
from ssl_prob.runtime.interrupts import checkpoint

ROUNDS, LEAF, LEAST_LEAF = 100, 20, 5
RATE = 0.2  # twice the usual, which leaves hard patterns half learned; other members cover the noisy ones
ABSENT = -20.0  # the logit of a class that has no label
BLOCK_WAYS = 2**15  # of a row through a tree, which fit in the cache together


@dataclass(frozen=True, eq=False)
class BoostedTrees:
    """The trees as plain arrays. It gives logits. It was learned from labels, so a refit must learn it again."""

    saved_as = "BoostedTrees"

    products: np.ndarray  # which follow the columns
    trees: Forest  # a leaf holds one number
    classes: np.ndarray  # to whose logit each tree adds
    offsets: np.ndarray  # (classes,)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        size = BLOCK_WAYS // max(len(self.classes), 1) + 1
        blocks = (self._sums(x[start : start + size]) for start in range(0, max(len(x), 1), size))
        return np.concatenate(list(blocks)) + self.offsets

    def _sums(self, x: np.ndarray) -> np.ndarray:
        roots = self.trees.roots
        leaves = self.trees.leaves(
            with_products(x, self.products), np.arange(len(x)).repeat(len(roots)), np.tile(roots, len(x))
        )
        return self.trees.shares[leaves].reshape(len(x), len(roots)) @ np.eye(len(self.offsets))[self.classes]


class Booster(NamedTuple):
    """scikit-learn's own fit, which predicts faster than the arrays do."""

    model: Any  # None if the labels have fewer than two classes
    products: np.ndarray
    unscored: np.ndarray  # (classes,): the logits of the classes that the model gives no score

    @property
    def scored(self) -> np.ndarray:
        """Of two classes, only the second has a score."""
        classes = np.zeros(0, int) if self.model is None else self.model.classes_
        return classes[1:] if len(classes) == 2 else classes

    def __call__(self, x: np.ndarray) -> np.ndarray:
        logits = np.tile(self.unscored, (len(x), 1))
        if self.model is not None and len(x):
            with threadpool_limits(1, "openmp"):
                scores = self.model.decision_function(with_products(x, self.products))
            logits[:, self.scored] = scores.reshape(len(x), -1)
        return logits

    def as_arrays(self) -> BoostedTrees:
        offsets = self.unscored.copy()
        if self.model is None:
            none = np.zeros(0, int)
            bare = Forest(none, none, np.zeros(0), np.c_[none, none], np.zeros((0, 1)))
            return BoostedTrees(self.products, bare, none, offsets)
        tables = node_tables(self.model)
        sizes = list(map(len, tables))
        roots = np.cumsum([0, *sizes[:-1]])
        nodes = np.concatenate(tables)
        columns = np.where(nodes["is_leaf"], -1, nodes["feature_idx"].astype(int))
        children = np.c_[nodes["left"], nodes["right"]].astype(int) + roots.repeat(sizes)[:, None]
        values = np.where(nodes["is_leaf"], nodes["value"], 0.0)
        trees = Forest(roots, columns, nodes["num_threshold"] + NUDGE, children, values[:, None])
        offsets[self.scored] = starting_scores(self.model)
        return BoostedTrees(self.products, trees, np.resize(self.scored, len(tables)), offsets)


@dataclass(frozen=True, eq=False)
class Boosting:
    """It learns from the sure labels."""

    z: np.ndarray
    counts: np.ndarray
    n_classes: int
    seed: int

    def solve(self, labels: Likelihoods, folds: Folds) -> Solution:
        trees = self.fitted(labels).as_arrays()
        return Solution(Estimate({}, [0.0], True, Stop.NO_PARAMETERS), self.held_out(labels, folds), (trees,))

    def held_out(self, labels: Likelihoods, folds: Folds) -> np.ndarray:
        parts = [
            self.fitted(own)(self.z[rows]) for own, rows in zip(folds.labelings(labels), folds.scored, strict=True)
        ]
        return np.concatenate([np.zeros((0, self.n_classes)), *parts])

    def refits(self, labelings: Likelihoods) -> np.ndarray:
        return np.array([self.fitted(labelings[f])(self.z) for f in range(len(labelings))])

    def fitted(self, labels: Likelihoods) -> Booster:
        from sklearn.ensemble import HistGradientBoostingClassifier

        checkpoint()
        z = self.z[labels.sure]
        codes = labels.codes[labels.sure]
        unscored = np.where(np.isin(np.arange(self.n_classes), codes), 0.0, ABSENT)
        if len(np.unique(codes)) < 2:
            return Booster(None, np.zeros((0, 3), int), unscored)
        products = interactions(z, beyond_linear(z, np.eye(self.n_classes)[codes]))
        x = with_products(z, products)
        model = HistGradientBoostingClassifier(
            learning_rate=RATE,
            max_iter=ROUNDS,
            min_samples_leaf=int(np.clip(len(z) // 40, LEAST_LEAF, LEAF)),
            l2_regularization=0.1,  # without any, a rare class's leaves overshoot
            early_stopping=False,
            random_state=self.seed % 2**32,
        )
        weights = self.counts[labels.sure]
        # Its threads wait for each other at every node, which is slow beside other work.
        with threadpool_limits(1, "openmp"):
            model.fit(coarse(x, x.std(0), len(x)), codes, weights if np.ptp(weights) else None)
        return Booster(model, products, unscored)
