"""Maximise a smooth function by L-BFGS, in a metric that undoes the units of its arguments.

The loop runs on the host, so only the function is compiled, and it may stream its rows.

It is kept in place of SciPy's L-BFGS-B for reaching the maximum in any units, and not for speed. SciPy's can end nats
short where a prior ignores the columns' units, and does not recover from steps into NaN as the tests require.
inference/benchmarks/lbfgs.py compares the two.
"""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ssl_prob.inference.solver import Estimate, Function, Step, Stop, dot, solve, wolfe_step
from ssl_prob.inference.solvers import bfgs

Metric = np.ndarray  # T with Tᵀ(-H)T near the identity: a matrix, or a vector for a diagonal one

ROUNDING = 1e-14  # the relative error of a function computed in float64
UNBOUNDED = 1e30  # no maximum of a log density is so high
ROUND = 150  # steps before the metric is measured again
SMALL, MAX_DENSE = 128, 2048  # parameters


class Secant(NamedTuple):
    step: np.ndarray
    change: np.ndarray  # by how much the gradient fell
    bend: float  # their product


class RoundState(NamedTuple):
    origin: np.ndarray  # the parameters are u = origin + Tz
    z: np.ndarray
    gradient: np.ndarray  # in z
    memory: tuple[Secant, ...]  # the newest last
    values: tuple[float, ...]  # at the origin and after each step


