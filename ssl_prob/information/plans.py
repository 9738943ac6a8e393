"""From risks to numbers of rows: equivalent labels, and how many to buy so that a fit has the risk that was asked for.

A plan is solved from `excess × formula + naming ≤ target`. The formula is the large-sample risk, `naming` that of
misnamed clusters, and `excess` is the least factor, from 1 up, at which simulated fits keep the promise.
"""

import bisect
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.optimize import brentq, minimize_scalar

from ssl_prob.errors import ProgramError
from ssl_prob.information.dense import Dense
from ssl_prob.information.diagonal import Diagonal
from ssl_prob.information.naming import Naming
from ssl_prob.information.risk import Sample
from ssl_prob.information.wide import Wide
from ssl_prob.program.draw import has_censored_response
from ssl_prob.program.program import Program

MANY = 1e12  # rows
CLOSE = 1.07  # a simulated risk within this factor of the target has met it, as far as the runs can tell
MAX_TRIALS = 12
MOST_EXTRAPOLATED = 3  # the largest excess that is carried over to more labels than were simulated
DISASTER = 50  # times the target
DISASTERS_SHARE = 0.1  # of the target
Engine = Dense | Wide | Diagonal


def standard_error(replicates: np.ndarray) -> float:
    """From jackknife replicates; 0 if there are none, as for an exact sum."""
    if len(replicates) < 2 or not np.isfinite(replicates).all():
        return 0.0
    return float(np.sqrt((len(replicates) - 1) * replicates.var()))


def risk_error(engine: Engine, sample: Sample) -> float:
    return float(np.hypot(standard_error(engine.replicates(sample)), engine.bias(sample)))


def equivalent_labels(engine: Engine, sample: Sample) -> float:
    """The n for which n labeled rows alone give the same risk."""
    n_labeled, n_unlabeled, weight, prior = sample
    risk, most = engine.risk(sample), n_labeled + n_unlabeled
    if risk == 0:  # no label is ever in doubt, so every row is as good as labeled
        return float(most)
    least = n_labeled if weight <= 1 else 0.0
    if not prior:
        return float(np.clip(engine.risk(Sample(1, 0)) / risk, least, most))
    return rows_for(lambda n: engine.risk(Sample(n, 0, 1.0, True)), risk, least, most, tolerance(engine))


def equivalent_labels_error(engine: Engine, sample: Sample) -> float:
    """The error of the difference between the two risks, over the slope of the risk in n."""
    alone = Sample(equivalent_labels(engine, sample), 0, 1.0, sample.prior)
    difference = engine.replicates(sample) - engine.replicates(alone) if np.isfinite(engine.risk(sample)) else []
    error = np.hypot(standard_error(np.asarray(difference)), engine.bias(sample))
    if not error:
        return 0.0
    step = 0.2 * alone.n_labeled + 1
    slope = (engine.risk(alone) - engine.risk(alone._replace(n_labeled=alone.n_labeled + step))) / step
    return float(min(error / slope, sample.n_unlabeled)) if slope > 0 else float(sample.n_unlabeled)


def rows_for(risk: Callable[[float], float], target: float, least: float, most: float, tol: float) -> float:
    """Solve risk(n) = target. The reciprocal of a risk is nearly linear in n."""
    if risk(most) >= target:
        return float(most)
    if risk(least) <= target:
        return float(least)
    return brentq(lambda n: target / max(risk(n), 1e-300) - 1, least, most, rtol=tol, xtol=tol)


def tolerance(engine: Engine) -> float:
    return 1e-8 if isinstance(engine, Dense) else 5e-3


class Simulator(Protocol):
    """What `inference/simulated_fits.py` measures."""

    @property
    def most_rows(self) -> int: ...

    @property
    def naming(self) -> Naming: ...

    def risk(self, n_labeled: int, n_unlabeled: int) -> float: ...


class Plan(NamedTuple):
    n_labeled: int
    n_unlabeled: int


class Trial(NamedTuple):
    plan: Plan
    excess: float  # the largest that gives this plan
    miss: float  # the log of its simulated risk over the target


