"""The predictions that drawn rows can vouch for."""

import numpy as np

CONFIDENCE = 0.9
HOPED = 0.25  # the error rate that the test is most sensitive to, as a share of the rate that is allowed


def least_confidence(
    confidence: np.ndarray, wrong: np.ndarray, weights: np.ndarray, precision: float, worst: float = 1.0
) -> float | None:
    """The lowest confidence down to which predictions are, together, shown to be right at least so often.

    The drawn rows are taken from the surest down, each multiplying a bet against "too many are wrong". By Ville's
    inequality a fair bet grows tenfold one time in ten at most, however many thresholds are looked at.
    With unequal costs, `wrong` holds costs up to `worst`, and their mean is shown to be at most 1 − precision.
    """
    order = np.argsort(-confidence, kind="stable")
    stakes = _stake(precision, worst) * weights[order] / weights.max(initial=1e-300)
    wealth = np.cumsum(np.log1p(stakes * (1 - precision - wrong[order])))
    last_of_ties = np.diff(confidence[order], append=-np.inf) < 0
    passed = np.flatnonzero(last_of_ties & (wealth >= -np.log(1 - CONFIDENCE)))
    return float(confidence[order][passed[-1]]) if len(passed) else None


def draws_needed(precision: float, worst: float = 1.0) -> int:
    """The fewest that can vouch for this precision, if none of them is predicted wrongly."""
    return int(np.ceil(-np.log(1 - CONFIDENCE) / np.log1p(_stake(precision, worst) * (1 - precision))))


def _stake(precision: float, worst: float) -> float:
    """With it, the bet on equal weights is the likelihood ratio of the hoped-for error rate to the allowed one."""
    return (1 - HOPED) / (worst - 1 + precision)
