"""How a loop stands."""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ssl_prob.api.value import Value, spelled, tags_value, value_in
from ssl_prob.api.value_input import value_input
from ssl_prob.display import Displayed, Table
from ssl_prob.ensemble.tags import with_their_tags
from ssl_prob.errors import note, topic_of
from ssl_prob.estimation import baseline
from ssl_prob.estimation.accuracy import Accuracy
from ssl_prob.estimation.draws import Range
from ssl_prob.estimation.stopping import ALL_LABELED, Verdict, stopping
from ssl_prob.estimation.totals import worth
from ssl_prob.features.cells import listed
from ssl_prob.labels.evidence import Name
from ssl_prob.labels.types import CLASS
from ssl_prob.loop import figures
from ssl_prob.loop.doubts import disagreements_of, doubts_of
from ssl_prob.loop.goals import GOALS, classify, find
from ssl_prob.loop.new_rows import NewRows, described
from ssl_prob.loop.state import QuestionState, State
from ssl_prob.runtime.precision import in_float64

NOTICEABLE = 0.005  # of all rows, from which those that the draws say nothing about get a note


class Status(Displayed):
    """What `loop.status()` returns. Each figure is worked out on first use, and later answers do not change it."""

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

    @cached_property
    def accuracy(self) -> Accuracy | None:
        """On new rows like those of X. None until there is a fit and a drawn row has a label, and with tags."""
        own = self._state.questions.get(CLASS)
        found = own and figures.performance(own)
        return found.accuracy if found else None

    @cached_property
    def precision(self) -> pd.DataFrame | None:
        return self._shares(figures.precision)

    @cached_property
    def recall(self) -> pd.DataFrame | None:
        return self._shares(figures.recall)

    @cached_property
    def counts(self) -> pd.DataFrame:
        """The rows of X in each class, or with each tag, the labeled ones included."""
        return self._frame(self._counts)

    @cached_property
    def worth(self) -> pd.Series:
        """For each class, the plain random labels that would give so narrow a count."""
        return pd.Series(worth(Range(*self.counts.to_numpy().T), len(self._state.data.index)), self.counts.index)

    @cached_property
    def found(self) -> int | None:
        return find.search_of(self._state).found if self._state.goal == "find" else None

    @cached_property
    def remaining(self) -> Range | None:
        """The rows that a search has not found yet."""
        return find.remaining(self._state) if self._state.goal == "find" else None

    @cached_property
    def found_share(self) -> Range | None:
        """The recall of a search."""
        if self.found is None or self.remaining is None:
            return None
        estimate, high, low = (self.found / max(self.found + rest, 1e-300) for rest in self.remaining)
        return Range(estimate, low, high)

    @cached_property
    def rare(self) -> Name:
        """The class that "classify" seeks out, and on whose figures it stops; or None."""
        own = self._state.main
        k = figures.rare_class(own) if own else None
        return None if own is None or k is None else own.question.names[k]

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
        """In that order: each row's label, its probability and the likeliest label, from a fit without the row's."""
        return doubts_of(self._state)

    @cached_property
    def disagreements(self) -> pd.DataFrame:
        return disagreements_of(self._state)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        return tuple(self._notes())

    def _shown(self) -> tuple[str, Table]:
        lines = [("labeling", f"{'stop' if self.stop else 'go on'}. {self.reason}")]
        if self.accuracy:
            estimate, (low, high), _ = self.accuracy
            lines.append(("accuracy", f"{estimate:.1%} (90%: {low:.1%} to {high:.1%})"))
        elif self.precision is not None and self.recall is not None:
            for name, shares in (("precision", self.precision), ("recall", self.recall)):
                lines += [(name, f"{tag!r}: {text}") for tag, text in spelled(shares).items()]
        lines += [("note", text) for text in self.notes]
        head = f"{self.n_labeled:,} of {len(self._state.data.index):,} rows are labeled, {self.n_drawn:,} of them drawn"
        wrapped = (textwrap.fill(f"  {name:9} {text}", 110, subsequent_indent=" " * 12) for name, text in lines)
        counts = [
            [str(name), f"{n:,.0f}", f"{low:,.0f} to {high:,.0f}"] for name, n, low, high in self.counts.itertuples()
        ]
        return "\n".join([head, *wrapped]), Table([self._state.history.type.noun, "rows", "90% range"], counts)

    @cached_property
    def _verdict(self) -> Verdict:
        state = self._state.proven
        pool = state.pool
        goal = GOALS[state.goal]
        if not pool.unlabeled.any():
            if self.found == 0:
                return Verdict(False, f"All rows are labeled, and none has the label {state.positive!r}.")
            return ALL_LABELED
        if (
            any(figures.n_untried(own) > figures.FEW_NEW * len(pool.index) for own in state.aimed)
            and state.goal != "find"
        ):
            return Verdict(False, "None of the new rows has been drawn and labeled yet. They are drawn first.")
        verdict = goal.verdict(state)
        if verdict.stop:
            return verdict
        remedy = 'They are offered once more. If you cannot tell their class, add a class such as "cannot tell".'
        if not pool.skipped_once.any():
            remedy = 'Label them after all, if need be with a new class such as "cannot tell".'
        if not (pool.unlabeled & ~pool.skipped).any():
            return Verdict(False, f"The goal is not met, and only skipped rows are left. {remedy} {verdict.reason}")
        if pool.skipped.any() and goal.is_barred(state):
            return Verdict(False, f"The skipped rows leave too much open to meet the goal. {remedy} {verdict.reason}")
        return verdict

    def _notes(self) -> Iterator[str]:
        state = self._state
        if self.assumed:
            yield note("assumed random", "These figures assume that the first labels are a random sample.")
        if state.new_rows:
            yield described(state.new_rows)
        if state.goal != "find":
            yield from with_their_tags({key: list(_on_the_draws(own)) for key, own in state.questions.items()})
        if disputed := self.disagreements["row"].nunique():
            tied = np.any(state.each(lambda own: (own.codes < 0) & ~own.pool.unlabeled), axis=0)[
                self.disagreements["row"].unique()
            ]
            finding = f"People disagree on {disputed:,} of the rows. The commonest answer is used."
            if tied.any():
                finding += f" On {tied.sum():,} there is a tie, and the ranges allow for either answer."
            yield note("disagreements", finding)
        absent = [key for key, own in state.questions.items() if key != CLASS and not own.learned.tally[1]]
        if absent and state.can_fit:
            finding = f"No row has the tag {listed(absent)} yet, so that is never predicted."
            yield note("absent tag", finding, "If you know of such a row, label it.")

    def _counts(self, own: QuestionState) -> np.ndarray:
        """A search counts its own class by its finds and what may remain."""
        counts = np.array(own.counts)
        k = own.named
        if self.remaining is None or k is None:
            return counts
        sure = np.bincount(own.codes[own.codes >= 0], minlength=counts.shape[1])
        n_left = np.sum(own.codes < 0)
        shares = (counts[0] - sure + 1e-9) * (np.arange(len(sure)) != k)
        counts[0] = sure + (n_left - self.remaining.estimate) * shares / max(shares.sum(), 1e-300)
        counts[:, k] = sure[k] + np.array(self.remaining)
        if len(sure) == 2:
            counts[1:, 1 - k] = sure[1 - k] + n_left - np.array([self.remaining.high, 0])
        return np.array([counts[0], counts.min(0), counts.max(0)])

    def _shares(self, figure: Callable[[QuestionState], Range]) -> pd.DataFrame | None:
        return self._frame(figure) if any(map(figures.is_measured, self._state.questions.values())) else None

    def _frame(self, figure: Callable[[QuestionState], Any]) -> pd.DataFrame:
        history = self._state.history
        index = pd.Index(history.classes, name=history.type.noun)
        return pd.DataFrame(self._state.by_class(figure, (3,)).T, index, list(Range._fields))


