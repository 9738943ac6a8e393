"""`X` with its texts or images replaced by an encoder's vectors."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ssl_prob.features.cells import listed
from ssl_prob.features.columns import Column
from ssl_prob.features.lists import list_name
from ssl_prob.features.matrix import Features, Matrix, Rows, canonical, is_dict, learn_features
from ssl_prob.features.named import learn_flat
from ssl_prob.features.pretrained.images import Scale, scale_of
from ssl_prob.features.pretrained.items import is_blank
from ssl_prob.features.pretrained.model import Pretrained
from ssl_prob.features.sources import (
    are_words,
    is_table,
    items_of,
    joined,
    parts_of,
    require_readable,
    require_sources,
    sources_in,
)
from ssl_prob.features.words import content_lengths
from ssl_prob.runtime.frequency import Frequency
from ssl_prob.runtime.layout import Layout
from ssl_prob.runtime.reuse import reusable

Names = tuple[str, ...]

LENGTH = "(words in all)"


@dataclass(frozen=True)
class Embedding:
    """What is embedded, and by which model."""

    saved_as = "Embedding"

    model: Pretrained
    sources: tuple[Names, ...]  # the columns that make each vector; none if X is a list of items
    texts: Names = ()  # the columns of text, embedded or not
    width: int = 0
    scales: tuple[Scale, ...] = ()  # for a model of images, one for each source. Early files have none.

    def __call__(self, X: Rows) -> Any:
        """A vector is an entry of a dict, or a frame's columns `name[0]`, `name[1]` and so on."""
        vectors = self.vectors(X)
        if not self.sources:
            return vectors[""]
        others = {name: values for name, values in self._parts(X).items() if name not in self.names}
        if is_dict(X):
            return vectors | others
        blocks = [pd.DataFrame(z).add_prefix(f"{name}[").add_suffix("]") for name, z in vectors.items()]
        frame = pd.concat([*blocks, *(c.rename(name).reset_index(drop=True) for name, c in others.items())], axis=1)
        frame.attrs = dict(getattr(X, "attrs", {})) | {"text": []}
        return frame

    @property
    def names(self) -> Names:
        return tuple(dict.fromkeys([*self.texts, *(name for names in self.sources for name in names)]))

    def vectors(self, X: Rows) -> dict[str, np.ndarray]:
        """Of each source, under the name of its first column."""
        items = self._by_source(X)
        scales = self.scales or [None] * len(items)
        return {name: self._vectors(items[name], scale) for name, scale in zip(items, scales, strict=True)}

    def with_scales(self, X: Rows) -> "Embedding":
        if self.model.runner != "images":
            return self
        images = ([item for item in items if not is_blank(item)] for items in self._by_source(X).values())
        return replace(self, scales=tuple(map(scale_of, images)))

    def items(self, X: Rows) -> list[Any]:
        """Each row's texts as one; or, of a list, its items."""
        return joined([self._parts(X)[name] for name in self.texts]) if self.sources else self._items(X)

    def documents(self, X: Rows) -> list[str]:
        return ["" if is_blank(item) else str(item) for item in self.items(X)]

    def _by_source(self, X: Rows) -> dict[str, list[Any]]:
        if not self.sources:
            return {"": self._items(X)}
        parts = self._parts(X)
        return {names[0]: joined([parts[name] for name in names]) for names in self.sources}

    def _vectors(self, items: list[Any], scale: Scale) -> np.ndarray:
        require_readable(items, self.model)
        return self.model(items, self.width, scale)

    def _items(self, X: Rows) -> list[Any]:
        if not is_table(X):
            return items_of(X)
        parts = parts_of(X)
        if len(parts) != 1:
            raise ValueError(f"The model was fitted on a list, so pass one column of X, not {listed(parts)}.")
        return items_of(parts.popitem()[1])

    def _parts(self, X: Rows) -> dict[str, Any]:
        if not is_table(X) and len(self.sources) == 1:  # bare texts or images; the other columns are then missed
            first, *rest = self.sources[0]
            items = items_of(X)
            return {first: items} | dict.fromkeys(rest, [""] * len(items))
        parts = parts_of(X) if is_table(X) else {}
        if absent := [name for name in self.names if name not in parts]:
            raise ValueError(f"X lacks columns that the model was fitted on: {listed(absent, 20)}.")
        return parts