@dataclass(frozen=True)
class Round:
    """L-BFGS in one fixed metric. It has converged when it stalls, which may be for a bad metric."""

    function: Function
    metric: Metric
    tol: float

    def init(self, u: np.ndarray) -> tuple[RoundState, float]:
        z = np.zeros_like(u)
        value, gradient = self._at(u, z)
        return RoundState(u, z, gradient, (), (value,)), value

    def step(self, state: RoundState) -> Step[RoundState]:
        origin, z, gradient, memory, values = state
        direction = _direction(gradient, memory)
        found = wolfe_step(functools.partial(self._at, origin), z, values[-1], gradient, direction)
        if found is None:
            return Step(state, None, True, Stop.CONVERGED)
        z, value, gradient = found
        step, change = z - state.z, state.gradient - gradient
        memory = (*memory, Secant(step, change, dot(step, change)))[-(20 if len(z) <= MAX_DENSE else 8) :]
        stalled = len(values) > 1 and value - values[-2] <= self.tol * max(abs(value), 1)
        state = RoundState(origin, z, gradient, memory, (*values, value))
        return Step(state, value, stalled, Stop.CONVERGED if stalled else None)

    def params(self, state: RoundState) -> np.ndarray:
        return state.origin + _times(self.metric, state.z)

    def _at(self, origin: np.ndarray, z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self.function(origin + _times(self.metric, z))
        return value, _times(self.metric.T, gradient)


class LBFGSState(NamedTuple):
    round: Round
    within: RoundState
    steps: int = 0
    confirming: bool = False  # the round before this one stalled
    ended: Stop | None = None  # why this round is over, if it is


@dataclass(frozen=True)
class LBFGS:
    """Rounds of L-BFGS, each in a fresh metric. A stall can be bad scaling, so it counts only if the next confirms it.

    With `tol=0` it ends only where no step gains anything.
    """

    function: Function
    scale: np.ndarray  # (parameters,): a guess at each coordinate's units
    tol: float
    rounding: float = ROUNDING
    strongly_concave: bool = False  # by at least 1 / scale², so the gradient bounds what is left to gain
    known: Metric | None = None  # measured at the maximum of a like function, so it too shows what is left to gain

    def init(self, u: np.ndarray) -> tuple[LBFGSState, float]:
        metric = self.known
        if metric is None:
            metric = measure(self.function, u, self.scale, True, self.rounding) if len(u) <= SMALL else self.scale
        first = Round(self.function, metric, self.tol and max(self.tol, self.rounding))
        within, value = first.init(u)
        return LBFGSState(first, within), value

    def step(self, state: LBFGSState) -> Step[LBFGSState]:
        state = self._next_round(state) if state.ended else state
        within, value, _, ended = state.round.step(state.within)
        ended = ended or (Stop.MAX_STEPS if len(within.values) > ROUND else None)
        state = state._replace(within=within, steps=state.steps + (value is not None), ended=ended)
        stop = self._stop(state) if ended else None
        return Step(state, value, stop is Stop.CONVERGED, stop)

    def params(self, state: LBFGSState) -> np.ndarray:
        return state.round.params(state.within)

    def _next_round(self, state: LBFGSState) -> LBFGSState:
        u, stalled = self.params(state), state.ended is Stop.CONVERGED
        # A Hessian costs a gradient for each parameter: pay that once the steps have cost about as much.
        hard = not stalled or state.confirming
        dense = len(u) <= SMALL or (hard and len(u) <= min(4 * (state.steps + 1), MAX_DENSE))
        following = replace(state.round, metric=measure(self.function, u, self.scale, dense, self.rounding))
        return LBFGSState(following, following.init(u)[0], state.steps, confirming=stalled)

    def _stop(self, state: LBFGSState) -> Stop | None:
        """Whether the end of this round is the end of the run."""
        first, last = state.within.values[0], state.within.values[-1]
        if last >= UNBOUNDED:
            return Stop.UNBOUNDED
        if not np.isfinite(last):
            return Stop.NOT_FINITE
        gradient = self.function(self.params(state))[1]
        if not np.isfinite(gradient).all():
            return Stop.NOT_FINITE
        if state.ended is not Stop.CONVERGED:
            return None
        slack = 100 * state.round.tol * max(abs(last), 1)
        bounded = self.strongly_concave and np.sum((self.scale * gradient) ** 2) / 2 < slack
        if state.round.metric is self.known:
            bounded |= np.sum(np.square(state.within.gradient)) / 2 < slack / 10
        return Stop.CONVERGED if bounded or (state.confirming and last - first <= slack) else None


def maximise(
    function: Function,
    u: np.ndarray,
    scale: np.ndarray,
    max_steps: int,
    tol: float,
    rounding: float = ROUNDING,
    strongly_concave: bool = False,
    metric: Metric | None = None,
) -> Estimate[np.ndarray]:
    """Run L-BFGS. It also stalls on a kink, which proves nothing, so from there `past_kinks` takes over."""
    solver = LBFGS(remembering(function), scale, tol, rounding, strongly_concave, metric)
    found = solve(solver, u, max_steps)
    if found.converged and on_a_kink(solver.function, found.params, scale, max(tol, rounding)):
        return past_kinks(function, found, scale, max_steps, max(tol, rounding))
    return found


def on_a_kink(function: Function, u: np.ndarray, scale: np.ndarray, tol: float) -> bool:
    """Whether a solver that stalled at u did so where the gradient is not small, and jumps."""
    value, gradient = function(u)
    slack = 100 * tol * max(abs(value), 1)
    if np.sum((scale * gradient) ** 2) <= slack:
        return False
    unit = _coarse_units(function, u, scale)
    steepness = np.linalg.norm(unit * gradient)
    if steepness**2 <= slack:
        return False
    # Where the function is smooth, its gradient changes by as much on either side.
    step = 1e-3 * unit * np.random.default_rng(0).choice([-1.0, 1.0], len(u))
    with np.errstate(all="ignore"):
        jump = function(u + step)[1] + function(u - step)[1] - 2 * gradient
        return bool(np.linalg.norm(unit * jump) > 0.1 * steepness)


def past_kinks(
    function: Function, stalled: Estimate[np.ndarray], scale: np.ndarray, max_steps: int, tol: float
) -> Estimate[np.ndarray]:
    """Go on by BFGS, and claim a maximum only if the gradients around the end point show one."""
    if len(scale) > bfgs.MAX_PARAMETERS:
        return stalled._replace(converged=False, reason=Stop.KINK)
    unit = _coarse_units(function, stalled.params, scale)
    beside = stalled.params + 1e-3 * unit * np.random.default_rng(0).normal(size=len(unit))
    found = solve(bfgs.BFGS(function, unit, tol), beside, max_steps - stalled.steps)
    reached = stalled.history[-1]
    gains = [value for value in found.history if value > reached + tol * max(abs(reached), 1)]
    return found._replace(params=found.params if gains else stalled.params, history=stalled.history + gains)


def _coarse_units(function: Function, u: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """About how far each coordinate moves for a nat. The differences are so wide that a kink counts as a bend."""
    return measure(function, u, scale, False, rounding=1e-4)


def remembering(function: Function) -> Function:
    """Each round, and each metric, begins where the last call was."""
    last: list[tuple[np.ndarray, tuple[float, np.ndarray]]] = []

    def remembered(u: np.ndarray) -> tuple[float, np.ndarray]:
        if not (last and np.array_equal(u, last[0][0])):
            last[:] = [(u, function(u))]
        return last[0][1]

    return remembered


def _times(metric: Metric, vector: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", over="ignore"):  # a trial step may have no finite gradient, and is then refused
        return metric * vector if metric.ndim == 1 else metric @ vector


@np.errstate(all="ignore")  # a direction that is not finite gives no step
def _direction(gradient: np.ndarray, memory: tuple[Secant, ...]) -> np.ndarray:
    """The two loops of Nocedal and Wright's algorithm 7.4. A call to optax's costs more than a small objective does."""
    if not memory:
        return gradient / max(1.0, np.sqrt(dot(gradient, gradient)))
    secants = [secant for secant in memory if secant.bend]
    direction = gradient.copy()
    shares = []
    for step, change, bend in reversed(secants):
        shares.append(dot(step, direction) / bend)
        direction -= shares[-1] * change
    _, change, bend = memory[-1]
    if change.any():
        direction *= bend / dot(change, change)
    for step, change, bend in secants:
        direction += (shares.pop() - dot(change, direction) / bend) * step
    return direction


def measure(function: Function, u: np.ndarray, scale: np.ndarray, dense: bool, rounding: float = ROUNDING) -> Metric:
    """A metric from differences of gradients, starting from a guess at each coordinate's `scale`."""
    rng = np.random.default_rng(0)
    value, gradient = function(u)
    h = max(1e-5, 30 * rounding**0.5)

    def curvature(direction: np.ndarray) -> np.ndarray:
        return scale * (gradient - function(u + h * scale * direction)[1]) / h

    with np.errstate(all="ignore"):
        for _ in range(6):  # Ruiz scaling: make each row of the scaled Hessian about 1 long
            lengths = np.hypot(curvature(rng.normal(size=len(u))), curvature(rng.normal(size=len(u))))
            # Where the function is straight, a step still cannot gain more than its whole value.
            lengths += (scale * gradient) ** 2 / max(abs(value), 1)
            factor = np.where(np.isfinite(lengths), np.where(lengths > 0, lengths**-0.5, 1.0), 1e-3)
            scale = scale * np.clip(factor, 1e-3, 1e2)
            if np.mean(np.abs(np.log10(factor)) > 1) < 0.02:
                break
        if not dense:
            return scale
        hessian = np.array([curvature(axis) for axis in np.eye(len(u))])
    if not np.isfinite(hessian).all():
        return scale
    values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
    straight = ((scale * gradient) @ vectors) ** 2 / max(abs(value), 1)
    return scale[:, None] * vectors / np.sqrt(np.abs(values) + straight + 1e-9)
