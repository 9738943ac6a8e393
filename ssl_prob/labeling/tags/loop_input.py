"""The tags that a `Loop` starts with or is told, checked before anything changes."""

from collections.abc import Mapping, Set
from dataclasses import replace
from typing import Any

import numpy as np

from ssl_prob.features.labels import Targets
from ssl_prob.features.lists import is_list
from ssl_prob.features.tags import read_tags
from ssl_prob.labeling.history import Answer, Label
from ssl_prob.labeling.loop_input import answerers, entries_of, label_of, not_one_of
from ssl_prob.labeling.tags.history import NO, SILENT, WITHDRAWN, YES, TagHistory


def are_tags(labels: Any) -> bool:
    return _is_table(labels) or any(map(_is_collection, entries_of(labels)))


def with_first(history: TagHistory, y: Targets, tags: Any) -> TagHistory:
    """With these first labels. Those of the rows that have left X stay as they were."""
    tags = (None if hasattr(y, "columns") else history.classes) if tags is None else tags
    names, matrix = _read(y, history.n_rows, tags)
    history = history.with_classes(names)
    marks = _marks(names, matrix, history)
    first = {row: marks[row] for row in np.flatnonzero(~np.isnan(matrix).all(1)).tolist()}
    if not history.classes:  # [] says that a row has no tag, whichever may come
        first = {row: "" for row, entry in enumerate(y) if is_list(entry) or isinstance(entry, Set)}
    first |= {row: label for row, label in history.first.items() if row >= history.n_rows}
    return replace(history, first=first, random=tuple(row for row in history.random if row in first))


def told(history: TagHistory, rows: list[int], labels: Any, by: Any, positive: Label) -> TagHistory:
    """Until there is a tag, the answers may bring their own. NaN leaves a tag as it is, and None withdraws it."""
    labels = labels if _is_table(labels) else entries_of(labels)
    people = answerers(by, len(rows), len(labels))
    if not rows:
        return history.answered([])
    if not set(history.classes) - {positive}:
        named = _read(labels, len(rows), None)[0]
        history = history.in_order([*history.classes, *named], SILENT if history.known and history.classes else NO)
    given = labels.columns if hasattr(labels, "columns") else (t for e in labels if _is_collection(e) for t in e)
    if new := [tag for tag in given if isinstance(tag, str) and tag.strip() and tag not in history.classes]:
        raise not_one_of("tags", label_of(new[0]), history.classes)
    names, matrix = _read(labels, len(rows), history.classes)
    marks: list[str | None] = [*_marks(names, matrix, history)]
    for i, entry in enumerate(() if _is_table(labels) else labels):
        if isinstance(entry, Mapping):
            pairs = zip(history.classes, marks[i] or "", strict=True)
            marks[i] = "".join(WITHDRAWN if entry.get(tag, 0) is None else mark for tag, mark in pairs) or None
        elif not _is_collection(entry):
            marks[i] = None
    return history.answered(list(map(Answer, rows, marks, people)))


def _read(y: Targets, n_rows: int, tags: Any) -> tuple[list[Label], np.ndarray]:
    """Unlike a fit, a loop may have no tag at all yet."""
    if tags is not None and len(tags):
        names, matrix = read_tags(y, n_rows, names=tags)
    elif y.shape[1] if _is_table(y) else any(_is_collection(entry) and len(entry) for entry in y):
        names, matrix = read_tags(y, n_rows)
    else:
        return [], read_tags(None if _is_table(y) else y, n_rows, names=["any"]).matrix[:, :0]
    return names.tolist(), matrix


def _marks(names: list[Label], matrix: np.ndarray, history: TagHistory) -> list[str]:
    marks = np.full((len(matrix), len(history.classes)), SILENT)
    marks[:, list(map(history.classes.index, names))] = np.select([matrix == 1, matrix == 0], [YES, NO], SILENT)
    return list(map("".join, marks.tolist()))


def _is_table(labels: Any) -> bool:
    return len(getattr(labels, "shape", ())) == 2


def _is_collection(entry: Any) -> bool:
    return is_list(entry) or isinstance(entry, Set | Mapping)
