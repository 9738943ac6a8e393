"""Columns that would mislead a model: ids, and copies of the label."""

import re

import pandas as pd

from ssl_prob.errors import routine
from ssl_prob.features.cells import fold, spell

_ID_NAME = re.compile(r"(^|[\W_])(id|key|index|no|nr|number|uuid)$|(?-i:[a-z]I[dD])$|^(unnamed: |column )\d+$", re.I)
_CODE = re.compile(r"[A-Za-z][\w-]*\d[\w-]*|[\da-fA-F-]{16,}")  # such as K-107, or a hash
_AN_ID = routine("looks like an id; it is left out")
FEW_ROWS = 10  # in fewer, any column may look like anything
MOST_SPELLINGS = 500  # in a column of guesses


def useless(name: str, values: pd.Series, labeled: pd.Series, unit: str | None = None) -> str | None:
    """Why a column is left out, if it is. Dates, and numbers with a `unit`, are never ids."""
    given = values.dropna()
    if given.empty:
        return routine("is empty; it is left out")
    if len(given) < FEW_ROWS:
        return None
    if (~labeled).sum() >= FEW_ROWS and values.notna().equals(labeled):
        return "is filled in only where the label is, so it may leak the label; it is left out"
    if not pd.api.types.is_numeric_dtype(values):
        if given.nunique() <= 0.9 * len(given):
            return None
        if _ID_NAME.search(name) or given.iloc[:1000].map(lambda cell: bool(_CODE.fullmatch(cell))).all():
            return _AN_ID
        return f"has another value in nearly every row; it is left out. If it holds words, add --text {name!r}"
    if unit or not given.is_unique or (given != given.round()).any():
        return None
    counter = given.max() - given.min() == len(given) - 1
    if _ID_NAME.search(name) or (counter and given.min() in (0, 1)):
        return _AN_ID
    span = f"from {given.min():.0f} to {given.max():.0f}"
    return f"holds each whole number {span} once, as a count of rows would; it is left out" if counter else None


def leaks(values: pd.Series, labels: pd.Series) -> bool:
    """Whether a column with few values gives away the class of every labeled row."""
    pairs = pd.DataFrame({"value": values, "label": labels}).dropna()
    n_values, n_classes = pairs["value"].nunique(), pairs["label"].nunique()
    few = n_classes >= 2 and len(pairs) >= max(FEW_ROWS, 3 * n_values, 0.9 * labels.count())
    return few and len(pairs.drop_duplicates()) == n_values


def is_nearly(values: pd.Series, labels: pd.Series) -> bool:
    """Whether a column spells the label itself on most rows, as no column that is only like it would."""
    given = values.notna()
    if given.sum() < FEW_ROWS or labels.nunique() < 2 or values.nunique() > MOST_SPELLINGS:
        return False
    said, true = (cells[given].astype(object).map(lambda cell: fold(spell(cell))) for cells in (values, labels))
    commonest = true.value_counts().iloc[0] / len(true)
    return bool(true.nunique() > 1 and (said == true).mean() >= (1 + commonest) / 2)
