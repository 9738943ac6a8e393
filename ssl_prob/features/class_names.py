"""The classes' names and descriptions, as the encoder of the texts reads them."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ssl_prob.errors import warn
from ssl_prob.features.embedded import Embedding
from ssl_prob.features.matrix import Rows
from ssl_prob.features.pretrained.model import FUNCTION, Pretrained
from ssl_prob.features.sources import are_words

# Words that number a class or answer a question, and say nothing of what a text is about.
EMPTY_WORDS = frozenset(
    {"class", "label", "category", "type", "group", "cluster", "code", "topic", "tag", "level", "yes", "true", "false"}
)
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[a-z]{2})(?=[A-Z])")
_SEPARATORS = re.compile(r"[\s_./\\:|-]+")


def text_of(name: Any, descriptions: Mapping[Any, str]) -> str | None:
    """A class's description, or else its name as a phrase. A code, such as 3, "A" or "c17", has no text."""
    if name in descriptions:
        return descriptions[name]
    if not isinstance(name, str):
        return None
    words = _SEPARATORS.sub(" ", _CAMEL.sub(" ", name)).lower().split()
    return " ".join(words) if any(map(_has_meaning, words)) else None


def tag_descriptions(tag: Any, descriptions: Mapping[Any, str], encoder: Pretrained | None) -> dict[Any, str]:
    """For the fit of one tag, whose classes are 0 and 1. A user's function gets only what the user wrote for it."""
    text = descriptions.get(tag) if encoder is None or encoder.runner == FUNCTION else text_of(tag, descriptions)
    return {1: text} if text else {}


def _has_meaning(word: str) -> bool:
    letters = "".join(filter(str.isalpha, word))
    if letters in EMPTY_WORDS or (word.isascii() and any(map(str.isdigit, word))):
        return False
    return len(letters) >= 3 or any(unicodedata.category(letter) == "Lo" for letter in letters)  # as in Chinese


def reads_names(embedding: Embedding, X: Rows) -> bool:
    """Whether each row's vector is that of one text. A user's function may read paths or ids, so it needs phrases."""
    if not embedding.model.reads_texts or set(embedding.names) != set(embedding.texts):
        return False
    if embedding.model.runner != FUNCTION:
        return True
    return are_words(embedding.items(X))


def name_vectors(
    embedding: Embedding, X: Rows, classes: Sequence[Any], descriptions: Mapping[Any, str]
) -> np.ndarray | None:
    """(classes, width), with zeros for a class that has no text. None if no name can be read."""
    texts = [text_of(name, descriptions) for name in classes]
    if not any(texts) or not reads_names(embedding, X):
        return None
    try:
        vectors = embedding.model(texts, embedding.width)
    except Exception as error:  # a function that only looks up the vectors of X may raise anything
        if embedding.model.runner != FUNCTION:
            raise
        if descriptions:
            warn(f"The encoder {embedding.model.name!r} failed on the descriptions ({error!r:.200}), so none is used.")
        return None
    read = vectors[vectors.any(1)]
    # An encoder that knows none of the words gives every name the same vector, or zeros.
    return vectors if len(read) == 1 or len(np.unique(read, axis=0)) > 1 else None
