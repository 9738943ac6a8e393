"""How a loop stands."""

import textwrap
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ssl_prob.errors import note
from ssl_prob.labeling import figures
from ssl_prob.labeling.goals import find
from ssl_prob.labeling.goals.base import Goal, Verdict
from ssl_prob.labeling.history import Label
from ssl_prob.labeling.sampled import unknown_rows
from ssl_prob.labeling.state import State
from ssl_prob.validation.draws import Range, Sample, worth
from ssl_prob.validation.stopping import LEAST_A_CLASS, Accuracy

REVIEW = 0.2  # a label that the model finds less likely than this, as a share of its own choice, is worth a second look


class Status:
    """What `loop.status()` returns. Each figure is worked out on first use, and later answers do not change it."""

    def __init__(self, state: Any, goal: Goal) -> None:
        self._state, self._goal = state, goal

    @property
    def stop(self) -> bool:
        return self._verdict.stop

    @property
    def reason(self) -> str:
        return self._verdict.reason

    @property
    def n_labeled(self) -> int:
        return len(self._state.history.labels)

    @property
    def n_drawn(self) -> int:
        """The labels of drawn rows, on which the ranges rest."""
        return self._state.n_drawn

    @property
    def assumed(self) -> bool:
        """Whether the figures take first labels for random that are not known to be."""
        return self._state.proven is not self._state

    @cached_property
    def accuracy(self) -> Accuracy | None:
        """On new rows like those of X. None until there is a fit, and a drawn row has a label."""
        state = self._state
        return figures.accuracy(state, state.sample) if state.sample and state.learned.can_fit else None

    @cached_property
    def precision(self) -> pd.DataFrame | None:
        return self._by_class(figures.precision)

    @cached_property
    def recall(self) -> pd.DataFrame | None:
        return self._by_class(figures.recall)

    @cached_property
    def counts(self) -> pd.DataFrame:
        """The rows of X in each class, the labeled ones included."""
        state = self._state
        table = self._frame(state.counts)
        if self.remaining is not None and state.aim.positive in state.history.classes:
            k, tally = state.history.classes.index(state.aim.positive), state.learned.tally
            others, (estimate, _, most) = np.arange(len(tally)) != k, self.remaining
            left, shares = state.history.n_rows - tally.sum(), (state.counts.estimate - tally + 1e-9) * others
            table["estimate"] = tally + (left - estimate) * shares / max(shares.sum(), 1e-300)
            table.iloc[k] = tally[k] + np.array(self.remaining)
            if len(tally) == 2:
                table.iloc[1 - k, 1:] = tally[1 - k] + left - np.array([most, 0])
            table["low"], table["high"] = table.min(axis=1), table.max(axis=1)
        return table

    @cached_property
    def worth(self) -> pd.Series:
        """For each class, the plain random labels that would give so narrow a count."""
        return pd.Series(worth(Range(*self.counts.to_numpy().T), self._state.history.n_rows), self.counts.index)

    @cached_property
    def found(self) -> int | None:
        return find.search_of(self._state).found if self._state.aim.goal == "find" else None

    @cached_property
    def remaining(self) -> Range | None:
        """The rows that a search has not found yet."""
        return find.remaining(self._state) if self._state.aim.goal == "find" else None

    @cached_property
    def found_share(self) -> Range | None:
        """The recall of a search."""
        if self.found is None or self.remaining is None:
            return None
        estimate, high, low = (self.found / max(self.found + rest, 1e-300) for rest in self.remaining)
        return Range(estimate, low, high)

    @cached_property
    def rare(self) -> Label:
        """The class that "classify" seeks out, and on whose figures it stops; or None."""
        k = figures.rare_class(self._state)
        return None if k is None else self._state.history.classes[k]

    @property
    def doubtful(self) -> np.ndarray:
        """The positions of the labeled rows, the likeliest to be wrong first."""
        return self.doubts.index.to_numpy()

    @cached_property
    def doubts(self) -> pd.DataFrame:
        """In that order: each row's label, its probability and the likeliest class, from a fit without that label."""
        state, rows = self._state, self._state.learned.labeled
        p, codes = state.p[rows], state.learned.codes[rows]
        own, names = p[np.arange(len(rows)), codes], np.array(state.history.classes, object)
        odds = own / p.max(1, initial=0.0)
        columns = {
            "label": names[codes],
            "suggested": names[p.argmax(1) if len(rows) else codes],
            "probability": own,
            # A fit with few labels of a class doubts them all.
            "review": (odds < REVIEW) & (state.learned.tally[codes] >= LEAST_A_CLASS),
        }
        return pd.DataFrame(columns, pd.Index(rows, name="row")).iloc[np.lexsort([own, odds])]

    @cached_property
    def disagreements(self) -> pd.DataFrame:
        return pd.DataFrame(self._state.history.disagreements(), columns=["row", "label", "by"])

    @cached_property
    def notes(self) -> tuple[str, ...]:
        return tuple(self._notes())

    def __repr__(self) -> str:
        lines = [("labeling", f"{'stop' if self.stop else 'go on'}. {self.reason}"), *self._figures()]
        lines += [
            ("count", f"{name!r}: {estimate:,.0f} (90%: {low:,.0f} to {high:,.0f})")
            for name, estimate, low, high in self.counts.itertuples()
        ]
        lines += [("note", text) for text in self.notes]
        head = f"{self.n_labeled:,} of {self._state.history.n_rows:,} rows are labeled, {self.n_drawn:,} of them drawn"
        return "\n".join(
            [head, *(textwrap.fill(f"  {name:9} {text}", 110, subsequent_indent=" " * 12) for name, text in lines)]
        )

    def _figures(self) -> Iterator[tuple[str, str]]:
        if self.accuracy:
            estimate, (low, high), _ = self.accuracy
            yield "accuracy", f"{estimate:.1%} (90%: {low:.1%} to {high:.1%})"

    @cached_property
    def _verdict(self) -> Verdict:
        history = self._state.history
        if not history.unlabeled.any():
            return Verdict(True, "All rows are labeled.")
        verdict = self._goal.verdict(self._state.proven)
        if verdict.stop or (history.unlabeled & ~history.mask(history.skipped)).any():
            return verdict
        return Verdict(True, f"Only skipped rows are left, and the goal is not met. {verdict.reason}")

    def _notes(self) -> Iterator[str]:
        state, history = self._state, self._state.history
        if self.assumed:
            yield note("assumed random", "These figures assume that the first labels are a random sample.")
        if state.aim.goal == "find":
            if find.search_of(state).misled:
                yield note(
                    "ranking misleads", "The model's ranking did worse than chance, so rows are now read at random."
                )
        elif state.sample is None:
            yield note("no draws", "No drawn row has a label yet, so the counts are the model's guess.")
        elif (unknown := unknown_rows(history, state.sample)) > 0.005 * history.n_rows:
            finding = (
                f"Rows that were skipped or added leave about {unknown:,.0f} rows unaccounted for. They need not be "
                "like the others, so each range allows for the worst case."
            )
            yield note("skipped rows", finding, "Label the skipped rows, or ask for more.")
        if disputed := self.disagreements["row"].nunique():
            yield note("disagreements", f"People disagree on {disputed:,} of the rows. The latest answer is used.")

    def _by_class(self, figure: Callable[[State, Sample], Range]) -> pd.DataFrame | None:
        state = self._state
        return self._frame(figure(state, state.sample)) if state.sample and state.learned.can_fit else None

    def _frame(self, figure: Range) -> pd.DataFrame:
        return pd.DataFrame(figure._asdict(), pd.Index(self._state.history.classes, name="class"))