@dataclass(frozen=True, eq=False)
class Planner:
    engine: Engine
    simulator: Simulator
    target: float
    prior: bool

    def labels_needed(self, n_unlabeled: float) -> float:
        plan = self._tried(functools.partial(self._fewest_labels, n_unlabeled))
        return math.inf if plan is None else plan.n_labeled

    def cheapest_mix(self, labeled_price: float, unlabeled_price: float) -> dict[str, float]:
        def cost(plan: Plan | None) -> float:
            return math.inf if plan is None else labeled_price * plan.n_labeled + unlabeled_price * plan.n_unlabeled

        best = self._tried(functools.partial(self._cheapest, labeled_price, unlabeled_price))
        if best is None or (best.n_unlabeled and cost(self._fewest_labels(0, 1.0)) < cost(best)):
            best = min(best, self._tried(functools.partial(self._fewest_labels, 0)), key=cost)
        if best is None:
            raise ValueError(f"No feasible number of rows reaches a risk of {self.target:g}. Aim for a higher one.")
        return {**best._asdict(), "cost": cost(best)}

    def _tried(self, plan_for: Callable[[float], Plan | None]) -> Plan | None:
        """Search the excess: upward until a plan holds, and then between that and the last that did not."""
        short: Trial | None = None
        ample: Trial | None = None
        excess = 1.0
        for _ in range(MAX_TRIALS):
            plan = plan_for(excess)
            if plan is None or plan in [trial.plan for trial in (short, ample) if trial]:
                break
            trial = self._trial(plan)
            if trial.miss > math.log(CLOSE):
                short = trial
            else:
                ample = trial
            if short is None or (ample and (ample.miss > -math.log(CLOSE) or ample.excess < CLOSE * short.excess)):
                break
            excess = _next_excess(short, ample)
        return None if ample is None else ample.plan

    def _trial(self, plan: Plan) -> Trial:
        naming, formula = self.simulator.naming.risk(plan.n_labeled), self._formula(*plan)
        # Of more rows than can be simulated, fewer stand in, which errs on the safe side.
        labels, others = (min(count, self.simulator.most_rows) for count in plan)
        if not self.engine.point.path.program.generative:
            others = 0
        ratio = self.simulator.risk(labels, others) / self._formula(labels, others)
        if labels < plan.n_labeled and ratio > MOST_EXTRAPOLATED:
            raise ValueError(
                f"A risk of {self.target:g} takes more labels than the {labels:,} that can be simulated, and fits to "
                f"those have {ratio:,.0f} times the large-sample risk, so no plan is safe. Aim for a higher risk."
            )
        miss = math.log(max((ratio * formula + naming) / self.target, 1e-3))
        return Trial(plan, max((self.target - naming) / formula, 1.0), miss)

    def _formula(self, n_labeled: float, n_unlabeled: float) -> float:
        """Never zero, so that some excess always asks for more labels."""
        return self.engine.risk(Sample(n_labeled, n_unlabeled, 1.0, self.prior)) + 1e-12 / n_labeled

    def _risk(self, excess: float, n_labeled: float, n_unlabeled: float) -> float:
        return excess * self._formula(n_labeled, n_unlabeled) + self.simulator.naming.risk(n_labeled)

    @functools.cached_property
    def _least_labels(self) -> int:
        """A promise should not be met only on average, by many good fits and a rare disaster."""

        def safe(n_labeled: int) -> bool:
            return self.simulator.naming.risk(n_labeled, DISASTER * self.target) <= DISASTERS_SHARE * self.target

        return bisect.bisect_left(range(int(MANY)), True, self.engine.point.path.program.n_classes, key=safe)

    def _labels(self, excess: float, n_unlabeled: float) -> float:
        least = self._least_labels
        most = 16.0 * least
        while self._risk(excess, most, n_unlabeled) > self.target:
            most *= 16
            if most > MANY:
                return math.inf
        return rows_for(lambda n: self._risk(excess, n, n_unlabeled), self.target, least, most, tolerance(self.engine))

    def _fewest_labels(self, n_unlabeled: float, excess: float) -> Plan | None:
        labels = self._labels(excess, n_unlabeled)
        return None if math.isinf(labels) else Plan(math.ceil(labels - 1e-6), round(n_unlabeled))

    def _cheapest(self, labeled_price: float, unlabeled_price: float, excess: float) -> Plan | None:
        alone = self._fewest_labels(0, excess)
        if alone is None or not self.engine.point.path.program.generative:
            return alone
        most = (alone.n_labeled + 1) * labeled_price / unlabeled_price  # more would cost more than labels alone

        def cost(log_unlabeled: float) -> float:
            n_unlabeled = math.expm1(log_unlabeled)
            return labeled_price * self._labels(excess, n_unlabeled) + unlabeled_price * n_unlabeled

        def completed(n_labeled: int) -> Plan:
            risk = functools.partial(self._risk, excess, n_labeled)
            return Plan(n_labeled, math.ceil(rows_for(risk, self.target, 0.0, most, tolerance(self.engine))))

        # The cost has one minimum, as the risk is convex in the two counts.
        near = self._labels(excess, math.expm1(minimize_scalar(cost, bounds=(0, math.log1p(most))).x))
        plans = [alone, completed(math.floor(near)), completed(math.ceil(near))]
        return min(plans, key=lambda plan: labeled_price * plan.n_labeled + unlabeled_price * plan.n_unlabeled)


def require_plannable(program: Program) -> None:
    if program.call.guide is not None:
        obstacle = "a program with a guide is too slow for that"
    elif has_censored_response(program):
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
