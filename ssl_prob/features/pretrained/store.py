"""Vectors on disk, under the digest of what they stand for. A run that is cut short loses one batch at most."""

import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from pathlib import Path

import numpy as np

FILE, VARIABLE = "vectors.sqlite", "SSL_PROB_VECTORS"

_folder: ContextVar[Path | None] = ContextVar("folder of vectors", default=None)


@contextmanager
def kept_in(folder: Path) -> Iterator[None]:
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


def place() -> Path | None:
    folder = _folder.get() or os.environ.get(VARIABLE)
    return Path(folder, FILE) if folder else None


def read(path: Path, model: str, keys: Sequence[bytes]) -> dict[bytes, np.ndarray]:
    with _opened(path) as store:
        query = "SELECT key, vector FROM vectors WHERE model = ? AND key = ?"
        return {key: np.frombuffer(row[1], "<f4") for key in keys for row in store.execute(query, (model, key))}


def write(path: Path, model: str, vectors: Mapping[bytes, np.ndarray]) -> None:
    with _opened(path) as store:
        rows = ((model, key, vector.astype("<f4").tobytes()) for key, vector in vectors.items())
        store.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?, ?)", rows)


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=60)) as store, store:
            store.execute("CREATE TABLE IF NOT EXISTS vectors (model, key, vector, PRIMARY KEY (model, key))")
            yield store
    except sqlite3.Error as error:
        raise ValueError(
            f"{path} cannot be used ({error}). If the disk has room, delete that file: its vectors are then made again."
        ) from None
