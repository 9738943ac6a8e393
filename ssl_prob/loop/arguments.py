"""The arguments of a `Loop` and its methods as events, checked before anything changes."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ssl_prob.api.fit_guesses import ENOUGH_LABELS, MOST_CLASSES
from ssl_prob.api.numeric import is_regression
from ssl_prob.arguments import fraction, one_of
from ssl_prob.features.cells import listed, resembles
from ssl_prob.features.groups import Groups, groups_of, names_a_column, read_groups
from ssl_prob.features.lists import is_list
from ssl_prob.features.matrix import Positions, Rows, count_rows, is_dict, row_mask
from ssl_prob.features.pretrained.model import Pretrained
from ssl_prob.features.sources import is_table
from ssl_prob.labels.evidence import Name, likelihoods_of
from ssl_prob.labels.reading import Targets, is_known
from ssl_prob.labels.tags import is_tags
from ssl_prob.labels.types import (
    CLASS,
    ClassType,
    Label,
    LabelType,
    TagType,
    entries_of,
    name_of,
    type_of,
    type_of_answers,
)
from ssl_prob.loop.costs import NO_TAGS
from ssl_prob.loop.events import (
    FILE,
    Answered,
    ClassesSet,
    Event,
    Id,
    OptionSet,
    PassedOver,
    Retracted,
    RowsChanged,
    Started,
)
from ssl_prob.loop.goals import FOR_NUMBERS, GOALS
from ssl_prob.loop.history import History, shuffled
from ssl_prob.loop.pool import RowIndex
from ssl_prob.sources.reading import GuessColumns, classes_named, lists_tags, tags_named


def kind_of(
    X: Rows, y: Targets, model: Any, encoder: Pretrained | None, numeric: bool, guesses: GuessColumns | None
) -> LabelType:
    """A program says that its label is a number. With no label, guesses that are lists say that it is tags."""
    if guesses is None:
        return type_of(y, numeric or is_regression(model, X, encoder))
    if numeric:
        raise ValueError("guesses name classes or tags. A guessed number is simply a column of X, so leave them out.")
    is_blank = not is_tags(y) and not is_known(y, count_rows(X)).any()
    return TagType() if is_blank and lists_tags(guesses.columns(X)) else type_of(y)


def starting(
    ids: Sequence[Id], labels: Sequence[Label | None], random_rows: Positions | None, seed: int
) -> list[Event]:
    """As in `sp.value`, `random_rows` that have no label are passed over."""
    first = {ids[row]: label for row, label in enumerate(labels) if label is not None}
    random = [] if random_rows is None else np.flatnonzero(row_mask("random_rows", random_rows, len(ids))).tolist()
    return [
        RowsChanged(ids),
        Started(list(first), len(ids)),
        OptionSet("random_rows", shuffled([ids[row] for row in random if ids[row] in first], seed)),
        *(Answered(id_, label, source=FILE) for id_, label in first.items()),
    ]


def goal_of(history: History, given: str) -> str:
    goal = one_of("goal", given, GOALS)
    if not history.type.numeric:
        if goal in FOR_NUMBERS.values():
            raise ValueError(f'The goal {goal!r} needs numeric=True. Classes take "classify" or "count".')
        return goal
    if goal == "find":
        raise ValueError('The goal "find" is for classes, and these labels are numbers. Use "predict" or "estimate".')
    return FOR_NUMBERS.get(goal, goal)


def aiming(history: History, goal: str, positive: Name, recall: float) -> list[Event]:
    goal = goal_of(history, goal)
    positive = name_of(positive)
    if goal == "find" and positive is None:
        raise ValueError('The goal "find" needs the class to look for. Name it with positive=...')
    if not fraction("recall", recall):
        raise ValueError("recall must be above 0: it is the share of the class's rows that should be found.")
    events = history.setting({"goal": goal, "positive": positive, "recall": float(recall)})
    if positive is None or positive in history.classes:
        return events
    if len(history.classes) >= 2:
        raise ValueError(
            f"positive is {positive!r}, which is not one of the classes ({listed(history.classes)}). Correct it, or "
            "name it in classes=[...] if no row has that label yet."
        )
    _refuse_slip(positive, history.classes)
    return [ClassesSet(history.type.extended(history.classes, [positive])), *events]


def costing(history: History, frame: Any) -> list[Event]:
    """Until there are two classes, the frame may bring its own."""
    if frame is None:
        return []
    if history.type.numeric:
        raise ValueError("error_costs are those of confusing classes, and these labels are numbers. Leave them out.")
    if history.type.separator:
        raise ValueError(f"{NO_TAGS} Leave out error_costs, and set a threshold on each tag's predict_proba.")
    form = "error_costs must be a pandas DataFrame of numbers, with true classes as rows and predicted ones as columns"
    if not isinstance(frame, pd.DataFrame) or not all(dtype.kind in "iuf" for dtype in frame.dtypes):
        raise ValueError(f"{form}.")
    names = list(map(name_of, frame.index))
    if None in names or not (frame.index.is_unique and frame.columns.is_unique) or set(names) != set(frame.columns):
        raise ValueError(
            f"{form}, so both must name the same classes, each once. Its rows are {listed(frame.index)}, and its "
            f"columns {listed(frame.columns)}."
        )
    matrix = frame[list(frame.index)].to_numpy(float, na_value=np.nan)
    is_error = ~np.eye(len(names), dtype=bool)
    if np.nan_to_num(matrix[~is_error]).any():
        raise ValueError("A right prediction costs nothing, so the diagonal of error_costs must be 0.")
    if not (np.isfinite(matrix[is_error]).all() and (matrix[is_error] >= 0).all() and matrix[is_error].any()):
        raise ValueError("Each error in error_costs needs a finite cost of 0 or more, and not all of them may be 0.")
    unknown = [name for name in names if name not in history.classes]
    if unknown and len(history.classes) >= 2:
        raise ValueError(
            f"error_costs names {unknown[0]!r}, which is not one of the classes ({listed(history.classes)}). Correct "
            "it, or name it in classes=[...] if no row has that label yet."
        )
    costs = [[names[i], names[j], float(matrix[i, j])] for i, j in np.argwhere(is_error & (matrix != 1))]
    events = history.setting({"error_costs": costs})
    return [ClassesSet(history.type.extended(history.classes, unknown)), *events] if unknown else events


def classes_from_guesses(history: History, X: Rows) -> list[Event]:
    """The classes or tags that the guesses add, while the labels may not have met them all and none were declared."""
    columns = GuessColumns(tuple(history.options.get("guesses") or ())).columns(X)
    tally = Counter(name for row in history.labels for name in history.names(row))
    has_all = len(tally) >= 2 and all(tally[name] >= ENOUGH_LABELS for name in history.classes)
    if not columns or has_all or history.options.get("ordered") or history.options.get("classes"):
        return []
    former = [name for revision in history.revisions for name in revision.classes]
    known = list(dict.fromkeys([*history.classes, *former]))
    new = (tags_named if history.type.separator else classes_named)(columns, known)
    if len(new) > MOST_CLASSES:
        raise ValueError(
            f"The guesses name {len(new):,} {history.type.plural}, such as {listed(new[:3])}. Check that these columns "
            "hold guesses of the label."
        )
    return [ClassesSet(history.type.extended(history.classes, new), absent=True)] if new else []


def grouping(history: History, X: Rows, ids: Sequence[Id], groups: Any) -> list[Event]:
    """The log keeps a column's name, or else the ids in each group. `X` and `ids` are the rows that are new to it."""
    if groups is None:
        return []
    found = read_groups(X, groups)
    if names_a_column(groups):
        return [OptionSet("groups", groups)]
    members = {name: list(rows) for name, rows in history.options.get("groups", ())}
    for name, rows in zip(found.names, found.rows(), strict=True):
        plain = name if isinstance(name, str | int | float) else str(name)
        members.setdefault(plain, []).extend(ids[row] for row in rows.tolist())
    return [OptionSet("groups", list(map(list, members.items())))]


