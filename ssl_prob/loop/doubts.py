"""The labels that may be wrong: those that the model finds unlikely, and those on which people differ."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ssl_prob.estimation.stopping import LEAST_A_CLASS, LEAST_RARE
from ssl_prob.features.cells import fold
from ssl_prob.labels.types import CLASS
from ssl_prob.loop.history import last_words
from ssl_prob.loop.questions import QuestionState
from ssl_prob.loop.state import State

REVIEW = 0.2  # a label that the model finds less likely than this, as a share of its own choice, is worth a second look
FAR = 5.0  # standard deviations from its prediction, at which a number is


class _Judged(NamedTuple):
    """One question, on the labeled rows."""

    probability: np.ndarray  # of the row's label; 1 if it has none
    odds: np.ndarray  # the same, over that of the likeliest class
    suggested: np.ndarray
    review: np.ndarray


def doubts_of(state: State) -> pd.DataFrame:
    """With tags, a row's probability is that of its least likely tag."""
    history = state.history
    questions = list(state.questions.values())
    rows = np.unique(np.concatenate([np.zeros(0, int), *(own.learned.labeled for own in questions)]))
    judged = state.each(lambda own: _judged(own, rows)) if len(rows) else [_Judged(*np.zeros((4, 0)))]
    probability, odds, suggested, review = np.array(judged).swapaxes(0, 1)
    worst = odds.argmin(0)
    labels = [history.labels[id_] for id_ in state.data.index.named(rows)]
    suggestions = [
        {own.question.key: own.question.values[code] for own, code in zip(questions, codes, strict=True)}
        for codes in suggested.astype(int).T.tolist()
    ]
    columns = {
        "label": [history.type.public(label) for label in labels],
        "suggested": [history.type.public(label) for label in suggestions],
        "tag": [questions[k].question.key for k in worst],
        "probability": probability[worst, np.arange(len(rows))],
        "review": review.any(0),
    }
    table = pd.DataFrame(columns, pd.Index(rows, name="row")).iloc[np.lexsort([columns["probability"], odds.min(0)])]
    return table.drop(columns="tag") if CLASS in state.questions else table


def number_doubts_of(state: State) -> pd.DataFrame:
    """A distance is in the spread that the fit gives the row, scaled to the labels' usual distance."""
    own = state.number
    rows = own.learned.labeled
    y = own.known.y[rows]
    mean = own.known.mean[rows]
    variance = own.known.variance[rows]
    usable = (np.isfinite(variance) & (variance > 0)).all()
    distance = np.abs(y - mean) / (np.sqrt(variance) if usable else 1.0)
    if distance.any():
        distance /= 1.4826 * np.median(distance) or distance.mean()  # a standard deviation that slips do not swell
    review = (distance > FAR) & (len(rows) >= LEAST_RARE)
    columns = {"label": y, "suggested": mean, "distance": distance, "review": review}
    return pd.DataFrame(columns, pd.Index(rows, name="row")).iloc[np.argsort(-distance, kind="stable")]


def disagreements_of(state: State) -> pd.DataFrame:
    """Each person's last answer, on the rows where those differ. The answers with no name are by None."""
    history = state.history
    position = state.data.index.position
    lines = []
    for id_, keys in history.disagreements().items():
        names = {fold(answer.by): answer.by or None for answer in history.answers[id_].values()}
        for key in keys if id_ in position else ():
            lines += [
                (position[id_], key, word, names[by]) for by, word in last_words(history.answers[id_], key).items()
            ]
    table = pd.DataFrame(sorted(lines, key=lambda line: line[0]), columns=["row", "tag", "label", "by"], dtype=object)
    table = table.astype({"row": int})
    return table if history.type.separator else table.drop(columns="tag")


def _judged(own: QuestionState, rows: np.ndarray) -> _Judged:
    """A fit with few labels of a class doubts them all. Among several tags, such a one would lead every list."""
    codes = own.learned.codes[rows]
    p = own.p[rows]
    alike = np.where(codes >= 0, own.learned.tally[codes], 0)
    if own.question.complete:
        alike *= own.learned.can_fit
    trusted = alike >= (LEAST_A_CLASS if own.question.complete else 1)
    probability = np.where(trusted, p[np.arange(len(rows)), codes], 1.0)
    odds = np.where(trusted, probability / np.maximum(p.max(1), 1e-300), 1.0)
    enough = LEAST_RARE if own.question.complete else LEAST_A_CLASS
    suggested = np.where(trusted, p.argmax(1), np.maximum(codes, 0))
    return _Judged(probability, odds, suggested, (odds < REVIEW) & (alike >= enough))
