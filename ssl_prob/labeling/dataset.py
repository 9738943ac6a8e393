"""The user's file as ids, labels and features."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ssl_prob.errors import note, routine, topic_of
from ssl_prob.features.cells import fold, listed
from ssl_prob.features.columns import is_prose
from ssl_prob.features.lists import number_lists, spread, unlisted
from ssl_prob.features.parsing import STYLES, Style, parse_columns
from ssl_prob.labeling.encoders import file_of, files_of, image_columns, is_file
from ssl_prob.labeling.label_column import read_label_column
from ssl_prob.labeling.programs import named_columns
from ssl_prob.labeling.tag_cells import read_tag_column
from ssl_prob.storage.folders import ID, IMAGE, TEXT, Listing, Places, digest_of, read_folder, subfolder_of
from ssl_prob.storage.footers import without_footer
from ssl_prob.storage.suspects import leaks, useless
from ssl_prob.storage.tables import Table, find_column, read_file, require_column

STATE, SHEET = "state.json", "to_label.csv"  # which mark a work folder
SUBFOLDERS = "subfolders"  # what --ignore calls them
UNLABELED = "unlabeled", "unlabelled"  # a subfolder that names no class
PIXELS = " (the image itself)"


@dataclass(frozen=True)
class Source:
    """A file, and how to read it."""

    path: Path
    label: str  # of a folder: the name of the sheets' label column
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
    rows: pd.Series  # the row numbers that a spreadsheet shows, or the paths of a folder's files
    labels: dict[str, str]  # those in the file
    content: pd.DataFrame  # the other cells, as text
    X: pd.DataFrame
    digest: str
    notes: list[str]
    images: tuple[str, ...] = ()  # the columns of `content` that name images. In X they hold the files' full paths.
    root: Path = Path()  # the folder from which those names start
    places: Places = field(default_factory=dict)  # if the input is a folder

    def where(self, id_: str) -> str:
        return f"{self.name}/{self.places[id_][0]}" if self.places else f"{self.name}, row {self.rows[id_]}"

    def image(self, id_: str, column: str) -> Path | None:
        """The file that a cell names, if there is one."""
        path = file_of(self.content.loc[id_, column], self.root) if column in self.images else None
        return path if path and is_file(path) else None

    def cells(self, id_: str) -> dict[str, str]:
        """A row as it is shown, and a digest of each of its images."""
        digests = {name + PIXELS: digest_of(path) for name in self.images if (path := self.image(id_, name))}
        return self.content.loc[id_].to_dict() | digests


class Ids(NamedTuple):
    values: pd.Series
    numbered: bool  # they are the rows' positions
    faulty: list[int]  # the rows in which a column called id is empty or repeats, so that it does not serve


def read_dataset(
    source: Source, declared: Iterable[str] = (), model: str = "auto", tags: str = "", places: Places | None = None
) -> Dataset:
    """`declared` are the classes named in earlier rounds, and `places` those of a folder's files then.

    A column that `model` names is kept, whatever it is like. `tags` is the mark between a row's tags, if it has those.
    """
    path, declared = source.path, [*declared, *source.classes]
    wanted = [source.label, source.id or "id", *source.text, *source.ignore]
    if path.is_dir():
        (file, places), root = _of_folder(source, places or {}), path.absolute()
        source = replace(source, id=ID, text=[TEXT] * (TEXT in file.cells), ignore=())
    else:
        file, places, root = read_cases(path, wanted, source.encoding, source.label), {}, path.absolute().parent
    table, notes = file.cells.copy(), [*file.notes]
    if declared and find_column(table, source.label) is None:
        notes.append(routine(f"{path.name} has no column {source.label!r}, so it gives no labels."))
        table[source.label] = ""
    label = require_column(table, source.label, path, "With no labels yet, add it empty or name each class by --class.")
    ids, numbered, faulty = read_ids(table, source.id, path, reserved=label)
    if faulty:
        notes.append(
            f"Column {find_column(table, 'id')!r} is empty or repeats in row {listed(faulty, 5)}, so rows are known by "
            "their position. If that row is no case, such as a row of units, delete it before you label."
        )
    text = [require_column(table, name, path) for name in source.text]
    ignored = [require_column(table, name, path) for name in source.ignore]
    if ids.name == label or {ids.name, label} & set(text):
        raise ValueError("--label, --id and --text must name different columns.")
    if tags:
        labels = read_tag_column(table[label], tags, source.missing_label, declared, notes)
    else:
        labels = read_label_column(unlisted(table[label]), source.missing_label, declared, notes)
    content = table.drop(columns=[label, ids.name], errors="ignore")
    if not (places or IMAGE in table or image_columns(content) or ids.name in ignored) and image_columns(
        ids.to_frame()
    ):
        content = content.assign(**{IMAGE: ids})
    images = image_columns(content.drop(columns=text))
    stored_index = [name for name in file.index_columns if name in content and name not in [*text, *ignored]]
    notes += [routine(f"Column {name!r} is the index of a pandas frame; it is left out.") for name in stored_index]
    X = _features(
        content.drop(columns=[*ignored, *stored_index, *images], errors="ignore"),
        file,
        labels,
        text,
        source.decimal,
        model,
        notes,
    )
    for name in [name for name in images if name not in ignored]:
        X[name] = files_of(content[name], root)
    if X.columns.empty:
        raise ValueError(" ".join([f"{path} has no column to learn from besides the label and the id.", *notes]))
    index = pd.Index(ids, dtype=object)
    digest = hashlib.sha256(pd.util.hash_pandas_object(content.set_axis(index)).to_numpy().tobytes()).hexdigest()
    return Dataset(
        root.resolve().name if places else path.name,
        ids.name,
        label,
        numbered,
        pd.Series(table.index, index),
        labels.set_axis(index).dropna().to_dict(),
        content.set_axis(index),
        X.set_axis(index),
        digest,
        notes,
        tuple(images),
        root,
        places,
    )


def read_files(folder: Path, encoding: str, places: Places) -> Listing:
    return read_folder(folder, encoding, places, lambda inner: any((inner / name).exists() for name in (STATE, SHEET)))


def _of_folder(source: Source, places: Places) -> Listing:
    """With a label column of the subfolders' names."""
    if source.id or source.text or set(source.ignore) - {SUBFOLDERS} or fold(source.label) in (ID, TEXT, IMAGE):
        raise ValueError(
            f"{source.path} is a folder, so it has no columns to name. Leave out --label, --id, --text and --ignore, "
            f"or say --ignore {SUBFOLDERS} if those are no classes."
        )
    file, places = read_files(source.path, source.encoding, places)
    names = [subfolder_of(path) * (not source.ignore) for path in file.cells.index]
    labels = ["" if fold(name) in UNLABELED and name not in source.classes else name for name in names]
    notes = [
        f"Every file is in a subfolder, which is read as its class. If {listed(dict.fromkeys(labels), 3)} are no "
        f"classes, add --ignore {SUBFOLDERS}; if one holds the unlabeled files, name it with --missing-label."
    ] * (all(labels) and source.missing_label is None)
    return Listing(file._replace(cells=file.cells.assign(**{source.label: labels}), notes=file.notes + notes), places)


