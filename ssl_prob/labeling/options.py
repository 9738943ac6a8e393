"""The options that say what the labels are for. The work folder remembers them."""

from dataclasses import replace
from typing import NamedTuple

from ssl_prob.features.cells import Names, listed
from ssl_prob.labeling.ledger import Ledger


class Options(NamedTuple):
    """As given in this run: None leaves what the folder remembers."""

    goal: str | None = None
    positive: str | None = None
    recall: float | None = None
    first_labels: str | None = None


def with_options(ledger: Ledger, given: Options) -> Ledger:
    """The ledger with these options, if they fit together. A class to aim at is forgotten with its goal."""
    goal = given.goal or ledger.goal
    positive = (ledger.positive if goal == ledger.goal else "") if given.positive is None else given.positive.strip()
    if goal == "find" and not positive:
        raise ValueError("--goal find needs the class to look for. Add --positive CLASS.")
    if given.recall is not None and goal != "find":
        raise ValueError("--recall says when a search may stop. Add --goal find, or leave it out.")
    if given.recall is not None and not 0 < given.recall <= 1:
        raise ValueError(f"--recall is a share above 0 and at most 1, such as 0.95, not {given.recall:g}.")
    return replace(
        ledger,
        goal=goal,
        positive=positive,
        recall=given.recall or ledger.recall,
        first_labels=given.first_labels or ledger.first_labels,
    )


def positive_class(ledger: Ledger) -> str | None:
    """--positive as the labels spell it. Until they name two classes, it may be one that they lack."""
    known = ledger.all_classes()
    if (name := Names(known).find(ledger.positive)) or len(known) < 2 or not ledger.positive:
        return name or ledger.positive or None
    raise ValueError(
        f"--positive {ledger.positive!r} is not one of the classes ({listed(known)}). "
        f"Correct it, or add --class {ledger.positive!r} if no row has that label yet."
    )
