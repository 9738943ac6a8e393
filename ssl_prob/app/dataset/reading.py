"""Read a table or a folder."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ssl_prob.app.dataset.columns import features_of
from ssl_prob.app.dataset.exported import without_predictions
from ssl_prob.app.dataset.label_column import read_label_column, refuse_scores
from ssl_prob.app.dataset.number_column import read_numbers, usual_mark
from ssl_prob.app.encoders import file_of, files_of, image_columns, is_file
from ssl_prob.app.options import Options
from ssl_prob.app.programs import named_columns
from ssl_prob.errors import routine
from ssl_prob.features.cells import Names, fold, listed, resembles
from ssl_prob.features.groups import Groups, groups_of
from ssl_prob.labels.number_cells import NumberStyle
from ssl_prob.loop.identity import digests, originals
from ssl_prob.loop.pool import RowIndex
from ssl_prob.storage.annotations import read_annotations
from ssl_prob.storage.bibliographies import ABSTRACT, LABEL, TITLE, is_bibliography
from ssl_prob.storage.folders import ID, IMAGE, TEXT, Listing, Places, digest_of, read_folder, subfolder_of
from ssl_prob.storage.footers import without_footer
from ssl_prob.storage.tables import Table, about_positions, find_column, read_file, require_column

LOG, OLD_STATE, SHEET = "log.sqlite", "state.json", "to_label.csv"  # which mark a work folder
SUBFOLDERS = "subfolders"  # what --ignore calls them
UNLABELED = "unlabeled", "unlabelled"  # a subfolder that names no class
PIXELS = " (the image itself)"
POSITIONS, RANKS = "positions", "ranks"  # rows with no id are numbered with the blank rows, or in old folders without
MOST_GROUPS = 100
UTF_8 = "utf-8-sig"


class Layout(NamedTuple):
    """What the first round found. Later rounds keep to it."""

    id_column: str = ""
    numbering: str = ""  # empty if the file has ids
    columns: Sequence[str] = ()


@dataclass(frozen=True)
class Dataset:
    """Frames and series here are indexed by id, in the file's order."""

    name: str
    layout: Layout
    label_column: str
    rows: pd.Series  # the row numbers that a spreadsheet shows, or the paths of a folder's files
    labels: dict[str, str]  # those in the file
    content: pd.DataFrame  # the other cells, as text
    X: pd.DataFrame
    notes: list[str]
    ignored: tuple[str, ...] = ()  # the columns of `content` that stay out of the log and the report
    used: tuple[str, ...] = ()  # and those that are features whatever they are like
    images: tuple[str, ...] = ()  # and those that name images. In X they hold the files' full paths
    root: Path = Path()  # the folder from which those names start
    places: Places = field(default_factory=dict)  # if the input is a folder
    version: tuple[int, int] | None = None  # of the input, when it was read
    groups: Groups | None = None
    style: NumberStyle = NumberStyle()  # of the labels, if they are numbers or turn out to be
    guesses: tuple[str, ...] = ()  # columns of X, as text. They are not in `content`, so nobody is ever shown one

    @property
    def id_column(self) -> str:
        return self.layout.id_column

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(pd.util.hash_pandas_object(self.content).to_numpy().tobytes()).hexdigest()

    @cached_property
    def index(self) -> RowIndex:
        X = self.features
        return RowIndex(self.rows.index.tolist(), originals(X, digests(X)) if X.shape[1] else np.arange(len(X)))

    @cached_property
    def features(self) -> pd.DataFrame:
        """X without the guesses."""
        return self.X.drop(columns=list(self.guesses)) if self.guesses else self.X

    @cached_property
    def ids(self) -> Names:
        """As they may come back from a spreadsheet."""
        return Names(self.rows.index)

    def where(self, id_: str) -> str:
        return f"{self.name}/{self.places[id_][0]}" if self.places else f"{self.name}, row {self.rows[id_]}"

    def image(self, id_: str, column: str) -> Path | None:
        """The file that a cell names, if there is one."""
        path = file_of(self.content.loc[id_, column], self.root) if column in self.images else None
        return path if path and is_file(path) else None

    def cells(self, id_: str) -> dict[str, str]:
        """What the log keeps of a row that is shown: its cells, and a digest of each of its images."""
        cells = {name: cell for name, cell in self.content.loc[id_].items() if name not in self.ignored}
        paths = {name: self.image(id_, name) for name in self.images if name not in self.ignored}
        return cells | {name + PIXELS: digest_of(path) for name, path in paths.items() if path}

    def without(self, ids: Collection[str]) -> "Dataset":
        labels = {id_: label for id_, label in self.labels.items() if id_ not in ids}
        rows, content, X = (table.drop(list(ids)) for table in (self.rows, self.content, self.X))
        groups = self.groups and groups_of(content[self.groups.title], self.groups.title)
        return replace(self, rows=rows, labels=labels, content=content, X=X, groups=groups)


