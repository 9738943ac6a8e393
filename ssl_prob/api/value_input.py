"""The arguments of `sp.value`, checked and cut down to the rows that it works on."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ssl_prob.api.missing import require_no_indicator_as_data
from ssl_prob.estimation.copies import copies_of
from ssl_prob.estimation.refits import Comparison, comparison_of, stand_ins
from ssl_prob.features.indexes import check_indexes
from ssl_prob.features.matrix import Matrix, Positions, Rows, count_rows, row_mask
from ssl_prob.inference.protocol import Encoded, Fitted, is_fitted
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.labels.reading import Targets, check_pairing
from ssl_prob.runtime.frequency import Frequency, cases
from ssl_prob.runtime.precision import in_float64
from ssl_prob.runtime.reuse import Reusable, reusable, rows_at


class ValueInput(NamedTuple):
    """A fit, with every labeled row and a sample that stands for the rest."""

    fit: Fitted
    rows: np.ndarray  # their positions in X
    x: Reusable[Matrix]
    labels: Likelihoods
    random: np.ndarray  # a mask of the labels that were drawn at random
    n_l: float  # sure labels
    n_u: float  # the other rows of X
    comparison: Comparison | None  # None for a regression
    frequency: Frequency  # what each of these rows still stands for
    assumed: bool  # nobody said which labels are random
    encoded: Encoded  # these rows under each of the fit's feature maps
    drawn: bool = False  # a loop drew the random labels, so no test can doubt that they are


@in_float64
def value_input(
    fit: Fitted, X: Rows, y: Targets, random_rows: Positions | None, sample_weight: ArrayLike | None = None
) -> ValueInput:
    if not is_fitted(fit):
        remedy = " Pass the estimator's fit_." if hasattr(fit, "fit_") else ""
        raise TypeError(f"fit must be what sp.fit returned, not {type(fit).__name__}.{remedy}")
    shared = reusable(X)
    X = shared.value
    check_pairing(X, y)
    check_indexes(X, random_rows=random_rows if getattr(random_rows, "dtype", None) == np.bool_ else None)
    drawn = row_mask("random_rows", random_rows, count_rows(X))
    given = fit.apply_weights(X, y, sample_weight)
    encoded = fit.encode(shared.replaced_by(given.X))
    n_rows = encoded[0].value.shape[0]
    if not n_rows:
        raise ValueError("X has no rows. Pass the rows that the model was fitted on.")
    labels = fit.labels(given.y, n_rows)
    labeled = labels.known
    random = labeled & drawn[given.in_x(np.arange(n_rows))]
    n_l = cases(given.frequency, labels.sure)
    n_u = cases(given.frequency, ~labels.sure)
    n_blank = cases(given.frequency, ~labeled)
    rows, frequency = stand_ins(labeled, given.frequency, fit.seed)
    encoded = [rows_at(x, rows) for x in encoded]
    labels = labels[rows]
    chosen = np.flatnonzero((labeled & ~random)[rows])
    comparison = None
    if fit.classes is not None:
        thinned = (n_blank or 1) / (cases(frequency, ~labels.known) or 1)
        recipe = fit.recipe(encoded, labels, chosen, thinned, frequency)
        for learner in recipe.learners:
            require_no_indicator_as_data(learner.pool, labels.known)
        comparison = comparison_of(recipe, labels.codes, copies_of(encoded[0].value, labels))
    assumed = random_rows is None
    return ValueInput(
        fit, given.in_x(rows), encoded[0], labels, random[rows], n_l, n_u, comparison, frequency, assumed, encoded
    )
