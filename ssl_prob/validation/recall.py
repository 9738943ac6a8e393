"""How many rows of a class a search can still have missed."""

from bisect import bisect_left

import numpy as np
from scipy.stats import binomtest, hypergeom

# The test is made after every batch, so its level must be below the 10% that is promised. A search passes through
# about as many near misses as it may miss rows, so the level falls with that number. These were set by simulation.
LEVEL, LEVEL_BY_CHANCE = 0.07, 0.03  # when the ranking has shown its use, and when it has not
LEVEL_TIMES_MISSED, LEAST_LEVEL = 0.3, 0.005
CLEAR = 0.05  # the p-value at which one set of rows clearly holds more finds than another


def chance_of_so_few(hits: np.ndarray, n_unread: int, remaining: int) -> float:
    """If `remaining` unread rows are of the class: the chance that reading at random would lately have found so few.

    It is the least over every stretch that ends now (Callaghan and Müller-Hansen, 2020).
    """
    if remaining > n_unread:
        return 0.0
    lengths = len(hits) - np.r_[0, np.flatnonzero(hits) + 1]
    found = np.arange(len(lengths))[::-1]
    chances = hypergeom.cdf(found, n_unread + lengths, remaining + found, lengths)
    return float(np.min(chances, initial=1.0, where=lengths > 0))


def ruled_out(hits: np.ndarray, n_unread: int, remaining: int) -> bool:
    """With 90% confidence, if the rows were read in an order no worse than a random one."""
    most = LEVEL if richer(hits, np.arange(len(hits)) < len(hits) / 2) else LEVEL_BY_CHANCE
    return chance_of_so_few(hits, n_unread, remaining) < np.clip(LEVEL_TIMES_MISSED / remaining, LEAST_LEVEL, most)


def most_remaining(hits: np.ndarray, n_unread: int) -> int:
    return bisect_left(range(1, n_unread + 1), True, key=lambda remaining: ruled_out(hits, n_unread, remaining))


def richer(hits: np.ndarray, among: np.ndarray) -> bool:
    """Whether the rows `among` those read were of the class clearly more often than the others."""
    n = int(np.sum(hits & among))
    return bool(n and binomtest(n, int(hits.sum()), among.mean(), "greater").pvalue < CLEAR)