def read_dataset(
    path: Path,
    options: Options,
    model: str = "auto",
    layout: Layout | None = None,
    places: Places | None = None,
    on_page: bool = False,
    labeled: bool = True,
) -> Dataset:
    """`layout` and the `places` of a folder's files are those of earlier rounds. What `model` names is used.

    The page can ask for the classes, so there a table needs no label column. Unless `labeled`, none is read.
    """
    version = version_of(path)
    file, places = _file(path, options, layout, places or {})
    root = path.absolute() if places else path.absolute().parent
    table = file.cells.copy()
    notes = [*file.notes]
    if places:
        options = options._replace(id=ID, text=[TEXT] if TEXT in table else [], ignore=())
    if is_bibliography(path) and not options.text:
        options = options._replace(text=[name for name in (TITLE, ABSTRACT) if name not in options.ignore])
    label = options.label or "label"
    if (options.classes or options.numeric or options.guesses or on_page) and find_column(table, label) is None:
        notes.append(_on_no_labels(table, label, path, is_new=not (options.classes or layout)))
        table[label] = ""
    label = require_column(table, label, path, "With no labels yet, add it empty or name each class by --class.")
    ids, numbering = _ids(file, options.id, layout, path, label, notes)
    earlier = pd.DataFrame(columns=list(layout.columns) if layout else [])
    text, ignored, used, guesses = (
        _columns(table, names, earlier, path) for names in (options.text, options.ignore, options.use, options.guesses)
    )
    guesses = list(dict.fromkeys(guesses))
    if taken := set(guesses) & {ids.name, label, *text, find_column(table, options.group or label)}:
        raise ValueError(
            f"--guess names {taken.pop()!r}, which --label, --id, --text or --group names too. The guesses need a "
            "column of their own, apart from the labels that you trust."
        )
    if ids.name == label or {ids.name, label} & set(text):
        raise ValueError("--label, --id and --text must name different columns.")
    if not labeled:
        table[label] = ""
    labels = read_label_column(table[label], options, notes)
    for name in guesses:
        refuse_scores(table[name], [*options.classes, *labels.dropna().unique()])
    content = table.drop(columns=[label, ids.name, *guesses], errors="ignore")
    has_images = places or IMAGE in table or image_columns(content)
    if not has_images and ids.name not in ignored and image_columns(ids.to_frame()):
        content = content.assign(**{IMAGE: ids})
    used += named_columns(model, list(content))
    unnamed = [name for name in content if name not in (*text, *ignored, *used)]
    stored_index = [name for name in unnamed if name in file.index_columns]
    notes += [routine(f"Column {name!r} is the index of a pandas frame; it is left out.") for name in stored_index]
    new = [name for name in unnamed if len(earlier.columns) and not places and not find_column(earlier, name)]
    notes += [
        f"Column {name!r} is new. It may have been worked out from the labels, so it is left out. If it was not, add "
        f"--use {name!r}; to end this warning, add --ignore {name!r}."
        for name in new
        if name not in stored_index
    ]
    kept = content.drop(columns=[*ignored, *stored_index, *new], errors="ignore")
    images = image_columns(content.drop(columns=text))
    X = features_of(
        file._replace(cells=kept.drop(columns=images, errors="ignore")),
        labels.notna(),
        text,
        used,
        options.decimal,
        notes,
    )
    style = NumberStyle(str(options.decimal or usual_mark(X)))
    if options.numeric:
        labels, style = read_numbers(labels, file, style.mark, notes)
    for name in [name for name in images if name in kept]:
        X[name] = files_of(content[name], root)
    if guesses:
        attrs = X.attrs
        X = pd.concat([X, table[guesses]], axis=1)
        X.attrs = attrs
    if X.columns.empty:
        raise ValueError(" ".join([f"{path} has no column to learn from besides the label and the id.", *notes]))
    index = pd.Index(ids, dtype=object)
    known = dict.fromkeys([*earlier, *(name for name in content if name not in new), *guesses])
    return Dataset(
        root.resolve().name if places else path.name,
        Layout(ids.name, numbering, list(known)),
        label,
        pd.Series(table.index, index),
        labels.set_axis(index).dropna().to_dict(),
        content.set_axis(index),
        X.set_axis(index),
        notes,
        tuple(ignored),
        tuple(used),
        tuple(images),
        root,
        places,
        version,
        _groups(content, options.group, label, path),
        style,
        tuple(guesses),
    )


