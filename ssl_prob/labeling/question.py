"""Everything that decides the advice, as the loop takes it."""

from typing import Any, NamedTuple

import pandas as pd

from ssl_prob.labeling.dataset import Dataset
from ssl_prob.labeling.label_column import ordered_classes
from ssl_prob.labeling.ledger import Ledger
from ssl_prob.labeling.options import positive_class


class Question(NamedTuple):
    """Rows are positions in X, which is indexed by id."""

    model: str
    n: int
    X: pd.DataFrame
    classes: list[Any]
    goal: str
    positive: Any
    recall: float
    first_labels: str
    first: list[int]  # the rows that `first_labels` speaks of
    given: list[Any]  # the input's own labels
    y: list[Any]  # all labels, as they stand
    skipped: list[int]
    record: dict[str, Any]  # of the loop, if the folder has one
    adopted: list[tuple[int, bool]]  # if not: the rows that were asked for before, and whether each was drawn uniformly


def question_of(model: str, n: int, data: Dataset, ledger: Ledger) -> Question:
    ids, labels, positive = data.rows.index, ledger.labels, positive_class(ledger)
    classes = _spelled(ordered_classes(filter(None, [*ledger.all_classes(), positive])))
    row = {id_: position for position, id_ in enumerate(ids)}
    done, uniform = {*labels, *ledger.skipped} & row.keys(), set(ledger.uniform)
    return Question(
        model,
        n,
        data.X,
        list(classes.values()),
        ledger.goal,
        classes.get(positive or ""),
        ledger.recall,
        ledger.first_labels,
        [row[id_] for id_ in ledger.first if id_ in ledger.given],
        [classes.get(ledger.given.get(id_, "")) for id_ in ids],
        [classes.get(labels.get(id_, "")) for id_ in ids],
        [row[id_] for id_ in ledger.skipped if id_ in row and id_ not in labels],
        ledger.loop,
        [] if ledger.loop else [(row[id_], id_ in uniform) for id_ in ledger.asked if id_ in done],
    )


def _spelled(names: list[str]) -> dict[str, Any]:
    """Whole numbers become integers, so that the saved model predicts them as a script would have read them."""
    whole = all(name.isascii() and name.removeprefix("-").isdigit() and len(name) < 19 for name in names)
    return {name: int(name) if whole and all(str(int(n)) == n for n in names) else name for name in names}
