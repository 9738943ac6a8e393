"""How many rows each class has. Every row is drawn, and those of doubtful class more often."""

import numpy as np

from ssl_prob.estimation.stopping import Verdict, few_drawn
from ssl_prob.loop.drawing import for_counting, uniformly
from ssl_prob.loop.goals.base import Plan, by_strategy
from ssl_prob.loop.goals.widths import GROUP_MARGIN, Widths, aimed_at_groups, by_group_of, has_ranges, n_drawn, sizes
from ssl_prob.loop.questions import QuestionState
from ssl_prob.loop.state import State

MARGIN, SMALL_MARGIN = 0.02, 0.005  # of all rows: the most and the least that is asked of a range, either way
RELATIVE_MARGIN = 0.25  # of the class's own count, between those two


def plan(state: State, n: int) -> Plan:
    expected = state.by_class(_expected, (len(state.data.index),)) if state.can_fit else None

    def chances(rows: np.ndarray) -> np.ndarray:
        return uniformly(rows) if expected is None else for_counting(expected[rows], 1.0 * _wanted(state))

    if state.data.groups is None:
        return Plan(1.0, by_strategy, chances)
    return Plan(1.0, by_strategy, aimed_at_groups(state, chances, _widths(state)))


def verdict(state: State) -> Verdict:
    if not has_ranges(state):
        return Verdict(False, few_drawn(n_drawn(state), "for a count that does not rest on the model"))
    low, high, margin, excess, _, _ = _widths(state)
    at = group, k = np.unravel_index(np.where(_wanted(state), excess, -1).argmax(), excess.shape)
    widest = f"{state.history.type.noun} {state.history.classes[k]!r} has {low[at]:,.0f} to {high[at]:,.0f} rows"
    if state.data.groups is not None:
        widest += f" in the group {state.data.groups.names[group]!r}"
    if any(own.fallibility for own in state.aimed):
        widest += " as people label them"
    if excess[at] > 1:
        return Verdict(False, f"The {widest}. The goal is to know that within {margin[at]:,.0f} rows either way.")
    return Verdict(True, f"The counts are narrow enough: the {widest}, within {margin[at]:,.0f} either way.")


def more_labels(state: State) -> float | None:
    return _widths(state).more() if has_ranges(state) else None


def is_barred(state: State) -> bool:
    """Once skips take half of the width that is allowed, the rest takes four times the labels."""
    if not state.pool.skipped.any() or not has_ranges(state):
        return False
    margins = _widths(state).margin[:, _wanted(state)].min(1)
    return any((by_group_of(state, own.unaccounted * own.pool.declined) > margins).any() for own in state.aimed)


def _widths(state: State) -> Widths:
    groups = state.data.groups
    if groups is None:
        estimate, low, high = state.by_class(lambda own: own.counts_as_given, (3,))[:, None]
        margin = _margin(state, estimate)
    else:
        shape = len(groups.names), 3
        counts = state.by_class(lambda own: [totals.counts for totals in own.group_counts_as_given], shape)
        _, low, high = counts.swapaxes(0, 1)
        margin = np.broadcast_to(np.maximum(GROUP_MARGIN / 2 * groups.sizes, 1)[:, None], low.shape)
    return Widths(low, high, margin, _wanted(state) * (high - low) / 2 / margin, *sizes(state))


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