def _groups(content: pd.DataFrame, name: str | None, label: str, path: Path) -> Groups | None:
    if name is None:
        return None
    if fold(name) == fold(label):
        raise ValueError("--group names the column of labels. Name one that is filled in for every row.")
    column = require_column(content, name, path, "To go on without groups, say --group ''.")
    groups = groups_of(content[column], column)
    if len(groups.names) > MOST_GROUPS:
        raise ValueError(
            f"Column {column!r} makes {len(groups.names):,} groups, and the limit is {MOST_GROUPS}. Add a column with "
            "fewer values, such as the year, and name that with --group."
        )
    return groups


def version_of(path: Path) -> tuple[int, int] | None:
    try:
        return path.stat().st_size, path.stat().st_mtime_ns
    except OSError:
        return None


def read_files(folder: Path, encoding: str, places: Places) -> Listing:
    def is_work_folder(inner: Path) -> bool:
        return any((inner / name).exists() for name in (LOG, OLD_STATE, SHEET))

    return read_folder(folder, encoding, places, is_work_folder)


def read_cases(path: Path, wanted: Sequence[str], encoding: str, label: str | None = None) -> Table:
    """The file without its footer."""
    file = read_file(path, wanted, encoding=encoding)
    if file.cells.empty:
        raise ValueError(f"{path} has no rows under its header.")
    cells, notes = without_footer(file.cells, label and find_column(file.cells, label))
    return file._replace(cells=cells, notes=file.notes + notes)


def read_ids(file: Table, name: str | None, path: Path, reserved: str | None = None) -> pd.Series | None:
    """The named column, or else a column called id if it is one."""
    found = find_column(file.cells, "id") if name is None else require_column(file.cells, name, path)
    if found is None or (name is None and found == reserved):
        return None
    ids = file.cells[found]
    faulty = ids[(ids == "") | ids.duplicated()]
    if name is None or faulty.empty:
        return ids if faulty.empty else None
    id_ = faulty.iloc[0]
    rows = listed(ids.index[ids == id_])
    fault = f"the id {id_!r} in rows {rows}" if id_ else f"no id in row {rows}"
    raise ValueError(f"{path} has {fault}. Give every row an id of its own in column {found!r}, or delete the row.")


def numbers(file: Table, numbering: str = POSITIONS) -> pd.Series:
    """What serves as ids if the file has none."""
    positions = file.positions.rank().astype(int) if numbering == RANKS else file.positions
    name = "row id" if find_column(file.cells, "id") else "id"
    return positions[file.cells.index].map(str).astype(object).rename(name)


