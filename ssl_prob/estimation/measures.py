"""Scores on a test set, in percent. Over several columns of yes-or-no answers they are micro-averages."""

import numpy as np


def break_even(truth: np.ndarray, score: np.ndarray) -> float:
    """Precision where it equals recall. Rows that tie at the threshold count in proportion, whatever their order."""
    truth, score = np.ravel(truth).astype(bool), np.ravel(score)
    if not (wanted := truth.sum()):
        return 0.0
    threshold = np.sort(score)[-wanted]
    above, tied = score > threshold, score == threshold
    return float(100 * (truth[above].sum() + truth[tied].mean() * (wanted - above.sum())) / wanted)


def measures(truth: list[np.ndarray], probabilities: list[np.ndarray]) -> dict[str, float]:
    """For each task, `truth` holds class indices. Of two classes the second is the positive one; of more, each is."""
    actual, called, score, right = [], [], [], []
    for codes, p in zip(truth, probabilities, strict=True):
        positive = np.arange(p.shape[1] == 2, p.shape[1])
        actual.append(codes[:, None] == positive)
        called.append(p.argmax(1)[:, None] == positive)
        score.append(p[:, positive])
        right.append(p.argmax(1) == codes)
    is_in, said_in = np.hstack(actual), np.hstack(called)
    return {
        "accuracy": float(100 * np.mean(right)),
        "precision": float(100 * (is_in & said_in).sum() / max(said_in.sum(), 1)),
        "recall": float(100 * (is_in & said_in).sum() / max(is_in.sum(), 1)),
        "break_even": break_even(is_in, np.hstack(score)),
    }
