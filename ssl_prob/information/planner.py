"""How many rows of each kind to buy, so that a fit has the loss that was asked for, or the least that a budget allows.

A loss is a risk, or a quantity's variance. A plan's is `excess × formula + naming`. The formula is the large-sample
loss, `naming` that of misnamed clusters, and `excess` is the least factor, from 1 up, at which simulated fits agree.
"""

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.optimize import minimize_scalar

from ssl_prob.errors import ProgramError
from ssl_prob.information.naming import Naming
from ssl_prob.information.plans import rows_for
from ssl_prob.program.program import Program

MANY = 1e12  # rows
CLOSE = 1.07  # a simulated loss within this factor of the target has met it, as far as the runs can tell
MAX_TRIALS, MAX_SWEEPS = 12, 50
MOST_EXTRAPOLATED = 3  # the largest excess that is carried over to more labels than were simulated
DISASTER = 50  # times the target
DISASTERS_SHARE = 0.1  # of the target

Plan = tuple[int, ...]  # the rows of each kind. The labels of the first kind name the classes


class Kind(NamedTuple):
    """What a row shows."""

    labeled: bool
    sites: tuple[str, ...] = ()  # the sites of x that it lacks
    columns: tuple[int, ...] = ()  # and so the columns that are gaps


LABELED, UNLABELED = Kind(True), Kind(False)


class Quadratic(NamedTuple):
    """In large samples an estimate that is off by e has the loss eᵀ weight e."""

    informations: np.ndarray  # (kinds, parameters, parameters)
    weight: np.ndarray


class Simulator(Protocol):
    """What `inference/simulated_fits.py` measures."""

    @property
    def most_rows(self) -> int: ...

    @property
    def naming(self) -> Naming: ...

    def loss(self, plan: Plan) -> float: ...


class Trial(NamedTuple):
    plan: Plan
    excess: float  # the largest that gives this plan
    miss: float  # the log of its simulated loss over the target


@dataclass(frozen=True, eq=False)
class Planner:
    formula: Callable[[np.ndarray], float]  # of the rows of each kind
    simulator: Simulator
    informative: np.ndarray  # a mask of the kinds that say anything
    fewest: int  # rows of the first kind
    tol: float = 1e-8  # of the formula
    close: float = CLOSE

    def completed(self, target: float, others: Plan) -> Plan | None:
        """With the fewest rows of the first kind that reach the target."""
        return self._tried(target, functools.partial(self._filled, target, np.r_[0.0, others], 0))

    def cheapest(self, target: float, prices: np.ndarray) -> Plan | None:
        def cost(plan: Plan | None) -> float:
            return math.inf if plan is None else prices @ plan

        none = np.zeros(len(prices))
        best = self._tried(target, functools.partial(self._cheapest, target, prices))
        if best is None or (any(best[1:]) and cost(self._filled(target, none, 0, 1.0)) < cost(best)):
            best = min(best, self.completed(target, (0,) * (len(prices) - 1)), key=cost)
        return best

    def most_exact(self, budget: float, prices: np.ndarray) -> Plan:
        """By the formula. How rare a disaster must be depends on the loss, so that is found in a few rounds."""
        most = math.floor(budget / prices[0] + 1e-9)
        least = min(self.fewest, most)
        for _ in range(MAX_TRIALS):
            plan = self._most_exact(budget, prices, least)
            least = min(self._least(self.loss(plan)), most)
            if plan[0] >= least:
                break
        return plan

    def loss(self, counts: Plan | np.ndarray, excess: float = 1.0) -> float:
        return excess * self._formula(counts) + self.simulator.naming.risk(counts[0])

    def checked_loss(self, plan: Plan) -> float:
        """The formula's, unless simulated fits are plainly worse."""
        simulated = self.loss(plan, self._ratio(plan))
        return simulated if simulated > self.close * self.loss(plan) else self.loss(plan)

    def _tried(self, target: float, plan_for: Callable[[float], Plan | None]) -> Plan | None:
        """Search the excess: upward until a plan holds, and then between that and the last that did not."""
        short: Trial | None = None
        ample: Trial | None = None
        excess = 1.0
        slack = math.log(self.close)
        for _ in range(MAX_TRIALS):
            plan = plan_for(excess)
            if plan is None or plan in [trial.plan for trial in (short, ample) if trial]:
                break
            trial = self._trial(target, plan)
            if trial.miss > slack:
                short = trial
            else:
                ample = trial
            if short is None or (ample and (ample.miss > -slack or ample.excess < CLOSE * short.excess)):
                break
            excess = _next_excess(short, ample)
        return None if ample is None else ample.plan

    def _trial(self, target: float, plan: Plan) -> Trial:
        miss = math.log(max(self.loss(plan, self._ratio(plan)) / target, 1e-3))
        return Trial(plan, max((target - self.simulator.naming.risk(plan[0])) / self._formula(plan), 1.0), miss)

    def _ratio(self, plan: Plan) -> float:
        """Of the simulated loss to the formula's. Of more rows than can be simulated, fewer stand in, which is safe."""
        fewer = tuple(np.minimum(self.informative * plan, self.simulator.most_rows).tolist())
        ratio = self.simulator.loss(fewer) / self._formula(fewer)
        if fewer[0] < plan[0] and ratio > MOST_EXTRAPOLATED:
            raise ValueError(
                f"This takes more labels than the {fewer[0]:,} that can be simulated, and fits to those are "
                f"{ratio:,.0f} times as far off as the formula says, so no plan is safe. Aim for a higher risk."
            )
        return ratio

    def _formula(self, counts: Plan | np.ndarray) -> float:
        """Never zero, so that some excess always asks for more labels."""
        return self.formula(np.asarray(counts, float)) + 1e-12 / max(counts[0], 1) * self.fewest

    def _least(self, target: float) -> int:
        """Rows of the first kind. A promise should not be met only on average, by good fits and a rare disaster."""

        def safe(n_labeled: int) -> bool:
            return self.simulator.naming.risk(n_labeled, DISASTER * target) <= DISASTERS_SHARE * target

        return bisect.bisect_left(range(int(MANY)), True, self.fewest, key=safe)

    def _steps(self, target: float, counts: np.ndarray, step: np.ndarray, excess: float) -> float:
        """How many times `step` must be added to the rows to reach the target."""

        def loss(n: float) -> float:
            return self.loss(counts + n * step, excess)

        most = 16.0 * max(counts[0], 1) / step.max()
        while loss(most) > target:
            most *= 16
            if most * step.max() > MANY:
                return math.inf
        return rows_for(loss, target, 0.0, most, self.tol)

    def _filled(self, target: float, counts: np.ndarray, kind: int, excess: float) -> Plan | None:
        """The whole `counts`, with as many more rows of one kind as the target takes."""
        counts = np.r_[max(counts[0], self._least(target)), counts[1:]]
        step = np.eye(len(counts))[kind]
        n = self._steps(target, counts, step, excess)
        return None if math.isinf(n) else _whole(counts + math.ceil(n - 1e-6) * step)

    def _cheapest(self, target: float, prices: np.ndarray, excess: float) -> Plan | None:
        first = self._least(target) * np.eye(len(prices))[0]

        def spent(shares: np.ndarray) -> float:
            return self._steps(target, first, shares / prices, excess)

        shares = _best_shares(spent, self.informative, self.tol)
        if math.isinf(rest := spent(shares)):
            return None
        nearby = _rounded(first + rest * shares / prices, self.informative)
        plans = filter(None, (self._filled(target, counts, kind, excess) for counts, kind in nearby))
        return min(plans, key=lambda plan: prices @ plan, default=None)

    def _most_exact(self, budget: float, prices: np.ndarray, least: int) -> Plan:
        first = least * np.eye(len(prices))[0]

        def counts_for(shares: np.ndarray) -> np.ndarray:
            return first + max(budget - prices @ first, 0.0) * shares / prices

        shares = _best_shares(lambda shares: self.loss(counts_for(shares)), self.informative, self.tol)
        plans = [_whole(first)]
        for counts, kind in _rounded(counts_for(shares), self.informative):
            counts[kind] = math.floor((budget - prices @ counts) / prices[kind] + 1e-9)
            if counts[kind] >= 0 and counts[0] >= least:
                plans.append(_whole(counts))
        return min(plans, key=self.loss)


