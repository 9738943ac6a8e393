"""A partly filled `y`, in the user's own spelling, as classes and codes."""

from collections import Counter
from collections.abc import Collection, Sequence
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from ssl_prob.errors import warn
from ssl_prob.features.cells import number
from ssl_prob.features.indexes import check_indexes
from ssl_prob.labels.evidence import UNLABELED, Likelihoods, OneOf, with_partial_labels
from ssl_prob.labels.suspicious import Suspicion, placeholders, suspicious_labels

Targets: TypeAlias = Any  # a user's y: a list, an array or a series with one entry a row, blank where it is unlabeled
AS_NUMBERS = (
    'If they are numbers, pass numeric=True beside "auto", or give the program a numeric site y. If they are classes, '
    "list them in `classes`."
)


class Labels(NamedTuple):
    """`classes[codes]` spells each label as the user did; a code of -1 is an unlabeled row."""

    classes: np.ndarray
    codes: np.ndarray


def read_labels(
    y: Targets, n_rows: int, *, classes: Any = None, missing_label: Any = None, quiet: bool = False
) -> Labels:
    """As `read_likelihoods`, where only sure labels will do."""
    found, labels = read_likelihoods(y, n_rows, classes=classes, missing_label=missing_label, quiet=quiet)
    if labels.partial.any():
        raise ValueError(
            f"y holds a OneOf at row {labels.partial.argmax()}, but only sure labels can be used here. Give that row "
            "its class, or None."
        )
    return Labels(found, labels.codes)


def read_likelihoods(
    y: Targets, n_rows: int, *, classes: Any = None, missing_label: Any = None, quiet: bool = False
) -> tuple[np.ndarray, Likelihoods]:
    """The classes, and what `y` says of each row. None, NaN, `pd.NA`, a blank string and `missing_label` say nothing.

    A label that may mean "no label" is refused, as are quantities. Others that are probably no classes get a warning.
    Neither happens if `classes` declares them, or the call is `quiet`.
    """
    values, known = _entries(y, n_rows, missing_label)
    partial = _one_ofs(values, known)
    rows = np.arange(n_rows)
    if partial:  # each class that they name is read as one more entry of y
        named = [(row, name) for row, entry in partial.items() for name in entry.likelihoods]
        more, usable = _entries([name for _, name in named], len(named), missing_label)
        if not usable.all():
            row, name = named[usable.argmin()]
            raise ValueError(f"The OneOf at row {row} of y names {name!r}, which is the missing_label. Leave it out.")
        known[list(partial)] = False
        values = np.r_[values, more]
        known = np.r_[known, usable]
        rows = np.r_[rows, [row for row, _ in named]]
    found, codes = _coded(y, values, known, rows, classes, missing_label, quiet)
    return found, with_partial_labels(codes[:n_rows], partial, found.tolist()) if partial else Likelihoods(codes)


def _coded(
    y: Targets, values: np.ndarray, known: np.ndarray, rows: np.ndarray, classes: Any, missing_label: Any, quiet: bool
) -> Labels:
    """`rows` says where in `y` each of the `values` stands."""
    if values.dtype == object:
        _refuse_unusable(values[known], rows[known])
    found, inverse = np.unique(_typed(values[known]), return_inverse=True)
    codes = np.full(len(values), UNLABELED, dtype=np.int64)
    codes[known] = inverse
    if classes is not None:
        return _recode(Labels(found, codes), rows, classes, missing_label)
    _refuse_fractions(found)
    if not quiet:
        has_blanks = not np.bincount(rows, known).all() or missing_label is not None
        _check_placeholders(found.tolist(), has_blanks)
        counts = dict(zip(map(str, found.tolist()), np.bincount(inverse).tolist(), strict=True))
        for suspicion in suspicious_labels(counts, str(getattr(y, "name", ""))):
            _refuse_if_quantities(suspicion)
            warn(f"{suspicion.finding} If they are classes, list them in `classes`.")
    if (order := stated_order(y)) is not None:
        return _recode(Labels(found, codes), rows, order[order.isin(found)].tolist(), missing_label)
    return Labels(found, codes)


def refuse_quantities(labels: Sequence[Any]) -> None:
    """For labels that would become classes."""
    _refuse_fractions(np.array(labels))
    for suspicion in suspicious_labels(Counter(map(str, labels))):
        _refuse_if_quantities(suspicion)


def _refuse_fractions(labels: np.ndarray) -> None:
    if labels.dtype.kind == "f" and (odd := ~np.isfinite(labels) | (labels != np.round(labels))).any():
        raise ValueError(
            f"y holds continuous values such as {labels[odd][0]:g}, but classes are whole numbers or text. {AS_NUMBERS}"
        )


def _refuse_if_quantities(suspicion: Suspicion) -> None:
    if suspicion.quantities:
        raise ValueError(f"{suspicion.finding} {AS_NUMBERS}")


