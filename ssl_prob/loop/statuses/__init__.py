"""How a loop stands, and what its fit is worth."""

from typing import Any

from ssl_prob.loop.state import State
from ssl_prob.loop.statuses import classes, numbers


def status_of(state: State) -> classes.Status | numbers.NumberStatus:
    return numbers.NumberStatus(state) if state.numbers else classes.Status(state)


def value_of(state: State) -> Any:
    """`sp.value` of the fit, with the loop's own figures; None without a fit and a label."""
    if not (state.can_fit and state.history.labels):
        return None
    return numbers.value_of(state) if state.numbers else classes.value_of(state)
