"""Label the rows of one class until enough of them are found. The likeliest come first."""

import math
from typing import NamedTuple

import numpy as np

from ssl_prob.labeling.goals.base import Chosen, Order, Plan, Verdict, by_strategy, highest
from ssl_prob.labeling.state import State
from ssl_prob.selection.ranking import scores
from ssl_prob.validation.draws import Range
from ssl_prob.validation.recall import chance_of_so_few, most_remaining, richer

DRAWN_SHARE = 0.25  # of a batch once finds have become few, to check the rows that the model puts last
DRYING_UP = 0.5  # the stopping test's p-value from which that is so


class Search(NamedTuple):
    found: int
    hits: np.ndarray  # for the rows that the search read, in order
    n_unread: int
    n_left_out: int  # rows that were asked for and not labeled, any of which may be of the class
    misled: bool  # the ranking did worse than chance, so `hits` are those of the drawn rows alone

    @property
    def most_remaining(self) -> int:
        return most_remaining(self.hits, self.n_unread) + self.n_left_out


def search_of(state: State) -> Search:
    history, positive = state.history, state.aim.positive
    left_out = history.declined
    unread, late = history.unlabeled & ~left_out, history.mask(history.late)
    read: dict[int, bool] = {}  # whether the row was read in a round with draws
    for round_, closed in zip(history.rounds, history.closed_by_round(), strict=True):
        if (closed & late & unread & ~history.asked).any():  # that round knew nothing of rows that joined later
            read.clear()
        elif round_.sought == positive:
            for row in filter(history.labels.__contains__, round_.rows):
                read.pop(row, None)
                read[row] = bool(round_.draws)
    rows, checked = np.array(list(read), int), np.array(list(read.values()), bool)
    hits = np.array([history.labels[row] == positive for row in read], bool)
    drawn = history.mask(draw.row for draw in history.draws)[rows]
    mixed = checked & history.mask(row for r in history.rounds if len(r.draws) < len(r.rows) for row in r.rows)[rows]
    misled = richer(hits[mixed], drawn[mixed])
    found = sum(label == positive for label in history.labels.values())
    return Search(found, hits[drawn] if misled else hits, int(unread.sum()), int(left_out.sum()), misled)


def plan(state: State) -> Plan:
    search, positive = search_of(state), state.aim.positive
    if search.misled or not search.found:
        return Plan(1.0, by_strategy, sought=positive)
    drying_up = chance_of_so_few(search.hits, search.n_unread, _too_many(state, search)) < DRYING_UP
    return Plan(DRAWN_SHARE * drying_up, _likeliest, sought=positive)


def _likeliest(state: State, order: Order) -> Chosen:
    learned, k = state.learned, state.history.classes.index(state.aim.positive)
    if learned.data.model != "auto" and learned.can_fit:
        return highest(learned.fitted_p[:, k], order)
    return highest(scores(learned.data.search_features, learned.labeled, learned.codes[learned.labeled] == k), order)


def verdict(state: State) -> Verdict:
    search, name, wanted = search_of(state), repr(state.aim.positive), f"{100 * state.aim.recall:.4g}%"
    if not search.found:
        return Verdict(False, f"No row of {name} has been found yet.")
    most, too_many = search.most_remaining, _too_many(state, search)
    found = f"{search.found:,} rows of {name} are" if search.found > 1 else f"1 row of {name} is"
    so_far = f"{found} found, and with 90% confidence at most {most:,} remain."
    if most < too_many:
        return Verdict(True, f"{so_far} So at least {wanted} are found.")
    advice = f" That includes {search.n_left_out:,} rows that were skipped: label them." * bool(search.n_left_out)
    return Verdict(False, f"{so_far}{advice} For {wanted}, at most {too_many - 1:,} may.")


def remaining(state: State) -> Range:
    """The estimate is the model's. The range is not."""
    most, classes = search_of(state).most_remaining, state.history.classes
    unlabeled = state.history.unlabeled[: state.history.n_rows]
    expected = state.p[unlabeled, classes.index(state.aim.positive)].sum() if state.aim.positive in classes else 0.0
    return Range(*np.array([min(expected, most), 0, most], float))


def _too_many(state: State, search: Search) -> int:
    """The fewest rows whose being missed would put the recall below its target."""
    return math.floor(search.found / state.aim.recall + 1e-9) + 1 - search.found
