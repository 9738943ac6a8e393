"""Each row's label in an export, and where it comes from. The user's label always beats the model's."""

import math
from typing import NamedTuple

import pandas as pd

from ssl_prob.app.dataset.exported import Source
from ssl_prob.app.dataset.reading import Dataset
from ssl_prob.app.predict import HIGH, LOW
from ssl_prob.app.workspace.following import file_label
from ssl_prob.labels.evidence import likelihoods_of
from ssl_prob.labels.types import CLASS, Label
from ssl_prob.loop.history import History
from ssl_prob.loop.pool import Pool


class RowLabel(NamedTuple):
    cell: str = ""
    names: tuple[str, ...] = ()  # the class or the tags that the cell gives
    source: Source = Source.NONE
    probability: float | None = None  # that the model's part of it is right
    note: str = ""
    number: float | None = None  # that the cell gives
    interval: tuple[float, float] | None = None  # of a number that is predicted


class Guess(NamedTuple):
    cell: str
    probabilities: dict[str, float]


def row_labels(data: Dataset, history: History, predictions: pd.DataFrame | None) -> dict[str, RowLabel]:
    """By id. `predictions` are those of `shown_predictions`."""
    pool = Pool(history, data.index, history.needed)
    kind = history.type
    guesses = {} if predictions is None or kind.numeric else _guesses(predictions, history)
    numbers = {} if predictions is None or not kind.numeric else _numbers(predictions, history)
    labels = {}
    for id_, position, withheld in zip(data.rows.index, pool.source.tolist(), pool.withheld.tolist(), strict=True):
        owner = id_ if position < 0 else str(data.index.ids[position])
        label = _given(history, owner, is_copy=owner != id_)
        if id_ in guesses:
            label = _completed(history, history.labels.get(owner), guesses[id_]) or label
        elif id_ in numbers and owner not in history.labels:
            label = numbers[id_]
        elif withheld and owner not in history.labels:
            label = RowLabel(source=Source.AWAITED)
        labels[id_] = label._replace(note=history.note(id_))
    return labels


def _guesses(predictions: pd.DataFrame, history: History) -> dict[str, Guess]:
    names = [name for name in history.classes if f"p_{name}" in predictions.columns[2:]]
    probabilities = predictions.iloc[:, 2:][[f"p_{name}" for name in names]].to_numpy(float).tolist()
    rows = zip(predictions.index, predictions.iloc[:, 1], probabilities, strict=True)
    return {id_: Guess(str(cell), dict(zip(names, p, strict=True))) for id_, cell, p in rows if pd.notna(cell)}


def _numbers(predictions: pd.DataFrame, history: History) -> dict[str, RowLabel]:
    table = predictions.iloc[:, 1:][["prediction", LOW, HIGH]].dropna(subset="prediction")
    kind = history.type
    return {
        id_: RowLabel(kind.spelled({CLASS: number}, ()), source=Source.MODEL, number=number, interval=(low, high))
        for id_, number, low, high in table.itertuples()
    }


def _given(history: History, id_: str, is_copy: bool) -> RowLabel:
    if id_ not in history.labels:
        return RowLabel()
    label = history.labels[id_]
    if history.is_vague(id_):
        source = Source.SPLIT
    elif any(len(likelihoods_of(value)) > 1 for value in label.values()):
        source = Source.TIE
    elif is_copy:
        source = Source.COPY
    else:
        source = Source.FILE if label == file_label(history, id_) else Source.ANSWER
    number = label[CLASS] if history.type.numeric else None
    return RowLabel(history.spelled(id_), tuple(history.names(id_)), source, number=number)


def _completed(history: History, given: Label | None, guess: Guess) -> RowLabel | None:
    """With the model's answers to the questions that the user has left open, if it has any."""
    kind, classes = history.type, history.classes
    keys = [key for key in kind.keys(classes) if key not in (given or ())]
    if keys == [CLASS]:
        is_known = guess.cell in classes  # it may have been renamed since the fit
        probability = guess.probabilities.get(guess.cell)
        return RowLabel(guess.cell, (guess.cell,), Source.MODEL, probability) if is_known else None
    if not keys:
        return None
    predicted = kind.named_in(guess.cell)
    tags = {tag: int(tag in predicted) for tag in keys if tag in guess.probabilities}
    if not tags:
        return None
    label = tags | (given or {})
    probability = math.prod(guess.probabilities[tag] if tags[tag] else 1 - guess.probabilities[tag] for tag in tags)
    source = Source.MIXED if given else Source.MODEL
    return RowLabel(kind.spelled(label, classes), tuple(kind.names_in(label)), source, probability)