def groups_in(history: History, X: Rows, ids: Sequence[Id]) -> Groups | None:
    kept = history.options.get("groups")
    if not isinstance(kept, list):
        return None if kept is None else read_groups(X, kept)
    code = {id_: k for k, (_, rows) in enumerate(kept) for id_ in rows}
    names = pd.Index([name for name, _ in kept], dtype=object)
    return groups_of(pd.Series(pd.Categorical.from_codes([code.get(id_, -1) for id_ in ids], names, ordered=True)))


def telling(history: History, index: RowIndex, rows: Any, given: Any, by: Any) -> list[Event]:
    positions = positions_of(rows, len(index))
    if isinstance(given, Mapping | Set) or (not np.iterable(rows) and is_list(given) and len(given) != 1):
        given = [given]  # the tags of a single row
    kind = history.type if history.answers or history.type != ClassType() else type_of_answers(given)
    if kind.separator and history.options.get("error_costs"):
        raise ValueError(f"{NO_TAGS} Tell one class for each row, or make a Loop without error_costs.")
    positive = history.options.get("positive")
    established = [name for name in history.classes if name != positive or _has_label(history, positive)]
    names, labels = kind.answers(given, history.classes, established)
    people = _people(by, len(positions), len(labels))
    events = history.setting({"tags": kind.separator})
    if tuple(names) != history.classes:
        if positive is not None and positive not in established:
            _refuse_slip(positive, [name for name in names if name not in history.classes])
        events.append(ClassesSet(names, absent=not (history.labels and history.classes)))
    said: dict[tuple[int, str], Label | None] = {}
    for row, person, label in zip(positions, people, labels, strict=True):
        if said.setdefault((row, person), label) != label:
            raise ValueError(f"Row {row} is given two different answers. Give it one.")
    for (row, person), label in said.items():
        id_ = index.ids[row]
        if label is not None:
            events.append(Answered(id_, label, person))
        elif numbers := [n for n, answer in history.answers.get(id_, {}).items() if person in ("", answer.by)]:
            events.append(Retracted(numbers, person))
    if history.untouched and not events:
        batch = history.rounds[-1].batch.rows
        if not positions or set(batch) <= set(index.named(np.array(positions))):
            return [PassedOver(batch)]
    return events


