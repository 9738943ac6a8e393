"""A `y` with several tags a row: a matrix of 0 and 1 with a column a tag, or a list of tags for each row."""

from collections.abc import Mapping, Sequence, Set
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from ssl_prob.features.cells import listed
from ssl_prob.features.columns import columns_of
from ssl_prob.features.lists import is_list
from ssl_prob.labels.reading import Targets
from ssl_prob.labels.suspicious import placeholders

MOST_TAGS = 200  # each is a fit of its own


class Tags(NamedTuple):
    names: np.ndarray
    matrix: np.ndarray  # (rows, tags): 1 if the row has the tag, 0 if not, and NaN if that is not known


def is_tags(y: Targets) -> bool:
    """A single column is one label a row, even as a list of lists."""
    if has_columns(y):
        return y.shape[1] > 1
    if isinstance(y, str | Mapping) or not np.iterable(y) or getattr(getattr(y, "dtype", None), "kind", "O") != "O":
        return False
    y = y.to_list() if hasattr(y, "to_list") and not isinstance(y, pd.Series) else y  # Polars' cells are series
    if isinstance(y, Sequence) and all(is_list(entry) and len(entry) == 1 for entry in y):
        return False
    kinds = set(map(type, y))  # looking at each entry would cost a large loop more than its fit
    return any(issubclass(kind, list | tuple | np.ndarray | Set | Mapping) for kind in kinds) and any(
        map(is_collection, y)
    )


def refuse_placeholder_tags(y: Targets, tags: Tags) -> None:
    """Refuse a tag such as "?" that only ever stands alone in a list, as it would say that the row has no other."""
    if has_columns(y):
        return
    present = tags.matrix == 1
    alone = ~present[present.sum(1) > 1].any(0)
    names = tags.names.astype(str).tolist()
    if marks := [name for name in placeholders(names) if alone[names.index(name)]]:
        raise ValueError(
            f"y holds the tag {marks[0]!r}, which may mark unlabeled rows. Give None for a row that is not labeled, "
            "and [] for one with no tag. If it is a tag, list all the tags in classes=[...]."
        )


def read_tags(y: Targets, n_rows: int, *, names: Any = None, missing_label: Any = None) -> Tags:
    """`names` are the tags in order. In a list, None is an unlabeled row, and a dict says which tags are known."""
    declared = None if names is None else [_name(name) for name in names]
    if declared is not None and len(set(declared)) < len(declared):
        raise ValueError(f"`classes` must name each tag once, but it is {declared}.")
    if hasattr(y, "columns") or has_columns(y):
        declared, cells = _of_table(y, declared)
    else:
        entries = [None] * n_rows if y is None else y.to_list() if hasattr(y, "to_list") else list(y)
        declared, cells = _of_entries(entries, declared, missing_label)
    if len(cells) != n_rows:
        raise ValueError(
            f"y has {len(cells)} entries but X has {n_rows} rows. Give one entry a row, and None where unlabeled."
        )
    if len({isinstance(name, str) for name in declared}) > 1:
        raise ValueError(f"The tags mix text and numbers: {listed(declared)}. Spell them one way.")
    if len(declared) > MOST_TAGS:
        raise ValueError(
            f"y has {len(declared):,} tags, and the limit is {MOST_TAGS}. Keep those that matter most. "
            "If these are X's columns, X comes before y."
        )
    return Tags(np.array(declared), _flags(cells, declared, missing_label))


def _of_table(y: Any, declared: list[Any] | None) -> tuple[list[Any], np.ndarray]:
    """A frame's columns are found by name, unless they are only numbered."""
    if hasattr(y, "columns"):
        own = list(map(_name, y.columns))
        cells = np.array([c.tolist() for c in columns_of(y).values()], object).T
    else:
        masked = np.ma.asarray(y.toarray() if issparse(y) else y)
        own = list(range(y.shape[1]))
        cells = np.array(masked.tolist(), object).reshape(y.shape)
    if declared is None:
        return own, cells
    if set(own) <= set(declared) and hasattr(y, "columns"):
        return declared, pd.DataFrame(cells, columns=own).reindex(columns=declared).to_numpy(object)
    if own != list(range(len(declared))):
        raise ValueError(f"y has the columns {listed(own)}, but the tags are {listed(declared)}. Give one for each.")
    return declared, cells


