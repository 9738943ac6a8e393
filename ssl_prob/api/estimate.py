"""`sp.estimate`."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ssl_prob.api.estimate_tables import Answer, asked_for, table_of
from ssl_prob.api.fit import fit
from ssl_prob.api.fit_guesses import guess_columns
from ssl_prob.api.numeric import is_regression
from ssl_prob.arguments import whole
from ssl_prob.ensemble.tags import for_each
from ssl_prob.errors import ignoring_warning
from ssl_prob.estimation.balance import MATERIAL, Statistics, imbalance, of_classes, of_columns, of_numbers
from ssl_prob.estimation.draws import Sample, sample_by_chance
from ssl_prob.estimation.means import KnownNumbers, unpredicted
from ssl_prob.estimation.numbers import number_trial_of, with_a_mean
from ssl_prob.estimation.totals import known_of
from ssl_prob.estimation.trial import trial_of
from ssl_prob.features.groups import Groups, read_groups
from ssl_prob.features.indexes import check_indexes
from ssl_prob.features.matrix import Rows, count_rows
from ssl_prob.features.pretrained.model import EncoderName, pretrained
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.labels.reading import Targets, check_pairing, read_likelihoods, read_responses
from ssl_prob.labels.tags import is_tags, read_tags, refuse_placeholder_tags
from ssl_prob.labels.types import BINARY, NumberType, type_of
from ssl_prob.program.trace import Model
from ssl_prob.runtime.precision import in_float64
from ssl_prob.runtime.reuse import Reusable, reusable
from ssl_prob.sources.fitted import has_others


class Case(NamedTuple):
    """What is the same for every question."""

    X: Reusable[Rows]
    model: Model | str
    options: dict[str, Any]  # of its fit
    chance: np.ndarray | None
    groups: Groups | None


@in_float64
def estimate(
    X: Rows,
    y: Targets,
    *,
    of: Model | None = None,
    groups: Any = None,
    versus: Any = None,
    chance: ArrayLike | None = None,
    model: Model | str = "auto",
    level: float = 0.9,
    predictions: ArrayLike | None = None,
    classes: Any = None,
    missing_label: Any = None,
    encoder: EncoderName | None = None,
    seed: int = 0,
    numeric: bool = False,
    guesses: Any = None,
) -> pd.DataFrame:
    """What labeling every row would give, from a sample of labels and a model's predictions for the rest.

    The frame has `estimate`, `low`, `high` and `worth`, which is the number of plain random labels that would give so
    narrow a range. The ranges hold when the model is wrong. Labels that plainly are no such sample are refused.

    Args:
        X, y, classes, missing_label, encoder, numeric, guesses: as in `sp.fit`.
        of: None for the rows of each class or tag, or the mean of a numeric label; or a NumPyro program, for its
            parameters and deterministic sites. It takes the columns that it names, while `model` sees all of X.
        groups: a column's name, or a value for each row. Dates are grouped by month.
        versus: a group. Each other group then gets its difference from that one, in share, mean or parameters.
        chance: each row's probability of getting a label. None means a plain random sample, of all the rows or of
            each group.
        model: what predicts the labels.
        predictions: in place of a model, each row's class probabilities or predicted number, from anything that
            has not seen these labels.

    Example:
        >>> import numpy as np, ssl_prob as sp
        >>> rng = np.random.default_rng(0)
        >>> truth = 1 * (rng.random(2000) < 0.3)
        >>> X = rng.normal(size=(2000, 2)) + 2.0 * truth[:, None]
        >>> y = np.where(rng.random(2000) < 0.05, truth, np.nan)
        >>> _, low, high, worth = sp.estimate(X, y, model=sp.models.logistic(), level=0.99).loc[1]
        >>> bool(low <= truth.sum() <= high), bool(worth > 150)
        (True, True)
    """
    shared = reusable(X)
    X = shared.value
    n_rows = count_rows(X)
    if not n_rows:
        raise ValueError("X has no rows, so there is nothing to estimate.")
    check_indexes(X, y=y, chance=chance, predictions=predictions)
    seed = whole("seed", seed)
    asked = asked_for(of, None if groups is None else read_groups(X, groups), versus, level, is_tags(y))
    chances = None if chance is None else _checked_chances(chance, n_rows)
    options: dict[str, Any] = {"seed": seed, "encoder": None if encoder is None else pretrained(encoder)}
    columns = guess_columns(guesses, X)
    if columns and predictions is not None:
        raise ValueError("guesses are for `model` to predict from, so they are of no use beside predictions. Give one.")
    if columns:
        options["guesses"] = columns
        X = columns.others(X) if has_others(X, columns) else np.zeros((n_rows, 1))
    case = Case(shared, model, options, chances, asked.groups)
    if type_of(y, numeric or _is_numeric(case, of, classes, predictions)).numeric:
        check_pairing(X, y)
        NumberType().extended((), () if classes is None else classes)
        numbers = read_responses(y, n_rows, missing_label=missing_label)
        return table_of(asked, [number_answer(case, numbers, predictions)], NumberType.noun, X, seed)
    if not is_tags(y):
        check_pairing(X, y)
        names, labels = read_likelihoods(y, n_rows, classes=classes, missing_label=missing_label)
        given = _checked_predictions(predictions, n_rows, names, exclusive=True)
        return table_of(asked, [class_answer(case, y, names, labels, missing_label, given)], "class", X, seed)
    tags = read_tags(y, n_rows, names=classes, missing_label=missing_label)
    if classes is None:
        refuse_placeholder_tags(y, tags)
    given = _checked_predictions(predictions, n_rows, tags.names, exclusive=False)

    def of_tag(tag: Any, k: int) -> Answer:
        column = tags.matrix[:, k]
        labels = read_likelihoods(column, n_rows, classes=BINARY)[1]
        own = None if given is None else np.c_[1 - given[:, k], given[:, k]]
        asking = {"guesses": replace(columns, tag=tag, tags=tuple(tags.names.tolist()))} if columns else {}
        found = class_answer(case._replace(options=options | asking), column, np.array(BINARY), labels, None, own)
        return Answer(found.known, [tag], slice(1, 2))

    by_tag = for_each({tag: k for k, tag in enumerate(tags.names.tolist())}, of_tag)
    return table_of(asked, list(by_tag.values()), "tag", X, seed)


def _is_numeric(case: Case, of: Model | None, classes: Any, predictions: Any) -> bool:
    """A program says it by its site y. A regression `of` may also be about classes that `model` predicts."""
    if "guesses" in case.options:
        return False
    if not isinstance(case.model, str):
        return is_regression(case.model, case.X, case.options["encoder"])
    return of is not None and classes is None and np.ndim(predictions) < 2 and is_regression(of, case.X)


def class_answer(
    case: Case, y: Targets, classes: np.ndarray, labels: Likelihoods, missing_label: Any, p: np.ndarray | None
) -> Answer:
    labeled = labels.known
    chance = _chances_of(case, labeled)
    tally = labels.tally(len(classes))
    statistics = []
    if p is not None:
        statistics.append(Statistics(["their predicted classes"] * p.shape[1], p, MATERIAL))
    elif np.count_nonzero(tally) < 2 or labeled.all():
        p = np.tile(tally / tally.sum(), (len(labels), 1))
    else:
        with ignoring_warning("No row is labeled"):  # the ranges allow for it
            fitted = _predictor(case, y, classes=classes, missing_label=missing_label)
        encoded = fitted.encode(case.X)
        fitted_p = fitted.probabilities(encoded)
        p = trial_of(fitted, encoded, labels, case.options["seed"]).predictions(fitted_p)
        statistics += [*of_classes(p, fitted_p), of_columns(encoded[0].value, fitted.features.names)]
    sample = _checked_sample(case, statistics, labeled, chance)
    known = known_of(sample, np.exp(labels.log(len(classes))), p, ~labeled)
    return Answer(known, classes.tolist(), slice(len(classes)))


def number_answer(case: Case, y: np.ndarray, predictions: Any) -> Answer:
    labeled = ~np.isnan(y)
    chance = _chances_of(case, labeled)
    known = unpredicted(None, y)
    statistics = []
    if predictions is not None:
        mean = np.asarray(predictions)
        if mean.dtype.kind not in "biuf" or mean.shape != y.shape or not np.isfinite(mean).all():
            raise ValueError(f"predictions must hold a finite number for each of the {len(y):,} rows.")
        known = known._replace(mean=1.0 * mean, variance=np.full(len(y), np.var((y - mean)[labeled])))
        statistics.append(of_numbers(known.mean))
    elif labeled.sum() >= 2 and not labeled.all():
        fitted = _predictor(case, y, numeric=True)
        encoded = fitted.encode(case.X)
        trial = number_trial_of(fitted, encoded, Likelihoods(y), case.options["seed"])
        known = KnownNumbers(None, y, *trial.predictions(with_a_mean(fitted.predicted(encoded)))[:2])
        statistics += [of_numbers(known.mean), of_columns(encoded[0].value, fitted.features.names)]
    return Answer(known._replace(sample=_checked_sample(case, statistics, labeled, chance)))


def _predictor(case: Case, y: Targets, **options: Any) -> Any:
    fitted = fit(case.model, case.X, y, **options, **case.options)
    if fitted.models_missing_labels:
        raise ValueError("`model` must predict a label from x alone, so it cannot have a site 'labeled'. Remove that.")
    return fitted


def _chances_of(case: Case, labeled: np.ndarray) -> np.ndarray:
    if not labeled.any():
        raise ValueError("No row is labeled. Label a random sample of the rows, or let sp.Loop draw them.")
    chance = _plain_chances(labeled, case.groups) if case.chance is None else case.chance
    if (impossible := np.where(labeled, chance == 0, chance == 1)).any():
        row = impossible.argmax()
        has = "has a label" if labeled[row] else "has no label"
        raise ValueError(f"Row {row} {has}, but its chance is {chance[row]:g}. Give the chances that were really used.")
    return chance


def _checked_sample(case: Case, statistics: list[Statistics], labeled: np.ndarray, chance: np.ndarray) -> Sample | None:
    stated = case.chance is not None
    if stated:
        statistics = [Statistics(["their chances"], chance[:, None]), *statistics]
    if not labeled.all() and (sign := imbalance(statistics, labeled, chance)):
        described = "the sample that `chance` describes" if stated else "a plain random sample"
        raise ValueError(
            f"The labeled rows are not {described}: they differ from it in {sign}. So no range would hold. Pass each "
            "row's probability of getting a label as `chance`, with 1 for a row that was picked by hand; or give these "
            'labels to sp.Loop(X, y, goal="count"), which draws a sample beside them.'
        )
    return sample_by_chance(labeled, chance)


def _plain_chances(labeled: np.ndarray, groups: Groups | None) -> np.ndarray:
    if groups is None:
        return np.full(len(labeled), labeled.mean())
    return (np.bincount(groups.codes, labeled) / groups.sizes)[groups.codes]


def _checked_chances(chance: ArrayLike, n_rows: int) -> np.ndarray:
    given = np.asarray(chance)
    if given.dtype.kind not in "iuf" or given.shape not in ((), (n_rows,)) or not np.all((given >= 0) & (given <= 1)):
        raise ValueError(f"chance must hold a probability from 0 to 1 for each of the {n_rows:,} rows of X.")
    return np.broadcast_to(given.astype(float), n_rows)


def _checked_predictions(given: Any, n_rows: int, classes: np.ndarray, exclusive: bool) -> np.ndarray | None:
    """A frame's columns are matched by name. Of two classes, the second's probability is enough."""
    if given is None:
        return None
    if isinstance(given, pd.DataFrame) and set(given.columns) == set(classes.tolist()):
        given = given[classes.tolist()]
    p = np.asarray(given)
    if p.dtype.kind in "biuf" and p.shape == (n_rows,) and exclusive and len(classes) == 2:
        p = np.c_[1.0 - p, p]
    usable = p.dtype.kind in "biuf" and p.shape == (n_rows, len(classes)) and np.all((p >= 0) & (p <= 1))
    if not usable or (exclusive and not np.allclose(p.sum(1), 1, atol=0.02)):
        raise ValueError(
            f"predictions must hold, for each of the {n_rows:,} rows, the probabilities of {classes.tolist()[:12]}. If "
            "there are other classes too, name them all with classes=[...]."
        )
    return p / p.sum(1, keepdims=True) if exclusive else p.astype(float)
