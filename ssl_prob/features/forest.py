"""A forest of decision trees as plain arrays, which can be saved without pickle."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ssl_prob.features.encoder import Matrix


@dataclass(frozen=True, eq=False)
class Forest:
    """Gives log p(y | x). Unlike other steps it was learned from labels, so a refit must learn it again."""

    saved_as = "Forest"

    roots: np.ndarray
    columns: np.ndarray  # of each node; negative at a leaf
    thresholds: np.ndarray
    children: np.ndarray  # (nodes, 2): where a row goes if it is at most the threshold, and if it is above
    shares: np.ndarray  # (nodes, classes)

    def __call__(self, x: Matrix) -> np.ndarray:
        return self.votes(x, np.ones((x.shape[0], len(self.roots)), bool))

    def votes(self, x: Matrix, voting: np.ndarray) -> np.ndarray:
        """From the trees that `voting`, of shape (rows, trees), marks. One more vote is shared by all classes."""
        (rows, trees), voters = np.nonzero(voting), voting.sum(1)
        leaves = self._leaves(x, rows, self.roots[trees])
        reached = csr_array((np.ones(len(leaves)), leaves, np.r_[0, voters.cumsum()]), (x.shape[0], len(self.shares)))
        return np.log((reached @ self.shares + 1 / self.shares.shape[1]) / (voters[:, None] + 1))

    def _leaves(self, x: Matrix, rows: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        children, leaves, moving = self.children.ravel(), nodes.copy(), np.arange(len(nodes))
        while len(inner := np.flatnonzero((columns := self.columns[nodes]) >= 0)):
            if len(inner) < len(nodes):
                moving, rows, nodes, columns = moving[inner], rows[inner], nodes[inner], columns[inner]
            leaves[moving] = nodes = children[2 * nodes + (x[rows, columns] > self.thresholds[nodes])]
        return leaves
