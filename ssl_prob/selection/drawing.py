"""Draw rows with known probabilities."""

from typing import NamedTuple

import numpy as np

UNIFORM = 0.5  # of the probability; it bounds the weight of a row on which the model is confidently wrong


class Drawn(NamedTuple):
    """Successive draws without replacement."""

    rows: np.ndarray  # positions in q
    left: np.ndarray  # the sum of q over the rows not drawn before: a draw's probability is its q over this
    uniform: np.ndarray  # a mask of draws that, by themselves, are a plain random sample


def for_counting(p: np.ndarray, aim: np.ndarray) -> np.ndarray:
    """The q that minimises Σ aim · (variance of a class's total) if p is right, mixed with a uniform part."""
    spread = np.sqrt(p * (1 - p) @ aim) + 1e-12
    return UNIFORM / len(p) + (1 - UNIFORM) * spread / spread.sum()


def draw(q: np.ndarray, n: int, rng: np.random.Generator) -> Drawn:
    """Rows arrive after exponential waits at rates q, so more draws from one seed only extend fewer."""
    waits, thinning = rng.exponential(size=len(q)) / q, rng.random(len(q))
    rows = np.argsort(waits, kind="stable")[:n]
    return Drawn(rows, 1 - np.cumsum(q[rows]) + q[rows], thinning[rows] * q[rows] <= q.min())
