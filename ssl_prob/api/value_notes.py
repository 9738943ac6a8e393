"""The notes of `sp.value`: which checks failed, in plain words, and what to try."""

from collections.abc import Iterator

import numpy as np

from ssl_prob.errors import note
from ssl_prob.estimation.checks import LEVEL, labels_agree
from ssl_prob.inference.fitted import Fit
from ssl_prob.inference.learner import Refitter
from ssl_prob.inference.protocol import Fitted
from ssl_prob.information.scores import point_at
from ssl_prob.labels.evidence import UNLABELED
from ssl_prob.runtime.blocks import Matrix
from ssl_prob.runtime.frequency import Frequency
from ssl_prob.selection.coverage import unreached

FEW_LABELS = 20
UNSEEN_CLASS = "its class is a guess, and may be one not seen yet"


def on_picked_labels(chance: float, figure: str = "accuracy") -> str:
    return note(
        "picked labels",
        f"The labeled rows do not look like a random draw from the pool (p = {chance:.3f}), so they cannot measure the "
        f"{figure} or the gain.",
        "If some were drawn at random, pass those as random_rows; if none was, label some at random.",
    )


def on_the_rows(x: Matrix, codes: np.ndarray, positions: np.ndarray, so: str = UNSEEN_CLASS) -> Iterator[str]:
    """`positions` are the rows' own in the user's X."""
    rng = np.random.default_rng(0)
    free = np.flatnonzero(codes == UNLABELED)
    if not len(free):
        return
    known = np.flatnonzero(codes != UNLABELED)
    cost = np.ones(len(codes))
    if centres := positions[unreached(x, known, free, 3, cost, rng)].tolist():
        yield note(
            "unreached cluster",
            f"A cluster of rows has no label, so {so}.",
            f"Label the row at position {', '.join(map(str, centres))} of X.",
            centres,
        )


def on_the_copies(n_labeled: int, n_distinct: int) -> Iterator[str]:
    if n_distinct < n_labeled:
        yield (
            f"Some labeled rows are copies of each other. Copies are held out together and counted once, so the "
            f"{n_labeled:,} labels count as {n_distinct:,}."
        )


def on_partial_labels(n_partial: int, n_random: int) -> Iterator[str]:
    if n_partial:
        yield (
            f"Every fit here uses the {n_partial:,} labels that are a OneOf, so the gain is that of the blank rows "
            "alone. The counts and the promise take those rows as unlabeled."
        )
    if n_random:
        yield note(
            "partial labels",
            f"A OneOf cannot say if a prediction is right, so the accuracy is that on the sure labels, and its range "
            f"allows for any outcome on the {n_random:,} others.",
            "If the sure labels are a random sample by themselves, pass their rows as random_rows.",
        )


def on_the_weights(frequency: Frequency, figure: str = "accuracy") -> Iterator[str]:
    if frequency is not None:
        yield (
            "The weights are fractions, or too large to repeat the rows. Every refit and the promise use them in full, "
            f"but the {figure} and the gain are measured on rows repeated only roughly in proportion."
        )


def on_the_refits(fit: Fitted, codes: np.ndarray, figure: str = "accuracy") -> Iterator[str]:
    n_labeled = np.sum(codes != UNLABELED)
    if n_labeled < FEW_LABELS:
        yield f"With {n_labeled} labels, every figure here is rough."
    if isinstance(fit, Fit) and (sites := list(fit.settings.integrate)):
        yield (
            f"Each refit estimates the spread of the effects {sites} again. Rows are held out singly, so the {figure} "
            "is for further rows of these groups, and the promise is conditional on their effects."
        )


def on_no_weight(fit: Fit) -> str:
    chosen = ", as held-out labels favoured no other" if fit.settings.weights_tried else ""
    return f"This fit gives the unlabeled rows weight 0{chosen}, so they change nothing."


def on_the_model(fit: Fitted, learner: Refitter, codes: np.ndarray, n_unlabeled: int, verdict: str) -> Iterator[str]:
    yield from on_the_refits(fit, codes)
    if not isinstance(fit, Fit):  # a blend makes up for a member's faults
        return
    labeled = np.flatnonzero(codes != UNLABELED)
    if not fit.leaves:
        yield "The program has no parameters, so no row changes its predictions."
    elif not fit.program.generative:
        finding = "A discriminative program learns nothing from unlabeled rows."
        yield note("discriminative", finding, 'To use them, try the model "auto".')
    elif not fit.unlabeled_weight:
        yield on_no_weight(fit)
    elif n_unlabeled:
        point = point_at(learner.prior, learner.pool.path, fit.leaves)
        p = labels_agree(point, learner.pool.x[labeled], codes[labeled], np.random.default_rng(0))
        remedy = 'Try unlabeled_weight="auto", more components a class, or the model "auto".'
        if p is not None and p <= LEVEL:
            yield note(
                "wrong model",
                f"The labels pull the parameters away from where the unlabeled rows put them (p = {p:.3f}): the model "
                "is probably wrong, and its promise with it.",
                remedy,
            )
        elif verdict == "hurts":
            yield note("wrong model", "Unlabeled rows hurt when the model's clusters are not the classes.", remedy)
