"""The user's own rows, cells and order, with the labels filled in."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any

import pandas as pd

from ssl_prob.app.dataset.exported import HIGH, LOW, NOTE, PROBABILITY, SOURCE, Source, is_export
from ssl_prob.app.dataset.reading import UTF_8, Dataset, version_of
from ssl_prob.app.export.labels import RowLabel, row_labels
from ssl_prob.app.opening import Job
from ssl_prob.features.cells import guard, spell
from ssl_prob.features.numbers import is_factor, read_number
from ssl_prob.labels.number_cells import NumberStyle, written
from ssl_prob.labels.tag_cells import NO_TAG
from ssl_prob.loop.history import History
from ssl_prob.storage import bibliographies
from ssl_prob.storage.annotations import read_annotations
from ssl_prob.storage.originals import Number, Original, read_original
from ssl_prob.storage.tables import DELIMITED, WORKBOOKS, Table, find_column, read_file
from ssl_prob.storage.writers import GRIDS, WRITERS, bibliography_bytes, is_blank

SUFFIXES = (*WRITERS, bibliographies.SUFFIX)
PATH = "path"  # the column of a folder's files
PLAIN_LABEL = "exported_label"  # the column of labels, where the file's own holds an annotation tool's records
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,14}")

Labels = Mapping[int, RowLabel]  # by row number
Figures = dict[str, dict[int, Any]]  # the cells of the columns that say how sure a prediction is


def usual_suffix(path: Path) -> str:
    """The format in which that input goes back."""
    suffix = "" if path.is_dir() else path.suffix.lower()
    if bibliographies.is_bibliography(path):
        return bibliographies.SUFFIX
    if suffix in WORKBOOKS:
        return ".xlsx"
    return suffix if suffix in SUFFIXES else ".tsv" if suffix == ".tab" else ".csv"


def export_bytes(
    job: Job,
    data: Dataset,
    history: History,
    predictions: pd.DataFrame | None,
    suffix: str,
    ids: Sequence[str] | None = None,
) -> bytes:
    """The input as a file of that format. `predictions` are those of `shown_predictions`, and `ids` cuts the rows."""
    check_suffix(suffix)
    original, table = _input(job, data)
    numbers = dict(zip(data.rows.index, count(1) if data.places else data.rows, strict=False))
    labels = {numbers[id_]: label for id_, label in row_labels(data, history, predictions).items()}
    is_ris = suffix == bibliographies.SUFFIX
    column = _label_column(table, data, history)
    if is_ris:
        original = _for_references(original, table, column, data)
    else:
        in_file = {numbers[id_]: cell for id_, cell in data.labels.items()}
        if history.type.numeric:
            spelled = _number_cells(original, column, data.style, suffix)
            original = _with_numbers(original, column, labels, spelled)
            figures = _intervals(labels, spelled)
        else:
            original = _with_labels(original, column, labels, in_file, history)
            figures = _probabilities(labels, table, suffix)
        original = _with_sources(original, labels, figures, table, suffix)
    if ids is not None:
        original = original.only({numbers[id_] for id_ in ids})
    elif suffix not in GRIDS and job.path.suffix.lower() in (*DELIMITED, *WORKBOOKS):
        original = original.only(set(labels))
    if is_ris:
        return bibliography_bytes(original, {row: _decision(label, history) for row, label in labels.items()})
    return WRITERS[suffix](original)


def check_suffix(suffix: str) -> None:
    if suffix not in SUFFIXES:
        raise ValueError(f"The name of an export must end in one of {', '.join(SUFFIXES)}, which gives its format.")


def _input(job: Job, data: Dataset) -> tuple[Original, Table]:
    """As it was written, and as it is read."""
    if data.places:
        rows = {row: [path] for row, path in enumerate(data.rows, 1)}
        return Original([PATH], rows), Table(pd.DataFrame(), [], pd.Series())
    options = job.options
    wanted = [data.label_column, data.id_column, *options.text, *options.ignore, *options.use, *options.guesses]
    table = read_file(job.path, wanted, encoding=options.encoding or UTF_8)
    original = read_original(job.path, table, wanted, options.encoding or UTF_8)
    if version_of(job.path) != data.version:  # the labels might land on other rows
        raise ValueError(f"{data.name} has been saved since it was read. Start the command again, and then export.")
    if original.references and data.label_column not in table.cells:  # --label has named the decisions
        header = [data.label_column if name == bibliographies.LABEL else name for name in original.header]
        original = replace(original, header=header)
    return original, table


def _label_column(table: Table, data: Dataset, history: History) -> str:
    """An annotation tool's records, and labels that hold only with another column, are left as they are."""
    name = data.label_column
    if not len(table.cells):
        return name
    plain = read_annotations(table, name, tags=bool(history.type.separator)).cells
    return name if name not in plain or (name in table.cells and plain[name].equals(table.cells[name])) else PLAIN_LABEL


def _with_labels(
    original: Original, column: str, labels: Labels, in_file: Mapping[int, str], history: History
) -> Original:
    """A cell that gives the row's label keeps its spelling. So does a mark for "no label", until there is one."""
    old = {row: cell for row, cell in original.column(column).items() if row in labels and not is_blank(cell)}
    examples = [old[row] for row in in_file if row in old] or list(old.values())
    is_text = bool(original.dialect.separator) or any(isinstance(cell, str) for cell in examples)
    values = _values({label.cell for label in labels.values()}, [] if is_text else examples, is_text, history)

    def stays(row: int, label: RowLabel) -> bool:
        if row not in in_file:
            return not label.cell
        is_same = set(history.type.named_in(in_file[row])) == set(history.type.named_in(label.cell))
        return label.source == Source.FILE and is_same and row in old

    return original.with_cells(
        column, {row: values[label.cell] for row, label in labels.items() if not stays(row, label)}
    )


