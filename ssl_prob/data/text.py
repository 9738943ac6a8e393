"""Documents as sparse word counts."""

import re
from collections.abc import Sequence

import numpy as np
from scipy import sparse

MAX_WORDS = 30_000
# Saved vocabularies depend on this pattern. Chinese and Japanese have no spaces: there a character is a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = rf"[{_UNSPACED}]|[^\W{_UNSPACED}][\w\u0300-\u036f\u0900-\u0963]+"
_NEGATIONS = {"no", "not", "nor", "never", "nothing", "cannot", "without"}


def words(document: str) -> list[str]:
    return [word for word in re.findall(_WORD, document) if not word.isdigit()]


def learn_vocabulary(documents: Sequence[str]) -> tuple[str, ...]:
    """The words found in two or more documents, less English stop words; a tiny corpus keeps every word."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

    counter = CountVectorizer(token_pattern=_WORD, binary=True)
    try:
        present = counter.fit_transform(documents)
    except ValueError:
        raise ValueError("The documents hold no word of two or more letters.") from None
    found = counter.get_feature_names_out()
    frequency = np.bincount(present.indices, minlength=len(found))
    stop_words = ENGLISH_STOP_WORDS - _NEGATIONS
    useful = np.array([word not in stop_words for word in found]) & (frequency >= (2 if len(documents) >= 50 else 1))
    kept = np.flatnonzero(useful) if useful.any() else np.arange(len(found))
    commonest = kept[np.argsort(-frequency[kept], kind="stable")[:MAX_WORDS]]
    return tuple(found[np.sort(commonest)])


def count_words(documents: Sequence[str], vocabulary: Sequence[str]) -> sparse.csr_array:
    """Documents x vocabulary; other words are ignored."""
    from sklearn.feature_extraction.text import CountVectorizer

    return sparse.csr_array(
        CountVectorizer(token_pattern=_WORD, vocabulary=vocabulary, dtype=np.float64).transform(documents)
    )
