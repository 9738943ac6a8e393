"""A row's tags as one cell: `corn;grain`, `none` for no tag, and `grain;?wheat` if wheat is not known."""

import re
from typing import NamedTuple

from ssl_prob.features.cells import Names, fold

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


def resolved(cell: str, separator: str, tags: Names) -> Tagging | None:
    """With each tag in its one spelling. None if the cell is blank, or names a tag that is not known."""
    tagging = parsed(cell, separator)
    found = {tag: name for tag in tagging.named if (name := tags.find(tag))}
    if is_blank(cell, separator) or len(found) < len(tagging.named):
        return None
    present = frozenset(found[tag] for tag in tagging.present)
    return Tagging(present, frozenset(found[tag] for tag in tagging.unknown), tagging.rest)


def is_tag(name: str, separator: str) -> bool:
    return parsed(name, separator) == Tagging(frozenset([name]))


def is_blank(cell: str, separator: str) -> bool:
    return not cell.replace(separator, "").strip(f"{UNKNOWN} ")
