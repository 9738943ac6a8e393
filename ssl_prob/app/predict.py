"""A model's predictions as a table, for `advise` and `predict`."""

import os
import re
from collections.abc import Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ssl_prob.app.dataset.reading import UTF_8, numbers, read_cases, read_files, read_ids
from ssl_prob.app.encoders import files_of, image_columns, is_function, named_encoder, require_files
from ssl_prob.app.options import Progress
from ssl_prob.app.programs import named_model
from ssl_prob.app.workspace.folder import MODEL
from ssl_prob.app.workspace.formats import read_ledger
from ssl_prob.app.workspace.log import Log
from ssl_prob.errors import EncoderError, Note, collected_warnings, topic_of
from ssl_prob.features.cells import listed
from ssl_prob.features.columns import Column
from ssl_prob.features.embedded import EmbeddedFeatures
from ssl_prob.features.lists import list_name, number_lists
from ssl_prob.features.matrix import WORDLESS, Features
from ssl_prob.features.parsing import parse_columns
from ssl_prob.features.pretrained import store
from ssl_prob.inference.calibration import decided
from ssl_prob.labels.number_cells import rounded
from ssl_prob.labels.types import ClassType, LabelType, NumberType, TagType
from ssl_prob.runtime.files import write_atomically
from ssl_prob.runtime.progress import reported_to
from ssl_prob.runtime.reuse import Reusable, applied
from ssl_prob.sources.reading import GuessColumns
from ssl_prob.storage.folders import TEXT
from ssl_prob.storage.images import unreadable_images
from ssl_prob.storage.sheets import csv_bytes
from ssl_prob.storage.tables import Table, find_column, require_column

WARNING = "warning"
LOW, HIGH = "low", "high"  # the ends of a predicted number's 90% interval
_OWN_HEADER = re.compile(rb'[^,]+,prediction(,p_[^,]*|,"p_[^"]*"|,low,high)+(,warning)?\r\n')
_IN_PYTHON = re.compile(r"Open it in Python.*")  # the library's remedy for a function that is not at hand


class Request(NamedTuple):
    """The options of `predict`."""

    saved: Path
    path: Path
    model: str | None = None
    id: str | None = None
    text: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    encoder: str | None = None
    tags: str | None = None


def predict_file(request: Request, progress: Progress) -> tuple[pd.DataFrame, list[str]]:
    from ssl_prob.api.load import load_with_id_column
    from ssl_prob.ensemble.tags import TagsFit
    from ssl_prob.sources.fitted import UNMATCHED

    saved = request.saved / MODEL if request.saved.is_dir() else request.saved
    has_vectors = (saved.parent / store.FILE).exists() and os.access(saved.parent, os.W_OK)
    vectors = store.kept_in(saved.parent) if has_vectors else nullcontext()
    with collected_warnings() as warnings, vectors, reported_to(progress):
        program = named_model(request.model) if request.model else None
        try:
            fit, usual_id = load_with_id_column(saved, program, named_encoder(request.encoder or ""))
        except EncoderError as error:
            raise EncoderError(_IN_PYTHON.sub("Name it with --encoder FILE.py:FUNCTION.", str(error))) from None
        X, ids, notes = _rows(request, fit.features.base, usual_id, getattr(fit, "guesses", ()))
        kind = TagType(request.tags or _separator(saved.parent) or ";") if isinstance(fit, TagsFit) else ClassType()
        predictions = predictions_of(fit, Reusable(X), ids, NumberType() if fit.classes is None else kind, notes)
    worded = (
        warning.finding if isinstance(warning, Note) and warning.topic == UNMATCHED else warning for warning in warnings
    )
    return predictions, notes + [warning for warning in dict.fromkeys(worded) if topic_of(warning) != WORDLESS]


def _separator(folder: Path) -> str:
    """Between tags, if this is a work folder."""
    with closing(Log(folder)) as log:
        return (log.history.options or read_ledger(folder) or {}).get("tags", "")


def _rows(
    request: Request, features: Features, usual_id: str | None, guesses: Sequence[str]
) -> tuple[Any, pd.Series, list[str]]:
    """X, its ids, and notes. It has those of the `guesses` that the file has."""
    path, id_, text = request.path, request.id, request.text
    names = dict.fromkeys(list_name(column.name) for column in features.columns)
    if path.is_dir():
        file, root = read_files(path, request.encoding or UTF_8, {}).table, path.absolute()
        text = TEXT if TEXT in file.cells else None
    else:
        wanted = [id_ or usual_id or "id", *names, *guesses, *([text] if text else [])]
        file, root = read_cases(path, wanted, request.encoding or UTF_8), path.absolute().parent
    ids = read_ids(file, id_ or (usual_id and find_column(file.cells, usual_id)), path)
    ids = numbers(file) if ids is None else ids
    cells = file.cells.drop(columns=list(file.index_columns), errors="ignore")
    images = image_columns(cells.drop(columns=ids.name, errors="ignore")) or image_columns(cells)
    guessed = {name: file.cells[found] for name in guesses if (found := find_column(file.cells, name))}
    notes = [*file.notes]
    if absent := [name for name in guesses if name not in guessed]:
        notes.append(f"{path.name} has no column {listed(absent)}, so its rows are predicted without those guesses.")
    if guesses and not features.columns:
        return pd.DataFrame(guessed, file.cells.index), ids, notes
    if not features.columns:  # fitted in Python on an array or a list, so the columns have no names
        if features.takes_list and images and text is None:
            return files_of(cells[images[0]], root).tolist(), ids, file.notes
        cells = cells.drop(columns=ids.name, errors="ignore")
        X, remarks = _unnamed(file._replace(cells=cells), features, path, text, request.decimal)
        return X, ids, file.notes + remarks
    pictures, cells = features.image_columns, file.cells
    texts = [column.name for column in features.columns if column.text and column.name not in pictures]
    for own, given in ((pictures, images), (texts, [text] if text else [])):
        if len(own) == len(given) == 1 and not find_column(cells, own[0]):  # the only one may go by another name
            cells = cells.assign(**{own[0]: cells[require_column(cells, given[0], path)]})
    X, remarks = _named(file._replace(cells=cells), features.columns, path, request.decimal)
    X = X.assign(**guessed)
    for name in pictures:
        X[name] = files_of(X[name], root)
        require_files(X[name].set_axis(ids))
        causes = unreadable_images(X[name], own_decoder=is_function(request.encoder or ""))
        if causes:
            finding = f"The image of id {listed(ids[list(causes)], 5)} cannot be read ({next(iter(causes.values()))})"
            if len(causes) == len(X):
                raise ValueError(f"{finding}. Save the images as PNG or JPEG.")
            remarks.append(f"{finding}, so such rows are left out.")
            X = X.drop(list(causes))
            ids = ids.drop(list(causes))
    return X, ids, notes + remarks


