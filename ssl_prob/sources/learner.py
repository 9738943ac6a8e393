"""From guesses, labels and x to a classifier, and the same again with some labels hidden."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ssl_prob.estimation.copies import Copies
from ssl_prob.estimation.refits import folds_of
from ssl_prob.features.views import Transformed
from ssl_prob.inference.learner import Folds
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import Prior
from ssl_prob.runtime.threads import together
from ssl_prob.sources.bases import Base, can_hold_out
from ssl_prob.sources.label_model import LabelModel, LabelProblem
from ssl_prob.sources.pooling import Belief, Pooling, Testimony, joined, learn_pooling
from ssl_prob.sources.student import Lesson, Ridge, Student, basis_of, ridge_for
from ssl_prob.sources.votes import Votes

LESSONS = 2  # the second is from sources that the first has weighed
FEW_SOURCES = 8  # each of so few has a weight of its own in the pooling


class Taught(NamedTuple):
    model: LabelModel
    lesson: Lesson | None = None  # None if there is no x
    slope: float = 0.0  # from its scores to log likelihoods
    offsets: np.ndarray | float = 0.0


@dataclass(frozen=True, eq=False)
class Teacher:
    """The rows' guesses and features, which no label changes."""

    votes: Votes
    weights: np.ndarray
    seen: Transformed | None  # the student's features

    @cached_property
    def ridge(self) -> Ridge | None:
        if self.seen is None:
            return None
        tally = self.votes.tally()
        n_votes = tally.sum(1, keepdims=True)
        targets = np.where(n_votes, tally / np.maximum(n_votes, 1), tally.sum(0) / max(tally.sum(), 1))
        return ridge_for(basis_of(self.seen.z, self.weights), targets)

    def taught(self, labels: Likelihoods, weights: np.ndarray | None = None) -> Taught:
        """The sources teach the student, which then testifies about them on rows that it has not seen."""
        problem = LabelProblem(self.votes, labels, self.weights if weights is None else weights)
        model = problem.solved()
        if (ridge := self.ridge) is None:
            return Taught(model)
        for _ in range(LESSONS):
            lesson = ridge.regression(problem.posterior(model))
            model, witness = problem.witnessed(model, lesson.left_out)
        return Taught(model, lesson, witness.slope, witness.offsets - np.log(model.shares))

    def student(self, taught: Taught) -> Student:
        assert self.seen and self.ridge and taught.lesson
        weights = taught.slope * self.ridge.rounded_weights(taught.lesson)
        return Student(self.seen.steps, weights, np.asarray(taught.offsets))


def testimony_of(model: LabelModel, votes: Votes, student: np.ndarray | None, base: np.ndarray) -> Testimony:
    shares = np.broadcast_to(np.log(model.shares), base.shape)
    groups = np.eye(votes.n_sources) if votes.n_sources <= FEW_SOURCES else np.ones((1, votes.n_sources))
    guesses = np.array([votes.summed(group[:, None, None] * model.evidence) for group in groups])
    return Testimony(shares, guesses, np.zeros_like(base) if student is None else student, base)


@dataclass(frozen=True, eq=False)
class GuessLearner:
    """A `Refitter` for the whole. Its `prior` and `pool` are those of the base."""

    teacher: Teacher
    base: Base
    belief: Belief
    labels: Likelihoods
    copies: Copies
    seed: int
    prior: Prior
    pool: Pool
    known: Testimony | None = None  # `held_out`, if it has been computed

    @cached_property
    def folds(self) -> list[np.ndarray]:
        if not can_hold_out(self.labels, self.copies):
            return []
        return folds_of(self.copies.once(self.labels.codes), self.seed, dear=True)

    @cached_property
    def scored(self) -> np.ndarray:
        """The folds' rows, in turn."""
        return np.concatenate([np.zeros(0, int), *self.folds])

    @cached_property
    def held_out(self) -> Testimony:
        """Of the `scored` rows. Each keeps its guesses and loses its label, as an unlabeled row has."""
        if self.known is not None:
            return self.known
        if not self.folds:
            return self._testimony(self.scored, self.labels, lambda guessed: guessed[:0])

        def of_fold(rows: np.ndarray) -> Testimony:
            labels = self.labels.without(self.copies.of(rows))
            return self._testimony(rows, labels, partial(self.base.held_out, rows, labels))

        first = of_fold(self.folds[0])  # by itself, as it works out what the folds share
        return joined([first, *together((partial(of_fold, rows) for rows in self.folds[1:]), "Weighing the guesses")])

    def pooling(self, belief: Belief, among: np.ndarray | None = None) -> Pooling:
        """`among` is a mask of the scored rows that it learns from."""
        kept = np.ones(len(self.scored), bool) if among is None else among
        rows = self.scored[kept]
        return learn_pooling(belief, self.held_out.of_rows(kept), self.labels[rows], self.teacher.weights[rows])

    @cached_property
    def held_out_log_p(self) -> np.ndarray:
        """For every row, though only a labeled one has a prediction. Its fold has no part in the pooling's weights."""
        log_p = np.zeros((len(self.labels), self.teacher.votes.n_classes))
        for rows in self.folds:
            own = np.isin(self.scored, rows)
            log_p[rows] = self.pooling(self.belief, ~own)(self.held_out.of_rows(own))
        return log_p[self.copies.representative]

    def held_out_jobs(self, labels: Likelihoods, folds: Folds) -> list[Callable[[], np.ndarray]]:
        return [lambda: self.held_out_log_p[np.concatenate(folds.scored)]]

    def refit_jobs(self, labelings: list[Likelihoods]) -> list[Callable[[], np.ndarray]]:
        pooling = self.pooling(self.belief)

        def refit(labels: Likelihoods) -> np.ndarray:
            return pooling(self._testimony(np.arange(len(labels)), labels, partial(self.base.refit, labels)))[None]

        return [partial(refit, labels) for labels in labelings]

    def _testimony(self, rows: np.ndarray, labels: Likelihoods, base: Callable[[np.ndarray], np.ndarray]) -> Testimony:
        model, lesson, slope, offsets = self.teacher.taught(labels)
        votes = self.teacher.votes
        student = None if lesson is None else slope * lesson.fitted[rows] + offsets
        return testimony_of(model, votes[rows], student, base(votes.summed(model.evidence)))
