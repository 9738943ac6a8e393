"""Fit a model beside columns of guesses."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ssl_prob import models
from ssl_prob.api.fit_options import Options
from ssl_prob.api.fit_program import binary_on, features_for
from ssl_prob.api.grades import require_known_order
from ssl_prob.arguments import whole
from ssl_prob.ensemble.tags import for_each
from ssl_prob.errors import ProgramError, ignoring_warning, note, warn
from ssl_prob.estimation import accuracy
from ssl_prob.estimation.checks import LEVEL, looks_drawn
from ssl_prob.estimation.refits import stand_ins
from ssl_prob.features.cells import listed
from ssl_prob.features.indexes import check_indexes
from ssl_prob.features.matrix import Rows, count_rows, is_dict
from ssl_prob.inference.fitted import Fit
from ssl_prob.inference.protocol import Fitted
from ssl_prob.labels.evidence import Name
from ssl_prob.labels.reading import Targets, check_pairing, is_known, read_likelihoods, stated_order
from ssl_prob.labels.tags import is_tags, read_tags, refuse_placeholder_tags
from ssl_prob.labels.weights import apply_weights
from ssl_prob.program.checks.masks import masks_labels
from ssl_prob.program.signature import INDICATOR
from ssl_prob.program.trace import Model
from ssl_prob.runtime.frequency import cases, or_ones
from ssl_prob.runtime.reuse import Reusable, applied, rows_at
from ssl_prob.sources.accuracy import source_table
from ssl_prob.sources.bases import with_guesses
from ssl_prob.sources.fitted import (
    GuessFit,
    GuessTagsFit,
    as_targets,
    digest_of,
    guesses_in,
    has_others,
    learner_of,
    others_of,
    teacher_of,
    warn_of_unmatched,
)
from ssl_prob.sources.label_model import LabelModel
from ssl_prob.sources.learner import GuessLearner
from ssl_prob.sources.pooling import WITHOUT_GUESSES
from ssl_prob.sources.reading import GuessColumns, classes_named, lists_tags, tags_named

MOST_CLASSES = 1000  # that are taken from the guesses
ENOUGH_LABELS = 3  # of every class
ENOUGH_IN_ALL = 20
_NO_NUMBERS = "guesses name classes or tags. A guess of a number is simply a column of X, so leave guesses out."

FitBase = Callable[[Model | str, Reusable[Rows], Targets, Options], Fitted]


def guess_columns(guesses: Any, X: Rows) -> GuessColumns | None:
    """The argument `guesses`, checked. None if it names no column."""
    if guesses is None:
        return None
    if not isinstance(guesses, GuessColumns):
        names = list(guesses) if np.iterable(guesses) and not isinstance(guesses, str) else [guesses]
        guesses = GuessColumns(tuple(map(str, names)))
    if not guesses.names:
        return None
    if not (is_dict(X) or hasattr(X, "columns")):
        raise ValueError(
            'guesses names columns of X, so X must be a frame or a dict, such as {"x": X, "llm": answers} with '
            'guesses=["llm"].'
        )
    found = guesses.columns(X)
    if absent := [name for name in guesses.names if name not in found]:
        raise ValueError(
            f"guesses must name columns of X, which has no {listed(absent, 3)}. Its columns are "
            f"{listed(map(str, X if is_dict(X) else X.columns), 20)}."
        )
    if len(found) < len(guesses.names):
        raise ValueError(f"guesses must name each column once, but it is {listed(guesses.names, 20)}.")
    if short := [name for name, cells in found.items() if len(cells) != count_rows(X)]:
        raise ValueError(f"X has {count_rows(X)} rows, but {short[0]!r} has {len(found[short[0]])}. Give one a row.")
    return guesses


def fit_guesses(
    model: Model | str, X: Reusable[Rows], y: Targets, options: Options, columns: GuessColumns, fit_base: FitBase
) -> GuessFit | GuessTagsFit:
    """`fit_base` fits one label a row, without guesses."""
    if options.numeric:
        raise ValueError(f"With numeric=True the labels are numbers, but {_NO_NUMBERS}")
    n_rows = count_rows(X.value)
    if not n_rows:
        raise ValueError("X has no rows.")
    if not isinstance(model, str):
        _require_classifier(model, X, columns, options)
    tagged = is_tags(y)
    if not tagged and columns.tag is None and not is_known(y, n_rows).any():
        tagged = lists_tags(columns.columns(X.value))
    if not tagged:
        return _fit(model, X, y, options, columns, fit_base)
    names, matrix = _tags(X.value, y, options, columns)
    starts = getattr(options.start, "by_tag", None) or dict.fromkeys(names, options.start)

    def fit_tag(tag: Name, column: np.ndarray) -> GuessFit:
        own = options.of_tag(tag, starts.get(tag))
        return _fit(model, X, column, own, replace(columns, tag=tag, tags=tuple(names)), fit_base)

    fits = for_each(dict(zip(names, matrix.T, strict=True)), fit_tag)
    mark = options.missing_label if isinstance(options.missing_label, str | int | float | np.generic) else None
    return GuessTagsFit(np.array(names), tuple(fits.values()), mark)


def _fit(
    model: Model | str, X: Reusable[Rows], y: Targets, options: Options, columns: GuessColumns, fit_base: FitBase
) -> GuessFit:
    check_pairing(X.value, y)
    given = apply_weights(X.value, y, options.sample_weight)
    kept = X.replaced_by(given.X)
    classes = _classes(given.X, given.y, options, columns)
    _, labels = read_likelihoods(y, count_rows(X.value), classes=classes, missing_label=options.missing_label)
    guesses = guesses_in(kept, columns, classes)
    _require_matches(guesses.codes, guesses.unmatched, columns, classes)
    warn_of_unmatched(guesses.unmatched, columns)
    if not (labels.known.any() or (guesses.codes >= 0).any()):
        warn("No row has a label or a guess, so there is nothing to learn from. Label a few rows of each class.")
    has_x = has_others(X.value, columns)
    blended = has_x and isinstance(model, str)
    seed = whole("seed", options.seed)

    def fitted(model: Model | str, y: Targets, options: Options) -> Fitted:
        with ignoring_warning("No row is labeled"), ignoring_warning("No label tells"):
            return fit_base(model, others_of(X, columns, has_x), y, options._replace(classes=classes))

    # Everything is learned from the same sample of the rows as the blend, whose features it shares.
    own = labels[given.in_x(np.arange(len(guesses.codes)))]
    rows, frequency = stand_ins(own.known, given.frequency, seed)
    sample = own[rows]
    codes = Reusable(guesses.codes[rows])
    others = others_of(kept, columns, has_x)
    if blended or not has_x:
        base = fitted(model, y, options) if has_x else fitted(*_stand_in(model, y, options))
        features = base.features
    else:
        features = features_for(model, others, given.frequency, options.encoder)
    x = rows_at(applied(features, others), rows)
    teacher = teacher_of([x, codes], features if has_x else None, classes, frequency, seed, blended)
    taught = teacher.taught(sample)
    label_model = taught.model
    if has_x and not blended:
        guessed = label_model.log_likelihood(guesses_in(X, columns, classes).codes)
        base = fitted(model, as_targets(with_guesses(labels, guessed), classes), options)
        _require_no_mask(base)
    if options.classes is None:
        require_known_order(base, others.value, y)

    encoded = [*(rows_at(matrix, rows) for matrix in base.encode(others)), codes]
    thinned = (cases(given.frequency, ~own.known) or 1) / (cases(frequency, ~sample.known) or 1)
    recipe = base.recipe(encoded[:-1], sample, rows[:0], thinned, frequency)
    learner = learner_of(base, recipe, teacher, encoded, sample, thinned)
    picked = _plainly_picked(learner, label_model, np.unique(rows, return_index=True)[1])
    answered = np.average(guesses.codes >= 0, axis=0, weights=or_ones(given.frequency, len(own)))
    figures, checked = _measured(learner, label_model, columns, answered, picked)
    fit = GuessFit(
        base=base,
        n_labeled=cases(given.frequency, own.sure),
        n_partial=cases(given.frequency, own.partial),
        n_unlabeled=cases(given.frequency, ~own.known),
        columns=columns,
        label_model=label_model,
        student=teacher.student(taught) if blended else None,
        pooling=learner.pooling(learner.belief),
        unguessed=learner.pooling(WITHOUT_GUESSES) if blended else None,
        has_x=has_x,
        figures=figures,
        checked=checked,
        picked=picked,
        unmatched=guesses.unmatched,
        held_out=(digest_of(encoded, sample, frequency), learner.held_out),
    )
    if not picked:
        return fit
    tallied = label_model.tallied(codes.value, fit.probabilities(encoded), sample.sure_codes)
    return replace(fit, tallied=tallied, figures=_measured(learner, tallied, columns, answered, picked)[0])


def _stand_in(model: Model | str, y: Targets, options: Options) -> tuple[Model | str, Targets, Options]:
    """With no x, the verbs still need a program to ask about. It has only the classes' shares to learn."""
    if model != "auto":
        return model, y, options  # to be refused as any unknown model is
    if options.encoder is not None or options.members:
        raise ValueError("X holds nothing but guesses, so there is nothing for an encoder or for members to read.")
    return models.logistic(), y, options._replace(unlabeled_weight=1.0)


