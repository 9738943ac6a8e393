"""How much a generative regression should weigh its unlabeled rows, by the density of held-out responses."""

from collections.abc import Sequence

import numpy as np

from ssl_prob.estimation.copies import copies_of
from ssl_prob.estimation.refits import folds_of, stand_ins
from ssl_prob.inference.estimate import Settings
from ssl_prob.inference.learner import Folds, Learner
from ssl_prob.inference.regression import held_out_densities
from ssl_prob.labels.evidence import UNLABELED, Likelihoods
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import prior_of
from ssl_prob.runtime.frequency import cases, or_ones


def best_response_weight(pool: Pool, labels: Likelihoods, settings: Settings, weights: Sequence[float]) -> float:
    rows, frequency = stand_ins(labels.known, pool.frequency, settings.seed)
    sample = pool.take(rows).with_frequency(frequency)
    thinned = (cases(pool.frequency, ~labels.known) or 1) / (cases(frequency, ~labels.known[rows]) or 1)
    labels = labels[rows]
    copies = copies_of(sample.x, labels)
    folds = Folds(folds_of(copies.once(ranks_of(labels)), settings.seed), copies.representative)
    if len(folds.scored) < 2:
        return weights[0]
    learner = Learner(prior_of(pool.path.program, sample.x, frequency), sample, settings)
    log_p = np.array([held_out_densities(learner.weighted(thinned * weight), labels, folds) for weight in weights])
    return weights[int(np.argmax(log_p @ or_ones(frequency, len(rows))[np.concatenate(folds.scored)]))]


def ranks_of(labels: Likelihoods) -> np.ndarray:
    """Codes for `folds_of`, so that each fold gets its share of low and high responses."""
    return np.where(labels.known, np.argsort(np.argsort(labels.codes, kind="stable")), UNLABELED)
