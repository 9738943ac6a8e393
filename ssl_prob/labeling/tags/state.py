"""A loop of tags at one moment."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from ssl_prob.api.tags import TagsValue, tags_value
from ssl_prob.api.value import value
from ssl_prob.ensemble.tags import BINARY, TagsFit, for_each
from ssl_prob.inference.calibration import Calibration
from ssl_prob.inference.protocol import Fitted
from ssl_prob.labeling.history import Label
from ssl_prob.labeling.state import Aim, Data, Learned, State
from ssl_prob.labeling.tags.history import TagHistory
from ssl_prob.runtime.reuse import reusing

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class TagsState:
    aim: Aim
    history: TagHistory
    data: Data
    learned: Mapping[Label, Learned]

    def after(self, history: TagHistory) -> "TagsState":
        """A tag's fit is kept unless one of its labels has changed."""
        return _with_labels(self.aim, history, self.data, self.learned, {})

    @cached_property
    def proven(self) -> "TagsState":
        if not (self.aim.assumed and self.history.random):
            return self
        return replace(self, aim=self.aim._replace(assumed=False), history=replace(self.history, random=()))

    @cached_property
    def by_tag(self) -> dict[Label, State]:
        """Each tag's own loop, which is about the rows that have it."""

        def aim(tag: Label) -> Aim:
            searching = self.aim.goal == "find" and tag != self.aim.positive
            return self.aim._replace(goal="count" if searching else self.aim.goal, positive=tag)

        return {tag: State(aim(tag), self.history.of_tag(tag), own) for tag, own in self.learned.items()}

    def each(self, work: Callable[[State], T]) -> list[T]:
        with reusing(self.data.reused):
            return list(for_each(self.by_tag, lambda tag, state: work(state)).values())

    @property
    def y(self) -> np.ndarray:
        return self.history.matrix

    @property
    def can_fit(self) -> bool:
        return any(own.can_fit for own in self.learned.values())

    @cached_property
    def fit(self) -> TagsFit | None:
        return TagsFit(np.array(self.history.classes), tuple(self.each(_fit))) if self.can_fit else None

    @cached_property
    def p(self) -> np.ndarray:
        """(rows, tags), held out and calibrated."""
        return np.array(self.each(lambda state: state.p[:, 1])).reshape(-1, self.history.n_rows).T

    @cached_property
    def value(self) -> TagsValue | None:
        def valued(state: State) -> Any:
            return value(_fit(state), self.data.X, state.y, random_rows=state.history.uniform[: self.history.n_rows])

        return tags_value(dict(zip(self.by_tag, self.each(valued), strict=True))) if self.can_fit else None

    @property
    def n_drawn(self) -> int:
        """Of the tag that has most."""
        return max((state.n_drawn for state in self.by_tag.values()), default=0)


def state_of(aim: Aim, history: TagHistory, data: Data, ready: TagsFit | None = None) -> TagsState:
    history = replace(history, sought=aim.positive if aim.goal == "find" else None)
    return _with_labels(aim, history, data, {}, {} if ready is None else ready.by_tag)


def _with_labels(
    aim: Aim, history: TagHistory, data: Data, before: Mapping[Label, Learned], ready: Mapping[Label, Fitted]
) -> TagsState:
    def learned(tag: Label, column: np.ndarray) -> Learned:
        y = np.array([*BINARY, None], object)[np.nan_to_num(column, nan=2).astype(int)]
        return (
            before[tag]
            if tag in before and np.array_equal(before[tag].y, y)
            else Learned(data, y, BINARY, ready.get(tag))
        )

    columns = zip(history.classes, history.matrix.T, strict=True)
    return TagsState(aim, history, data, {tag: learned(tag, column) for tag, column in columns})


def _fit(state: State) -> Fitted:
    """Until a tag is known both ways, nothing tells the rows apart, and all get its share of the labels."""
    return state.fit or replace(state.learned.fit, calibration=Calibration(0.0, np.log(state.learned.tally + 0.5)))
