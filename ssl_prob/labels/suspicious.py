"""Labels that are probably no classes: placeholders, lists of classes, quantities and free text."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from ssl_prob.features.cells import GAPS, fold, listed, number

_PLACEHOLDER = re.compile(
    r"none|nil|nat|n\.a|n/d|unk|unsure|missing|blank|empty|tb[acd]|to ?do|to label|pending|skip(ped)?|no label"
    r"|(un|not (yet )?)(known|label+ed|classified|categori[sz]ed|assigned|defined|specified|set|sure|rated|reviewed)"
    r"|don'?t know|[-\u2010-\u2015\u2212?.]*"
)
_CODES = (-1, -9, -99, -999, -9999, 99, 999, 9999)  # that programs write for a missing value
_LIST = re.compile(r"[;|]|^[\[({].*(,|['\"] ['\"]).*[\])}]$")
_INTERVAL = re.compile(r"\([^,]+,[^,]+\]|\[[^,]+,[^,]+\)")  # as pandas names a bin
_SEPARATORS = re.compile(r"[,/+&\n]| and | or ")
_AMOUNT = re.compile(r"[$€£¥]? ?([+-]?\d+([.,]\d+)?) ?(%|[^\W\d]{1,7})?")
_QUANTITY = re.compile(
    r"(^|[\W_])(hours?|hrs|minutes|seconds|days|weeks|months|years|age|duration|count|amount|price|cost|quantity|qty)"
    r"($|[\W_](?!.*(class|group|band|code|level|type|category)))"
)
MOST_GRADES = 7  # so few numbers are taken for a scale, such as a rating
MANY_CLASSES = 20


class Suspicion(NamedTuple):
    finding: str  # with what to do if it is true
    labels: list[str]
    quantities: bool = False  # such labels are refused, as no figure about them would be of use


def placeholders(labels: Collection[str]) -> list[str]:
    """Those that often stand for "no label". Beside +, a - is a class; so is -1 beside 1 alone, or beside -2."""
    values = {value for label in labels if (value := number(label)) is not None}
    scale = values - set(_CODES)

    def stands_in(label: str) -> bool:
        if (value := number(label)) is None:
            word = fold(label.replace("_", " ")).strip("()[]{}<>")
            return (word in GAPS or bool(_PLACEHOLDER.fullmatch(word))) and not ("-" in word and "+" in labels)
        apart = all(other >= 0 and (value < 0 or 2 * other < value) for other in scale)
        return value in _CODES and apart and not (value == -1 and scale == {1})

    return [label for label in labels if stands_in(label)]


def suspicious_labels(counts: Mapping[str, int], column: str = "") -> Iterator[Suspicion]:
    """`counts` are the rows of each label, and `column` is the name that they go by."""
    marks = set(placeholders(counts))
    counts = {label: count for label, count in counts.items() if label not in marks}
    if lists := _lists(counts):
        yield Suspicion(
            f"Labels such as {listed(lists[:3])} seem to list several classes, but a row has one class, so each list "
            "is read as a class of its own. For several tags a row, give y as lists, or the command --tags.",
            lists,
        )
    elif _are_quantities(counts, column):
        yield Suspicion(
            f"The labels look like quantities ({listed(counts, 4)}), and not like {len(counts)} classes with no order.",
            list(counts),
            quantities=True,
        )
    elif len(counts) >= MANY_CLASSES and len(counts) > 0.9 * sum(counts.values()):
        yield Suspicion(
            f"Nearly every label is different ({listed(counts, 3)}), as ids or free text would be. Check that this "
            "is the column of classes.",
            list(counts),
        )


def _lists(labels: Collection[str]) -> list[str]:
    """A class's name may hold a comma or a slash, so those separate classes only if the parts are labels too."""
    alone = set(map(fold, labels))
    parts = {label: {fold(part) for part in _SEPARATORS.split(label)} - {""} for label in labels}
    joined = {label: found for label, found in parts.items() if len(found) > 1}
    some = [label for label, found in joined.items() if "," in label and found & alone and number(label) is None]
    # "Yes, surely" and "Yes, maybe" refine one class. A list has its classes in any place.
    mixed = any(fold(label.rpartition(",")[2]) in alone for label in some) or len(some) > 2
    return [
        label
        for label in labels
        if (_LIST.search(label) and not _INTERVAL.fullmatch(label))
        or (label in joined and joined[label] <= alone)
        or (mixed and label in some)
    ]


def _are_quantities(counts: Mapping[str, int], column: str) -> bool:
    """Numbers that code classes count up from 0 or 1, and only a small sample leaves many of them out."""
    amounts = [match[1] for label in counts if (match := _AMOUNT.fullmatch(label))]
    if len(amounts) < max(0.8 * len(counts), 4) or any(re.match(r"0\d", amount) for amount in amounts):
        return False
    values = {float(amount.replace(",", ".")) for amount in amounts}
    if _QUANTITY.search(fold(column)) and len(values) > 5 or any(4 * value % 1 for value in values):
        return True
    room = 2 if sum(counts.values()) < 3 * len(counts) else 1.25
    coded = all(value.is_integer() for value in values) and max(map(abs, values)) <= room * len(values)
    return len(values) > MOST_GRADES and not coded
