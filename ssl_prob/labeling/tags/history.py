"""What a loop of tags remembers, and how that looks to one tag."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ssl_prob.features.tags import MOST_TAGS
from ssl_prob.labeling.history import Answer, History, Label, Round, distinct

YES, NO, SILENT, WITHDRAWN = "10?-"


@dataclass(frozen=True)
class TagHistory(History):
    """The classes are the tags, and a label has one of those four marks for each. A draw's p is that of each tag.

    A row counts as labeled, and is no longer asked for, once it is known for every tag that is needed.
    """

    sought: Label = None  # a search needs only this tag
    told: tuple[int, ...] = ()  # the rows that were answered since the last round

    @cached_property
    def known(self) -> dict[int, str]:
        """What is known of each row in X, if anything is."""
        latest = {row: _merged(None, marks) for row, marks in self.first.items()}
        for row, marks, _ in self.answers:
            latest[row] = _merged(latest.get(row), marks)
        return {row: marks for row, marks in latest.items() if row < self.n_rows and marks is not None}

    @cached_property
    def matrix(self) -> np.ndarray:
        """(rows, tags): 1, 0 or NaN."""
        matrix, value = np.full((self.n_rows, len(self.classes)), np.nan), {YES: 1.0, NO: 0.0, SILENT: np.nan}
        for row, marks in self.known.items():
            matrix[row] = [value[mark] for mark in marks]
        return matrix

    @cached_property
    def labels(self) -> dict[int, Label]:
        lacking = self._lacking(self.classes)
        return {row: marks for row, marks in self.known.items() if not lacking[row]}

    @cached_property
    def waiting(self) -> np.ndarray:
        """A drawn row is not asked for again on account of a tag that came later."""
        lacking = {then: self._lacking(then) for then in {round_.classes for round_ in self.rounds}}
        drawn = [(draw.row, lacking[round_.classes]) for round_ in self.rounds for draw in round_.draws]
        rows = [row for row in self.random if row not in self.known]
        rows += [row for row, lacks in drawn if row not in self.known or lacks[row]]
        return np.array([row for row in dict.fromkeys(rows) if self.unlabeled[row] and not self.given_up[row]], int)

    def _lacking(self, tags: Sequence[Label]) -> np.ndarray:
        needed = [tag in tags and self.sought in (None, tag) for tag in self.classes]
        return np.isnan(self.matrix[:, np.array(needed, bool)]).any(1)

    def left_out(self) -> list[int]:
        """Also those that were answered only in part."""
        last = set(self.rounds[-1].rows if self.rounds else ())
        return list(dict.fromkeys([*super().left_out(), *(r for r in self.told if r in last and self.unlabeled[r])]))

    def before_asking(self) -> Self:
        return replace(super().before_asking(), told=())

    def answered(self, answers: Sequence[Answer]) -> Self:
        if not answers:
            return super().answered(answers)
        said: dict[tuple[int, str | None], Label] = {}
        for row, marks, by in answers:
            if said.setdefault((row, by), marks) != marks:
                raise ValueError(f"Row {row} is given two different answers. Give it one.")
        opinions = {(row, by): marks for row, marks, by in self.answers}
        new = tuple(
            Answer(row, marks, by)
            for (row, by), marks in said.items()
            if _merged(self.known.get(row), marks) != self.known.get(row)
            or (by is not None and marks != opinions.get((row, by)))
        )
        told = [row for row, marks, _ in answers if marks is not None and self.unlabeled[row]]
        if not (new or told):
            blank = [answer for answer in answers if answer.label is None]
            return super().answered(blank) if blank else self
        return replace(
            self, answers=self.answers + new, told=tuple(dict.fromkeys([*self.told, *told])), untouched=False
        )

    def with_classes(self, names: Iterable[Label]) -> Self:
        """New tags come last, so that a row of 0 and 1 keeps its meaning."""
        return self.in_order([*self.classes, *names])

    def in_order(self, names: Sequence[Label], otherwise: str = SILENT) -> Self:
        """With just these tags. The labels so far say `otherwise` of a new one."""
        if (tags := distinct(names)) == self.classes:
            return self
        if len(tags) > MOST_TAGS:
            raise ValueError(f"That would be {len(tags):,} tags, and the limit is {MOST_TAGS}. Keep those that matter.")

        def recoded(marks: str) -> str:
            old = dict(zip(self.classes, marks, strict=True))
            return "".join(old.get(tag, otherwise) for tag in tags)

        return replace(
            self,
            classes=tags,
            first={row: recoded(marks) for row, marks in self.first.items()},
            answers=tuple(a if a.label is None else a._replace(label=recoded(a.label)) for a in self.answers),
            passed={row: times for row, times in self.passed.items() if row not in self.labels},
            told=tuple(row for row in self.told if row not in self.labels),
        )

    def renamed(self, names: Mapping[Label, Label]) -> Self:
        named = History(self.n_rows, classes=self.classes, rounds=self.rounds).renamed(names)
        if len(named.classes) < len(self.classes):
            raise ValueError("Two tags cannot get the same name. Tell their rows again under one of them.")
        return replace(self, classes=named.classes, rounds=named.rounds)

    def moved(self, to: Sequence[int], n_rows: int) -> Self:
        return replace(super().moved(to, n_rows), told=tuple(to[row] for row in self.told))

    def since(self, tags: Iterable[Label]) -> Self:
        """Without the draws from before one of these tags came, until the rows of that time are known for it too."""
        start = 0
        for tag in tags:
            n = next((i for i, round_ in enumerate(self.rounds) if tag in round_.classes), len(self.rounds))
            k, asked = self.classes.index(tag), (row for round_ in self.rounds[:n] for row in round_.rows)
            if any(self.known[row][k] == SILENT for row in (*self.first, *asked) if row in self.known):
                start = max(start, n)
        return replace(self, rounds=(*(r._replace(draws=()) for r in self.rounds[:start]), *self.rounds[start:]))

    def of_tag(self, tag: Label) -> History:
        """With two classes: not this tag, and this tag."""
        k, classes = self.classes.index(tag), (f"not {tag}", tag)
        label = {NO: classes[0], YES: classes[1], WITHDRAWN: None}
        first = {row: label[marks[k]] for row, marks in self.first.items() if marks[k] != SILENT}
        answers = (a._replace(label=WITHDRAWN if a.label is None else a.label[k]) for a in self.answers)
        return History(
            self.n_rows,
            self.n_gone,
            classes,
            first,
            tuple(row for row in self.random if row in first),
            self.late,
            tuple(_of_tag(round_, classes) for round_ in self.since([tag]).rounds),
            tuple(Answer(row, label[mark], by) for row, mark, by in answers if mark != SILENT),
            self.skipped,
            dict(Counter(self.passed) + Counter(self.left_out())),
        )


def _merged(known: str | None, marks: str | None) -> str | None:
    if marks is None:
        return None
    pairs = zip(known or SILENT * len(marks), marks, strict=True)
    merged = "".join(old if new == SILENT else new for old, new in pairs).replace(WITHDRAWN, SILENT)
    return None if set(merged) == {SILENT} else merged


def _of_tag(round_: Round, classes: tuple[Label, Label]) -> Round:
    if classes[1] not in round_.classes or not round_.rise:
        draws = tuple(draw._replace(p=(), sums=()) for draw in round_.draws)
        return round_._replace(draws=draws, classes=(), rise=(), fall=())
    k = round_.classes.index(classes[1])
    draws = tuple(
        draw._replace(p=(1 - draw.p[k], draw.p[k]), sums=(round_.n_open - i - draw.sums[k], draw.sums[k]))
        for i, draw in enumerate(round_.draws)
    )
    rise, fall = round_.rise[k], round_.fall[k]
    return round_._replace(draws=draws, classes=classes, rise=(fall, rise), fall=(rise, fall))
