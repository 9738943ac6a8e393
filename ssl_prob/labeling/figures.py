"""What the drawn rows show about a loop's classifier."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ssl_prob.errors import note, warn
from ssl_prob.labeling.history import History
from ssl_prob.labeling.sampled import n_labeled
from ssl_prob.labeling.state import State
from ssl_prob.validation.acceptance import draws_needed, least_confidence
from ssl_prob.validation.draws import Range, Sample, ratio
from ssl_prob.validation.stopping import Accuracy

RARE = 0.2  # of an equal share of the rows
LOST = 0.1  # of a rare class's rows, which accepted predictions of other classes may be expected to hold


def rare_class(state: State) -> int | None:
    """The class that was named, or else the smallest if it is rare."""
    if state.aim.positive in state.history.classes:
        return state.history.classes.index(state.aim.positive)
    if not state.learned.can_fit:
        return None
    sizes = state.learned.tally + state.p[state.history.unlabeled[: state.history.n_rows]].sum(0)
    rarest = int(np.where(state.learned.tally, sizes, np.inf).argmin())
    return rarest if sizes[rarest] < RARE * sizes.mean() else None


def accuracy(state: State, sample: Sample) -> Accuracy:
    estimate, low, high = map(float, _bracketed(_right_among, state, sample))
    drawn = sample.rows[state.history.labeled[sample.rows] & (sample.weights > 0)]
    return Accuracy(estimate, (low, high), len(np.unique(state.learned.case[drawn])))


def precision(state: State, sample: Sample) -> Range:
    return _bracketed(_precision, state, sample)


def recall(state: State, sample: Sample) -> Range:
    return _bracketed(_recall, state, sample)


def _bracketed(figure: Callable[[State, Sample, np.ndarray], Range], state: State, sample: Sample) -> Range:
    """A chosen row keeps its neighbours from being chosen. So held out, it is predicted worse than a new row like
    it would be, and with its label better. The range covers both."""
    held_out = state.p.argmax(1)
    drawn = state.history.mask(sample.rows)[: state.history.n_rows]
    fitted = np.where(drawn, held_out, state.calibration(state.learned.fitted_p).argmax(1))
    one, other = (figure(state, sample, said) for said in (held_out, fitted))
    return Range(one.estimate, np.minimum(one.low, other.low), np.maximum(one.high, other.high))


def _precision(state: State, sample: Sample, said: np.ndarray) -> Range:
    return Range(*np.transpose([_right_among(state, sample, said, said == k) for k in range(state.p.shape[1])]))


def _recall(state: State, sample: Sample, said: np.ndarray) -> Range:
    codes, (weights, heaviest) = state.learned.codes, _weights(state, sample)
    by_class = []
    for k in range(state.p.shape[1]):
        found, missed, unknown = (codes == k) & (said == k), (codes == k) & (said != k), codes < 0
        # A row with no label can only be found if it is predicted, and only be missed if it is not.
        ends = [
            ratio(weights[found], weights[missed], weights[unknown & side], min(heaviest, np.sum(unknown & side) + 1))
            for side in (said != k, said == k)
        ]
        by_class.append((np.clip(ends[0][0], ends[0][1], ends[1][2]), ends[0][1], ends[1][2]))
    return Range(*np.transpose(by_class))


def _right_among(state: State, sample: Sample, said: np.ndarray, rows: np.ndarray | bool = True) -> Range:
    """A row stands for no more than the unlabeled ones among `rows`, which are few once a class was sought out."""
    right, unknown = said == state.learned.codes, rows & (state.learned.codes < 0)
    weights, unseen = _weights(state, sample, unknown.sum() + 1)
    return Range(*ratio(weights[rows & right], weights[rows & ~right & ~unknown], weights[unknown], unseen))


def _weights(state: State, sample: Sample, most: float = np.inf) -> tuple[np.ndarray, float]:
    """Copies of a row are right or wrong together, so one of them carries the weight of all.

    If `most` is 1, there are no others to stand for, and each row counts once however it came to be labeled.
    """
    (weights, heaviest), n_rows = sample.row_weights(), state.history.n_rows
    return np.bincount(state.learned.case, np.clip(weights[:n_rows], most == 1, most), n_rows), min(heaviest, most)


class Predictions(NamedTuple):
    """For each row of X, without its own label."""

    confidence: np.ndarray
    wrong: np.ndarray  # a row with no label counts as wrongly predicted
    held_back: np.ndarray


def accepted(state: State, wanted: float) -> np.ndarray:
    def predictions() -> Predictions:
        return Predictions(state.p.max(1), state.p.argmax(1) != state.learned.codes, held_back(state))

    return vouched(state.history, state.sample, predictions if state.learned.can_fit else None, wanted)


def vouched(
    history: History, sample: Sample | None, predictions: Callable[[], Predictions] | None, wanted: float
) -> np.ndarray:
    """The `predictions` take a fit, so they are made only if the draws are enough."""
    n_rows, n_drawn = history.n_rows, n_labeled(history, sample)
    unlabeled, none = history.unlabeled[:n_rows], np.zeros(n_rows, bool)
    if not unlabeled.any():
        return none
    if sample is None or predictions is None or n_drawn < draws_needed(wanted):
        finding = (
            f"No prediction can be vouched for: {wanted:.4g} of them must be right, which takes at least "
            f"{draws_needed(wanted):,} labels of drawn rows to show, and there are {n_drawn:,}."
        )
        warn(note("nothing accepted", finding, "Label more rows."))
        return none
    confidence, wrong, withheld = predictions()
    # The draws say nothing of a row that was closed to all of them.
    reached = ~history.given_up[:n_rows] & (sample.row_weights()[0][:n_rows] == 0)
    eligible = ~withheld
    used = (sample.weights > 0) & np.pad(eligible, (0, history.n_gone))[sample.rows]
    rows, weights = sample.rows[used], (sample.least_q / sample.q)[used]
    least = least_confidence(confidence[rows], wrong[rows], weights, wanted)
    if least is None:
        finding = (
            f"No prediction can be vouched for: the {n_drawn:,} labels of drawn rows do not show that "
            f"{wanted:.4g} of even the surest are right."
        )
        warn(note("nothing accepted", finding, "Label more rows, or ask for a lower precision."))
        return none
    return unlabeled & reached & eligible & (confidence >= least)


def held_back(state: State) -> np.ndarray:
    """Calling every row the common class may be right often enough, and would lose the rare one."""
    if (rare := rare_class(state)) is None:
        return np.zeros(state.history.n_rows, bool)
    chance, other = state.p[:, rare], state.p.argmax(1) != rare
    ordered = np.sort(chance[other])
    return other & (chance >= np.r_[ordered, np.inf][np.searchsorted(np.cumsum(ordered), LOST * chance.sum())])
