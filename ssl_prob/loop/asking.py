"""Make the next batch: earlier draws that still lack an answer, new draws, and rows that the goal chooses."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ssl_prob.loop.drawing import Arrears, arrears_of, draws_from
from ssl_prob.loop.events import Asked, Draw, Event, Id, PassedOver, Retracted
from ssl_prob.loop.goals import GOALS
from ssl_prob.loop.goals.base import Chosen, Order, Plan, by_strategy
from ssl_prob.loop.pool import RowIndex
from ssl_prob.loop.state import State

COVERING = 0.25  # of a batch that has chosen rows, for new rows that are unlike any labeled one. Draws count too


class Batch(NamedTuple):
    """In the order in which it should be answered."""

    rows: np.ndarray
    drawn: np.ndarray  # a mask of the rows that were drawn with a known probability
    uniform: np.ndarray  # and of those among them that are a plain random sample
    gains: np.ndarray  # the score by which a row was chosen, or NaN
    notes: tuple[str, ...]  # what was approximated


class Proposal(NamedTuple):
    """A batch that is not in the log yet."""

    batch: Batch
    asked: Asked  # `History.asking` completes it
    closed: set[Id]


def ask(state: State, n: int, strategy: Any, preferred: np.ndarray) -> tuple[list[Event], Batch]:
    """The events of the next batch. One that nobody has touched is made again, so asking twice is asking once."""
    history = state.history
    events: list[Event] = [Retracted([history.rounds[-1].at.number])] if history.untouched else passed_over(state)
    before = state.after(events)
    batch, asked, closed = proposal(before, n, strategy, preferred)
    asked = before.history.asking(asked, closed)
    if history.untouched and asked == history.rounds[-1].batch:
        return [], batch
    return [*events, asked] if len(batch.rows) else events, batch


def passed_over(state: State) -> list[Event]:
    return [PassedOver(state.pool.left_out)] if state.pool.left_out else []


def proposal(state: State, n: int, strategy: Any, preferred: np.ndarray) -> Proposal:
    pool = state.pool
    index = pool.index
    rng = np.random.default_rng([state.data.seed, len(state.history.rounds)])
    seed = int(rng.integers(2**31))
    offered = _offered_again(state)[:n]
    waiting = _once(index, pool.waiting)
    free = pool.open & ~index.with_copies(_mask(index, waiting))
    n_free = len(np.unique(index.original[free]))
    n_fresh = min(n - len(offered), n_free + len(waiting))
    plan = GOALS[state.goal].plan(state, n_fresh) if n_fresh and n_free else Plan(1.0, _nothing)
    arrears = arrears_of(state.design, pool) if plan.stratified else Arrears()
    n_drawn = min(n_fresh, int(n_fresh * plan.drawn_share + rng.random()))
    if arrears.untried:
        n_drawn = max(n_drawn, min(len(waiting) + arrears.n, n_fresh))
    n_covering = 0
    if plan.drawn_share < 1 and strategy == "auto" and state.unlike.any():
        by_draws = n_drawn * state.unlike[state.design.arrived >= arrears.since].mean()
        n_covering = int(np.clip(COVERING * n_fresh - by_draws + 0.5, 0, np.sum(state.unlike & free & preferred)))
    n_drawn = min(n_drawn, n_fresh - n_covering)
    again = waiting[: max(n_drawn, n_fresh - n_free, min(n_fresh, 1))]
    draws, new = _until(
        n_drawn - len(again), draws_from(state.design, pool, plan.chances, arrears, rng), index, waiting
    )
    drawn = np.r_[again, new]
    free &= ~index.with_copies(_mask(index, new))
    free = _mask(index, _once(index, np.flatnonzero(free)))
    n_chosen = n_fresh - len(drawn)
    candidates = free & preferred if np.sum(free & preferred) >= n_chosen else free
    chosen = _chosen(state, plan, Order(n_chosen, candidates, strategy, seed), n_covering)
    # Each kind is spread evenly, so that a batch that is answered halfway holds both.
    places = np.argsort(np.concatenate([(np.arange(m) + 0.5) / m for m in (n_chosen, len(drawn))]), kind="stable")
    last_resort = _once(index, np.flatnonzero(pool.given_up & ~pool.skipped))[: n - len(offered) - n_fresh]
    rows = np.r_[offered, np.r_[chosen.rows, drawn][places], last_resort].astype(int)
    gains = np.full(len(rows), np.nan)
    gains[len(offered) : len(offered) + n_fresh] = np.r_[chosen.gains, np.full(len(drawn), np.nan)][places]
    every = [*state.design.draws, *draws]
    known = index.with_copies(index.mask(draw.row for draw in every))
    uniform = index.mask(draw.row for draw in every if draw.uniform)
    return Proposal(
        Batch(rows, known[rows], uniform[rows], gains, chosen.notes),
        Asked(index.named(rows), draws, checks=plan.checks),
        set(index.named(np.flatnonzero(~pool.open))),
    )


def _chosen(state: State, plan: Plan, order: Order, n_covering: int) -> Chosen:
    """A model is often sure of rows that are unlike its labels, so some of those come before the goal's choice."""
    first = _nothing(state, order)
    if n_covering:
        unlike = order.candidates & state.unlike
        n_unlike = int(min(n_covering, order.n, unlike.sum()))
        first = (by_strategy if n_unlike else _nothing)(state, Order(n_unlike, unlike, "varied", order.seed))
    rest = order._replace(
        n=order.n - len(first.rows), candidates=order.candidates & ~_mask(state.data.index, first.rows)
    )
    rows, gains, notes = (plan.choose if rest.n else _nothing)(state, rest)
    return Chosen(np.r_[first.rows, rows], np.r_[np.full(len(first.rows), np.nan), gains], notes)


def _offered_again(state: State) -> np.ndarray:
    """Skipped rows get a second chance if the goal cannot be met without them. The drawn ones matter most."""
    pool = state.pool
    if not pool.skipped_once.any():
        return np.zeros(0, int)
    goal = GOALS[state.goal]
    last = not (pool.unlabeled & ~pool.skipped).any()
    if not (last or goal.is_barred(state.proven)) or goal.verdict(state.proven).stop:
        return np.zeros(0, int)
    rows = _once(pool.index, np.flatnonzero(pool.skipped_once))
    return rows[np.argsort(~np.isin(rows, state.design.sample.rows), kind="stable")]


def _until(n: int, draws: Iterator[Draw], index: RowIndex, waiting: np.ndarray) -> tuple[list[Draw], np.ndarray]:
    """The draws that bring `n` rows to ask for, and those rows. One answer serves a row and all its copies."""
    taken: list[Draw] = []
    rows: list[int] = []
    seen = set(index.original[waiting].tolist())
    while len(rows) < n and (draw := next(draws, None)):
        taken.append(draw)
        row = index.position[draw.row]
        if index.original[row] not in seen:
            seen.add(int(index.original[row]))
            rows.append(row)
    return taken, np.array(rows, int)


def _once(index: RowIndex, rows: np.ndarray) -> np.ndarray:
    """Without the copies of an earlier one of them."""
    return rows[np.sort(np.unique(index.original[rows], return_index=True)[1])]


def _mask(index: RowIndex, rows: np.ndarray) -> np.ndarray:
    return np.bincount(rows, minlength=len(index)) > 0


def _nothing(state: State, order: Order) -> Chosen:
    return Chosen(np.zeros(0, int), np.zeros(0))
