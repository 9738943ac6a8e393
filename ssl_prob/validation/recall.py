"""How many rows of a class a search can still have missed."""

import numpy as np
from scipy.stats import binomtest, hypergeom

LEVEL = 0.05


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


def most_remaining(hits: np.ndarray, n_unread: int) -> int:
    """With 90% confidence, if the rows were read in an order no worse than a random one."""
    possible, refuted = 0, n_unread + 1
    while refuted - possible > 1:
        middle = (possible + refuted) // 2
        possible, refuted = (
            (possible, middle) if chance_of_so_few(hits, n_unread, middle) < LEVEL else (middle, refuted)
        )
    return possible


def misleads(hits: np.ndarray, drawn: np.ndarray) -> bool:
    """Whether rows drawn at random were of the class clearly more often than the ranked rows read beside them."""
    if not (hits & drawn).any():
        return False
    return bool(binomtest(int((hits & drawn).sum()), int(hits.sum()), drawn.mean(), "greater").pvalue < LEVEL)
