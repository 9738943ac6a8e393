"""Fit "auto" to numbers."""

from collections.abc import Callable
from typing import cast

import numpy as np

from ssl_prob.api.fit_options import Options, members_of
from ssl_prob.api.fit_program import binary_on
from ssl_prob.arguments import whole
from ssl_prob.ensemble.numbers.fitted import HeldOut, NumberFit, digest_of, seen_by
from ssl_prob.ensemble.numbers.members import members_for
from ssl_prob.ensemble.numbers.search import Problem, representatives
from ssl_prob.estimation.refits import sample_for_features, stand_ins
from ssl_prob.features.embedded import learn_blended
from ssl_prob.features.matrix import Rows
from ssl_prob.inference.fitted import Fit, name_of
from ssl_prob.inference.protocol import Regression
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.labels.reading import Targets, check_pairing, read_responses
from ssl_prob.program.signature import INDICATOR
from ssl_prob.program.trace import Model
from ssl_prob.runtime.frequency import Frequency, cases
from ssl_prob.runtime.reuse import Reusable, applied, rows_at


def fit_numbers(
    X: Reusable[Rows], y: Targets, frequency: Frequency, weighted_rows: int, options: Options, fit: Callable[..., Fit]
) -> Regression:
    """`fit` is `sp.fit`, for the user's own members."""
    if options.classes is not None:
        raise ValueError("numeric=True says that y holds numbers, which have no classes. Leave one of the two out.")
    check_pairing(X.value, y)
    seed = whole("seed", options.seed)
    features = learn_blended(X, options.encoder, frequency)
    matrix = applied(features, X)
    labels = Likelihoods(read_responses(y, matrix.value.shape[0], missing_label=options.missing_label))
    if labels.known.sum() < 2:
        have = "one sample" if labels.known.any() else "none"
        raise ValueError(f"It takes at least two labeled rows to fit numbers, and y has {have}. Label a few more.")
    own = {name: _member(fit, model, X, y, frequency, options) for name, model in members_of(options.members).items()}

    rows, left = stand_ins(labels.known, frequency, seed)
    x = rows_at(matrix, rows)
    members = sample_for_features(matrix, x, frequency, seed).result(members_for, features, seed)
    on_rows = [(member, [rows_at(member.encode(X)[0], rows)]) for member in own.values()]
    problem = Problem(members, seen_by(members, x), on_rows, representatives(x.value, labels.known[rows]), left, seed)
    blend, predicted = problem.calibrated(labels[rows])
    return NumberFit(
        names=(*(member.name for member in members), *own),
        n_labeled=cases(frequency, labels.known),
        n_unlabeled=cases(frequency, ~labels.known),
        features=features,
        built_in=members,
        own=tuple(own.values()),
        blend=blend,
        seed=seed,
        missing_label=options.missing_label,
        weighted_rows=weighted_rows,
        held_out=HeldOut(digest_of(x, labels[rows], problem.folds(labels[rows]), left), predicted),
    )


def _member(
    fit: Callable[..., Fit], model: Model, X: Reusable[Rows], y: Targets, frequency: Frequency, options: Options
) -> Regression:
    """The user's program sees X as it would on its own."""
    name = name_of(model)
    binary = binary_on(model, X, options.encoder)
    if not (binary and binary.regression):
        raise ValueError(f"{name} is a classifier, and these labels are numbers. Leave it out of members.")
    if INDICATOR in binary.latents:
        raise ValueError(f"{name} has a site 'labeled', and \"auto\" takes labels as random. Fit it by itself.")
    shared = {"encoder": options.encoder, "missing_label": options.missing_label, "seed": options.seed}
    member = cast(Regression, fit(model, X, y, sample_weight=frequency, integrate=[], **shared))
    if member.unmasked(X.value, y) is not y:
        raise ValueError(f'{name} masks some labels, and the members of "auto" share theirs. Make those blanks in y.')
    if member.parts[0].fit.program.censored:
        raise ValueError(f'The y of {name} is censored, and "auto" takes every label as exact. Fit it by itself.')
    if not np.isfinite(member.predicted(member.encode(X)).mean).all():
        raise ValueError(f'The y of {name} has no mean, and "auto" blends means. Fit it by itself.')
    return member
