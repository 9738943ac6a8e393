"""`sp.fit` and `sp.value` when `y` holds tags."""

import textwrap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from ssl_prob.ensemble.tags import BINARY, TagsFit, for_each, with_their_tags
from ssl_prob.errors import ignoring_warning, warn
from ssl_prob.estimation.accuracy import Accuracy
from ssl_prob.features.encoder import Rows, count_rows
from ssl_prob.inference.protocol import Fitted
from ssl_prob.labels.reading import Targets
from ssl_prob.labels.tags import check_tag_pairing, read_tags, refuse_placeholder_tags

if TYPE_CHECKING:
    from ssl_prob.api.value import Value

EXCLUSIVE = 20  # labeled rows, from which it shows if each has exactly one tag


def fit_tags(fit: Callable[..., Fitted], X: Rows, y: Targets, classes: Any, missing_label: Any, start: Any) -> TagsFit:
    """`fit` takes one tag's labels, and the keywords `classes` and `start`."""
    check_tag_pairing(X, y)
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
            return fit(column, classes=BINARY, start=starts.get(tag))

    fits = for_each(columns, fitted)
    if fits[names[0]].classes is None:
        raise ValueError("This program is a regression, but y holds tags. Give it one number a row.")
    mark = missing_label if isinstance(missing_label, str | int | float | np.generic) else None
    return TagsFit(names, tuple(fits.values()), mark)


@dataclass(frozen=True, eq=False, repr=False)
class TagsValue(Mapping[Any, "Value"]):
    """The `Value` of each tag, by its name."""

    by_tag: dict[Any, "Value"]
    precision: pd.DataFrame  # by tag: estimate, low and high, on held-out random labels; NaN if there are none
    recall: pd.DataFrame

    def __getitem__(self, tag: Any) -> "Value":
        return self.by_tag[tag]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.by_tag)

    def __len__(self) -> int:
        return len(self.by_tag)

    @property
    def verdict(self) -> str:
        """That of the tags, if those with a clear one agree."""
        clear = {value.verdict for value in self.values()} - {"unclear"}
        return clear.pop() if len(clear) == 1 else "unclear"

    @property
    def n_labeled(self) -> float:
        """Of the tag that has most."""
        return max(value.n_labeled for value in self.values())

    @property
    def n_unlabeled(self) -> float:
        return min(value.n_unlabeled for value in self.values())

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"The value of tags has no {name!r}. Each tag has a value of its own: value[tag].")

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(with_their_tags({tag: value.notes for tag, value in self.items()}))

    def __repr__(self) -> str:
        table = pd.DataFrame(
            {
                "precision": spelled(self.precision),
                "recall": spelled(self.recall),
                "unlabeled rows": [f"{value.verdict} ({100 * value.gain:+.1f})" for value in self.values()],
                "promise": [f"{value.equivalent_labels:,.0f}" for value in self.values()],
                "labeling": [value.stopping.recommendation for value in self.values()],
            }
        )
        head = "Value for each tag, with 90% ranges, the gain in points of accuracy, and the promise in labels"
        notes = (textwrap.fill(f"note  {text}", 110, subsequent_indent=" " * 6) for text in self.notes)
        return "\n".join([head, table.to_string(index_names=False), *notes])


def tags_value(values: dict[Any, "Value"]) -> TagsValue:
    def frame(figure: str) -> pd.DataFrame:
        own: list[Accuracy | None] = [getattr(value, figure).get(1) for value in values.values()]
        rows = [(each.estimate, *each.interval) if each else (np.nan, 0.0, 1.0) for each in own]
        return pd.DataFrame(rows, pd.Index(list(values), name="tag"), ["estimate", "low", "high"])

    return TagsValue(values, frame("precision"), frame("recall"))


def spelled(shares: pd.DataFrame) -> pd.Series:
    cells = ["unknown" if np.isnan(v) else f"{v:.0%} ({low:.0%} to {high:.0%})" for v, low, high in shares.to_numpy()]
    return pd.Series(cells, shares.index)
