"""How many rows each class has. Every row is drawn, and those of doubtful class more often."""

from functools import partial

import numpy as np

from ssl_prob.labeling.goals.base import LEAST_DRAWN, Plan, Verdict, by_strategy, few_drawn
from ssl_prob.labeling.state import Moment, State
from ssl_prob.selection.drawing import for_counting
from ssl_prob.validation.draws import Range

MARGIN, SMALL_MARGIN = 0.02, 0.005  # of all rows: the most and the least that is asked of a range, either way
RELATIVE_MARGIN = 0.25  # of the class's own count, between those two


def plan(state: State) -> Plan:
    if not state.learned.can_fit:
        return Plan(1.0, by_strategy)
    return Plan(1.0, by_strategy, state.p, partial(for_counting, aim=1.0 * counted(state)))


def verdict(state: State) -> Verdict:
    return verdict_on(state, state.counts, state.n_drawn, "class")


def verdict_on(state: Moment, counts: Range, n_drawn: int, noun: str) -> Verdict:
    if n_drawn < LEAST_DRAWN:
        return Verdict(False, few_drawn(n_drawn, "for a count that does not rest on the model"))
    (estimate, low, high), n_rows = counts, state.history.n_rows
    wanted = np.clip(RELATIVE_MARGIN * estimate, SMALL_MARGIN * n_rows, MARGIN * n_rows)
    excess = np.where(counted(state), (high - low) / 2 / wanted, -1)
    k = int(excess.argmax())
    widest = f"{state.history.classes[k]!r} has {low[k]:,.0f} to {high[k]:,.0f} rows"
    if excess[k] > 1:
        return Verdict(False, f"The {noun} {widest}. That is wider than {wanted[k]:,.0f} rows either way.")
    return Verdict(True, f"The counts are narrow enough: {widest}, within {wanted[k]:,.0f} either way.")


def counted(state: Moment) -> np.ndarray:
    """A mask of the classes that matter: the one that was named, or all."""
    named = np.array([name == state.aim.positive for name in state.history.classes], bool)
    return named if named.any() else ~named
