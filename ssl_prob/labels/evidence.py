"""All that is known of a row's class is a likelihood: one for a sure label, several for "A or B", all for none."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

Name: TypeAlias = Any  # of a class or a tag: text, a number or a boolean

UNLABELED = -1
FIRST_PARTIAL = -2  # the codes from here down name the lines of a table of likelihoods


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


@dataclass(frozen=True, eq=False)
class Likelihoods:
    """log p(what is known of a row's label | class), for each row and class, at the cost of one number a row.

    A code of 0 or more is a sure class, and `UNLABELED` says nothing. A lower code is a partial label: a line of
    `table`, which rows with the same evidence share. For a regression the codes are the responses, or NaN.
    """

    codes: np.ndarray  # (rows,), or (labelings, rows)
    table: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))  # (lines, classes); a line's greatest is 0

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, index: Any) -> "Likelihoods":
        return replace(self, codes=self.codes[index])

    @property
    def known(self) -> np.ndarray:
        """A mask of the rows of whose label anything is known."""
        return ~np.isnan(self.codes) if self.codes.dtype.kind == "f" else self.codes != UNLABELED

    @property
    def partial(self) -> np.ndarray:
        """A mask of those whose class is still not sure."""
        return self.codes <= FIRST_PARTIAL if len(self.table) else np.zeros(self.codes.shape, bool)

    @property
    def sure(self) -> np.ndarray:
        return self.known & ~self.partial

    @property
    def sure_codes(self) -> np.ndarray:
        """The codes, with `UNLABELED` for each partial label."""
        return np.where(self.partial, UNLABELED, self.codes)

    def without(self, rows: np.ndarray) -> "Likelihoods":
        """With nothing known of these rows."""
        codes = self.codes.copy()
        codes[rows] = np.nan if codes.dtype.kind == "f" else UNLABELED
        return replace(self, codes=codes)

    def log(self, n_classes: int) -> np.ndarray:
        """(..., rows, classes), written out."""
        codes = self.codes[..., None]
        log = np.where((codes == UNLABELED) | (codes == np.arange(n_classes)), 0.0, -np.inf)
        if len(self.table):
            log[self.partial] = self.table[FIRST_PARTIAL - self.codes[self.partial]]
        return log

    def shares(self, n_classes: int) -> np.ndarray:
        """(..., rows, classes): each label divided between its classes by their likelihoods. A blank has none."""
        shares = 1.0 * (self.codes[..., None] == np.arange(n_classes))
        likelihoods = np.exp(self[self.partial].log(n_classes))
        shares[self.partial] = likelihoods / likelihoods.sum(1, keepdims=True)
        return shares

    def probability(self, p: np.ndarray) -> np.ndarray:
        """(..., rows): Σ L p, the probability of each known label under class probabilities (..., rows, classes)."""
        found = p[..., np.arange(len(self)), np.maximum(self.codes, 0)]
        found[..., self.partial] = np.vecdot(p[..., self.partial, :], np.exp(self[self.partial].log(p.shape[-1])))
        return found

    def tally(self, n_classes: int, weights: np.ndarray | None = None) -> np.ndarray:
        """The labels of each class. EM divides the partial ones, at the class shares that make all labels likeliest."""
        weights = np.ones(len(self)) if weights is None else weights
        sure = np.bincount(self.codes[self.sure], weights[self.sure], n_classes)
        if not self.partial.any():
            return sure
        by_line = np.bincount(FIRST_PARTIAL - self.codes[self.partial], weights[self.partial], len(self.table))
        likelihoods = np.exp(self.table)
        tally = sure
        for _ in range(100):
            smoothed = tally + 1
            tally = sure + smoothed * (by_line / (likelihoods @ smoothed) @ likelihoods)
        return tally

    def confounded(self, n_classes: int) -> list[int]:
        """Two classes that partial labels name and that no label tells apart, or an empty list."""
        lines = replace(self, codes=np.unique(self.codes[self.partial])).log(n_classes)
        first: dict[bytes, int] = {}
        for k in np.setdiff1d(np.flatnonzero(np.isfinite(lines).any(0)), self.codes[self.sure]).tolist():
            if first.setdefault(lines[:, k].tobytes(), k) != k:
                return [first[lines[:, k].tobytes()], k]
        return []

    def start_weights(self, weights: np.ndarray) -> np.ndarray:
        """The rows' weights where a mixture starts: all partial labels together count as one label at most.

        Otherwise many labels "A or B" would start both classes alike, and EM would be slow to part them.
        """
        return weights * np.where(self.partial, 1 / max(weights[self.partial].sum(), 1.0), self.known)


def stacked(labelings: Sequence[Likelihoods]) -> Likelihoods:
    """Labelings of the same rows, which differ in the labels that they hide."""
    return replace(labelings[0], codes=np.array([labels.codes for labels in labelings]))


def with_partial_labels(codes: np.ndarray, partial: Mapping[int, OneOf], classes: Sequence[Name]) -> Likelihoods:
    """Put a `OneOf` in some rows. One of a single class is that class, and one that favours no class is a blank."""
    line_of = {value: line for line, value in enumerate(dict.fromkeys(partial.values()))}
    likelihoods = likelihood_matrix(list(line_of), classes)
    own = np.where(np.count_nonzero(likelihoods, axis=1) == 1, likelihoods.argmax(1), UNLABELED)
    informative = (own == UNLABELED) & (likelihoods < 1).any(1)
    own[informative] = FIRST_PARTIAL - np.arange(informative.sum())
    codes = codes.copy()
    codes[list(partial)] = own[[line_of[value] for value in partial.values()]]
    with np.errstate(divide="ignore"):
        return Likelihoods(codes, np.log(likelihoods[informative]))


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
