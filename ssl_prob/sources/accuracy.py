"""Each source's accuracy on true labels, beside what the label model says of it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ssl_prob.estimation.accuracy import Weighted, accuracy
from ssl_prob.sources.label_model import LabelModel

COLUMNS = ("answered", "accuracy", "low", "high", "worth")


def source_table(
    names: Sequence[str], codes: np.ndarray, labels: Weighted | None, model: LabelModel, answered: np.ndarray
) -> pd.DataFrame:
    """`fit.sources`. Where no label checks a source, its accuracy is the model's estimate, in a range from 0 to 1.

    Args:
        codes: (rows, sources), of the rows of `labels`.
        labels: those that stand for the pool, if any do.
        answered: the share of the pool that each source answers.
    """
    figures = np.column_stack([answered, model.accuracy, np.zeros(len(names)), np.ones(len(names)), model.worth])
    for source, said in enumerate(codes.T):
        if labels is not None and labels.weights[(said >= 0) & (labels.codes >= 0)].any():
            figures[source, 1:4] = accuracy(_among(labels, said >= 0), said[said >= 0])
    figures[answered == 0, 1] = np.nan
    figures[answered == 0, 4] = 0.0
    return sources_frame(names, figures)


def sources_frame(names: Sequence[str], figures: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(figures, pd.Index(list(names), name="source"), list(COLUMNS), copy=True)


def _among(labels: Weighted, rows: np.ndarray) -> Weighted:
    _, first, which = np.unique(labels.case[rows], return_index=True, return_inverse=True)
    return Weighted(labels.codes[rows], labels.weights[rows], labels.heaviest, first[which])
