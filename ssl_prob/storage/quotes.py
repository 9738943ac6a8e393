"""Rows that two stray quotation marks have made into one cell.

A text that starts with a quotation mark runs on to the next text that ends with one. That is valid CSV, so only the
content tells it from a text with line breaks: the cell's lines look like the table's rows.
"""

from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

MOST = 0.8
MANY_LINES = 5
FEWEST_LINES = 3  # that can tell by their form alone
FEWEST_BARE_LINES = 10  # the same, if there is one column and so no separator

Row = Sequence[str]


class _Suspect(NamedTuple):
    row: int
    column: int
    lines: list[list[str | None]]  # split at the separator; None stands for the row's cells outside the marks


class _Column(NamedTuple):
    values: set[str]  # those that are filled
    kinds: set[bool]  # whether they are figures
    holds_ids: bool


def swallowing_row(rows: Sequence[Row], separator: str, width: int) -> int | None:
    """The index of the first of the data `rows` in which one cell holds other rows, if there is one."""
    broken = [(i, j) for i, row in enumerate(rows) if "\n" in "".join(row) for j in _with_breaks(row)]
    if not broken:
        return None
    widths = {width, *(len(row) for row in rows if len(row) == width - 1 and not _with_breaks(row))} - {0}
    # Only a text holds a doubled quotation mark, or an empty line where the table has none.
    marks = ['"'] if [] in rows[:-1] else ['"', "\n\n"]
    unmarked = [(i, j) for i, j in broken if not any(mark in rows[i][j] for mark in marks)]
    suspects = [_suspect(rows[i], i, j, separator) for i, j in unmarked]
    suspects = [suspect for suspect in suspects if _splits_into_rows(suspect, widths)]
    if not suspects:
        return None
    columns = [_column([row[j].strip() for row in rows if j < len(row)]) for j in range(width)]
    suspects = [suspect for suspect in suspects if _has_usual_kinds(suspect, columns)]
    # Where most cells with line breaks are plainly texts, the others are likely to be texts too.
    breaks_are_odd = 2 * len(suspects) > len(broken)
    breaks_are_rare = 10 * len(broken) <= len(rows)
    fewest = FEWEST_LINES if width > 1 else FEWEST_BARE_LINES
    for suspect in suspects:
        long = len(suspect.lines) >= MANY_LINES
        if _has_known_values(suspect, columns, separator) and (long or breaks_are_odd):
            return suspect.row
        if len(suspect.lines) >= fewest and breaks_are_odd and breaks_are_rare and _has_usual_texts(suspect, columns):
            return suspect.row
    return None


def _with_breaks(row: Row) -> list[int]:
    return [j for j, cell in enumerate(row) if "\n" in cell]


def _suspect(row: Row, index: int, column: int, separator: str) -> _Suspect:
    first, *middle, last = row[column].split("\n")
    before = [None] * column
    after = [None] * (len(row) - column - 1)
    inner: list[list[str | None]] = [[*line.split(separator)] for line in middle if line]
    return _Suspect(index, column, [[*before, *first.split(separator)], *inner, [*last.split(separator), *after]])


def _column(cells: list[str]) -> _Column:
    filled = list(filter(None, cells))
    values = set(filled)
    kinds = set(map(_is_figure, values))
    return _Column(values, kinds, kinds == {True} and len(values) == len(filled) > 1)


def _is_figure(cell: str) -> bool:
    return len(cell) < 40 and " " not in cell and any(map(str.isdigit, cell))


def _splits_into_rows(suspect: _Suspect, widths: set[int]) -> bool:
    """A table pasted into a text fails by the lines before and after it."""
    sizes = [len(line) for line in suspect.lines]
    return min(sizes[0], sizes[-1]) >= min(widths) and _mostly([size in widths for size in sizes])


def _cells(suspect: _Suspect, column: int) -> list[str]:
    """What the lines would put into a column."""
    cells = [line[column] for line in suspect.lines if column < len(line)]
    return [cell.strip() for cell in cells if cell is not None]


def _has_usual_kinds(suspect: _Suspect, columns: list[_Column]) -> bool:
    return all(
        _mostly([not cell or _is_figure(cell) in column.kinds for cell in _cells(suspect, j)])
        for j, column in enumerate(columns)
        if j != suspect.column and column.values
    )


def _has_known_values(suspect: _Suspect, columns: list[_Column], separator: str) -> bool:
    """Whether the lines have a column's own values, such as the labels, or the ids that it lacks."""
    for j, column in enumerate(columns):
        # A line of prose may end with a comma, or start with a tab, but hardly end with one.
        gaps_tell = separator == "\t" and j > suspect.column
        cells = [cell for cell in _cells(suspect, j) if cell or gaps_tell]
        if column.holds_ids:
            known = [_is_figure(cell) and cell not in column.values for cell in cells]
        else:
            known = [not cell or cell in column.values for cell in cells]
        if j != suspect.column and known and _mostly(known):
            return True
    return False


def _has_usual_texts(suspect: _Suspect, columns: list[_Column]) -> bool:
    """Whether the lines are about as long as the column's texts and, unlike wrapped prose, as often whole sentences."""
    usual = list(columns[suspect.column].values) if suspect.column < len(columns) else []
    own = _cells(suspect, suspect.column)
    if not usual or not 0.5 <= median(map(len, own)) / median(map(len, usual)) <= 2:
        return False
    return len(own) < FEWEST_BARE_LINES or abs(_sentence_share(own) - _sentence_share(usual)) < 0.25


def _sentence_share(texts: list[str]) -> float:
    return fmean(text[:1].isupper() + text.endswith((".", "?", "!")) for text in texts) / 2


def _mostly(flags: list[bool]) -> bool:
    return sum(flags) >= MOST * len(flags)
