"""How many rows each class has. Every row is drawn, and those of doubtful class more often."""

from typing import NamedTuple

import numpy as np

from ssl_prob.estimation.stopping import LEAST_DRAWN, Verdict, few_drawn
from ssl_prob.loop.drawing import by_group, for_counting, uniformly
from ssl_prob.loop.goals.base import Plan, by_strategy
from ssl_prob.loop.state import QuestionState, State

MARGIN, SMALL_MARGIN = 0.02, 0.005  # of all rows: the most and the least that is asked of a range, either way
RELATIVE_MARGIN = 0.25  # of the class's own count, between those two
GROUP_MARGIN = 0.05  # of a group's rows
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


def plan(state: State, n: int) -> Plan:
    expected = state.by_class(_expected, (len(state.data.index),)) if state.can_fit else None

    def chances(rows: np.ndarray) -> np.ndarray:
        return uniformly(rows) if expected is None else for_counting(expected[rows], 1.0 * _wanted(state))

    groups = state.data.groups
    if groups is None:
        return Plan(1.0, by_strategy, chances)
    shares = _shares_of_groups(state)
    return Plan(1.0, by_strategy, lambda rows: by_group(chances(rows), groups.codes[rows], shares))


def verdict(state: State) -> Verdict:
    n_drawn = min((own.n_drawn for own in state.aimed), default=0)
    if n_drawn < LEAST_DRAWN:
        return Verdict(False, few_drawn(n_drawn, "for a count that does not rest on the model"))
    low, high, margin, excess, _, _ = _widths(state)
    at = group, k = np.unravel_index(np.where(_wanted(state), excess, -1).argmax(), excess.shape)
    widest = f"{state.history.type.noun} {state.history.classes[k]!r} has {low[at]:,.0f} to {high[at]:,.0f} rows"
    if state.data.groups is not None:
        widest += f" in the group {state.data.groups.names[group]!r}"
    if excess[at] > 1:
        return Verdict(False, f"The {widest}. The goal is to know that within {margin[at]:,.0f} rows either way.")
    return Verdict(True, f"The counts are narrow enough: the {widest}, within {margin[at]:,.0f} either way.")


def more_labels(state: State) -> float | None:
    if min((own.n_drawn for own in state.aimed), default=0) < LEAST_DRAWN:
        return None
    widths = _widths(state)
    return float(np.maximum(widths.needed() - widths.n_drawn, 0).sum())


def is_barred(state: State) -> bool:
    """Once skips take half of the width that is allowed, the rest takes four times the labels."""
    if not state.pool.skipped.any() or min((own.n_drawn for own in state.aimed), default=0) < LEAST_DRAWN:
        return False
    margins = _widths(state).margin[:, _wanted(state)].min(1)
    groups = state.data.groups
    codes = np.zeros(len(state.data.index), int) if groups is None else groups.codes
    return any((np.bincount(codes, own.unaccounted * own.pool.declined) > margins).any() for own in state.aimed)


def _widths(state: State) -> Widths:
    groups = state.data.groups
    if groups is None:
        estimate, low, high = state.by_class(lambda own: own.counts, (3,))[:, None]
        margin = _margin(state, estimate)
        n_rows = np.array([len(state.data.index)])
        n_drawn = np.array([min((own.n_drawn for own in state.aimed), default=0)])
    else:
        n_rows = groups.sizes
        _, low, high = state.group_counts.swapaxes(0, 1)
        margin = np.broadcast_to(np.maximum(GROUP_MARGIN * n_rows, 1)[:, None], low.shape)
        n_drawn = drawn_by_group(state)
    return Widths(low, high, margin, _wanted(state) * (high - low) / 2 / margin, n_drawn, n_rows)


def drawn_by_group(state: State) -> np.ndarray:
    """The labels of drawn rows in each of the job's groups."""
    groups = state.data.groups
    assert groups is not None
    drawn = state.data.index.mask(draw.row for draw in state.design.draws) & ~state.pool.unlabeled
    return np.bincount(groups.codes[drawn], minlength=len(groups.names))


def _shares_of_groups(state: State) -> np.ndarray:
    """In proportion to the draws that each takes. That changes little from batch to batch, so the weights stay even."""
    widths = _widths(state)
    at_worst = 1 / (1 / widths.n_rows + (2 * GROUP_MARGIN / 1.645) ** 2)  # the plain labels for a share of a half
    needed = np.clip(widths.needed(), at_worst / 10, 2 * at_worst)
    return np.where(widths.n_drawn < FEW_DRAWN, at_worst, needed)


def _margin(state: State, estimate: np.ndarray) -> np.ndarray:
    n_rows = len(state.data.index)
    return np.clip(RELATIVE_MARGIN * estimate, SMALL_MARGIN * n_rows, MARGIN * n_rows)


def _wanted(state: State) -> np.ndarray:
    """A mask of the classes that matter: the one that was named, or all."""
    named = np.array([name == state.positive for name in state.history.classes], bool)
    return named if named.any() else ~named


def _expected(own: QuestionState) -> np.ndarray:
    """A row that is drawn for its other tags is no surprise to one that is known."""
    return np.where(own.codes[:, None] < 0, own.p, own.codes[:, None] == np.arange(own.p.shape[1]))
