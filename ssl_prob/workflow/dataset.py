"""The user's file as ids, labels and features."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ssl_prob.data.cells import fold, listed
from ssl_prob.data.frames import is_prose
from ssl_prob.data.parsing import parse_columns
from ssl_prob.data.suspects import leaks, useless
from ssl_prob.data.tables import find_column, read_table, require_column
from ssl_prob.workflow.label_column import read_label_column


@dataclass(frozen=True)
class Source:
    """A file, and how to read it."""

    path: Path
    label: str
    id: str | None = None
    text: Sequence[str] = ()
    ignore: Sequence[str] = ()
    classes: Sequence[str] = ()
    missing_label: str | None = None
    encoding: str = "utf-8-sig"
    decimal: str | None = None


@dataclass(frozen=True)
class Dataset:
    """Frames and series here are indexed by id, in the file's order."""

    name: str
    id_column: str
    label_column: str
    numbered: bool  # the file has no ids, so a row's position is its id
    rows: pd.Series  # the row numbers that a spreadsheet shows
    labels: dict[str, str]  # those in the file
    content: pd.DataFrame  # the other cells, as text
    X: pd.DataFrame
    digest: str
    notes: list[str]

    def where(self, id_: str) -> str:
        return f"{self.name}, row {self.rows[id_]}"


def read_dataset(source: Source, declared: Iterable[str] = ()) -> Dataset:
    """`declared` are the classes named in earlier rounds."""
    path, declared = source.path, [*declared, *source.classes]
    table = read_table(path, [source.label, source.id or "id", *source.text], encoding=source.encoding)
    table, notes = without_totals(table, path)
    if declared and find_column(table, source.label) is None:
        notes.append(f"{path.name} has no column {source.label!r}, so it gives no labels.")
        table[source.label] = ""
    label = require_column(table, source.label, path, "With no labels yet, add it empty or name each class by --class.")
    ids, numbered = read_ids(table, source.id, path, reserved=label)
    if numbered and (named := find_column(table, "id")) not in (None, label):
        faulty = table.index[(table[named] == "") | table[named].duplicated()]
        notes.append(
            f"Column {named!r} is empty or repeats in row {listed(faulty, 5)}, so rows are known by their position. "
            "If that row is no case, such as a row of units, delete it before you label."
        )
    text = [require_column(table, name, path) for name in source.text]
    ignored = [require_column(table, name, path) for name in source.ignore]
    if ids.name == label or {ids.name, label} & set(text):
        raise ValueError("--label, --id and --text must name different columns.")
    labels = read_label_column(table[label], source.missing_label, declared, notes)
    content = table.drop(columns=[label, ids.name], errors="ignore")
    X = _features(content.drop(columns=ignored, errors="ignore"), labels, text, source.decimal, notes)
    if X.columns.empty:
        raise ValueError(" ".join([f"{path} has no column to learn from besides the label and the id.", *notes]))
    index = pd.Index(ids, dtype=object)
    digest = hashlib.sha256(pd.util.hash_pandas_object(content.set_axis(index)).to_numpy().tobytes()).hexdigest()
    return Dataset(
        path.name,
        ids.name,
        label,
        numbered,
        pd.Series(table.index, index),
        labels.set_axis(index).dropna().to_dict(),
        content.set_axis(index),
        X.set_axis(index),
        digest,
        notes,
    )


def without_totals(table: pd.DataFrame, path: Path) -> tuple[pd.DataFrame, list[str]]:
    if table.empty:
        raise ValueError(f"{path} has no rows under its header.")
    name, cell = next((name, cell) for name, cell in table.iloc[-1].items() if cell)
    if fold(cell).rstrip(":") in ("total", "totals", "grand total", "sum") and (table[name] == cell).sum() == 1:
        return table.iloc[:-1], [f"Row {table.index[-1]} begins with {cell!r}, so it is left out as a row of totals."]
    return table, []


def read_ids(table: pd.DataFrame, name: str | None, path: Path, reserved: str | None = None) -> tuple[pd.Series, bool]:
    """The named column; else a column called id, if it is one; else 1, 2, 3..., in which case the flag is set."""
    if name is None:
        found = find_column(table, "id")
        if found not in (None, reserved) and table[found].is_unique and (table[found] != "").all():
            return table[found], False
        positions = [str(i) for i in range(1, len(table) + 1)]
        return pd.Series(positions, table.index, name="row id" if found else "id"), True
    ids = table[require_column(table, name, path)]
    if (blank := ids == "").any():
        raise ValueError(f"{path} has no id in row {listed(ids.index[blank])}. Give every row one, or leave out --id.")
    if not ids.is_unique:
        repeated = ids[ids.duplicated()].iloc[0]
        raise ValueError(
            f"{path} has the id {repeated!r} in rows {listed(ids.index[ids == repeated])}. "
            "Give every row its own, or leave out --id."
        )
    return ids, False


def _features(
    cells: pd.DataFrame, labels: pd.Series, text: list[str], decimal: str | None, notes: list[str]
) -> pd.DataFrame:
    prose = [name for name, column in cells.items() if name not in text and is_prose(column[column != ""])]
    if text:
        notes += [f"Column {name!r} is free text and is left out. To use it, add --text {name!r}." for name in prose]
    else:
        notes += [f"Column {name!r} is read as documents. To leave it out, add --ignore {name!r}." for name in prose]
    X, remarks = parse_columns(cells.drop(columns=[*text, *prose], errors="ignore"), decimal)
    notes += remarks
    reasons = {name: useless(name, values, labels.notna()) for name, values in X.items()}
    notes += [f"Column {name!r} {reason}; it is left out." for name, reason in reasons.items() if reason]
    X = X[[name for name, reason in reasons.items() if not reason]]
    notes += [
        f"Column {name!r} gives away the class of every labeled row, so it may leak the label. "
        f"If it will not be known for new rows, add --ignore {name!r}."
        for name, values in X.items()
        if leaks(values, labels)
    ]
    documents = [name for name in text or prose if name in cells]
    X = pd.concat([cells[documents], X], axis=1)
    X.attrs["text"] = documents
    return X
