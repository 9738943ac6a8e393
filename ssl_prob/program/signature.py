"""Which of a program's arguments get the rows, the labels and the named data."""

import inspect
from collections.abc import Callable, Collection, Mapping
from inspect import Parameter
from typing import Any, NamedTuple

from ssl_prob.errors import ProgramError

INDICATOR = "labeled"  # the argument, and the site, for whether a row has its label
RESERVED = ("x", "y", "n_classes", INDICATOR)  # never taken from X by name


class Receivers(NamedTuple):
    rows: str | None  # None if the program takes only named data
    labels: str
    named: tuple[str, ...]
    passed_over: tuple[str, ...]  # X offers them, but they keep their default of None


def receivers_of(model: Callable[..., object], offered: Collection[str] = ()) -> Receivers:
    """An argument without a default takes the `offered` data of its name.

    The rows and the labels go to x and y, or else to the first two arguments that are left.
    """
    parameters = inspect.signature(model).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    required = [name for name, default in defaults.items() if default is Parameter.empty]
    free = [name for name in defaults if name not in RESERVED and (name in required or defaults[name] is None)]
    if any(p.kind == p.VAR_POSITIONAL for p in parameters):
        free += ["the first", "the second"]
    named = [name for name in free if name in required and name in offered]
    if "y" not in defaults and (named == free or len(free) == 1 + ("x" not in defaults)):
        named = [name for name in named if name != free[-1]]  # nothing else could take the labels
    free = [name for name in free if name not in named]

    def takes_rows(name: str) -> bool:
        spare = len(free) > ("y" not in defaults) and (name in required or name in list(defaults)[:1])
        return not named or spare

    rows = "x" if "x" in defaults else free.pop(0) if free and takes_rows(free[0]) else None
    labels = "y" if "y" in defaults else free.pop(0) if free else None
    if labels is None or not (rows or named):
        raise ProgramError(
            f"The program has the arguments {list(defaults)}, but it needs the rows and the labels: model(x, y=None)."
        )
    if unfilled := [name for name in free if name in required]:
        raise ProgramError(
            f"The program needs the argument {unfilled[0]!r}, but X has no column or entry of that name. If it is "
            "data, add it to a frame or a dict X. If not, give it a default, or bind it with functools.partial."
        )
    return Receivers(rows, labels, tuple(named), tuple(name for name in free if name in offered))


def takes_indicator(model: Callable[..., object]) -> bool:
    """An argument of that name with a default of its own, such as True, is left alone."""
    found = inspect.signature(model).parameters.get(INDICATOR)
    return found is not None and (found.default is None or found.default is Parameter.empty)


def spelled(model: Callable[..., object], given: Mapping[str, Any], to: Receivers) -> tuple[list[Any], dict[str, Any]]:
    """Those of the `given` values that the program accepts, by position where it demands that and else by name."""
    accepted = inspect.signature(model).parameters
    unnamed = [given[name] for name in (to.rows, to.labels) if name and name not in accepted]
    kinds = [Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD] if unnamed else [Parameter.POSITIONAL_ONLY]
    leading = {name: given.get(name, p.default) for name, p in accepted.items() if p.kind in kinds}
    by_name = {name: value for name, value in given.items() if name in accepted and name not in leading}
    return [*leading.values(), *unnamed], by_name
