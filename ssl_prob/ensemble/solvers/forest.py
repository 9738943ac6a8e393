"""A random forest of scikit-learn's trees. A label is held out by asking only the trees that did not draw it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array

from ssl_prob.ensemble.solvers.base import Solution
from ssl_prob.features.matrix import Matrix
from ssl_prob.features.summaries import rounded
from ssl_prob.inference.learner import Folds
from ssl_prob.inference.solver import Estimate, Stop
from ssl_prob.labels.evidence import Likelihoods

TREES, LEAF = 64, 2
COLUMNS = 0.75  # a split tries this power of the columns: more than the usual root, as few of them matter
MOST_TRIED, MOST_DRAWN = 32, 1000  # columns for a split, and labels for a tree
COARSEST = 64  # labels; with fewer, cells are rounded no more coarsely
BLOCK_ROWS = 512  # whose ways through the trees fit in the cache
NUDGE = 1e-6  # a whole number may lie just at a threshold, where rounding would decide its side


@dataclass(frozen=True, eq=False)
class Forest:
    """The trees as plain arrays, which can be saved without pickle. It gives log p(y | x).

    Unlike other steps it was learned from labels, so a refit must learn it again.
    """

    saved_as = "Forest"

    roots: np.ndarray
    columns: np.ndarray  # of each node; negative at a leaf
    thresholds: np.ndarray
    children: np.ndarray  # (nodes, 2): where a row goes if it is at most the threshold, and if it is above
    shares: np.ndarray  # (nodes, classes)

    def __call__(self, x: Matrix) -> np.ndarray:
        blocks = (x[start : start + BLOCK_ROWS] for start in range(0, max(x.shape[0], 1), BLOCK_ROWS))
        return np.concatenate([self.votes(block, np.ones((block.shape[0], len(self.roots)), bool)) for block in blocks])

    def votes(self, x: Matrix, voting: np.ndarray) -> np.ndarray:
        """From the trees that `voting`, of shape (rows, trees), marks. One more vote is shared by all classes."""
        rows, trees = np.nonzero(voting)
        voters = voting.sum(1)
        leaves = self.leaves(x, rows, self.roots[trees])
        reached = csr_array((np.ones(len(leaves)), leaves, np.r_[0, voters.cumsum()]), (x.shape[0], len(self.shares)))
        return np.log((reached @ self.shares + 1 / self.shares.shape[1]) / (voters[:, None] + 1))

    def leaves(self, x: Matrix, rows: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Where each of `rows` ends, from its node."""
        x = np.ascontiguousarray(x) if isinstance(x, np.ndarray) else x
        children = self.children.ravel()
        leaves = nodes.copy()
        moving = np.arange(len(nodes))
        while True:
            columns = self.columns[nodes]
            inner = np.flatnonzero(columns >= 0)
            if not len(inner):
                return leaves
            if len(inner) < len(nodes):
                moving, rows, nodes, columns = moving[inner], rows[inner], nodes[inner], columns[inner]
            cells = x.take(rows * x.shape[1] + columns) if isinstance(x, np.ndarray) else x[rows, columns]
            leaves[moving] = nodes = children[2 * nodes + (cells > self.thresholds[nodes])]


@dataclass(frozen=True, eq=False)
class Bagging:
    z: Matrix
    counts: np.ndarray
    n_classes: int
    seed: int

    def solve(self, labels: Likelihoods, folds: Folds) -> Solution:
        forest, cases, drawn = self._grown(labels, folds.representative)
        scored = np.concatenate([np.zeros(0, int), *folds.scored])
        held_out = forest.votes(self.z[scored], drawn.T[np.searchsorted(cases, scored)] == 0)
        return Solution(Estimate({}, [0.0], True, Stop.NO_PARAMETERS), held_out, (forest,))

    def refits(self, labelings: Likelihoods) -> np.ndarray:
        return np.array(
            [self._grown(labelings[f], np.arange(len(self.counts)))[0](self.z) for f in range(len(labelings))]
        )

    @cached_property
    def _spreads(self) -> np.ndarray:
        return np.sqrt(np.maximum((self.z * self.z).mean(0) - np.square(self.z.mean(0)), 0))

    def _grown(self, labels: Likelihoods, representative: np.ndarray) -> tuple[Forest, np.ndarray, np.ndarray]:
        """The forest, the labeled rows that represent their copies, and how often each tree drew each of those."""
        from sklearn import config_context
        from sklearn.tree import DecisionTreeRegressor

        rows = np.flatnonzero(labels.known)
        rng = np.random.RandomState(self.seed % 2**32)
        if not len(rows):
            leaf = np.zeros(TREES, int), np.full(1, -1), np.zeros(1), np.zeros((1, 2), int)
            return Forest(*leaf, np.full((1, self.n_classes), 1 / self.n_classes)), rows, np.zeros((TREES, 0))
        cases, case = np.unique(representative[rows], return_inverse=True)
        drawn = rng.multinomial(min(len(cases), MOST_DRAWN), np.full(len(cases), 1 / len(cases)), TREES)
        x = coarse(self.z[rows], self._spreads, len(cases))
        tried = min(round(self.z.shape[1] ** COLUMNS), MOST_TRIED)
        # Indicators spare each tree a check of its classes, and their squared error is the Gini impurity.
        indicators = labels[rows].shares(self.n_classes)
        # A label counts for as much as it lowers a blank's impurity, so that vague ones do not drown the rest.
        weights = self.counts[rows] * ((self.n_classes * np.square(indicators).sum(1) - 1) / (self.n_classes - 1))
        with config_context(skip_parameter_validation=True, assume_finite=True):
            trees = [
                DecisionTreeRegressor(min_samples_leaf=LEAF, max_features=tried, random_state=rng)
                .fit(x, indicators, times[case] * np.maximum(weights, 1e-9 * self.counts[rows]), check_input=False)
                .tree_
                for times in drawn
            ]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        children = [
            np.c_[tree.children_left, tree.children_right] + root for tree, root in zip(trees, roots, strict=True)
        ]
        columns, thresholds, shares = (
            np.concatenate([getattr(tree, name) for tree in trees]) for name in ("feature", "threshold", "value")
        )
        return Forest(roots, columns, thresholds + NUDGE, np.concatenate(children), shares[..., 0]), cases, drawn


def coarse(x: Matrix, spreads: np.ndarray, n_cases: int) -> Any:
    """A threshold lies midway between two cells, so three would give cells away. A step spans a few labels."""
    steps = 12 * spreads / max(n_cases, COARSEST)
    if isinstance(x, np.ndarray):
        return rounded(x, steps).astype(np.float32)
    entries = x.tocoo()
    cells = rounded(entries.data, steps[entries.col]).astype(np.float32)
    return csc_array((cells, (entries.row.astype(np.int32), entries.col.astype(np.int32))), x.shape)