def positions_of(rows: Any, n_rows: int) -> list[int]:
    found = [row.item() if getattr(row, "shape", None) == () else row for row in entries_of(rows)]
    for row in found:
        if isinstance(row, bool) or not isinstance(row, int) or not 0 <= row < n_rows:
            raise ValueError(
                f"{row!r} is not a row of X. Rows are positions, from 0 to {n_rows - 1}, as `ask` gives them."
            )
    return found


def checked_ids(ids: Any, n_rows: int) -> list[Id]:
    found = [id_.item() if isinstance(id_, np.generic) else id_ for id_ in ids]
    if not all(isinstance(id_, str | int) for id_ in found) or not len(found) == len(set(found)) == n_rows:
        raise ValueError(f"ids must hold a different text or whole number for each of the {n_rows:,} rows of X.")
    return found


def appended(X: Rows, more: Rows) -> Rows:
    """The rows of both, in the kind of container that X is."""
    named = is_dict(X) or is_table(X)
    if named and not ((is_dict(more) or is_table(more)) and set(_names(X)) == set(_names(more))):
        raise ValueError(f"The new rows must have the columns of X, which are {listed(_names(X))}.")
    if is_dict(X):
        return {name: appended(part, more[name]) for name, part in X.items()}
    if isinstance(X, pd.DataFrame | pd.Series):
        both = pd.concat([X, type(X)(more)])
        both.attrs = X.attrs
        return both if both.index.is_unique else both.reset_index(drop=True)
    if named:
        return X.vstack(more.select(X.columns))
    if not hasattr(X, "shape"):
        return [*X, *more]
    more = more if hasattr(more, "shape") else np.asarray(more)
    if more.shape[1:] != X.shape[1:] or is_table(more):
        raise ValueError(f"The new rows must be like those of X, whose shape is {X.shape}. Theirs is {more.shape}.")
    return sparse.vstack([X, more], format="csr") if sparse.issparse(X) else np.concatenate([X, more])


def _names(X: Rows) -> list[Any]:
    return list(X if is_dict(X) else X.columns)


def _has_label(history: History, name: Name) -> bool:
    return any(name in likelihoods_of(label[CLASS]) for label in history.labels.values() if CLASS in label)


def _refuse_slip(positive: Name, others: Sequence[Name]) -> None:
    meant = [name for name in others if isinstance(name, str) and resembles(name, str(positive))]
    if meant:
        raise ValueError(
            f"positive is {positive!r}, which no row has, and which looks like a slip for {meant[0]!r}. If it is, call "
            f"loop.rename({{{positive!r}: {meant[0]!r}}}), or start anew. If they are two classes, name both in "
            "classes=[...]."
        )


def _people(by: Any, n_rows: int, n_labels: int) -> list[str]:
    names = [by] * n_rows if by is None or isinstance(by, str) else entries_of(by)
    if not n_rows == n_labels == len(names):
        given = f"{n_labels} labels" if n_labels != n_rows else f"{len(names)} names"
        raise ValueError(f"There are {n_rows} rows but {given}. Give one for each row.")
    if not all(name is None or isinstance(name, str) for name in names):
        raise ValueError("by must be a name, or a name for each row, as text.")
    return [str(name or "") for name in names]
