"""Hold the E-step to given class shares."""

import numpy as np

MAX_STEPS = 200


def share_offsets(logits: np.ndarray, shares: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The b for which softmax(logits + b) has the mean `shares` over the rows.

    It minimises the convex dual, mean logsumexp(logits + b) - shares·b. Sinkhorn scaling solves the
    same problem, but crawls when logits are in the hundreds, as those of naive Bayes are.
    """
    logits = np.ascontiguousarray((logits - logits.max(1, keepdims=True)).T)

    def dual(b: np.ndarray) -> tuple[float, np.ndarray]:
        shifted = logits + b[:, None]
        top = shifted.max(0)
        p = np.exp(np.maximum(shifted - top, -300.0))  # denormal numbers are slow
        sums = p.sum(0)
        return float(np.mean(top + np.log(sums)) - shares @ b), p / sums

    b, damping = start, 1e-3
    value, p = dual(b)
    for _ in range(MAX_STEPS):
        mean = p.mean(1)
        excess = np.abs(mean - shares).max()
        if excess < 1e-10:
            break
        hessian = np.diag(mean + damping * excess + 1e-14) - p @ p.T / p.shape[1]
        trial = b - np.linalg.solve(hessian, mean - shares)
        trial_value, trial_p = dual(trial)
        if trial_value <= value + 1e-15 * abs(value):
            b, value, p, damping = trial, trial_value, trial_p, damping / 4
        else:
            damping *= 8
    return b - b.mean()
