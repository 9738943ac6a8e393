"""Maximise a function whose kinks each lie at a known value of one coordinate, as under a Laplace prior.

An active-set method. While each coordinate stays on its side of its kink the function is smooth, and L-BFGS climbs it.
A coordinate that reaches its kink is held exactly there, until the slope on one side says that leaving gains.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ssl_prob.inference.solver import Estimate, Function, Step, Stop, solve
from ssl_prob.inference.solvers import lbfgs

DENSE_STEPS, DIAGONAL_STEPS = 10, 50  # of L-BFGS in one orthant, by its metric
HAIR = 1e-8  # in a coordinate's standard deviations


class OrthantState(NamedTuple):
    u: np.ndarray
    value: float
    settled: bool = True  # the last step brought no coordinate to its kink, so it is time to release some
    released_at: float = -np.inf  # the value when that was last done
    idle: int = 0  # releases in a row that gained nothing
    steps: int = 0


@dataclass(frozen=True)
class Orthants:
    """A step is a few of L-BFGS in one orthant, in a fresh metric."""

    function: Function
    kinks: np.ndarray  # (parameters,): NaN where a coordinate has none
    scale: np.ndarray
    tol: float
    rounding: float

    def init(self, u: np.ndarray) -> tuple[OrthantState, float]:
        value = self.function(u)[0]
        return OrthantState(u, value), value

    def step(self, state: OrthantState) -> Step[OrthantState]:
        side = np.sign(np.nan_to_num(state.u - self.kinks, nan=1.0))
        if state.settled:
            useful = state.value - state.released_at > 10 * self.tol * max(abs(state.value), 1)
            state = state._replace(released_at=state.value, idle=0 if useful else state.idle + 1)
            if state.idle > 2:
                return Step(state, None, True, Stop.CONVERGED)
            side = self._released(state, side)
        if not side.any():
            return Step(state._replace(settled=True), None)
        found = self._climb(state, side)
        if found.reason in (Stop.NOT_FINITE, Stop.UNBOUNDED):
            return Step(state, None, False, found.reason)
        value = self.function(found.params)[0]
        settled = not np.any((found.params == self.kinks) & (side != 0))
        gained = value > state.value
        state = state._replace(u=found.params, value=max(value, state.value), settled=settled)
        return Step(state._replace(steps=state.steps + gained), value if gained else None)

    def params(self, state: OrthantState) -> np.ndarray:
        return state.u

    def _released(self, state: OrthantState, side: np.ndarray) -> np.ndarray:
        """Give a side to the held coordinates that gain there.

        Released together they may push each other back, so after an idle release only the steepest goes.
        """
        held = side == 0
        upward = self.function(np.where(held, _beside(self.kinks, 1), state.u))[1]
        downward = -self.function(np.where(held, _beside(self.kinks, -1), state.u))[1]
        slope = np.where(held, self.scale * np.maximum(upward, downward), 0.0)
        leaving = slope > 0
        if state.idle:
            leaving &= slope == slope.max()
        return np.where(leaving, np.where(upward > downward, 1.0, -1.0), side)

    def _climb(self, state: OrthantState, side: np.ndarray) -> Estimate[np.ndarray]:
        free = side != 0
        edge, side = _beside(self.kinks, side)[free], side[free]
        start = np.where(side * (state.u[free] - edge) < 0, edge, state.u[free])
        face = _with_others_held(self.function, state.u, free)
        jumps = _jumps(self.function, state.u, self.kinks)[free]

        def clipped(v: np.ndarray) -> tuple[float, np.ndarray]:
            beyond = side * (v - edge) < 0
            value, gradient = face(np.where(beyond, edge, v))
            return value, np.where(beyond, 0.0, gradient)

        def continued(v: np.ndarray) -> tuple[float, np.ndarray]:
            """Its gradient goes smoothly on beyond the kinks, so that differences measure the curvature."""
            value, gradient = face(v)
            return value, gradient - side * jumps * (side * (v - edge) < 0)

        # A Hessian costs a gradient for each parameter: pay that once the steps have cost about as much.
        dense = len(start) <= min(max(lbfgs.SMALL, 4 * state.steps), lbfgs.MAX_DENSE)
        metric = lbfgs.measure(continued, start, self.scale[free], dense, self.rounding)
        found = solve(lbfgs.Round(clipped, metric, self.tol), start, DENSE_STEPS if dense else DIAGONAL_STEPS)
        # A coordinate left a hair from its kink would block the next step.
        unit = metric if metric.ndim == 1 else np.linalg.norm(metric, axis=1)
        arrived = side * (found.params - edge) <= HAIR * unit
        u = state.u.copy()
        u[free] = np.where(arrived, self.kinks[free], found.params)
        reason = Stop.UNBOUNDED if found.history[-1] >= lbfgs.UNBOUNDED else found.reason
        return found._replace(params=u, reason=reason if np.isfinite(face(start)[1]).all() else Stop.NOT_FINITE)


def maximise(
    function: Function,
    u: np.ndarray,
    kinks: np.ndarray,
    scale: np.ndarray,
    max_steps: int,
    tol: float,
    rounding: float = lbfgs.ROUNDING,
    strongly_concave: bool = False,
    metric: lbfgs.Metric | None = None,
) -> Estimate[np.ndarray]:
    """`kinks` holds where each coordinate may have one, or NaN. If none has, this is L-BFGS."""
    if not np.isnan(kinks).all():
        kinks = np.where(scale * _jumps(function, u, kinks) < -1e-8, kinks, np.nan)
    if np.isnan(kinks).all():
        return lbfgs.maximise(function, u, scale, max_steps, tol, rounding, strongly_concave, metric)
    tol = max(tol, rounding)
    found = solve(Orthants(lbfgs.remembering(function), kinks, scale, tol, rounding), u, max_steps)
    free = found.params != kinks
    face = _with_others_held(function, found.params, free)
    if found.converged and lbfgs.on_a_kink(face, found.params[free], scale[free], tol):  # one that was not given
        return lbfgs.past_kinks(function, found, scale, max_steps, tol)
    return found


def _beside(kinks: np.ndarray, side: np.ndarray | int) -> np.ndarray:
    """So near that the value is the kink's, while the gradient is that side's."""
    return kinks + side * (1e-14 * np.abs(kinks) + 1e-30)


def _jumps(function: Function, u: np.ndarray, kinks: np.ndarray) -> np.ndarray:
    """By how much each coordinate's slope changes at its kink, on the way up."""
    above, below = (function(np.where(np.isnan(kinks), u, _beside(kinks, side)))[1] for side in (1, -1))
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(above - below)


def _with_others_held(function: Function, u: np.ndarray, free: np.ndarray) -> Function:
    def restricted(v: np.ndarray) -> tuple[float, np.ndarray]:
        whole = u.copy()
        whole[free] = v
        value, gradient = function(whole)
        return value, gradient[free]

    return restricted