def value_of(state: State) -> Any:
    """`sp.value` of the fit. The gain is judged on the plain random labels, and the other figures are the loop's."""
    if not state.can_fit:
        return None
    values = state.each(lambda own: _value(own, state.proven.questions[own.question.key]))
    return values[0] if CLASS in state.questions else tags_value(dict(zip(state.questions, values, strict=True)))


@in_float64
def _value(own: QuestionState, proven: QuestionState) -> Value:
    random = own.pool.index.mask(draw.row for draw in own.design.draws if draw.uniform)
    case = value_input(own.fit, own.learned.data.shared, own.learned.targets, random)
    found = value_in(case._replace(assumed=own is not proven))
    if own.costs is not None:  # those notes are about the likeliest class, which is then not what is predicted
        found = replace(found, notes=tuple(text for text in found.notes if topic_of(text) not in baseline.TOPICS))
    advice = classify.verdict_on([proven]) if own.pool.unlabeled.any() else ALL_LABELED
    measured = figures.performance(own)
    curve = measured.accuracy if measured and found.accuracy else None
    found = replace(
        found, stopping=stopping(advice, curve, found.room, len(own.learned.labeled), int(own.pool.unlabeled.sum()))
    )
    if measured is None:
        return replace(found, accuracy=None, baseline=None, precision={}, recall={})

    def by_class(shares: Range, among: np.ndarray) -> dict[Name, Accuracy]:
        sizes = np.bincount(among[own.codes >= 0], minlength=len(own.fit.classes)).tolist()
        lines = zip(own.fit.classes.tolist(), np.transpose(shares).tolist(), sizes, strict=True)
        return {name: Accuracy(estimate, (low, high), n) for name, (estimate, low, high), n in lines if n}

    precision = by_class(figures.precision(own), own.said)
    recall = by_class(figures.recall(own), own.codes)
    return replace(found, accuracy=measured.accuracy, baseline=measured.baseline, precision=precision, recall=recall)


def _on_the_draws(own: QuestionState) -> Iterator[str]:
    if own.sample is None:
        yield note("no draws", "No drawn row has a label yet, so the counts are the model's guess.")
        return
    for k in own.overlooked:
        name = own.question.names[k]
        finding = (
            f"No row that was drawn before {name!r} was added has that class, though many since do. Earlier rows of it "
            "must have other labels, so the counts allow for that."
        )
        yield note("late class", finding, f"Name the class that they were given, with loop.split(that, {name!r}).")
    least = NOTICEABLE * len(own.pool.index)
    new = own.sample.unreached & own.pool.unlabeled
    if new.sum() > least:
        finding = f"No drawn row speaks for {new.sum():,} new rows yet, so each range allows for any label of theirs."
        yield note("new rows", finding, "They are drawn first.")
    if (unknown := own.unaccounted @ (own.pool.declined & ~new)) > least:
        finding = (
            f"Rows that were skipped or left blank leave about {unknown:,.0f} rows unaccounted for. They need not be "
            "like the others, so each range allows for the worst case."
        )
        yield note("skipped rows", finding, "Label the skipped rows.")
