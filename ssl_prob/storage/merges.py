"""Merged cells of a worksheet, of which a file stores only the first."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from ssl_prob.features.cells import spell

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

Values = list[list[Any]]


class Merge(NamedTuple):
    """Rows and columns count from 0, and both ends belong to the range."""

    top: int
    left: int
    bottom: int
    right: int


def merges_of(path: Path, worksheet: Any) -> list[Merge]:
    """Those of one of calamine's worksheets. It finds none in OpenDocument files, so those are read here."""
    ranges = worksheet.merged_cell_ranges
    if ranges is None:
        return list(_in_opendocument(path, worksheet.name))
    return [Merge(*first, *last) for first, last in ranges]


def unmerge(values: Values, merges: list[Merge], header: int) -> None:
    """Make one row of a header of several, and give each row under it the cells that are merged over it.

    A cell is not copied sideways, as one that spans columns is a heading or a remark. A blank row stays blank.
    """
    merges = [merge for merge in merges if merge.top < len(values) and merge.left < len(values[0])]
    header = _join_header(values, merges, header)
    for merge in merges:
        if merge.top > header:
            for row in values[merge.top + 1 : merge.bottom + 1]:
                if any(map(spell, row)):
                    row[merge.left] = values[merge.top][merge.left]


def _join_header(values: Values, merges: list[Merge], header: int) -> int:
    """If each name of a row is merged, downwards or over subcolumns, move them down. Returns the header's row."""
    tall = [merge for merge in merges if merge.top <= header <= merge.bottom and merge.top < merge.bottom]
    if not tall:
        return header
    top = min(merge.top for merge in tall)
    bottom = min(len(values) - 1, *(merge.bottom for merge in tall))
    spans = {merge.left: range(merge.left, merge.right + 1) for merge in merges if merge.top == top}
    if any(spell(name) and j not in spans for j, name in enumerate(values[top])):
        return header
    groups = {j: spell(values[top][left]) for left, span in spans.items() for j in span}
    columns = zip(*values[top : bottom + 1], strict=True)
    lowest = [next(filter(None, map(spell, reversed(cells))), "") for cells in columns]
    for row in values[top:bottom]:
        row[:] = [""] * len(row)
    values[bottom] = [
        f"{groups.get(j, '')} {name}".strip() if name and lowest.count(name) > 1 else name
        for j, name in enumerate(lowest)
    ]
    return bottom


def _in_opendocument(path: Path, worksheet: str) -> Iterator[Merge]:
    def count(element: ElementTree.Element, what: str) -> int:
        return int(element.get(f"{_TABLE}number-{what}", 1))

    with zipfile.ZipFile(path) as archive:
        content = archive.read("content.xml") if "content.xml" in archive.namelist() else b""
    if b"number-rows-spanned" not in content:
        return
    tables = {table.get(f"{_TABLE}name"): table for table in ElementTree.fromstring(content).iter(f"{_TABLE}table")}
    top = 0
    for row in tables[worksheet].iter(f"{_TABLE}table-row"):
        left = 0
        for cell in row:
            height = count(cell, "rows-spanned")
            width = count(cell, "columns-spanned")
            if height * width > 1:
                yield Merge(top, left, top + height - 1, left + width - 1)
            left += count(cell, "columns-repeated")
        top += count(row, "rows-repeated")
