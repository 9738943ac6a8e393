"""The best classifier. Most rows are chosen to teach it, and the others are drawn to measure it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ssl_prob.estimation import stopping
from ssl_prob.estimation.stopping import LEAST_DRAWN, LEAST_RARE, WIDEST, Performance, Verdict
from ssl_prob.features.cells import listed
from ssl_prob.features.matrix import take_rows
from ssl_prob.loop import figures
from ssl_prob.loop.events import OptionSet
from ssl_prob.loop.goals.base import Chosen, Order, Plan, by_strategy, highest
from ssl_prob.loop.questions import QuestionState
from ssl_prob.loop.state import State

DRAWN_SHARE = 1 / 3
RISKIEST = 0.2  # of all rows


def plan(state: State, n: int) -> Plan:
    return Plan(DRAWN_SHARE, _choose)


def verdict(state: State) -> Verdict:
    if not state.can_fit:
        return Verdict(False, f"A classifier needs {state.history.type.needs}.")
    scarce = [own for own in state.aimed if len(state.aimed) > 1 and _is_scarce(own)]
    judged = [own for own in state.aimed if own not in scarce] or state.aimed
    stop, reason = verdict_on(sorted(judged, key=lambda own: own.learned.tally.min()))
    if scarce and stop:
        reason += (
            f" Too few rows have {listed(own.question.key for own in scarce)} to learn from, so that is left aside."
        )
    return Verdict(stop, reason)


def verdict_on(questions: Sequence[QuestionState]) -> Verdict:
    """It waits for the question that is furthest behind, and then goes by their mean."""
    for own in questions:
        if reason := stopping.shortfall(own.question.names, own.learned.tally, _focus(own), _performance(own)):
            return Verdict(False, reason)
    first = questions[0]
    measure = "accuracy" if (k := _focus(first)) is None else f"F1 for {stopping.named(first.question.names[k])}"
    if len(questions) > 1:
        measure = "F1, on average over the tags"
    return stopping.verdict(float(np.mean(list(map(_room, questions)))), measure, figures.unseen_share(first))


def more_labels(state: State) -> float | None:
    """What is left to gain falls as 1 / labels, and what a class with no label can have as 1 / draws."""
    measured = [own for own in state.aimed if figures.is_measured(own) and own.n_drawn >= LEAST_DRAWN]
    if not measured:
        return None
    first = measured[0]
    for_gain = len(first.learned.labeled) * (float(np.mean(list(map(_room, measured)))) / stopping.WORTHWHILE - 1)
    for_unseen = first.n_drawn * (figures.unseen_share(first) / stopping.MOST_UNSEEN - 1) / DRAWN_SHARE
    return max(for_gain, for_unseen) if max(for_gain, for_unseen) > 0 else None


def is_barred(state: State) -> bool:
    most = WIDEST / 2 * len(state.data.index)
    return any(own.n_drawn >= LEAST_DRAWN and own.unaccounted @ own.pool.declined > most for own in state.aimed)


def _choose(state: State, order: Order) -> Chosen:
    """With a rare class, half of the rows are those likeliest to be of it. For every rare tag, that teaches less."""
    own = state.main
    rare = figures.rare_class(own) if own and own.learned.can_fit and order.strategy == "auto" else None
    if own is None or rare is None:
        return _teaching(state, order)
    sought = highest(np.where(own.pool.unlabeled, own.p[:, rare], -1.0), order._replace(n=(order.n + 1) // 2)).rows
    others = order.candidates.copy()
    others[sought] = False
    rows, gains, notes = _teaching(state, order._replace(n=order.n - len(sought), candidates=others))
    return Chosen(np.r_[sought, rows], np.r_[np.full(len(sought), np.nan), gains], notes)


def _teaching(state: State, order: Order) -> Chosen:
    """With unequal costs, labels should teach most about the rows whose predictions are expected to cost most."""
    own = state.main
    if own is None or own.costs is None or not own.learned.can_fit or order.strategy != "auto":
        return by_strategy(state, order)
    riskiest = np.flatnonzero(own.expected_cost >= np.quantile(own.expected_cost, 1 - RISKIEST))
    return by_strategy(state, order, take_rows(state.data.X, riskiest))


def _performance(own: QuestionState) -> Performance | None:
    """Unequal costs give up accuracy, and the recall of some classes, on purpose. That is no reason to go on."""
    found = figures.performance(own)
    if found is None or own.costs is None:
        return found
    history = own.pool.history.after([OptionSet("error_costs", [])])
    likeliest = figures.performance(replace(own, pool=replace(own.pool, history=history)))
    return likeliest and likeliest._replace(recall=np.maximum(likeliest.recall, found.recall))


def _focus(own: QuestionState) -> int | None:
    """The class whose F1 is judged, in place of the accuracy."""
    return figures.rare_class(own) if own.question.focus is None else own.question.focus


def _is_scarce(own: QuestionState) -> bool:
    """Whether X cannot hold the labels that a verdict takes."""
    k = own.question.focus
    return bool(own.learned.tally[k] < LEAST_RARE and own.counts.high[k] < LEAST_RARE)


def _room(own: QuestionState) -> float:
    halves = list(map(own.calibration, own.learned.from_halves))
    return stopping.room(own.sampled_p, halves, _focus(own))
