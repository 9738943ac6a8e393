"""What several sources said of the same rows, as codes of shape (rows, sources)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

ABSTAINED = -1  # the source saw the row and gave no answer, which may say something
ABSENT = -2  # the source never saw the row, which says nothing


@dataclass(frozen=True, eq=False)
class Votes:
    """The codes as sparse indicators, so that work grows with the answers and not with the blanks."""

    codes: np.ndarray  # a class's position, `ABSTAINED` or `ABSENT`
    n_classes: int

    def __getitem__(self, rows: np.ndarray) -> "Votes":
        return Votes(self.codes[rows], self.n_classes)

    @property
    def n_sources(self) -> int:
        return self.codes.shape[1]

    @cached_property
    def answers(self) -> csr_array:
        """(rows, sources × classes)."""
        rows, sources = np.nonzero(self.codes >= 0)
        columns = sources * self.n_classes + self.codes[rows, sources].astype(int)
        return csr_array((np.ones(len(rows)), (rows, columns)), (len(self.codes), self.n_sources * self.n_classes))

    @cached_property
    def answered(self) -> csr_array:
        """(rows, sources)."""
        return csr_array(self.codes >= 0, dtype=float)

    @cached_property
    def _not_abstained(self) -> csr_array:
        return csr_array(self.codes != ABSTAINED, dtype=float)

    def tally(self) -> np.ndarray:
        """(rows, classes): how many sources name each."""
        return self.answers @ np.tile(np.eye(self.n_classes), (self.n_sources, 1))

    def counts(self, values: np.ndarray) -> np.ndarray:
        """(sources, answers, columns): the rows' `values`, summed by each source's answer. The last is to abstain."""
        said = (self.answers.T @ values).reshape(self.n_sources, self.n_classes, -1)
        abstained = np.maximum(values.sum(0) - self._not_abstained.T @ values, 0)
        return np.concatenate([said, abstained[:, None]], axis=1)

    def summed(self, table: np.ndarray) -> np.ndarray:
        """(rows, columns): the sum over the sources of `table[source, answer]`. It is the transpose of `counts`."""
        said = self.answers @ table[:, :-1].reshape(-1, table.shape[2])
        return said + table[:, -1].sum(0) - self._not_abstained @ table[:, -1]
