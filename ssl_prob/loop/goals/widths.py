"""How wide a job's ranges are beside what is asked of them, and where the next draws should go."""

from typing import NamedTuple

import numpy as np

from ssl_prob.estimation.stopping import LEAST_DRAWN
from ssl_prob.loop.drawing import Chances, by_group
from ssl_prob.loop.state import State

GROUP_MARGIN = 0.1  # of a group's mean, in standard deviations of the label. Those of a class are a half at most
FEW_DRAWN = 10  # in a group, whose range then says little of how many it needs


class Widths(NamedTuple):
    """For each group, or for all rows as one. The arrays of two axes have the classes second."""

    low: np.ndarray
    high: np.ndarray
    margin: np.ndarray  # that is asked for, either way
    excess: np.ndarray  # the half width over the margin; 0 for a class that does not matter
    n_drawn: np.ndarray
    n_rows: np.ndarray

    def needed(self) -> np.ndarray:
        """The draws that each group takes in all. A range's variance falls as 1 / drawn − 1 / rows."""
        n_drawn = np.maximum(self.n_drawn, 1)
        return 1 / (
            (1 / n_drawn - 1 / self.n_rows) / np.maximum(self.excess.max(1, initial=0), 1e-3) ** 2 + 1 / self.n_rows
        )

    def more(self) -> float:
        return float(np.maximum(self.needed() - self.n_drawn, 0).sum())


def n_drawn(state: State) -> int:
    """Of the question that has fewest."""
    return min((own.n_drawn for own in state.sampled), default=0)


def has_ranges(state: State) -> bool:
    return n_drawn(state) >= LEAST_DRAWN


def sizes(state: State) -> tuple[np.ndarray, np.ndarray]:
    """The drawn labels and the rows, of each group or of all rows as one."""
    groups = state.data.groups
    if groups is None:
        return np.array([n_drawn(state)]), np.array([len(state.data.index)])
    return drawn_by_group(state), groups.sizes


def drawn_by_group(state: State) -> np.ndarray:
    """The labels of drawn rows in each of the job's groups."""
    groups = state.data.groups
    assert groups is not None
    drawn = state.data.index.mask(draw.row for draw in state.design.draws) & ~state.pool.unlabeled
    return np.bincount(groups.codes[drawn], minlength=len(groups.names))


def aimed_at_groups(state: State, chances: Chances, widths: Widths) -> Chances:
    """In proportion to the draws that each takes. That changes little from batch to batch, so the weights stay even."""
    groups = state.data.groups
    assert groups is not None
    at_worst = 1 / (1 / widths.n_rows + (GROUP_MARGIN / 1.645) ** 2)  # the plain labels that a group may take
    needed = np.clip(widths.needed(), at_worst / 10, 2 * at_worst)
    shares = np.where(widths.n_drawn < FEW_DRAWN, at_worst, needed)
    return lambda rows: by_group(chances(rows), groups.codes[rows], shares)


def by_group_of(state: State, values: np.ndarray) -> np.ndarray:
    """The sum over each group, or over all rows as one."""
    groups = state.data.groups
    return np.bincount(np.zeros(len(values), int) if groups is None else groups.codes, values)
