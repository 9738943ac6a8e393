"""A column, such as the annotator's name, that alone keeps copies of a labeled row from being equal."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ssl_prob.validation.copies import find_copies
from ssl_prob.validation.refits import subsample

LEAST_LABELS = 20
FEWER = 0.6  # of the cases that the labels seem to be; two annotators leave half


def columns_that_hide_copies(X: pd.DataFrame, labeled: np.ndarray) -> Iterator[str]:
    if labeled.sum() < LEAST_LABELS or X.shape[1] < 2:
        return
    # A sum of the cells' hashes shows cheaply which columns are worth the full test.
    hashes = [pd.util.hash_array(pd.factorize(X[name][labeled])[0] * X.shape[1] + j) for j, name in enumerate(X)]
    total = np.sum(hashes, axis=0)
    for name, own in zip(X, hashes, strict=True):
        if len(np.unique(total - own)) > FEWER * len(np.unique(total)):
            continue
        if (cases := _n_cases(X, X.columns.drop(name), labeled)) <= FEWER * _n_cases(X, X.columns, labeled):
            yield (
                f"But for column {name!r}, the {labeled.sum():,} labeled rows are copies of {cases:,}, so the accuracy "
                f"may read far too high. If that column only tells the copies apart, add --ignore {name!r}."
            )


def _n_cases(X: pd.DataFrame, columns: pd.Index, labeled: np.ndarray) -> int:
    rows = subsample(labeled)
    codes = np.column_stack([pd.factorize(X[name].iloc[rows])[0] for name in columns])
    copies = find_copies(codes, labeled[rows], documents=bool(columns.isin(X.attrs.get("text", [])).any()))
    return len(np.unique(copies.representative[labeled[rows]]))
