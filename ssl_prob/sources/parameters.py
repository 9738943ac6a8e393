"""Standard errors of a program that learned from guesses, whose error rates are themselves estimates."""

from dataclasses import replace
from functools import partial

import numpy as np

from ssl_prob.inference.estimate import estimate
from ssl_prob.inference.fitted import Fit
from ssl_prob.inference.sandwich import Sandwich, sandwich_of
from ssl_prob.information.quantities import Quantities, quantities_of
from ssl_prob.information.scores import Point, point_at
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import unconstrain
from ssl_prob.runtime.threads import together
from ssl_prob.sources.bases import with_guesses
from ssl_prob.sources.label_model import LabelModel
from ssl_prob.sources.learner import Teacher

RESAMPLES = 32


def resampled_models(teacher: Teacher, labels: Likelihoods, seed: int) -> list[LabelModel]:
    """Label models from the Bayesian bootstrap of the rows (Rubin, 1981)."""
    draws = np.random.default_rng(seed).gamma(teacher.weights, size=(RESAMPLES, len(labels))) + 1e-12

    def learned(weights: np.ndarray) -> LabelModel:
        return teacher.taught(labels, weights).model

    return together((partial(learned, weights) for weights in draws), "Resampling the guesses")


def widened_sandwich(
    fit: Fit, pool: Pool, labels: Likelihoods, codes: np.ndarray, model: LabelModel, resampled: list[LabelModel]
) -> tuple[Point, Quantities, Sandwich]:
    """The sandwich at known error rates, plus how far the estimate moves between the `resampled` ones."""
    prior = fit.prior_on(pool)
    point = point_at(prior, pool.path, fit.leaves)
    quantities = quantities_of(prior, pool.x, pool.frequency)
    known = sandwich_of(quantities, pool, with_guesses(labels, model.log_likelihood(codes)), fit.leaves, fit.settings)
    settings = replace(fit.settings, restarts=1, anneal=())

    def moved(other: LabelModel) -> np.ndarray:
        found = estimate(prior, pool, with_guesses(labels, other.log_likelihood(codes)), settings, fit.leaves)
        return np.asarray(unconstrain(prior, found.params)) - point.u

    moves = np.array([moved(other) for other in resampled]) / np.sqrt(len(resampled))
    added = np.square(np.nan_to_num(moves @ quantities.jacobian(point.u).T)).sum(0)
    pulls = np.nan_to_num(moves) @ np.linalg.pinv(known.inverse, hermitian=True)
    whole = known._replace(errors=np.sqrt(known.errors**2 + added), variance=known.variance + pulls.T @ pulls)
    return point, quantities, whole
