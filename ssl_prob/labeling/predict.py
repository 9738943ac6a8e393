"""A model's predictions as a table, for `advise` and `predict`."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ssl_prob.errors import FitWarning, topic_of, warn
from ssl_prob.features.cells import listed
from ssl_prob.features.columns import Column
from ssl_prob.features.encoder import WORDLESS, Features
from ssl_prob.features.lists import list_name, number_lists
from ssl_prob.labeling.dataset import read_cases, read_ids
from ssl_prob.labeling.folder import MODEL
from ssl_prob.labeling.programs import named_model
from ssl_prob.runtime.files import write_atomically
from ssl_prob.storage.parsing import parse_columns
from ssl_prob.storage.sheets import csv_bytes
from ssl_prob.storage.tables import Table, find_column, require_column


def predict_file(
    saved: Path, path: Path, model: str | None, id_: str | None, text: str | None, encoding: str, decimal: str | None
) -> tuple[pd.DataFrame, list[str]]:
    from ssl_prob.api.load import load_with_id_column

    notes: list[str] = []
    with collected(notes):
        program = named_model(model) if model else None
        fit, usual_id = load_with_id_column(saved / MODEL if saved.is_dir() else saved, program)
    features = fit.encoder.base
    names = dict.fromkeys(list_name(column.name) for column in features.columns)
    file = read_cases(path, [id_ or usual_id or "id", *names, *([text] if text else [])], encoding)
    ids = read_ids(file.cells, id_ or (usual_id and find_column(file.cells, usual_id)), path).values
    if features.columns:
        X, remarks = _named(file, features.columns, path, decimal)
    else:  # fitted in Python on an array or a list, so the columns have no names
        cells = file.cells.drop(columns=[ids.name, *file.index_columns], errors="ignore")
        X, remarks = _unnamed(file._replace(cells=cells), features, path, text, decimal)
    with collected(notes):
        predictions = predictions_of(fit, X, ids)
    return predictions, file.notes + remarks + notes


def predictions_of(fit: Any, X: Any, ids: pd.Series | pd.Index, added: dict[str, Any] | None = None) -> pd.DataFrame:
    """The id, the prediction, a probability a class, any `added` columns, and a warning if a text has no known word."""
    if fit.classes is None:
        table = pd.DataFrame({"prediction": fit.predict(X)})
    else:
        probabilities = fit.predict_proba(X)
        table = pd.DataFrame(probabilities, columns=[f"p_{name}" for name in fit.classes])
        table.insert(0, "prediction", fit.classes[probabilities.argmax(1)])
    table = table.assign(**added or {})
    table.insert(0, ids.name, list(ids), allow_duplicates=True)
    features = fit.encoder.base
    if features.kind == "text" and (wordless := features.wordless(features(X))).any():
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
    if features.kind == "text":
        if text is None and cells.shape[1] != 1:
            raise ValueError(f"The model reads documents. Say with --text which column holds them: {listed(cells)}.")
        return cells[require_column(cells, text or cells.columns[0], path)].tolist(), []
    if cells.shape[1] != len(features.names):
        raise ValueError(
            f"The model was fitted on {len(features.names)} unnamed columns, which are taken in order, but besides "
            f"the id {path} has {cells.shape[1]}: {listed(cells)}."
        )
    return _named(file, [Column(name, None) for name in cells], path, decimal)