def _require_classifier(model: Model, X: Reusable[Rows], columns: GuessColumns, options: Options) -> None:
    if not has_others(X.value, columns):
        raise ValueError('X holds nothing but guesses, which a program does not see as x. Use the model "auto".')
    binary = binary_on(model, others_of(X, columns, True), options.encoder)
    if binary and binary.regression:
        raise ValueError(f"This program is a regression, but {_NO_NUMBERS}")
    if binary and INDICATOR in binary.latents:
        raise ProgramError("A site 'labeled' says which rows have a label, and a guess is none. Use one or the other.")


def _require_no_mask(base: Fitted) -> None:
    if isinstance(base, Fit) and masks_labels(base.program):
        raise ProgramError("This program masks labels, which would hide the guesses too. Make those blanks in y.")


def _classes(X: Rows, y: Targets, options: Options, columns: GuessColumns) -> np.ndarray:
    """Those that are declared; or those of the labels, and of the guesses while the labels may have missed some."""
    classes, labels = read_likelihoods(y, count_rows(X), classes=options.classes, missing_label=options.missing_label)
    if options.classes is not None:
        return classes
    if stated_order(y) is not None:
        return np.array(stated_order(y).tolist())  # type: ignore[union-attr]
    if len(classes) >= 2 and has_met_all(labels.tally(len(classes))):
        return classes
    names = _with_new(classes.tolist(), classes_named(columns.columns(X), classes.tolist()), options, "classes")
    if len(names) < 2:
        raise ValueError(f"The labels and the guesses name only {names}. Name all the classes with classes=[...].")
    return np.array(names)


