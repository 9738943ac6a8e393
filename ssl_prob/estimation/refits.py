"""Cross-validation: the same learners, fitted again with some labels hidden."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ssl_prob.estimation.blend import Rule, Stack, among, choose
from ssl_prob.estimation.copies import Copies
from ssl_prob.features.matrix import Matrix
from ssl_prob.inference.learner import Folds, Refitter
from ssl_prob.inference.protocol import Recipe
from ssl_prob.labels.evidence import UNLABELED, Likelihoods
from ssl_prob.runtime.frequency import Frequency, pieces
from ssl_prob.runtime.reuse import Reusable
from ssl_prob.runtime.threads import together

FOLDS, FEWER_FOLDS, MANY_LABELS = 10, 5, 200
MOST_ROWS = 20_000  # that stand for a larger pool
MOST_PIECES = 2**20  # of weighted unlabeled rows, from which those are drawn


class Comparison(NamedTuple):
    """Learners, and the rules that make two classifiers of them: with the unlabeled rows, and without."""

    learners: tuple[Refitter, ...]
    rule: Rule
    alone: Rule | None  # None if the first makes no use of unlabeled rows
    copies: Copies
    held_out: np.ndarray | None = None  # if it is known already
    views: Sequence[np.ndarray] = ()  # likewise


def comparison_of(recipe: Recipe, codes: np.ndarray, copies: Copies) -> Comparison:
    known = recipe.held_out
    # A model that an earlier version saved may have held copies out one by one.
    if known is not None and known.shape[1] != np.sum(copies.once(codes) != UNLABELED):
        known = None
    alone = rule_for(recipe, recipe.alone) if recipe.alone else None
    return Comparison(recipe.learners, rule_for(recipe, recipe.used), alone, copies, known, recipe.views)


def rule_for(recipe: Recipe, learners: Sequence[int]) -> Rule:
    some = list(learners)
    return among(some, choose if recipe.prior is None else Stack(recipe.prior[some], recipe.power))


def stratified_parts(codes: np.ndarray, rows: np.ndarray, n: int, rng: np.random.Generator) -> list[np.ndarray]:
    """`rows` in `n` parts, each with its share of every class."""
    rows = rng.permutation(rows)
    by_class = rows[np.argsort(codes[rows], kind="stable")]
    return [by_class[part::n] for part in range(min(n, len(rows)))]


def folds_of(codes: np.ndarray, seed: int = 0, dear: bool = False) -> list[np.ndarray]:
    """Of the rows of which anything is known. `dear` says that a refit takes long."""
    labeled = np.flatnonzero(codes != UNLABELED)
    return stratified_parts(
        codes, labeled, FOLDS if len(labeled) < MANY_LABELS and not dear else FEWER_FOLDS, np.random.default_rng(seed)
    )


def held_out(learners: Sequence[Refitter], labels: Likelihoods, folds: list[np.ndarray], copies: Copies) -> np.ndarray:
    """(learners, rows, classes), in the folds' order: log p(y | x) from a fit without the row's or a copy's label."""
    return _joined([learn.held_out_jobs(labels, Folds(folds, copies.representative)) for learn in learners])


def refitted(learners: Sequence[Refitter], labelings: list[Likelihoods]) -> np.ndarray:
    """(learners, labelings, rows, classes)."""
    return _joined([learn.refit_jobs(labelings) for learn in learners])


def _joined(jobs: list[list[Callable[[], np.ndarray]]]) -> np.ndarray:
    results = iter(together((job for own in jobs for job in own), "Fitting with labels held out"))
    return np.array([np.concatenate([next(results) for _ in own]) for own in jobs])


def cross_blended(rule: Rule, log_p: np.ndarray, truth: Likelihoods, folds: list[np.ndarray]) -> np.ndarray:
    """Blend each fold by weights chosen on the others, so that choosing them earns no credit."""
    fold = np.repeat(np.arange(len(folds)), list(map(len, folds)))
    parts = [rule(log_p[:, fold != f], truth[fold != f])(log_p[:, fold == f]) for f in range(len(folds))]
    return np.concatenate(parts)


def halves(labels: Likelihoods, copies: Copies, times: int, seed: int = 0) -> Iterator[Likelihoods]:
    """The labels with half of them hidden, and then the other half, so many `times`."""
    rng, labeled = np.random.default_rng(seed), np.flatnonzero(copies.once(labels.codes) != UNLABELED)
    for _ in range(times):
        for half in stratified_parts(labels.codes, labeled, 2, rng):
            yield labels.without(copies.of(half))


def subsample(labeled: np.ndarray, seed: int = 0) -> np.ndarray:
    """The positions of every labeled row, and of others at random up to a total that new labels do not change."""
    order = np.random.default_rng(seed).permutation(len(labeled))
    kept = labeled.copy()
    kept[order[~labeled[order]][: max(MOST_ROWS - labeled.sum(), MOST_ROWS // 2)]] = True
    return np.flatnonzero(kept)


def sample_for_features(matrix: Reusable, sampled: Reusable, frequency: Frequency, seed: int) -> Reusable:
    """The rows to learn features from. In a large pool they are the same whatever is labeled, so rounds share them."""
    if frequency is not None or sampled.value.shape[0] == matrix.value.shape[0]:
        return sampled
    return matrix.result(_fixed_sample, seed)


def _fixed_sample(x: Matrix, seed: int) -> Reusable[Matrix]:
    return Reusable(x[subsample(np.zeros(x.shape[0], bool), seed)])


def stand_ins(labeled: np.ndarray, frequency: Frequency, seed: int = 0) -> tuple[np.ndarray, Frequency]:
    """`subsample` of the rows as if they were repeated, and what each position then still stands for.

    A fraction, or a frequency too large to write out, is cut into pieces that keep its weight in a fit. Unlabeled
    pieces keep only their relative weights, as they are a sample in any case.
    """
    if frequency is None:
        return subsample(labeled, seed), None
    parts, left = np.zeros(len(labeled), int), frequency.copy()
    parts[labeled], _ = pieces(frequency[labeled], MOST_ROWS)
    parts[~labeled], unit = pieces(frequency[~labeled], MOST_PIECES)
    left[~labeled] /= unit
    rows = np.repeat(np.arange(len(labeled)), parts)
    rows = rows[subsample(labeled[rows], seed)]
    left = (left / parts)[rows]
    return rows, None if (left == 1).all() else left
