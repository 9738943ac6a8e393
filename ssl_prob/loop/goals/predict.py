"""The best predictions of a number. Most rows are chosen to teach the fit, and the others are drawn to measure it."""

from ssl_prob.estimation import numbers
from ssl_prob.estimation.stopping import LEAST_DRAWN, WIDEST, WORTHWHILE, Verdict
from ssl_prob.loop.goals.base import Plan, by_strategy
from ssl_prob.loop.goals.classify import DRAWN_SHARE
from ssl_prob.loop.state import State


def plan(state: State, n: int) -> Plan:
    return Plan(DRAWN_SHARE, by_strategy)


def verdict(state: State) -> Verdict:
    own = state.number
    if not state.can_fit:
        return Verdict(False, f"A prediction needs {state.history.type.needs}.")
    if reason := numbers.shortfall(own.error):
        return Verdict(False, reason)
    if is_barred(state):
        return Verdict(False, "The error is measured only on the rows that got a label.")
    assert own.error is not None
    return numbers.verdict(own.error, own.learned.room)


def more_labels(state: State) -> float | None:
    """What is left to gain falls as 1 / labels."""
    own = state.number
    if own.error is None or numbers.shortfall(own.error):
        return None
    more = len(own.learned.labeled) * (numbers.gain_of(own.error, own.learned.room) / WORTHWHILE - 1)
    return more if more > 0 else None


def is_barred(state: State) -> bool:
    own = state.number
    return own.n_drawn >= LEAST_DRAWN and own.unaccounted @ own.pool.declined > WIDEST / 2 * len(state.data.index)
