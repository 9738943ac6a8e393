"""The model that the user asked for, fitted again with some labels hidden."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from ssl_prob.estimation.blend import Rule
from ssl_prob.estimation.copies import Copies
from ssl_prob.estimation.refits import comparison_of, cross_blended, folds_of, held_out, refitted, rule_for
from ssl_prob.inference.learner import Folds, Learner
from ssl_prob.inference.protocol import Recipe
from ssl_prob.labels.evidence import FIRST_PARTIAL, UNLABELED, Likelihoods
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import Prior


class Base(Protocol):
    """Each gives log p(y | x). `guessed` is the log likelihood of every row's guesses."""

    def refit(self, labels: Likelihoods, guessed: np.ndarray) -> np.ndarray: ...

    def held_out(self, rows: np.ndarray, labels: Likelihoods, guessed: np.ndarray) -> np.ndarray:
        """For `rows`, whose labels are hidden in `labels`."""


class NoBase:
    """For an X that holds nothing but guesses."""

    def refit(self, labels: Likelihoods, guessed: np.ndarray) -> np.ndarray:
        return np.zeros_like(guessed)

    def held_out(self, rows: np.ndarray, labels: Likelihoods, guessed: np.ndarray) -> np.ndarray:
        return np.zeros_like(guessed[rows])


class ProgramBase(NamedTuple):
    """A user's program, for which the guesses are partial labels."""

    learner: Learner

    def refit(self, labels: Likelihoods, guessed: np.ndarray) -> np.ndarray:
        return self.learner.refit(with_guesses(labels, guessed))

    def held_out(self, rows: np.ndarray, labels: Likelihoods, guessed: np.ndarray) -> np.ndarray:
        return self.refit(labels, guessed)[rows]


def with_guesses(labels: Likelihoods, guessed: np.ndarray) -> Likelihoods:
    """All that is known of each row's class. A sure label stays, and a row whose guesses say nothing stays blank."""
    log = labels.log(guessed.shape[1]) + guessed
    log = (log - log.max(1, keepdims=True)).round(6)
    partial = ~labels.sure & log.any(1)
    table, lines = np.unique(log[partial], axis=0, return_inverse=True)
    codes = labels.sure_codes
    codes[partial] = FIRST_PARTIAL - lines.ravel()
    return Likelihoods(codes, table)


@dataclass(frozen=True, eq=False)
class BlendBase:
    """Some members of "auto", as one learner. They see only the true labels."""

    recipe: Recipe
    members: Sequence[int]
    labels: Likelihoods
    copies: Copies
    seed: int

    @property
    def prior(self) -> Prior:
        return self.recipe.learners[0].prior

    @property
    def pool(self) -> Pool:
        return self.recipe.learners[0].pool

    def refit(self, labels: Likelihoods, guessed: np.ndarray) -> np.ndarray:
        return self._refits([labels])[0]

    def held_out(self, rows: np.ndarray, labels: Likelihoods, guessed: np.ndarray) -> np.ndarray:
        return self._held_out[rows]

    def refit_jobs(self, labelings: list[Likelihoods]) -> list[Callable[[], np.ndarray]]:
        return [lambda: self._refits(labelings)]

    def held_out_jobs(self, labels: Likelihoods, folds: Folds) -> list[Callable[[], np.ndarray]]:
        return [lambda: self._held_out[np.concatenate(folds.scored)]]

    def _refits(self, labelings: list[Likelihoods]) -> np.ndarray:
        blend = self._rule(self._of_members, self.labels[np.concatenate(self._folds)])
        used = np.flatnonzero(blend.weights)
        blend = blend._replace(weights=blend.weights[used], temperatures=blend.temperatures[used])
        log_p = refitted([self.recipe.learners[i] for i in used], labelings)
        return np.array([self._logs(blend(members)) for members in log_p.swapaxes(0, 1)])

    @cached_property
    def _held_out(self) -> np.ndarray:
        """For every row, though only a labeled one has a prediction."""
        rows = np.concatenate(self._folds)
        p = cross_blended(self._rule, self._of_members, self.labels[rows], self._folds)
        log_p = np.zeros((len(self.labels), p.shape[1]))
        log_p[rows] = self._logs(p)
        return log_p[self.copies.representative]

    @cached_property
    def _of_members(self) -> np.ndarray:
        known = comparison_of(self.recipe, self.labels.codes, self.copies).held_out
        return held_out(self.recipe.learners, self.labels, self._folds, self.copies) if known is None else known

    @cached_property
    def _folds(self) -> list[np.ndarray]:
        return folds_of(self.copies.once(self.labels.codes), self.seed)

    @property
    def _rule(self) -> Rule:
        return rule_for(self.recipe, self.members)

    def _logs(self, p: np.ndarray) -> np.ndarray:
        p = (p + 1e-300) ** (1 / self.recipe.temperature) + 1e-300
        return np.log(p / p.sum(1, keepdims=True))


def can_hold_out(labels: Likelihoods, copies: Copies) -> bool:
    return bool(np.sum(copies.once(labels.codes) != UNLABELED) >= 2)
