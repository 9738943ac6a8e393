"""What the drawn rows show about a loop's classifier."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ssl_prob.errors import note, warn
from ssl_prob.estimation import accuracy as shares
from ssl_prob.estimation.acceptance import draws_needed, least_confidence
from ssl_prob.estimation.accuracy import Accuracy, Weighted
from ssl_prob.estimation.draws import Range, most_unseen
from ssl_prob.estimation.people import against_truth, wrong_shares
from ssl_prob.estimation.stopping import Performance, rarest
from ssl_prob.inference.calibration import decided
from ssl_prob.labels.types import CLASS, NumberType
from ssl_prob.loop.questions import QuestionState
from ssl_prob.loop.sample import n_labeled, sample_of
from ssl_prob.loop.state import State

LOST = 0.1  # of a rare class's rows, which accepted predictions of other classes may be expected to hold


def rare_class(own: QuestionState) -> int | None:
    """The class that was named, or else the smallest if it is rare."""
    if own.named is not None or not own.learned.has_two_classes:
        return own.named
    unsure = own.learned.codes < 0
    sampled = own.sampled_p[unsure[own.learned.trial.rows]]
    return rarest(own.learned.tally, own.learned.tally + unsure.sum() * sampled.sum(0) / max(len(sampled), 1))


def is_measured(own: QuestionState) -> bool:
    return own.learned.can_fit and own.sample is not None and own.is_tried


def performance(own: QuestionState) -> Performance | None:
    if not (is_measured(own) and own.sample):
        return None
    estimate, low, high = map(float, _bracketed(shares.accuracy, own))
    labels = own.weighted
    drawn = own.sample.rows[own.sample.used & own.sample.drawn(own.codes >= 0)]
    accuracy = Accuracy(estimate, (low, high), len(np.unique(labels.case[drawn])))
    return Performance(accuracy, shares.baseline(labels), recall(own).estimate)


def measured_accuracy(own: QuestionState) -> Accuracy | None:
    """With a range that allows for the people's errors."""
    measured = performance(own)
    found = measured.accuracy if measured else None
    if found is None or own.fallibility is None:
        return found
    wrong, _ = wrong_shares(own.fallibility, own.known.weights)
    _, low, high = against_truth(Range(found.estimate, *found.interval), wrong)
    return found._replace(interval=(float(low), float(high)))


def true_shares(own: QuestionState, found: Range) -> Range:
    """Likewise, of each class's precision or recall."""
    if own.fallibility is None:
        return found
    return against_truth(found, wrong_shares(own.fallibility, own.known.weights)[1])


def precision(own: QuestionState) -> Range:
    return _by_class(shares.precision, own)


def recall(own: QuestionState) -> Range:
    return _by_class(shares.recall, own)


def unseen_share(own: QuestionState) -> float:
    """The share of the rows that a class with no label can still have."""
    if own.question.complete or own.sample is None:
        return 0.0
    rates = own.sample.rates()[own.pool.unlabeled]
    most = max((most_unseen(rate, int(np.sum(rates <= rate))) for rate in np.unique(rates)), default=0.0)
    return most / len(own.pool.index)


def accepted(state: State, wanted: float) -> np.ndarray:
    """A mask of unlabeled rows whose predictions the draws vouch for. A row's tags are right if all of them are.

    If errors differ in cost, each counts as many times as it costs, in units of the median error.
    """
    pool = replace(state.pool, keys=tuple(state.questions))
    none = np.zeros(len(pool.index), bool)
    if not pool.unlabeled.any():
        return none
    sample = sample_of(state.design, pool)
    n_drawn = n_labeled(sample, pool)
    costs = state.questions[CLASS].costs if CLASS in state.questions else None
    worst = 1.0 if costs is None else float(costs.max())
    counting = "" if worst == 1 else f" (with the costliest error counted {worst:.3g} times)"
    if sample is None or not state.can_fit or n_drawn < draws_needed(wanted, worst):
        finding = (
            f"No prediction can be vouched for: {wanted:.4g} of them must be right{counting}, which takes at least "
            f"{draws_needed(wanted, worst):,} labels of drawn rows to show, and there are {n_drawn:,}."
        )
        warn(note("nothing accepted", finding, "Label more rows."))
        return none
    confidence, wrong = _confidence_and_loss(state, costs)
    eligible = ~np.any(state.each(_held_back), axis=0) & ~state.unlike
    used = sample.used & sample.drawn(eligible)
    rows = sample.rows[used]
    rates = sample.rates()
    weights = (sample.least_q / sample.q)[used] * rates[rates > 0].min() / rates[rows]
    least = least_confidence(confidence[rows], wrong[rows], weights, wanted, worst)
    if least is None:
        finding = (
            f"No prediction can be vouched for: the {n_drawn:,} labels of drawn rows do not show that "
            f"{wanted:.4g} of even the surest are right{counting}."
        )
        warn(note("nothing accepted", finding, "Label more rows, or ask for a lower precision."))
        return none
    reached = ~pool.given_up & (sample.row_weights()[0] == 0)  # the draws say nothing of a row that none could meet
    return pool.unlabeled & reached & eligible & (confidence >= least)


def _confidence_and_loss(state: State, costs: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Of each row's prediction. A row with no label is taken to be as wrong as it can be."""
    kind = state.history.type
    assert not isinstance(kind, NumberType)
    if costs is None:
        return kind.confidence(state.p), np.any(state.each(lambda own: own.said != own.codes), axis=0)
    own = state.questions[CLASS]
    return 1 - own.expected_cost, np.where(own.codes < 0, costs.max(0)[own.said], costs[own.codes, own.said])


def _held_back(own: QuestionState) -> np.ndarray:
    """Calling every row the common class may be right often enough, and would lose the rare one."""
    rare = rare_class(own)
    if rare is None or not own.learned.can_fit:
        return np.zeros(len(own.p), bool)
    chance = own.p[:, rare]
    other = own.said != rare
    ordered = np.sort(chance[other])
    return other & (chance >= np.r_[ordered, np.inf][np.searchsorted(np.cumsum(ordered), LOST * chance.sum())])


def _by_class(figure: Callable[..., Range], own: QuestionState) -> Range:
    n_classes = len(own.question.values)
    if not is_measured(own):
        return Range(np.full(n_classes, np.nan), np.zeros(n_classes), np.ones(n_classes))
    return _bracketed(partial(figure, n_classes=n_classes), own)


def _bracketed(figure: Callable[[Weighted, np.ndarray], Range], own: QuestionState) -> Range:
    """A chosen row keeps its neighbours from being chosen. So held out, it is predicted worse than a new row like
    it would be, and with its label better. The range covers both."""
    held_out = own.said
    drawn = own.pool.index.with_copies(own.pool.index.mask(draw.row for draw in own.design.draws))
    fitted = np.where(drawn, held_out, decided(own.calibration, own.calibration(own.learned.fitted_p)))
    labels = own.weighted
    one = figure(labels, held_out)
    other = figure(labels, fitted)
    return Range(one.estimate, np.minimum(one.low, other.low), np.maximum(one.high, other.high))
