"""What was done on the page, a line for each key. A line is safe on disk far sooner than a whole state.json."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ssl_prob.labeling.ledger import SECOND_LOOK, SHEET, Ledger, Vote
from ssl_prob.labeling.tag_cells import not_knowing

JOURNAL = "journal.jsonl"


class Line(NamedTuple):
    """A new class, or all that is now said of one row."""

    number: int = 0  # the ledger counts the lines that it holds, so none is taken in twice
    new_class: str = ""
    id: str = ""
    label: str | None = None  # None withdraws the row's answer
    skipped: bool = False
    by: str = ""
    cells: Mapping[str, str] = {}  # as they were shown
    draws: Sequence[str] = ()  # the plain random draws that ended at this row, if it was in no batch


def append(folder: Path, line: Line) -> None:
    """The line is on disk when this returns. If it raises, nothing of the line is left."""
    rest = json.dumps(line._asdict()).encode() + b"\n"
    with (folder / JOURNAL).open("ab", buffering=0) as file:
        size = file.tell()
        try:
            while rest:  # a full disk may take a part
                rest = rest[file.write(rest) :]
            os.fsync(file.fileno())
        except OSError:
            file.truncate(size)
            raise


def replayed(folder: Path, ledger: Ledger) -> Ledger:
    """With the lines that it lacks. One that a kill cut short was never confirmed to the page."""
    path = folder / JOURNAL
    for row, text in enumerate(path.read_bytes().split(b"\n")[:-1] if path.exists() else [], 1):
        try:
            line = Line(**json.loads(text))
        except (ValueError, TypeError):
            raise ValueError(f"{path} is damaged in line {row}. Delete that line: only its answer is lost.") from None
        if line.number > ledger.journaled:
            ledger = applied(ledger, line)
    return ledger


def applied(ledger: Ledger, line: Line) -> Ledger:
    ledger = replace(ledger.copy(), journaled=line.number)
    if line.new_class:
        return _with_class(ledger, line.new_class)
    id_, old, was_skipped = line.id, ledger.label_of(line.id), line.id in ledger.skipped
    if line.label is None:
        ledger.withdraw(id_)
    elif line.label != old and ledger.together(old, line.label) == line.label:
        ledger.complete(id_, Vote(label=line.label, by=line.by, source=SHEET))
    elif line.label != old or line.skipped == was_skipped:  # the same label again confirms it
        ledger.record(id_, Vote(label=line.label, by=line.by, source=SHEET if old is None else SECOND_LOOK))
    return replace(
        ledger,
        skipped=[other for other in ledger.skipped if other != id_] + [id_] * line.skipped,
        asked=ledger.asked if id_ in ledger.given or id_ in ledger.asked else [*ledger.asked, id_],
        uniform=[*ledger.uniform, *line.draws],
        seen=ledger.seen | {id_: dict(line.cells)},
    )


def _with_class(ledger: Ledger, name: str) -> Ledger:
    """A new tag is unknown on the rows labeled so far."""
    ledger = replace(ledger, classes=sorted({*ledger.classes, name}))
    if not ledger.tags:
        return ledger
    unsure = cache(lambda label: not_knowing([name], label, ledger.tags))
    return replace(
        ledger,
        late_tags=[*ledger.late_tags, name],
        given={id_: unsure(label) for id_, label in ledger.given.items()},
        answers={id_: unsure(label) for id_, label in ledger.answers.items()},
        votes={id_: [{**v, "label": unsure(v["label"])} for v in votes] for id_, votes in ledger.votes.items()},
    )
