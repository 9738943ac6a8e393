"""A yes-or-no fit for each tag."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ssl_prob.display import Displayed, Table
from ssl_prob.errors import collected_warnings, ignoring_warning, note, topic_of, warn
from ssl_prob.features.cells import listed
from ssl_prob.features.indexes import check_indexes
from ssl_prob.features.matrix import FeatureMap, Rows, count_rows
from ssl_prob.inference.disclosure import require_no_lone_class
from ssl_prob.inference.fitted import name_of
from ssl_prob.inference.protocol import Fitted, Part
from ssl_prob.labels.reading import Targets
from ssl_prob.labels.tags import read_tags, refuse_placeholder_tags
from ssl_prob.program.trace import Model
from ssl_prob.runtime.progress import counting
from ssl_prob.runtime.reuse import Reusable, applied, reusable
from ssl_prob.runtime.tracing import with_numpy
from ssl_prob.storage import archive

T = TypeVar("T")
EXCLUSIVE = 20  # labeled rows, from which it shows if each has exactly one tag


@dataclass(frozen=True, eq=False, repr=False)
class TagsFit(Displayed):
    """What `sp.fit` returns when `y` holds tags."""

    saved_as = "TagsFit"

    classes: np.ndarray  # the tags, in the order of the predictions' columns
    fits: tuple[Fitted, ...]  # one for each
    missing_label: Any = None

    @property
    def by_tag(self) -> dict[Any, Fitted]:
        return dict(zip(self.classes.tolist(), self.fits, strict=True))

    @property
    def converged(self) -> bool:
        return all(fit.converged for fit in self.fits)

    @property
    def stop_reason(self) -> str:
        tag, fit = min(self.by_tag.items(), key=lambda pair: pair[1].converged)
        return f"{tag}: {fit.stop_reason}"

    @property
    def n_labeled(self) -> float:
        """Of the tag that has most."""
        return max(fit.n_labeled for fit in self.fits)

    @property
    def n_unlabeled(self) -> float:
        return min(fit.n_unlabeled for fit in self.fits)

    @with_numpy
    def predict_proba(self, X: Rows) -> np.ndarray:
        """(rows, tags): the probability that the row has the tag. A row need not add up to 1."""
        shared = reusable(X)
        applied(self.features.base, shared)  # first, as what it warns of concerns every tag
        return np.column_stack(list(for_each(self.by_tag, lambda tag, fit: fit.predict_proba(shared)[:, 1]).values()))

    @with_numpy
    def predict(self, X: Rows) -> np.ndarray:
        """(rows, tags): 1 where the tag is more likely than not, and otherwise 0."""
        return 1 * (self.predict_proba(X) > 0.5)

    @with_numpy
    def log_likelihood(self, X: Rows, y: Targets = None, *, sample_weight: ArrayLike | None = None) -> float:
        """The sum of that of each tag's fit."""
        columns = self.columns(X, y)
        shared = Reusable(X)
        terms = for_each(
            self.by_tag, lambda tag, fit: fit.log_likelihood(shared, columns[tag], sample_weight=sample_weight)
        )
        return sum(terms.values())

    def save(self, path: str | Path) -> None:
        """Write a file that `sp.load` opens."""
        require_no_lone_class(self.parts)
        archive.write(self, Path(path))

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"A fit of tags has no {name!r}. Each tag has a fit of its own: fit.by_tag[tag].")

    def _shown(self) -> tuple[str, Table]:
        model = '"auto"' if isinstance(self.specification, str) else name_of(self.specification)
        lines = [
            [str(tag), f"{fit.n_labeled:,}", f"{fit.n_unlabeled:,}", "converged" if fit.converged else "NOT converged"]
            for tag, fit in self.by_tag.items()
        ]
        return f"Fit of {model} for each of {len(lines)} tags", Table(["tag", "labeled", "unlabeled", ""], lines)

    @property
    def specification(self) -> Model | str:
        return self.fits[0].specification

    @property
    def features(self) -> FeatureMap:
        return self.fits[0].features

    @property
    def parts(self) -> tuple[Part, ...]:
        return tuple(part for fit in self.fits for part in fit.parts)

    def matrix(self, X: Rows, y: Targets) -> np.ndarray:
        check_indexes(X, y=y)
        return read_tags(y, count_rows(X), names=self.classes, missing_label=self.missing_label).matrix

    def columns(self, X: Rows, y: Targets) -> dict[Any, np.ndarray]:
        return dict(zip(self.classes.tolist(), self.matrix(X, y).T, strict=True))


def for_each(by_tag: Mapping[Any, Any], work: Callable[[Any, Any], T]) -> dict[Any, T]:
    """The `work` for each tag. A warning is given once, and names its tags."""
    results, said = {}, {}
    with counting("Tags", "tags", len(by_tag)) as advance:
        for tag, own in by_tag.items():
            with collected_warnings() as messages:
                results[tag] = work(tag, own)
            said[tag] = messages
            advance()
    for message in with_their_tags(said):
        warn(message)
    return results


def with_their_tags(said: Mapping[Any, Iterable[str]]) -> list[str]:
    """Each message once. One that only some of the tags gave starts with their names."""
    tags: dict[str, list[Any]] = {}
    for tag, messages in said.items():
        for message in dict.fromkeys(messages):
            tags.setdefault(message, []).append(tag)
    return [message if len(own) == len(said) else _about(own, message) for message, own in tags.items()]


def _about(tags: list[Any], message: str) -> str:
    start = f"Tag{'s' if len(tags) > 1 else ''} {listed(tags)}: "
    finding = getattr(message, "finding", message)
    remedy, rows = message.removeprefix(finding).strip(), getattr(message, "rows", ())
    return note(topic_of(message) or "", start + finding, remedy, rows)


def fit_tags(
    fit: Callable[[Any, np.ndarray, Any], Fitted], X: Rows, y: Targets, classes: Any, missing_label: Any, start: Any
) -> TagsFit:
    """`fit` takes a tag, its labels and its start."""
    check_indexes(X, y=y)
    tags = read_tags(y, count_rows(X), names=classes, missing_label=missing_label)
    if classes is None:
        refuse_placeholder_tags(y, tags)
    names, matrix = tags
    if not np.any(matrix == 1):
        raise ValueError("No row has a tag. Label a few rows with each tag, and some without it.")
    known = matrix[~np.isnan(matrix).any(1)]
    if len(known) >= EXCLUSIVE and len(names) > 1 and (known.sum(1) == 1).all():
        warn(
            "Every labeled row has exactly one tag. If they exclude each other, give one label a row instead: "
            "a fit of classes learns more from them."
        )
    starts = start.by_tag if isinstance(start, TagsFit) else dict.fromkeys(names.tolist(), start)
    columns = dict(zip(names.tolist(), matrix.T, strict=True))

    def fitted(tag: Any, column: np.ndarray) -> Fitted:
        if not (0 in column and 1 in column):
            verb = "lacks" if 1 in column else "has"
            warn(f"No labeled row {verb} it, so what is predicted for it is a guess. Label one that {verb} it.")
        with ignoring_warning("No row is labeled"):
            return fit(tag, column, starts.get(tag))

    fits = for_each(columns, fitted)
    if fits[names[0]].classes is None:
        raise ValueError("This program is a regression, but y holds tags. Give it one number a row.")
    mark = missing_label if isinstance(missing_label, str | int | float | np.generic) else None
    return TagsFit(names, tuple(fits.values()), mark)
