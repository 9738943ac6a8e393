"""A program on its rows, to be fitted again with some labels hidden."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

import jax
import numpy as np
from scipy.special import log_softmax, logsumexp

from ssl_prob.inference.effects.average import predictions
from ssl_prob.inference.effects.groups import effects_of
from ssl_prob.inference.estimate import Settings, estimate, weighted
from ssl_prob.inference.solvers.lbfgs import SMALL, Metric, measure
from ssl_prob.inference.solvers.map import coordinates
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import Prior
from ssl_prob.program.trace import Params

TOL = 1e-6  # a refit is only asked for its predictions


class Folds(NamedTuple):
    scored: list[np.ndarray]  # the rows of each
    representative: np.ndarray  # for each row, the one that is scored in place of it and its copies

    def labelings(self, labels: Likelihoods) -> list[Likelihoods]:
        return [labels.without(np.isin(self.representative, rows)) for rows in self.scored]


class Refitter(Protocol):
    """Its work comes as jobs that may run side by side. Their results, joined, are log p(y | x)."""

    @property
    def prior(self) -> Prior: ...

    @property
    def pool(self) -> Pool: ...

    def refit_jobs(self, labelings: list[Likelihoods]) -> list[Callable[[], np.ndarray]]:
        """(labelings, rows, classes)."""

    def held_out_jobs(self, labels: Likelihoods, folds: Folds) -> list[Callable[[], np.ndarray]]:
        """(the folds' rows, classes), each from a fit without its fold's labels."""


class Learner(NamedTuple):
    """A hidden row stays in the pool, so no shape changes and nothing recompiles."""

    prior: Prior
    pool: Pool
    settings: Settings
    ignored: np.ndarray = np.zeros(0, int)  # rows whose labels it never sees
    fitted: Params | None = None  # to all labels
    metric: Metric | None = None

    def estimate(self, labels: Likelihoods) -> Params:
        """It starts afresh: a warm start recalls hidden labels."""
        loose = min(TOL, 0.01 / max(self.prior.size, 1))  # the prior's constant swells a wide model's objective
        settings = replace(self.settings, tol=self.settings.tol and max(self.settings.tol, loose))
        return estimate(self.prior, self.pool, labels, settings, metric=self.metric).params

    def with_metric(self, labels: Likelihoods) -> "Learner":
        """Refits end near the fit, so its curvature serves them all. Measuring their own would be most of their work.

        Latents that can swap or rotate may end anywhere.
        """
        program, settings = self.prior.program, self.settings
        plain = program.n_states == program.n_classes and not (program.inner or program.hidden or program.trees.seeded)
        by_lbfgs = settings.method == "map" and settings.optimizer is None and not settings.integrate
        if not (self.fitted and plain and by_lbfgs and self.prior.size <= SMALL) or self.pool.path.name == "linear":
            return self
        objective = weighted(self.prior, self.pool, labels.without(self.ignored), settings)
        u, scale = jax.device_get(coordinates(self.prior, self.fitted))
        return self._replace(metric=measure(objective, u, scale, True, objective.rounding))

    def refit(self, labels: Likelihoods) -> np.ndarray:
        """log p(y | x) on every row, after a fit to `labels`."""
        labels = labels.without(self.ignored)
        logits = self._logits(self.estimate(labels), labels)
        # A refit that failed on a row has no opinion about it.
        logits = np.where(np.isfinite(logits.max(1, keepdims=True)), logits, 0.0)
        return np.maximum(log_softmax(logits, axis=1), -1e12)

    def refit_jobs(self, labelings: list[Likelihoods]) -> list[Callable[[], np.ndarray]]:
        learner = self.with_metric(labelings[0])
        return [partial(lambda labels: learner.refit(labels)[None], labels) for labels in labelings]

    def held_out_jobs(self, labels: Likelihoods, folds: Folds) -> list[Callable[[], np.ndarray]]:
        pairs = zip(folds.labelings(labels), folds.scored, strict=True)
        learner = self.with_metric(labels)
        return [partial(lambda labels, rows: learner.refit(labels)[rows], *pair) for pair in pairs]

    def _logits(self, params: Params, labels: Likelihoods) -> np.ndarray:
        """A group whose rows were all hidden is new to the refit."""
        if not self.settings.integrate:
            return self.pool.class_logits(params)
        effects = effects_of(self.settings.integrate, weighted(self.prior, self.pool, labels, self.settings), params)
        table = predictions(effects, self.prior, self.pool, params)
        return logsumexp(table.reshape(len(table), self.prior.program.n_classes, -1), axis=2)

    def weighted(self, unlabeled_weight: float) -> "Learner":
        return self._replace(settings=replace(self.settings, unlabeled_weight=unlabeled_weight))
