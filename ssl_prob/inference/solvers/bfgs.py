"""Maximise a function with kinks anywhere, by BFGS with its whole matrix (Lewis and Overton, 2013).

The matrix learns each kink as a very sharp bend, which a limited memory cannot. At a maximum on kinks no gradient is
small, but some weighted mean of those around it is: that is the test of convergence.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from ssl_prob.inference.solver import Function, Step, Stop, wolfe_step

MAX_PARAMETERS = 256
STATIONARY = 1e-3  # nats a unit


class Tangent(NamedTuple):
    z: np.ndarray  # the parameters are u = unit * z
    value: float
    gradient: np.ndarray  # in z


class BFGSState(NamedTuple):
    here: Tangent
    root: np.ndarray  # R, with RRᵀ in place of the inverse of minus the Hessian: rounding cannot make that indefinite
    tried: tuple[Tangent, ...]  # the last evaluations
    values: tuple[float, ...]  # after the last steps


@dataclass(frozen=True)
class BFGS:
    function: Function
    unit: np.ndarray  # (parameters,): about how far each coordinate moves for a nat
    tol: float

    def init(self, u: np.ndarray) -> tuple[BFGSState, float]:
        here = self._at(u / self.unit)
        return BFGSState(here, np.eye(len(u)), (here,), (here.value,)), here.value

    def step(self, state: BFGSState) -> Step[BFGSState]:
        here, root, tried = state.here, state.root, list(state.tried)

        def recorded(z: np.ndarray) -> tuple[float, np.ndarray]:
            tried.append(self._at(z))
            return tried[-1].value, tried[-1].gradient

        found = wolfe_step(recorded, *here, root @ (root.T @ here.gradient))
        if found is None:
            converged = self._is_maximum(here, tried)
            return Step(state, None, converged, Stop.CONVERGED if converged else Stop.KINK)
        there, window = Tangent(*found), len(root) + 10
        values = (*state.values, there.value)[-window:]
        state = BFGSState(there, _updated(root, here, there), tuple(tried[-10 * window :]), values)
        if len(values) < window or values[-1] - values[0] > self.tol * max(abs(there.value), 1):
            return Step(state, there.value)
        converged = self._is_maximum(there, tried)
        return Step(state._replace(values=()), there.value, converged, Stop.CONVERGED if converged else None)

    def params(self, state: BFGSState) -> np.ndarray:
        return self.unit * state.here.z

    def _at(self, z: np.ndarray) -> Tangent:
        value, gradient = self.function(self.unit * z)
        return Tangent(z, value, self.unit * gradient)

    def _is_maximum(self, here: Tangent, tried: list[Tangent]) -> bool:
        allowed = max(STATIONARY, (self.tol * abs(here.value)) ** 0.5)
        return _least_slope(here, tried) <= allowed


def _updated(root: np.ndarray, old: Tangent, new: Tangent) -> np.ndarray:
    """The BFGS update in product form (Brodlie, Gourlay and Greenstadt, 1973)."""
    step, change = new.z - old.z, old.gradient - new.gradient
    bend = step @ change
    if not bend > 0:
        return root
    along = root.T @ old.gradient  # the step is a multiple of root @ along
    return root + np.outer(step, along / np.linalg.norm(along) / np.sqrt(bend) - root.T @ change / bend)


def _least_slope(here: Tangent, tangents: list[Tangent]) -> float:
    """The least norm of a weighted mean of the tangent planes, each as its gradient and its height above `here`.

    A concave function lies below every such mean, so this bounds what a step of one unit can gain.
    """
    with np.errstate(all="ignore"):
        planes = np.array([[*t.gradient, abs(t.value + t.gradient @ (here.z - t.z) - here.value)] for t in tangents])
    planes = planes[np.abs(planes).max(1) < 1e6]
    if not len(planes):
        return np.inf
    system = np.vstack([planes.T, np.ones(len(planes))])
    weights = nnls(system, np.eye(len(system))[-1], maxiter=100 * len(planes))[0]
    return float(np.linalg.norm(weights @ planes) / weights.sum())
