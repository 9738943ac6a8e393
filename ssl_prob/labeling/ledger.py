"""What a work folder remembers: every answer, who gave it, and how its row came to be asked for."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

from ssl_prob.features.cells import Names, fold
from ssl_prob.labeling.dataset import Dataset
from ssl_prob.labeling.label_column import ordered_classes
from ssl_prob.labeling.tag_cells import TagNames, merged, tags_in

SOURCES = FILE, SHEET, SECOND_LOOK = "file", "sheet", "second look"  # of a label


class Vote(TypedDict):
    """One answer for one row."""

    label: str
    by: str  # empty if no name was given
    source: str


@dataclass(frozen=True)
class Ledger:
    """The dictionaries are keyed by id. The fields' names are those in state.json."""

    id_column: str = ""
    label_column: str = ""
    numbered: bool = False
    digest: str = ""  # of the input
    classes: list[str] = field(default_factory=list)  # those named by --class
    goal: str = "classify"
    positive: str = ""
    recall: float = 0.95
    first_labels: str = ""  # "random" or "chosen", once the user has said which
    encoder: str = ""
    tags: str = ""  # the mark between a row's tags; empty if a row has one class
    late_tags: list[str] = field(
        default_factory=list
    )  # added after the first round, so the input does not speak of them
    places: dict[str, list[str]] = field(default_factory=dict)  # of a folder's files: the path, and a digest
    given: dict[str, str] = field(default_factory=dict)  # the input's own labels
    first: list[str] = field(default_factory=list)  # the rows that had one before labeling began
    answers: dict[str, str] = field(default_factory=dict)  # those in use
    votes: dict[str, list[Vote]] = field(default_factory=dict)  # all answers, the oldest first
    skipped: list[str] = field(default_factory=list)
    asked: list[str] = field(default_factory=list)
    loop: dict[str, Any] = field(default_factory=dict)  # its own record: each draw, with its probability and prediction
    uniform: list[str] = field(default_factory=list)  # drawn by the page or under format 1, and not yet in that record
    queried: dict[str, str] = field(default_factory=dict)  # the row's label when it was last put on a sheet
    seen: dict[str, dict[str, str]] = field(default_factory=dict)  # the row's cells when it was asked for
    journaled: int = 0  # the number of the last line that was taken in from the page's journal

    @property
    def labels(self) -> dict[str, str]:
        return self.given | self.answers

    def all_classes(self) -> list[str]:
        """Or all tags."""
        return ordered_classes([*self.classes, *self.named_in(set(self.labels.values()))], self.noun)

    @property
    def noun(self) -> str:
        return "tags" if self.tags else "classes"

    def named_in(self, labels: Iterable[str]) -> list[str]:
        return tags_in(labels, self.tags) if self.tags else list(labels)

    def names(self, classes: Iterable[str] | None = None) -> Names:
        """Whose `find` gives the label that an answer means, in its one spelling."""
        classes = self.all_classes() if classes is None else classes
        return TagNames(classes, self.tags) if self.tags else Names(classes)

    def together(self, one: str | None, other: str | None) -> str | None:
        """What two labels say together, unless they contradict each other. Tags may be known only in part."""
        if one == other or one is None or other is None:
            return one if one == other else None
        return merged(one, other, self.tags) if self.tags else None

    def label_of(self, id_: str) -> str | None:
        return self.answers.get(id_, self.given.get(id_))

    def is_settled(self, id_: str) -> bool:
        """Whether the row's label has had a second look."""
        looks = [vote["label"] for vote in self.votes.get(id_, []) if vote["source"] == SECOND_LOOK]
        return looks[-1:] == [self.label_of(id_)]

    def overrules_input(self, id_: str) -> bool:
        """Whether a second look has replaced the label that the input still has."""
        label = self.given.get(id_)
        seen = Vote(label=label or "", by="", source=FILE) in self.votes.get(id_, [])
        return seen and self.is_settled(id_) and self.label_of(id_) != label

    def disagreements(self) -> dict[str, list[Vote]]:
        """The rows on which people differ. Someone who corrects their own answer differs from no one."""
        return {id_: votes for id_, votes in self.votes.items() if len(set(_last_words(votes).values())) > 1}

    def copy(self) -> "Ledger":
        """One that `record` may change."""
        return replace(self, answers=dict(self.answers), votes=dict(self.votes))

    def record(self, id_: str, vote: Vote) -> None:
        """A second look decides the label. Until then the input's label stands, or else the commonest answer."""
        votes = self.votes.get(id_, [])
        if id_ in self.given and (own := Vote(label=self.given[id_], by="", source=FILE)) not in votes:
            votes = [*votes, own]
        if vote in votes[-1:] or (vote in votes and vote["source"] == SHEET):  # the sheet was read before
            return
        settled, self.votes[id_] = self.is_settled(id_), [*votes, vote]
        if vote["source"] == SECOND_LOOK:
            self.answers[id_] = vote["label"]
            if vote["label"] == self.given.get(id_):
                del self.answers[id_]
        elif not settled:
            [(commonest, _)] = Counter(_last_words(self.votes[id_]).values()).most_common(1)  # on a tie, the first
            self.answers[id_] = self.given.get(id_, commonest)

    def complete(self, id_: str, vote: Vote) -> None:
        """With more tags known. The earlier answers that it takes in are no disagreement."""
        others = [old for old in self.votes.get(id_, []) if self.together(old["label"], vote["label"]) != vote["label"]]
        self.votes[id_], self.answers[id_] = [*others, vote], vote["label"]

    def withdraw(self, id_: str) -> None:
        self.answers.pop(id_, None)
        self.votes.pop(id_, None)


def handed_out(ledger: Ledger, data: Dataset, ids: Sequence[str], doubted: Sequence[str]) -> Ledger:
    """After sheets were written that ask for `ids`, and for a second look at `doubted`."""
    return replace(
        ledger,
        asked=list(dict.fromkeys([*ledger.asked, *ids])),
        queried=ledger.queried | {id_: ledger.label_of(id_) or "" for id_ in (*doubted, *ids) if ledger.label_of(id_)},
        seen=ledger.seen | {id_: data.cells(id_) for id_ in (*ids, *doubted)},
    )


def _last_words(votes: Sequence[Vote]) -> dict[str, str]:
    """Each person's latest label. Answers with no name, and the input's labels, are taken to be one person's."""
    return {fold(vote["by"]): vote["label"] for vote in votes}
