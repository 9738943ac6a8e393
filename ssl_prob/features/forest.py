"""A forest of decision trees as plain arrays, which can be saved without pickle."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class Forest:
    """Gives log p(y | x). Unlike other steps it was learned from labels, so a refit must learn it again."""

    saved_as = "Forest"

    roots: np.ndarray
    columns: np.ndarray  # of each node; negative at a leaf
    thresholds: np.ndarray
    children: np.ndarray  # (nodes, 2): where a row goes if it is at most the threshold, and if it is above
    shares: np.ndarray  # (nodes, classes)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.votes(x, np.ones((len(x), len(self.roots)), bool))

    def votes(self, x: np.ndarray, voting: np.ndarray) -> np.ndarray:
        """From the trees that `voting`, of shape (rows, trees), marks. One more vote is shared by all classes."""
        (rows, trees), voters = np.nonzero(voting), voting.sum(1)
        leaves = self._leaves(x, rows, self.roots[trees])
        reached = csr_array((np.ones(len(leaves)), leaves, np.r_[0, voters.cumsum()]), (len(x), len(self.shares)))
        return np.log((reached @ self.shares + 1 / self.shares.shape[1]) / (voters[:, None] + 1))

    def _leaves(self, x: np.ndarray, rows: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        cells, children, leaves = x.ravel(), self.children.ravel(), nodes.copy()
        moving, starts = np.arange(len(nodes)), rows * x.shape[1]
        while len(inner := np.flatnonzero((columns := self.columns[nodes]) >= 0)):
            if len(inner) < len(nodes):
                moving, starts, nodes, columns = moving[inner], starts[inner], nodes[inner], columns[inner]
            leaves[moving] = nodes = children[2 * nodes + (cells[starts + columns] > self.thresholds[nodes])]
        return leaves
