"""Hold the E-step to given class shares."""

import numpy as np

from ssl_prob.runtime.processes import ONE_PROCESS, ProcessGroup

MAX_STEPS = 200


def share_offsets(
    logits: np.ndarray, shares: np.ndarray, start: np.ndarray, group: ProcessGroup = ONE_PROCESS
) -> np.ndarray:
    """The b for which softmax(logits + b) has the mean `shares` over the rows of the whole `group`.

    It minimises the convex dual, mean logsumexp(logits + b) - shares·b. Sinkhorn scaling solves the
    same problem, but crawls when logits are in the hundreds, as those of naive Bayes are.
    """
    logits = np.ascontiguousarray((logits - logits.max(1, keepdims=True)).T)

    def dual(b: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Its value, and the means of p and of p pᵀ."""
        shifted = logits + b[:, None]
        top = shifted.max(0)
        p = np.exp(np.maximum(shifted - top, -300.0))  # denormal numbers are slow
        sums = p.sum(0)
        p /= sums
        n, value, first, second = group.summed((len(top), np.sum(top + np.log(sums)), p.sum(1), p @ p.T))
        return float(value / n - shares @ b), first / n, second / n

    b, damping = start, 1e-3
    value, mean, square = dual(b)
    for _ in range(MAX_STEPS):
        excess = np.abs(mean - shares).max()
        if excess < 1e-10:
            break
        hessian = np.diag(mean + damping * excess + 1e-14) - square
        trial = b - np.linalg.solve(hessian, mean - shares)
        if (found := dual(trial))[0] <= value + 1e-15 * abs(value):
            b, (value, mean, square), damping = trial, found, damping / 4
        else:
            damping *= 8
    return b - b.mean()
