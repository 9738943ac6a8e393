"""A row's tags as one cell: `corn;grain`, `none` for no tag, and `grain;?wheat` if wheat is not known."""

import re
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import pandas as pd

from ssl_prob.errors import routine
from ssl_prob.features.cells import Names, fold, listed, resembles, usual_spellings
from ssl_prob.features.doubts import placeholders
from ssl_prob.labeling.label_column import ordered_classes

NO_TAG, UNKNOWN = "none", "?"
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,]+)""")  # of a list, as Python or JSON writes it


class Tagging(NamedTuple):
    """A tag that it does not name is absent, unless the `rest` is unknown too."""

    present: frozenset[str]
    unknown: frozenset[str] = frozenset()
    rest: bool = False

    @property
    def named(self) -> frozenset[str]:
        return self.present | self.unknown

    def has(self, tag: str) -> int | None:
        return 1 if tag in self.present else None if self.rest or tag in self.unknown else 0


def parsed(cell: str, separator: str) -> Tagging:
    listing = cell.startswith("[") and cell.endswith("]") and (cell[1:2] in "'\"]" or not re.search(r"[^\W\d]", cell))
    items = ["".join(groups) for groups in _ITEM.findall(cell[1:-1])] if listing else cell.split(separator)
    parts = [part.strip() for item in items for part in item.split(separator) if fold(part) not in ("", "-", NO_TAG)]
    present = frozenset(part for part in parts if not part.startswith(UNKNOWN))
    unknown = frozenset(part[1:].strip() for part in parts if part.startswith(UNKNOWN))
    return Tagging(present, unknown - present - {""}, "" in unknown)


def written(tagging: Tagging, separator: str) -> str:
    """The one spelling that the work folder uses."""
    unknown = [""] if tagging.rest else sorted(tagging.unknown - tagging.present)
    return separator.join([*(sorted(tagging.present) or [NO_TAG]), *(UNKNOWN + tag for tag in unknown)])


def label_of(flags: Iterable[Any], tags: Iterable[Any], separator: str) -> str:
    """From 1, 0 or None for each tag."""
    pairs = list(zip(map(str, tags), flags, strict=True))
    present, unknown = (frozenset(tag for tag, flag in pairs if flag == value) for value in (1, None))
    return written(Tagging(present, unknown), separator)


def tags_in(cells: Iterable[str], separator: str) -> list[str]:
    """Each as often as it is named."""
    return [tag for cell in cells for tag in sorted(parsed(cell, separator).named)]


def merged(one: str, other: str, separator: str) -> str | None:
    """What two labels say together; None if they contradict each other."""
    a, b = parsed(one, separator), parsed(other, separator)
    said = {tag: {a.has(tag), b.has(tag)} - {None} for tag in a.named | b.named}
    if any(len(values) > 1 for values in said.values()):
        return None
    unknown = frozenset(tag for tag, values in said.items() if not values)
    return written(Tagging(a.present | b.present, unknown, a.rest and b.rest), separator)


def not_knowing(tags: Iterable[str], label: str, separator: str, gone: Iterable[str] = ()) -> str:
    tagging = parsed(label, separator)
    return written(tagging._replace(unknown=tagging.unknown.union(tags).difference(gone)), separator)


def is_tag(name: str, separator: str) -> bool:
    return parsed(name, separator).present == {name}


class TagNames(Names):
    """Finds the label that a cell means, if all its tags are known."""

    def __init__(self, tags: Iterable[str], separator: str) -> None:
        self.tags, self._separator = sorted(tags), separator
        super().__init__(self.tags)

    def find(self, text: str) -> str | None:
        tagging = parsed(text, self._separator)
        if is_blank(text, self._separator) or self.strange(text):
            return None
        present, unknown = (frozenset(Names.find(self, tag) or tag for tag in tags) for tags in tagging[:2])
        return written(Tagging(present, unknown, tagging.rest), self._separator)

    def strange(self, text: str) -> list[str]:
        return [tag for tag in tags_in([text], self._separator) if Names.find(self, tag) is None]


def is_blank(cell: str, separator: str) -> bool:
    return not cell.replace(separator, "").strip(f"{UNKNOWN} ")


def read_tag_column(
    cells: pd.Series, separator: str, missing_label: str | None, declared: Collection[str], notes: list[str]
) -> pd.Series:
    """Each row's label in its one spelling, and NaN for an unlabeled row."""
    if odd := [name for name in declared if not is_tag(name, separator)]:
        raise ValueError(
            f"--class {odd[0]!r} cannot be a tag, which holds no {separator!r}, does not start with {UNKNOWN!r} and is "
            f"not {NO_TAG!r}. Give each tag a --class of its own."
        )
    blank = [cell for cell in cells.unique() if is_blank(cell, separator) or fold(cell) == fold(missing_label or "")]
    given = cells[~cells.isin(blank)]
    if not blank and (n := int(given.map(lambda cell: not parsed(cell, separator).named).sum())):
        cell = next(cell for cell in given if not parsed(cell, separator).named)
        notes.append(
            f"{cell!r} is read as having no tag ({n:,} rows). If it means unlabeled, add --missing-label={cell!r}."
        )
    own, named = {fold(tag): tag for tag in declared}, tags_in(given, separator)
    usual = {tag: tag if tag in declared else own.get(fold(tag), name) for tag, name in usual_spellings(named).items()}
    notes += [routine(f"The tag {tag!r} is read as {name!r}.") for tag, name in usual.items() if tag != name]
    sizes = pd.Series([usual[tag] for tag in named], dtype=object).value_counts()
    ordered_classes(sizes.index, "tags")
    for tag in sizes.index[sizes == 1].difference(list(declared)):
        if meant := [name for name in sizes.index[sizes > 1] if resembles(tag, name)]:
            row = next(row for row, cell in given.items() if tag in parsed(cell, separator).named)
            notes.append(f"Row {row} is the only one with the tag {tag!r}. Was {meant[0]!r} meant?")
    if marks := [tag for tag in placeholders(list(sizes.index)) if tag not in declared]:
        notes.append(
            f"{marks[0]!r} is read as a tag. If it means unlabeled, empty those cells or add --missing-label="
            f"{marks[0]!r}; if it is a tag, add --class={marks[0]!r}."
        )
    if joined := [tag for tag in sizes.index if tag not in declared and _seems_joined(tag, sizes.index)]:
        notes.append(f"Each of {listed(joined, 3)} is read as one tag. If it is several, part them by {separator!r}.")
    names = TagNames(sizes.index, separator)
    return cells.map({cell: names.find(cell) for cell in given.unique()}).astype(object)


def _seems_joined(tag: str, tags: Collection[str]) -> bool:
    parts = [part.strip() for part in re.split(r"[;,|/+]", tag)]
    return len(parts) > 1 and any(part in tags for part in parts)
