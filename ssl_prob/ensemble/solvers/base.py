"""What a solver is asked."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import log_softmax

from ssl_prob.features.transforms import Transform
from ssl_prob.inference.learner import Folds
from ssl_prob.inference.solver import Estimate
from ssl_prob.labels.evidence import Likelihoods, stacked
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import Prior
from ssl_prob.program.trace import Params


class Solution(NamedTuple):
    estimate: Estimate[Params]
    held_out: np.ndarray  # logits of the folds' rows, in their order
    learned: tuple[Transform, ...] = ()  # further steps to the program's features, which depend on the labels


class MemberSolver(Protocol):
    """One member on its rows."""

    def solve(self, labels: Likelihoods, folds: Folds) -> Solution: ...

    def refits(self, labelings: Likelihoods) -> np.ndarray:
        """(labelings, rows, classes): the logits of every row, after a fit to each labeling."""


class MemberLearner(NamedTuple):
    """A solver where a `Learner` is expected."""

    prior: Prior
    pool: Pool
    solver: MemberSolver

    def refit_jobs(self, labelings: list[Likelihoods]) -> list[Callable[[], np.ndarray]]:
        return [lambda: log_softmax(self.solver.refits(stacked(labelings)), axis=2)]

    def held_out_jobs(self, labels: Likelihoods, folds: Folds) -> list[Callable[[], np.ndarray]]:
        return [lambda: log_softmax(self.solver.solve(labels, folds).held_out, axis=1)]


def by_fold(refits: Callable[[Likelihoods, np.ndarray], np.ndarray], labels: Likelihoods, folds: Folds) -> np.ndarray:
    """`refits` takes labelings, and the positions of the rows to predict."""
    if not folds.scored:
        return np.zeros((0, 2))
    fold = np.repeat(np.arange(len(folds.scored)), list(map(len, folds.scored)))
    return refits(stacked(folds.labelings(labels)), np.concatenate(folds.scored))[fold, np.arange(len(fold))]


def shrunk_shares(counts: np.ndarray) -> np.ndarray:
    """The labels' class shares, drawn towards equal ones by as much of their spread as chance explains."""
    k, expected = len(counts), counts.mean()
    chi_square = np.square(counts - expected).sum() / max(expected, 1e-9)
    chance = (k - 1) / max(chi_square, k - 1)
    return chance / k + (1 - chance) * (counts + 0.5) / (counts.sum() + k / 2)
