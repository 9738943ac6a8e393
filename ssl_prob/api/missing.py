"""What the verbs check, and tell the user, where a program says which rows have a label."""

from typing import Any

import numpy as np
import pandas as pd

from ssl_prob.errors import ProgramError, warn
from ssl_prob.features.matrix import Rows, is_dict
from ssl_prob.features.named import names_in
from ssl_prob.inference.estimate import Settings
from ssl_prob.inference.fitted import Fit
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.program.checks import indicator
from ssl_prob.program.checks.masks import hidden_labels
from ssl_prob.program.pool import Pool
from ssl_prob.program.program import Program
from ssl_prob.program.signature import INDICATOR, takes_indicator
from ssl_prob.program.trace import Model

NO_ACCURACY = (
    "Site 'labeled' makes the labels depend on the class, so they are no sample on which to measure accuracy, and one "
    "cannot be hidden without changing the data. Score the predictions on rows that were labeled at random."
)
AS_PROMISE = "The promise counts rows labeled at random, whatever their class, so it may be below the labels here."
ASKED = (
    "The rows were chosen for predictions on unlabeled rows. Their answers are not given by the chance at site "
    "'labeled', so mark them in X before fitting again: see \"Labels that are not missing at random\" in the manual."
)


def without_indicator(model: Model, X: Rows) -> Rows:
    """The argument `labeled` is filled from y, and a column of that name must not be taken for a feature."""
    if not _offers_indicator(model, X):
        return X
    return {key: X[key] for key in X if key != INDICATOR} if is_dict(X) else X[[c for c in X.columns if c != INDICATOR]]


def check_before_fitting(X: Rows, pool: Pool, labeled: np.ndarray, settings: Settings, searched: bool) -> None:
    program = pool.path.program
    if _offers_indicator(program.call.model, X):
        indicator.require_same(pd.Series(np.asarray(X[INDICATOR])).fillna(0).to_numpy(), labeled, "X['labeled']")
    indicator.require_agreement(pool, labeled)
    if name := indicator.indicator_as_data(pool, labeled):
        warn(
            f"{_as_data(name)} The fit is right, but predictions depend on that column, and sp.fisher would take the "
            f"labels to be missing completely at random. {_RENAME}"
        )
    if program.indicator and (searched or settings.unlabeled_weight != 1 or settings.class_shares is not None):
        raise ProgramError(
            "Site 'labeled' makes the blanks data like any other, so unlabeled_weight and class_shares would bias its "
            "chance. Leave them out. If the classes' shares are known, fix them in the program."
        )


def require_possible_labels(fit: Fit, pool: Pool, labels: Likelihoods) -> None:
    if fit.program.indicator and (row := indicator.first_impossible_label(pool, labels, fit.leaves)) is not None:
        code = labels[[row]].log(len(fit.classes)).argmax()
        raise ValueError(
            f"Row {row} is labeled {fit.classes.tolist()[code]!r}, which is y = {code} in the program, but "
            "site 'labeled' gives that no chance. Leave such labels blank, or order the classes with classes=[...]."
        )


def require_no_indicator_as_data(pool: Pool, labeled: np.ndarray) -> None:
    if name := indicator.indicator_as_data(pool, labeled):
        raise ProgramError(f"{_as_data(name)} It would give held-out labels away. {_RENAME}")


def warn_of_suspected_indicator(program: Program) -> None:
    if not (program.call.built_in or program.regression) and (name := indicator.suspected_indicator(program)):
        warn(
            f"Site '{name}' is never 1 in some class. If it says whether a row has its label, this information is "
            f"wrong, as it takes labels to be missing completely at random. {_RENAME}"
        )


def without_hidden_labels(pool: Pool, labels: Likelihoods, classes: np.ndarray | None, declared: bool) -> Likelihoods:
    """The labels, with a blank for each that a mask on y hides."""
    hidden = hidden_labels(pool.path.program, pool.x, labels)
    if not hidden.any():
        return labels
    kept = labels.without(hidden)
    if not kept.known.any():
        raise ValueError("The mask of site 'y' hides every label. It must be true on the rows whose label counts.")
    if classes is None or declared:
        return kept
    lost = classes[(labels.tally(len(classes)) > 0) & (kept.tally(len(classes)) == 0)].tolist()
    if lost:
        raise ValueError(
            f"The mask of site 'y' hides every label {lost[0]!r}. If that value only stands for no label, pass "
            f"missing_label={lost[0]!r}. If it is a class, name all the classes with classes=[...]."
        )
    return kept


def both_classes(program: Program, label: Any) -> list[Any]:
    """For positive and unlabeled rows: the one label where the class that gets labels is, and the other's name."""
    other = f"not {label}" if isinstance(label, str) else type(label)(not label)
    negative, positive = indicator.typical_log_chances(program)
    return [label, other] if negative > positive else [other, label]


def never_labeled(program: Program) -> np.ndarray:
    """A mask over the classes."""
    if not program.indicator:
        return np.zeros(program.n_classes, bool)
    return indicator.typical_log_chances(program) < indicator.NEVER


_RENAME = "Name the site 'labeled', and every verb allows for it."


def _as_data(site: str) -> str:
    return f"Site '{site}' observes just whether each row has a label."


def _offers_indicator(model: Model, X: Rows) -> bool:
    return INDICATOR in names_in(X) and takes_indicator(model)
