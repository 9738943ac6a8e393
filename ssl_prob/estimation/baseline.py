"""When a high accuracy means little: always guessing the commonest class does as well, or a class is never found."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ssl_prob.errors import Note, note
from ssl_prob.estimation.gain import Predictions
from ssl_prob.estimation.stopping import LEAST_A_CLASS, MISSED, Performance, beats_guessing

LEAST_ROWS = 20  # random labels; on fewer, hardly any classifier can be told from guessing
TOPICS = MISSED_CLASS, NO_BETTER = "missed class", "no better than guessing"


class Recall(NamedTuple):
    """For each class: its held-out labels, and how many of them were predicted."""

    tested: np.ndarray
    found: np.ndarray


def recall_of(predicted: np.ndarray, truth: np.ndarray, random: np.ndarray, n_classes: int) -> Recall:
    """Chosen labels are the hard ones, so they count only for a class that has too few random ones."""
    counted = random | (np.bincount(truth[random], minlength=n_classes) < LEAST_A_CLASS)[truth]
    return Recall(
        *(np.bincount(truth[rows], minlength=n_classes) for rows in (counted, counted & (predicted == truth)))
    )


def shortfalls(
    predictions: Predictions, truth: np.ndarray, random: np.ndarray, measured: Performance, classes: np.ndarray
) -> Iterator[Note]:
    """`random` marks the held-out labels on which the performance was `measured`."""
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
        more = f", and misses {len(named) - 3} more classes" if len(named) > 3 else ""
        yield note(
            MISSED_CLASS,
            f"The classifier {', and '.join(named[:3])}{more}.",
            "Label more rows of a missed class, or rank the rows by its probability instead of using the prediction.",
        )
    accuracy = measured.accuracy
    baseline = measured.baseline
    if not beats_guessing(measured) and accuracy.n_rows >= LEAST_ROWS:
        yield note(
            NO_BETTER,
            f"Its accuracy is {'not clearly' if accuracy.estimate > baseline else 'no'} better than always guessing "
            f"the commonest class ({accuracy.estimate:.1%} against {baseline:.1%}).",
            "If more labels do not change that, it needs columns that say more about the class, or another model.",
        )
