"""The columns of the three tables that a user may write in: to_label.csv, second_look.csv and labels.csv."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ssl_prob.features.cells import Names, fold, loose
from ssl_prob.labeling.dataset import Dataset
from ssl_prob.labeling.intake import resolve
from ssl_prob.labeling.ledger import FILE, SECOND_LOOK, SHEET, SOURCES, Ledger
from ssl_prob.storage.sheets import Entry, read_sheet, sheet_bytes

CELL_LIMIT = 32_000  # characters; a spreadsheet breaks a longer cell across rows
BY = "answered by", "labeled by", "labelled by", "annotator", "by"  # headings under which a name is read
SO_FAR, SUGGESTED, WHY = "label so far", "model suggests", "why it is doubted"


class Doubt(NamedTuple):
    """A line of second_look.csv."""

    id: str
    label: str
    suggested: str
    why: str


def to_label_bytes(data: Dataset, ids: Sequence[str], labels: Mapping[str, str]) -> bytes:
    """A row that is asked for has one of the `labels` only if some of its tags are unknown."""
    partial = any(id_ in labels for id_ in ids)
    rows = [[id_, "", *[labels.get(id_, "")] * partial, *_cells(data, id_)] for id_ in ids]
    return sheet_bytes(
        [data.id_column, data.label_column, *[SO_FAR] * partial, *data.content], rows, Names(data.rows.index)
    )


def second_look_bytes(data: Dataset, doubts: Sequence[Doubt]) -> bytes:
    header = [data.id_column, data.label_column, SO_FAR, SUGGESTED, WHY, *data.content]
    rows = [[id_, "", *remarks, *_cells(data, id_)] for id_, *remarks in doubts]
    return sheet_bytes(header, rows, Names(data.rows.index))


def labels_bytes(ledger: Ledger, ids: Names) -> bytes:
    """It names who answered only once somebody has given a name."""
    source = "label source" if "source" in (ledger.id_column.lower(), ledger.label_column.lower()) else "source"
    header = [ledger.id_column, ledger.label_column, source, BY[0]]
    rows = [[id_, name, _source(ledger, id_), _people(ledger, id_)] for id_, name in ledger.labels.items()]
    width = 4 if any(row[3] for row in rows) else 3
    return sheet_bytes(header[:width], [row[:width] for row in rows], ids)


def read_entries(path: Path, ledger: Ledger, data: Dataset, by: str = "") -> list[Entry]:
    """A sheet's rows, less the cells that we added to them. `by` gave the answers that name no one."""
    entries = read_sheet(path, data.id_column, data.label_column)
    headings = set(BY) - set(map(fold, data.content))  # the input's own column is about the case
    cleaned = []
    for entry, id_ in resolve(entries, Names(ledger.queried), data):
        so_far = loose(ledger.queried.get(id_ or "", ""))
        names = {column: cell for column, cell in entry.others.items() if fold(column) in headings}
        others = {
            column: cell
            for column, cell in entry.others.items()
            if column not in names
            and fold(column) not in (SUGGESTED, WHY)
            and (fold(column), loose(cell)) != (SO_FAR, so_far)
        }
        cleaned.append(entry._replace(others=others, by=next(filter(None, names.values()), by)))
    return cleaned


def read_labels(path: Path, data: Dataset) -> list[Entry]:
    return [
        entry._replace(
            others={
                column: cell for column, cell in entry.others.items() if cell not in SOURCES and fold(column) != BY[0]
            },
            by=next((cell for column, cell in entry.others.items() if fold(column) == BY[0]), ""),
            source=next((cell for cell in entry.others.values() if cell in SOURCES), ""),
        )
        for entry in read_sheet(path, data.id_column, data.label_column)
    ]


def _cells(data: Dataset, id_: str) -> list[str]:
    return [cell[:CELL_LIMIT] for cell in data.content.loc[id_]]


def _source(ledger: Ledger, id_: str) -> str:
    return SECOND_LOOK if ledger.overrules_input(id_) else SHEET if id_ in ledger.answers else FILE


def _people(ledger: Ledger, id_: str) -> str:
    """Those who gave the label that is in use."""
    votes = ledger.votes.get(id_, [])
    return ", ".join(dict.fromkeys(v["by"] for v in votes if v["by"] and v["label"] == ledger.label_of(id_)))
