"""One person at the page: the row to show, and their answers, skips and undos as events of the log."""

import threading
from collections.abc import Collection, Sequence

import numpy as np

from ssl_prob.app.dataset.number_column import CONFIRMED, on_far
from ssl_prob.app.dataset.reading import Dataset
from ssl_prob.app.page.keys import Keys, keys_of
from ssl_prob.app.workspace.following import (
    class_name,
    description,
    due_twice,
    established,
    in_step,
    numbers_besides,
    with_classes,
    with_numbers,
)
from ssl_prob.app.workspace.log import CELLS, Log
from ssl_prob.features.cells import fold, listed, resembles, spell
from ssl_prob.labels import number_cells
from ssl_prob.labels.types import CLASS, Label, NumberType
from ssl_prob.loop import revising
from ssl_prob.loop.class_changes import ClassChange
from ssl_prob.loop.events import FILE, PAGE, Answered, Asked, Event, Retracted, Skipped
from ssl_prob.loop.history import History
from ssl_prob.loop.pool import Pool
from ssl_prob.loop.sample import uniform_draws


class Conflict(ValueError):
    """The row is no longer as the page showed it."""


class Unconfirmed(ValueError):
    """The number may be a slip, and is saved only once it is confirmed."""


class Session:
    """Hold `lock` round any change. It is never held during slow work.

    A request names the last `act` on its row that the page knew of, and holds only if that is still the last. So a
    repeated or outdated one does no harm.
    """

    def __init__(self, log: Log, data: Dataset, by: str) -> None:
        self.log = log
        self.data = data
        self.by = by
        self.lock = threading.Condition()  # notified of every change
        self._on_screen: str | None = None  # it stays, whatever batch comes
        self._pool = Pool(log.history, data.index, log.history.needed)
        self._keys: tuple[object, Keys] = None, {}  # with what they were worked out from
        # Nobody else answers while the page is open, so these can only get fewer.
        self._twice = due_twice(log.history, data, by) if by else []
        self._due: tuple[History | None, dict[str, None]] = None, {}

    @property
    def history(self) -> History:
        return self.log.history

    @property
    def pool(self) -> Pool:
        history = self.history
        pool = self._pool  # a list is made without the lock
        if pool.history is not history:
            pool = self._pool = Pool(history, self.data.index, history.needed)
        return pool

    @property
    def keys(self) -> Keys:
        history = self.history
        basis = history.classes, history.void, len(history.revisions)
        if self._keys[0] != basis:
            self._keys = basis, keys_of(history)
        return self._keys[1]

    @property
    def due(self) -> Collection[str]:
        """The rows that wait for this person's second opinion, in order. Their first answers are kept from them."""
        history = self.history
        basis, due = self._due
        if basis is not history:
            due = dict.fromkeys(id_ for id_ in self._twice if _lacks_opinion(history, id_, self.by))
            self._due = history, due
        return due

    @property
    def hidden(self) -> np.ndarray:
        """A mask of the rows of which this person may see no label or prediction yet."""
        index = self.data.index
        return self.pool.withheld | index.with_copies(index.mask(self.due))

    @property
    def queue(self) -> list[str]:
        """The rows of the last batch that wait. One that was skipped before that batch is being offered again."""
        history = self.history
        if not history.rounds:
            return []
        batch, at = history.rounds[-1]
        open_ = (row for row in batch.rows if row in self.data.index.position and not history.is_labeled(row))
        return [str(row) for row in open_ if row not in history.skips or history.acted[row] < at.number]

    def current(self) -> str | None:
        """The row to show, or None if all are done. Without a batch it is drawn at random, so that it counts."""
        if self._on_screen is None or self.history.is_labeled(self._on_screen):
            if self.due:
                return next(iter(self.due))
            if not self.queue:
                self.commit(self.history.after(_single_draw(self.pool)))
            self._on_screen = next(iter(self.queue), None)
        return self._on_screen

    def answer(self, id_: str, act: int, names: Sequence[str] | None, note: str = "") -> None:
        """`names` are the row's class, all its tags, or its number as it was typed. None skips it."""
        history = self.history
        is_second = id_ in self.due
        labeled = history.is_labeled(id_) and not is_second
        event: Event = Skipped(id_, self.by, PAGE, withdraws=labeled)
        if names is not None:
            label = _label_of(history, names)
            known = {} if is_second else history.labels.get(id_, {})
            corrects = history.is_settled(id_) if history.is_vague(id_) else not known.items() <= label.items()
            event = Answered(id_, label, self.by, PAGE, second_look=labeled or corrects, note=spell(note))
        if act != (last := history.acted.get(id_, 0)):
            if last and _is_same_act(history.events[last - 1], event):
                return
            raise Conflict("That row has been answered elsewhere, perhaps in another tab, so this answer is not saved.")
        if names is None and labeled and id_ in self.data.labels:
            raise ValueError(f"This label is from {self.data.name}, so it cannot be skipped. Correct it instead.")
        if names is None and spell(note) not in ("", history.note(id_)):
            raise ValueError("A note is kept only with an answer. Give one, or empty the note and then skip.")
        if names and isinstance(event, Answered):
            _require_near(history, event, names[0])
        self.commit(history.after([event]), id_)
        if id_ == self._on_screen:
            self._on_screen = None

    def last_act(self) -> int | None:
        """The number of this person's last answer, skip or change of classes, if that was made on the page."""
        history = self.history
        for number in range(len(history.events), 0, -1):
            event = history.events[number - 1]
            if (
                not isinstance(event, Answered | Skipped | ClassChange)
                or event.source == FILE
                or number in history.void
            ):
                continue
            if fold(event.by) == fold(self.by):
                is_gone = isinstance(event, Answered | Skipped) and event.row not in self.data.rows
                return number if event.source == PAGE and not is_gone else None
        return None

    def undo(self, act: int) -> None:
        """Take back this act, if it is still the person's last."""
        if act != self.last_act():
            return
        history = self.history
        event = history.events[act - 1]
        if not isinstance(event, Answered | Skipped):
            revision = next(each for each in history.revisions if each.number == act)
            self._revise(revising.undoing(history, revision, self.by))
            return
        self.commit(history.after([Retracted([act], self.by)]))
        if event.row not in self.history.skips and not self.history.is_labeled(event.row):
            self._on_screen = str(event.row)
        elif event.row in self.due:
            self._on_screen = None

    def rename(self, old: str, new: str) -> None:
        """To the name of another class is to merge them."""
        name = class_name(self.history, new, besides=old)
        self._revise([revising.renaming(self.history, {old: name}, self.by, PAGE)])

    def split(self, old: str, new: str) -> None:
        self._revise([revising.splitting(self.history, old, class_name(self.history, new), self.by, PAGE)])

    def remove_class(self, name: str) -> None:
        self._revise([revising.removing(self.history, name, self.by, PAGE)])

    def _revise(self, events: list[Event]) -> None:
        self.commit(in_step(self.history.after(events), self.data))

    def add_class(self, typed: str) -> str:
        """Its name, which may be that of one that is there."""
        history = self.history
        name = class_name(history, typed)
        positive = history.options.get("positive")
        if name in history.classes:
            return name
        unproven = [positive] if positive and positive not in established(history, self.data) else []
        if unproven and resembles(name, unproven[0]):
            raise ValueError(
                f"{name!r} is nearly {positive!r}, which --positive names. If that was a slip, start the command again "
                f"with --positive {name!r}. If they are two classes, start it with --class {positive!r}."
            )
        declared = [*history.options["classes"], *unproven, name]
        self.commit(with_classes(history.after(history.setting({"classes": declared})), self.data))
        return name

    def describe(self, name: str, typed: str) -> None:
        self.commit(self.history.after([revising.describing(self.history, name, description(typed))]))

    def use_numbers(self) -> None:
        if not self.history.type.numeric:
            self.commit(with_numbers(self.history, self.data))

    def take_batch(self, asked: Asked, closed: set[str | int], since: int) -> None:
        """Go on with a batch that was made from the first `since` events. The row on the screen leads it."""
        history = self.history
        fresh = (row for row in asked.rows if row not in history.skips or history.acted[row] <= since)
        rows = list(dict.fromkeys(filter(None, [self._on_screen, *fresh])))
        self.commit(history.after([history.asking(Asked(rows, asked.draws, checks=asked.checks), closed)]))

    def commit(self, history: History, shown: str | None = None) -> None:
        self.log.commit(history, {CELLS: {shown: self.data.cells(shown)}} if shown else None)
        self.lock.notify_all()


