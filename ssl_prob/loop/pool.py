"""A history on the rows of X: which are labeled, which wait for an answer, and which are open."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ssl_prob.labels.evidence import Name
from ssl_prob.loop.events import PAGE, Id
from ssl_prob.loop.history import History

PATIENCE = 2  # a row that was passed over so often is asked for only when no other is left


@dataclass(frozen=True, eq=False)
class RowIndex:
    """The rows of X."""

    ids: Sequence[Id]
    original: np.ndarray  # for each row, the first of which it is an exact copy; or itself

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def position(self) -> dict[Id, int]:
        return dict(zip(self.ids, range(len(self.ids)), strict=True))

    def at(self, ids: Iterable[Id]) -> np.ndarray:
        """Positions, with -1 for a row that has left."""
        position = self.position
        return np.array([position.get(id_, -1) for id_ in ids], int)

    def mask(self, ids: Iterable[Id]) -> np.ndarray:
        return np.bincount(self.at(ids) + 1, minlength=len(self) + 1)[1:] > 0

    def named(self, rows: np.ndarray) -> list[Id]:
        return [self.ids[row] for row in rows.tolist()]

    def with_copies(self, mask: np.ndarray) -> np.ndarray:
        return (np.bincount(self.original[mask], minlength=len(self)) > 0)[self.original]


@dataclass(frozen=True, eq=False)
class Pool:
    """A row is labeled once the questions `keys` are answered, for itself or for a copy of it."""

    history: History
    index: RowIndex
    keys: tuple[Name, ...]

    @cached_property
    def source(self) -> np.ndarray:
        """For each row, the one whose label it has: itself, a copy, or -1."""
        own = np.flatnonzero(self._answered(self.keys))
        of_original = np.full(len(self.index), -1)
        of_original[self.index.original[own[::-1]]] = own[::-1]
        source = of_original[self.index.original]
        source[own] = own
        return source

    @cached_property
    def unlabeled(self) -> np.ndarray:
        return self.source < 0

    @cached_property
    def skipped(self) -> np.ndarray:
        return self.unlabeled & self.index.with_copies(self.index.mask(self.history.skips))

    @cached_property
    def skipped_once(self) -> np.ndarray:
        """Those that may be offered again."""
        twice = self.index.mask(row for row, times in self.history.skips.items() if times > 1)
        return self.skipped & ~self.index.with_copies(twice)

    @cached_property
    def given_up(self) -> np.ndarray:
        """Unlabeled rows that were skipped, or passed over too often."""
        passed = self.index.mask(row for row, times in self.history.passes.items() if times >= PATIENCE)
        return self.skipped | (self.unlabeled & self.index.with_copies(passed))

    @cached_property
    def declined(self) -> np.ndarray:
        """The unlabeled rows that someone may have looked at. Why they have no label may depend on their class."""
        passed = self.index.mask([*self.history.passes, *self.left_out])
        return self.given_up | (self.unlabeled & self.index.with_copies(passed))

    @cached_property
    def left_out(self) -> list[Id]:
        """The rows of the last batch that have no answer though a later one has, or that were answered in part."""
        if not self.history.rounds:
            return []
        batch, at = self.history.rounds[-1]
        acted = np.array([self.history.acted.get(row, 0) for row in batch.rows], int)
        later = np.flatnonzero(acted > at.number).tolist()
        # The page shows each row in its turn, so a row that was opened from a list passes over no other.
        later = [i for i in later if getattr(self.history.events[acted[i] - 1], "source", None) != PAGE]
        reached = np.arange(len(acted)) < max(later, default=0)
        tried = (reached & (acted < at.number)) | (acted > max(at.number, self.history.widened))
        rows = self.index.at(batch.rows)
        rows = rows[tried & (rows >= 0)]
        return self.index.named(rows[(self.unlabeled & ~self.skipped)[rows]])

    @cached_property
    def waiting(self) -> np.ndarray:
        """The drawn rows that should be asked for again, in their order. A tag that came later is no reason to."""
        history = self.history
        drawn = {history.started_at.classes: list(history.options.get("random_rows", ()))}
        for batch, at in history.rounds:
            drawn.setdefault(at.classes, []).extend(draw.row for draw in batch.draws)
        waiting = []
        for classes, ids in drawn.items():
            rows = self.index.at(ids)
            rows = rows[(rows >= 0) & (self.unlabeled & ~self.given_up)[rows]]
            if len(rows):
                asked = tuple(key for key in self.keys if key in history.type.keys(classes))
                waiting += rows[~self._answered(asked)[rows]].tolist()
        return np.array(list(dict.fromkeys(waiting)), int)

    @cached_property
    def withheld(self) -> np.ndarray:
        """The rows whose predictions nobody may see yet. A hint would sway the label, and so the figures."""
        return self.index.with_copies(np.bincount(self.waiting, minlength=len(self.index)) > 0)

    @cached_property
    def open(self) -> np.ndarray:
        """The rows that can be drawn or chosen now."""
        open_ = self.unlabeled & ~self.given_up
        open_[self.waiting] = False
        return open_

    def _answered(self, keys: tuple[Name, ...]) -> np.ndarray:
        wanted = set(keys)
        answered = self.index.mask(row for row, label in self.history.labels.items() if label.keys() >= wanted)
        return answered & ~self.index.mask(filter(self.history.is_vague, self.history.reopened))