def read_cases(path: Path, wanted: Sequence[str], encoding: str, label: str | None = None) -> Table:
    """The file without its footer."""
    file = read_file(path, wanted, encoding=encoding)
    if file.cells.empty:
        raise ValueError(f"{path} has no rows under its header.")
    cells, notes = without_footer(file.cells, label and find_column(file.cells, label))
    return file._replace(cells=cells, notes=file.notes + notes)


def read_ids(table: pd.DataFrame, name: str | None, path: Path, reserved: str | None = None) -> Ids:
    """The named column; else a column called id, if it is one; else 1, 2, 3..."""
    found = find_column(table, "id") if name is None else require_column(table, name, path)
    faulty = []
    if found is not None and (name is not None or found != reserved):
        ids = table[found]
        if not (faulty := ids.index[(ids == "") | ids.duplicated()].tolist()):
            return Ids(ids, False, [])
        if name is not None:
            rows = listed(ids.index[ids == (id_ := ids[faulty[0]])])
            fault = f"the id {id_!r} in rows {rows}" if id_ else f"no id in row {rows}"
            raise ValueError(f"{path} has {fault}. Give every row its own, or leave out --id.")
    positions = [str(i) for i in range(1, len(table) + 1)]
    return Ids(pd.Series(positions, table.index, name="row id" if found else "id"), True, faulty)


def _features(
    cells: pd.DataFrame,
    file: Table,
    labels: pd.Series,
    text: list[str],
    decimal: str | None,
    model: str,
    notes: list[str],
) -> pd.DataFrame:
    vectors, listing = _from_lists(cells.drop(columns=text, errors="ignore"), notes)
    cells = cells.drop(columns=listing)
    prose = [name for name, column in cells.items() if name not in text and is_prose(column[column != ""])]
    if text:
        notes += [f"Column {name!r} is free text and is left out. To use it, add --text {name!r}." for name in prose]
    else:
        notes += [
            routine(f"Column {name!r} is read as documents. To leave it out, add --ignore {name!r}.") for name in prose
        ]
    others = cells.drop(columns=[*text, *prose], errors="ignore")
    X, styles, remarks = parse_columns(others, decimal, typed=file.typed, separator=file.separator)
    notes += remarks
    reasons = {
        name: useless(name, values, labels.notna(), styles.get(name, Style()).unit) for name, values in X.items()
    }
    if any(reasons.values()):
        reasons |= dict.fromkeys(named_columns(model, [*cells, *listing]), None)
    notes += [note(topic_of(why) or "", f"Column {name!r} {why}.") for name, why in reasons.items() if why]
    X = X[[name for name in X if not reasons[name]]]
    notes += [
        f"Column {name!r} gives away the class of every labeled row, so it may leak the label. "
        f"If it will not be known for new rows, add --ignore {name!r}."
        for name, values in X.items()
        if leaks(values, labels)
    ]
    documents = [name for name in text or prose if name in cells]
    X = pd.concat([cells[documents], X, vectors], axis=1)
    X.attrs = {"text": documents, STYLES: json.dumps(styles)}
    return X


def _from_lists(cells: pd.DataFrame, notes: list[str]) -> tuple[pd.DataFrame, list[str]]:
    """The numeric columns that lists of numbers become, and the names of the columns that held the lists."""
    lists = {
        name: found for name, column in cells.items() if (found := number_lists(column)) is not None and any(found)
    }
    columns = spread(lists)
    for name in [name for name in lists if name in columns]:
        sizes = columns.pop(name).dropna().map(len)
        sizes = sizes[sizes > 0].drop_duplicates()
        notes.append(
            f"Column {name!r} holds lists of different lengths ({listed(sizes, 2)} numbers in rows "
            f"{listed(sizes.index, 2)}); it is left out. To use it, make them equally long."
        )
    return pd.DataFrame(columns, index=cells.index), list(lists)
