"""Fit "auto" to numbers."""

from collections.abc import Callable
from typing import Any

from ssl_prob.api.fit_options import Options
from ssl_prob.features.matrix import Rows
from ssl_prob.inference.fitted import Fit
from ssl_prob.inference.protocol import Regression
from ssl_prob.labels.reading import Targets
from ssl_prob.runtime.frequency import Frequency
from ssl_prob.runtime.reuse import Reusable

RECORDS: tuple[Any, ...] = ()


def fit_numbers(
    X: Reusable[Rows], y: Targets, frequency: Frequency, weighted_rows: int, options: Options, fit: Callable[..., Fit]
) -> Regression:
    """`fit` is `sp.fit`, for the user's own members."""
    raise ValueError('"auto" takes only classes. Write the regression as a program.')
