"""What every goal provides."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from ssl_prob.api.select import select
from ssl_prob.estimation.stopping import Verdict
from ssl_prob.features.matrix import Rows
from ssl_prob.labels.evidence import Name
from ssl_prob.labels.types import CLASS
from ssl_prob.loop.drawing import Chances, uniformly
from ssl_prob.loop.state import State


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
    chances: Chances = uniformly
    checks: Name = None  # the class whose search the draws put to the test
    stratified: bool = True  # rows that joined later are drawn first


class Goal(Protocol):
    def plan(self, state: State, n: int) -> Plan: ...

    def verdict(self, state: State) -> Verdict: ...

    def more_labels(self, state: State) -> float | None:
        """About how many the goal still takes, if that can be said."""

    def is_barred(self, state: State) -> bool:
        """Whether the skipped rows leave too much open for the goal to be met, however many others are labeled."""


def by_strategy(state: State, order: Order, target: Rows = None) -> Chosen:
    data = state.data
    y = state.learned[CLASS].targets if CLASS in state.learned else state.y
    options = {"strategy": order.strategy, "seed": order.seed, "candidates": order.candidates}
    encoder = data.encoder if state.fit is None else None
    rows = data.described if state.fit is None else data.shared
    batch = select(state.fit, rows, y if y.size else None, order.n, encoder=encoder, target=target, **options)
    return Chosen(batch.indices, batch.gains, batch.notes)


def highest(scores: np.ndarray, order: Order) -> Chosen:
    """Ties are broken at random, as the file's order may follow the class."""
    rows = np.random.default_rng(order.seed).permutation(np.flatnonzero(order.candidates))
    rows = rows[np.argsort(-scores[rows], kind="stable")[: order.n]]
    return Chosen(rows, scores[rows])
