"""How a loop of numbers stands."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ssl_prob.api.value import value_in
from ssl_prob.api.value_input import value_input
from ssl_prob.display import Table, figure
from ssl_prob.errors import note
from ssl_prob.estimation.draws import Range
from ssl_prob.estimation.means import plain_width, plausible, spread_of
from ssl_prob.estimation.numbers import Error
from ssl_prob.estimation.stopping import ALL_LABELED
from ssl_prob.estimation.totals import labels_for
from ssl_prob.loop.doubts import number_doubts_of
from ssl_prob.loop.goals import predict
from ssl_prob.loop.state import State
from ssl_prob.loop.statuses.base import Standing, on_rows_without_labels
from ssl_prob.runtime.precision import in_float64


class NumberStatus(Standing):
    """What `loop.status()` returns for numbers."""

    @property
    def error(self) -> Error | None:
        """The root mean squared error on new rows like those of X. None until two drawn rows have a label."""
        return self._state.number.error

    @property
    def total(self) -> Range:
        """Of the label over the rows of X, the labeled ones included."""
        return Range(*np.ravel(self._state.number.total.counts).tolist())

    @property
    def mean(self) -> Range:
        return Range(*(end / len(self._state.data.index) for end in self.total))

    @cached_property
    def worth(self) -> int:
        """The plain random labels that would give so narrow a range."""
        n_rows = len(self._state.data.index)
        spread = spread_of(self._state.number.known)
        width = np.array([self.mean.high - self.mean.low])
        return int(labels_for(width, lambda n: plain_width(spread, n, n_rows), n_rows)[0])

    @cached_property
    def doubts(self) -> pd.DataFrame:
        """In the order of `doubtful`: each row's label, and its distance from what a fit without it suggests."""
        return number_doubts_of(self._state)

    def _figures(self) -> tuple[list[tuple[str, str]], Table]:
        lines = []
        if self.error:
            estimate, (low, high), _, baseline = self.error
            text = f"{figure(estimate)} (90%: {figure(low)} to {figure(high)})"
            lines.append(("error", f"{text}; always guessing the mean has {figure(baseline)}"))
        figures = {"mean": self.mean, "total": self.total} if self.n_labeled else {}
        cells = [
            [name, f"{figure(value, 6)}", f"{figure(low, 6)} to {figure(high, 6)}"]
            for name, (value, low, high) in figures.items()
        ]
        return lines, Table(["", "estimate", "90% range"], cells)

    def _notes(self) -> Iterator[str]:
        own = self._state.number
        yield from super()._notes()
        if own.sample is None:
            yield note("no draws", "No drawn row has a label yet, so the mean is the model's guess.")
        else:
            least, most = plausible(own.known.y)
            yield from on_rows_without_labels(own, f"allows for any value from {figure(least)} to {figure(most)}")
        if disputed := self.disagreements["row"].nunique():
            yield note("disagreements", f"People differ on {disputed:,} of the rows. The median answer is used.")


@in_float64
def value_of(state: State) -> Any:
    """The gain is judged on the plain random labels, and the error and the stop are the loop's."""
    own = state.number
    case = value_input(state.fit, state.data.shared, own.learned.y, own.uniform)
    found: Any = value_in(case._replace(assumed=state is not state.proven, drawn=own.drew_all))
    stop, reason = predict.verdict(state.proven) if own.pool.unlabeled.any() else ALL_LABELED
    stopping = found.stopping._replace(recommendation="stop" if stop else "go on", reason=reason)
    return replace(found, error=own.error, stopping=stopping)
