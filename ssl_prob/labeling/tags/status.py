"""How a loop of tags stands."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from ssl_prob.api.tags import spelled
from ssl_prob.ensemble.tags import with_their_tags
from ssl_prob.errors import note
from ssl_prob.features.cells import listed
from ssl_prob.labeling import figures
from ssl_prob.labeling.goals import GOALS
from ssl_prob.labeling.goals.classify import LEAST_RARE
from ssl_prob.labeling.history import Label
from ssl_prob.labeling.sampled import sample_of, steps_of
from ssl_prob.labeling.state import State
from ssl_prob.labeling.status import REVIEW, Status
from ssl_prob.labeling.tags.state import TagsState
from ssl_prob.validation.draws import Range, Sample
from ssl_prob.validation.stopping import LEAST_A_CLASS

UNKNOWN = np.nan, 0.0, 1.0


class TagsStatus(Status):
    """Each frame has a line for each tag. Accuracy would flatter a rare one, so there are precision and recall only."""

    _state: TagsState

    @cached_property
    def accuracy(self) -> None:
        return None

    @cached_property
    def counts(self) -> pd.DataFrame:
        """The rows of X that have each tag, the labeled ones included."""
        return self._by_tag(self._state.each(lambda own: _status(own).counts.iloc[1].tolist()))

    @cached_property
    def found(self) -> int | None:
        return self._search.found if self._search else None

    @cached_property
    def remaining(self) -> Range | None:
        return self._search.remaining if self._search else None

    @cached_property
    def rare(self) -> Label:
        return self._state.aim.positive

    @cached_property
    def doubts(self) -> pd.DataFrame:
        """Each row's tags and those that the model would give; and its least likely `tag`, with that probability."""
        state, tags = self._state, np.array(self._state.history.classes, object)
        rows = np.flatnonzero(~np.isnan(state.y).all(1))
        y, p = state.y[rows], state.p[rows]
        # A fit with few labels of a tag doubts them all.
        without, with_ = np.sum(y == 0, axis=0), np.sum(y == 1, axis=0)
        alike = np.select([y == 1, y == 0], [with_, without]) * (np.minimum(with_, without) > 0)
        judged = alike >= LEAST_A_CLASS
        chances = np.where(judged, np.where(y == 1, p, 1 - p), 1.0)
        own = chances.min(1, initial=1.0)
        columns = {
            "label": [tags[has].tolist() for has in y == 1],
            "suggested": [tags[has].tolist() for has in np.where(judged, p > 0.5, y == 1)],
            "tag": [tags[row.argmin()] for row in chances],
            "probability": own,
            "review": ((chances < REVIEW * (1 - chances)) & (alike >= LEAST_RARE)).any(1),
        }
        return pd.DataFrame(columns, pd.Index(rows, name="row")).iloc[np.argsort(own, kind="stable")]

    @cached_property
    def disagreements(self) -> pd.DataFrame:
        lines = [
            (row, tag, int(label == tag), by)
            for tag, own in self._state.by_tag.items()
            for row, label, by in own.history.disagreements()
        ]
        return pd.DataFrame(lines, columns=["row", "tag", "label", "by"])

    def _figures(self) -> Iterator[tuple[str, str]]:
        for name, shares in (("precision", self.precision), ("recall", self.recall)):
            yield from ((name, f"{tag!r}: {text}") for tag, text in ({} if shares is None else spelled(shares)).items())

    @cached_property
    def _search(self) -> Status | None:
        aim = self._state.aim
        return _status(self._state.by_tag[aim.positive]) if aim.goal == "find" else None

    def _notes(self) -> Iterator[str]:
        by_tag, sought = self._state.by_tag, self._state.history.sought
        yield from with_their_tags({tag: _status(own).notes for tag, own in by_tag.items() if sought in (None, tag)})
        if absent := [tag for tag, own in by_tag.items() if not own.learned.tally[1] and self._state.can_fit]:
            finding = f"No row has the tag {listed(absent)} yet, so that is never predicted."
            yield note("absent tag", finding, "If you know of such a row, label it.")

    def _by_class(self, figure: Callable[[State, Sample], Range]) -> pd.DataFrame | None:
        def of_tag(own: State) -> tuple[float, ...]:
            return tuple(np.array(figure(own, own.sample))[:, 1]) if own.sample and own.learned.can_fit else UNKNOWN

        return self._by_tag(self._state.each(of_tag)) if self._state.can_fit and self.n_drawn else None

    def _by_tag(self, lines: list[Range] | list[tuple[float, ...]]) -> pd.DataFrame:
        return pd.DataFrame(lines, pd.Index(self._state.history.classes, name="tag"), list(Range._fields), float)


def accepted(state: TagsState, wanted: float) -> np.ndarray:
    """A row's prediction is right if all its tags are."""

    def held_back(own: State) -> np.ndarray:
        if own.aim.positive != state.aim.positive:  # it must then be rare, as a class must
            own = replace(own, aim=own.aim._replace(positive=None))
        return figures.held_back(own) & own.learned.can_fit

    def predictions() -> figures.Predictions:
        p = state.p
        wrong = ((p > 0.5) != state.y).any(1)
        return figures.Predictions(np.maximum(p, 1 - p).prod(1), wrong, np.any(state.each(held_back), axis=0))

    history = state.history.since(state.history.classes)
    history = replace(history, random=tuple(row for row in history.random if history.labeled[row]))
    sample = sample_of(history, steps_of(history))
    return figures.vouched(history, sample, predictions if state.can_fit else None, wanted)


def _status(own: State) -> Status:
    return Status(own, GOALS[own.aim.goal])