@dataclass(frozen=True, repr=False, kw_only=True)
class EmbeddedFeatures(Features):
    """The features of the embedded rows. For "auto", the texts' word counts follow them, and last their lengths."""

    saved_as = "EmbeddedFeatures"

    embedding: Embedding
    inner: Features
    words: Features | None = None

    def __call__(self, X: Rows) -> Matrix:
        x = self.inner(self.embedding(X))
        if self.words is None:
            return x
        counts = _counts(self.words, self.embedding.documents(X))
        return canonical(sparse.hstack([sparse.csr_array(x), counts], format="csr"), self.names)

    @property
    def layout(self) -> Layout:
        return self.inner.layout

    @property
    def takes_list(self) -> bool:
        return not self.embedding.sources

    @property
    def image_columns(self) -> Names:
        return tuple(name for name in self.embedding.names if name not in self.embedding.texts)

    def positions(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """In the matrix: of the vectors, of the other columns, and of the words."""
        own = {names[0] for names in self.embedding.sources}
        vector = np.array([not own or list_name(name) in own for name in self.inner.names])
        return np.flatnonzero(vector), np.flatnonzero(~vector), np.arange(len(vector), len(self.names) - 1)

    def by_text_column(self, X: Rows) -> list[sparse.csr_array]:
        return []

    def wordless(self, x: Any) -> np.ndarray:
        return abs(x[:, self.positions()[0]]).sum(1) == 0

    def about_wordless(self, where: str) -> str:
        return (
            f"The text or image of {where} is blank to the encoder, so there is {self.without_words}. "
            "Do not rely on that prediction, however sure it looks."
        )

    def __repr__(self) -> str:
        return f"Features({self.embedding.model.name}, {len(self.names)} columns)"


def learn_embedded(
    X: Rows,
    model: Pretrained,
    learn: Callable[[Rows], Features],
    named: Collection[str] = (),
    beside_words: bool = False,
) -> EmbeddedFeatures:
    """`learn` gets the embedded rows. A column that the program has `named` is embedded by itself."""
    embedding = embedding_for(X, model, named)
    unread = [name for name in embedding.texts if not model.reads_texts]
    if unread and not beside_words:
        raise ValueError(
            f"The encoder {model.name!r} reads images, and the text in {listed(unread)} cannot stand beside their "
            'vectors in one model. Use the model "auto", or leave that column out.'
        )
    rows = embedding(X)
    inner = learn(rows)
    own = {names[0] for names in embedding.sources}
    width = rows.shape[1] if not own else sum(list_name(name) == min(own) for name in inner.names)
    others = [column for column in inner.columns if list_name(column.name) not in own]
    columns = (*(Column(name, None, True) for name in embedding.names), *others)
    parts = {"embedding": replace(embedding, width=width), "inner": inner}
    return EmbeddedFeatures(inner.kind, inner.names, inner.levels, inner.integer, columns, **parts)  # type: ignore[arg-type]


def learn_blended(X: Rows, model: Pretrained | None, frequency: Frequency) -> Features:
    """What the members of "auto" draw on."""
    return reusable(X).result(_learn_blended, model, frequency)


def _learn_blended(X: Rows, model: Pretrained | None, frequency: Frequency) -> Features:
    if model is None:
        return learn_flat(X, one_hot=True, fill=True, frequency=frequency)
    found = learn_embedded(X, model, lambda rows: learn_blended(rows, None, frequency), beside_words=True)
    if found.embedding.sources and not found.embedding.texts:
        return found
    if not are_words(found.embedding.documents(X) if found.embedding.sources else items_of(X)):
        return found
    words = learn_features(found.embedding.documents(X), frequency=frequency)
    names, levels = (*found.names, *words.names, LENGTH), (*found.levels, *words.levels, 0)
    return replace(found, kind="sparse", names=names, levels=levels, words=words)


def vectors_of(X: Rows, model: Pretrained) -> np.ndarray:
    """The vectors alone, side by side."""
    return np.hstack(list(embedding_for(X, model, ()).vectors(X).values()))


def _counts(words: Features, documents: list[str]) -> sparse.csr_array:
    """Of each word of the vocabulary, and of all words that could have been in it."""
    if not documents:
        return sparse.csr_array((0, len(words.names) + 1))
    lengths = content_lengths(documents, words.word_rule)
    return sparse.hstack([words(documents), sparse.csr_array(lengths[:, None])], format="csr")


def embedding_for(X: Rows, model: Pretrained, named: Collection[str]) -> Embedding:
    if not is_table(X):
        return Embedding(model, ()).with_scales(X)
    parts = parts_of(X)
    texts, images = sources_in(parts, getattr(X, "attrs", {}).get("text"), model)
    require_sources(texts, images, parts, model)
    read = texts if model.reads_texts else []
    groups = [[name for name in read if name not in named], *([name] for name in read if name in named)]
    sources = tuple(map(tuple, filter(None, [*groups, *([name] for name in images)])))
    return Embedding(model, sources, tuple(texts)).with_scales(X)