def predictions_of(fit: Any, X: Reusable, ids: pd.Series | pd.Index, kind: LabelType, notes: list[str]) -> pd.DataFrame:
    """The id, the prediction, its interval or its probabilities, and a warning if a text has no known word."""
    if isinstance(kind, NumberType):
        figures = np.column_stack([fit.predict(X), fit.predict_interval(X)]).astype(float)
        table = pd.DataFrame(rounded(figures), columns=["prediction", LOW, HIGH])
    else:
        probabilities = fit.predict_proba(X)
        table = pd.DataFrame(probabilities, columns=[f"p_{name}" for name in fit.classes])
        said = probabilities if kind.separator else np.eye(len(fit.classes))[decided(fit.calibration, probabilities)]
        table.insert(0, "prediction", kind.predicted(said, fit.classes.tolist()))
    table.insert(0, ids.name, list(ids), allow_duplicates=True)
    features = fit.features.base
    if features.kind == "text" or isinstance(features, EmbeddedFeatures):
        wordless = features.wordless(applied(features, _without_guesses(fit, X)).value)
        if wordless.any():
            marks = np.where(wordless, f"{WORDLESS}: {features.without_words}", "")
            table.insert(table.shape[1], WARNING, marks, allow_duplicates=True)
            notes.append(features.about_wordless(f"id {listed(ids[wordless])}"))
    return table


def _without_guesses(fit: Any, X: Reusable) -> Reusable:
    from ssl_prob.sources.fitted import others_of  # which imports JAX, as a fit has done

    guesses = getattr(fit, "guesses", ())
    return others_of(X, GuessColumns(guesses), True) if guesses else X


def predictions_csv(predictions: pd.DataFrame) -> bytes:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.10g}" if value == value else ""
        return str(value)

    return csv_bytes(
        list(predictions), (list(map(cell, row)) for row in predictions.itertuples(index=False, name=None))
    )


def write_predictions(predictions: pd.DataFrame, out: Path, inputs: Sequence[Path]) -> None:
    """Only a file that has the columns of earlier predictions is replaced."""
    if out.exists() and any(out.samefile(path) for path in inputs):
        raise ValueError(f"{out} is an input and would be overwritten. Choose another --out.")
    content = predictions_csv(predictions)
    if out.is_file() and out.stat().st_size:
        with out.open("rb") as file:
            header = file.readline(2**20)
        if header != content[: len(header)] and not _OWN_HEADER.fullmatch(header):
            raise ValueError(
                f"{out} holds no predictions, and would be overwritten. Delete it, or choose another --out."
            )
    write_atomically(out, content)


def _named(file: Table, columns: Sequence[Column], path: Path, decimal: str | None) -> tuple[pd.DataFrame, list[str]]:
    """The model's columns, read as they were at fitting."""
    table, names = file.cells, [column.name for column in columns]
    lists = {}
    for name in dict.fromkeys(list_name(name) for name in names if name not in table):
        if name not in names and (held := find_column(table, name)):
            values = number_lists(table[held])
            lists[name] = table[held] if values is None else values  # the model says which cell is no list
    needed = [name for name in names if list_name(name) not in lists]
    found = {name: require_column(table, name, path, "The model needs it.") for name in needed}
    typed = [name for name in needed if found[name] in file.typed]
    cells = table[list(found.values())].set_axis(needed, axis=1)
    X, _, notes = parse_columns(cells, decimal, columns, typed, file.separator)
    return X.assign(**lists), notes


def _unnamed(
    file: Table, features: Features, path: Path, text: str | None, decimal: str | None
) -> tuple[Any, list[str]]:
    cells = file.cells
    if features.takes_list:
        if text is None and cells.shape[1] != 1:
            raise ValueError(f"The model reads documents. Say with --text which column holds them: {listed(cells)}.")
        return cells[require_column(cells, text or cells.columns[0], path)].tolist(), []
    if cells.shape[1] != len(features.names):
        raise ValueError(
            f"The model was fitted on {len(features.names)} unnamed columns, which are taken in order, but besides "
            f"the id {path} has {cells.shape[1]}: {listed(cells)}."
        )
    return _named(file, [Column(name, None) for name in cells], path, decimal)
