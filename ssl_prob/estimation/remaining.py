"""How many rows of a class a search can still have missed. It rests on uniform draws alone, not on any ranking.

If so many unread rows are of the class, each draw had a known chance to find one. On the scale of the summed chances
the finds come no slower than a Poisson process, so too few of them rule that number out. The test is made after every
batch, but only a new find gives it a new way to err, and only the finds up to the target matter. Its level is shared
among those.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammainccinv, pdtr

LEVEL = 0.1


class Draws(NamedTuple):
    """The uniform draws since the check began. All that they know is four sums, so a test costs nothing more."""

    hits: int = 0
    exposure: float = 0.0  # the sum, over the draws that found nothing, of one row's chance to be drawn
    found_later: float = 0.0  # the same, times the rows of the class that were open to the draw and are found by now
    found_before: int = 0  # the finds when the check began


def draws_of(hit: np.ndarray, n_open: np.ndarray, found_later: np.ndarray, found_before: int) -> Draws:
    chance = np.where(hit, 0.0, -np.log1p(-1 / np.maximum(n_open, 2)))
    return Draws(int(hit.sum()), float(chance.sum()), float(chance @ found_later), found_before)


def most_remaining(draws: Draws, found: int, n_unread: int, recall: float) -> int:
    """The most unread rows that can be of the class, with 90% confidence. `recall` is the search's target."""
    remaining = np.arange(n_unread + 1)
    looks = np.maximum(np.ceil(recall * (found + remaining) - 1e-9) - draws.found_before, draws.hits + 1)
    chance = pdtr(draws.hits, remaining * draws.exposure + draws.found_later)
    return int(remaining[chance * looks > LEVEL].max(initial=0))


def share_to_draw(draws: Draws, found: int, remaining: int, recall: float) -> float:
    """The share of the unread rows that would rule out so many `remaining`, if none of them were a find."""
    looks = max(np.ceil(recall * (found + remaining) - 1e-9) - draws.found_before, draws.hits + 1)
    exposure = (gammainccinv(draws.hits + 1, LEVEL / looks) - draws.found_later) / remaining
    return float(-np.expm1(min(draws.exposure - exposure, 0.0)))
