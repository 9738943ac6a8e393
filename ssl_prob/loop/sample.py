"""From a loop's history to the draws that its figures rest on."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ssl_prob.estimation.draws import Sample, Stratum, draw_weights
from ssl_prob.loop.events import Asked, Draw, Id
from ssl_prob.loop.history import History, Moment, Round
from ssl_prob.loop.pool import Pool, RowIndex


class Cohort(NamedTuple):
    """Rows that the same draws could have met."""

    rows: np.ndarray  # a mask
    reached: np.ndarray  # a mask of those draws


class Design(NamedTuple):
    """How the rows were drawn, whatever their labels."""

    draws: list[Draw]
    moments: list[Moment]  # of each draw
    sample: Sample  # with no stratum yet
    cohorts: list[Cohort]  # the newest first
    arrived: np.ndarray  # for each row, the change of the rows with which it last came


def uniform_draws(rows: Sequence[Id], n_open: int) -> list[Draw]:
    return [Draw(row, 1 / (n_open - i), 1 / (n_open - i), n_open - i, True) for i, row in enumerate(rows)]


def design_of(history: History, index: RowIndex) -> Design:
    rounds = [*_first_sample(history), *history.rounds]
    draws = [draw for batch, _ in rounds for draw in batch.draws]
    moments = [at for batch, at in rounds for _ in batch.draws]
    q, least_q, n_open = np.array([draw[1:4] for draw in draws], float).reshape(-1, 3).T
    sample = Sample(index.at(draw.row for draw in draws), q, least_q, n_open, _changes(rounds, index, len(draws)))
    arrivals = _arrivals(history, index)
    frames = [(at.n_changes, draw.since) for draw, at in zip(draws, moments, strict=True)]
    return Design(draws, moments, sample, _cohorts(frames, arrivals), arrivals[-1])


def sample_of(design: Design, pool: Pool) -> Sample | None:
    """The draws that are used for the pool's questions. None until one of them has a label."""
    candidates = [_stratified(design, pool, span) for span in _spans(design, pool)]
    candidates = [sample for sample in candidates if n_labeled(sample, pool)]
    return min(candidates, key=lambda sample: _roughness(sample, pool), default=None)


def n_labeled(sample: Sample | None, pool: Pool) -> int:
    """The labels that the draws in use have met."""
    if not (sample and sample.strata):
        return 0
    return len(np.unique(pool.source[sample.rows[sample.used & sample.drawn(~pool.unlabeled)]]))


def _first_sample(history: History) -> list[Round]:
    """First labels that are random count as uniform draws from the rows that were not hand-picked."""
    random = history.options.get("random_rows", ())
    if not random:
        return []
    picked = list(set(history.start.rows).difference(random))
    batch = Asked(random, uniform_draws(random, history.start.n_rows - len(picked)), picked)
    return [Round(batch, history.started_at), Round(Asked((), (), picked), history.started_at)]


def _changes(rounds: list[Round], index: RowIndex, n_draws: int) -> csr_array:
    closed = np.zeros(len(index) + 1, bool)  # the last entry takes the rows that have left
    draws, rows, signs = [np.zeros(0, int)], [np.zeros(0, int)], [np.zeros(0)]
    j = 0
    for batch, _ in rounds:
        toggled = index.at(batch.toggled)
        closed[toggled] ^= True
        drawn = index.at(draw.row for draw in batch.draws)
        n = len(drawn)
        # A draw closes its row to the later draws of its batch. The next batch says anew what is closed.
        draws += [np.full(len(toggled), j), j + 1 + np.arange(n), np.full(n, j + n)]
        rows += [toggled, drawn, drawn]
        signs += [np.where(closed[toggled], 1.0, -1.0), np.ones(n), -np.ones(n)]
        j += n
    draw, row, sign = map(np.concatenate, (draws, rows, signs))
    kept = (row >= 0) & (draw < n_draws)
    return csr_array((sign[kept], (draw[kept], row[kept])), (n_draws, len(index)))


