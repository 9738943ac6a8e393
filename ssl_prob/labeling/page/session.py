"""The answers and the rows that wait for one, while the page is open. Every change goes through the journal."""

import random
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ssl_prob.features.cells import Names, listed, spell
from ssl_prob.labeling import journal, meanwhile
from ssl_prob.labeling.dataset import Dataset
from ssl_prob.labeling.intake import SKIP
from ssl_prob.labeling.journal import Line
from ssl_prob.labeling.label_column import MAX_CLASSES, ordered_classes
from ssl_prob.labeling.ledger import Ledger
from ssl_prob.labeling.options import positive_class
from ssl_prob.labeling.tag_cells import Tagging, not_knowing, parsed, written

_parsed = cache(parsed)


class Said(NamedTuple):
    """Of one row. It has a label and is skipped too only if some of its tags are unknown."""

    label: str | None = None
    skipped: bool = False


class Conflict(ValueError):
    """The row is no longer as the page showed it."""


class Session:
    """Hold `lock` round any change. It is never held during slow work.

    A request says how the row `was`, and holds only if that is still so. A repeated or outdated one does no harm.
    """

    def __init__(self, folder: Path, data: Dataset, ledger: Ledger, by: str) -> None:
        self.folder, self.data, self.by = folder, data, by
        self.ledger = replace(ledger, loop=meanwhile.touched(ledger.loop))
        self.lock = threading.Condition()  # notified of every change
        self._positive = positive_class(ledger)
        self.classes = ordered_classes(filter(None, [*ledger.all_classes(), self._positive]), ledger.noun)
        self.changes = [  # each with how the row was before, for undoing
            (id_, Said())
            for id_ in ledger.answers
            if id_ in data.rows and id_ not in ledger.given and len(ledger.votes.get(id_, ())) == 1
        ]
        self.queue = list(filter(self._is_open, meanwhile.last_batch(ledger.loop)))
        self._ids: list[str] = data.rows.index.tolist()
        self._shown: set[str] = set()  # a row that has been on the page keeps its place in the queue
        self._draws: dict[str, list[str]] = {}  # that led to a row outside any batch, until it is answered
        self._drawn = meanwhile.drawn(ledger.loop) | set(ledger.uniform)

    def said(self, id_: str) -> Said:
        return Said(self.ledger.label_of(id_), id_ in self.ledger.skipped and not self.is_labeled(id_))

    def names(self, label: str | None) -> list[str]:
        """The class of a label, or its tags."""
        return (
            [] if label is None else sorted(_parsed(label, self.ledger.tags).present) if self.ledger.tags else [label]
        )

    def is_labeled(self, id_: str) -> bool:
        """With tags: for all of them, or for the one that a search is after."""
        if (label := self.ledger.label_of(id_)) is None or not self.ledger.tags:
            return label is not None
        tagging, sought = _parsed(label, self.ledger.tags), self._positive if self.ledger.goal == "find" else None
        return tagging.has(sought) is not None if sought else not (tagging.unknown or tagging.rest)

    def withheld(self) -> set[str]:
        """The drawn rows that have no label yet. To see the model's guess would sway the label, and so the figures."""
        return {id_ for id_ in self._drawn if not self.is_labeled(id_)}

    def current(self) -> str | None:
        """The row to show, or None if all are done. Without a batch it is drawn at random, so that it counts."""
        if not self.queue:
            if not any(map(self._is_open, self._ids)):
                return None
            draws = [random.choice(self._ids)]
            while not self._is_open(draws[-1]):
                draws.append(random.choice(self._ids))
            self._draws[draws[-1]] = list(dict.fromkeys(draws)) if self.ledger.loop else draws[-1:]
            self._drawn.add(draws[-1])
            self.queue.append(draws[-1])
        self._shown.add(self.queue[0])
        return self.queue[0]

    def answer(self, id_: str, was: Said, names: Sequence[str] | None) -> None:
        """`names` are the row's class, or all its tags. None skips it."""
        if names is None:
            now = Said(None if self.is_labeled(id_) else self.ledger.label_of(id_), True)
        elif not all(name in self.classes for name in names) or not (self.ledger.tags or len(names) == 1):
            raise ValueError(f"{listed(names) or 'That'} is not one of the {self.ledger.noun}. Add it first.")
        else:
            now = Said(written(Tagging(frozenset(names)), self.ledger.tags) if self.ledger.tags else names[0])
        if self.said(id_) != now:
            self._change(id_, was, now)
            self.changes.append((id_, was))
        elif was == now and names is not None and not self.ledger.is_settled(id_):  # a second look
            self._change(id_, was, now)

    def undo(self, id_: str, was: Said) -> None:
        """The last change to this row."""
        at = max((i for i, change in enumerate(self.changes) if change[0] == id_), default=None)
        if at is not None and self.said(id_) == was:
            self._change(id_, was, self.changes[at][1])
            del self.changes[at]

    def add_class(self, typed: str) -> str:
        """Its name, which may be that of one that is there. It comes last, so no key changes its meaning."""
        name, separator = spell(" ".join(typed.split())), self.ledger.tags
        if known := Names(self.classes).find(name):
            return known
        if name in ("", SKIP):
            raise ValueError("Give it a name. A question mark is kept for skipped rows.")
        if separator and parsed(name, separator) != Tagging(frozenset([name])):
            raise ValueError(f"A tag cannot hold {separator!r}, begin with '?', or be called 'none'. Rename it.")
        if len(self.classes) >= MAX_CLASSES:
            raise ValueError(f"There are {MAX_CLASSES} {self.ledger.noun} already, which is the limit.")
        if self._positive and self._positive not in self.ledger.all_classes():  # or it would be taken for a typo
            self._write(Line(new_class=self._positive))
        self._write(Line(new_class=name))
        self.classes.append(name)
        if separator:
            self.changes = [
                (id_, was._replace(label=was.label and not_knowing([name], was.label, separator)))
                for id_, was in self.changes
            ]
        return name

    def take_draws(self, record: meanwhile.Record, n_adopted: int) -> None:
        """Go on with a later record of the loop, which holds the first `n_adopted` of the ledger's own draws."""
        self._drawn |= meanwhile.drawn(record)
        loop, uniform = meanwhile.as_served(record, self.queue), self.ledger.uniform[n_adopted:]
        self.replace_ledger(replace(self.ledger, loop=loop, uniform=uniform))

    def serve(self, batch: Sequence[str]) -> None:
        """Show these rows next, in place of those that wait."""
        ids = dict.fromkeys([*(id_ for id_ in self.queue if id_ in self._shown), *batch])
        self.queue = list(filter(self._is_open, ids))
        done = [id_ for id_ in meanwhile.last_batch(self.ledger.loop) if not self._is_open(id_)]
        self.replace_ledger(replace(self.ledger, loop=meanwhile.as_served(self.ledger.loop, done + self.queue)))

    def replace_ledger(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.lock.notify_all()

    def _is_open(self, id_: str) -> bool:
        return not self.is_labeled(id_) and id_ in self.data.rows and id_ not in self.ledger.skipped

    def _change(self, id_: str, was: Said, now: Said) -> None:
        if self.said(id_) != was or (was == Said() and id_ not in self._shown):
            raise Conflict("That row has been answered elsewhere, perhaps in another tab, so this answer is not saved.")
        if id_ in self.ledger.given and now.label is None:
            raise ValueError(f"This label is from {self.data.name}, so it cannot be skipped. Correct it instead.")
        cells, draws = self.data.cells(id_), self._draws.get(id_, ())
        self._write(Line(id=id_, label=now.label, skipped=now.skipped, by=self.by, cells=cells, draws=draws))
        self._draws.pop(id_, None)
        self._shown.add(id_)
        self.queue = [id_] * self._is_open(id_) + [other for other in self.queue if other != id_]

    def _write(self, line: Line) -> None:
        journal.append(self.folder, line := line._replace(number=self.ledger.journaled + 1))
        self.replace_ledger(journal.applied(self.ledger, line))
