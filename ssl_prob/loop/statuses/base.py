"""How a loop stands, whatever its labels are."""

import textwrap
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from ssl_prob.display import Displayed, Table
from ssl_prob.errors import note
from ssl_prob.estimation.stopping import ALL_LABELED, Verdict
from ssl_prob.loop.doubts import disagreements_of
from ssl_prob.loop.goals import GOALS
from ssl_prob.loop.new_rows import NewRows, described
from ssl_prob.loop.questions import Sampled
from ssl_prob.loop.state import State

NOTICEABLE = 0.005  # of all rows, from which those that the draws say nothing about get a note


class Standing(Displayed):
    """What `loop.status()` has for every type of label.

    Each figure is worked out on first use, and later answers do not change it.
    """

    def __init__(self, state: State) -> None:
        self._state = state

    @property
    def stop(self) -> bool:
        """Whether the goal is met, or nothing is left to ask."""
        pool = self._state.pool
        return self.met or not (pool.unlabeled & (~pool.skipped | pool.skipped_once)).any()

    @property
    def met(self) -> bool:
        return self._verdict.stop

    @property
    def reason(self) -> str:
        more = f" It may take about {self.more_labels:,} more labels." if self.more_labels else ""
        return self._verdict.reason + more

    @cached_property
    def more_labels(self) -> int | None:
        """A rough forecast of the labels that the goal still takes; None if it is met, or too early to say."""
        state = self._state.proven
        goal = GOALS[state.goal]
        more = None if self.stop or (state.pool.skipped.any() and goal.is_barred(state)) else goal.more_labels(state)
        if more is None:
            return None
        return min(int(float(f"{max(more, 10):.2g}")), int(np.sum(state.pool.unlabeled & ~state.pool.skipped))) or None

    @property
    def n_labeled(self) -> int:
        """With tags, the rows that are known for any of them."""
        return int(self._state.data.index.mask(self._state.history.labels).sum())

    @property
    def n_drawn(self) -> int:
        """The labels of drawn rows, on which the ranges rest."""
        return self._state.n_drawn

    @property
    def assumed(self) -> bool:
        """Whether the figures take first labels for random that are not known to be."""
        return self._state.proven is not self._state

    @property
    def new_rows(self) -> NewRows | None:
        """The `rows` that were added last, whether they `differ`, and those `unlike` any labeled row; or None."""
        return self._state.new_rows

    @property
    def doubtful(self) -> np.ndarray:
        """The positions of the labeled rows, the likeliest to be wrong first."""
        return self.doubts.index.to_numpy()

    @cached_property
    def doubts(self) -> pd.DataFrame:
        raise NotImplementedError

    @cached_property
    def disagreements(self) -> pd.DataFrame:
        return disagreements_of(self._state)

    @property
    def reliability(self) -> str:
        """Whether the figures allow for wrong labels, in a sentence."""
        return "The figures describe the labels as given."

    @cached_property
    def notes(self) -> tuple[str, ...]:
        return tuple(self._notes())

    def _shown(self) -> tuple[str, Table]:
        figures, table = self._figures()
        advice = "labeling", f"{'stop' if self.stop else 'go on'}. {self.reason}"
        lines = [
            *self._leading(),
            advice,
            *figures,
            ("labels", self.reliability),
            *(("note", text) for text in self.notes),
        ]
        head = f"{self.n_labeled:,} of {len(self._state.data.index):,} rows are labeled, {self.n_drawn:,} of them drawn"
        wrapped = (textwrap.fill(f"  {name:9} {text}", 110, subsequent_indent=" " * 12) for name, text in lines)
        return "\n".join([head, *wrapped]), table

    def _leading(self) -> list[tuple[str, str]]:
        return []

    def _figures(self) -> tuple[list[tuple[str, str]], Table]:
        """Named lines, and a table."""
        raise NotImplementedError

    @cached_property
    def _verdict(self) -> Verdict:
        state = self._state.proven
        pool = state.pool
        goal = GOALS[state.goal]
        if not pool.unlabeled.any():
            return self._when_all_are_labeled()
        if not all(own.is_tried for own in state.sampled) and state.goal != "find":
            return Verdict(False, "None of the new rows has been drawn and labeled yet. They are drawn first.")
        verdict = goal.verdict(state)
        if verdict.stop:
            return verdict
        remedy = 'They are offered once more. If you cannot tell their class, add a class such as "cannot tell".'
        if not pool.skipped_once.any():
            remedy = 'Label them after all, if need be with a new class such as "cannot tell".'
        if state.numbers:
            remedy = "Give them a number after all, if need be your best guess."
        if not (pool.unlabeled & ~pool.skipped).any():
            return Verdict(False, f"The goal is not met, and only skipped rows are left. {remedy} {verdict.reason}")
        if pool.skipped.any() and goal.is_barred(state):
            return Verdict(False, f"The skipped rows leave too much open to meet the goal. {remedy} {verdict.reason}")
        return verdict

    def _when_all_are_labeled(self) -> Verdict:
        return ALL_LABELED

    def _notes(self) -> Iterator[str]:
        if self.assumed:
            yield note("assumed random", "These figures assume that the first labels are a random sample.")
        if self._state.new_rows:
            yield described(self._state.new_rows)


def on_rows_without_labels(own: Sampled, allowance: str) -> Iterator[str]:
    """`allowance` is what a range does about them."""
    assert own.sample is not None
    least = NOTICEABLE * len(own.pool.index)
    new = own.sample.unreached & own.pool.unlabeled
    if new.sum() > least:
        finding = f"No drawn row speaks for {new.sum():,} new rows yet, so each range {allowance}."
        yield note("new rows", finding, "They are drawn first.")
    if (unknown := own.unaccounted @ (own.pool.declined & ~new)) > least:
        finding = (
            f"Rows that were skipped or left blank leave about {unknown:,.0f} rows unaccounted for. They need not be "
            f"like the others, so each range {allowance}."
        )
        yield note("skipped rows", finding, "Label the skipped rows.")
