"""Rows of a table that are no cases: totals, averages and counts."""

import re

import pandas as pd

from ssl_prob.errors import routine
from ssl_prob.features.cells import GAPS, fold, listed, number

FOOTER_ROWS = 12  # how far up from the end a footer may begin

_TOTAL = r"(grand |sub-? ?)?totals?|totale|totaal|gesamt|summe|итого|[合总總][计計]"
_AFTER = r"( (rows|records|count|labell?ed))?( ?\(.*\))?:?( ?\d+)?"
_TOTALS = re.compile(rf"({_TOTAL})( ?\(.*\))?:?")
_SUMMARY = re.compile(rf"({_TOTAL}|sum|count|average|avg|mean|median|mittelwert|moyenne|promedio){_AFTER}")


def without_footer(table: pd.DataFrame, label: str | None = None) -> tuple[pd.DataFrame, list[str]]:
    """The rows above the footer, less copies of the header, with notes on those and on rows that look like totals."""
    notes: list[str] = []
    if headers := _repeated_headers(table):
        table = table.drop(index=headers)
        notes.append(routine(f"Row {listed(headers, 5)} repeats the header, so it is left out."))
    tail = table.iloc[1:].tail(FOOTER_ROWS)
    start = None
    for row, cells in tail.iloc[::-1].iterrows():
        if _is_summary(table, cells) or (label and _counts_labels(table[label].loc[:row], cells)):
            start = row
        elif not _may_follow_summary(cells, label):
            break
    if start is not None:
        footer = table[table.index >= start]
        table = table[table.index < start]
        notes += [
            routine(f"Row {row} begins with {_first(cells)[:60]!r}, so it is left out as a row of totals or a footer.")
            for row, cells in footer.iterrows()
        ]
    return table, notes + _about_inner_totals(table)


def _first(cells: pd.Series) -> str:
    return next(cell for cell in cells if cell)


def _is_summary(table: pd.DataFrame, cells: pd.Series) -> bool:
    """It begins with a word such as Total, which is no value of that column, and goes on with figures."""
    name, *others = cells.index[cells != ""]
    if not _SUMMARY.fullmatch(fold(cells[name])) or (table[name] == cells[name]).sum() > 1:
        return False
    figures = all(map(_is_figure, cells[others])) and any(map(str.isdigit, "".join(cells)))
    return figures or bool(_TOTALS.fullmatch(fold(cells[name])))


def _may_follow_summary(cells: pd.Series, label: str | None) -> bool:
    """A further statistic, or a remark. Neither is a footer on its own: Max may be a dog."""
    filled = cells[cells != ""]
    statistic = re.fullmatch(r"(min|max|minimum|maximum|n|sd|std|st ?dev|variance):?", fold(filled.iloc[0]))
    return bool(statistic) or (len(filled) == 1 and len(cells) > 2 and label not in filled)


def _counts_labels(labels: pd.Series, cells: pd.Series) -> bool:
    """Whether the last of the `labels` is a count of those above, not a class."""
    count = number(labels.iloc[-1])
    above = labels.iloc[:-1]
    above = above[above != ""]
    if count is None or above.empty or labels.iloc[-1] in set(above):
        return False
    sparse = 2 * ((cells != "").sum() - 1) < len(cells) - 1 or (len(cells) <= 3 and _first(cells).endswith(":"))
    counted = count > 2 and count in (len(above), len(labels) - 1)
    among_words = all(number(name) is None for name in set(above))
    return sum([sparse, counted, among_words]) >= 2


def _is_figure(cell: str) -> bool:
    return fold(cell) in GAPS or (len(cell) < 30 and any(map(str.isdigit, cell)))


def _repeated_headers(table: pd.DataFrame) -> list[int]:
    """As when files are joined end to end. In a table of one column, such a cell may be a case."""
    first = table.iloc[:, 0]
    alike = first.index[first.isin([first.name, f"\ufeff{first.name}"])]  # each file may have a byte order mark
    names = list(table)[1:]
    return [row for row in alike if names and list(table.loc[row])[1:] == names]


def _about_inner_totals(table: pd.DataFrame) -> list[str]:
    """They stay, since a case may begin with the word Total too."""
    first = table.iloc[:, 0]
    words = [cell for cell in first.unique() if len(cell) < 30 and _TOTALS.fullmatch(fold(cell))]
    rows = [row for cell in words for row in first.index[first == cell] if (table.loc[row] == "").any()]
    if not rows:
        return []
    return [
        f"Row {listed(rows, 5)} looks like a row of totals, but is read as a case. "
        "If it is none, delete it before you label."
    ]
