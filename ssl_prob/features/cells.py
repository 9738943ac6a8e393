"""Single cells: when two spellings are the same thing, and how text stays text in a spreadsheet."""

import difflib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

GAPS = frozenset(
    ["", "?", "-", ".", "na", "n/a", "nan", "null", "<na>", "\\n", "#n/a", "#div/0!", "#value!", "#ref!", "#num!"]
)
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)(e[+-]?\d{1,3})?", re.ASCII | re.IGNORECASE)
_FORMULA = re.compile(r"'*\s*[=+\-@]")


def spell(value: Any) -> str:
    """A file's value as a text cell. Work folders compare cells with those of earlier rounds, so this never changes."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.replace("\0", "").strip())
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return "" if value is None or value != value else str(value)


def fold(text: str) -> str:
    """Without what a typist varies: letter case, spacing, Unicode form, a full stop, the .0 of a whole number."""
    plain = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return re.sub(r"^(-?\d+)\.0+$|(?<=\w)\.$", r"\1", plain)


def number(text: str) -> Decimal | None:
    return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def loose(text: str) -> str | Decimal:
    """Also without what a spreadsheet changes: 00123 and 123 are one number."""
    if text.isascii() and text.isdigit():  # as most ids are
        return Decimal(text)
    folded = fold(text)
    value = number(folded)
    return folded if value is None else value


def resembles(one: str, other: str) -> bool:
    """Whether one may be a slip of the fingers for the other."""
    one, other = fold(one), fold(other)
    if re.findall(r"\d+", one) != re.findall(r"\d+", other) or min(len(one), len(other)) < 3:
        return False
    slip = abs(len(one) - len(other)) <= 1 and difflib.SequenceMatcher(None, one, other).ratio() >= 0.8
    return slip or sorted(one) == sorted(other)


def usual_spellings(values: Iterable[str]) -> dict[str, str]:
    """Each spelling -> the commonest one that folds to the same."""
    usual: dict[str, str] = {}
    return {value: usual.setdefault(fold(value), value) for value, _ in Counter(values).most_common()}


class Names:
    """Known names, looked up by how they may come back from a person or a spreadsheet."""

    def __init__(self, names: Iterable[str]) -> None:
        self._alike: dict[str | Decimal, list[str]] = defaultdict(list)
        for name in names:
            self._alike[loose(name)].append(name)

    def alike(self, text: str) -> list[str]:
        return self._alike.get(loose(text), [])

    def find(self, text: str) -> str | None:
        """The one name that `text` can mean."""
        alike = self.alike(text)
        closest = [text] if text in alike else [name for name in alike if fold(name) == fold(text)] or alike
        return closest[0] if len(closest) == 1 else None


def guard(text: str) -> str:
    """An apostrophe before what a spreadsheet would run as a formula."""
    return "'" + text if _FORMULA.match(text) and text.strip("+-") and number(text) is None else text


def unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def listed(items: Iterable[object], limit: int = 8) -> str:
    """For messages: the first few items, and how many more there are."""
    shown = [repr(item[:60]) if isinstance(item, str) else str(item) for item in items]
    return ", ".join(shown[:limit]) + (f" and {len(shown) - limit:,} more" if len(shown) > limit else "")
