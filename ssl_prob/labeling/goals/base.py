"""What every goal provides."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from ssl_prob.api.select import select
from ssl_prob.errors import note
from ssl_prob.labeling.history import Label
from ssl_prob.labeling.state import Moment
from ssl_prob.runtime.reuse import reusing

LEAST_DRAWN = 30  # labels of drawn rows, before a figure can be a reason to stop


class Chosen(NamedTuple):
    rows: np.ndarray
    gains: np.ndarray
    notes: tuple[str, ...] = ()


class Order(NamedTuple):
    """For the chosen part of a batch."""

    n: int
    candidates: np.ndarray  # a mask over X
    strategy: Any
    seed: int


class Plan(NamedTuple):
    drawn_share: float
    choose: Callable[[Any, Order], Chosen]
    p: np.ndarray | None = None  # (rows, classes): the prediction to store with each draw
    q: Callable[[np.ndarray], np.ndarray] | None = None  # of the open rows, from their p; uniform by default
    sought: Label = None


class Verdict(NamedTuple):
    stop: bool
    reason: str


class Goal(Protocol):
    def plan(self, state: Any) -> Plan: ...

    def verdict(self, state: Any) -> Verdict: ...


def by_strategy(state: Moment, order: Order) -> Chosen:
    data, fit, y = state.data, state.fit, state.y if state.y.size else None
    options = {"strategy": order.strategy, "seed": order.seed, "candidates": order.candidates}
    with reusing(data.reused):
        batch = select(fit, data.X, y, order.n, encoder=data.encoder if fit is None else None, **options)
    return Chosen(batch.indices, batch.gains, batch.notes)


def half_by(scores: np.ndarray, state: Moment, order: Order) -> Chosen:
    """Half of the rows are those with the highest scores, and the strategy chooses the others."""
    sought = highest(scores, order._replace(n=(order.n + 1) // 2)).rows
    others = order.candidates & ~state.history.mask(sought)[: state.history.n_rows]
    rows, gains, notes = by_strategy(state, order._replace(n=order.n - len(sought), candidates=others))
    return Chosen(np.r_[sought, rows], np.r_[np.full(len(sought), np.nan), gains], notes)


def few_drawn(n_drawn: int, purpose: str) -> str:
    have = {0: "No drawn row has a label yet", 1: "Only 1 drawn row has a label"}
    finding = have.get(n_drawn, f"Only {n_drawn:,} drawn rows have a label")
    return note("too few random", f"{finding}, and it takes {'more' if n_drawn else 'some'} {purpose}.")


def highest(scores: np.ndarray, order: Order) -> Chosen:
    """Ties are broken at random, as the file's order may follow the class."""
    rows = np.random.default_rng(order.seed).permutation(np.flatnonzero(order.candidates))
    rows = rows[np.argsort(-scores[rows], kind="stable")[: order.n]]
    return Chosen(rows, scores[rows])
