"""Answers that were written where they are not read: in another column, worksheet or file."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ssl_prob.features.cells import Names, fold, listed, loose
from ssl_prob.labeling.dataset import Dataset
from ssl_prob.labeling.intake import SKIP, Intake, resolve
from ssl_prob.labeling.ledger import Ledger
from ssl_prob.labeling.sheets import read_entries
from ssl_prob.storage.sheets import Entry, other_worksheets

MOST_BYTES = 2**22  # a larger file is opened only if it is named like the sheet


def in_other_columns(ledger: Ledger, entries: Sequence[Entry], data: Dataset) -> Intake:
    """A class beside an empty label cell is a problem. Whatever else may be an answer gets a note."""
    classes, labels, problems = ledger.names(), ledger.labels, []
    doubtful: dict[tuple[str, str], list[str]] = defaultdict(list)
    filled = [entry for entry in entries if any(entry.others.values())]
    for entry, id_ in resolve(filled, Names({*ledger.asked, *ledger.queried}), data):
        label = entry.answer and labels.get(id_ or "", entry.answer)
        for column, cell, added in _typed(entry, id_, ledger, data):
            if (name := classes.find(cell)) and name == labels.get(id_ or ""):
                continue
            if name and not label:
                problems.append(
                    f"{entry.where}: {cell!r} is in column {column!r}, where answers are not read. Move it to the "
                    f"column {data.label_column!r} of the sheet, or clear it if it is no answer."
                )
            elif name or (added and not label):
                doubtful[entry.where.rpartition(", row ")[0], column].append(cell)
    notes = [
        f"{place} had {listed(dict.fromkeys(cells), 3)} in column {column!r}. Only the column {data.label_column!r} is "
        "read, so if those are answers, write them there. The file as you saved it is kept in old_sheets."
        for (place, column), cells in doubtful.items()
    ]
    return Intake(ledger, problems, notes)


def on_other_worksheets(ledger: Ledger, path: Path, data: Dataset) -> Iterator[Entry]:
    """The rows that hold an id that was asked for. They may have no header, so columns go by their number."""
    asked = Names({*ledger.asked, *ledger.queried})
    for where, cells in other_worksheets(path, data.id_column, data.label_column):
        if id_ := next(filter(asked.alike, cells), None):
            others = {f"no. {j}": cell for j, cell in enumerate(cells, 1) if j != cells.index(id_) + 1}
            yield Entry(where, id_, "", False, others)


def in_another_file(ledger: Ledger, path: Path, data: Dataset) -> Iterator[str]:
    """A note if this is a copy of a sheet, by its name or its ids, with answers that are not recorded."""
    named = "to label" in fold(path.stem.replace("_", " "))
    if not named and path.stat().st_size > MOST_BYTES:
        return
    try:
        entries = read_entries(path, ledger, data)
    except (ValueError, OSError) as error:
        if named:
            yield f"{path.name} may hold answers, but is not read: {error} Write them in to_label.csv."
        return
    recorded = dict.fromkeys(ledger.skipped, SKIP) | ledger.labels
    known = {*recorded, *ledger.asked}
    resolved = list(resolve(entries, Names(known), data))
    if not named and 2 * sum(id_ in known for _, id_ in resolved) <= len(resolved):
        return
    said = {(id_, loose(name)) for id_, name in recorded.items()}
    said |= {(id_, loose(vote["label"])) for id_, votes in ledger.votes.items() for vote in votes}
    names = ledger.names()
    unread = [e for e, id_ in resolved if e.answer and (id_, loose(names.find(e.answer) or e.answer)) not in said]
    sheet = "second_look" if "second look" in fold(path.stem.replace("_", " ")) else "to_label"
    if count := len(unread) + len(in_other_columns(ledger, entries, data).problems):
        yield (
            f"{path} holds {count:,} answer{'s' * (count > 1)} that this run did not read. To use them, save it as "
            f"{sheet}{path.suffix} in the work folder and run the command again; if not, move it out of the folder."
        )


def _typed(entry: Entry, id_: str | None, ledger: Ledger, data: Dataset) -> Iterator[tuple[str, str, bool]]:
    """The cells that the row was not handed out with: the column, the cell, and whether the column is new."""
    cells = ledger.seen.get(id_ or "") or (data.content.loc[id_].to_dict() if id_ in data.rows else {})
    shown, columns = {fold(name): loose(cell) for name, cell in cells.items()}, set(map(fold, entry.others))
    renamed = [value for name, value in shown.items() if name not in columns]
    for column, cell in entry.others.items():
        if fold(column) not in shown and loose(cell) in renamed:
            renamed.remove(loose(cell))
        elif cell and loose(cell) != shown.get(fold(column)):
            yield column, cell, not shown.get(fold(column))
