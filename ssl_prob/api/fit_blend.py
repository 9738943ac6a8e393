"""Fit "auto" to classes."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ssl_prob.api.fit_options import Options, members_of
from ssl_prob.api.fit_program import binary_on, check_classes, labeled
from ssl_prob.api.grades import require_known_order
from ssl_prob.arguments import whole
from ssl_prob.ensemble.fitted import AutoFit
from ssl_prob.ensemble.names import are_refuted
from ssl_prob.ensemble.search import fit_auto
from ssl_prob.features.class_names import name_vectors
from ssl_prob.features.embedded import EmbeddedFeatures, embedding_for, learn_blended
from ssl_prob.features.matrix import Features, Matrix, Rows, take_rows
from ssl_prob.features.pretrained.model import FUNCTION, EncoderName, Pretrained, pretrained
from ssl_prob.inference.fitted import Fit, name_of
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.labels.reading import Targets, check_pairing
from ssl_prob.program.pool import Pool
from ssl_prob.program.signature import INDICATOR
from ssl_prob.program.trace import Model
from ssl_prob.runtime.frequency import Frequency
from ssl_prob.runtime.reuse import Reusable, applied, reusable


def fit_blend(
    X: Reusable[Rows], y: Targets, frequency: Frequency, options: Options, fit: Callable[..., Fit]
) -> AutoFit:
    """`fit` is `sp.fit`, for the user's own members."""
    check_pairing(X.value, y)
    features = learn_blended(X, options.encoder, frequency)
    matrix = applied(features, X)
    classes, labels = labeled(y, matrix.value.shape[0], options.classes, options.missing_label)
    names = _names_for(features, X.value, matrix.value, classes, labels, options.descriptions)
    check_classes(classes, labels, False if names is None else np.count_nonzero(names, axis=1) > 0)
    seed = whole("seed", options.seed)
    common = {"classes": classes, "missing_label": options.missing_label, "seed": seed}
    own = {
        name: partial(_member, fit, program, X, y, options.encoder, common)
        for name, program in members_of(options.members).items()
    }
    blend = fit_auto(features, matrix, classes, labels, options.missing_label, seed, own, frequency, names)
    if options.classes is None:
        require_known_order(blend, X.value, y)
    return blend


def starts_from_names(
    model: Model | str, X: Rows, encoder: EncoderName | None, classes: Any, descriptions: Mapping[Any, str]
) -> bool:
    """Whether a fit with no label would tell classes apart by their names. No row of X is embedded."""
    if not (isinstance(model, str) and model == "auto") or encoder is None or classes is None:
        return False
    rows = reusable(X).value
    embedding = embedding_for(rows, pretrained(encoder), ())
    names = name_vectors(embedding, rows, list(classes), descriptions)
    return names is not None and bool(names.any(1).sum() >= 2)


def _names_for(
    features: Features, X: Rows, x: Matrix, classes: np.ndarray, labels: Likelihoods, descriptions: Mapping[Any, str]
) -> np.ndarray | None:
    """The vectors of the classes' names, unless they cannot be read or the labels refute them."""
    if not isinstance(features, EmbeddedFeatures):
        return None
    # A user's function may be made for the texts of X alone, so it gets no name that is neither asked for nor needed.
    if features.embedding.model.runner == FUNCTION and not descriptions and labels.tally(len(classes)).all():
        return None
    names = name_vectors(features.embedding, X, classes.tolist(), descriptions)
    return None if names is None or are_refuted(names, features, x, labels) else names


def _member(
    fit: Callable[..., Fit],
    model: Model,
    X: Reusable[Rows],
    y: Targets,
    encoder: Pretrained | None,
    options: dict[str, Any],
    rows: np.ndarray,
    frequency: Frequency,
) -> tuple[Fit, Pool]:
    """The user's program sees X as it would on its own."""
    if not np.array_equal(rows, np.arange(len(y))):
        X, y = Reusable(take_rows(X.value, rows)), take_rows(y, rows)
    binary = binary_on(model, X, encoder)
    if binary and binary.regression:
        raise ValueError(f'{name_of(model)} is a regression, and "auto" blends classifiers. Leave it out of members.')
    if binary and INDICATOR in binary.latents:
        raise ValueError(
            f"{name_of(model)} has a site 'labeled', and \"auto\" takes labels as random. Fit it by itself."
        )
    member = fit(model, X, y, sample_weight=frequency, encoder=encoder, integrate=[], **options)
    if member.unmasked(X.value, y) is not y:
        raise ValueError(
            f'{name_of(model)} masks some labels, and the members of "auto" share theirs. Make those blanks in y.'
        )
    return member, member.pool(X).with_frequency(frequency)
