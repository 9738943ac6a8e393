"""Which of a file's columns a model learns from."""

import json
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from ssl_prob.errors import note, routine, topic_of
from ssl_prob.estimation.copies import find_copies
from ssl_prob.estimation.refits import subsample
from ssl_prob.features.cells import listed
from ssl_prob.features.columns import is_prose
from ssl_prob.features.lists import number_lists, spread
from ssl_prob.features.parsing import STYLES, Style, parse_columns
from ssl_prob.storage.suspects import FEW_ROWS, is_nearly, leaks, useless
from ssl_prob.storage.tables import Table

SURE_OF_A_LEAK = 30  # labels; fewer may follow an honest column by chance
FEW_VALUES = 2  # for each class; a column with more is a measurement that tells the classes apart
COPY = 1 - 1e-9  # the correlation of a column with a numeric label, beyond which it is the label
LEAST_LABELS = 20
FEWER = 0.6  # of the cases that the labels seem to be; two annotators leave half
LEAST_CASES = 5  # with fewer, the other columns are only coarse, as a month is


def features_of(
    file: Table, labeled: pd.Series, text: list[str], used: Collection[str], decimal: str | None, notes: list[str]
) -> pd.DataFrame:
    """The columns that are `used` stay, whatever they are like."""
    vectors, listing = _from_lists(file.cells.drop(columns=text), notes)
    cells = file.cells.drop(columns=listing)
    prose = [name for name, column in cells.items() if name not in text and is_prose(column[column != ""])]
    documents = [*text, *(name for name in prose if name in used)] if text else prose
    for name in prose:
        if name not in documents:
            notes.append(f"Column {name!r} is free text and is left out. To use it, add --text {name!r}.")
        elif not text:
            notes.append(routine(f"Column {name!r} is read as documents. To leave it out, add --ignore {name!r}."))
    others = cells.drop(columns=[*text, *prose])
    X, styles, remarks = parse_columns(others, decimal, typed=file.typed, separator=file.separator)
    notes += remarks
    for name in [name for name in X if name not in used]:
        if why := useless(name, X[name], labeled, styles.get(name, Style()).unit):
            notes.append(note(topic_of(why) or "", f"Column {name!r} {why}."))
            del X[name]
    X = pd.concat([cells[documents], X, vectors], axis=1)
    X.attrs = {"text": documents, STYLES: json.dumps(styles)}
    return X


def without_leaks(X: pd.DataFrame, labels: pd.Series, used: Collection[str], notes: list[str]) -> pd.DataFrame:
    """Without the columns that give the label away. `labels` are those of the labeled rows, by id."""
    labeled = X.loc[labels.index]
    plain = [name for name in X if name not in used and name not in X.attrs["text"]]
    leaking = [name for name in plain if leaks(labeled[name], labels)]
    guessing = [name for name in plain if is_nearly(labeled[name], labels)]
    few = FEW_VALUES * labels.nunique()
    sure = [name for name in leaking if len(labels) >= SURE_OF_A_LEAK and labeled[name].nunique() <= few]
    if len(sure) == X.shape[1]:
        sure = []
    for name in leaking:
        remedy = f"If it will not be known for new rows, add --ignore {name!r}."
        if name in sure:
            remedy = f"It is left out. If it will be known for new rows too, add --use {name!r}."
        if name in guessing:
            remedy += f" If it guesses the label, as a language model or a rule does, say --guess {name!r} instead."
        notes.append(f"Column {name!r} gives away the class of every labeled row, so it may leak the label. {remedy}")
    notes += [
        f"Column {name!r} is nearly the label. If it guesses it, as a language model or a rule does, add --guess "
        f"{name!r}: its accuracy is then measured, and it is hidden while you label. If not, add --use {name!r}."
        for name in guessing
        if name not in leaking
    ]
    return X.drop(columns=sure)


def without_copies_of(labels: pd.Series, X: pd.DataFrame, used: Collection[str], notes: list[str]) -> pd.DataFrame:
    """Without the columns that are a numeric label again, if only in another unit. `labels` are by id."""
    if labels.nunique() < FEW_ROWS:
        return X
    columns = X.loc[labels.index].select_dtypes("number").dropna(axis=1)
    varying = [name for name in columns if name not in used and columns[name].nunique() > 1]
    copies = [name for name in varying if abs(columns[name].corr(labels)) > COPY]
    left_out = copies if len(copies) < X.shape[1] else []
    notes += [
        f"Column {name!r} gives away the number of every labeled row, so it may leak the label. It is left out. If it "
        f"will be known for new rows too, add --use {name!r}."
        for name in left_out
    ]
    return X.drop(columns=left_out)


def on_hidden_copies(X: pd.DataFrame, labeled: np.ndarray) -> Iterator[str]:
    """A warning for a column, such as the annotator's name, that alone keeps copies of a row from being equal."""
    if labeled.sum() < LEAST_LABELS or X.shape[1] < 2:
        return
    # A sum of the cells' hashes shows cheaply which columns are worth the full test.
    hashes = [pd.util.hash_array(pd.factorize(X[name][labeled])[0] * X.shape[1] + j) for j, name in enumerate(X)]
    total = np.sum(hashes, axis=0)
    for name, own in zip(X, hashes, strict=True):
        if name in X.attrs.get("text", ()) or len(np.unique(total - own)) > FEWER * len(np.unique(total)):
            continue
        cases = _n_cases(X, X.columns.drop(name), labeled)
        if LEAST_CASES <= cases <= FEWER * _n_cases(X, X.columns, labeled):
            yield (
                f"But for column {name!r}, the {labeled.sum():,} labeled rows are copies of {cases:,}, so the accuracy "
                f"may read far too high. If that column only tells the copies apart, add --ignore {name!r}."
            )


def _n_cases(X: pd.DataFrame, columns: pd.Index, labeled: np.ndarray) -> int:
    rows = subsample(labeled)
    codes = np.column_stack([pd.factorize(X[name].iloc[rows])[0] for name in columns])
    copies = find_copies(codes, labeled[rows], documents=bool(columns.isin(X.attrs.get("text", [])).any()))
    return len(np.unique(copies.representative[labeled[rows]]))


def _from_lists(cells: pd.DataFrame, notes: list[str]) -> tuple[pd.DataFrame, list[str]]:
    """The numeric columns that lists of numbers become, and the names of the columns that held the lists."""
    found = {name: number_lists(column) for name, column in cells.items()}
    lists = {name: values for name, values in found.items() if values is not None and any(values)}
    columns = spread(lists)
    for name in [name for name in lists if name in columns]:
        sizes = columns.pop(name).dropna().map(len)
        sizes = sizes[sizes > 0].drop_duplicates()
        notes.append(
            f"Column {name!r} holds lists of different lengths ({listed(sizes, 2)} numbers in rows "
            f"{listed(sizes.index, 2)}); it is left out. To use it, make them equally long."
        )
    return pd.DataFrame(columns, index=cells.index), list(lists)
