"""The options that say what the labels are for. The work folder remembers them."""

import re
from dataclasses import replace
from typing import NamedTuple

from ssl_prob.features.cells import Names, listed
from ssl_prob.labeling.encoders import NONE, is_function, lasting
from ssl_prob.labeling.ledger import Ledger
from ssl_prob.labeling.tag_cells import is_tag


class Options(NamedTuple):
    """As given in this run: None leaves what the folder remembers."""

    goal: str | None = None
    positive: str | None = None
    recall: float | None = None
    first_labels: str | None = None
    encoder: str | None = None
    tags: str | None = None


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
    if given.encoder is None and is_function(ledger.encoder):
        raise ValueError(
            f"The last round used --encoder {ledger.encoder}, and code is run only when you name it. Give it again, "
            f"or say --encoder {NONE}."
        )
    return replace(
        _with_tags(ledger, given.tags),
        encoder=ledger.encoder if given.encoder is None else lasting(given.encoder.strip()),
        goal=goal,
        positive=positive,
        recall=given.recall or ledger.recall,
        first_labels=given.first_labels or ledger.first_labels,
    )


def _with_tags(ledger: Ledger, separator: str | None) -> Ledger:
    """Until there are answers, it can still be changed how the labels are read. The loop then starts afresh."""
    if separator is None or (separator := separator.strip() or separator[:1]) == ledger.tags:
        return ledger
    if re.search(r"[\w?]", separator):
        raise ValueError(f"--tags takes the mark between a row's tags, such as ';' or ',', not {separator!r}.")
    if ledger.answers:
        was = f"--tags {ledger.tags!r}" if ledger.tags else "no --tags"
        raise ValueError(f"The answers in this work folder were read with {was}. Keep to that, or use another --out.")
    classes = [name for name in ledger.classes if not separator or is_tag(name, separator)]
    return replace(ledger, tags=separator, classes=classes, digest="", loop={}, late_tags=[])


def positive_class(ledger: Ledger) -> str | None:
    """--positive as the labels spell it. Until they name two classes, it may be one that they lack."""
    known = ledger.all_classes()
    if (name := Names(known).find(ledger.positive)) or len(known) < 2 or not ledger.positive:
        return name or ledger.positive or None
    raise ValueError(
        f"--positive {ledger.positive!r} is not one of the {ledger.noun} ({listed(known)}). "
        f"Correct it, or add --class {ledger.positive!r} if no row has that label yet."
    )
