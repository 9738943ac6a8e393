"""`sp.fit`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import optax
from numpy.typing import ArrayLike

from ssl_prob.api import missing
from ssl_prob.api.fit_options import Options, members_of, require_compatible, settings_for, warm_start
from ssl_prob.api.grades import require_known_order
from ssl_prob.arguments import whole
from ssl_prob.ensemble.fitted import AutoFit
from ssl_prob.ensemble.search import WEIGHTS, best_weight, fit_auto
from ssl_prob.ensemble.tags import fit_tags
from ssl_prob.errors import ProgramError, warn
from ssl_prob.features.embedded import learn_blended, learn_embedded
from ssl_prob.features.indexes import check_indexes
from ssl_prob.features.matrix import Features, Rows, count_rows, take_rows
from ssl_prob.features.named import learn_flat, learn_named, names_in
from ssl_prob.features.pretrained.model import EncoderName, Pretrained, pretrained
from ssl_prob.inference.effects.fitted import with_effects
from ssl_prob.inference.effects.sites import integrated_sites
from ssl_prob.inference.estimate import MAX_STEPS, TOL, Settings
from ssl_prob.inference.fitted import Fit, column_names, name_of
from ssl_prob.inference.fitting import fit_pool
from ssl_prob.inference.hierarchy import MisleadingMode, misleading_modes
from ssl_prob.inference.protocol import Fitted
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.labels.reading import Targets, check_pairing, read_likelihoods, read_responses
from ssl_prob.labels.tags import is_tags
from ssl_prob.labels.types import BINARY
from ssl_prob.labels.weights import apply_weights
from ssl_prob.program.checks.bind import bind
from ssl_prob.program.checks.faults import misuses
from ssl_prob.program.checks.verify import verify
from ssl_prob.program.densities.guide import with_guide
from ssl_prob.program.pool import Pool
from ssl_prob.program.program import Program
from ssl_prob.program.reading.read import as_binary, read, require_program, specialised
from ssl_prob.program.reading.structure import Structure
from ssl_prob.program.signature import INDICATOR, receivers_of
from ssl_prob.program.trace import Call, Model
from ssl_prob.runtime.frequency import Frequency
from ssl_prob.runtime.precision import in_float64
from ssl_prob.runtime.reuse import Reusable, applied, reusable

_TAKEN_BY_AUTO = ("sample_weight", "classes", "missing_label", "seed", "members", "encoder")


@in_float64
def fit(
    model: Model | str,
    X: Rows,
    y: Targets,
    *,
    sample_weight: ArrayLike | None = None,
    integrate: str | Sequence[str] | None = None,
    method: str = "auto",
    unlabeled_weight: float | str = 1.0,
    class_shares: Sequence[float] | Mapping[Any, float] | str | None = None,
    classes: Any = None,
    missing_label: Any = None,
    max_steps: int = MAX_STEPS,
    tol: float = TOL,
    seed: int = 0,
    restarts: int = 1,
    anneal: bool | Sequence[float] = False,
    hard: bool = False,
    optimizer: optax.GradientTransformation | None = None,
    batch_size: int | None = None,
    start: Any = None,
    guide: Model | None = None,
    encoder: EncoderName | None = None,
    members: Sequence[Model] | Mapping[str, Model] = (),
) -> Any:
    """Maximise log p(α) + Σ labeled log p(x, y | α) + λ Σ unlabeled log p(x | α).

    Args:
        model: a NumPyro program `model(x, y=None)`, or "auto", which takes only `sample_weight`, `members`,
            `encoder`, `classes`, `missing_label` and `seed`.
        X: an array, a sparse matrix, a data frame, a list of documents, or a dict of those. An argument of the
            program that has no default takes the column or entry of its name.
        y: one entry a row; None, NaN, `pd.NA`, "" and `missing_label` mean unlabeled, and `sp.OneOf` is a label
            that leaves several classes open. Or tags: a matrix of 0 and 1 with a column a tag and NaN where unknown,
            or a list of tags for each row.
        sample_weight: how many equal cases each row stands for. A whole number is as good as repeating the row.
        integrate: sites outside the plate over rows, such as random effects, to integrate out of the likelihood.
            Their scale is then estimated as in a mixed model, and a new group gets the average over their prior.
            By default, those whose joint mode with their scale would mislead; [] for none.
        method: "em", "map", or "auto": EM on the exponential path and MAP elsewhere.
        unlabeled_weight: λ, or "auto" to choose it on held-out labels.
        class_shares: hold the unlabeled rows' classes to these shares (a sequence in the order of the
            classes, or a mapping), or to those of the labeled rows ("labeled").
        classes: the classes in order, including any that has no label yet. It is needed for grades that are text,
            and for a class that looks like a mark for no label, such as -1 or "unknown".
        max_steps, tol: stop when the objective's relative change is below `tol`; 0 runs `max_steps`, or until no
            step can be taken.
        restarts: fit from this many starts and keep the highest objective.
        anneal: first soften the unlabeled rows' classes; True, or rising inverse temperatures below 1.
        hard: give each unlabeled row wholly to its best class, which is the label-and-retrain loop.
        optimizer, batch_size: MAP on minibatches with any optax optimiser; a step is one pass over the rows.
        start: an earlier fit or its `params`, to start from in place of the labeled rows.
        guide: an amortised guide `guide(x, y=None)` for each row's continuous latents. The fit then maximises the
            evidence lower bound, on minibatches. If the guide has a site y, that is the classifier.
        encoder: turns the texts or images in X into vectors: "english", "multilingual", "image", a name on the
            Hugging Face hub, a folder, or a function from a list of items to an array.
        members: your own programs for "auto" to weigh beside its own, as a list or by name.

    Example:
        >>> import ssl_prob as sp
        >>> X, y = [[0.0], [0.3], [0.6], [2.4], [4.7], [5.0]], ["a", None, None, None, None, "b"]
        >>> fit = sp.fit(sp.models.gaussian("tied"), X, y)
        >>> fit.predict([[1.0], [4.5]]).tolist()
        ['a', 'b']
    """
    shared = reusable(X)
    check_indexes(shared.value, y=y, sample_weight=sample_weight)
    options = Options(
        sample_weight=sample_weight,
        integrate=integrate,
        method=method,
        unlabeled_weight=unlabeled_weight,
        class_shares=class_shares,
        classes=classes,
        missing_label=missing_label,
        max_steps=max_steps,
        tol=tol,
        seed=seed,
        restarts=restarts,
        anneal=anneal,
        hard=hard,
        optimizer=optimizer,
        batch_size=batch_size,
        start=start,
        guide=guide,
        encoder=None if encoder is None else pretrained(encoder),
        members=members,
    )
    if not is_tags(y):
        return _fit(model, shared, y, options)

    def fit_tag(column: np.ndarray, start: Any) -> Fitted:
        return _fit(model, shared, column, options._replace(classes=BINARY, missing_label=None, start=start))

    return fit_tags(fit_tag, shared.value, y, classes, missing_label, start)


def _fit(model: Model | str, X: Reusable[Rows], y: Targets, options: Options) -> Fitted:
    """Fit to one label a row."""
    given = apply_weights(X.value, y, options.sample_weight)
    rows = X.replaced_by(given.X)
    weighted_rows = 0 if given.frequency is None and given.positions is None else count_rows(X.value)
    if isinstance(model, str) and model == "auto":
        blend = _fit_blend(rows, given.y, given.frequency, options)
        return replace(blend, members=tuple(replace(member, weighted_rows=weighted_rows) for member in blend.members))
    fitted = _fit_program(cast(Model, model), rows, given.y, given.frequency, options)
    return replace(fitted, weighted_rows=weighted_rows)


def _fit_blend(X: Reusable[Rows], y: Targets, frequency: Frequency, options: Options) -> AutoFit:
    _refuse_beside_auto(options)
    check_pairing(X.value, y)
    features = learn_blended(X, options.encoder, frequency)
    matrix = applied(features, X)
    classes, labels = _labeled(y, matrix.value.shape[0], options.classes, options.missing_label)
    _check_classes(classes, labels)
    seed = whole("seed", options.seed)
    common = {"classes": classes, "missing_label": options.missing_label, "seed": seed}
    own = {
        name: partial(_member, program, X, y, options.encoder, common)
        for name, program in members_of(options.members).items()
    }
    blend = fit_auto(features, matrix, classes, labels, options.missing_label, seed, own, frequency)
    if options.classes is None:
        require_known_order(blend, X.value, y)
    return blend


def _fit_program(model: Model, X: Reusable[Rows], y: Targets, frequency: Frequency, options: Options) -> Fit:
    if members_of(options.members):
        raise ValueError('members are programs for "auto" to blend. Pass model="auto", or leave members out.')
    model = with_guide(model, options.guide)
    features = features_for(model, X, frequency, options.encoder)
    check_pairing(X.value, y)
    x = applied(features, X).value
    program, classes, labels = _read_with_labels(
        specialised(model, features.levels), features, y, x.shape[0], options.classes, options.missing_label
    )
    pool = bind(program, x, training=True, names=column_names(features)).with_frequency(frequency)
    verify(pool)
    labels = missing.without_hidden_labels(pool, labels, classes, options.classes is not None)
    settings = settings_for(options, program, pool, classes)
    missing.check_before_fitting(X.value, pool, labels.known, settings, options.searches_weight)
    if options.searches_weight and program.generative:
        settings = replace(settings, unlabeled_weight=best_weight(pool, labels, settings), weights_tried=WEIGHTS)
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


def _member(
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
    model: Model, features: Features, y: Targets, n_rows: int, declared: Any, missing_label: Any
) -> tuple[Program, Any, Likelihoods]:
    """The program, the classes and the coded labels. Only the program knows whether y is a class at all."""
    binary = as_binary(model, len(features.names), features.layout, features.integer)

    def program_for(n_classes: int) -> Program:
        return read(model, len(features.names), max(n_classes, 2), features.integer, binary, features.layout)

    if binary and binary.regression:
        responses = read_responses(y, n_rows, missing_label=missing_label)
        if np.isnan(responses).all():
            raise ValueError("No row has a response, and a regression learns nothing from x alone.")
        return program_for(2), None, Likelihoods(responses)
    classes, labels = _labeled(y, n_rows, declared, missing_label)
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
    _check_classes(classes, labels, missing.never_labeled(program))
    return program, classes, labels


def _labeled(y: Targets, n_rows: int, declared: Any, missing_label: Any) -> tuple[np.ndarray, Likelihoods]:
    classes, labels = read_likelihoods(y, n_rows, classes=declared, missing_label=missing_label)
    if not len(classes):
        raise ValueError("No row is labeled. Label a few rows of each class, or name the classes with classes=[...].")
    return classes, labels


def _check_classes(classes: np.ndarray, labels: Likelihoods, never_labeled: np.ndarray | bool = False) -> None:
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


def _refuse_beside_auto(options: Options) -> None:
    for name, default in inspect.unwrap(fit).__kwdefaults__.items():
        given = getattr(options, name)
        chosen = given.item() if isinstance(given, np.generic) else given
        if name in _TAKEN_BY_AUTO or (name == "integrate" and not np.size(chosen)):
            continue
        allowed = (default, "auto") if name == "unlabeled_weight" else (default,)
        if not (isinstance(chosen, str | int | float | None) and chosen in allowed):
            raise ValueError(
                f'The model "auto" decides {name} for each of its members, so it cannot take {name}={chosen!r}. '
                "Leave it out, or name a program such as sp.models.gaussian()."
            )
