"""Draw rows with known probabilities."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ssl_prob.loop.events import Draw
from ssl_prob.loop.pool import Pool
from ssl_prob.loop.sample import Design

UNIFORM = 0.5  # of the probability; it bounds the weight of a row on which the model is confidently wrong
UNAIMED = 0.2  # of it, which takes no notice of groups, for the sake of the counts of all rows
Chances = Callable[[np.ndarray], np.ndarray]  # the q of the rows at these positions


class Drawn(NamedTuple):
    """Successive draws without replacement."""

    rows: np.ndarray  # positions in q
    left: np.ndarray  # the sum of q over the rows not drawn before: a draw's probability is its q over this
    uniform: np.ndarray  # a mask of draws that, by themselves, are a plain random sample


class Arrears(NamedTuple):
    """The draws that newer rows need, to be sampled as densely as the oldest."""

    since: int = 0  # the change of the rows with which the first of them came
    n: int = 0
    untried: bool = False  # no draw could have met them yet


def uniformly(rows: np.ndarray) -> np.ndarray:
    return np.full(len(rows), 1 / len(rows))


def for_counting(p: np.ndarray, aim: np.ndarray) -> np.ndarray:
    """The q that minimises Σ aim · (variance of a class's total) if p is right, mixed with a uniform part."""
    return by_spread(np.sqrt(p * (1 - p) @ aim))


def by_spread(spread: np.ndarray) -> np.ndarray:
    """Neyman's q for scores with these standard deviations, mixed with a uniform part."""
    spread = spread + 1e-12 * (spread.max() or 1.0)
    return UNIFORM / len(spread) + (1 - UNIFORM) * spread / spread.sum()


def by_group(q: np.ndarray, codes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """`q`, with most of it moved between the groups until they have these shares."""
    mass = np.bincount(codes, q, len(shares))
    aimed = q * shares[codes] / mass[codes] / shares[mass > 0].sum()
    return UNAIMED * q + (1 - UNAIMED) * aimed


def draw(q: np.ndarray, n: int, rng: np.random.Generator) -> Drawn:
    """Rows arrive after exponential waits at rates q, so more draws from one seed only extend fewer."""
    waits = rng.exponential(size=len(q)) / q
    thinning = rng.random(len(q))
    rows = np.argsort(waits, kind="stable")[:n]
    return Drawn(rows, 1 - np.cumsum(q[rows]) + q[rows], thinning[rows] * q[rows] <= q.min())


def arrears_of(design: Design, pool: Pool) -> Arrears:
    arrived = design.arrived[pool.open]
    arrivals = np.unique(arrived)
    if len(arrivals) < 2:
        return Arrears()
    rates = np.sum([rows[pool.open] * np.sum(reached / design.sample.n_open) for rows, reached in design.cohorts], 0)
    lacking = rates[arrived == arrivals[0]].mean() - rates
    for since in arrivals[:0:-1].tolist():
        if (n := int(lacking[arrived >= since].sum())) > 0:
            return Arrears(since, n, not rates[arrived >= since].any())
    return Arrears()


def draws_from(
    design: Design, pool: Pool, chances: Chances, arrears: Arrears, rng: np.random.Generator
) -> Iterator[Draw]:
    """Draws from the open rows, for as long as any is left. Those that newer rows need come first."""
    open_ = pool.open.copy()
    for since, n in ((arrears.since, arrears.n), (0, len(open_))):
        rows = np.flatnonzero(open_ & (design.arrived >= since))
        if not (n and len(rows)):
            continue
        q = chances(rows)
        least = q.min()
        for i, (at, left, uniform) in enumerate(zip(*draw(q, n, rng), strict=True)):
            open_[rows[at]] = False
            yield Draw(
                pool.index.ids[rows[at]], float(q[at] / left), float(least / left), len(rows) - i, bool(uniform), since
            )
