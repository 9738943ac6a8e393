"""The arguments of a `Loop` and its methods, checked before anything changes."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from ssl_prob import models
from ssl_prob.arguments import fraction, one_of, whole
from ssl_prob.errors import EncoderError
from ssl_prob.features.cells import listed
from ssl_prob.features.encoder import Positions, Rows, count_rows, is_dict, row_mask, take_rows
from ssl_prob.features.labels import Targets, read_labels
from ssl_prob.features.pretrained.items import are_images, content_key, is_blank, is_image
from ssl_prob.features.pretrained.model import FUNCTION, Pretrained, restored
from ssl_prob.features.sources import is_table, parts_of
from ssl_prob.labeling.goals import GOALS
from ssl_prob.labeling.history import Answer, History, Label
from ssl_prob.labeling.state import Aim
from ssl_prob.storage.archive import is_record


def checked_aim(aim: Aim, classes: Sequence[Label]) -> Aim:
    goal, positive = one_of("goal", aim.goal, GOALS), label_of(aim.positive)
    if goal == "find" and positive is None:
        raise ValueError('The goal "find" needs the class to look for. Name it with positive=...')
    if positive is not None and positive not in classes and len(classes) >= 2:
        raise ValueError(
            f"positive is {positive!r}, which is not one of the classes ({listed(classes)}). Correct it, or name it "
            "in classes=[...] if no row has that label yet."
        )
    if not fraction("recall", aim.recall):
        raise ValueError("recall must be above 0: it is the share of the class's rows that should be found.")
    return Aim(goal, positive, float(aim.recall), whole("seed", aim.seed), bool(aim.assumed))


def with_first(history: History, y: Targets, classes: Any) -> History:
    """With these first labels. Those of the rows that have left X stay as they were."""
    declared = None if classes is None or not len(classes) else classes
    names, codes = read_labels(y, history.n_rows, classes=declared, quiet=bool(history.classes))
    first = {row: names[code].item() for row, code in enumerate(codes.tolist()) if code >= 0}
    first |= {row: label for row, label in history.first.items() if row >= history.n_rows}
    random = tuple(row for row in history.random if row in first)
    history = replace(history, first=first, random=random)
    return history.with_classes(names.tolist()) if history.classes else history.in_order(names.tolist())


def told(history: History, rows: list[int], labels: Any, by: Any, positive: Label) -> History:
    """Until there are two classes, the answers may bring their own."""
    labels = list(map(label_of, entries_of(labels)))
    names, spelled = answerers(by, len(rows), len(labels)), {name: name for name in history.classes}  # 1.0 is 1
    if new := [label for label in dict.fromkeys(labels) if label is not None and label not in spelled]:
        if len(set(history.labels.values())) >= 2 or len(set(spelled) - {positive}) >= 2:
            raise not_one_of("classes", new[0], history.classes)
        history = history.with_classes(new)
    return history.answered(list(map(Answer, rows, (spelled.get(label, label) for label in labels), names)))


def answerers(by: Any, n_rows: int, n_labels: int) -> list[str | None]:
    names = [by] * n_rows if by is None or isinstance(by, str) else entries_of(by)
    if not n_rows == n_labels == len(names):
        given = f"{n_labels} labels" if n_labels != n_rows else f"{len(names)} names"
        raise ValueError(f"There are {n_rows} rows but {given}. Give one for each row.")
    if not all(name is None or isinstance(name, str) for name in names):
        raise ValueError("by must be a name, or a name for each row, as text.")
    return names


def not_one_of(kind: str, name: Label, known: Sequence[Label]) -> ValueError:
    return ValueError(
        f"{name!r} is not one of the {kind} ({listed(known)}). Correct it, or call loop.add_class({name!r}) first if "
        "it is a new one."
    )


def with_random(history: History, random_rows: Positions, seed: int) -> History:
    """As in `sp.value`, rows that have no label are passed over. The order is random, as that of draws is."""
    given = np.flatnonzero(row_mask("random_rows", random_rows, history.n_rows)).tolist()
    barred = (history.mask(history.late) | history.asked) & ~history.mask(history.random)
    rows = [row for row in given if row in history.first and not barred[row]]
    rows += [row for row in history.random if row >= history.n_rows]
    if set(rows) == set(history.random):
        return history
    return replace(history, random=tuple(np.random.default_rng(seed).permutation(np.array(rows, int)).tolist()))


def label_of(given: Any) -> Label:
    """As JSON holds it. A blank is None."""
    label = given.item() if getattr(given, "shape", None) == () else given
    if np.ndim(label) == 0 and (pd.isna(label) or (isinstance(label, str) and not label.strip())):
        return None
    if not isinstance(label, str | Real):
        raise ValueError(f"A label is text or a number, not {label!r}.")
    return label


def entries_of(given: Any) -> list[Any]:
    """One value stands for a list of it."""
    return [given] if isinstance(given, str) or not np.iterable(given) else list(given)


def positions_of(rows: Any, n_rows: int) -> list[int]:
    found = [row.item() if getattr(row, "shape", None) == () else row for row in entries_of(rows)]
    for row in found:
        if isinstance(row, bool) or not isinstance(row, int) or not 0 <= row < n_rows:
            raise ValueError(
                f"{row!r} is not a row of X. Rows are positions, from 0 to {n_rows - 1}, as `ask` gives them."
            )
    return found


def checked_ids(ids: Any, n_rows: int) -> list[Any] | None:
    if ids is None:
        return None
    found = [id_.item() if isinstance(id_, np.generic) else id_ for id_ in ids]
    if not all(isinstance(id_, str | int) for id_ in found) or not len(found) == len(set(found)) == n_rows:
        raise ValueError(f"ids must hold a different text or whole number for each of the {n_rows:,} rows of X.")
    return found


def following(history: History, record: Mapping[str, Any], X: Rows, ids: Any) -> tuple[History, list[Any] | None]:
    """The history on today's rows, and their ids followed by those of the rows that have left."""
    n_rows, before = count_rows(X), record.get("ids")
    ids = checked_ids(ids, n_rows)
    if before is None:
        if n_rows != history.n_rows or fingerprint(X) != record.get("fingerprint"):
            raise ValueError(
                f"X is not the {history.n_rows:,} rows, in the same order, that this Loop was saved with. Pass those. "
                "Only a Loop that was made with ids=... can follow its rows."
            )
        return history, ids
    if ids is None:
        raise ValueError("This Loop knows its rows by their ids. Pass those of X as ids=...")
    position = {id_: row for row, id_ in enumerate(dict.fromkeys([*ids, *before]))}
    if len(position) == len(ids) + len(before):
        raise ValueError(f"None of these ids is one of the Loop's, such as {listed(before, 3)}. Spell them as before.")
    moved = history.moved([position[id_] for id_ in before], n_rows)
    return moved.with_classes(()), list(position)