def _best_shares(loss: Callable[[np.ndarray], float], allowed: np.ndarray, tol: float) -> np.ndarray:
    """The shares of a budget with the least loss. That has one minimum, so trades between two kinds reach it."""
    shares = allowed / allowed.sum()
    pairs = list(itertools.combinations(np.flatnonzero(allowed).tolist(), 2))
    best = loss(shares)
    for _ in range(MAX_SWEEPS if len(pairs) > 1 else 1):
        before = best
        for pair in pairs:
            best, shares = _traded(loss, shares, list(pair), tol)
        if not best < before * (1 - 1e-9):
            break
    return shares


def _traded(
    loss: Callable[[np.ndarray], float], shares: np.ndarray, pair: list[int], tol: float
) -> tuple[float, np.ndarray]:
    def divided(part: float) -> np.ndarray:
        found = shares.copy()
        found[pair] = shares[pair].sum() * np.array([1 - part, part])
        return found

    # The loss may be infinite, and its reciprocal is not.
    inside = minimize_scalar(lambda part: -1 / max(loss(divided(part)), 1e-100), bounds=(0, 1), options={"xatol": tol})
    return min(((loss(each), each) for each in map(divided, (0.0, inside.x, 1.0))), key=lambda found: found[0])


def _rounded(counts: np.ndarray, allowed: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    """Each kind in turn with no rows, beside the others rounded up or down."""
    for kind in np.flatnonzero(allowed).tolist():
        others = np.where(np.arange(len(counts)) == kind, 0.0, counts)
        for whole in itertools.product(*({math.floor(count), math.ceil(count)} for count in others)):
            yield np.array(whole, float), kind


def _whole(counts: np.ndarray) -> Plan:
    return tuple(round(count) for count in counts.tolist())


def require_plannable(program: Program) -> None:
    if program.call.guide is not None:
        obstacle = "a program with a guide is too slow for that"
    elif program.censored:
        obstacle = "the program does not say where their responses would be censored"
    else:
        return
    raise ProgramError(
        f"A plan is checked by hundreds of fits to simulated rows, and {obstacle}. "
        "The method risk gives the large-sample figure, and sp.simulate measures a learning curve."
    )


def _next_excess(short: Trial, ample: Trial | None) -> float:
    if ample is None:  # the excess shrinks as the rows grow, so the whole miss would be too much
        return short.excess * float(np.clip(math.exp(0.7 * short.miss), CLOSE, 4))
    share = np.clip(short.miss / (short.miss - ample.miss), 0.2, 0.8)
    return float(short.excess * (ample.excess / short.excess) ** share)
