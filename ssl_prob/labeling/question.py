"""Everything that decides the advice, as the loop takes it."""

from functools import cache
from typing import Any, NamedTuple

import pandas as pd

from ssl_prob.labeling.dataset import Dataset
from ssl_prob.labeling.label_column import ordered_classes
from ssl_prob.labeling.ledger import Ledger
from ssl_prob.labeling.meanwhile import with_draws
from ssl_prob.labeling.options import positive_class
from ssl_prob.labeling.tag_cells import parsed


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
    encoder: str = ""
    images: tuple[str, ...] = ()  # the columns of X that hold their paths
    tags: str = ""  # the mark between them. A label is then a list with 1, 0 or None for each of `classes`.


def question_of(model: str, n: int, data: Dataset, ledger: Ledger) -> Question:
    ids, labels, positive = data.rows.index, ledger.labels, positive_class(ledger)
    classes = _spelled(ordered_classes(filter(None, [*ledger.all_classes(), positive]), ledger.noun))

    @cache
    def coded(label: str | None) -> Any:
        if label is None or not ledger.tags:
            return classes.get(label or "")
        return list(map(parsed(label, ledger.tags).has, classes))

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
        [coded(ledger.given.get(id_)) for id_ in ids],
        [coded(labels.get(id_)) for id_ in ids],
        [row[id_] for id_ in ledger.skipped if id_ in row and (id_ not in labels or ledger.tags)],
        with_draws(ledger.loop, ledger.uniform, row),
        [] if ledger.loop else [(row[id_], id_ in uniform) for id_ in ledger.asked if id_ in done],
        ledger.encoder,
        tuple(name for name in data.images if name in data.X),
        ledger.tags,
    )


def is_labeled(question: Question) -> list[bool]:
    """A row with tags is labeled once it is known for all of them, or for the one that a search is after."""
    if not question.tags:
        return [label is not None for label in question.y]
    needed = [k for k, tag in enumerate(question.classes) if question.goal != "find" or tag == question.positive]
    return [label is not None and all(label[k] is not None for k in needed) for label in question.y]


def _spelled(names: list[str]) -> dict[str, Any]:
    """Whole numbers become integers, so that the saved model predicts them as a script would have read them."""
    whole = all(name.isascii() and name.removeprefix("-").isdigit() and len(name) < 19 for name in names)
    return {name: int(name) if whole and all(str(int(n)) == n for n in names) else name for name in names}
