"""Columns that would mislead a model: ids, and copies of the label."""

import re

import pandas as pd

from ssl_prob.data.frames import is_prose

_ID_NAME = re.compile(r"(^|[\W_])(id|key|index|no|nr|number|uuid)$|(?-i:[a-z]I[dD])$|^(unnamed: |column )\d+$", re.I)
FEW_ROWS = 10  # in fewer, any column may look like anything


def useless(name: str, values: pd.Series, labeled: pd.Series) -> str | None:
    """Why a column should be left out, if it should."""
    given = values.dropna()
    if given.empty:
        return "is empty"
    if len(given) < FEW_ROWS:
        return None
    if (~labeled).sum() >= FEW_ROWS and values.notna().equals(labeled):
        return "is filled in only where the label is, so it may leak the label"
    if not pd.api.types.is_numeric_dtype(values):
        return "looks like an id" if given.nunique() > 0.9 * len(given) and not is_prose(given) else None
    if given.is_unique and (given == given.round()).all():
        counts_rows = given.max() - given.min() == len(given) - 1
        return "looks like an id" if counts_rows or _ID_NAME.search(name) else None
    return None


def leaks(values: pd.Series, labels: pd.Series) -> bool:
    """Whether a column with few values gives away the class of every labeled row."""
    pairs = pd.DataFrame({"value": values, "label": labels}).dropna()
    n_values, n_classes = pairs["value"].nunique(), pairs["label"].nunique()
    few = n_classes >= 2 and len(pairs) >= max(FEW_ROWS, 3 * n_values, 0.9 * labels.count())
    return few and len(pairs.drop_duplicates()) == n_values
