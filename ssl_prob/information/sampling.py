"""A few rows that stand for many."""

import numpy as np

from ssl_prob.runtime.processes import ONE_PROCESS, ProcessGroup


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """The rising positions of the `count` largest values. Of equal ones, the first are taken."""
    threshold = np.partition(values, -count)[-count]
    kept = values > threshold
    kept[np.flatnonzero(values == threshold)[: count - kept.sum()]] = True
    return np.flatnonzero(kept)


def priority_sample(
    size: np.ndarray, count: int, rng: np.random.Generator, group: ProcessGroup = ONE_PROCESS
) -> tuple[np.ndarray, np.ndarray]:
    """`count` positions, drawn in proportion to `size`, and weights that leave any sum over them unbiased.

    Duffield, Lund and Thorup (2007). Large entries are sure to be drawn, with weight 1.
    """
    if len(size) <= count:
        return np.arange(len(size)), np.ones(len(size))
    luck = 1 - rng.random(len(size))
    drawn, sizes = group.leading(lambda size: largest(size / luck, count + 1), size)
    priority = sizes / luck[drawn]
    kept = np.arange(count + 1) != priority.argmin()
    return drawn[kept], np.maximum(1, priority.min() / np.maximum(sizes[kept], 1e-300))