def _tags(X: Rows, y: Targets, options: Options, columns: GuessColumns) -> tuple[list[Name], np.ndarray]:
    """The tags, and the labels with a column for each. Where a label lists tags, the others are absent."""
    check_indexes(X, y=y)
    y = y if is_tags(y) else None
    tags = read_tags(y, count_rows(X), names=options.classes, missing_label=options.missing_label)
    if options.classes is None:
        refuse_placeholder_tags(y, tags)
    names = tags.names.tolist()
    closed = options.classes is not None or len(getattr(y, "shape", ())) == 2
    if closed or (names and has_met_all(np.sum(tags.matrix == 1, axis=0))):
        return names, tags.matrix
    names = _with_new(names, tags_named(columns.columns(X), names), options, "tags")
    if not names:
        raise ValueError("Neither the labels nor the guesses name a tag. Name the tags with classes=[...].")
    return names, read_tags(y, count_rows(X), names=names, missing_label=options.missing_label).matrix


def has_met_all(tally: np.ndarray) -> bool:
    """Whether labels with so many of each class have probably met every class."""
    return bool(tally.min() >= ENOUGH_LABELS and tally.sum() >= ENOUGH_IN_ALL)


def _with_new(known: list[Name], named: Sequence[Name], options: Options, plural: str) -> list[Name]:
    new = [name for name in named if name != options.missing_label]
    if len(new) > MOST_CLASSES:
        raise ValueError(
            f"The guesses name {len(new):,} {plural}, such as {listed(new[:3])}. Check that these columns hold guesses "
            f"of the label, and name the {plural} with classes=[...]."
        )
    if known and new:
        finding = f"The guesses name {plural} that no label has yet: {listed(new)}."
        warn(note("guessed classes", finding, f"If those are none, name the {plural} with classes=[...]."))
    return sorted([*known, *new])


def _require_matches(
    codes: np.ndarray, unmatched: dict[str, dict[str, int]], columns: GuessColumns, classes: np.ndarray
) -> None:
    """A source may have nothing to say, but one whose every answer is lost has been misread."""
    known = columns.tags or classes.tolist()
    for name, said in zip(columns.names, codes.T, strict=True):
        if sum(unmatched.get(name, {}).values()) > len(codes) / 2 and not (said >= 0).any():
            raise ValueError(
                f"No guess in {name!r} names one of {listed(known)}: it holds {listed(unmatched[name], 3)}. Spell the "
                "guesses as the labels are. A score is simply a column of X, so leave it out of guesses."
            )


def _plainly_picked(learner: GuessLearner, model: LabelModel, distinct: np.ndarray) -> bool:
    """Whether the labeled rows differ from the others in x or in their guesses, as rows that were checked do."""
    labeled = learner.labels.known[distinct]
    if labeled.all() or not labeled.any():
        return False
    codes = learner.teacher.votes.codes[distinct]
    p = model.posterior(codes).round(9)
    of_guesses = np.c_[p.max(1), (codes >= 0).sum(1), p]
    z = p if learner.teacher.seen is None else learner.teacher.seen.z[distinct]
    return looks_drawn(of_guesses, z, p, np.flatnonzero(labeled), np.random.default_rng(0)) <= LEVEL


def _measured(
    learner: GuessLearner, model: LabelModel, columns: GuessColumns, answered: np.ndarray, picked: bool
) -> tuple[np.ndarray, tuple[float, float, float, int] | None]:
    """The figures of the sources and of the fit, on the same labels. Copies of a row are one draw."""
    labels = learner.labels
    codes = learner.teacher.votes.codes
    if picked or not labels.sure.any():
        return source_table(columns.names, codes, None, model, answered).to_numpy(), None
    weights = learner.teacher.weights * labels.known
    sample = accuracy.Weighted(labels.sure_codes, weights, weights.max(), learner.copies.representative)
    figures = source_table(columns.names, codes, sample, model, answered).to_numpy()
    if not learner.folds:
        return figures, None
    estimate, low, high = map(float, accuracy.accuracy(sample, learner.held_out_log_p.argmax(1)))
    return figures, (estimate, low, high, int(labels.sure[learner.scored].sum()))
