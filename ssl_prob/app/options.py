"""The options that say how to read the file and what the labels are for. The work folder remembers them all."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from ssl_prob.app.encoders import NONE, is_function, lasting
from ssl_prob.features.cells import fold, number

Progress = Callable[[str], None]
_FOR_NUMBERS = {"classify": "predict", "count": "estimate"}
_FOR_CLASSES = {"predict": "classify", "estimate": "count"}


class Options(NamedTuple):
    """None and an empty list leave what the folder remembers. The fields' names are those in its log."""

    label: str | None = None  # of a folder: the name of the sheets' label column
    id: str | None = None
    text: Sequence[str] = ()
    ignore: Sequence[str] = ()
    use: Sequence[str] = ()
    classes: Sequence[str] = ()
    missing_label: Sequence[str] = ()
    encoding: str | None = None
    decimal: str | None = None
    tags: str | None = None
    goal: str | None = None
    positive: str | None = None
    recall: float | None = None
    first_labels: str | None = None
    encoder: str | None = None
    error_costs: Sequence[Sequence[Any]] = ()  # true class, predicted class, cost. Of two for one error, the last holds
    group: str | None = None
    numeric: bool | None = None  # the log has how the numbers are written instead
    guesses: Sequence[str] = ()
    twice: float | None = None


def in_force(remembered: Mapping[str, Any], given: Options) -> Options:
    """The given options over the remembered ones, if they fit together. A class to aim at goes with its goal."""
    old = Options(**{name: remembered[name] for name in Options._fields if name in remembered})
    goal = given.goal or old.goal or ("count" if given.group else "classify")
    positive = old.positive if goal == old.goal else None
    if given.positive is not None:
        positive = given.positive.strip() or None
    _check_aim(goal, positive, given.recall)
    if given.encoder is None and is_function(old.encoder or ""):
        raise ValueError(
            f"The last round used --encoder {old.encoder}, and code is run only when you name it. Give it again, "
            f"or say --encoder {NONE}."
        )
    roles = {"--ignore": given.ignore, "--use": given.use, "--guess": given.guesses}
    for one, other in combinations(roles, 2):
        if both := set(roles[one]) & set(roles[other]):
            raise ValueError(f"{one} and {other} both name {both.pop()!r}. Keep one.")
    if given.twice is not None and not 0 <= given.twice <= 1:
        raise ValueError(f"--twice is a share from 0 to 1, such as 0.2, not {given.twice:g}.")
    return Options(
        label=given.label or old.label,
        id=given.id or old.id,
        text=_merged(given.text or _merged(old.text, (), given.guesses), (), given.ignore),
        ignore=_merged(old.ignore, given.ignore, [*given.use, *given.text, *given.guesses]),
        use=_merged(old.use, given.use, [*given.ignore, *given.guesses]),
        classes=_declared(_merged(old.classes, (), given.missing_label), given.classes),
        missing_label=_merged(old.missing_label, given.missing_label, given.classes),
        encoding=given.encoding or old.encoding,
        decimal=given.decimal or old.decimal,
        tags=(old.tags or "") if given.tags is None else _separator(given.tags),
        goal=goal,
        positive=positive,
        recall=given.recall or old.recall or 0.95,
        first_labels=given.first_labels or old.first_labels,
        encoder=old.encoder if given.encoder is None else lasting(given.encoder.strip()),
        error_costs=[*old.error_costs, *given.error_costs],
        group=old.group if given.group is None else given.group.strip() or None,
        numeric=bool(old.numeric) if given.numeric is None else given.numeric,
        guesses=_merged(old.guesses or (), given.guesses, [*given.ignore, *given.use, *given.text]),
        twice=old.twice if given.twice is None else given.twice,
    )


def for_label_type(options: Options, given: Options) -> Options:
    """With the goal that suits the labels. What the folder remembers of classes is dropped if they are numbers."""
    goal = options.goal or ""
    if not options.numeric:
        if given.goal in _FOR_CLASSES:
            raise ValueError(
                f"--goal {goal} is for labels that are numbers. Add --numeric, or say --goal {_FOR_CLASSES[goal]}."
            )
        return options._replace(goal=_FOR_CLASSES.get(goal, goal))
    if options.guesses:
        raise ValueError(
            "--guess is for guesses of a class, and these labels are numbers. A guessed number is learned from like "
            f"any column: say --use {options.guesses[0]!r} instead."
        )
    of_classes = {
        "--goal find": goal == "find",
        "--class": given.classes,
        "--tags": given.tags,
        "--positive": given.positive,
        "--error-cost": given.error_costs,
    }
    if option := next((name for name, value in of_classes.items() if value), None):
        remedy = "Say --goal predict or --goal estimate" if goal == "find" else "Leave it out"
        raise ValueError(f"{option} is for classes, and these labels are numbers. {remedy}, or say --no-numeric.")
    return options._replace(goal=_FOR_NUMBERS.get(goal, goal), classes=[], tags="", positive=None, error_costs=[])


def error_costs_of(words: Sequence[str]) -> list[list[Any]]:
    """From the three values of each --error-cost."""
    costs = []
    for start in range(0, len(words), 3):
        true, predicted, written = (word.strip() for word in [*words[start:], "", ""][:3])
        cost = number(written)
        if not (true and predicted) or cost is None or not 0 <= cost < math.inf:
            raise ValueError(
                "--error-cost takes the true class, the predicted class and a cost of 0 or more, as in "
                f"--error-cost fraud fine 10. It was given {true!r}, {predicted!r} and {written!r}."
            )
        if fold(true) == fold(predicted):
            raise ValueError(f"To predict {true!r} for {true!r} is no error. Give --error-cost two different classes.")
        costs.append([true, predicted, float(cost)])
    return costs


def _merged(old: Sequence[str], new: Sequence[str], revoked: Sequence[str]) -> list[str]:
    gone = set(map(fold, revoked))
    return list(dict.fromkeys([*(name for name in old if fold(name) not in gone), *new]))


def _declared(old: list[str], new: Sequence[str]) -> list[str]:
    """To name all classes again is to put them in order."""
    return list(dict.fromkeys(new if set(new) >= set(old) else [*old, *new]))


def _separator(given: str) -> str:
    separator = given.strip() or given[:1]
    if re.search(r"[\w?]", separator):
        raise ValueError(f"--tags takes the mark between a row's tags, such as ';' or ',', not {separator!r}.")
    return separator


def _check_aim(goal: str, positive: str | None, recall: float | None) -> None:
    if goal == "find" and not positive:
        raise ValueError("--goal find needs the class to look for. Add --positive CLASS.")
    if recall is not None and goal != "find":
        raise ValueError("--recall says when a search may stop. Add --goal find, or leave it out.")
    if recall is not None and not 0 < recall <= 1:
        raise ValueError(f"--recall is a share above 0 and at most 1, such as 0.95, not {recall:g}.")
