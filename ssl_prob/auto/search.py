"""Fit the candidates and weigh them."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from ssl_prob import models
from ssl_prob.auto.fitted import AutoFit
from ssl_prob.evidence.blend import weigh
from ssl_prob.evidence.refits import Learner, folds_of, held_out


def fit_auto(X: Any, y: Any, *, classes: Any = None, missing_label: Any = None, seed: int = 0) -> AutoFit:
    from ssl_prob.verbs.fit import fit

    options = {"classes": classes, "missing_label": missing_label, "seed": seed, "tol": 1e-7}
    first = fit(models.logistic(), X, y, **options)
    pool = first._pool(X)
    members = first, fit(models.multinomial() if issparse(pool.x) else models.gaussian(), X, y, **options)
    codes = first._codes(y, len(pool))
    folds = folds_of(codes, seed)
    learners = tuple(Learner(m._prior_on(pool), m._pool(X), m._settings) for m in members)
    blend = weigh(held_out(learners, codes, folds), codes[np.concatenate(folds)])
    return AutoFit(("logistic", "EM"), members, *blend)
