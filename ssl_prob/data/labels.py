"""A partly filled `y`, in the user's own spelling, as classes and codes; and the labels that may be no class."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ssl_prob.data.cells import GAPS, fold, listed, number
from ssl_prob.errors import warn

_PLACEHOLDER = re.compile(
    r"none|nil|nat|n\.a|n/d|unk|unsure|missing|blank|empty|tb[acd]|to ?do|to label|pending|skip(ped)?|no label"
    r"|(un|not (yet )?)(known|label+ed|classified|categori[sz]ed|assigned|defined|specified|set|sure|rated|reviewed)"
    r"|don'?t know|[-\u2010-\u2015\u2212?.]*"
)
_CODES = (-1, -9, -99, -999, -9999, 99, 999, 9999)  # that programs write for a missing value
_LIST = re.compile(r"[;|]|^[\[({].*(,|['\"] ['\"]).*[\])}]$")
_INTERVAL = re.compile(r"\([^,]+,[^,]+\]|\[[^,]+,[^,]+\)")  # as pandas names a bin
_SEPARATORS = re.compile(r"[,/+&\n]| and | or ")
_AMOUNT = re.compile(r"[$€£¥]? ?([+-]?\d+([.,]\d+)?) ?(%|[^\W\d]{1,7})?")
_QUANTITY = re.compile(
    r"(^|[\W_])(hours?|hrs|minutes|seconds|days|weeks|months|years|age|duration|count|amount|price|cost|quantity|qty)"
    r"($|[\W_](?!.*(class|group|band|code|level|type|category)))"
)
MOST_GRADES = 7  # so few numbers are taken for a scale, such as a rating
MANY_CLASSES = 20
MANY_ROWS = 3  # that a placeholder must fill to get a warning beside blanks


class Labels(NamedTuple):
    """`classes[codes]` spells each label as the user did; a code of -1 is an unlabeled row."""

    classes: np.ndarray
    codes: np.ndarray


def read_labels(y: Any, n_rows: int, *, classes: Any = None, missing_label: Any = None, quiet: bool = False) -> Labels:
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


def read_responses(y: Any, n_rows: int, *, missing_label: Any = None) -> np.ndarray:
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


def check_pairing(X: Any, y: Any) -> None:
    """Rows and labels are paired by position."""
    if getattr(y, "ndim", 1) == 2 and y.shape[1] > 1:
        raise ValueError(f"y must hold one label a row, but its shape is {y.shape}. X comes before y.")
    indexed = isinstance(X, pd.DataFrame | pd.Series) and isinstance(y, pd.Series) and len(X) == len(y)
    if indexed and not X.index.equals(y.index) and X.index.isin(y.index).all():
        warn(
            "X and y have the same index in different orders, but are paired by position. Pass y.loc[X.index], or "
            "y.to_numpy() if the positions are right."
        )


def is_known(y: Any, n_rows: int) -> np.ndarray:
    """Which rows have a label or a response."""
    return _entries(y, n_rows, None)[1]


def _entries(y: Any, n_rows: int, missing_label: Any) -> tuple[np.ndarray, np.ndarray]:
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


class Doubt(NamedTuple):
    finding: str  # with what to do if it is true
    labels: list[str]


def placeholders(labels: Collection[str]) -> list[str]:
    """Those that often stand for "no label". Beside +, a - is a class; so is -1 beside 1 alone, or beside -2."""
    values = {value for label in labels if (value := number(label)) is not None}
    scale = values - set(_CODES)

    def stands_in(label: str) -> bool:
        if (value := number(label)) is None:
            word = fold(label.replace("_", " ")).strip("()[]{}<>")
            return (word in GAPS or bool(_PLACEHOLDER.fullmatch(word))) and not ("-" in word and "+" in labels)
        apart = all(other >= 0 and (value < 0 or 2 * other < value) for other in scale)
        return value in _CODES and apart and not (value == -1 and scale == {1})

    return [label for label in labels if stands_in(label)]


def doubts(counts: Mapping[str, int], column: str = "") -> Iterator[Doubt]:
    """`counts` are the rows of each label, and `column` is the name that they go by."""
    marks = set(placeholders(counts))
    counts = {label: count for label, count in counts.items() if label not in marks}
    if lists := _lists(counts):
        yield Doubt(
            f"Labels such as {listed(lists[:3])} seem to list several classes, but a row has one class, so each list "
            "is read as a class of its own. Keep one class a row, or ask about each class in a yes/no column.",
            lists,
        )
    elif _are_quantities(counts, column):
        yield Doubt(
            f"The labels look like quantities ({listed(counts, 4)}), but they are read as {len(counts)} classes with "
            "no order. Group them into a few ranges, or fit a regression.",
            list(counts),
        )
    elif len(counts) >= MANY_CLASSES and len(counts) > 0.9 * sum(counts.values()):
        yield Doubt(
            f"Nearly every label is different ({listed(counts, 3)}), as ids or free text would be. Check that this "
            "is the column of classes.",
            list(counts),
        )


def _lists(labels: Collection[str]) -> list[str]:
    """A class's name may hold a comma or a slash, so those separate classes only if the parts are labels too."""
    alone = set(map(fold, labels))
    parts = {label: {fold(part) for part in _SEPARATORS.split(label)} - {""} for label in labels}
    joined = {label: found for label, found in parts.items() if len(found) > 1}
    some = [label for label, found in joined.items() if "," in label and found & alone and number(label) is None]
    # "Yes, surely" and "Yes, maybe" refine one class. A list has its classes in any place.
    mixed = any(fold(label.rpartition(",")[2]) in alone for label in some) or len(some) > 2
    return [
        label
        for label in labels
        if (_LIST.search(label) and not _INTERVAL.fullmatch(label))
        or (label in joined and joined[label] <= alone)
        or (mixed and label in some)
    ]


def _are_quantities(counts: Mapping[str, int], column: str) -> bool:
    """Numbers that code classes count up from 0 or 1, and only a small sample leaves many of them out."""
    amounts = [match[1] for label in counts if (match := _AMOUNT.fullmatch(label))]
    if len(amounts) < max(0.8 * len(counts), 4) or any(re.match(r"0\d", amount) for amount in amounts):
        return False
    values = {float(amount.replace(",", ".")) for amount in amounts}
    if _QUANTITY.search(fold(column)) and len(values) > 5 or any(4 * value % 1 for value in values):
        return True
    room = 2 if sum(counts.values()) < 3 * len(counts) else 1.25
    coded = all(value.is_integer() for value in values) and max(map(abs, values)) <= room * len(values)
    return len(values) > MOST_GRADES and not coded
