"""What the answers to the user's questions are made of."""

import math
from typing import Any, NamedTuple

Advice = dict[str, Any]  # what --json prints
FEW_TESTS, SHOWN = 20, 3


class Answer(NamedTuple):
    question: str
    short: str
    detail: str
    tone: str = ""  # "good", "bad" or neither


def counted(n: int, noun: str = "row") -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def amount(value: float, margin: float = 0.0, sign: str = "") -> str:
    """With two digits of the `margin` by which it may be off, or else four of its own."""
    size = margin or abs(value) / 100
    digits = 1 - math.floor(math.log10(size)) if size else 0
    if digits > 8 or abs(value) >= 1e15:
        return f"{value:{sign}z.4g}"
    return f"{round(value, digits) if margin else value:{sign}z,.{max(digits, 0)}f}"


def amounts(figure: dict[str, Any], sign: str = "") -> tuple[str, str, str]:
    """The estimate, and the ends of its range."""
    low, high = figure["interval"]
    margin = (high - low) / 2
    return amount(figure["estimate"], margin, sign), amount(low, margin, sign), amount(high, margin, sign)


def with_range(figure: dict[str, Any], sign: str = "") -> str:
    return "{} ({} to {})".format(*amounts(figure, sign)) if is_bounded(figure) else "unknown"


def is_bounded(figure: dict[str, Any] | None) -> bool:
    return figure is not None and None not in figure["interval"]


def drawn_next(advice: Advice) -> str:
    return "The new rows will be drawn first." if advice["drawn"] else "The next rows include some."


def assumption(advice: Advice) -> str:
    return (
        f"These figures and the predictions assume that the {counted(advice['first_labels']['rows'], 'label')} in your "
        "file were drawn at random. Say --first-labels random if so, or --first-labels chosen if someone picked them."
    )


def unsaid_origin(advice: Advice) -> str:
    """For a count or a mean, which do without first labels of unknown origin. It begins with a space."""
    first = advice["first_labels"]
    if not first["rows"] or first["origin"]:
        return ""
    return (
        f" This assumes that someone picked the {counted(first['rows'], 'label')} in your file, so they only teach "
        "the model. If they were drawn at random, say --first-labels random, and they count too."
    )
