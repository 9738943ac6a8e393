"""All that is known of a row's class is a likelihood: one for a sure label, several for "A or B", all for none."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

Name: TypeAlias = Any  # of a class or a tag: text, a number or a boolean


class OneOf:
    """A label that says only that the row has one of these classes. It may be an entry of `y`, or an answer.

    Args:
        classes: the classes that the row may have; or one dict from classes to their likelihoods, up to a factor.

    Example:
        >>> import ssl_prob as sp
        >>> sp.OneOf("cat", "lynx") == sp.OneOf({"lynx": 2, "cat": 2})
        True
        >>> sp.OneOf({"cat": 0.8, "lynx": 0.2}).likelihoods
        {'cat': 1.0, 'lynx': 0.25}
    """

    __slots__ = ("_likelihoods",)

    def __init__(self, *classes: Any) -> None:
        given = classes[0].items() if len(classes) == 1 and isinstance(classes[0], Mapping) else None
        pairs = [(_checked_name(name), weight) for name, weight in given or ((name, 1.0) for name in classes)]
        if not all(isinstance(weight, Real) and 0 <= float(weight) < math.inf for _, weight in pairs):
            raise ValueError(f"The likelihoods of OneOf must be finite numbers of 0 or more, not {classes[0]!r}.")
        most = max((weight for _, weight in pairs), default=0)
        if not most:
            raise ValueError("OneOf needs a class that the row may have. For a row with no label, give None.")
        self._likelihoods = {name: float(weight / most) for name, weight in pairs if weight}

    @property
    def likelihoods(self) -> dict[Name, float]:
        """Of each class that the row may have. The greatest is 1."""
        return dict(self._likelihoods)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OneOf) and self._likelihoods == other._likelihoods

    def __hash__(self) -> int:
        return hash(frozenset(self._likelihoods.items()))

    def __repr__(self) -> str:
        if min(self._likelihoods.values()) < 1:
            return f"OneOf({self._likelihoods!r})"
        return f"OneOf({', '.join(map(repr, self._likelihoods))})"


def likelihoods_of(value: Name | OneOf) -> dict[Name, float]:
    return value.likelihoods if isinstance(value, OneOf) else {value: 1.0}


def simplest(likelihoods: Mapping[Name, float]) -> Name | OneOf:
    """The class itself, if there is only one."""
    return next(iter(likelihoods)) if len(likelihoods) == 1 else OneOf(likelihoods)


def majority(values: Sequence[Name | OneOf]) -> Name | OneOf:
    """The class that most of the values name. A tie is one of the tied classes, in the order of their first votes."""
    if len(set(values)) == 1:
        return values[0]
    votes: dict[Name, float] = {}
    for value in values:
        for name, likelihood in likelihoods_of(value).items():
            votes[name] = votes.get(name, 0.0) + likelihood
    most = max(votes.values())
    return simplest({name: 1.0 for name, count in votes.items() if math.isclose(count, most)})


def likelihood_matrix(values: Sequence[Name | OneOf | None], classes: Sequence[Name]) -> np.ndarray:
    """(values, classes). A value of None has the same likelihood under every class."""
    table = {value: _row(value, classes) for value in set(values)}
    return np.array([table[value] for value in values], float).reshape(len(values), len(classes))


def _row(value: Name | OneOf | None, classes: Sequence[Name]) -> list[float]:
    if value is None:
        return [1.0] * len(classes)
    likelihoods = likelihoods_of(value)
    return [likelihoods.get(name, 0.0) for name in classes]


def _checked_name(name: Any) -> Name:
    name = name.item() if isinstance(name, np.generic) else name
    if not isinstance(name, str | Real) or name != name or (isinstance(name, str) and not name.strip()):
        raise ValueError(f'OneOf takes classes, which are text or numbers, as in OneOf("cat", "lynx"); not {name!r}.')
    return name
