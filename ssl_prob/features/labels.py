"""A partly filled `y`, in the user's own spelling, as classes and codes."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from ssl_prob.errors import warn
from ssl_prob.features.doubts import doubts, placeholders

Targets: TypeAlias = Any  # a user's y: a list, an array or a series with one entry a row, blank where it is unlabeled
MANY_ROWS = 3  # that a placeholder must fill to get a warning beside blanks


class Labels(NamedTuple):
    """`classes[codes]` spells each label as the user did; a code of -1 is an unlabeled row."""

    classes: np.ndarray
    codes: np.ndarray


def read_labels(
    y: Targets, n_rows: int, *, classes: Any = None, missing_label: Any = None, quiet: bool = False
) -> Labels:
    """Code `y`. None, NaN, `pd.NA`, a blank string and `missing_label` mean unlabeled.

    Labels that are probably no classes get a warning, unless they are declared in `classes` or the call is `quiet`.
    """
    values, known = _entries(y, n_rows, missing_label)
    if values.dtype == object:
        _refuse_unusable(values, known)
    found, inverse = np.unique(_typed(values[known]), return_inverse=True)
    codes = np.full(n_rows, -1, dtype=np.int64)
    codes[known] = inverse
    if classes is not None:
        return _recode(Labels(found, codes), classes, missing_label)
    if found.dtype.kind == "f" and (odd := ~np.isfinite(found) | (found != np.round(found))).any():
        raise ValueError(
            f"y holds continuous values such as {found[odd][0]:g}, but labels must be classes: whole numbers or text. "
            "If these really are the classes, list them in `classes`."
        )
    if not quiet:
        counts = dict(zip(found.tolist(), np.bincount(inverse).tolist(), strict=True))
        _warn_of_doubts(counts, str(getattr(y, "name", "")), unmarked=bool(known.all()) and missing_label is None)
    if isinstance(dtype := getattr(y, "dtype", None), pd.CategoricalDtype) and dtype.ordered:
        return _recode(Labels(found, codes), dtype.categories[dtype.categories.isin(found)].tolist(), missing_label)
    return Labels(found, codes)


def read_responses(y: Targets, n_rows: int, *, missing_label: Any = None) -> np.ndarray:
    """A numeric `y` as floats, with NaN for an unlabeled row."""
    values, known = _entries(y, n_rows, missing_label)
    responses = np.full(n_rows, np.nan)
    try:
        responses[known] = values[known]
    except (TypeError, ValueError) as error:
        raise ValueError(f"This model's y is a number, but y holds something else ({error}).") from None
    if np.isinf(responses).any():
        raise ValueError(f"y is infinite at row {np.isinf(responses).argmax()}. Use NaN for an unlabeled row.")
    return responses


def check_pairing(X: Any, y: Targets) -> None:
    """Rows and labels are paired by position."""
    if getattr(y, "ndim", 1) == 2 and y.shape[1] > 1:
        raise ValueError(f"y must hold one label a row, but its shape is {y.shape}. X comes before y.")
    indexed = isinstance(X, pd.DataFrame | pd.Series) and isinstance(y, pd.Series) and len(X) == len(y)
    if indexed and not X.index.equals(y.index) and X.index.isin(y.index).all():
        warn(
            "X and y have the same index in different orders, but are paired by position. Pass y.loc[X.index], or "
            "y.to_numpy() if the positions are right."
        )


def is_known(y: Targets, n_rows: int) -> np.ndarray:
    """Which rows have a label or a response."""
    return _entries(y, n_rows, None)[1]


def _entries(y: Targets, n_rows: int, missing_label: Any) -> tuple[np.ndarray, np.ndarray]:
    """One entry a row, and which of them are labels."""
    if y is None:
        return np.full(n_rows, np.nan), np.zeros(n_rows, dtype=bool)
    if hasattr(y, "to_list") and not isinstance(y.dtype, np.dtype):  # nullable integers would turn into floats
        y = y.to_list()
    values = np.array(y, dtype=object) if isinstance(y, Sequence) else np.asarray(y)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"y must hold one label a row, but its shape is {values.shape}.")
    if len(values) != n_rows:
        raise ValueError(
            f"y has {len(values)} entries but X has {n_rows} rows. Give one entry a row, and None where unlabeled."
        )
    known = ~pd.isna(values)
    if isinstance(y, np.ma.MaskedArray):
        known &= ~np.ma.getmaskarray(y).ravel()
    if values.dtype.kind in "OUT":
        known &= np.array([not isinstance(v, str) or bool(v.strip()) for v in values.tolist()], dtype=bool)
    if not pd.isna(missing_label):
        marks = {missing_label, str(missing_label)}  # NumPy turns ["cat", -1] into ["cat", "-1"]
        known &= ~pd.Series(values).isin(marks).to_numpy()
    return values, known


def _refuse_unusable(values: np.ndarray, known: np.ndarray) -> None:
    first_row: dict[bool, int] = {}
    for row in np.flatnonzero(known).tolist():
        if not isinstance(values[row], str | Real | np.bool_):
            raise ValueError(f"Unknown label type: y holds {values[row]!r} at row {row}. A label is text or a number.")
        first_row.setdefault(isinstance(values[row], str), row)
    if len(first_row) == 2:
        text, other = first_row[True], first_row[False]
        raise ValueError(
            f"y mixes text ({values[text]!r} at row {text}) and numbers ({values[other]!r} at row {other}). "
            "Spell the labels one way; if one of these marks unlabeled rows, pass it as `missing_label`."
        )


def _typed(values: np.ndarray) -> np.ndarray:
    return np.array(values.tolist()) if values.dtype.kind in "OT" else values


def _recode(labels: Labels, classes: Any, missing_label: Any) -> Labels:
    """Follow the order of the declared classes."""
    declared, usable = _entries(list(classes), len(classes), missing_label)
    _refuse_unusable(declared, usable)
    position = {name: code for code, name in enumerate(declared.tolist())}
    if not usable.all() or len(position) < len(declared):
        raise ValueError(f"`classes` must name each class once and hold no blank, but it is {declared.tolist()}.")
    for code, name in enumerate(labels.classes.tolist()):
        if name not in position:
            raise ValueError(
                f"y holds {name!r} at row {np.argmax(labels.codes == code)}, which is not one of the classes "
                f"{_typed(declared).tolist()}. Correct it, or fit with it in `classes`; if it marks unlabeled rows, "
                "pass it as `missing_label`."
            )
    table = np.array([*(position[name] for name in labels.classes.tolist()), -1])
    return Labels(_typed(declared), table[labels.codes])


def _warn_of_doubts(counts: dict[Any, int], name: str, unmarked: bool) -> None:
    """Where nothing else marks unlabeled rows, one placeholder is enough: NumPy turns a NaN beside text into text."""
    spelled = {str(label): label for label in counts}
    for mark in (spelled[text] for text in placeholders(spelled)):
        if len(counts) > 2 and (unmarked or counts[mark] >= MANY_ROWS):
            warn(
                f"{mark!r} is read as a class, one of {len(counts)}. If it marks unlabeled rows, pass "
                f"missing_label={mark!r} or make it None; if it is a class, list the classes in `classes`."
            )
    for doubt in doubts({text: counts[label] for text, label in spelled.items()}, name):
        warn(f"{doubt.finding} If they are classes, list them in `classes`.")
