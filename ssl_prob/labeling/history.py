"""All that a `Loop` remembers, as plain data. It knows no model and no X."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from ssl_prob.features.cells import listed

Label: TypeAlias = Any  # text, a number or a boolean
PATIENCE = 2  # a row that was passed over so often is asked for only when no other is left


class Answer(NamedTuple):
    row: int
    label: Label  # None withdraws the row's label
    by: str | None


class Draw(NamedTuple):
    row: int
    q: float  # the probability with which it was drawn
    least_q: float  # that of the least likely row
    uniform: bool  # the draws with this mark are a plain random sample
    p: tuple[float, ...] = ()  # the model's prediction before the draw, if there was a model
    sums: tuple[float, ...] = ()  # of p over the rows that could be drawn


class Round(NamedTuple):
    """One batch. Its draws were made first, from the rows that were open."""

    rows: tuple[int, ...]  # as they were handed out, with any earlier draws that still lacked an answer
    toggled: tuple[int, ...]  # the rows that have closed or opened since the round before
    n_open: int
    draws: tuple[Draw, ...]
    classes: tuple[Label, ...] = ()  # as they were then: those of `p`, `sums`, `rise` and `fall`
    rise: tuple[float, ...] = ()  # as in `validation.draws.Predicted`
    fall: tuple[float, ...] = ()
    sought: Label = None  # the class whose likeliest rows fill the batch, in a search


@dataclass(frozen=True)
class History:
    """Rows are positions in X. Those from `n_rows` on have left X, and keep their answers in case they come back."""

    n_rows: int
    n_gone: int = 0
    classes: tuple[Label, ...] = ()
    first: dict[int, Label] = field(default_factory=dict)
    random: tuple[int, ...] = ()  # the first labels that are a plain random sample
    late: tuple[int, ...] = ()  # rows that joined X after the start
    rounds: tuple[Round, ...] = ()
    answers: tuple[Answer, ...] = ()
    skipped: tuple[int, ...] = ()
    passed: dict[int, int] = field(default_factory=dict)  # how often a row was left out while later ones were answered
    untouched: bool = False  # nothing has been told since the last round

    @cached_property
    def labels(self) -> dict[int, Label]:
        """Of the rows in X. The latest answer stands."""
        latest = self.first | {row: label for row, label, _ in self.answers}
        return {row: label for row, label in latest.items() if label is not None and row < self.n_rows}

    @cached_property
    def labeled(self) -> np.ndarray:
        """A mask, like the others here, over the rows in X and then those that have left."""
        return self.mask(self.labels)

    @cached_property
    def unlabeled(self) -> np.ndarray:
        return ~self.labeled & (np.arange(self.n_rows + self.n_gone) < self.n_rows)

    @cached_property
    def draws(self) -> list[Draw]:
        return [draw for round_ in self.rounds for draw in round_.draws]

    @cached_property
    def uniform(self) -> np.ndarray:
        """The rows that are a plain random sample."""
        return self.mask([*self.random, *(draw.row for draw in self.draws if draw.uniform)])

    @cached_property
    def asked(self) -> np.ndarray:
        return self.mask(row for round_ in self.rounds for row in round_.rows)

    @cached_property
    def given_up(self) -> np.ndarray:
        """Unlabeled rows that were skipped, or passed over too often."""
        return self.unlabeled & self.mask([*self.skipped, *(row for row, n in self.passed.items() if n >= PATIENCE)])

    @cached_property
    def waiting(self) -> np.ndarray:
        """The drawn rows that should be asked for again, in their order."""
        rows = np.array([*self.random, *(draw.row for draw in self.draws)], int)
        return rows[(self.unlabeled & ~self.given_up)[rows]]

    @cached_property
    def open(self) -> np.ndarray:
        """The rows that can be drawn or chosen now."""
        return self.unlabeled & ~self.given_up & ~self.mask(self.waiting)

    def mask(self, rows: Iterable[int]) -> np.ndarray:
        return np.bincount(np.fromiter(rows, int), minlength=self.n_rows + self.n_gone) > 0

    def closed_by_round(self) -> Iterator[np.ndarray]:
        closed = self.mask(self.late)
        for round_ in self.rounds:
            yield (closed := closed ^ self.mask(round_.toggled))

    def toggled(self) -> tuple[int, ...]:
        """For the next round."""
        times = Counter([*self.late, *(row for round_ in self.rounds for row in round_.toggled)])
        return tuple(np.flatnonzero(self.mask(row for row, n in times.items() if n % 2) == self.open).tolist())

    def left_out(self) -> list[int]:
        """The rows of the last round that have no answer, though a later one has."""
        rows = np.array(self.rounds[-1].rows if self.rounds else (), int)
        done = np.flatnonzero((self.labeled | self.given_up)[rows])
        return [row for row in rows[: done.max(initial=0)].tolist() if self.unlabeled[row]]

    @cached_property
    def declined(self) -> np.ndarray:
        """The unlabeled rows that someone may have looked at. Why they have no label may depend on their class."""
        return self.given_up | (self.unlabeled & self.mask([*self.passed, *self.left_out()]))

    def passing_over(self, rows: Iterable[int]) -> Self:
        return replace(self, passed=dict(Counter(self.passed) + Counter(rows)), untouched=False)

    def before_asking(self) -> Self:
        """A batch that nobody has touched is made again, so asking twice is the same as asking once."""
        if self.untouched:
            return replace(self, rounds=self.rounds[:-1], untouched=False)
        return self.passing_over(self.left_out())

    def answered(self, answers: Sequence[Answer]) -> Self:
        """What changes neither a label nor a person's opinion is not recorded."""
        if not answers:
            return self.passing_over(self.rounds[-1].rows) if self.untouched else self
        opinions = {(row, by): label for row, label, by in self.answers}
        told: dict[tuple[int, str | None], Label] = {}
        for row, label, by in answers:
            if told.setdefault((row, by), label) != label:
                raise ValueError(f"Row {row} is given both {told[row, by]!r} and {label!r}. Give it one label.")
        new = tuple(
            Answer(row, label, by)
            for (row, by), label in told.items()
            if label != self.labels.get(row) or (by is not None and label != opinions.get((row, by)))
        )
        blank = [row for row, label, _ in answers if label is None and self.unlabeled[row]]
        if self.untouched and not new and set(blank) >= set(self.rounds[-1].rows):
            return self.passing_over(blank)
        return replace(self, answers=self.answers + new, untouched=False) if new else self

    def adopting(self, rows: Sequence[int], drawn: Sequence[bool]) -> Self:
        """With rows that were asked for one after another, some of them drawn uniformly from what was left."""
        rounds, closing, n_open = [], self.toggled(), int(self.open.sum())
        for at_random, pairs in groupby(zip(rows, drawn, strict=True), key=lambda pair: pair[1]):
            run = tuple(row for row, _ in pairs if self.open[row])
            rounds.append(Round(run, closing, n_open, uniform_draws(run, n_open) if at_random else ()))
            closing, n_open = run, n_open - len(run)
        return replace(self, rounds=(*self.rounds, *rounds))

    def with_classes(self, names: Iterable[Label]) -> Self:
        """With these classes too. Classes that were sorted stay so."""
        known = self.in_order([*self.classes, *names]).classes
        return replace(self, classes=tuple(sorted(known)) if list(self.classes) == sorted(self.classes) else known)

    def in_order(self, names: Sequence[Label]) -> Self:
        """With these classes, and then any other that a row has."""
        return replace(self, classes=distinct([*names, *self.labels.values()]))

    def renamed(self, names: Mapping[Label, Label]) -> Self:
        def new(name: Label) -> Label:
            return names.get(name, name)

        return replace(
            self,
            classes=tuple(dict.fromkeys(map(new, self.classes))),
            first={row: new(label) for row, label in self.first.items()},
            answers=tuple(answer._replace(label=new(answer.label)) for answer in self.answers),
            rounds=tuple(r._replace(classes=tuple(map(new, r.classes)), sought=new(r.sought)) for r in self.rounds),
        )

    def disagreements(self) -> list[Answer]:
        """Each person's last answer, on the rows where those differ."""
        said: dict[int, dict[str | None, Label]] = {}
        for row, label, by in self.answers:
            if by is not None and row < self.n_rows:
                said.setdefault(row, {})[by] = label
        return [
            Answer(row, label, by)
            for row, labels in sorted(said.items())
            if len(set(labels.values()) - {None}) > 1
            for by, label in labels.items()
            if label is not None
        ]

    def moved(self, to: Sequence[int], n_rows: int) -> Self:
        """With row i at `to[i]`, in an X of `n_rows`. Any other position in X is that of a new row."""

        def rows(old: Iterable[int]) -> tuple[int, ...]:
            return tuple(to[row] for row in old)

        def round_at(old: Round) -> Round:
            draws = tuple(draw._replace(row=to[draw.row]) for draw in old.draws)
            return old._replace(rows=rows(old.rows), toggled=rows(old.toggled), draws=draws)

        return replace(
            self,
            n_rows=n_rows,
            n_gone=sum(row >= n_rows for row in to),
            first={to[row]: label for row, label in self.first.items()},
            random=rows(self.random),
            late=(*rows(self.late), *sorted(set(range(n_rows)).difference(to))),
            rounds=tuple(map(round_at, self.rounds)),
            answers=tuple(answer._replace(row=to[answer.row]) for answer in self.answers),
            skipped=rows(self.skipped),
            passed={to[row]: times for row, times in self.passed.items()},
        )

    def to_record(self) -> dict[str, Any]:
        rounds = [r._asdict() | {"draws": [draw._asdict() for draw in r.draws]} for r in self.rounds]
        pairs = {name: list(getattr(self, name).items()) for name in ("first", "passed")}
        return {part.name: getattr(self, part.name) for part in fields(self)} | pairs | {"rounds": rounds}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        rounds = tuple(
            Round(**_with_tuples(r | {"draws": [Draw(**_with_tuples(draw)) for draw in r["draws"]]}))
            for r in record["rounds"]
        )
        pairs = {name: dict(record[name]) for name in ("first", "passed")}
        answers = tuple(Answer(*answer) for answer in record["answers"])
        return cls(**_with_tuples(record | pairs | {"rounds": rounds, "answers": answers}))


def distinct(names: Iterable[Label]) -> tuple[Label, ...]:
    known = tuple(name for name in dict.fromkeys(names) if name is not None)
    if len({isinstance(name, str) for name in known}) > 1:
        raise ValueError(f"The classes would mix text and numbers: {listed(known)}. Spell them one way.")
    return known


def uniform_draws(rows: Sequence[int], n_open: int) -> tuple[Draw, ...]:
    return tuple(Draw(row, 1 / (n_open - i), 1 / (n_open - i), True) for i, row in enumerate(rows))


def _with_tuples(record: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in record.items()}
