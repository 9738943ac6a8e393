"""How many rows each class has. Every row is drawn, and those of doubtful class more often."""

from functools import partial

import numpy as np

from ssl_prob.errors import note
from ssl_prob.labeling.goals.base import LEAST_DRAWN, Plan, Verdict, by_strategy
from ssl_prob.labeling.state import State
from ssl_prob.selection.drawing import for_counting

MARGIN, SMALL_MARGIN = 0.02, 0.005  # of all rows: the most and the least that is asked of a range, either way
RELATIVE_MARGIN = 0.25  # of the class's own count, between those two


def plan(state: State) -> Plan:
    if not state.learned.can_fit:
        return Plan(1.0, by_strategy)
    return Plan(1.0, by_strategy, state.p, partial(for_counting, aim=1.0 * _counted(state)))


def verdict(state: State) -> Verdict:
    if state.n_drawn < LEAST_DRAWN:
        finding = f"Only {state.n_drawn} labels are of drawn rows, too few for a count that does not rest on the model."
        return Verdict(False, note("too few random", finding))
    (estimate, low, high), n_rows = state.counts, state.history.n_rows
    wanted = np.clip(RELATIVE_MARGIN * estimate, SMALL_MARGIN * n_rows, MARGIN * n_rows)
    excess = (high - low) / 2 / wanted * _counted(state)
    k = int(excess.argmax())
    widest = f"{state.history.classes[k]!r} has {low[k]:,.0f} to {high[k]:,.0f} rows"
    if excess[k] > 1:
        return Verdict(False, f"The class {widest}. That is wider than {wanted[k]:,.0f} rows either way.")
    return Verdict(True, f"The counts are narrow enough: {widest}, within {wanted[k]:,.0f} either way.")


def _counted(state: State) -> np.ndarray:
    """A mask of the classes that matter: the one that was named, or all."""
    named = np.array([name == state.aim.positive for name in state.history.classes])
    return named if named.any() else ~named
