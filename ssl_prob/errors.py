"""What the package raises, warns and remarks."""

import inspect
import warnings
from collections.abc import Iterable
from pathlib import Path

ROUTINE = "routine"  # the topic of a note that is no warning


class ProgramError(ValueError):
    """The NumPyro program is outside what can be read; the message names the site."""


class EncoderError(ValueError):
    """A pretrained model or a user's function is not at hand."""


class FitWarning(UserWarning):
    """A result was returned, but it should not be taken at face value."""


class Note(str):
    """A finding and then its remedy. The command line has other remedies, which it looks up by `topic`."""

    topic: str
    finding: str
    rows: tuple[int, ...]  # the positions in X that the remedy names


def note(topic: str, finding: str, remedy: str = "", rows: Iterable[int] = ()) -> Note:
    made = Note(f"{finding} {remedy}".strip())
    made.topic, made.finding, made.rows = topic, finding, tuple(rows)
    return made


def routine(finding: str) -> Note:
    """It says how something was read, and calls for no action."""
    return note(ROUTINE, finding)


def topic_of(message: str) -> str | None:
    return message.topic if isinstance(message, Note) else None


def warn(message: str) -> None:
    """Issue a `FitWarning` that points at the caller's own line."""
    package = str(Path(__file__).parent)
    frame = inspect.currentframe()
    level = outermost = 0
    while frame:
        level += 1
        if frame.f_code.co_filename.startswith(package):
            outermost = level
        frame = frame.f_back
    warnings.warn(message, FitWarning, stacklevel=outermost + 1)
