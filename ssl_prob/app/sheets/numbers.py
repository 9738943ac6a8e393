"""Answers that are numbers: what a cell means, and which are held back until they are confirmed."""

import math
import re
from collections.abc import Sequence

from ssl_prob.app.dataset.number_column import CONFIRMED, far_among, on_far
from ssl_prob.app.workspace.following import numbers_besides
from ssl_prob.labels import number_cells
from ssl_prob.labels.number_cells import NumberStyle
from ssl_prob.labels.types import CLASS, Label, NumberType
from ssl_prob.loop.history import History
from ssl_prob.storage.sheets import Entry

SAME = 1e-8  # a spreadsheet saves a long number with fewer digits
_STORED = re.compile(r"-?\d+\.\d+")

Lines = Sequence[tuple[Entry, str | None]]  # with their ids


def number_of(entry: Entry, style: NumberStyle) -> float:
    """If the answer is no number, or may be two, the error says so."""
    if entry.typed and _STORED.fullmatch(entry.answer):
        return float(entry.answer)
    return number_cells.read(entry.answer.removesuffix(CONFIRMED), style)


def is_rounded(label: Label | None, of: Label | None) -> bool:
    """Whether two numbers differ by no more than a spreadsheet may have made them."""
    one, other = ((each or {}).get(CLASS) for each in (label, of))
    return isinstance(one, float) and isinstance(other, float) and math.isclose(one, other, rel_tol=SAME)


def held_back(history: History, lines: Lines) -> tuple[Lines, list[str]]:
    """The lines without the new numbers that lie far outside the rest, and a problem for each of those."""
    kind = history.type
    if not isinstance(kind, NumberType):
        return lines, []
    new = {}
    for i, (entry, id_) in enumerate(lines):
        try:
            value = number_of(entry, kind.style)
        except ValueError:
            continue
        if not (entry.answer.endswith(CONFIRMED) or is_rounded({CLASS: value}, history.labels.get(id_ or ""))):
            new[i] = value
    known = numbers_besides(history, {lines[i][1] or "" for i in new})
    far = far_among(new, known)
    others = [*known, *(value for i, value in new.items() if i not in far)]
    problems = [
        f"{lines[i][0].where}: {on_far(new[i], others, kind.style)} Correct it, or if it is right, write it as "
        f"{number_cells.written(new[i], kind.style)}{CONFIRMED}"
        for i in sorted(far)
    ]
    return [line for i, line in enumerate(lines) if i not in far], problems
