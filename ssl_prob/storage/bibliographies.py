"""Bibliographies in RIS. A decision is a keyword, which a reference manager shows as a tag that one can filter by.

rispy reads the lines and names the tags. The lines are gathered here, since its own records omit a reference that has
no closing line, and keep neither the order of the tags nor their line breaks.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import rispy

from ssl_prob.features.cells import fold
from ssl_prob.storage.records import Records

SUFFIX = ".ris"
TITLE, ABSTRACT, LABEL = "title", "abstract", "label"  # columns that every bibliography has
# How the keywords and the notes that an export adds begin.
DECIDED, PREDICTED, SOURCE, NOTE = "ssl-prob label: ", "ssl-prob prediction: ", "ssl-prob source: ", "ssl-prob note: "

_TEXTS = {TITLE: ("TI", "T1"), ABSTRACT: ("AB", "N2")}
_NAMES = rispy.TAG_KEY_MAPPING | {"ID": "reference_id", "LB": "reference_label"}  # seldom an id or a class
_TAGS = {name: tag for tag, name in _NAMES.items() if tag not in ("ER", "UK")}
_TAGS |= {"author": "AU", "journal": "T2", "url": "UR"}
_TAG = re.compile(r"^([A-Z][A-Z0-9])\s\s[-\u2013]\s?")  # also as a word processor leaves it
_ASREVIEW = re.compile(r"ASReview_(relevant|irrelevant)\b")


class Line(NamedTuple):
    tag: str  # a line with none has that of the line before
    value: str
    text: str  # as it was written, without its end


class Decision(NamedTuple):
    keywords: Sequence[str]
    notes: Sequence[str]


Reference = list[Line]  # without its closing line


def is_bibliography(path: Path) -> bool:
    """EndNote and some databases give RIS the extension .txt."""
    if path.suffix.lower() != ".txt" or not path.is_file():
        return path.suffix.lower() == SUFFIX and not path.is_dir()
    with path.open("rb") as file:
        start = file.read(2000).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    return any(line.startswith(b"TY  - ") for line in start.splitlines()[:5])


def references_in(text: str, path: Path) -> list[Reference]:
    """What stands between references, such as a database's name, is passed over."""
    parser = rispy.RisParser()
    references: list[Reference] = []
    is_open = False
    for number, written in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        written = written.removeprefix("\ufeff")  # each of the files that were joined may have this mark
        tag, value = parser.parse_line(_TAG.sub(r"\1  - ", written))
        if tag == "TY":
            references.append([])
            is_open = True
        if tag == "ER":
            is_open = False
        elif is_open:
            references[-1].append(Line(tag or references[-1][-1].tag, value, written))
        elif tag:
            raise ValueError(
                f"{path}, line {number}: {written[:40]!r} belongs to no reference. Begin each reference with a line "
                "such as 'TY  - JOUR', and end it with 'ER  - '."
            )
    if not references:
        raise ValueError(
            f"{path} holds no reference: no line begins with 'TY  - '. Export it from your reference manager as RIS."
        )
    return references


def read_bibliography(path: Path, text: str) -> Records:
    """A row for each reference, and a column for each tag."""
    rows = [_cells(reference) for reference in references_in(text, path)]
    if not any(row[TITLE] or row[ABSTRACT] for row in rows):
        raise ValueError(f"The references in {path} have no title or abstract. Export them again with those fields.")
    names = [*dict.fromkeys(name for row in rows for name in row if name != LABEL), LABEL]
    return Records(names, [[row.get(name, "") for row in rows] for name in names], range(1, len(rows) + 1))


def reference_of(cells: Mapping[str, str]) -> Reference:
    """From a row of a table. A column for which RIS has no tag becomes a note."""
    entry: dict[str, list[str]] = {"TY": ["JOUR"]}
    for name, cell in cells.items():
        tag = _TAGS.get(fold(name).replace(" ", "_"))
        value = " ".join(cell.split())
        if value and tag == "TY":
            entry[tag] = [value]
        elif value and tag:
            entry.setdefault(tag, []).extend(value.split("; ") if tag in ("AU", "KW") else [value])
        elif value:
            entry.setdefault("N1", []).append(f"{' '.join(name.split())}: {value}")
    return [_line(tag, value) for tag, values in entry.items() for value in values]


def written(reference: Reference, decision: Decision) -> list[str]:
    """The reference's lines, with this decision in place of an earlier one."""
    outdated = (DECIDED, PREDICTED, SOURCE, *(note for note in decision.notes if note.startswith(NOTE)))
    lines: Reference = []
    for line in reference:
        if not _is_added(line, outdated):
            has_lost_its_tag = line.value and line.text.strip() == line.value and lines[-1].tag != line.tag
            lines.append(_line(line.tag, line.value) if has_lost_its_tag else line)
    lines += [_line("KW", keyword) for keyword in decision.keywords]
    lines += [_line("N1", note) for note in decision.notes]
    return [line.text for line in (*lines, _line("ER", ""))]


def _line(tag: str, value: str) -> Line:
    value = " ".join(value.split())
    return Line(tag, value, rispy.RisWriter.PATTERN.format(tag=tag, value=value))


def _is_added(line: Line, starts: tuple[str, ...]) -> bool:
    """Zotero wraps a note in a paragraph."""
    return line.tag in ("KW", "N1") and line.value.removeprefix("<p>").startswith(starts)


def _cells(reference: Reference) -> dict[str, str]:
    values: dict[str, list[str]] = {}
    for line in reference:
        if line.value and not _is_added(line, (PREDICTED, SOURCE)):
            values.setdefault(line.tag, []).append(line.value)
    cells = {_NAMES["TY"]: " ".join(values.pop("TY", []))}
    for name, tags in _TEXTS.items():
        cells[name] = " ".join(values.pop(next((tag for tag in tags if tag in values), ""), []))
    decided = [word for word in values.get("KW", []) if word.startswith(DECIDED)]
    labels = [word.removeprefix(DECIDED) for word in decided] or _ASREVIEW.findall(" ".join(values.get("N1", [])))
    labels = list(dict.fromkeys(labels))
    cells[LABEL] = str(labels) if len(labels) > 1 else "".join(labels)
    for tag, found in values.items():
        if rest := [value for value in found if value not in decided]:
            cells[_NAMES.get(tag, tag)] = "; ".join(rest)
    return cells
