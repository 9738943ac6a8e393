"""How far to believe each witness of a row's class, by how they predict held-out labels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp

from ssl_prob.labels.evidence import Likelihoods

LEAST_P = 0.01  # of an even share; a model that is surer against a class says no more by it


class Testimony(NamedTuple):
    """What each witness says of some rows, as (rows, classes) in logs."""

    shares: np.ndarray  # of the classes
    guesses: np.ndarray  # (groups of sources, rows, classes): likelihoods
    student: np.ndarray  # a likelihood
    base: np.ndarray  # p(y | x) by the model that the user asked for

    def terms(self) -> list[np.ndarray]:
        """Likelihoods, in the order of a `Pooling`'s weights."""
        floored = np.logaddexp(self.base, np.log(LEAST_P / self.base.shape[1]))
        return [self.student, floored - self.shares, *self.guesses]

    def of_rows(self, rows: np.ndarray) -> "Testimony":
        return Testimony(*(part[..., rows, :] for part in self))


def joined(parts: list[Testimony]) -> Testimony:
    return Testimony(*(np.concatenate(own, axis=-2) for own in zip(*parts, strict=True)))


@dataclass(frozen=True, eq=False)
class Pooling:
    """p(y | all) ∝ share of y · Π likelihood^weight."""

    saved_as = "Pooling"

    weights: np.ndarray  # of the student, of the base, and of each group of sources

    def __call__(self, testimony: Testimony) -> np.ndarray:
        """log p."""
        terms = zip(self.weights, testimony.terms(), strict=True)
        return log_softmax(testimony.shares + sum(weight * term for weight, term in terms), axis=1)


class Belief(NamedTuple):
    """A normal prior of the weights: each has a mean and a standard deviation."""

    student: tuple[float, float]
    base: tuple[float, float]
    guesses: tuple[float, float]  # in common
    apart: float  # the standard deviation of a source's own weight around that


# The student repeats part of what the guesses say, and a blend on few labels adds little to both.
BESIDE_BLEND = Belief(student=(0.4, 0.3), base=(0.4, 0.4), guesses=(0.8, 0.3), apart=0.3)
WITHOUT_GUESSES = Belief(student=(0.8, 0.3), base=(0.4, 0.4), guesses=(0.0, 0.0), apart=0.0)
# A program has learned from the guesses itself, and is believed until the labels say otherwise.
BESIDE_PROGRAM = Belief(student=(0.0, 0.0), base=(1.0, 0.4), guesses=(1.0, 0.3), apart=0.3)
WITHOUT_X = Belief(student=(0.0, 0.0), base=(0.0, 0.0), guesses=(1.0, 0.3), apart=0.3)


def learn_pooling(belief: Belief, held_out: Testimony, truth: Likelihoods, counts: np.ndarray) -> Pooling:
    """The mode of the weights, given labels that count so often."""
    n_groups = len(held_out.guesses)
    means, spreads = np.transpose([belief.student, belief.base, *[belief.guesses] * n_groups])
    # From independent standard normals to the weights. The last moves all sources together.
    scales = np.c_[np.diag(np.r_[spreads[:2], np.full(n_groups, belief.apart)]), np.r_[0, 0, spreads[2:]]]
    terms = np.array(held_out.terms())
    given = truth.log(terms.shape[2])

    def loss(standard: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = log_softmax(held_out.shares + np.tensordot(means + scales @ standard, terms, 1), axis=1)
        of_labels = logsumexp(log_p + given, axis=1, keepdims=True)
        residuals = counts[:, None] * (np.exp(log_p) - np.exp(log_p + given - of_labels))
        value = standard @ standard / 2 - counts @ of_labels[:, 0]
        return value, standard + np.tensordot(terms, residuals, 2) @ scales

    if not len(truth):
        return Pooling(means)
    best = minimize(loss, np.zeros(scales.shape[1]), jac=True, method="L-BFGS-B").x
    return Pooling(np.maximum(means + scales @ best, 0))
