"""The answers of several people to the same rows, and the rows that are due a second answer."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssl_prob.estimation.people import LEAST_SHARED, Fallibility, fallibility_of, tallies_of
from ssl_prob.features.cells import fold
from ssl_prob.labels.evidence import Name
from ssl_prob.loop.events import Id
from ssl_prob.loop.history import History, last_words
from ssl_prob.loop.pool import RowIndex


class Shared(NamedTuple):
    """The sure answers to one question, on the rows that have several."""

    rows: list[Id]
    people: list[str]  # folded; the answers with no name are by ""
    codes: np.ndarray  # (rows, people): a class's position, or -1
    n_classes: int

    @property
    def tallies(self) -> np.ndarray:
        return tallies_of(self.codes, self.n_classes)


def shared_answers(history: History, key: Name, classes: Sequence[Name]) -> Shared:
    """A second look is given beside the first answer and the model's, so it is no opinion of its own."""
    code = {name: k for k, name in enumerate(classes)}
    by_row = {}
    for row, answers in history.answers.items():
        if len(answers) > 1:
            blind = {number: answer for number, answer in answers.items() if not answer.second_look}
            words = {person: code[word] for person, word in last_words(blind, key).items() if word in code}
            if len(words) > 1:
                by_row[row] = words
    people = list(dict.fromkeys(person for words in by_row.values() for person in words))
    codes = np.array([[words.get(person, -1) for person in people] for words in by_row.values()], int)
    return Shared(list(by_row), people, codes.reshape(len(by_row), len(people)), len(classes))


def fallibility(history: History, index: RowIndex, shared: Shared, sure: np.ndarray) -> Fallibility | None:
    """None if too few rows have several answers. `sure` masks the rows whose own label is one class."""
    if len(shared.rows) < LEAST_SHARED or shared.n_classes < 2:
        return None
    tallies = shared.tallies
    second, first = np.sort(tallies, axis=1)[:, -2:].T
    lead = np.ones(len(index) + 1, int)  # the last entry takes the rows that have left
    lead[index.at(shared.rows)] = first - second
    lead[index.at(filter(history.is_settled, history.labels))] = 0
    return fallibility_of(tallies, lead[:-1] * sure)


def second_opinions(history: History, share: float, by: str = "") -> list[Id]:
    """The labeled rows that are due a second person's answer, and that `by` has not answered.

    Whether a row is among the `share` depends on its id alone, so that the rows stand for the others.
    """
    due = []
    for row in history.labels:
        people = {fold(answer.by) for answer in history.answers[row].values()}
        is_open = len(people) == 1 and not (by and fold(by) in people) and not history.is_settled(row)
        if is_open and history.is_labeled(row) and _place(row, history.options.get("seed", 0)) < share:
            due.append(row)
    return due


def _place(row: Id, seed: int) -> float:
    return int.from_bytes(hashlib.blake2b(f"{seed} {row}".encode(), digest_size=6).digest()) / 2**48
