"""The arguments of `sp.value`, checked and cut down to the rows that it works on."""

from typing import Any, NamedTuple

import numpy as np

from ssl_prob.ensemble import AutoFit
from ssl_prob.ensemble.search import comparison_of
from ssl_prob.features.encoder import Matrix, row_mask
from ssl_prob.features.labels import check_pairing
from ssl_prob.inference.estimate import is_labeled
from ssl_prob.inference.fitted import Fit
from ssl_prob.runtime.precision import in_float64
from ssl_prob.validation.refits import Comparison, subsample


class ValueInput(NamedTuple):
    """A fit, with every labeled row and a sample that stands for the rest."""

    fit: Fit | AutoFit
    rows: np.ndarray  # their positions in X
    x: Matrix
    codes: np.ndarray
    random: np.ndarray  # a mask of the labels that were drawn at random
    n_l: int
    n_u: int  # in X
    seed: int
    comparison: Comparison | None  # None for a regression


@in_float64
def value_input(fit: Fit | AutoFit, X: Any, y: Any, random_rows: Any) -> ValueInput:
    if not isinstance(fit, Fit | AutoFit):
        remedy = " Pass the estimator's fit_." * hasattr(fit, "fit_")
        raise TypeError(f"fit must be what sp.fit returned, not {type(fit).__name__}.{remedy}")
    check_pairing(X, y)
    first, x = fit.members[0] if isinstance(fit, AutoFit) else fit, fit.encoder(X)
    if not x.shape[0]:
        raise ValueError("X has no rows. Pass the rows that the model was fitted on.")
    codes, seed = fit.codes(y, x.shape[0]), first.settings.seed
    labeled = is_labeled(first.program, codes)
    random = labeled & row_mask("random_rows", random_rows, len(codes))
    n_l, n_u, rows = int(labeled.sum()), int((~labeled).sum()), subsample(labeled, seed)
    x, codes, chosen = x[rows], codes[rows], np.flatnonzero((labeled & ~random)[rows])
    comparison = (
        None if fit.classes is None else comparison_of(fit, x, codes, chosen, max(n_u, 1) / max(len(rows) - n_l, 1))
    )
    return ValueInput(fit, rows, x, codes, random[rows], n_l, n_u, seed, comparison)
