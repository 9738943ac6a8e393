"""The three text corpora of the papers, as texts and word counts.

Each loader takes a local archive (or a folder that holds it) as it is. Without one it downloads the
archive and checks it against the published checksum. Parsed corpora are cached under results/.
"""

import html
import re
import tarfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from joblib import Memory
from scipy.sparse import csr_array
from sklearn.datasets import fetch_file
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

CACHE = Path(__file__).resolve().parents[2] / "results" / "corpora"
TOP_TEN = ("acq", "corn", "crude", "earn", "grain", "interest", "money-fx", "ship", "trade", "wheat")
WEBKB_CLASSES = ("course", "faculty", "project", "student")
UNIVERSITIES = ("cornell", "texas", "washington", "wisconsin")


class Source(NamedTuple):
    name: str
    url: str
    sha256: str | None


NEWSGROUPS = Source(  # collected by Ken Lang
    "20news-bydate.tar.gz",
    "https://ndownloader.figshare.com/files/5975967",
    "8f1b2514ca22a5ade8fbb9cfa5727df95fa587f4c87b786e15c759fa66d95610",
)
REUTERS = Source(  # Reuters-21578, Distribution 1.0: Reuters Ltd., Carnegie Group, David D. Lewis. Research use only
    "reuters21578.tar.gz",
    "https://archive.ics.uci.edu/ml/machine-learning-databases/reuters21578-mld/reuters21578.tar.gz",
    "3bae43c9b14e387f76a61b6d82bf98a4fb5d3ef99ef7e7075ff2ccbcf59f9d30",
)
WEBKB = Source(  # the CMU World Wide Knowledge Base project, which publishes no checksum
    "webkb-data.tar.gz", "http://www.cs.cmu.edu/afs/cs.cmu.edu/project/theo-20/www/data/webkb-data.gtar.gz", None
)


class Corpus(NamedTuple):
    texts: list[str]
    counts: csr_array  # documents x words, over the words seen more than once outside the test documents
    words: np.ndarray
    labels: np.ndarray  # a class name a document; for Reuters, documents x TOP_TEN booleans
    part: np.ndarray  # "train" or "test"; for WebKB, the university or "misc"


Document = tuple[str, object, str]  # text, label, part


def newsgroups(archive: Path | None = None) -> Corpus:
    """20 Newsgroups, split by date, without headers (they name the group) or stop words."""
    return _load(NEWSGROUPS, archive, _posts, _content_words)


def reuters(archive: Path | None = None, *, stems: bool = True) -> Corpus:
    """The ModApte split. `stems` keeps stop words, as the first paper does; otherwise whole words, without them."""
    return _load(REUTERS, archive, _stories, _stems if stems else _content_words)


def webkb(archive: Path | None = None) -> Corpus:
    """Four classes of university pages, without headers or tags. Every word counts; a number counts as its length."""
    return _load(WEBKB, archive, _pages, _words_and_numbers)


def locate(source: Source, archive: Path | None) -> Path:
    if archive is None:
        CACHE.mkdir(parents=True, exist_ok=True)
        try:
            return fetch_file(source.url, CACHE, source.name, source.sha256)
        except (OSError, ValueError) as error:
            raise SystemExit(f"Could not download {source.url}: {error}\nPass a copy with --archive.") from error
    path = Path(archive) / source.name if Path(archive).is_dir() else Path(archive)
    if not path.is_file() or not tarfile.is_tarfile(path):
        raise SystemExit(f"{path} is not a tar archive. Pass {source.name}, or the folder that holds it.")
    return path


def _load(source: Source, archive: Path | None, documents: Callable, tokens: Callable) -> Corpus:
    path = locate(source, archive).resolve()
    changed = path.stat().st_mtime_ns, Path(__file__).stat().st_mtime_ns
    return Memory(CACHE, verbose=0).cache(_parse)(path, documents, tokens, changed)


def _parse(path: Path, documents: Callable, tokens: Callable, changed: tuple[int, int]) -> Corpus:
    """`changed` only keys the cache."""
    try:
        with tarfile.open(path) as tar:
            files = {m.name: file.read().decode("latin-1") for m in tar if m.isfile() and (file := tar.extractfile(m))}
    except (EOFError, OSError, tarfile.TarError) as error:
        raise SystemExit(f"{path} is damaged or incomplete ({error}). Fetch it again.") from error
    found = [document for name in sorted(files) for document in documents(PurePosixPath(name), files[name])]
    if not found:
        raise SystemExit(f"{path} holds no document of this corpus. Check which archive --archive names.")
    texts, labels, part = map(list, zip(*found, strict=True))
    vectorizer = CountVectorizer(analyzer=tokens, dtype=float)
    counts = csr_array(vectorizer.fit_transform(texts))
    kept = counts[np.array(part) != "test"].sum(0) > 1
    return Corpus(texts, counts[:, kept], vectorizer.get_feature_names_out()[kept], np.array(labels), np.array(part))


def _posts(name: PurePosixPath, text: str) -> Iterator[Document]:
    if len(name.parts) > 2 and name.parts[-3].startswith("20news-bydate-"):
        yield _without_header(text), name.parts[-2], name.parts[-3].removeprefix("20news-bydate-")


def _stories(name: PurePosixPath, text: str) -> Iterator[Document]:
    if name.suffix != ".sgm":
        return
    story = r'<REUTERS TOPICS="YES" LEWISSPLIT="(TRAIN|TEST)".*?<TOPICS>(.*?)</TOPICS>.*?<TEXT.*?>(.*?)</TEXT>'
    for part, topics, body in re.findall(story, text, re.DOTALL):
        yield _without_tags(body), [f"<D>{topic}</D>" in topics for topic in TOP_TEN], part.lower()


def _pages(name: PurePosixPath, text: str) -> Iterator[Document]:
    if len(name.parts) > 2 and name.parts[-3] in WEBKB_CLASSES:
        yield _without_tags(_without_header(text)), name.parts[-3], name.parts[-2]


def _without_header(text: str) -> str:
    return re.split(r"\r?\n\r?\n", text, maxsplit=1)[-1]


def _without_tags(text: str) -> str:
    return html.unescape(re.sub(r"<[^>]*>", " ", text))


def _words(text: str) -> list[str]:
    return re.findall("[a-z]+", text.lower())


def _content_words(text: str) -> list[str]:
    return [word for word in _words(text) if len(word) > 1 and word not in ENGLISH_STOP_WORDS]


def _words_and_numbers(text: str) -> list[str]:
    return _words(text) + [f"{len(number)} digits" for number in re.findall(r"\d+", text)]


def _stems(text: str) -> list[str]:
    return [_stem(word) for word in _words(text)]


@cache
def _stem(word: str) -> str:
    import snowballstemmer  # only this corpus needs the `studies` group

    return snowballstemmer.stemmer("porter").stemWord(word)
