"""Where each of a program's data arguments lies in the flat matrix of rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

if TYPE_CHECKING:  # the command line reads tables without importing JAX
    from jax import Array

ROWS_ARGUMENT = "x"
Kind = Literal["float", "whole", "int", "bool"]  # "whole" numbers are floats, unless the program fails with those


@dataclass(frozen=True)
class Argument:
    """A run of columns, and the array that a program gets for them."""

    saved_as = "Argument"

    name: str  # "x" for the rows, whatever the program calls them
    start: int
    shape: tuple[int, ...]  # of one row
    kind: Kind

    @property
    def columns(self) -> np.ndarray:
        return np.arange(self.start, self.start + math.prod(self.shape))

    @property
    def discrete(self) -> bool:
        return self.kind in ("int", "bool")

    def taken_from(self, x: "Array") -> "Array":
        value = x[:, self.start : self.start + math.prod(self.shape)].reshape(len(x), *self.shape)
        return value.astype({"int": int, "bool": bool}[self.kind]) if self.discrete else value


Layout: TypeAlias = tuple[Argument, ...]  # empty if the matrix is x as it stands


def columns_of_kind(layout: Layout, *kinds: Kind) -> np.ndarray:
    return np.concatenate([np.zeros(0, int), *(argument.columns for argument in layout if argument.kind in kinds)])


def retyped(layout: Layout, names: list[str], kind: Kind) -> Layout:
    return tuple(replace(argument, kind=kind) if argument.name in names else argument for argument in layout)


def readings(layout: Layout) -> Iterator[Layout]:
    """The layout, and then what else a program may expect: integers to index with, or one column in its other shape."""
    first, *rest = layout
    shapes = [first.shape]
    if first.shape in ((), (1,)) and (first.name == ROWS_ARGUMENT or not rest):
        shapes.append(() if first.shape else (1,))
    whole = [argument.name for argument in layout if argument.kind == "whole"]
    choices = [[], *([name] for name in whole)]
    if len(whole) > 1:
        choices.append(whole)
    for names in choices:
        for shape in shapes:
            yield retyped((replace(first, shape=shape), *rest), names, "int")
