"""Make the next batch: earlier draws that still lack an answer, new draws, and rows that the goal chooses."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ssl_prob.labeling.goals.base import Chosen, Goal, Order, Plan
from ssl_prob.labeling.history import Draw, History, Round
from ssl_prob.labeling.state import Moment
from ssl_prob.selection.drawing import draw
from ssl_prob.validation.draws import surprises


class Asked(NamedTuple):
    """A batch, in the order in which it should be answered."""

    rows: np.ndarray
    drawn: np.ndarray  # a mask of the rows that were drawn with a known probability
    uniform: np.ndarray  # and of those among them that are a plain random sample
    gains: np.ndarray  # the score by which a row was chosen, or NaN
    notes: tuple[str, ...]  # what was approximated


def next_batch(state: Moment, goal: Goal, n: int, strategy: Any, preferred: np.ndarray) -> tuple[History, Asked]:
    history = state.history
    rng = np.random.default_rng([state.aim.seed, len(history.rounds)])
    free = history.open[: history.n_rows].copy()
    plan = goal.plan(state) if n and free.any() else Plan(1.0, _nothing)
    fresh = min(n, int(free.sum()) + len(history.waiting))
    seed, n_drawn = int(rng.integers(2**31)), min(fresh, int(fresh * plan.drawn_share + rng.random()))
    again = history.waiting[: max(n_drawn, fresh - int(free.sum()), min(fresh, 1))]
    round_ = _with_draws(history, plan, max(n_drawn - len(again), 0), rng)
    drawn = np.array([*again, *(each.row for each in round_.draws)], int)
    free[drawn] = False
    n_chosen = fresh - len(drawn)
    order = Order(n_chosen, free & preferred if np.sum(free & preferred) >= n_chosen else free, strategy, seed)
    chosen = (plan.choose if n_chosen else _nothing)(state, order)
    # Each kind is spread evenly, so that a batch that is answered halfway holds both.
    places = np.argsort(np.concatenate([(np.arange(m) + 0.5) / m for m in (n_chosen, len(drawn))]), kind="stable")
    last_resort = np.flatnonzero(history.given_up & ~history.mask(history.skipped))[: n - fresh]
    rows = np.r_[np.r_[chosen.rows, drawn][places], last_resort].astype(int)
    gains = np.r_[np.r_[chosen.gains, np.full(len(drawn), np.nan)][places], np.full(len(last_resort), np.nan)]
    if len(rows):
        history = replace(history, rounds=(*history.rounds, round_._replace(rows=tuple(rows.tolist()))), untouched=True)
    known = history.mask([*history.random, *(each.row for each in history.draws)])
    return history, Asked(rows, known[rows], history.uniform[rows], gains, chosen.notes)


def _with_draws(history: History, plan: Plan, n: int, rng: np.random.Generator) -> Round:
    rows = np.flatnonzero(history.open)
    round_ = Round((), history.toggled(), len(rows), (), history.classes, sought=plan.sought)
    if not n:
        return round_
    p = np.zeros((len(rows), 0)) if plan.p is None else plan.p[rows]
    q = np.full(len(rows), 1 / len(rows)) if plan.q is None else plan.q(p)
    at, left, uniform = draw(q, n, rng)
    sums = p.sum(0) - np.cumsum(p[at], axis=0) + p[at]
    columns = rows[at], q[at] / left, q.min() / left, uniform, p[at], sums
    draws = tuple(
        Draw(row, chance, least, plain, tuple(own), tuple(total))
        for row, chance, least, plain, own, total in zip(*(column.tolist() for column in columns), strict=True)
    )
    rise, fall = (tuple(side.tolist()) for side in surprises(p, q))
    return round_._replace(draws=draws, rise=rise, fall=fall)


def _nothing(state: Moment, order: Order) -> Chosen:
    return Chosen(np.zeros(0, int), np.zeros(0))
