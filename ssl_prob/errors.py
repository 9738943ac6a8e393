"""What the package raises and warns."""

import sys
import warnings
from pathlib import Path
from types import FrameType


class ProgramError(ValueError):
    """The NumPyro program is outside what can be read; the message names the site."""


class FitWarning(UserWarning):
    """A result was returned, but it should not be taken at face value."""


def warn(message: str) -> None:
    """Issue a `FitWarning` that points at the caller's own line."""
    package = str(Path(__file__).parent)
    frame: FrameType | None = sys._getframe()
    level = outermost = 0
    while frame:
        level += 1
        if frame.f_code.co_filename.startswith(package):
            outermost = level
        frame = frame.f_back
    warnings.warn(message, FitWarning, stacklevel=outermost + 1)