def stored_model(model: Any) -> Any:
    """A built-in model by its name and arguments. A file holds no code, so of any other there is only None."""
    if is_record(model):
        return {"name": model.saved_as, "arguments": asdict(model)}
    return model if isinstance(model, str) else None


def restored_model(stored: Any) -> Any:
    if stored == "auto":
        return stored
    if not isinstance(stored, dict) or stored.get("name") not in models.__all__:
        raise ValueError(
            "This Loop was saved with a program of your own, and a file holds no code. Pass it as model=..."
        )
    return getattr(models, stored["name"])(**stored["arguments"])


def restored_encoder(stored: Pretrained | None) -> Pretrained | None:
    if stored and stored.runner == FUNCTION:
        raise EncoderError(
            f"This Loop was saved with the function {stored.name!r} as its encoder, and a file holds no code. "
            "Pass it as encoder=..."
        )
    return restored(stored.to_record()) if stored else None


def fingerprint(X: Rows) -> str:
    """Of a few rows spread over X, which tells a table that was sorted or filtered from the same one read again."""

    def cells(rows: Any) -> list[str]:
        if is_dict(rows):
            return [cell for key in sorted(rows) for cell in cells(rows[key])]
        if is_table(rows) and any(map(are_images, (parts := parts_of(rows)).values())):
            return cells(parts)
        if not (is_table(rows) or issparse(rows)) and are_images(rows):
            return list(map(_image_key, rows))
        values = np.array(rows.toarray() if issparse(rows) else rows, object).ravel()
        return [f"{value:.5g}" if isinstance(value, Real) else str(value) for value in values]

    some = take_rows(X, np.linspace(0, count_rows(X) - 1, 32).astype(int))
    return hashlib.sha256(repr(cells(some)).encode()).hexdigest()[:16]


def _image_key(item: Any) -> str:
    """A file is known by its content, so that its folder may move."""
    is_file = isinstance(item, str | os.PathLike) and is_image(item) and Path(item).is_file()
    return "" if is_blank(item) else content_key(item, is_file).hex()
