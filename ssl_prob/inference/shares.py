"""Hold the E-step to given class shares."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ssl_prob.inference.solver import Step, Stop, solve
from ssl_prob.runtime.frequency import Frequency
from ssl_prob.runtime.processes import ONE_PROCESS, ProcessGroup

MAX_STEPS, TOL = 200, 1e-10


class DualState(NamedTuple):
    offsets: np.ndarray  # (classes,)
    value: float
    mean: np.ndarray  # (classes,): of p over the rows
    square: np.ndarray  # (classes, classes): the mean of p pᵀ
    damping: float


@dataclass(frozen=True)
class DampedNewton:
    """Maximises the concave dual, shares·b - mean logsumexp(logits + b). A refused trial counts as a step."""

    logits: np.ndarray  # (classes, rows)
    shares: np.ndarray  # (classes,)
    group: ProcessGroup = ONE_PROCESS
    frequency: Frequency = None
    tol: float = TOL

    def init(self, offsets: np.ndarray) -> tuple[DualState, float]:
        state = self._at(offsets, 1e-3)
        return state, state.value

    def step(self, state: DualState) -> Step[DualState]:
        offsets, value, mean, square, damping = state
        if (excess := np.abs(mean - self.shares).max()) < self.tol:
            return Step(state, None, True, Stop.CONVERGED)
        hessian = np.diag(mean + damping * excess + 1e-14) - square
        trial = self._at(offsets - np.linalg.solve(hessian, mean - self.shares), damping / 4)
        state = trial if trial.value >= value - 1e-15 * abs(value) else state._replace(damping=damping * 8)
        return Step(state, state.value)

    def params(self, state: DualState) -> np.ndarray:
        return state.offsets - state.offsets.mean()

    def _at(self, offsets: np.ndarray, damping: float) -> DualState:
        shifted = self.logits + offsets[:, None]
        top = shifted.max(0)
        p = np.exp(np.maximum(shifted - top, -300.0))  # denormal numbers are slow
        sums = p.sum(0)
        p /= sums
        count = len(top)
        terms = top + np.log(sums)
        weighed = p
        if self.frequency is not None:
            count = self.frequency.sum()
            terms = terms * self.frequency
            weighed = p * self.frequency
        n, total, first, second = self.group.summed((count, terms.sum(), weighed.sum(1), weighed @ p.T))
        return DualState(offsets, float(self.shares @ offsets - total / n), first / n, second / n, damping)


def share_offsets(
    logits: np.ndarray,
    shares: np.ndarray,
    start: np.ndarray,
    group: ProcessGroup = ONE_PROCESS,
    frequency: Frequency = None,
    tol: float = TOL,
) -> np.ndarray:
    """The b for which softmax(logits + b) has the mean `shares` over the rows of the whole `group`.

    Sinkhorn scaling solves the same problem, but crawls when logits are in the hundreds, as those of naive Bayes are.
    """
    by_class = np.ascontiguousarray((logits - logits.max(1, keepdims=True)).T)
    return solve(DampedNewton(by_class, shares, group, frequency, tol), start, MAX_STEPS).params
