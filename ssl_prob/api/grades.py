"""Programs that treat their classes as grades, which the alphabet must not put in order."""

import re

import numpy as np

from ssl_prob.features.cells import listed
from ssl_prob.features.matrix import Rows, count_rows, take_rows
from ssl_prob.inference.fitted import Fit
from ssl_prob.inference.grades import ROWS, has_grades
from ssl_prob.inference.protocol import Fitted
from ssl_prob.labels.reading import Targets, stated_order
from ssl_prob.runtime.precision import in_float64

_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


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
    if fit.program.call.built_in:
        return False
    n_rows = count_rows(X)
    rows = np.random.default_rng(0).choice(n_rows, min(n_rows, ROWS), replace=False)
    return has_grades(fit.program, fit.prior_on, fit.pool(take_rows(X, rows)))
