"""A result's main values, as text in a terminal and as a table in a notebook."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

MOST_ROWS = 12  # that are shown of a long table


class Table(NamedTuple):
    """The first cell of a row names it."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    n_rows: int = 0  # in all, if `rows` are only the first

    @property
    def rest(self) -> str:
        return f"and {self.n_rows - len(self.rows):,} more" if self.n_rows > len(self.rows) else ""


def figure(value: float, digits: int = 4) -> str:
    """With so many significant digits, and no exponent for the amounts that people meet."""
    short = f"{value:,.{digits}g}"
    return f"{float(f'{value:.{digits}g}'):,.0f}" if "e+" in short and abs(value) < 1e15 else short


def as_text(head: str, table: Table) -> str:
    if not table.rows:
        return head
    rows = [table.header, *table.rows]
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["  ".join([name.ljust(first), *map(str.rjust, cells, others)]) for name, *cells in rows]
    return "\n  ".join([head, *lines, *filter(None, [table.rest])])


def as_html(head: str, table: Table) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        others = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells[1:])
        return f"<tr><th>{escape(cells[0])}</th>{others}</tr>"

    text = f"<pre>{escape(head)}</pre>"
    if not table.rows:
        return text
    body = "".join(line(cells, "td") for cells in table.rows)
    return f"{text}<table><thead>{line(table.header, 'th')}</thead><tbody>{body}</tbody></table>{table.rest}"


class Displayed:
    """A result that says what to show."""

    def _shown(self) -> tuple[str, Table]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(*self._shown())

    def _repr_html_(self) -> str:
        return as_html(*self._shown())
