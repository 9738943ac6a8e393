"""Whether boosting can earn weight beside the other members. It takes longer than all of them together."""

from typing import cast

import numpy as np
from scipy.special import log_softmax

from ssl_prob.ensemble.members import Candidate
from ssl_prob.ensemble.solvers.boosting import Boosting
from ssl_prob.estimation.blend import Stack
from ssl_prob.features.products import interactions
from ssl_prob.inference.learner import Folds
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.runtime.frequency import Frequency

FOR_PRODUCTS = 100  # sure labels, from which a product can show
FOR_TREES = 1000  # and from which trees alone can lead
FOR_RULES, FOREST_LEADS = 200, 0.75  # sure labels, and the forest's weight that shows the class to follow sharp rules
A_CLASS, MOST_CLASSES = 25, 32  # a round grows a tree for each class
LEAST_ERROR = 0.01  # below it, nothing is left to gain
LEAST_WEIGHT = 0.25  # beside the blend of the others, on one fold


def has_enough_labels(truth: Likelihoods, n_classes: int) -> bool:
    return bool(truth.sure.sum() >= max(FOR_PRODUCTS, A_CLASS * n_classes)) and n_classes <= MOST_CLASSES


def pilot(
    candidate: Candidate, labels: Likelihoods, frequency: Frequency, folds: Folds, p: np.ndarray, forest_weight: float
) -> np.ndarray | None:
    """The first fold's held-out logits, or None if the other folds are not worth fitting.

    `p` are the other members' blended probabilities, for the folds' rows in turn.
    """
    scored = np.concatenate(folds.scored)
    sure = labels.sure[scored]
    truth = labels.codes[scored[sure]]
    if np.mean(p[sure].argmax(1) != truth) < LEAST_ERROR:
        return None
    missed = interactions(candidate.seen.z[scored[sure]], np.eye(p.shape[1])[truth] - p[sure])
    promising = len(missed) > 0 or (len(truth) >= FOR_RULES and forest_weight >= FOREST_LEADS)
    if not promising and len(truth) < FOR_TREES:
        return None
    solver = cast(Boosting, candidate.solver(frequency, p.shape[1]))
    logits = solver.held_out(labels, folds._replace(scored=folds.scored[:1]))
    both = np.array([np.log(p[: len(logits)] + 1e-300), log_softmax(logits, axis=1)])
    weight = Stack(np.ones(2))(both, labels[folds.scored[0]]).weights[1]
    return logits if promising or weight >= LEAST_WEIGHT else None
