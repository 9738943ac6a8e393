"""The one loop that drives every solver, after Optimistix and BlackJAX.

A solver says how to take a step and when it has converged. `solve` keeps the history, applies the step limit, stops at
a value that is not finite, and says why it stopped. It sees one number a step, which is to be maximised, and knows
neither the objective nor what the parameters are.
"""

import math
from collections.abc import Callable
from enum import StrEnum
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from ssl_prob.runtime.interrupts import checkpoint
from ssl_prob.runtime.progress import counting

P = TypeVar("P")  # the parameters: an array, or any tree of them
S = TypeVar("S")  # a solver's state
Function = Callable[[np.ndarray], tuple[float, np.ndarray]]  # u -> value, gradient


class Stop(StrEnum):
    """Why a solver stopped."""

    CONVERGED = "The objective stopped improving, to within the tolerance."
    NO_PARAMETERS = "There are no parameters to fit."
    MAX_STEPS = "The limit on steps was reached."
    NO_IMPROVEMENT = "The last step did not improve the fit."
    KINK = "The fit stalled on a kink of the objective, which may lie short of the maximum."
    NOT_FINITE = "The objective or its gradient is not finite."
    UNBOUNDED = "The objective grows without bound."


class Step(NamedTuple, Generic[S]):
    state: S
    value: float | None  # the objective there; None if no step was taken, which the solver must not repeat for ever
    converged: bool = False  # by the solver's own test, which need not end the run: with tol=0 it goes on
    stop: Stop | None = None


class Solver(Protocol[P, S]):
    """A state is used once, so a step may reuse its memory."""

    def init(self, params: P, /) -> tuple[S, float]:
        """The first state, and the objective at `params`."""

    def step(self, state: S, /) -> Step[S]: ...

    def params(self, state: S, /) -> P:
        """The answer, were the run to end here."""


class Estimate(NamedTuple, Generic[P]):
    params: P
    history: list[float]  # the objective at the start and after each step
    converged: bool
    reason: Stop

    @property
    def steps(self) -> int:
        return len(self.history) - 1


def solve(solver: Solver[P, S], start: P, max_steps: int) -> Estimate[P]:
    state, first = solver.init(start)
    history, converged, stop = [first], False, None
    with counting("Fitting", "steps") as advance:
        while stop is None and math.isfinite(history[-1]) and len(history) <= max_steps:
            checkpoint()
            state, value, converged, stop = solver.step(state)
            if value is not None:
                history.append(value)
            advance()
    if not math.isfinite(history[-1]):
        converged, stop = False, Stop.NOT_FINITE
    return Estimate(solver.params(state), history, bool(converged), stop or Stop.MAX_STEPS)


def wolfe_step(
    function: Function, z: np.ndarray, value: float, gradient: np.ndarray, direction: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray] | None:
    """A step that meets the weak Wolfe conditions, by bisection, which kinks and NaN do not upset."""
    slope = dot(gradient, direction)
    low, high, step, best = 0.0, np.inf, 1.0, None
    for _ in range(50):
        if not step * slope > 1e-16 * max(abs(value), 1):
            break
        point = z + step * direction
        new_value, new_gradient = function(point)
        if np.isfinite(new_value) and new_value > value + 1e-4 * step * slope and np.isfinite(new_gradient).all():
            low, best = step, (point, new_value, new_gradient)
            if dot(new_gradient, direction) <= 0.9 * slope:
                break
        else:
            high = step
        step = 4 * step if high == np.inf else (low + high) / 2 if low else high / 4
    return best


def dot(a: np.ndarray, b: np.ndarray) -> float:
    return np.einsum("i,i", a, b)  # BLAS would wake threads that then spin beside XLA's
