"""A number as one cell, typed by a person."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ssl_prob.features.numbers import is_currency, is_factor, read_number

LEAST_OTHERS = 5  # labels, before one can be far from the rest
FAR = 2.0  # times the span of the others, beyond either end
FAR_FACTOR = 10.0  # below the least of labels that are all positive: a slip of the decimal mark


class NumberStyle(NamedTuple):
    """How the label column writes its numbers."""

    mark: str = ""  # the decimal mark; empty if nothing shows it
    unit: str = ""


def read(cell: str, style: NumberStyle) -> float:
    """The number that a cell means. If it means none or two, the error says so to the person who typed it."""
    text = cell.strip()
    found = None if text.lower() in ("true", "false") else read_number(text)
    if found is None:
        raise ValueError(f"{text[:60]!r} is not a number. Write one such as {written(12.5, style)}.")
    unit = found.unit.strip()
    harmless = is_currency(unit) and not style.unit
    if unit and unit.casefold() != style.unit.strip().casefold() and not harmless:
        other = f"The other labels are in {style.unit!r}" if style.unit else "The other labels have none"
        remedy = "Write the number out in full" if is_factor(unit) else "Write the number alone, on their scale"
        raise ValueError(f"{text!r} has the unit {unit!r}. {other}. {remedy}.")
    if math.isnan(found.point) or math.isnan(found.comma) or found.point == found.comma:
        return found.comma if math.isnan(found.point) else found.point
    if not style.mark and "," in text:
        meanings = " or ".join(written(value, style) for value in (found.point, found.comma))
        raise ValueError(f"{text!r} may mean {meanings}. Write it as one of those.")
    return found.comma if style.mark == "," else found.point


def written(value: float, style: NumberStyle) -> str:
    """With all its digits, so that `read` gives it back."""
    plain = str(int(value)) if float(value).is_integer() and abs(value) < 1e15 else repr(float(value))
    return plain.replace(".", style.mark or ".")


def rounded(values: np.ndarray) -> np.ndarray:
    """Predictions, to the digits that a person can use: five of the span between them."""
    span = np.ptp(values) if len(values) else 0.0
    size = min(span or np.inf, np.median(np.abs(values)) or np.inf) if len(values) else 1.0
    return values.round(4 - int(np.floor(np.log10(size)))) if np.isfinite(size) else values


def is_far(value: float, others: Collection[float]) -> bool:
    """Whether a label lies so far outside the others that it may be a slip."""
    if len(others) < LEAST_OTHERS:
        return False
    least = min(others)
    most = max(others)
    span = most - least or abs(most)
    if not span:
        return False
    if least > 0 and value < least / max(FAR_FACTOR, most / least):
        return True
    return not least - FAR * span <= value <= most + FAR * span
