"""Columns of guesses, spelled as loosely as a language model spells them, as codes."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ssl_prob.features.cells import GAPS, Names, fold, listed, resembles, spell
from ssl_prob.features.columns import columns_of
from ssl_prob.features.indexes import check_indexes
from ssl_prob.features.lists import is_list
from ssl_prob.features.matrix import Rows, count_rows, is_dict
from ssl_prob.labels import tag_cells
from ssl_prob.labels.evidence import Name
from ssl_prob.labels.suspicious import placeholders
from ssl_prob.labels.types import BINARY
from ssl_prob.sources.votes import ABSENT, ABSTAINED

SEPARATORS = ";,|"  # between the tags of a guess
MANY_GUESSES = 100  # among so many, a spelling that occurs once is a slip, and no class
LISTING = 0.05  # of the guesses; if so many hold a semicolon, they are tags
_DECORATION = " \"'`*“”‘’"

Columns = Mapping[str, Any]  # each source's cells, by its name


class Guesses(NamedTuple):
    codes: np.ndarray  # (rows, sources): a class's position, `ABSTAINED` or `ABSENT`
    unmatched: dict[str, dict[str, int]]  # by source: the spellings that name no class, and how often each occurs


@dataclass(frozen=True)
class GuessColumns:
    """Which columns of X are guesses, and how they are read."""

    saved_as = "GuessColumns"

    names: tuple[str, ...]
    tag: Name = None  # the one that is asked about, if cells list tags
    tags: tuple[Name, ...] = ()  # all of them
    separators: str = SEPARATORS
    aliases: tuple[tuple[Name, Name], ...] = ()  # other spellings, such as former names, with their class or tag

    def columns(self, X: Rows) -> dict[str, Any]:
        """Those that X has."""
        check_indexes(X)
        if is_dict(X):
            given = {str(name): cells for name, cells in X.items()}
        else:
            given = columns_of(X) if hasattr(X, "columns") else {}
        return {name: given[name] for name in self.names if name in given}

    def others(self, X: Rows) -> Rows:
        """X without them."""
        if is_dict(X):
            return {name: cells for name, cells in X.items() if str(name) not in self.names}
        if not hasattr(X, "columns"):
            return X
        own = [name for name in X.columns if str(name) in self.names]
        return X.drop(columns=own) if isinstance(X, pd.DataFrame) else X.drop(own)

    def read(self, X: Rows, classes: Sequence[Name]) -> Guesses:
        """A column that X lacks is `ABSENT`."""
        columns = self.columns(X)
        if self.tag is None:
            found = read_guesses(columns, classes, dict(self.aliases))
        else:
            found = read_tag_guesses(columns, self.tag, self.tags or (self.tag,), self.separators, dict(self.aliases))
        codes = np.full((count_rows(X), len(self.names)), ABSENT, found.codes.dtype)
        if columns:
            codes[:, [name in columns for name in self.names]] = found.codes
        return found._replace(codes=codes)


def read_guesses(columns: Columns, classes: Sequence[Name], aliases: Mapping[Name, Name] | None = None) -> Guesses:
    """A blank is an abstention, and so is a guess that names no class, or several."""
    find = _finder(classes, aliases)

    def read(cell: Any) -> tuple[int, list[str]]:
        cell = _only(cell)
        code = find(cell)
        if code is not None:
            return code, []
        return ABSTAINED, [] if fold(spell(cell)) in GAPS else [spell(cell)]

    return _read(columns, read, len(classes))


def read_tag_guesses(
    columns: Columns,
    tag: Name,
    tags: Sequence[Name],
    separators: str = SEPARATORS,
    aliases: Mapping[Name, Name] | None = None,
) -> Guesses:
    """1 where a guess lists the `tag`, and 0 where it lists only others or none. A blank is an abstention."""
    find = _finder(tags, aliases)
    wanted = list(tags).index(tag)
    separators = "".join(mark for mark in separators if not any(mark in str(name) for name in tags)) or separators[0]

    def read(cell: Any) -> tuple[int, list[str]]:
        tagging = _tagging(cell, separators)
        strange = sorted(name for name in tagging.named if find(name) is None)
        if wanted in map(find, tagging.present):
            return BINARY[1], strange
        nonsense = bool(strange) and len(strange) == len(tagging.named)
        return ABSTAINED if nonsense or tagging.rest or wanted in map(find, tagging.unknown) else BINARY[0], strange

    return _read(columns, read, len(BINARY))


def lists_tags(columns: Columns) -> bool:
    """Whether the guesses are lists of tags, for when no label shows it."""
    counts = _counted(columns)
    if any(isinstance(cell, tuple) and len(cell) != 1 for cell in counts):
        return True
    listing = sum(count for cell, count in counts.items() if isinstance(cell, str) and ";" in cell.strip("; "))
    return listing > LISTING * counts.total()


def classes_named(columns: Columns, known: Sequence[Name] = ()) -> list[Name]:
    """The classes that the guesses name beside the `known` ones, each in its commonest spelling."""
    counts: Counter = Counter()
    for cell, count in _counted(columns).items():
        counts[_only(cell)] += count
    return _new_names(counts, known)


def tags_named(columns: Columns, known: Sequence[Name] = ()) -> list[Name]:
    counts: Counter = Counter()
    for cell, count in _counted(columns).items():
        numbered = isinstance(cell, tuple) and not any(isinstance(name, str) for name in cell)
        counts.update(dict.fromkeys(cell if numbered else _tagging(cell, SEPARATORS).present, count))
    return _new_names(counts, known)


def _new_names(counts: Counter, known: Sequence[Name]) -> list[Name]:
    """Without marks for no answer, stray spellings, and slips for a far commoner name."""
    find = _finder(known, None)
    marks = set(placeholders({spell(name) for name in [*counts, *known]}))
    usual: dict[str, Name] = {}
    sizes: Counter = Counter()
    for name, count in counts.most_common():
        if isinstance(name, str | int | float) and find(name) is None and spell(name) not in marks:
            sizes[usual.setdefault(_bare(spell(name)), name)] += count
    least = 2 if counts.total() >= MANY_GUESSES else 1
    common = [name for name, size in sizes.most_common() if size >= least]

    def is_slip(name: Name) -> bool:
        others = [*known, *(other for other in common if sizes[other] >= 10 * sizes[name])]
        return isinstance(name, str) and any(resembles(name, spell(other)) for other in others)

    return _typed([name for name in common if not is_slip(name)], known)


def _typed(names: list[Name], known: Sequence[Name]) -> list[Name]:
    """As text or as numbers: whichever the known names are, or else the commonest."""
    if isinstance(next(iter([*known, *names]), None), str):
        return [_undecorated(spell(name)) for name in names]
    numbers = [name for name in names if not isinstance(name, str)]
    if fractions := [number for number in numbers if number % 1]:
        raise ValueError(
            f"The guesses hold numbers such as {listed(fractions[:3])}, but a guess names a class. A score or a "
            "probability is simply a column of X, so leave it out of guesses."
        )
    return [number if isinstance(number, bool) else int(number) for number in numbers]


def _read(columns: Columns, read: Callable[[Any], tuple[int, list[str]]], n_classes: int) -> Guesses:
    """`read` gives a cell's code, and its spellings that name nothing. It sees each distinct cell of a source once."""
    codes = []
    unmatched = {}
    for name, cells in columns.items():
        which, distinct, sizes = _distinct(name, cells)
        found = [read(cell) for cell in distinct]
        codes.append(np.array([*(code for code, _ in found), ABSTAINED], np.min_scalar_type(-n_classes - 1))[which])
        strange: Counter = Counter()
        for (_, spellings), size in zip(found, sizes, strict=True):
            strange.update(dict.fromkeys(spellings, size))
        if strange:
            unmatched[name] = dict(strange.most_common())
    return Guesses(np.column_stack(codes) if codes else np.zeros((0, 0), np.int8), unmatched)


