"""From a loop's history to the draws that its figures rest on."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ssl_prob.labeling.history import Draw, History, Round, uniform_draws
from ssl_prob.validation.draws import Predicted, Sample, draw_weights, surprises


class Step(NamedTuple):
    draw: Draw
    round: Round
    n_open: int
    closing: np.ndarray  # the rows that have closed since the draw before
    opening: np.ndarray


def steps_of(history: History) -> list[Step]:
    """First labels that are random count as uniform draws from the rows that were not hand-picked."""
    closed = history.mask([*history.late, *history.first]) & ~history.mask(history.random)
    n_open = int(np.sum(~closed))
    first = Round((), (), n_open, uniform_draws(history.random, n_open))
    rounds = [(first, closed), *zip(history.rounds, history.closed_by_round(), strict=True)]

    def steps() -> Iterator[Step]:
        before, none = history.mask(()), np.zeros(0, int)
        for round_, closed in (pair for pair in rounds if pair[0].draws):
            closing, opening = np.flatnonzero(closed & ~before), np.flatnonzero(before & ~closed)
            for i, draw in enumerate(round_.draws):
                yield Step(draw, round_, round_.n_open - i, closing, opening)
                closing, opening = np.array([draw.row]), none
            before = closed | history.mask(draw.row for draw in round_.draws[:-1])

    return list(steps())


def sample_of(history: History, steps: list[Step]) -> Sample | None:
    """None until a drawn row has a label."""
    rows = np.array([step.draw.row for step in steps], int)
    if not history.labeled[rows].any():
        return None
    signs = np.concatenate([np.repeat([1.0, -1.0], [len(step.closing), len(step.opening)]) for step in steps])
    changed = [np.r_[step.closing, step.opening] for step in steps]
    starts = np.cumsum([0, *map(len, changed)])
    changes = csr_array((signs, np.concatenate(changed), starts), (len(steps), len(history.unlabeled)))
    q, least_q, n_open = np.array([(step.draw.q, step.draw.least_q, step.n_open) for step in steps]).T
    sample = Sample(rows, q, least_q, draw_weights(n_open), changes)
    return min((_cut(sample, span) for span in _spans(history, sample)), key=lambda cut: _roughness(history, cut))


def _spans(history: History, sample: Sample) -> Iterator[slice]:
    """The stretches of draws that may be used. Which one is, depends on what has a label and not on what the label is.

    Draws at the end that nobody has reached yet are left out, and so may be a batch that is being answered out of
    order, or a draw that was answered before its turn, as a chosen row. Draws from before new rows joined X know
    nothing of those, so a stretch may start after them.
    """
    seen = history.labeled | history.declined
    end = int(np.flatnonzero(seen[sample.rows])[-1]) + 1
    in_turn = int(np.argmin(np.r_[seen[sample.rows], False]))
    before_last = len(sample.rows) - len(history.rounds[-1].draws if history.rounds else ())
    blind = sample.closed(1.0 * (history.mask(history.late) & history.unlabeled))
    for start in (0, *np.flatnonzero(np.diff(blind) < 0) + 1):
        spans = slice(start, end), slice(start, min(end, before_last)), slice(start, in_turn)
        yield from (span for span in spans if history.labeled[sample.rows[span]].any())


def _cut(sample: Sample, span: slice) -> Sample:
    weights = np.zeros(len(sample.rows))
    weights[span] = sample.weights[span]
    return sample._replace(weights=weights / weights.sum())


def _roughness(history: History, sample: Sample) -> float:
    """About the width of a range, as a share of the rows."""
    return unknown_rows(history, sample) / history.n_rows + float(np.linalg.norm(sample.weights))


def n_labeled(history: History, sample: Sample | None) -> int:
    """The draws that are used, and have a label."""
    return 0 if sample is None else int(np.sum(history.labeled[sample.rows] & (sample.weights > 0)))


def unknown_rows(history: History, sample: Sample) -> float:
    """The rows that the draws say nothing about: each drawn row with no label stands for many."""
    return float(sample.row_weights()[0] @ history.unlabeled)


def predicted_of(history: History, steps: list[Step], sample: Sample, p: np.ndarray) -> Predicted:
    """What was stored with each draw. Where no model was asked, `p` (rows, classes) stands in, which is held out."""
    n_open = np.array([step.n_open for step in steps])[:, None]
    rise, fall = surprises(p[: history.n_rows], np.ones(history.n_rows))
    found = Predicted(p[sample.rows], p.sum(0) - sample.closed(p), n_open * rise, n_open * fall)
    now = cache(lambda then: np.array([[old == new for new in history.classes] for old in then], float))
    for j, (draw, round_, *_) in enumerate(steps):
        if draw.p:
            stored = np.array([draw.p, draw.sums, round_.rise, round_.fall]) @ now(round_.classes)
            found.p[j], found.sums[j], found.rise[j], found.fall[j] = stored
            found.rise[j, ~now(round_.classes).any(0)] = 1 / draw.least_q  # a class that was not known yet had p = 0
    return found
