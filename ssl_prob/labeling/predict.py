"""A model's predictions as a table, for `advise` and `predict`."""

import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ssl_prob.errors import EncoderError, FitWarning, topic_of, warn
from ssl_prob.features.cells import listed
from ssl_prob.features.columns import Column
from ssl_prob.features.embedded import EmbeddedFeatures
from ssl_prob.features.encoder import WORDLESS, Features
from ssl_prob.features.lists import list_name, number_lists
from ssl_prob.features.parsing import parse_columns
from ssl_prob.features.pretrained import store
from ssl_prob.labeling.dataset import STATE, read_cases, read_files, read_ids
from ssl_prob.labeling.encoders import files_of, image_columns, named_encoder, require_files
from ssl_prob.labeling.folder import MODEL
from ssl_prob.labeling.formats import read_state
from ssl_prob.labeling.programs import named_model
from ssl_prob.labeling.tag_cells import label_of
from ssl_prob.runtime.files import write_atomically
from ssl_prob.runtime.progress import reported_to
from ssl_prob.runtime.reuse import applied, reusing
from ssl_prob.storage.folders import TEXT
from ssl_prob.storage.sheets import csv_bytes
from ssl_prob.storage.tables import Table, find_column, require_column

_IN_PYTHON = re.compile(r"Open it in Python.*")  # the library's remedy for a function that is not at hand


class Request(NamedTuple):
    """The options of `predict`."""

    saved: Path
    path: Path
    model: str | None = None
    id: str | None = None
    text: str | None = None
    encoding: str = "utf-8-sig"
    decimal: str | None = None
    encoder: str | None = None
    tags: str | None = None


def predict_file(request: Request, progress: Callable[[str], None]) -> tuple[pd.DataFrame, list[str]]:
    from ssl_prob.api.load import load_with_id_column

    notes: list[str] = []
    saved = request.saved / MODEL if request.saved.is_dir() else request.saved
    has_vectors = (saved.parent / store.FILE).exists() and os.access(saved.parent, os.W_OK)
    with collected(notes), store.kept_in(saved.parent) if has_vectors else nullcontext(), reported_to(progress):
        program, encoder = request.model and named_model(request.model), named_encoder(request.encoder or "")
        try:
            fit, usual_id = load_with_id_column(saved, program or None, encoder)
        except EncoderError as error:
            raise EncoderError(_IN_PYTHON.sub("Name it with --encoder FILE.py:FUNCTION.", str(error))) from None
        X, ids, remarks = _rows(request, fit.encoder.base, usual_id)
        ledger = read_state(saved.parent / STATE) if (saved.parent / STATE).exists() else None
        predictions = predictions_of(fit, X, ids, separator=request.tags or (ledger and ledger.tags) or ";")
    return predictions, remarks + notes


def _rows(request: Request, features: Features, usual_id: str | None) -> tuple[Any, pd.Series, list[str]]:
    """X, its ids, and notes."""
    path, id_, text = request.path, request.id, request.text
    names = dict.fromkeys(list_name(column.name) for column in features.columns)
    if path.is_dir():
        file, root = read_files(path, request.encoding, {}).table, path.absolute()
        text = TEXT if TEXT in file.cells else None
    else:
        wanted = [id_ or usual_id or "id", *names, *([text] if text else [])]
        file, root = read_cases(path, wanted, request.encoding), path.absolute().parent
    ids = read_ids(file.cells, id_ or (usual_id and find_column(file.cells, usual_id)), path).values
    cells = file.cells.drop(columns=list(file.index_columns), errors="ignore")
    images = image_columns(cells.drop(columns=ids.name, errors="ignore")) or image_columns(cells)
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
    for name in pictures:
        X[name] = files_of(X[name], root)
        require_files(X[name].set_axis(ids))
    return X, ids, file.notes + remarks


@reusing()
def predictions_of(
    fit: Any, X: Any, ids: pd.Series | pd.Index, added: dict[str, Any] | None = None, separator: str = ";"
) -> pd.DataFrame:
    """The id, the prediction, a probability a class or tag, any `added` columns, and a warning if a text is empty."""
    if fit.classes is None:
        table = pd.DataFrame({"prediction": fit.predict(X)})
    else:
        probabilities = fit.predict_proba(X)
        table = pd.DataFrame(probabilities, columns=[f"p_{name}" for name in fit.classes])
        if hasattr(fit, "by_tag"):
            table.insert(0, "prediction", [label_of(row, fit.classes, separator) for row in probabilities > 0.5])
        else:
            table.insert(0, "prediction", fit.classes[probabilities.argmax(1)])
    table = table.assign(**added or {})
    table.insert(0, ids.name, list(ids), allow_duplicates=True)
    features = fit.encoder.base
    if (features.kind == "text" or isinstance(features, EmbeddedFeatures)) and (
        wordless := features.wordless(applied(features, X))
    ).any():
        marks = np.where(wordless, f"{WORDLESS}: {features.without_words}", "")
        table.insert(table.shape[1], "warning", marks, allow_duplicates=True)
        warn(features.about_wordless(f"id {listed(ids[wordless])}"))
    return table


def predictions_csv(predictions: pd.DataFrame) -> bytes:
    rows = predictions.itertuples(index=False, name=None)
    return csv_bytes(list(predictions), ([f"{v:.10g}" if isinstance(v, float) else str(v) for v in r] for r in rows))


def write_predictions(predictions: pd.DataFrame, out: Path, inputs: Sequence[Path] = ()) -> None:
    if out.exists() and any(out.samefile(path) for path in inputs):
        raise ValueError(f"{out} is an input and would be overwritten. Choose another --out.")
    write_atomically(out, predictions_csv(predictions))


@contextmanager
def collected(notes: list[str]) -> Iterator[None]:
    """Turn the library's warnings into notes."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        yield
    messages = dict.fromkeys(w.message.args[0] for w in caught if isinstance(w.message, FitWarning))
    notes += [message for message in messages if topic_of(message) != WORDLESS]  # `predictions_of` says it by id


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
