"""The best classifier. Most rows are chosen to teach it, and the others are drawn to measure it."""

import numpy as np

from ssl_prob.labeling import figures
from ssl_prob.labeling.goals.base import LEAST_DRAWN, Chosen, Order, Plan, Verdict, by_strategy, few_drawn, half_by
from ssl_prob.labeling.state import State
from ssl_prob.validation.baseline import MISSED
from ssl_prob.validation.stopping import LEAST_A_CLASS, WIDEST, WORTHWHILE, regret

DRAWN_SHARE = 1 / 3
LEAST_RARE = 20  # labels of a rare class


def plan(state: State) -> Plan:
    return Plan(DRAWN_SHARE, _choose, state.p if state.learned.can_fit else None)


def _choose(state: State, order: Order) -> Chosen:
    """With a rare class, half of the rows are those likeliest to be of it."""
    if not state.learned.can_fit or (rare := figures.rare_class(state)) is None or order.strategy != "auto":
        return by_strategy(state, order)
    return half_by(state.p[:, rare], state, order)


def verdict(state: State) -> Verdict:
    if not state.learned.can_fit:
        return Verdict(False, "A classifier needs labels of two classes.")
    if reason := shortfall(state):
        return Verdict(False, reason)
    rare = figures.rare_class(state)
    return forecast(room(state, rare), "accuracy" if rare is None else f"F1 for {state.history.classes[rare]!r}")


def shortfall(state: State) -> str | None:
    """Why a forecast would not be believed yet."""
    tally, classes, sample = state.learned.tally, state.history.classes, state.sample
    needed = np.where(np.arange(len(tally)) == figures.rare_class(state), LEAST_RARE, LEAST_A_CLASS)
    if (tally < needed).any():
        k = int((tally - needed).argmin())
        have = f"{tally[k] or 'no'} label{'s' * int(tally[k] != 1)}"
        name = repr(classes[k]) if isinstance(classes[k], str) else f"Class {classes[k]}"
        return f"{name} has {have}, and it takes {needed[k]} to tell what more would buy."
    if sample is None or state.n_drawn < LEAST_DRAWN or np.ptp(figures.accuracy(state, sample).interval) > WIDEST:
        return few_drawn(state.n_drawn, "to be sure of the accuracy")
    found = figures.recall(state, sample).estimate
    if found.min() <= MISSED:
        return f"The classifier finds only {found.min():.0%} of the rows of {classes[found.argmin()]!r}."
    return None


def forecast(gain: float, measure: str) -> Verdict:
    buys = f"Twice the labels may add up to {100 * gain:.1f} points of {measure}."
    return Verdict(True, f"{buys} That is less than 1 point.") if gain < WORTHWHILE else Verdict(False, buys)


def room(state: State, rare: int | None) -> float:
    """What fits to half of the labels lose against the whole fit, if its probabilities are right."""
    p, halves = state.p[state.learned.trial.rows], list(map(state.calibration, state.learned.from_halves))
    if rare is None:
        return regret(p, halves)

    def f1(said: np.ndarray) -> float:
        return 2 * p[said == rare, rare].sum() / (np.sum(said == rare) + p[:, rare].sum())

    return max(f1(p.argmax(1)) - float(np.mean([f1(half.argmax(1)) for half in halves])), 0.0)
