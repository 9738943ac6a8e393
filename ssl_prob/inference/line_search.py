"""The line search that the quasi-Newton solvers share."""

from collections.abc import Callable

import numpy as np

Function = Callable[[np.ndarray], tuple[float, np.ndarray]]  # u -> value, gradient


def wolfe_step(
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


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    return np.einsum("i,i", a, b)  # BLAS would wake threads that then spin beside XLA's
