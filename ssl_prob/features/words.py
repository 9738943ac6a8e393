"""Documents as sparse word counts."""

import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
import regex
from scipy import sparse

from ssl_prob.runtime.frequency import Frequency, or_ones

MAX_WORDS = 30_000
WORD_RULE = 3  # a saved vocabulary names the rule that made it, so a rule is never changed, only followed by another
LONG = 60  # tokens in the median document, from which its grammar says more about the writer than about the subject
# Of scikit-learn's stop words, those that can name a subject or tell two apart.
_MEANINGFUL = """
    amount bill co con cry de detail fill fire inc interest ltd mill serious sincere system un
    bottom empty front full side thick thin top above below before after under against
    three four five six eight nine ten eleven twelve fifteen twenty forty fifty sixty hundred third
    cant couldnt hasnt neither nobody none noone nowhere
"""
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
_SPACED = rf"[\w--{_SYLLABLES}--{_LETTERS}]"
# Of the marks, only those that lay out a sentence or a page are no tokens.
_SYMBOL = r"[[\p{S}#%&*@?!§‰]--[`^|~\p{Block=Box_Drawing}\ufffd]]"
_TOKENS = r"""
    (?<![\w-]) -? \d+ (?:[.,]\d+)* (?!{letter})     # -5, 3.11
    | (?<!\w) [a-z] (?:\+\+|[+\#-]) (?![\w+\#-])    # C++, C#, A-
    | {letter}+ (?: (?<=n) 't \b )?                 # can't is not can
    | [:;] -? [()] (?!\w)                           # a smiley
    | {symbol}
"""
_SPACED_TOKEN = _TOKENS.format(letter=_SPACED, symbol=rf"(?={_SYMBOL})\X")  # an emoji may be several characters
_TOKEN = regex.compile(rf"({_SYLLABLES}+) | ({_LETTERS}+) | ({_SPACED_TOKEN})", regex.V1 | regex.VERBOSE)
_ASCII_TOKEN = re.compile(_TOKENS.format(letter=r"\w", symbol=r"[$+<=>\#%&*@?!]"), re.ASCII | re.VERBOSE)
# A digit or a letter says most together with the word before it: type 1, vitamin C. "A" and "I" are words.
_INDEXED = re.compile(r"\b([^\W\d_]{2,}+)[ -]([b-hj-z]|\d)(?![\w']|[.,]\w)")
_GRAPHEME = regex.compile(r"\X")


def words(document: str) -> list[str]:
    """Every word, number and symbol. Where a script does not space its words, short runs of characters stand in."""
    text = _folded(document).replace("\u2212", "-").replace("’", "'")
    single = _ASCII_TOKEN.findall(text) if text.isascii() else _tokens(_TOKEN.findall(text))  # the first is faster
    return single + [f"{word} {index}" for word, index in _INDEXED.findall(text)]


def length_in_words(document: str) -> float:
    """Roughly, and without the numbers."""
    return sum(
        len(syllables) + len(letters) / 4 + bool(word and not word.isdigit())
        for syllables, letters, word in _RUN.findall(_folded(document))
    )


def content_lengths(documents: Sequence[str], rule: int) -> np.ndarray:
    """The words of each, less those that no vocabulary of that rule holds."""
    left_out = _stop_words() if rule < 3 else frozenset()
    return np.array([sum(word not in left_out for word in _RULES[rule](text)) for text in documents], float)


def learn_vocabulary(documents: Sequence[str], frequency: Frequency = None) -> tuple[str, ...]:
    """The words found in two or more documents; a tiny corpus keeps every word, and long documents no grammar."""
    from sklearn.feature_extraction.text import CountVectorizer

    counter = CountVectorizer(analyzer=_RULES[WORD_RULE])
    try:
        counts = counter.fit_transform(documents)
    except ValueError:
        raise ValueError("The documents hold no word, number or symbol.") from None
    found = counter.get_feature_names_out()
    weight = np.ceil(or_ones(frequency, len(documents)))  # a fraction of a document still shows that its words occur
    frequency = (counts > 0).T @ weight
    useful = frequency >= (2 if weight.sum() >= 50 else 1)
    if weight @ (np.ravel(counts.sum(1)) >= LONG) > weight.sum() / 2:
        useful &= ~_are_grammar(found)
    kept = np.flatnonzero(useful) if useful.any() else np.arange(len(found))
    commonest = kept[np.argsort(-frequency[kept], kind="stable")[:MAX_WORDS]]
    return tuple(found[np.sort(commonest)])


def count_words(documents: Sequence[str], vocabulary: Sequence[str], rule: int) -> sparse.csr_array:
    """Documents x vocabulary; other words are ignored."""
    from sklearn.feature_extraction.text import CountVectorizer

    counter = CountVectorizer(analyzer=_RULES[rule], vocabulary=vocabulary, dtype=np.float64)
    return sparse.csr_array(counter.transform(documents))


def _are_grammar(tokens: np.ndarray) -> np.ndarray:
    """Which are English articles, pronouns and the like, single ASCII characters, or pairs that begin with one."""
    grammar = _stop_words() - set(_MEANINGFUL.split())
    firsts = (token.partition(" ")[0] for token in tokens)
    return np.array([first in grammar or (len(first) == 1 and first.isascii()) for first in firsts])


def _stop_words() -> frozenset[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return ENGLISH_STOP_WORDS - _NEGATIONS


def _first_words(document: str) -> list[str]:
    return _FIRST_RULE.findall(document.lower())


def _second_words(document: str) -> list[str]:
    """Words of two or more characters."""
    if document.isascii():
        return _first_words(document)  # the same words, sooner
    return _tokens(_RUN.findall(_folded(document)))


def _folded(document: str) -> str:
    if document.isascii():
        return document.lower()
    folded = unicodedata.normalize("NFKC", document).replace("İ", "i").casefold()  # or its dot would stay as a mark
    return _OPTIONAL.sub("", folded)


def _tokens(runs: list[tuple[str, str, str]]) -> list[str]:
    """Each is a run of syllables, a run of unspaced letters, or a token; the other two are empty."""
    found = []
    for syllables, letters, word in runs:
        found += [word] if word else _ngrams(syllables, (1, 2)) if syllables else _ngrams(letters, (2, 3))
    return found


def _ngrams(run: str, sizes: tuple[int, ...]) -> list[str]:
    graphemes = _GRAPHEME.findall(run)
    return ["".join(graphemes[i : i + n]) for n in sizes for i in range(len(graphemes) - n + 1)] or [run]


_RULES: dict[int, Callable[[str], list[str]]] = {1: _first_words, 2: _second_words, 3: words}
