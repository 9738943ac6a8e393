"""The columns of the tables that a user may write in: the sheets, and labels.csv."""

import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from ssl_prob.app.dataset.reading import Dataset
from ssl_prob.app.workspace.following import file_label, given
from ssl_prob.features.cells import Names, fold, loose
from ssl_prob.labels.evidence import OneOf
from ssl_prob.labels.types import contradicts
from ssl_prob.loop.events import FILE, SHEET
from ssl_prob.loop.history import History
from ssl_prob.storage.sheets import Entry, read_sheet, sheet_bytes

CELL_LIMIT = 32_000  # characters; a spreadsheet breaks a longer cell across rows
BY = "answered by", "labeled by", "labelled by", "annotator", "by"  # headings under which a name is read
SO_FAR, SUGGESTED, WHY, VERSION = "label so far", "model suggests", "why it is doubted", "row version"
NOTE = "label note"
LOOKED_AGAIN, TIE, VAGUE = "second look", "tie", "before a split"
SOURCES = FILE, SHEET, LOOKED_AGAIN, TIE, VAGUE  # of a label
_VERSION = re.compile(r"v(\d+)-[\da-f]{8}")


class Query(NamedTuple):
    """A line of second_look.csv."""

    id: str
    label: str
    suggested: str
    why: str


def to_label_bytes(history: History, data: Dataset, ids: Sequence[str]) -> bytes:
    """A row that is asked for has a label so far only if some of its tags are unknown."""
    partial = any(id_ in history.labels for id_ in ids)
    header = [data.id_column, data.label_column, *([SO_FAR] if partial else []), *data.content]
    rows = [[id_, "", *([history.spelled(id_)] if partial else []), *_cells(data, id_)] for id_ in ids]
    return sheet_bytes(header, rows, data.ids)


def second_look_bytes(data: Dataset, queries: Sequence[Query]) -> bytes:
    header = [data.id_column, data.label_column, SO_FAR, SUGGESTED, WHY, *data.content]
    rows = [[id_, "", *remarks, *_cells(data, id_)] for id_, *remarks in queries]
    return sheet_bytes(header, rows, data.ids)


def second_opinion_bytes(data: Dataset, ids: Sequence[str]) -> bytes:
    """It shows neither the first answer nor the model's."""
    who = [heading for heading in BY if heading not in map(fold, data.content)][:1]
    header = [data.id_column, data.label_column, *who, *data.content]
    return sheet_bytes(header, [[id_, "", *("" for _ in who), *_cells(data, id_)] for id_ in ids], data.ids)


def labels_bytes(history: History, data: Dataset) -> bytes:
    """It has columns for who answered and for notes only once there is something in them."""
    source = "label source" if "source" in (data.id_column.lower(), data.label_column.lower()) else "source"
    rows = [
        [
            id_,
            cell,
            source_of(history, id_),
            _people(history, id_),
            history.note(id_),
            version(history.acted[id_], cell),
        ]
        for id_, cell in spelled_labels(history, data).items()
    ]
    header = [data.id_column, data.label_column, source, BY[0], NOTE, VERSION]
    for optional in (4, 3):
        if not any(row[optional] for row in rows):
            for row in (header, *rows):
                del row[optional]
    return sheet_bytes(header, rows, data.ids)


def spelled_labels(history: History, data: Dataset) -> dict[str, str]:
    """By id. Of a row that has left the file, only answers are kept."""
    present = data.index.position
    return {str(id_): history.spelled(id_) for id_ in history.labels if id_ in present or given(history.answers[id_])}


def source_of(history: History, id_: str) -> str:
    label = history.labels[id_]
    own = file_label(history, id_)
    if any(isinstance(value, OneOf) for value in label.values()):
        return VAGUE if history.is_vague(id_) else TIE
    if own == label:
        return FILE
    return LOOKED_AGAIN if own and contradicts(own, label) and history.is_settled(id_) else SHEET


def version(number: int, cell: str) -> str:
    """The event that last changed a row, and a checksum of its label. So an old copy shows what was edited in it."""
    plain = loose(cell)
    return f"v{number}-{zlib.crc32(str(plain.normalize() if isinstance(plain, Decimal) else plain).encode()):08x}"


def number_in(version: str) -> int | None:
    match = _VERSION.fullmatch(version)
    return int(match[1]) if match else None


def read_entries(path: Path, data: Dataset, queried: Mapping[str, str], by: str = "") -> list[Entry]:
    """A sheet's rows, less the cells that we added to them. `by` gave the answers that name no one."""
    entries = read_sheet(path, data.id_column, data.label_column)
    headings = set(BY) - set(map(fold, data.content))  # the input's own column is about the case
    cleaned = []
    for entry, id_ in resolve(entries, Names(queried), data):
        so_far = loose(queried.get(id_ or "", ""))
        names = {column: cell for column, cell in entry.others.items() if fold(column) in headings}
        others = {
            column: cell
            for column, cell in entry.others.items()
            if column not in names
            and fold(column) not in (SUGGESTED, WHY, NOTE)
            and (fold(column), loose(cell)) != (SO_FAR, so_far)
        }
        note = next((cell for column, cell in entry.others.items() if fold(column) == NOTE), "")
        cleaned.append(entry._replace(others=others, by=next(filter(None, names.values()), by), note=note))
    return cleaned


def read_labels(path: Path, data: Dataset) -> list[Entry]:
    entries = []
    for entry in read_sheet(path, data.id_column, data.label_column):
        cells = {fold(column): cell for column, cell in entry.others.items()}
        ours = (BY[0], NOTE, VERSION)
        others = {
            name: cell for name, cell in entry.others.items() if fold(cell) not in SOURCES and fold(name) not in ours
        }
        source = next((fold(cell) for cell in cells.values() if fold(cell) in SOURCES), "")
        entries.append(
            entry._replace(
                others=others, by=cells.get(BY[0], ""), source=source, version=cells.get(VERSION, "").lower()
            )
        )
    return entries


def is_cut_short(entries: Sequence[Entry], written: Mapping[str, str]) -> bool:
    """Whether the last row of a labels.csv with no final line break is the stump of one that was written."""
    *_, whole, last = entries
    if number_in(whole.version) is None or number_in(last.version) is not None:
        return False
    return not last.answer or written.get(last.id, "").startswith(last.answer)


def resolve(entries: Sequence[Entry], expected: Names, data: Dataset) -> Iterator[tuple[Entry, str | None]]:
    """Each entry's id. Those that were written to the sheet come first: 123 is then what is left of 00123."""
    for entry in entries:
        if entry.exact:
            yield entry, entry.id if entry.id in data.rows or entry.id in expected.alike(entry.id) else None
        else:
            yield entry, (expected if expected.alike(entry.id) else data.ids).find(entry.id)


def _cells(data: Dataset, id_: str) -> list[str]:
    return [cell[:CELL_LIMIT] for cell in data.content.loc[id_]]


def _people(history: History, id_: str) -> str:
    """Those who gave the label that is in use."""
    in_use = history.type.names_in(history.labels[id_])
    answers = history.answers[id_].values()
    return ", ".join(
        dict.fromkeys(each.by for each in answers if each.by and history.type.names_in(each.label) == in_use)
    )
