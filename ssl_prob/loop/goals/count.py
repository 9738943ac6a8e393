"""How many rows each class has. Every row is drawn, and those of doubtful class more often."""

import numpy as np

from ssl_prob.estimation.stopping import LEAST_DRAWN, Verdict, few_drawn
from ssl_prob.loop.drawing import for_counting
from ssl_prob.loop.goals.base import Plan, by_strategy
from ssl_prob.loop.state import QuestionState, State

MARGIN, SMALL_MARGIN = 0.02, 0.005  # of all rows: the most and the least that is asked of a range, either way
RELATIVE_MARGIN = 0.25  # of the class's own count, between those two


def plan(state: State, n: int) -> Plan:
    if not state.can_fit:
        return Plan(1.0, by_strategy)
    expected = state.by_class(_expected, (len(state.data.index),))
    return Plan(1.0, by_strategy, lambda rows: for_counting(expected[rows], 1.0 * _wanted(state)))


def verdict(state: State) -> Verdict:
    n_drawn = min((own.n_drawn for own in state.aimed), default=0)
    if n_drawn < LEAST_DRAWN:
        return Verdict(False, few_drawn(n_drawn, "for a count that does not rest on the model"))
    estimate, low, high = state.by_class(lambda own: own.counts, (3,))
    margin = _margin(state, estimate)
    excess = np.where(_wanted(state), (high - low) / 2 / margin, -1)
    k = int(excess.argmax())
    widest = f"{state.history.type.noun} {state.history.classes[k]!r} has {low[k]:,.0f} to {high[k]:,.0f} rows"
    if excess[k] > 1:
        return Verdict(False, f"The {widest}. The goal is to know that within {margin[k]:,.0f} rows either way.")
    return Verdict(True, f"The counts are narrow enough: the {widest}, within {margin[k]:,.0f} either way.")


def more_labels(state: State) -> float | None:
    """A range's variance falls as 1 / drawn − 1 / rows."""
    n_drawn = min((own.n_drawn for own in state.aimed), default=0)
    if n_drawn < LEAST_DRAWN:
        return None
    estimate, low, high = state.by_class(lambda own: own.counts, (3,))
    excess = np.max(((high - low) / 2 / _margin(state, estimate))[_wanted(state)])
    n_rows = len(state.data.index)
    return float(1 / ((1 / n_drawn - 1 / n_rows) / max(excess, 1.0) ** 2 + 1 / n_rows) - n_drawn)


def is_barred(state: State) -> bool:
    """Once skips take half of the width that is allowed, the rest takes four times the labels."""
    if not state.pool.skipped.any() or min((own.n_drawn for own in state.aimed), default=0) < LEAST_DRAWN:
        return False
    margin = _margin(state, state.by_class(lambda own: own.counts.estimate, ()))[_wanted(state)].min()
    return any(own.unaccounted @ own.pool.declined > margin for own in state.aimed)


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
