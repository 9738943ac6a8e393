"""What more labels would buy a classifier, and whether to buy them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ssl_prob.errors import note
from ssl_prob.estimation.accuracy import Accuracy

WORTHWHILE = 0.01  # of accuracy or F1, which doubling the labels must buy
LEAST_DRAWN = 30  # labels of drawn rows, before a figure can be a reason to stop
LEAST_A_CLASS, LEAST_RARE = 5, 20  # labels of each class, and of a rare one
WIDEST = 0.2  # of the accuracy's range: near chance, a few labels cannot show a fit's room to improve
MISSED, FOUND = 0.25, 0.8  # recall at which a class counts as missed, and as found
RARE = 0.2  # of an equal share of the rows
MOST_UNSEEN = 0.02  # of all rows, which a class that has no label yet may still have
UNDECIDED = 0.5  # a row is undecided if its second class is at least this likely beside its first
HIDING, MOST_HIDDEN = 60.0, 0.2  # of the errors on such rows, this many / labels may yet be learned, up to a share
MULTIPLES = (1.0, 1.25, 1.5, 2.0, 3.0, 4.0)  # of the labels so far, at which accuracy is forecast


class Verdict(NamedTuple):
    stop: bool
    reason: str


ALL_LABELED = Verdict(True, "All rows are labeled.")


class Stopping(NamedTuple):
    """`curve` (so far) and `forecast` hold points with `labels` and `accuracy`; a forecast has `low` and `high`."""

    recommendation: str  # "stop" or "go on"
    reason: str
    curve: list[dict[str, float]]
    forecast: list[dict[str, float]]


class Performance(NamedTuple):
    """Of a classifier, on the labels of drawn rows."""

    accuracy: Accuracy
    baseline: float  # the accuracy of always guessing the commonest class
    recall: np.ndarray  # of each class


def rarest(tally: np.ndarray, sizes: np.ndarray) -> int | None:
    """The smallest class that has labels, if it is rare. `sizes` are the rows that each class is expected to have."""
    k = int(np.where(tally, sizes, np.inf).argmin())
    return k if sizes[k] < RARE * sizes.mean() else None


def beats_guessing(found: Performance) -> bool:
    """Beside a rare class even a perfect score is within chance of the baseline, so finding every class will do too."""
    accuracy = found.accuracy
    return accuracy.interval[0] > found.baseline or (
        accuracy.estimate >= found.baseline and found.recall.min() >= FOUND
    )


def shortfall(classes: Sequence[Any], tally: np.ndarray, rare: int | None, found: Performance | None) -> str | None:
    """Why a forecast would not be believed yet. `tally` holds the labels of each class.

    The halves of a classifier that misses a class, or only guesses, agree with it however much is left to learn.
    """
    needed = np.where(np.arange(len(tally)) == rare, LEAST_RARE, LEAST_A_CLASS)
    if (tally < needed).any():
        k = int((tally - needed).argmin())
        have = "1 label" if tally[k] == 1 else f"{tally[k] or 'no'} labels"
        return f"{named(classes[k], 'Class')} has {have}, and it takes {needed[k]} to tell what more would buy."
    if found is None or found.accuracy.n_rows < LEAST_DRAWN or np.ptp(found.accuracy.interval) > WIDEST:
        return few_drawn(found.accuracy.n_rows if found else 0, "to be sure of the accuracy")
    if found.recall.min() <= MISSED:
        missed = named(classes[int(found.recall.argmin())])
        return f"The classifier finds only {found.recall.min():.0%} of the rows of {missed}."
    if rare is None and not beats_guessing(found):
        return "The classifier is not yet clearly better than always guessing the commonest class."
    return None


def room(p: np.ndarray, halves: list[np.ndarray], rare: int | None = None) -> float:
    """What fits to half the labels lose on the pool, if the whole fit's probabilities `p` are right.

    A half's fit differs from the whole's by as much, in mean square, as the whole's differs from its limit.
    So this also estimates what unlimited labels would gain, and it needs no label to score. The loss is in accuracy,
    or in the F1 of a `rare` class.
    """

    def score(said: np.ndarray) -> float:
        if rare is None:
            return float(p[np.arange(len(p)), said].mean())
        return 2 * p[said == rare, rare].sum() / (np.sum(said == rare) + p[:, rare].sum())

    return max(score(p.argmax(1)) - float(np.mean([score(half.argmax(1)) for half in halves])), 0.0)


def hidden_room(p: np.ndarray, n_labeled: int) -> float:
    """The accuracy that a flexible model may gain from a pattern that its labels do not show yet.

    Where an interaction decides the class, a few hundred labels look like noise. Every fit to them leaves those rows
    undecided, so the halves agree and `room` sees nothing. Only more labels tell the two apart.
    """
    second, first = np.partition(p, -2, axis=1)[:, -2:].T
    errors = np.mean((1 - first) * (second >= UNDECIDED * first))
    return float(errors * min(HIDING / n_labeled, MOST_HIDDEN))


def verdict(gain: float, measure: str, unseen: float) -> Verdict:
    """For a classifier with no shortfall. `unseen` is the share of the rows that a class with no label could have."""
    buys = f"Twice the labels may add up to {100 * gain:.1f} points of {measure}."
    if gain >= WORTHWHILE:
        return Verdict(False, buys)
    if unseen > MOST_UNSEEN:
        finding = (
            f"{buys} But a class that has no label yet could still have {unseen:.1%} of the rows. "
            f"It takes more drawn rows to bring that down to {MOST_UNSEEN:.0%}."
        )
        return Verdict(False, note("too few random", finding))
    if unseen:
        return Verdict(
            True, f"{buys} That is less than 1 point. A class with no label has at most {unseen:.1%} of the rows."
        )
    return Verdict(True, f"{buys} That is less than 1 point.")


def named(name: Any, noun: str = "class") -> str:
    """A class in a sentence, where a bare number would read as a count."""
    return repr(name) if isinstance(name, str) else f"{noun} {name}"


def few_drawn(n_drawn: int, purpose: str) -> str:
    have = {0: "No drawn row has a label yet", 1: "Only 1 drawn row has a label"}
    finding = have.get(n_drawn, f"Only {n_drawn:,} drawn rows have a label")
    needed = f"at least {LEAST_DRAWN}" if n_drawn < LEAST_DRAWN else "more"
    return note("too few random", f"{finding}, and it takes {needed} {purpose}.")


def stopping(advice: Verdict, accuracy: Accuracy | None, gain: float, n_labeled: int, n_unlabeled: int) -> Stopping:
    """The advice with its learning curve. `gain` is the accuracy that unlimited labels would add."""
    recommendation = "stop" if advice.stop else "go on"
    if accuracy is None:
        return Stopping(recommendation, advice.reason, [], [])

    def at(labels: int, now: float, gain: float) -> float:  # what is left to gain falls as 1 / labels
        return now + min(gain, 1 - now) * (1 - n_labeled / labels)

    low, high = accuracy.interval
    sizes = sorted({min(round(n_labeled * multiple), n_labeled + n_unlabeled) for multiple in MULTIPLES})
    forecast = [
        {
            "labels": n,
            "accuracy": at(n, accuracy.estimate, gain),
            "low": at(n, low, gain / 2),
            "high": at(n, high, 2 * gain),
        }
        for n in sizes
    ]
    curve = [
        {"labels": n_labeled // 2, "accuracy": max(accuracy.estimate - gain, 0.0)},
        {"labels": n_labeled, "accuracy": accuracy.estimate},
    ]
    return Stopping(recommendation, advice.reason, curve, forecast)
