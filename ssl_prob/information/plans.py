"""From risks to numbers of rows: equivalent labels, and the numerical errors of both."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq

from ssl_prob.information.dense import Dense
from ssl_prob.information.diagonal import Diagonal
from ssl_prob.information.risk import Sample
from ssl_prob.information.wide import Wide

Engine = Dense | Wide | Diagonal


def standard_error(replicates: np.ndarray) -> float:
    """From jackknife replicates; 0 if there are none, as for an exact sum."""
    if len(replicates) < 2 or not np.isfinite(replicates).all():
        return 0.0
    return float(np.sqrt((len(replicates) - 1) * replicates.var()))


def risk_error(engine: Engine, sample: Sample) -> float:
    return float(np.hypot(standard_error(engine.replicates(sample)), engine.bias(sample)))


def equivalent_labels(engine: Engine, sample: Sample) -> float:
    """The n for which n labeled rows alone give the same risk."""
    n_labeled, n_unlabeled, weight, prior = sample
    risk, most = engine.risk(sample), n_labeled + n_unlabeled
    if risk == 0:  # no label is ever in doubt, so every row is as good as labeled
        return float(most)
    least = n_labeled if weight <= 1 else 0.0
    if not prior:
        return float(np.clip(engine.risk(Sample(1, 0)) / risk, least, most))
    return rows_for(lambda n: engine.risk(Sample(n, 0, 1.0, True)), risk, least, most, tolerance(engine))


def equivalent_labels_error(engine: Engine, sample: Sample) -> float:
    """The error of the difference between the two risks, over the slope of the risk in n."""
    alone = Sample(equivalent_labels(engine, sample), 0, 1.0, sample.prior)
    difference = engine.replicates(sample) - engine.replicates(alone) if np.isfinite(engine.risk(sample)) else []
    error = np.hypot(standard_error(np.asarray(difference)), engine.bias(sample))
    if not error:
        return 0.0
    step = 0.2 * alone.n_labeled + 1
    slope = (engine.risk(alone) - engine.risk(alone._replace(n_labeled=alone.n_labeled + step))) / step
    return float(min(error / slope, sample.n_unlabeled)) if slope > 0 else float(sample.n_unlabeled)


def rows_for(risk: Callable[[float], float], target: float, least: float, most: float, tol: float) -> float:
    """Solve risk(n) = target. The reciprocal of a risk is nearly linear in n."""
    if risk(most) >= target:
        return float(most)
    if risk(least) <= target:
        return float(least)
    return brentq(lambda n: target / max(risk(n), 1e-300) - 1, least, most, rtol=tol, xtol=tol)


def tolerance(engine: Engine) -> float:
    return 1e-8 if isinstance(engine, Dense) else 5e-3
