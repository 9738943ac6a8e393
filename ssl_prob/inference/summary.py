"""A fit's estimates with their errors, intervals and covariances, as tables."""

import numpy as np
import pandas as pd
from scipy import stats

from ssl_prob.inference.sandwich import Sandwich
from ssl_prob.information.curvature import prior_precision
from ssl_prob.information.quantities import Quantities
from ssl_prob.information.scores import Point


def summary_of(point: Point, quantities: Quantities, sandwich: Sandwich, level: float) -> pd.DataFrame:
    """An error is widened for Student's 95% interval, so any other level takes that out again."""
    freedom = sandwich.freedom
    multiple = stats.t.ppf((1 + level) / 2, freedom) / stats.t.ppf(0.975, freedom) * stats.norm.ppf(0.975)
    margins = np.where(np.isinf(sandwich.errors), np.inf, multiple * sandwich.errors)
    low, high = quantities.intervals(point.u, _in_u(point, sandwich), np.array([margins, margins]))
    columns = {"estimate": quantities.at(point.u[None])[0], "error": sandwich.errors, "low": low, "high": high}
    return pd.DataFrame(columns, quantities.names)


def covariance_of(point: Point, quantities: Quantities, sandwich: Sandwich) -> pd.DataFrame:
    """The sandwich's correlations, between errors that are corrected for a small sample one by one."""
    jacobian = quantities.jacobian(point.u)
    plain = jacobian @ _in_u(point, sandwich) @ jacobian.T
    known = np.isfinite(sandwich.errors)
    factor = np.where(known, sandwich.errors, np.nan) / np.sqrt(np.maximum(plain.diagonal(), 1e-300))
    covariance = (plain + plain.T) / 2 * factor * factor[:, None]
    np.fill_diagonal(covariance, sandwich.errors**2)
    return pd.DataFrame(covariance, quantities.names, quantities.names)


def _in_u(point: Point, sandwich: Sandwich) -> np.ndarray:
    return sandwich.inverse @ (sandwich.variance + prior_precision(point)) @ sandwich.inverse
