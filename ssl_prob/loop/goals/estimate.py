"""The mean and total of a numeric label. Every row is drawn, and those that are hard to predict more often."""

import numpy as np

from ssl_prob.display import figure
from ssl_prob.estimation.means import plausible, spread_of
from ssl_prob.estimation.stopping import Verdict, few_drawn
from ssl_prob.loop.drawing import by_spread, uniformly
from ssl_prob.loop.goals.base import Plan, by_strategy
from ssl_prob.loop.goals.widths import GROUP_MARGIN, Widths, aimed_at_groups, by_group_of, has_ranges, n_drawn, sizes
from ssl_prob.loop.state import State

MARGIN = 0.05  # of the mean either way, in standard deviations of the label


def plan(state: State, n: int) -> Plan:
    def chances(rows: np.ndarray) -> np.ndarray:
        spread = np.sqrt(state.number.known.variance[rows])
        return by_spread(spread) if np.isfinite(spread).all() else uniformly(rows)

    if state.data.groups is None:
        return Plan(1.0, by_strategy, chances)
    return Plan(1.0, by_strategy, aimed_at_groups(state, chances, _widths(state)))


def verdict(state: State) -> Verdict:
    if not has_ranges(state):
        return Verdict(False, few_drawn(n_drawn(state), "for a mean that does not rest on the model"))
    if not spread_of(state.number.known):
        return Verdict(False, "All labels are equal so far, so nothing shows how far another may lie.")
    widths = _widths(state)
    group = int(widths.excess.argmax())
    low, high, margin, excess = (float(each[group, 0]) for each in widths[:4])
    where = "" if state.data.groups is None else f" in the group {state.data.groups.names[group]!r}"
    if not np.isfinite(excess):
        return Verdict(False, f"No drawn row{where} has a label yet.")
    widest = f"mean{where} is between {figure(low)} and {figure(high)}"
    if excess > 1:
        return Verdict(False, f"The {widest}. The goal is to know that within {figure(margin, 2)} either way.")
    return Verdict(True, f"The range is narrow enough: the {widest}, within {figure(margin, 2)} either way.")


def more_labels(state: State) -> float | None:
    return _widths(state).more() if has_ranges(state) and spread_of(state.number.known) else None


def is_barred(state: State) -> bool:
    """Once skips take half of the width that is allowed, the rest takes four times the labels."""
    if not state.pool.skipped.any() or not has_ranges(state):
        return False
    own = state.number
    widths = _widths(state)
    undecided = by_group_of(state, own.unaccounted * own.pool.declined) * np.ptp(plausible(own.known.y))
    return bool((undecided / widths.n_rows > widths.margin[:, 0]).any())


def _widths(state: State) -> Widths:
    own = state.number
    grouped = state.data.groups is not None
    by_group = own.group_totals if grouped else [own.total]
    _, low, high = np.array([np.array(totals.counts) / totals.n_rows for totals in by_group]).swapaxes(0, 1)
    margin = np.full(low.shape, (GROUP_MARGIN if grouped else MARGIN) * spread_of(own.known) or np.inf)
    excess = np.divide(high - low, 2 * margin, out=np.full(low.shape, np.inf), where=np.isfinite(high))
    return Widths(low, high, margin, excess, *sizes(state))