def _lacks_opinion(history: History, id_: str, by: str) -> bool:
    if id_ in history.skips or id_ not in history.labels or id_ in history.reopened:
        return False
    return not any(answer.second_look or fold(answer.by) == fold(by) for answer in history.answers[id_].values())


def _label_of(history: History, names: Sequence[str]) -> Label:
    kind = history.type
    if isinstance(kind, NumberType):
        typed = " ".join(map(str, names)).strip()
        if not typed:
            raise ValueError("Type a number first, or skip the row.")
        return {CLASS: number_cells.read(typed.removesuffix(CONFIRMED), kind.style)}
    label = kind.of_names(names, history.classes)
    if label is None or not all(name in history.classes for name in names):
        raise ValueError(f"{listed(names) or 'That'} is not one of the {kind.plural}. Add it first.")
    return label


def _require_near(history: History, answer: Answered, typed: str) -> None:
    kind = history.type
    if not isinstance(kind, NumberType) or str(typed).strip().endswith(CONFIRMED):
        return
    others = numbers_besides(history, [str(answer.row)])
    if answer.label != history.labels.get(answer.row) and number_cells.is_far(answer.label[CLASS], others):
        raise Unconfirmed(on_far(answer.label[CLASS], others, kind.style))


def _single_draw(pool: Pool) -> list[Event]:
    """An earlier draw that lacks its answer; or else a new one; or else a row that was passed over."""
    history, index = pool.history, pool.index
    open_ = np.flatnonzero(pool.open)
    draws = []
    rows = index.named(pool.waiting[:1])
    if not rows and len(open_):
        rng = np.random.default_rng([history.options["seed"], len(history.events), 1])
        rows = index.named(rng.choice(open_, 1))
        draws = uniform_draws(rows, len(open_))
    rows = rows or index.named(np.flatnonzero(pool.given_up & ~pool.skipped)[:1])
    return [history.asking(Asked(rows, draws), set(index.named(np.flatnonzero(~pool.open))))] if rows else []


def _is_same_act(old: Event, new: Event) -> bool:
    if isinstance(old, Answered) and isinstance(new, Answered):
        return (old.label, old.by, old.source) == (new.label, new.by, new.source)
    return isinstance(old, Skipped) and isinstance(new, Skipped) and (old.by, old.source) == (new.by, new.source)