def _values(cells: set[str], examples: list[Any], is_text: bool, history: History) -> dict[str, Any]:
    """Each label as the kind of value that the column holds: text, a number, a truth value or a list."""
    lists = [example for example in examples if isinstance(example, list)]
    known = {spell(item): item for item in (chain(*lists) if lists else examples)}
    is_text = is_text or any(isinstance(item, str) for item in known.values())
    if not is_text and all(name in known or _WHOLE.fullmatch(name) for name in history.classes):
        known = {name: int(name) for name in history.classes if name not in known} | known

    def value(cell: str) -> Any:
        if lists:
            return [
                known.get(name, name) for name in _parts(cell, history) if name != NO_TAG or name in history.classes
            ]
        return cell if history.type.separator else known.get(cell, cell)

    return {cell: value(cell) if cell else None for cell in cells}


def _number_cells(original: Original, column: str, style: NumberStyle, suffix: str) -> Callable[[float], Any]:
    """How a number goes into the file, so that it is read back the same beside the labels that are there."""
    cells = [cell for cell in original.column(column).values() if not is_blank(cell) and cell != ""]
    is_delimited = suffix in (".csv", ".tsv") and bool(original.dialect.separator)
    is_text = is_delimited or any(isinstance(cell, str) and read_number(cell) for cell in cells)
    unit = style.unit if is_factor(style.unit) else ""  # beside 24%, a bare 12 would be on another scale

    def spelled(number: float) -> Any:
        if not math.isfinite(number):
            return None
        if is_text and (unit or style.mark == ","):
            return written(number, style) + unit
        return int(number) if number.is_integer() and abs(number) < 1e15 else Number(repr(number))

    return spelled


def _with_numbers(original: Original, column: str, labels: Labels, spelled: Callable[[float], Any]) -> Original:
    """The file's own cells stay as they are written."""
    numbers = {row: label.number for row, label in labels.items() if label.source != Source.FILE}
    return original.with_cells(column, {row: spelled(number) for row, number in numbers.items() if number is not None})


def _intervals(labels: Labels, spelled: Callable[[float], Any]) -> Figures:
    return {
        name: {row: label.interval and spelled(label.interval[k]) for row, label in labels.items()}
        for k, name in enumerate([LOW, HIGH])
    }


def _probabilities(labels: Labels, table: Table, suffix: str) -> Figures:
    has_commas = suffix == ".csv" and table.separator == ";" and _has_decimal_commas(table.cells)

    def probability(p: float | None) -> Any:
        if p is None:
            return None
        return f"{p:.4f}".replace(".", ",") if has_commas else Number(f"{p:.4f}")

    return {PROBABILITY: {row: probability(label.probability) for row, label in labels.items()}}


def _with_sources(original: Original, labels: Labels, figures: Figures, table: Table, suffix: str) -> Original:
    """The columns of an earlier export are filled in anew. The user's own columns of those names are not."""

    def free(name: str) -> str:
        while not is_export(table.cells) and find_column(table.cells, name):
            name += "_new"
        return name

    is_delimited = bool(original.dialect.separator)
    original = original.with_cells(free(SOURCE), {row: label.source.value or None for row, label in labels.items()})
    for name, cells in figures.items():
        original = original.with_cells(free(name), cells)
    notes = {row: label.note for row, label in labels.items() if label.note}
    if is_delimited and suffix in (".csv", ".tsv"):  # whose writer leaves every cell as it is
        notes = {row: guard(note) for row, note in notes.items()}
    return original.with_cells(free(NOTE), notes) if notes else original


def _has_decimal_commas(cells: pd.DataFrame) -> bool:
    return any(re.fullmatch(r"-?\d+,\d+", cell) for cell in cells.head(1000).to_numpy().flat)


def _for_references(original: Original, table: Table, column: str, data: Dataset) -> Original:
    """A table's rows with a title, and without what the decision says."""
    if original.references:
        return original
    outdated = [column, *([SOURCE, PROBABILITY, LOW, HIGH] if is_export(table.cells) else [])]
    for name in [name for name in outdated if name == column or name in original.names]:
        original = original.with_cells(name, dict.fromkeys(original.column(name)))
    if find_column(table.cells, bibliographies.TITLE):
        return original
    title = next((name for name in (*data.X.attrs["text"], data.id_column, PATH) if name in original.names), None)
    header = [bibliographies.TITLE if name == title else name for name in original.names]
    return replace(original, header=header)


def _decision(label: RowLabel, history: History) -> bibliographies.Decision:
    """Only a label that a person has settled is read back as one."""
    is_settled = label.source in (Source.FILE, Source.ANSWER, Source.COPY)
    start = bibliographies.DECIDED if is_settled else bibliographies.PREDICTED
    probability = "" if label.probability is None else f", probability {label.probability:.4f}"
    if label.interval:
        probability = ", 90% interval {:g} to {:g}".format(*label.interval)
    notes = [f"{bibliographies.SOURCE}{label.source}{probability}"] if label.source else []
    if label.note:
        notes.append(bibliographies.NOTE + " ".join(label.note.split()))
    return bibliographies.Decision([start + name for name in _parts(label.cell, history)], notes)


def _parts(cell: str, history: History) -> list[str]:
    """The cell's class, or each of its tags."""
    separator = history.type.separator
    parts = cell.split(separator) if separator else [cell]
    return [part.strip() for part in parts if part.strip()]
