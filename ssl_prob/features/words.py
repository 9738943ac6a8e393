"""Documents as sparse word counts."""

import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
import regex
from scipy import sparse

from ssl_prob.runtime.frequency import Frequency, or_ones

MAX_WORDS = 30_000
WORD_RULE = 2  # a saved vocabulary names the rule that made it, so a rule is never changed, only followed by another
_NEGATIONS = {"no", "not", "nor", "never", "nothing", "cannot", "without"}

_HAN_AND_KANA = "\u3040-\u30ff\u3400-\u9fff"
_FIRST_RULE = re.compile(rf"[{_HAN_AND_KANA}]|[^\W{_HAN_AND_KANA}][\w\u0300-\u036f\u0900-\u0963]+")

# Two kinds of script do not show where a word ends. Korean has spaces, but joins its particles to the word.
_SYLLABLES = r"[\p{L}&&[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Yi}]]"
_LETTERS = r"[[\p{L}\p{M}]&&[\p{Line_Break=Complex_Context}\p{Javanese}\p{Balinese}]]"  # Thai, Lao, Khmer, Burmese...
_RUN = regex.compile(rf"({_SYLLABLES}+)|({_LETTERS}+)|([\w--{_SYLLABLES}--{_LETTERS}]{{2,}})", regex.V1)
# What one writer puts in a word and another leaves out: joiners, soft hyphens, Arabic and Hebrew vowel points.
_OPTIONAL = regex.compile(
    r"[[\p{Default_Ignorable_Code_Point}--\u200b]\u0640[\p{Mn}&&[\p{Block=Arabic}\p{Block=Hebrew}]]]", regex.V1
)
_GRAPHEME = regex.compile(r"\X")


def words(document: str) -> list[str]:
    """Words of two or more characters. Where a script does not space its words, short runs of characters stand in."""
    if document.isascii():
        return _first_words(document)  # the same words, sooner
    found = []
    for syllables, letters, word in _runs(document):
        found += [word] if word else _ngrams(syllables, (1, 2)) if syllables else _ngrams(letters, (2, 3))
    return found


def length_in_words(document: str) -> float:
    """Roughly, and without the numbers."""
    return sum(
        len(syllables) + len(letters) / 4 + bool(word and not word.isdigit())
        for syllables, letters, word in _runs(document)
    )


def content_lengths(documents: Sequence[str]) -> np.ndarray:
    """The words of each, less those that no vocabulary holds."""
    stop_words = _stop_words()
    return np.array([sum(word not in stop_words for word in words(text)) for text in documents], float)


def learn_vocabulary(documents: Sequence[str], frequency: Frequency = None) -> tuple[str, ...]:
    """The words found in two or more documents, less English stop words; a tiny corpus keeps every word."""
    from sklearn.feature_extraction.text import CountVectorizer

    counter = CountVectorizer(analyzer=_RULES[WORD_RULE], binary=True)
    try:
        present = counter.fit_transform(documents)
    except ValueError:
        raise ValueError("The documents hold no word of two or more letters.") from None
    found = counter.get_feature_names_out()
    weight = np.ceil(or_ones(frequency, len(documents)))  # a fraction of a document still shows that its words occur
    frequency = present.T @ weight
    stop_words = _stop_words()
    useful = np.array([word not in stop_words for word in found]) & (frequency >= (2 if weight.sum() >= 50 else 1))
    kept = np.flatnonzero(useful) if useful.any() else np.arange(len(found))
    commonest = kept[np.argsort(-frequency[kept], kind="stable")[:MAX_WORDS]]
    return tuple(found[np.sort(commonest)])


def count_words(documents: Sequence[str], vocabulary: Sequence[str], rule: int) -> sparse.csr_array:
    """Documents x vocabulary; other words are ignored."""
    from sklearn.feature_extraction.text import CountVectorizer

    counter = CountVectorizer(analyzer=_RULES[rule], vocabulary=vocabulary, dtype=np.float64)
    return sparse.csr_array(counter.transform(documents))


def _stop_words() -> frozenset[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return ENGLISH_STOP_WORDS - _NEGATIONS


def _first_words(document: str) -> list[str]:
    return _FIRST_RULE.findall(document.lower())


def _runs(document: str) -> list[tuple[str, str, str]]:
    """Each is a run of syllables, a run of unspaced letters, or a word; the other two are empty."""
    folded = unicodedata.normalize("NFKC", document).replace("İ", "i").casefold()  # or its dot would stay as a mark
    return _RUN.findall(_OPTIONAL.sub("", folded))


def _ngrams(run: str, sizes: tuple[int, ...]) -> list[str]:
    graphemes = _GRAPHEME.findall(run)
    return ["".join(graphemes[i : i + n]) for n in sizes for i in range(len(graphemes) - n + 1)] or [run]


_RULES: dict[int, Callable[[str], list[str]]] = {1: _first_words, 2: words}