def _of_entries(entries: list[Any], declared: list[Any] | None, missing_label: Any) -> tuple[list[Any], np.ndarray]:
    given = {row: entry for row, entry in enumerate(entries) if not _is_unknown(entry, missing_label)}
    if width := _matrix_width(list(given.values()), declared, missing_label):
        rows = [list(given.get(row, [None] * width)) for row in range(len(entries))]
        return _of_table(np.array(rows, object), declared)
    said: dict[int, dict[Any, Any]] = {}
    for row, entry in given.items():
        if not is_collection(entry):
            raise ValueError(
                f"y holds {entry!r:.60} at row {row}, but a row's tags are a list, such as [{entry!r:.60}]."
            )
        said[row] = {_name(tag): entry[tag] if isinstance(entry, Mapping) else 1 for tag in entry}
    found = sorted({tag for tags in said.values() for tag in tags}, key=lambda tag: (isinstance(tag, str), tag))
    if unknown := [tag for tag in found if declared is not None and tag not in declared]:
        row = next(row for row, tags in said.items() if unknown[0] in tags)
        raise ValueError(
            f"{unknown[0]!r}, in entry {row}, is not one of the tags ({listed(declared or ())}). Correct it."
        )
    names = found if declared is None else declared
    cells = np.full((len(entries), min(len(names), MOST_TAGS + 1)), None)
    for row, tags in said.items():
        absent = None if isinstance(given[row], Mapping) else 0
        cells[row] = [tags.get(name, absent) for name in names[: MOST_TAGS + 1]]
    return names, cells


def _matrix_width(given: list[Any], declared: list[Any] | None, missing_label: Any) -> int:
    """Equally long lists of numbers are rows of a matrix, unless each could only be a list of numbered tags."""
    if not given or not all(map(is_list, given)) or len(widths := set(map(len, given))) > 1:
        return 0
    cells = [cell for entry in given for cell in entry if not _is_unknown(cell, missing_label)]
    if (width := widths.pop()) < 2 or not all(isinstance(cell, Real | np.bool_) for cell in cells):
        return 0
    numbered = all(isinstance(cell, int | np.integer) for cell in cells) and all(len(set(e)) == width for e in given)
    if set(cells) <= {0, 1}:
        return 0 if numbered and declared is not None and len(declared) != width else width
    return 0 if numbered else width


def _flags(cells: np.ndarray, names: list[Any], missing_label: Any) -> np.ndarray:
    table = pd.DataFrame(cells, dtype=object)
    unknown = (table.isna() | table.isin(["", missing_label])).to_numpy(bool)
    present, absent = table.isin([1]).to_numpy(bool), table.isin([0]).to_numpy(bool)
    if (wrong := ~(unknown | present | absent)).any():
        row, j = np.argwhere(wrong)[0]
        raise ValueError(
            f"y of shape {cells.shape} is read as tags, but holds {cells[row, j]!r:.40} at row {row}, column "
            f"{names[j]!r}. Write 1 where a row has the tag, 0 where it has not, and NaN where that is not known. "
            "Otherwise y must hold one label a row, and X comes before y."
        )
    return np.where(unknown, np.nan, 1.0 * present)


def _is_unknown(entry: Any, missing_label: Any) -> bool:
    if not pd.api.types.is_scalar(entry):
        return False
    return bool(pd.isna(entry) or entry == missing_label or (isinstance(entry, str) and not entry.strip()))


def _name(tag: Any) -> Any:
    tag = tag.item() if isinstance(tag, np.generic) else tag
    if not isinstance(tag, str | Real) or _is_unknown(tag, None):
        raise ValueError(f"A tag is text or a number, not {tag!r:.60}. For a row that is not labeled, give None.")
    return tag


def has_columns(labels: Any) -> bool:
    return len(getattr(labels, "shape", ())) == 2


def is_collection(entry: Any) -> bool:
    return is_list(entry) or isinstance(entry, Set | Mapping)
