"""What the package raises, warns and remarks."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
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
    """Issue a `FitWarning`, unless a block around this call collects or ignores it."""
    _receiver.get()(message)


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Give a list that takes the package's warnings in this block, in place of issuing them.

    It hears this thread and those that the package starts from it. `warnings.catch_warnings` would hear every thread.
    """
    messages: list[str] = []
    with _received_by(messages.append):
        yield messages


@contextmanager
def ignoring_warning(start: str) -> Iterator[None]:
    """Drop the package's warnings in this block that begin with `start`."""
    outer = _receiver.get()

    def pass_on(message: str) -> None:
        if not message.startswith(start):
            outer(message)

    with _received_by(pass_on):
        yield


@contextmanager
def _received_by(receiver: Callable[[str], None]) -> Iterator[None]:
    token = _receiver.set(receiver)
    try:
        yield
    finally:
        _receiver.reset(token)


def _issue(message: str) -> None:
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


_receiver: ContextVar[Callable[[str], None]] = ContextVar("receiver of warnings", default=_issue)