def _distinct(name: str, cells: Any) -> tuple[np.ndarray, list[Any], list[int]]:
    """Which distinct cell each row has, or -1 for a blank; those cells, with lists as tuples; and their rows."""
    if getattr(cells, "ndim", 1) != 1:
        raise ValueError(f"The guesses in {name!r} must be one a row, but their shape is {cells.shape}.")
    series = pd.Series(cells.to_list() if hasattr(cells, "to_list") and not isinstance(cells, pd.Series) else cells)
    try:
        which, distinct = pd.factorize(series)
    except TypeError:  # lists cannot be hashed
        which, distinct = pd.factorize(series.map(_hashable))
    sizes = np.bincount(which + 1, minlength=len(distinct) + 1)[1:]
    return which, list(map(_hashable, distinct.tolist())), sizes.tolist()


def _hashable(cell: Any) -> Any:
    if isinstance(cell, Mapping):
        return tuple(tag for tag, present in cell.items() if present)
    if is_list(cell) or isinstance(cell, Set):
        return tuple(map(_hashable, cell))
    return cell.item() if isinstance(cell, np.generic) else cell


def _counted(columns: Columns) -> Counter:
    counts: Counter = Counter()
    for name, cells in columns.items():
        _, distinct, sizes = _distinct(name, cells)
        counts.update(dict(zip(distinct, sizes, strict=True)))
    return counts


def _only(cell: Any) -> Any:
    """A list of one class is that class."""
    return cell[0] if isinstance(cell, tuple) and len(cell) == 1 else cell


def _tagging(cell: Any, separators: str) -> tag_cells.Tagging:
    if isinstance(cell, tuple):
        return tag_cells.Tagging(frozenset(filter(None, map(spell, cell))))
    text = spell(cell)
    if not text.startswith("["):
        text = re.sub(f"[{re.escape(separators)}]", separators[0], text)
    if tag_cells.is_blank(text, separators[0]):
        return tag_cells.Tagging(frozenset(), rest=True)
    return tag_cells.parsed(text, separators[0])


def _finder(classes: Iterable[Name], aliases: Mapping[Name, Name] | None) -> Callable[[Any], int | None]:
    """A function from a cell to the position of the one class that it can mean."""
    position = {name: code for code, name in enumerate(classes)}
    position = {alias: position[name] for alias, name in (aliases or {}).items() if name in position} | position
    spelled = {spell(name): code for name, code in position.items()}
    names = Names(spelled)
    bare: dict[str, set[int]] = {}
    for text, code in spelled.items():
        bare.setdefault(_bare(text), set()).add(code)

    def find(cell: Any) -> int | None:
        if cell in position:
            return position[cell]
        if (name := names.find(spell(cell))) is not None:
            return spelled[name]
        codes = bare.get(_bare(spell(cell)), ())
        return min(codes) if len(codes) == 1 else None

    return find


def _undecorated(text: str) -> str:
    """Without what a language model adds: quotes, emphasis, and a closing mark that is no part of the name."""
    inner = text.strip(_DECORATION)
    if inner.count(".") <= 1:
        inner = inner.rstrip(".!" + _DECORATION)
    return inner or text


def _bare(text: str) -> str:
    """Also without letter case, and whatever joins two words."""
    return re.sub(r"_|(?<=[^\W\d])-(?=[^\W\d])", " ", fold(_undecorated(text)))
