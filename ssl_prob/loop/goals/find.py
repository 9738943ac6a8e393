"""Label the rows of one class until enough of them are found.

The likeliest rows come first. Once those bring next to nothing, rows are drawn uniformly, and only these draws can end
the search: a part of the class may rank last.
"""

import math
from typing import NamedTuple

import numpy as np

from ssl_prob.estimation.draws import Range
from ssl_prob.estimation.remaining import Draws, draws_of, most_remaining, share_to_draw
from ssl_prob.estimation.stopping import Verdict
from ssl_prob.loop.goals.base import Chosen, Order, Plan, by_strategy, highest
from ssl_prob.loop.history import Round
from ssl_prob.loop.questions import QuestionState
from ssl_prob.loop.state import State
from ssl_prob.selection.ranking import scores

STRETCH = 0.2  # of the rows: the ranking has dried up if the last so many that were read brought
DRY = 0.4  # at most this part of the finds that the target allows to be missed
LEADS = 0.01  # of the rows, which are ranked again after a find: it may be the first of a kind


class Search(NamedTuple):
    found: int
    n_left_out: int  # rows that were asked for and not labeled, or are disputed. Any may be of the class
    most_unread: int  # that are of the class, with 90% confidence
    too_many: int  # the fewest rows whose being missed would put the recall below its target
    n_unread: int
    draws: Draws

    @property
    def most_remaining(self) -> int:
        return self.most_unread + self.n_left_out


def search_of(state: State) -> Search:
    own, k = _sought(state)
    hit = own.codes == k
    answered = ~own.pool.unlabeled | own.pool.index.mask(state.history.reopened)
    unsure = own.pool.declined | (answered & ~hit & (own.learned.likelihood[own.source, k] > 0))
    found = int(hit.sum())
    n_left_out = int(unsure.sum())
    n_unread = int(np.sum(own.pool.unlabeled & ~unsure))
    recall = state.history.options["recall"]
    draws = _draws(state, hit, unsure)
    most = most_remaining(draws, found + n_left_out, n_unread, recall)
    return Search(found, n_left_out, most, math.floor(found / recall + 1e-9) + 1 - found, n_unread, draws)


def plan(state: State, n: int) -> Plan:
    own, k = _sought(state)
    found = int(np.sum(own.codes == k))
    if not (found or _has_leads(state)):
        return Plan(1.0, by_strategy, stratified=False)
    rounds = _since_last_rows(state)
    rows = state.data.index.at(dict.fromkeys(row for batch, _ in rounds for row in batch.rows))
    hits = own.codes[rows[(rows >= 0) & ~own.pool.unlabeled[rows]]] == k
    n_rows = len(hits) + int(own.pool.unlabeled.sum())
    checking = any(batch.checks == state.positive for batch, _ in rounds)
    if not (checking or _has_dried_up(hits, n_rows, found, state.history.options["recall"])):
        return Plan(0.0, _likeliest, stratified=False)
    since_a_find = int(np.argmax(np.r_[hits[::-1], True])) if hits.any() else n_rows
    n_ranked = max(math.ceil(LEADS * n_rows) - since_a_find, 0)
    n_ranked = max(n_ranked, round(n * min(2 * hits[-n:].mean(), 1))) if hits.any() else n_ranked
    return Plan(max(1 - n_ranked / n, 0.0), _likeliest, checks=state.positive, stratified=False)


def verdict(state: State) -> Verdict:
    search = search_of(state)
    label = f"the label {state.positive!r}"
    wanted = f"{100 * state.history.options['recall']:.4g}%"
    if not search.found:
        return Verdict(False, f"No row with {label} has been found yet.")
    found = f"Found {search.found:,} {'row' if search.found == 1 else 'rows'} with {label}."
    so_far = f"{found} With 90% confidence, at most {search.most_remaining:,} remain."
    if search.most_remaining < search.too_many:
        return Verdict(True, f"{so_far} So at least {wanted} are found.")
    if search.n_left_out:
        so_far += f" That includes {search.n_left_out:,} that were skipped or are disputed."
    allowed = f"at most {search.too_many - 1:,}" if search.too_many > 1 else "none"
    return Verdict(False, f"{so_far} To reach {wanted} recall, {allowed} may remain.")


def more_labels(state: State) -> float | None:
    """If nothing more were found. Before the check has begun, the ranking must first dry up."""
    search = search_of(state)
    allowed = search.too_many - search.n_left_out
    if not search.found or allowed <= 0:
        return None
    draws = search.draws if search.draws.exposure else Draws(found_before=search.found)
    n_ranked = 0 if search.draws.exposure else min(STRETCH * len(state.data.index), search.n_unread)
    share = share_to_draw(draws, search.found + search.n_left_out, allowed, state.history.options["recall"])
    return n_ranked + share * (search.n_unread - n_ranked)


def is_barred(state: State) -> bool:
    """The unread rows would pass the test, and the skipped ones keep it from that."""
    search = search_of(state)
    return search.most_unread < search.too_many <= search.most_remaining


def remaining(state: State) -> Range:
    """The estimate is the model's. The range is not."""
    own, k = _sought(state)
    most = search_of(state).most_remaining
    return Range(*np.array([min(own.p[own.codes < 0, k].sum(), most), 0, most], float))


def _sought(state: State) -> tuple[QuestionState, int]:
    own = state.main
    assert own is not None and own.named is not None
    return own, own.named


def _likeliest(state: State, order: Order) -> Chosen:
    own, k = _sought(state)
    learned = own.learned
    if (state.data.model != "auto" or state.data.guesses) and learned.can_fit:
        return highest(learned.fitted_p[:, k], order)
    return highest(scores(state.data.search_features, learned.labeled, learned.codes[learned.labeled] == k), order)


def _has_leads(state: State) -> bool:
    """Guesses rank the rows before the first find."""
    return bool(state.data.guesses) and state.can_fit


def _has_dried_up(hits: np.ndarray, n_rows: int, found: int, recall: float) -> bool:
    stretch = math.ceil(STRETCH * n_rows)
    return len(hits) >= stretch and hits[len(hits) - stretch :].sum() <= DRY * (1 - recall) * found


def _since_last_rows(state: State) -> list[Round]:
    """Earlier batches knew nothing of the rows that came last."""
    own, _ = _sought(state)
    newest = own.design.arrived[own.pool.unlabeled].max(initial=0)
    return [round_ for round_ in state.history.rounds if round_.at.n_changes > newest]


def _draws(state: State, hit: np.ndarray, unsure: np.ndarray) -> Draws:
    """The uniform draws since the check began, up to the last that has been reached."""
    own, _ = _sought(state)
    design = own.design
    began = next((at.number for batch, at in _since_last_rows(state) if batch.checks == state.positive), None)
    if began is None:
        return Draws()
    sample = design.sample
    plain = np.array(
        [at.number >= began and not draw.since for draw, at in zip(design.draws, design.moments, strict=True)], bool
    )
    plain &= np.isclose(sample.least_q * sample.n_open, 1)
    reached = sample.drawn(~own.pool.unlabeled | own.pool.declined)
    used = plain & (np.arange(len(plain)) <= np.flatnonzero(reached).max(initial=-1))
    if not used.any():
        return Draws()
    # A find from a row that came later may not have been there to be drawn, so it is not counted as open.
    newest = own.design.arrived[own.pool.unlabeled].max(initial=0)
    counted = 1.0 * (hit & (design.arrived <= newest))
    closed = sample.closed(counted)[used]
    failed = sample.drawn(hit | unsure | own.pool.unlabeled)[used]
    return draws_of(failed, sample.n_open[used], counted.sum() - closed, int(closed[0]))
