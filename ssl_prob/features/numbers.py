"""One cell as a number and its unit."""

import math
import re
import unicodedata
from typing import NamedTuple

import regex

_CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|INR|BRL"
_NUMBER = regex.compile(
    rf"(?P<sign>[+-]?) ?(?P<currency>{_CURRENCY})? ?(?P<inner_sign>[+-]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?(?:[eE][+-]?\d+)?) ?(?P<unit>[^\d.,-]{0,8})"
)
_ACCOUNTING = regex.compile(r"(\p{Sc}? ?)\((.+)\)|(.*[^.,])-")  # (3.65) and 3.65- are negative
_WRITTEN = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}([, ']\d{3})+)(\.\d*)?(e[+-]?\d+)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}([. ']\d{3})+)(,\d*)?(e[+-]?\d+)?"),
}
_FACTOR = regex.compile(
    r"[kmbt]|[bmt]n|(mi[lo]|mrd|bil|tsd|thou|lakh|per|pct|[千万萬億亿만억]|тыс|млн).*|bps?|cr(ores?)?|dr|[^\p{L}°].*"
)
_PLAIN = str.maketrans("−–‐’", "---'")


class Number(NamedTuple):
    """Its value under either decimal mark, or NaN if it cannot be written so."""

    point: float
    comma: float
    unit: str = ""


def read_number(cell: str) -> Number | None:
    if len(cell) > 60:
        return None
    if not cell.isascii():  # NFKC would make 102 of 10²
        cell = "".join(c if unicodedata.category(c) == "No" else unicodedata.normalize("NFKC", c) for c in cell)
    text = " ".join(cell.translate(_PLAIN).split())
    if text.lower() in ("true", "false"):
        truth = float(text.lower() == "true")
        return Number(truth, truth)
    if owed := _ACCOUNTING.fullmatch(text):
        text = "-" + "".join(owed.groups("")).strip()
    match = _NUMBER.fullmatch(text)
    if not match or (match["sign"] and match["inner_sign"]):
        return None
    sign = match["sign"] or match["inner_sign"]
    point, comma = (_value(sign, match["digits"].lower(), mark) for mark in _WRITTEN)
    if math.isnan(point) and math.isnan(comma):
        return None
    return Number(point, comma, (match["currency"] or "") + match["unit"])


def is_currency(unit: str) -> bool:
    return bool(regex.fullmatch(_CURRENCY, unit))


def is_factor(unit: str) -> bool:
    """Whether a number with this unit may be on another scale than one without, as with k and %."""
    return bool(_FACTOR.fullmatch(regex.sub(_CURRENCY, "", unit).strip().lower()))


def _value(sign: str, digits: str, mark: str) -> float:
    if not _WRITTEN[mark].fullmatch(digits):
        return math.nan
    value = float(sign + re.sub(rf"[^\de+\-{mark}]", "", digits).replace(",", "."))
    return value if math.isfinite(value) else math.nan
