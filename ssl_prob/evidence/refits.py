"""Fit again with some labels hidden. A hidden row stays in the pool, so no shape changes and nothing recompiles."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from ssl_prob.evidence.blend import Blend
from ssl_prob.inference.estimate import Settings, estimate
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import Prior
from ssl_prob.program.rows import UNLABELED
from ssl_prob.program.trace import Params

FOLDS, FEWER_FOLDS, MANY_LABELS = 10, 5, 200
MOST_UNLABELED = 20_000  # rows that stand for a larger pool
TOL = 1e-6  # a refit is only asked for its predictions


class Learner(NamedTuple):
    """A program on its rows, waiting for labels."""

    prior: Prior
    pool: Pool
    settings: Settings
    warm: Params | None = None  # only where the optimum is unique: otherwise a start remembers the hidden labels

    def __call__(self, codes: np.ndarray) -> np.ndarray:
        """log p(y | x) on every row, after a fit to `codes`."""
        settings = replace(self.settings, tol=self.settings.tol and max(self.settings.tol, TOL))
        logits = self.pool.class_logits(estimate(self.prior, self.pool, codes, settings, self.warm).params)
        # A refit that failed on a row has no opinion about it.
        return log_softmax(np.where(np.isfinite(logits.max(1, keepdims=True)), logits, 0.0), axis=1)

    def weighted(self, unlabeled_weight: float) -> "Learner":
        return self._replace(settings=replace(self.settings, unlabeled_weight=unlabeled_weight))


class Team(NamedTuple):
    """Learners, and the rule that blends them given their held-out log probabilities and the true classes."""

    learners: tuple[Learner, ...]
    rule: Callable[[np.ndarray, np.ndarray], Blend]


def hidden(codes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    codes = codes.copy()
    codes[rows] = UNLABELED
    return codes


def dealt(codes: np.ndarray, rows: np.ndarray, n: int, rng: np.random.Generator) -> list[np.ndarray]:
    """`rows` in `n` parts, each with its share of every class."""
    rows = rng.permutation(rows)
    by_class = rows[np.argsort(codes[rows], kind="stable")]
    return [by_class[part::n] for part in range(min(n, len(rows)))]


def folds_of(codes: np.ndarray, seed: int = 0) -> list[np.ndarray]:
    labeled = np.flatnonzero(codes != UNLABELED)
    return dealt(codes, labeled, FOLDS if len(labeled) < MANY_LABELS else FEWER_FOLDS, np.random.default_rng(seed))


def held_out(learners: tuple[Learner, ...], codes: np.ndarray, folds: list[np.ndarray]) -> np.ndarray:
    """(learners, rows, classes): log p(y | x) from the fit that lacked the row's label, in the order of the folds."""
    return np.array([np.concatenate([learn(hidden(codes, fold))[fold] for fold in folds]) for learn in learners])


def cross_blended(team: Team, log_p: np.ndarray, truth: np.ndarray, folds: list[np.ndarray]) -> np.ndarray:
    """Blend each fold by weights chosen on the others, so that choosing them earns no credit."""
    fold = np.repeat(np.arange(len(folds)), list(map(len, folds)))
    return np.concatenate([team.rule(log_p[:, fold != f], truth[fold != f])(log_p[:, fold == f]) for f in set(fold)])


def halves(codes: np.ndarray, times: int, seed: int = 0) -> Iterator[np.ndarray]:
    """The labels with half of them hidden, and then the other half, so many `times`."""
    rng, labeled = np.random.default_rng(seed), np.flatnonzero(codes != UNLABELED)
    return (hidden(codes, half) for _ in range(times) for half in dealt(codes, labeled, 2, rng))


def standing_for(labeled: np.ndarray, most: int = MOST_UNLABELED, seed: int = 0) -> np.ndarray:
    """The positions of every labeled row, and of at most `most` others."""
    others = np.flatnonzero(~labeled)
    if len(others) > most:
        others = np.random.default_rng(seed).choice(others, most, replace=False)
    return np.union1d(np.flatnonzero(labeled), others)
