"""How accurate the classifier is, what more labels would buy, and whether to buy them."""

from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest

from ssl_prob.errors import note

WORTHWHILE = 0.01  # accuracy that doubling the labels must buy
LEAST_ROWS, LEAST_A_CLASS = 30, 5  # random labels, and labels of the rarest class, before "stop" is believed
WIDEST = 0.2  # the same for the accuracy's interval: near chance, a few labels cannot show a fit's room to improve
MULTIPLES = (1.0, 1.25, 1.5, 2.0, 3.0, 4.0)  # of the labels so far, at which accuracy is forecast


class Accuracy(NamedTuple):
    """On new rows like the pool's, judged on `n_rows` random labels, each hidden from the fit that predicted it."""

    estimate: float
    interval: tuple[float, float]  # 90%
    n_rows: int


class Stopping(NamedTuple):
    """`curve` (so far) and `forecast` hold points with `labels` and `accuracy`; a forecast has `low` and `high`."""

    recommendation: str  # "stop" or "go on"
    reason: str
    curve: list[dict[str, float]]
    forecast: list[dict[str, float]]


def accuracy_of(right: np.ndarray) -> Accuracy:
    """Clopper and Pearson's interval. It errs wide, which offsets the dependence between cross-validated errors."""
    low, high = binomtest(int(right.sum()), len(right)).proportion_ci(0.9, "exact")
    return Accuracy(float(right.mean()), (float(low), float(high)), len(right))


def regret(p: np.ndarray, rougher: list[np.ndarray]) -> float:
    """The accuracy that fits to half the labels lose on the pool, if the whole fit's probabilities `p` are right.

    A half's fit differs from the whole's by as much, in mean square, as the whole's differs from its limit.
    So this also estimates what unlimited labels would gain, and it needs no label to score.
    """
    rows = np.arange(len(p))
    return float(np.mean([p.max(1) - p[rows, other.argmax(1)] for other in rougher]))


def without_evidence(n_unlabeled: int, why: str) -> Stopping:
    return Stopping("go on", why, [], []) if n_unlabeled else Stopping("stop", "All rows are labeled.", [], [])


def stopping(
    accuracy: Accuracy, room: float, counts: np.ndarray, n_unlabeled: int, hurts: bool, falls_short: bool = False
) -> Stopping:
    """`room` is the accuracy that unlimited labels would add, and `counts` are the labels of each class.

    A classifier `falls_short` if it misses a class or does no better than guessing. Its halves then agree with it
    however much is left to learn, so a small `room` is no reason to stop.
    """
    n, (low, high) = int(counts.sum()), accuracy.interval

    def at(labels: int, now: float, room: float) -> float:  # what is left to gain falls as 1 / labels
        return now + min(room, 1 - now) * (1 - n / labels)

    sizes = sorted({min(round(n * multiple), n + n_unlabeled) for multiple in MULTIPLES})
    forecast = [
        {
            "labels": m,
            "accuracy": at(m, accuracy.estimate, room),
            "low": at(m, low, room / 2),
            "high": at(m, high, 2 * room),
        }
        for m in sizes
    ]
    curve = [
        {"labels": n // 2, "accuracy": max(accuracy.estimate - room, 0.0)},
        {"labels": n, "accuracy": accuracy.estimate},
    ]
    more = min(n, n_unlabeled)
    bought = min(room, 1 - low) * more / (n + more)
    buys = f"Another {more:,} label{'s' * (more != 1)} should add about {100 * bought:.1f} points of accuracy."
    if not n_unlabeled:
        advice = "stop", "All rows are labeled."
    elif bought >= WORTHWHILE:
        advice = "go on", buys
    elif falls_short:
        advice = "go on", "The classifier does not yet tell the classes apart, so its accuracy is no reason to end."
    elif counts.min() < LEAST_A_CLASS:
        advice = "go on", f"A class has fewer than {LEAST_A_CLASS} labels, too few to tell what more would buy."
    elif accuracy.n_rows < LEAST_ROWS or high - low > WIDEST:
        finding = f"Only {accuracy.n_rows} labels were drawn at random, too few to be sure of the accuracy."
        advice = "go on", note("too few random", finding)
    elif hurts:
        advice = "go on", "More labels would do little for this fit, as the unlabeled rows outweigh them. Change it."
    else:
        advice = "stop", f"{buys} That is less than {100 * WORTHWHILE:.0f} point."
    return Stopping(*advice, curve, forecast)


def supported_labels(gain: float, error: float, room: float, n_labeled: int, n_unlabeled: int) -> float:
    """The labels at which a labeled-only fit, whose `error` is greater by `room` on half of them, would `gain` this.

    Error is taken to be a power of the number of labels, through those two points.
    """
    if not gain:
        return float(n_labeled)
    error = max(error, gain + 0.5 / n_labeled, 0.5 / n_labeled)
    doublings = np.log(error / (error - gain)) / np.log1p(max(room, 1e-3) / error)
    return float(np.clip(n_labeled * 2 ** min(doublings, 60), 1, n_labeled + n_unlabeled))