def _on_no_labels(table: pd.DataFrame, label: str, path: Path, is_new: bool) -> str:
    """A name that `is_new` may be a slip, or the user may have forgotten to name a column that is partly filled in."""
    finding = f"{path.name} has no column {label!r}"
    meant = [name for name in table if resembles(name, label)] if is_new else []
    if meant:
        raise ValueError(
            f"{finding}. If you meant {meant[0]!r}, say --label {meant[0]!r}. To start with no labels, give --label a "
            "name that is unlike any column's."
        )
    begun = [name for name in table if 0 < (table[name] != "").mean() < 0.5] if is_new else []
    if begun:
        return f"{finding}, so it gives no labels. If {begun[0]!r} holds some, start again with --label {begun[0]!r}."
    return routine(f"{finding}, so it gives no labels.")


def _ids(
    file: Table, name: str | None, layout: Layout | None, path: Path, label: str, notes: list[str]
) -> tuple[pd.Series, str]:
    """The ids, and how the rows are numbered if the file has none."""
    if (
        layout
        and name
        and (layout.numbering or find_column(file.cells, name) != find_column(file.cells, layout.id_column))
    ):
        way = "their position" if layout.numbering else f"column {layout.id_column!r}"
        raise ValueError(
            f"This work folder knows its rows by {way}, not by --id {name!r}. Leave out --id to go on, or start anew "
            "with another --out."
        )
    if layout and layout.numbering:
        return numbers(file, layout.numbering).rename(layout.id_column), layout.numbering
    ids = read_ids(file, layout.id_column if layout else name, path, reserved=label)
    if ids is not None:
        return ids, ""
    if (found := find_column(file.cells, "id")) and found != label:
        faulty = file.cells.index[(file.cells[found] == "") | file.cells[found].duplicated()]
        notes.append(
            f"Column {found!r} is empty or repeats in row {listed(faulty, 5)}, so rows are known by their position. "
            "If that row is no case, such as a row of units, delete it and this work folder before you label."
        )
    notes += about_positions(file)
    return numbers(file), POSITIONS


def _columns(table: pd.DataFrame, names: Sequence[str], earlier: pd.DataFrame, path: Path) -> list[str]:
    """A column that an earlier round had may have gone since."""
    there = [name for name in names if find_column(table, name) or not find_column(earlier, name)]
    return [require_column(table, name, path) for name in there]


def _of_references(file: Table, label: str, named: Sequence[str]) -> Table:
    """The title, the abstract, the decision, and the fields that the user has named."""
    cells = file.cells if find_column(file.cells, label) else file.cells.rename(columns={LABEL: label})
    kept = {find_column(cells, name) for name in (TITLE, ABSTRACT, label, *named)}
    return file._replace(cells=cells[[name for name in cells if name in kept]])


def _file(path: Path, options: Options, layout: Layout | None, places: Places) -> Listing:
    """A folder has a label column of its subfolders' names. A table has no places."""
    label = options.label or "label"
    named = [*options.text, *options.ignore, *options.use, *options.guesses, *filter(None, [options.group])]
    if not path.is_dir():
        id_ = options.id or (layout.id_column if layout else "id")
        file = read_cases(path, [label, id_, *named], options.encoding or UTF_8, label)
        file = without_predictions(file, find_column(file.cells, label))
        if is_bibliography(path):
            file = _of_references(file, label, [id_, *named])
        return Listing(read_annotations(file, label, tags=bool(options.tags), named=[id_, *named]), {})
    if options.id or set(named) - {SUBFOLDERS} or fold(label) in (ID, TEXT, IMAGE):
        raise ValueError(
            f"{path} is a folder, so it has no columns to name. Leave out --label, --id, --text and --ignore, "
            f"or say --ignore {SUBFOLDERS} if those are no classes."
        )
    file, places = read_files(path, options.encoding or UTF_8, places)
    names = ["" if options.ignore else subfolder_of(name) for name in file.cells.index]
    labels = ["" if fold(name) in UNLABELED and name not in options.classes else name for name in names]
    notes = [*file.notes]
    if all(labels) and not options.missing_label:
        notes.append(
            f"Every file is in a subfolder, which is read as its class. If {listed(dict.fromkeys(labels), 3)} are no "
            f"classes, add --ignore {SUBFOLDERS}; if one holds the unlabeled files, name it with --missing-label."
        )
    return Listing(file._replace(cells=file.cells.assign(**{label: labels}), notes=notes), places)
