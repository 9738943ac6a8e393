"""When a high accuracy means little: always guessing the commonest class does as well, or a class is never found."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ssl_prob.errors import Note, note
from ssl_prob.validation.gain import Predictions
from ssl_prob.validation.stopping import LEAST_A_CLASS, Accuracy

MISSED, FOUND = 0.25, 0.8  # recall at which a class counts as missed, and as found
LEAST_ROWS = 20  # random labels; on fewer, hardly any classifier can be told from guessing
TOPICS = MISSED_CLASS, NO_BETTER = "missed class", "no better than guessing"


class Recall(NamedTuple):
    """For each class: its held-out labels, and how many of them were predicted."""

    tested: np.ndarray
    found: np.ndarray


def baseline_of(truth: np.ndarray) -> float:
    """The accuracy of always guessing the commonest class."""
    return float(np.bincount(truth).max() / len(truth))


def recall_of(predicted: np.ndarray, truth: np.ndarray, random: np.ndarray, n_classes: int) -> Recall:
    """Chosen labels are the hard ones, so they count only for a class that has too few random ones."""
    counted = random | (np.bincount(truth[random], minlength=n_classes) < LEAST_A_CLASS)[truth]
    return Recall(
        *(np.bincount(truth[rows], minlength=n_classes) for rows in (counted, counted & (predicted == truth)))
    )


def shortfalls(
    predictions: Predictions, truth: np.ndarray, random: np.ndarray, accuracy: Accuracy, classes: np.ndarray
) -> Iterator[Note]:
    """`random` marks the held-out labels on which `accuracy` was measured."""
    tested, found = recall_of(predictions.held_out.argmax(1), truth, random, len(classes))
    predicted = np.bincount(predictions.pool.argmax(1), minlength=len(classes))
    # Two or three labels say little about recall, but the pool shows whether their class is predicted at all.
    seldom = predicted / predicted.sum() <= MISSED * np.bincount(truth[random], minlength=len(classes)) / random.sum()
    missed = (tested > 0) & (found <= MISSED * tested) & ((tested >= LEAST_A_CLASS) | seldom)
    if missed.any():
        named = [
            f"{'hardly ever finds' if predicted[k] else 'never predicts'} {classes.tolist()[k]!r} "
            f"({found[k]} of its {tested[k]} held-out labels found)"
            for k in np.flatnonzero(missed)
        ]
        more = f", and misses {len(named) - 3} more classes" * (len(named) > 3)
        yield note(
            MISSED_CLASS,
            f"The classifier {', and '.join(named[:3])}{more}.",
            "Label more rows of a missed class, or rank the rows by its probability instead of using the prediction.",
        )
    baseline = baseline_of(truth[random])
    # Beside a rare class even a perfect score is within chance of the baseline, so finding every class will do too.
    beaten = accuracy.interval[0] > baseline or (accuracy.estimate >= baseline and (found >= FOUND * tested).all())
    if not beaten and accuracy.n_rows >= LEAST_ROWS:
        yield note(
            NO_BETTER,
            f"Its accuracy is {'not clearly' if accuracy.estimate > baseline else 'no'} better than always guessing "
            f"the commonest class ({accuracy.estimate:.1%} against {baseline:.1%}).",
            "If more labels do not change that, it needs columns that say more about the class, or another model.",
        )
