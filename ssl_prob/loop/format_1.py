"""A loop of format 1 as events. It knew rows by their positions, with those that had left X after the others."""

import hashlib
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import issparse

from ssl_prob.features.matrix import Rows, count_rows, is_dict, take_rows
from ssl_prob.features.pretrained.items import are_images
from ssl_prob.features.sources import is_table, parts_of
from ssl_prob.labels.evidence import Name
from ssl_prob.labels.types import CLASS, Label
from ssl_prob.loop.events import (
    FILE,
    Answered,
    Asked,
    ClassesSet,
    Draw,
    Event,
    Id,
    OptionSet,
    PassedOver,
    RowsChanged,
    Skipped,
    Started,
    with_ids,
)
from ssl_prob.loop.identity import image_key

_MARKS = {"1": 1, "0": 0, "-": None}  # of a tag: it has it, it has not, withdrawn. "?" says nothing


def events_of(record: Mapping[str, Any]) -> list[Event]:
    old = record["history"]
    ids = record.get("ids") or range(old["n_rows"])

    def label(value: Any) -> Label:
        if value is None:
            return dict.fromkeys(old["classes"] if record.get("tags") else [CLASS])
        if not record.get("tags"):
            return {CLASS: value}
        return {tag: _MARKS[mark] for tag, mark in zip(old["classes"], value, strict=True) if mark in _MARKS}

    acts: list[Answered | Skipped] = [Answered(ids[row], label(value), source=FILE) for row, value in old["first"]]
    for row, value, by in old["answers"]:
        acts.append(Answered(ids[row], label(value), "" if value is None else by or ""))  # None withdrew every answer
    acts += [Skipped(ids[row]) for row in old["skipped"]]
    options = record["aim"] | {"tags": ";" if record.get("tags") else "", "ordered": True}
    return [*(OptionSet(name, value) for name, value in options.items()), *around(acts, old, ids, old["classes"])]


def around(
    acts: Sequence[Answered | Skipped], old: Mapping[str, Any], ids: Sequence[Id], classes: Sequence[Name]
) -> list[Event]:
    """The rows and the batches of a history, with these answers and skips in their places.

    When an answer was given is not known. It matters only whether that was after the last batch.
    """
    late = set(old["late"])
    early = [row for row in range(len(ids)) if row not in late]
    then = next((each["classes"] for each in old["rounds"] if each["classes"]), classes)
    opening: list[Event] = [
        RowsChanged(early),
        ClassesSet(then),
        Started([row for row, _ in old["first"] if row not in late], len(early)),
        OptionSet("random_rows", old["random"]),
    ]
    batches: list[Event] = [PassedOver([row]) for row, times in old["passed"] for _ in range(times)]
    closed = set(late)  # a row that had not come yet was closed
    before: set[int] = set()
    for each in old["rounds"]:
        closed ^= set(each["toggled"])
        if came := sorted(late - closed):
            batches.append(RowsChanged(came))
            late -= set(came)
        if each["classes"] and each["classes"] != then:
            then = each["classes"]
            batches.append(ClassesSet(then))
        draws = [
            Draw(draw["row"], draw["q"], draw["least_q"], each["n_open"] - i, draw["uniform"])
            for i, draw in enumerate(each["draws"])
        ]
        checks = each["sought"] if 0 < len(draws) < len(each["rows"]) else None
        batches.append(Asked(each["rows"], draws, sorted((closed - late) ^ before), checks))
        before = closed - late
    batches.append(ClassesSet(classes))
    if late:
        batches.append(RowsChanged(sorted(late)))
    if len(ids) > old["n_rows"]:
        batches.append(RowsChanged(removed=range(old["n_rows"], len(ids))))
    touched = bool(old["rounds"]) and not old["untouched"]
    last = {ids[row] for row in old["rounds"][-1]["rows"]} if touched else set()
    return [
        *(with_ids(event, ids.__getitem__) for event in opening),
        *(act for act in acts if act.row not in last),
        *(with_ids(event, ids.__getitem__) for event in batches),
        *(act for act in acts if act.row in last),
        *([PassedOver([])] if touched else []),
    ]


def fingerprint(X: Rows) -> str:
    """Of a few rows spread over X."""

    def cells(rows: Any) -> list[str]:
        if is_dict(rows):
            return [cell for key in sorted(rows) for cell in cells(rows[key])]
        if is_table(rows) and any(map(are_images, parts_of(rows).values())):
            return cells(parts_of(rows))
        if not (is_table(rows) or issparse(rows)) and are_images(rows):
            return list(map(image_key, rows))
        values = np.array(rows.toarray() if issparse(rows) else rows, object).ravel()
        return [f"{value:.5g}" if isinstance(value, Real) else str(value) for value in values]

    some = take_rows(X, np.linspace(0, count_rows(X) - 1, 32).astype(int))
    return hashlib.sha256(repr(cells(some)).encode()).hexdigest()[:16]
