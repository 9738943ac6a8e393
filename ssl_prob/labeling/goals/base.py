"""What every goal provides."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from ssl_prob.api.select import select
from ssl_prob.labeling.history import Label
from ssl_prob.labeling.state import State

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
    choose: Callable[[State, Order], Chosen]
    p: np.ndarray | None = None  # (rows, classes): the prediction to store with each draw
    q: Callable[[np.ndarray], np.ndarray] | None = None  # of the open rows, from their p; uniform by default
    sought: Label = None


class Verdict(NamedTuple):
    stop: bool
    reason: str


class Goal(Protocol):
    def plan(self, state: State) -> Plan: ...

    def verdict(self, state: State) -> Verdict: ...


def by_strategy(state: State, order: Order) -> Chosen:
    X, y = state.learned.data.X, state.learned.y
    batch = select(state.fit, X, y, order.n, strategy=order.strategy, seed=order.seed, candidates=order.candidates)
    return Chosen(batch.indices, batch.gains, batch.notes)


def highest(scores: np.ndarray, order: Order) -> Chosen:
    """Ties are broken at random, as the file's order may follow the class."""
    rows = np.random.default_rng(order.seed).permutation(np.flatnonzero(order.candidates))
    rows = rows[np.argsort(-scores[rows], kind="stable")[: order.n]]
    return Chosen(rows, scores[rows])