def stated_order(y: Targets) -> pd.Index | None:
    """The categories of an ordered `pd.Categorical`."""
    dtype = getattr(y, "dtype", None)
    return dtype.categories if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered else None


def read_responses(y: Targets, n_rows: int, *, missing_label: Any = None) -> np.ndarray:
    """A numeric `y` as floats, with NaN for an unlabeled row."""
    values, known = _entries(y, n_rows, missing_label)
    if partial := _one_ofs(values, known):
        raise ValueError(f"y holds a OneOf at row {min(partial)}, which names classes, but this model's y is a number.")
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
    check_indexes(X, y=y)


def is_known(y: Targets, n_rows: int) -> np.ndarray:
    """Which rows have a label or a response."""
    return _entries(y, n_rows, None)[1]


def is_sure(y: Targets, n_rows: int) -> np.ndarray:
    """Which rows have a response, or a label that leaves them one class."""
    values, known = _entries(y, n_rows, None)
    known[[row for row, entry in _one_ofs(values, known).items() if len(entry.likelihoods) > 1]] = False
    return known


def _one_ofs(values: np.ndarray, known: np.ndarray) -> dict[int, OneOf]:
    """By row."""
    if values.dtype != object or OneOf not in set(map(type, values[known])):
        return {}
    return {row: values[row] for row in np.flatnonzero(known).tolist() if isinstance(values[row], OneOf)}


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
        known[known] = [not isinstance(v, str) or bool(v.strip()) for v in values[known].tolist()]
    if not pd.isna(missing_label):
        marks = {missing_label, str(missing_label)}  # NumPy turns ["cat", -1] into ["cat", "-1"]
        known &= ~pd.Series(values).isin(marks).to_numpy()
    return values, known


def _refuse_unusable(values: np.ndarray, rows: np.ndarray) -> None:
    first: dict[bool, str] = {}
    for value, row in zip(values, rows.tolist(), strict=True):
        if not isinstance(value, str | Real | np.bool_):
            raise ValueError(f"Unknown label type: y holds {value!r} at row {row}. A label is text or a number.")
        if isinstance(value, str) not in first:
            first[isinstance(value, str)] = f"{value!r} at row {row}"
    if len(first) == 2:
        raise ValueError(
            f"y mixes text ({first[True]}) and numbers ({first[False]}). "
            "Spell the labels one way; if one of these marks unlabeled rows, pass it as `missing_label`."
        )


def _typed(values: np.ndarray) -> np.ndarray:
    return np.array(values.tolist()) if values.dtype.kind in "OT" else values


def _recode(labels: Labels, rows: np.ndarray, classes: Any, missing_label: Any) -> Labels:
    """Follow the order of the declared classes."""
    declared, usable = _entries(list(classes), len(classes), missing_label)
    _refuse_unusable(declared[usable], np.flatnonzero(usable))
    position = {name: code for code, name in enumerate(declared.tolist())}
    if not usable.all() or len(position) < len(declared):
        raise ValueError(f"`classes` must name each class once and hold no blank, but it is {declared.tolist()}.")
    for code, name in enumerate(labels.classes.tolist()):
        if name not in position:
            raise ValueError(
                f"y holds {name!r} at row {rows[labels.codes == code].min()}, which is not one of the classes "
                f"{_typed(declared).tolist()}. Correct it, or fit with it in `classes`; if it marks unlabeled rows, "
                "pass it as `missing_label`."
            )
    table = np.array([*(position[name] for name in labels.classes.tolist()), -1])
    return Labels(_typed(declared), table[labels.codes])


def _check_placeholders(labels: list[Any], has_blanks: bool) -> None:
    """Where blanks mark the unlabeled rows, two labels are two classes, and -1, 0 and 1 are a scale."""
    if has_blanks and len(labels) <= 2:
        return
    if has_blanks and set(map(number, map(str, labels))) == {-1, 0, 1}:
        warn(
            "-1 is read as a class beside 0 and 1, since other rows are blank. If it marks unlabeled rows too, make it "
            "None; if it is a class, list the classes in `classes`."
        )
        return
    refuse_placeholders(labels)


def refuse_placeholders(labels: Collection[Any], classes: Collection[Any] = ()) -> None:
    """Refuse a label that often stands for "no label", unless it is one of the known `classes`."""
    spelled = {str(label): label for label in [*classes, *labels]}
    marks = [spelled[text] for text in placeholders(spelled) if spelled[text] not in classes]
    if marks:
        raise ValueError(
            f"y holds {marks[0]!r}, which may be a class or may mark unlabeled rows. If it marks them, replace it by "
            f"None or pass missing_label={marks[0]!r}. If it is a class, list all the classes in classes=[...]."
        )
