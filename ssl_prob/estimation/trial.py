"""A fit tried on its own labels: what it predicts for each without it, and how much it owes to half of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ssl_prob.estimation.blend import Blend, Stack
from ssl_prob.estimation.copies import Copies, copies_of
from ssl_prob.estimation.refits import comparison_of, cross_blended, folds_of, halves, held_out, refitted, subsample
from ssl_prob.inference.protocol import Encoded, Fitted, Recipe
from ssl_prob.labels.evidence import UNLABELED, Likelihoods
from ssl_prob.runtime.reuse import rows_at


@dataclass(frozen=True, eq=False)
class Trial:
    recipe: Recipe
    rows: np.ndarray  # in X: every labeled row, and a sample that stands for the others
    labels: Likelihoods  # of those rows
    copies: Copies
    seed: int

    def held_out(self) -> np.ndarray:
        """(rows with any label, classes), in X's order: p(y | x) from a fit without the row's label or a copy's."""
        truth, order = self.labels[np.concatenate(self._folds)], np.zeros(len(self.labels), int)
        order[np.concatenate(self._folds)] = np.arange(len(truth))
        p = cross_blended(self._rule, self._log_p, truth, self._folds)
        return self._tempered(p)[order[self.copies.representative[self.labels.known]]]

    def predictions(self, fitted_p: np.ndarray) -> np.ndarray:
        """For all rows of X, from the fit's own. A row is predicted without what is known of its label."""
        p = fitted_p.copy()
        p[self.rows] = self.among_rows(fitted_p[self.rows])
        return p

    def among_rows(self, fitted_p: np.ndarray) -> np.ndarray:
        """The same, for `rows` alone."""
        p = fitted_p.copy()
        if np.sum(self.copies.once(self.labels.codes) != UNLABELED) >= 2:
            p[self.labels.known] = self.held_out()
        return p

    def from_halves(self) -> list[np.ndarray]:
        """p(y | x) on `rows`, from fits to half of the labels."""
        truth = self.labels[np.concatenate(self._folds)]
        blend, learners = self._rule(self._log_p, truth), [self.recipe.learners[i] for i in self.recipe.used]
        log_p = refitted(learners, list(halves(self.labels, self.copies, 2, self.seed)))
        return [self._tempered(blend(half)) for half in log_p.swapaxes(0, 1)]

    def _rule(self, log_p: np.ndarray, truth: Likelihoods) -> Blend:
        if self.recipe.prior is None:
            return Blend(np.ones(1), np.ones(1))
        return Stack(self.recipe.prior, self.recipe.power)(log_p, truth)

    @cached_property
    def _folds(self) -> list[np.ndarray]:
        dear = self.recipe.prior is None and bool(self.recipe.learners[0].prior.program.call.guide)
        return folds_of(self.copies.once(self.labels.codes), self.seed, dear)

    @cached_property
    def _log_p(self) -> np.ndarray:
        known = comparison_of(self.recipe, self.labels.codes, self.copies).held_out
        learners = tuple(self.recipe.learners[i] for i in self.recipe.used)
        return held_out(learners, self.labels, self._folds, self.copies) if known is None else known

    def _tempered(self, p: np.ndarray) -> np.ndarray:
        p = p ** (1 / self.recipe.temperature)
        return p / p.sum(1, keepdims=True)


def trial_of(fit: Fitted, encoded: Encoded, labels: Likelihoods, seed: int) -> Trial:
    labeled = labels.known
    rows = subsample(labeled, seed)
    encoded, thinned = [rows_at(x, rows) for x in encoded], max(np.sum(~labeled), 1) / max(np.sum(~labeled[rows]), 1)
    recipe = fit.recipe(encoded, labels[rows], np.zeros(0, int), float(thinned))
    return Trial(recipe, rows, labels[rows], copies_of(encoded[0].value, labels[rows]), seed)
