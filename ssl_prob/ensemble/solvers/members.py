"""Which solver a built-in member has. It follows from the program and the features, so a saved member finds it too."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ssl_prob import models
from ssl_prob.ensemble.solvers import families
from ssl_prob.ensemble.solvers.base import MemberSolver
from ssl_prob.ensemble.solvers.boosting import BoostedTrees, Boosting
from ssl_prob.ensemble.solvers.centres import Centres, ClassNames, NearestCentre
from ssl_prob.ensemble.solvers.forest import Bagging, Forest
from ssl_prob.ensemble.solvers.logistic import Logistic, SparseEffects, linear_logits
from ssl_prob.ensemble.solvers.mixture import Mixture, mixture_logits
from ssl_prob.features.effects import ColumnCurves, Relevance
from ssl_prob.features.matrix import Matrix
from ssl_prob.features.products import Damped
from ssl_prob.features.transforms import Transform
from ssl_prob.inference.estimate import Settings
from ssl_prob.models.linear import log_odds
from ssl_prob.program.trace import Params
from ssl_prob.runtime.frequency import Frequency, or_ones

ENOUGH, ENOUGH_A_CLASS = 1500, 60  # unlabeled rows for the refits of a Gaussian


def solver_for(
    model: Any, steps: Sequence[Transform], settings: Settings, z: Any, frequency: Frequency, n_classes: int
) -> MemberSolver:
    """`z` are the rows after the steps that no label has shaped."""
    counts = or_ones(frequency, z.shape[0])
    if names := [step for step in steps if isinstance(step, ClassNames)]:
        return NearestCentre(z, counts, names[0])
    if any(isinstance(step, Damped) for step in steps):
        return Boosting(z, counts, n_classes, settings.seed)
    if isinstance(model, log_odds):
        return Bagging(z, counts, n_classes, settings.seed)
    if isinstance(model, models.logistic):
        assert model.prior_scale is not None
        if curves := [step for step in steps if isinstance(step, ColumnCurves)]:
            return SparseEffects(z, counts, n_classes, model.prior_scale, curves[0])
        return Logistic(z, counts, n_classes, model.prior_scale, balanced=settings.class_shares is not None)
    if isinstance(model, models.multinomial):
        return Mixture(z, counts, n_classes, _family(model), settings, len(counts))
    centre = counts @ z / counts.sum()
    variance = np.where(np.ptp(z, axis=0) > 0, counts @ np.square(z - centre) / counts.sum(), 1.0)
    enough = max(ENOUGH, ENOUGH_A_CLASS * n_classes)
    return Mixture(z, counts, n_classes, _family(model, centre, variance), settings, enough)


def logits_of(model: Any, params: Params, z: Matrix) -> np.ndarray:
    """As `Fit.logits`, up to a term for each row."""
    if isinstance(model, log_odds):
        return np.asarray(z)
    if isinstance(model, models.logistic):
        return linear_logits(params, z)
    return mixture_logits(_family(model, np.zeros(z.shape[1]), np.ones(z.shape[1])), params, z)


def without_labels(steps: tuple[Transform, ...]) -> tuple[Transform, ...]:
    return tuple(step for step in steps if not isinstance(step, BoostedTrees | Centres | Forest | Relevance))


def _family(model: Any, *columns: np.ndarray) -> Callable[[Any, np.ndarray], families.ClassDensity]:
    if isinstance(model, models.multinomial):
        return partial(families.Multinomial, model.smoothing)
    kinds: dict[str, Any] = {"tied": families.Tied, "full": families.Full}
    return partial(kinds[model.covariance] if isinstance(model, models.gaussian) else families.Isotropic, *columns)
