"""Programs that treat their classes as grades, which the alphabet must not put in order."""

import re

import numpy as np
from numpyro import distributions as dist
from scipy.special import log_softmax

from ssl_prob.features.cells import listed
from ssl_prob.features.encoder import Rows, count_rows, take_rows
from ssl_prob.inference.fitted import Fit
from ssl_prob.inference.protocol import Fitted
from ssl_prob.labels.reading import Targets, stated_order
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import centre, constrain, unconstrain
from ssl_prob.runtime.precision import in_float64

ROWS = 64
DRAWS = 24  # with three classes and one column, a draw puts unordered classes in order one time in three
SCALES = 10.0 ** -np.arange(7)  # of a draw; unscaled columns need a small one, or every probability is 0 or 1
LEAST_LOG_PROBABILITY = np.log(1e-6)  # below it, a difference of two cumulative probabilities is mostly rounding
LEAST_STEP = 1e-7

_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_GRADED = (dist.OrderedLogistic, dist.BinomialProbs, dist.BinomialLogits, dist.BetaBinomial)
_ORDERED = (type(dist.constraints.ordered_vector), type(dist.constraints.positive_ordered_vector))


@in_float64
def require_known_order(fit: Fitted, X: Rows, y: Targets) -> None:
    """Refuse a fit that took text labels for grades in alphabetical order. It is for fits made without `classes`."""
    if fit.classes is None or stated_order(y) is not None or not _order_is_a_guess(fit.classes.tolist()):
        return
    if any(_has_grades(part.fit, X) for part in fit.parts):
        raise ValueError(
            "This program treats its classes as grades, but the labels are text, and the alphabet would order them "
            f"{listed(fit.classes.tolist(), 12)}. Pass classes=[...] from the lowest grade to the highest, or give y "
            "as numbers or as an ordered pd.Categorical."
        )


def _order_is_a_guess(classes: list) -> bool:
    """Two classes fit equally well in either order, and "level 1" to "level 9" are sorted rightly."""
    if len(classes) < 3 or not isinstance(classes[0], str):
        return False
    numbers = [_NUMBER.findall(name) for name in classes]
    if len({_NUMBER.sub("", name) for name in classes}) > 1 or any(len(found) != 1 for found in numbers):
        return True
    return not np.all(np.diff([float(found[0]) for found in numbers]) > 0)


def _has_grades(fit: Fit, X: Rows) -> bool:
    program = fit.program
    if program.call.built_in:
        return False
    if program.response is not None and issubclass(program.response.distribution, _GRADED):
        return True
    n_rows = count_rows(X)
    pool = fit.pool(take_rows(X, np.random.default_rng(0).choice(n_rows, min(n_rows, ROWS), replace=False)))
    for shape, support in zip(program.parameters.values(), fit.prior_on(pool).supports, strict=True):
        if support in _ORDERED and program.n_classes - shape[-1] in (0, 1):
            return True
    return _has_monotone_likelihood_ratio(fit, pool)


def _has_monotone_likelihood_ratio(fit: Fit, pool: Pool) -> bool:
    """Whether, at any parameters, log p(y | one row) − log p(y | another) only rises or only falls with y.

    That holds for cumulative, adjacent and sequential models, and for a mean that is linear in y, however they are
    written. Classes that have parameters of their own break it at most draws.
    """
    prior = fit.prior_on(pool)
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
