"""Answers that were written where they are not read: in another column, worksheet or file."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path

from ssl_prob.app.dataset.reading import Dataset
from ssl_prob.app.sheets.intake import SKIP, asked_rows
from ssl_prob.app.sheets.tables import read_entries, resolve
from ssl_prob.app.workspace.following import Intake
from ssl_prob.app.workspace.log import CELLS, QUERIED, Records
from ssl_prob.features.cells import Names, fold, listed, loose
from ssl_prob.loop.history import History
from ssl_prob.storage.sheets import Entry, other_worksheets

MOST_BYTES = 2**22  # a larger file is opened only if it is named like the sheet


def in_other_columns(history: History, records: Records, entries: Sequence[Entry], data: Dataset) -> Intake:
    """A class beside an empty label cell is a problem. Whatever else may be an answer gets a note."""
    names = Names(history.classes)
    problems = []
    doubtful: dict[tuple[str, str], list[str]] = defaultdict(list)
    filled = [entry for entry in entries if any(entry.others.values())]
    for entry, id_ in resolve(filled, _handed_out(history, records), data):
        now = data.content.loc[id_].to_dict() if id_ in data.rows else {}
        for column, cell, before in _typed(entry, now | records[CELLS].get(id_ or "", {})):
            if history.type.numeric and before and _may_be_reformatted(cell, before):
                continue
            label = history.type.parsed(cell, history.classes, names)
            if label and label == history.labels.get(id_ or ""):
                continue
            if label and not entry.answer:
                problems.append(
                    f"{entry.where}: {cell!r} is in column {column!r}, where answers are not read. Move it to the "
                    f"column {data.label_column!r} of the sheet, or clear it if it is no answer."
                )
            elif label or not (before or entry.answer):
                doubtful[entry.where.rpartition(", row ")[0], column].append(cell)
    notes = [
        f"{place} had {listed(dict.fromkeys(cells), 3)} in column {column!r}. Only the column {data.label_column!r} is "
        "read, so if those are answers, write them there. The file as you saved it is kept in old_sheets."
        for (place, column), cells in doubtful.items()
    ]
    return Intake(history, problems, notes)


def on_other_worksheets(history: History, records: Records, path: Path, data: Dataset) -> Iterator[Entry]:
    """The rows that hold an id that was asked for. They may have no header, so columns go by their number."""
    asked = _handed_out(history, records)
    for where, cells in other_worksheets(path, data.id_column, data.label_column):
        if id_ := next(filter(asked.alike, cells), None):
            others = {f"no. {j}": cell for j, cell in enumerate(cells, 1) if j != cells.index(id_) + 1}
            yield Entry(where, id_, "", False, others)


def in_another_file(history: History, records: Records, path: Path, data: Dataset) -> Iterator[str]:
    """A note if this is a copy of a sheet, by its name or its ids, with answers that are not recorded."""
    stem = fold(path.stem.replace("_", " "))
    named = "to label" in stem
    if not named and path.stat().st_size > MOST_BYTES:
        return
    try:
        entries = read_entries(path, data, records[QUERIED])
    except (ValueError, OSError) as error:
        if named:
            yield f"{path.name} may hold answers, but is not read: {error} Write them in to_label.csv."
        return
    known = {*map(str, history.acted), *asked_rows(history)}
    lines = list(resolve(entries, Names(known), data))
    if not named and 2 * sum(id_ in known for _, id_ in lines) <= len(lines):
        return
    names = Names(history.classes)

    def is_recorded(id_: str, cell: str) -> bool:
        labels = [answer.label for answer in history.answers.get(id_, {}).values()]
        label = history.type.parsed(cell, history.classes, names)
        return label in [*labels, history.labels.get(id_, {})] or (cell == SKIP and id_ in history.acted)

    count = sum(bool(entry.answer) and not is_recorded(id_ or "", entry.answer) for entry, id_ in lines)
    count += len(in_other_columns(history, records, entries, data).problems)
    if count:
        sheet = next((name for name in ("second_look", "second_opinion") if name.replace("_", " ") in stem), "to_label")
        yield (
            f"{path} holds {count:,} {'answer' if count == 1 else 'answers'} that this run did not read. To use them, "
            f"save it as {sheet}{path.suffix} in the work folder and run the command again; if not, move it out of the "
            "folder."
        )


def _handed_out(history: History, records: Records) -> Names:
    return Names({*asked_rows(history), *records[QUERIED]})


def _typed(entry: Entry, cells: dict[str, str]) -> Iterator[tuple[str, str, str | Decimal]]:
    """What differs from the `cells` that were handed out: the column, the cell, and what it held, if anything."""
    shown = {fold(name): loose(cell) for name, cell in cells.items()}
    columns = set(map(fold, entry.others))
    renamed = [value for name, value in shown.items() if name not in columns]
    for column, cell in entry.others.items():
        if fold(column) not in shown and loose(cell) in renamed:
            renamed.remove(loose(cell))
        elif cell and loose(cell) != shown.get(fold(column)):
            yield column, cell, shown.get(fold(column)) or ""


def _may_be_reformatted(cell: str, before: str | Decimal) -> bool:
    """A spreadsheet rounds numbers and respells them, and any number could be an answer."""
    now = loose(cell)
    if not (isinstance(now, Decimal) and isinstance(before, Decimal)):
        return True
    return math.isclose(now, before, rel_tol=0.01, abs_tol=0.005)
