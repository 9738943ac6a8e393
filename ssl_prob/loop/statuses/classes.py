"""How a loop of classes or tags stands."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ssl_prob.api.value import Value, spelled, tags_value, value_in
from ssl_prob.api.value_input import value_input
from ssl_prob.display import Table
from ssl_prob.ensemble.tags import with_their_tags
from ssl_prob.errors import note, topic_of
from ssl_prob.estimation import baseline
from ssl_prob.estimation.accuracy import Accuracy
from ssl_prob.estimation.draws import Range
from ssl_prob.estimation.people import agreement_of
from ssl_prob.estimation.stopping import ALL_LABELED, Verdict, stopping
from ssl_prob.estimation.totals import worth
from ssl_prob.features.cells import listed
from ssl_prob.labels.evidence import Name
from ssl_prob.labels.types import CLASS
from ssl_prob.loop import figures
from ssl_prob.loop.doubts import doubts_of
from ssl_prob.loop.goals import classify, find
from ssl_prob.loop.questions import QuestionState
from ssl_prob.loop.state import State
from ssl_prob.loop.statuses.base import Standing, on_rows_without_labels
from ssl_prob.loop.statuses.sources import comparison_of, confusions_of, people_of
from ssl_prob.runtime.precision import in_float64


class Status(Standing):
    """What `loop.status()` returns for classes and tags."""

    @cached_property
    def accuracy(self) -> Accuracy | None:
        """On new rows like those of X. None until there is a fit and a drawn row has a label, and with tags."""
        own = self._state.questions.get(CLASS)
        return figures.measured_accuracy(own) if own else None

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

    @cached_property
    def doubts(self) -> pd.DataFrame:
        """For the `doubtful`: each row's label, its probability and the likeliest one, from a fit without it."""
        return doubts_of(self._state)

    @cached_property
    def sources(self) -> pd.DataFrame | None:
        """As `fit.sources`, measured on the drawn rows; None without guesses."""
        return self._state.fit.sources if self._state.data.guesses and self._state.can_fit else None

    @cached_property
    def confusions(self) -> pd.DataFrame:
        """Each `source`, a `true` class, the `guess` that it often gives for that, and the `share` of such rows."""
        return confusions_of(self._state)

    @cached_property
    def comparison(self) -> str | None:
        """The best source alone, and the guesses with your labels, in a sentence or two; None without guesses."""
        if self.sources is None:
            return None
        found = self._state.each(figures.measured_accuracy)
        measured = [(each.estimate, *each.interval) for each in found if each]
        return comparison_of(self.sources, Range(*np.mean(measured, axis=0)) if measured else None, self.n_labeled)

    @cached_property
    def people(self) -> pd.DataFrame | None:
        """By person, on the rows that others answered too: `answers`, `agreement`, and `accuracy` with a range."""
        return people_of(self._state)

    @cached_property
    def agreement(self) -> float | None:
        """The chance that two people give a row the same answer; None if no row has several."""
        tallies = [own.shared.tallies for own in self._state.questions.values() if own.shared.rows]
        return agreement_of(np.concatenate(tallies)) if tallies else None

    @property
    def reliability(self) -> str:
        if self.agreement is None or not any(own.fallibility for own in self._state.questions.values()):
            return super().reliability
        return f"Two people agree {self.agreement:.0%} of the time, and the ranges allow for their errors."

    def _leading(self) -> list[tuple[str, str]]:
        return [("guesses", self.comparison)] if self.comparison else []

    def _figures(self) -> tuple[list[tuple[str, str]], Table]:
        lines = []
        if self.accuracy:
            estimate, (low, high), _ = self.accuracy
            lines.append(("accuracy", f"{estimate:.1%} (90%: {low:.1%} to {high:.1%})"))
        elif self.precision is not None and self.recall is not None:
            for name, shares in (("precision", self.precision), ("recall", self.recall)):
                lines += [(name, f"{tag!r}: {text}") for tag, text in spelled(shares).items()]
        counts = [
            [str(name), f"{n:,.0f}", f"{low:,.0f} to {high:,.0f}"] for name, n, low, high in self.counts.itertuples()
        ]
        return lines, Table([self._state.history.type.noun, "rows", "90% range"], counts)

    def _when_all_are_labeled(self) -> Verdict:
        if self.found == 0:
            return Verdict(False, f"All rows are labeled, and none has the label {self._state.positive!r}.")
        return ALL_LABELED

    def _notes(self) -> Iterator[str]:
        state = self._state
        yield from super()._notes()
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
        if not any(map(figures.is_measured, self._state.questions.values())):
            return None
        return self._frame(lambda own: figures.true_shares(own, figure(own)))

    def _frame(self, figure: Callable[[QuestionState], Any]) -> pd.DataFrame:
        history = self._state.history
        index = pd.Index(history.classes, name=history.type.noun)
        return pd.DataFrame(self._state.by_class(figure, (3,)).T, index, list(Range._fields))


def value_of(state: State) -> Any:
    """`sp.value` of the fit. The gain is judged on the plain random labels, and the other figures are the loop's."""
    values = state.each(lambda own: _value(own, state.proven.questions[own.question.key]))
    return values[0] if CLASS in state.questions else tags_value(dict(zip(state.questions, values, strict=True)))


@in_float64
def _value(own: QuestionState, proven: QuestionState) -> Value:
    random = own.uniform
    case = value_input(own.fit, own.learned.data.shared, own.learned.targets, random)
    found = value_in(case._replace(assumed=own is not proven, drawn=own.drew_all))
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

    precision = by_class(figures.true_shares(own, figures.precision(own)), own.said)
    recall = by_class(figures.true_shares(own, figures.recall(own)), own.codes)
    accuracy = figures.measured_accuracy(own)
    return replace(found, accuracy=accuracy, baseline=measured.baseline, precision=precision, recall=recall)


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
    yield from on_rows_without_labels(own, "allows for the worst case")
