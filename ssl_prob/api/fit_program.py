"""Fit one program: its features, its labels, its checks and its estimate."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ssl_prob.api import missing
from ssl_prob.api.fit_options import Options, members_of, require_compatible, settings_for, warm_start
from ssl_prob.api.grades import require_known_order
from ssl_prob.ensemble.search import WEIGHTS, best_weight
from ssl_prob.errors import ProgramError, warn
from ssl_prob.estimation.response_weight import best_response_weight
from ssl_prob.features.embedded import learn_embedded
from ssl_prob.features.matrix import Features, Rows
from ssl_prob.features.named import learn_flat, learn_named, names_in
from ssl_prob.features.pretrained.model import Pretrained
from ssl_prob.inference.effects.fitted import with_effects
from ssl_prob.inference.effects.sites import integrated_sites
from ssl_prob.inference.estimate import Settings
from ssl_prob.inference.fitted import Fit, column_names
from ssl_prob.inference.fitting import fit_pool
from ssl_prob.inference.hierarchy import MisleadingMode, misleading_modes
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.labels.reading import Targets, check_pairing, read_likelihoods, read_responses
from ssl_prob.program.checks.bind import bind
from ssl_prob.program.checks.faults import misuses
from ssl_prob.program.checks.responses import require_possible_responses
from ssl_prob.program.checks.verify import verify
from ssl_prob.program.densities.guide import with_guide
from ssl_prob.program.pool import Pool
from ssl_prob.program.program import Program
from ssl_prob.program.reading.read import as_binary, read, require_program, specialised
from ssl_prob.program.reading.structure import Structure
from ssl_prob.program.signature import receivers_of
from ssl_prob.program.trace import Call, Model
from ssl_prob.runtime.frequency import Frequency
from ssl_prob.runtime.precision import in_float64
from ssl_prob.runtime.reuse import Reusable, applied, reusable


def fit_program(model: Model, X: Reusable[Rows], y: Targets, frequency: Frequency, options: Options) -> Fit:
    if members_of(options.members):
        raise ValueError('members are programs for "auto" to blend. Pass model="auto", or leave members out.')
    model = with_guide(model, options.guide)
    features = features_for(model, X, frequency, options.encoder)
    check_pairing(X.value, y)
    x = applied(features, X).value
    program, classes, labels = _read_with_labels(specialised(model, features.levels), features, y, x.shape[0], options)
    pool = bind(program, x, training=True, names=column_names(features)).with_frequency(frequency)
    verify(pool)
    labels = missing.without_hidden_labels(pool, labels, classes, options.classes is not None)
    if program.regression:
        require_possible_responses(pool, labels.codes)
    settings = settings_for(options, program, pool, classes)
    missing.check_before_fitting(X.value, pool, labels.known, settings, options.searches_weight)
    if options.searches_weight and program.generative:
        search = partial(best_response_weight, weights=WEIGHTS) if program.regression else best_weight
        settings = replace(settings, unlabeled_weight=search(pool, labels, settings), weights_tried=WEIGHTS)
    warm = warm_start(options.start, program)
    fit_with = partial(
        fit_pool, pool, labels, features=features, classes=classes, missing_label=options.missing_label, warm=warm
    )
    fitted = _fit_hierarchy(fit_with, settings, pool, labels, automatic=options.integrate is None)
    if options.classes is None:
        require_known_order(fitted, X.value, y)
    missing.require_possible_labels(fitted, pool, labels)
    fitted = with_effects(fitted, pool, labels)
    if not (program.x_reads_label or program.y_reads_row):
        warn("Nothing links site 'y' to x, so every row gets the same prediction. Make one depend on the other.")
    if misuse := next(misuses(program, fitted.leaves, x), None):
        raise ProgramError(misuse)
    return fitted


def features_for(model: Any, X: Rows, frequency: Frequency = None, encoder: Pretrained | None = None) -> Features:
    """A model may ask for categories as indicator columns, and for its gaps to be filled."""
    return reusable(X).result(_learn_features, model, frequency, encoder, keep=4)


def _learn_features(X: Rows, model: Any, frequency: Frequency, encoder: Pretrained | None) -> Features:
    require_program(model)
    if encoder is not None:
        named = () if Call(model, 2).built_in else receivers_of(model, names_in(X)).named
        return learn_embedded(X, encoder, lambda rows: features_for(model, rows, frequency), named)
    one_hot, fill = getattr(model, "one_hot", False), getattr(model, "fill_gaps", False)
    if Call(model, 2).built_in:
        return learn_flat(X, one_hot=one_hot, fill=fill, frequency=frequency)
    X = missing.without_indicator(model, X)
    to = receivers_of(model, names_in(X))
    if to.passed_over:
        raise ProgramError(
            f"The argument {to.passed_over[0]!r} has a default, so it would not get the data of that name in X. "
            "Remove the default. If that data is not meant for it, rename or drop the data."
        )
    return learn_named(X, to.named, to.rows is not None, one_hot, fill, frequency)


def binary_on(model: Model, X: Rows, encoder: Pretrained | None = None) -> Structure | None:
    features = features_for(model, X, None, encoder)
    return as_binary(model, len(features.names), features.layout, features.integer)


def program_on(model: Model, X: Rows, n_classes: int) -> Pool:
    """The program on these rows, checked, with nothing fitted."""
    features = features_for(model, X)
    model = specialised(model, features.levels)
    program = read(model, len(features.names), n_classes, features.integer, layout=features.layout)
    pool = bind(program, applied(features, X).value, training=True, names=column_names(features))
    verify(pool)
    return pool


@in_float64
def takes_partial_labels(model: Model | str, X: Rows, n_classes: int, encoder: Pretrained | None) -> bool:
    if isinstance(model, str):
        return True
    features = features_for(model, X, None, encoder)
    model = specialised(model, features.levels)
    return not read(model, len(features.names), n_classes, features.integer, layout=features.layout).scales_labels


def _read_with_labels(
    model: Model, features: Features, y: Targets, n_rows: int, options: Options
) -> tuple[Program, Any, Likelihoods]:
    """The program, the classes and the coded labels. Only the program knows whether y is a class at all."""
    binary = as_binary(model, len(features.names), features.layout, features.integer)
    declared = options.classes
    missing_label = options.missing_label

    def program_for(n_classes: int) -> Program:
        return read(model, len(features.names), max(n_classes, 2), features.integer, binary, features.layout)

    if binary and binary.regression:
        if options.class_shares is not None or options.hard or np.any(options.anneal):
            raise ValueError(
                "class_shares, hard and anneal act on classes, and this program's y is a number. Leave them out."
            )
        responses = read_responses(y, n_rows, missing_label=missing_label)
        if np.isnan(responses).all():
            raise ValueError("No row has a response, and a regression needs some. Give y its number in a few rows.")
        return program_for(2), None, Likelihoods(responses)
    if options.numeric:
        program_for(2)  # a program that cannot be read has a fault of its own
        raise ValueError(
            "numeric=True says that y holds numbers, but the program's site 'y' has a fixed set of values, so it is a "
            "class. Leave numeric out, or give 'y' a distribution such as Normal or Poisson."
        )
    try:
        classes, labels = labeled(y, n_rows, declared, missing_label)
    except ValueError:
        if binary is None:  # it may be a regression that cannot be read, and then the labels are not at fault
            program_for(2)
        raise
    program = program_for(len(classes))
    states = np.arange(program.n_classes)
    if declared is None and len(classes) < len(states) and classes.dtype.kind in "biuf" and set(classes) < set(states):
        classes, labels = read_likelihoods(y, n_rows, classes=states.astype(classes.dtype), missing_label=missing_label)
    if program.indicator and (len(classes), len(states)) == (1, 2):
        both = missing.both_classes(program, classes.item())
        classes, labels = read_likelihoods(y, n_rows, classes=both, missing_label=missing_label)
    if len(classes) not in (1, len(states)):
        raise ValueError(
            f"Site 'y' has {len(states)} values, but the labels have {len(classes)} classes: {classes.tolist()[:12]}. "
            "Give the program a keyword n_classes and size 'y' by it, or name every class with classes=[...]."
        )
    check_classes(classes, labels, missing.never_labeled(program))
    return program, classes, labels


def labeled(y: Targets, n_rows: int, declared: Any, missing_label: Any) -> tuple[np.ndarray, Likelihoods]:
    classes, labels = read_likelihoods(y, n_rows, classes=declared, missing_label=missing_label)
    if not len(classes):
        raise ValueError("No row is labeled. Label a few rows of each class, or name the classes with classes=[...].")
    return classes, labels


def check_classes(classes: np.ndarray, labels: Likelihoods, never_labeled: np.ndarray | bool = False) -> None:
    if len(classes) == 1:
        raise ValueError(
            f"Every label is {classes.tolist()[0]!r}: one class is too few. Label another, or pass classes=[...]."
        )
    if absent := classes[labels.tally(len(classes)) + never_labeled == 0].tolist():
        warn(f"No row is labeled {', '.join(map(repr, absent))}, so what is predicted there is a guess. Label one.")
    if pair := classes[labels.confounded(len(classes))].tolist():
        warn(
            f"No label tells {pair[0]!r} from {pair[1]!r}, as they only ever stand together in a OneOf. So which is "
            "predicted is a guess. Label a row of each."
        )


def _fit_hierarchy(
    fit_with: Callable[[Settings], Fit], settings: Settings, pool: Pool, labels: Likelihoods, automatic: bool
) -> Fit:
    """Fit, and if `automatic`, fit again with any effects integrated out whose joint mode misleads.

    Otherwise the user has said which to integrate, and gets a warning about the others.
    """
    fitted = fit_with(settings)
    modes = _misleading_modes(fitted, pool, labels)
    while automatic and modes:
        try:
            sites = integrated_sites([*settings.integrate, *(mode.site for mode in modes)], fitted.program)
            settings = replace(settings, method="map", integrate=sites)
            require_compatible(settings, fitted.program)
            fitted = fit_with(settings)
        except ValueError as error:
            raise ProgramError(
                f"{modes[0].finding} Integrating the effects out would mend that, but failed: {error} Or give the "
                "scale a fixed value, or pass integrate=[] to get the joint mode all the same."
            ) from error
        modes = _misleading_modes(fitted, pool, labels)
    for site, finding in modes:
        warn(f'{finding} Pass integrate=["{site}"], or read the scale from fit.to_arviz(X, y, method="nuts").')
    return fitted


def _misleading_modes(fit: Fit, pool: Pool, labels: Likelihoods) -> list[MisleadingMode]:
    return list(misleading_modes(fit.prior_on(pool), pool, labels, fit.settings, fit.leaves, fit.converged))