def _arrivals(history: History, index: RowIndex) -> list[np.ndarray]:
    """After each change of the rows: the change with which each row had last come, or -1 if it was not there."""
    later = [(index.mask(change.added), index.mask(change.removed)) for change in history.changes[1:]]
    there = np.ones(len(index), bool)
    for added, removed in reversed(later):
        there = (there & ~added) | removed
    arrivals = [np.where(there, 0, -1)]
    for number, (added, removed) in enumerate(later, 1):
        arrivals.append(np.select([added, removed], [number, -1], arrivals[-1]))
    return arrivals


def _cohorts(frames: list[tuple[int, int]], arrivals: list[np.ndarray]) -> list[Cohort]:
    """A draw's frame is the number of changes before it, and the first change whose rows it could meet."""
    kind = {frame: k for k, frame in enumerate(dict.fromkeys(frames))}
    covered = [arrivals[n_changes - 1] >= since for n_changes, since in kind]
    cohort = np.zeros(len(arrivals[0]), int)
    for mask in covered:
        if not mask.all():
            cohort = np.unique(2 * cohort + mask, return_inverse=True)[1]
    kinds = np.array([kind[frame] for frame in frames], int)
    cohorts = []
    for rows in (cohort == k for k in range(cohort.max() + 1)):
        cohorts.append(Cohort(rows, np.array([mask[rows.argmax()] for mask in covered], bool)[kinds]))
    return sorted(cohorts, key=lambda each: -arrivals[-1][each.rows].min())


def _spans(design: Design, pool: Pool) -> Iterator[slice]:
    """The stretches of draws that may be used. Which one is, depends on what has a label and not on what the label is.

    Draws at the end that nobody has reached yet are left out, and so may be a batch that is being answered out of
    order, or a draw that was answered before its turn, as a chosen row. Draws from before a tag came may say nothing
    of it, so a stretch may start after them.
    """
    history, sample = pool.history, design.sample
    gone = sample.rows < 0
    seen = sample.drawn(~pool.unlabeled | pool.declined | pool.index.mask(history.reopened))
    seen[gone] = [design.draws[j].row in history.acted for j in np.flatnonzero(gone)]
    if not seen.any():
        return
    end = int(np.flatnonzero(seen)[-1]) + 1
    in_turn = min(int(np.argmin(np.r_[seen | gone, False])), end)
    before_last = min(len(seen) - len(history.rounds[-1].batch.draws if history.rounds else ()), end)
    knew = {
        classes: set(pool.keys) <= set(history.type.keys(classes)) for classes in {at.classes for at in design.moments}
    }
    informed = next((j for j, at in enumerate(design.moments) if knew[at.classes]), 0)
    for start in dict.fromkeys([0, informed]):
        yield from (slice(start, stop) for stop in dict.fromkeys([end, before_last, in_turn]) if start < stop)


def _stratified(design: Design, pool: Pool, span: slice) -> Sample:
    """The newest rows are in no stratum while they are fewer than one draw among them would stand for."""
    sample = design.sample
    within = np.zeros(len(sample.rows), bool)
    within[span] = True
    strata = []
    n_newer = 0
    for cohort in design.cohorts:
        n_inside = cohort.rows.sum() - sample.closed(1.0 * cohort.rows)
        weights = draw_weights(sample.n_open, n_inside) * (within & cohort.reached)
        n_newer += np.sum(cohort.rows & pool.unlabeled)
        if not weights.any():
            continue
        weights /= weights.sum()
        if cohort is design.cohorts[-1] or n_newer > weights**2 @ sample.n_open:
            strata.append(Stratum(cohort.rows, weights))
    return sample._replace(strata=tuple(strata))


def _roughness(sample: Sample, pool: Pool) -> float:
    """About the width of a range, in rows."""
    noise = np.linalg.norm([rows.sum() * np.linalg.norm(weights) for rows, weights in sample.strata])
    return float(sample.row_weights()[0] @ pool.unlabeled + noise)
