"""Maximise a smooth function with optax's L-BFGS, in a metric that undoes the units of its arguments.

The loop runs on the host, so only the function is compiled, and it may stream its rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import optax

from ssl_prob.runtime.compiling import jit, jit_with

Function = Callable[[np.ndarray], tuple[float, np.ndarray]]  # u -> value, gradient
Metric = np.ndarray  # T with Tᵀ(-H)T near the identity: a matrix, or a vector for a diagonal one

ROUNDING = 1e-14  # the relative error of a function computed in float64
UNBOUNDED = 1e30  # no maximum of a log density is so high
ROUND = 150  # steps before the metric is measured again
SMALL, MAX_DENSE = 128, 2048  # parameters


class Ascent(NamedTuple):
    u: np.ndarray
    history: list[float]  # the value at the start and after each step
    converged: bool


def maximise(
    function: Function,
    u: np.ndarray,
    scale: np.ndarray,
    max_steps: int,
    tol: float,
    rounding: float = ROUNDING,
    bounding: bool = False,
) -> Ascent:
    """Climb in rounds. A stall can be bad scaling, so it counts only if a fresh metric confirms it.

    With `tol=0` the climb ends before `max_steps` only where no step gains anything.
    `bounding` says that the curvature is at least 1 / scale², so that the gradient bounds what is left to gain.
    """
    function = _remembering(function)
    metric = measure(function, u, scale, True, rounding) if len(u) <= SMALL else scale
    history: list[float] = []
    tol = tol and max(tol, rounding)
    confirming = False
    while True:
        steps = max(len(history) - 1, 0)
        u, values, stalled = ascend(function, u, metric, min(ROUND, max_steps - steps), tol)
        history += values[bool(history) :]
        if not (-np.inf < values[-1] < UNBOUNDED and np.isfinite(function(u)[1]).all()):
            return Ascent(u, history, False)
        slack = 100 * tol * max(abs(values[-1]), 1)
        if bounding and stalled and np.sum((scale * function(u)[1]) ** 2) / 2 < slack:
            return Ascent(u, history, True)
        if confirming and stalled and values[-1] - values[0] <= slack:
            return Ascent(u, history, True)
        if len(history) > max_steps:
            return Ascent(u, history, False)
        # A Hessian costs a gradient for each parameter: pay that once the steps have cost about as much.
        hard = not stalled or confirming
        dense = len(u) <= SMALL or (hard and len(u) <= min(4 * len(history), MAX_DENSE))
        metric, confirming = measure(function, u, scale, dense, rounding), stalled


def ascend(function: Function, u: np.ndarray, metric: Metric, max_steps: int, tol: float) -> Ascent:
    """One round of L-BFGS in the coordinates z of u + Tz."""

    def inner(z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = function(u + _times(metric, z))
        return value, _times(metric.T, gradient)

    z = np.zeros_like(u)
    value, gradient = inner(z)
    history, state = [value], _memory(z)
    stalled = not np.isfinite(value)
    while not stalled and len(history) <= max_steps:
        direction, state = _direction(gradient, state, z)
        found = _wolfe_step(inner, z, value, gradient, np.asarray(direction))
        if found is None:
            stalled = True
            break
        z, value, gradient = found
        history.append(value)
        stalled = len(history) > 2 and value - history[-3] <= tol * max(abs(value), 1)
    return Ascent(u + _times(metric, z), history, stalled)


def _remembering(function: Function) -> Function:
    """Each round, and each metric, begins where the last call was."""
    last: list[Any] = [None, None]

    def remembered(u: np.ndarray) -> tuple[float, np.ndarray]:
        if not np.array_equal(u, last[0]):
            last[:] = u, function(u)
        return last[1]

    return remembered


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    return np.einsum("i,i", a, b)  # BLAS would wake threads that then spin beside XLA's


def _times(metric: Metric, vector: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", over="ignore"):  # a trial step may have no finite gradient, and is then refused
        return metric * vector if metric.ndim == 1 else metric @ vector


def _lbfgs(size: int) -> optax.GradientTransformation:
    return optax.scale_by_lbfgs(memory_size=20 if size <= MAX_DENSE else 8)


@jit
def _memory(z: Any) -> Any:
    return _lbfgs(len(z)).init(z)


@jit_with(donate_argnums=1)
def _direction(gradient: Any, state: Any, z: Any) -> tuple[Any, Any]:
    descent, state = _lbfgs(len(z)).update(-gradient, state, z)
    return -descent, state


def _wolfe_step(
    function: Function, z: np.ndarray, value: float, gradient: np.ndarray, direction: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray] | None:
    """A step that meets the weak Wolfe conditions, by bisection, which kinks and NaN do not upset."""
    slope = _dot(gradient, direction)
    low, high, step, best = 0.0, np.inf, 1.0, None
    for _ in range(50):
        if not step * slope > 1e-16 * max(abs(value), 1):
            break
        point = z + step * direction
        new_value, new_gradient = function(point)
        if np.isfinite(new_value) and new_value > value + 1e-4 * step * slope and np.isfinite(new_gradient).all():
            low, best = step, (point, new_value, new_gradient)
            if _dot(new_gradient, direction) <= 0.9 * slope:
                break
        else:
            high = step
        step = 4 * step if high == np.inf else (low + high) / 2 if low else high / 4
    return best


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
