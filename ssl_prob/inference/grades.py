"""Whether a program treats its classes as ordered grades."""

from collections.abc import Callable

import numpy as np
from numpyro import distributions as dist
from scipy.special import log_softmax

from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import Prior, centre, constrain, unconstrain
from ssl_prob.program.program import Program
from ssl_prob.runtime.blocks import thinned

ROWS = 64
DRAWS = 24  # with three classes and one column, a draw puts unordered classes in order one time in three
SCALES = 10.0 ** -np.arange(7)  # of a draw; unscaled columns need a small one, or every probability is 0 or 1
LEAST_LOG_PROBABILITY = np.log(1e-6)  # below it, a difference of two cumulative probabilities is mostly rounding
LEAST_STEP = 1e-7

_GRADED = (dist.OrderedLogistic, dist.BinomialProbs, dist.BinomialLogits, dist.BetaBinomial)
_ORDERED = (type(dist.constraints.ordered_vector), type(dist.constraints.positive_ordered_vector))


def has_grades(program: Program, prior_on: Callable[[Pool], Prior], pool: Pool) -> bool:
    if program.call.built_in:
        return False
    if program.response is not None and issubclass(program.response.distribution, _GRADED):
        return True
    prior = prior_on(pool)
    for shape, support in zip(program.parameters.values(), prior.supports, strict=True):
        if support in _ORDERED and program.n_classes - shape[-1] in (0, 1):
            return True
    return program.n_classes > 2 and _has_monotone_likelihood_ratio(
        prior, pool.take(thinned(np.arange(len(pool)), ROWS))
    )


def _has_monotone_likelihood_ratio(prior: Prior, pool: Pool) -> bool:
    """Whether, at any parameters, log p(y | one row) − log p(y | another) only rises or only falls with y.

    That holds for cumulative, adjacent and sequential models, and for a mean that is linear in y, however they are
    written. Classes that have parameters of their own break it at most draws.
    """
    middle = np.asarray(unconstrain(prior, centre(prior)))
    monotone = 0
    for direction in np.random.default_rng(0).normal(size=(DRAWS, prior.size)):
        for scale in SCALES:
            rises, falls = _steps(pool.class_logits(constrain(prior, middle + scale * direction)))
            if np.any((rises > 0) & (falls > 0)):
                return False
            if np.any(rises + falls > 1):
                monotone += 1
                break
    return monotone > DRAWS / 2


def _steps(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row and the next, how often their log ratio rises, and how often it falls, from class to class."""
    with np.errstate(invalid="ignore"):
        log_p = log_softmax(logits, axis=1)
    log_p = np.where(log_p > LEAST_LOG_PROBABILITY, log_p, np.nan)
    steps = np.diff(np.diff(log_p, axis=0), axis=1)
    return np.sum(steps > LEAST_STEP, axis=1), np.sum(steps < -LEAST_STEP, axis=1)
