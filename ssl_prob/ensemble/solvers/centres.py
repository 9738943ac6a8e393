"""The nearest class centre by cosine. A centre starts at the class's name, and its labels and its pool rows move it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from ssl_prob.ensemble.solvers.base import Solution, by_fold, shrunk_shares
from ssl_prob.features.transforms import RowNormalizer
from ssl_prob.inference.learner import Folds
from ssl_prob.inference.solver import Estimate, Stop
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.runtime.interrupts import checkpoint

SHARPNESS = 20.0  # logits for each unit of cosine
NAME_LABELS, POOL_LABELS = 1.2, 1.2  # what a class's name is worth, and all its unlabeled rows together
BALANCE, BALANCE_STEPS = 0.8, 8  # 1 would hold the pool to the class shares, and 0 leave it free

unit_rows: Any = RowNormalizer()


@dataclass(frozen=True, eq=False)
class ClassNames:
    """Where the names lie among the rows. It changes no row, and is a step so that a saved member can be refitted."""

    saved_as = "ClassNames"

    vectors: np.ndarray  # (classes, columns), of length 1; zeros for a class that has no name
    claimed: np.ndarray  # for each class, the share of the pool that is clearly nearest to its name
    em_steps: int  # with none, the unlabeled rows are not used

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x


@dataclass(frozen=True, eq=False)
class Centres:
    """It gives logits, for rows of length 1. It was learned from labels, so a refit must learn it again."""

    saved_as = "Centres"

    directions: np.ndarray  # (classes, columns)
    offsets: np.ndarray  # (classes,)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return SHARPNESS * (x @ self.directions.T) + self.offsets


@dataclass(frozen=True, eq=False)
class NearestCentre:
    z: np.ndarray
    counts: np.ndarray
    names: ClassNames

    def solve(self, labels: Likelihoods, folds: Folds) -> Solution:
        held_out = by_fold(lambda labelings, rows: self._refits(labelings, self.z[rows]), labels, folds)
        return Solution(Estimate({}, [0.0], True, Stop.NO_PARAMETERS), held_out, (self._centres(labels),))

    def refits(self, labelings: Likelihoods) -> np.ndarray:
        return self._refits(labelings, self.z)

    def _refits(self, labelings: Likelihoods, z: np.ndarray) -> np.ndarray:
        return np.array([self._centres(labelings[f])(z) for f in range(len(labelings))])

    def _centres(self, labels: Likelihoods) -> Centres:
        claimed = self.names.claimed
        shares = claimed + (1 - claimed.sum()) * shrunk_shares(labels.tally(len(claimed), self.counts))
        given = NAME_LABELS * self.names.vectors + self._label_sums(labels)
        centres = Centres(self._directions(given), np.log(shares))
        if not self.names.em_steps or labels.known.all():
            return centres
        pool = self.z[~labels.known]
        counts = self.counts[~labels.known]
        for _ in range(self.names.em_steps):
            checkpoint()
            p = softmax(centres(pool), axis=1)
            r = p * _balancing(p, counts, shares)
            r *= (counts / r.sum(1))[:, None]
            # A class that has next to no rows gets next to no pull from them.
            pull = unit_rows(r.T @ pool) * np.minimum(r.sum(0), POOL_LABELS)[:, None]
            centres = Centres(self._directions(given + pull), centres.offsets)
        factors = _balancing(softmax(centres(pool), axis=1), counts, shares)
        return Centres(centres.directions, centres.offsets + np.log(factors))

    def _directions(self, sums: np.ndarray) -> np.ndarray:
        """If only one class has a name, as with a tag, the other rows are "all the rest" and have no direction."""
        named = self.names.vectors.any(1, keepdims=True)
        return unit_rows(sums) * (named if named.sum() == 1 else 1)

    def _label_sums(self, labels: Likelihoods) -> np.ndarray:
        """Of each class's rows. The names and the sure labels divide a partial label between its classes."""
        n_classes = len(self.names.vectors)
        sure = labels[labels.sure].shares(n_classes) * self.counts[labels.sure, None]
        sums = sure.T @ self.z[labels.sure]
        z = self.z[labels.partial]
        first = Centres(self._directions(NAME_LABELS * self.names.vectors + sums), np.zeros(n_classes))
        partial = softmax(first(z) + labels[labels.partial].log(n_classes), axis=1) * self.counts[labels.partial, None]
        sums += partial.T @ z
        # The sum of one row is that row, so it is rounded by about as much as the rows differ.
        steps = np.r_[sure, partial].max(0, initial=1.0)[:, None] * self._spreads
        return np.round(sums / steps) * steps

    @cached_property
    def _spreads(self) -> np.ndarray:
        return np.maximum(self.z.std(0), 1e-9)


def _balancing(p: np.ndarray, counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Factors for the classes' odds that draw the pool towards `shares`, by unbalanced Sinkhorn scaling.

    Without them a general name, which is near to many texts, takes its neighbours' rows.
    """
    factors = np.ones(len(shares))
    for _ in range(BALANCE_STEPS):
        mass = (counts / (p @ factors)) @ p / counts.sum()
        factors = (shares / mass) ** BALANCE
    return factors
