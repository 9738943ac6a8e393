"""The last round's outcome, so that a run with nothing new to learn from fits nothing."""

import hashlib
import json
from pathlib import Path
from typing import Any

import pandas as pd

from ssl_prob.labeling.encoders import is_function
from ssl_prob.labeling.folder import MODEL, PREDICTIONS
from ssl_prob.labeling.question import Question
from ssl_prob.runtime import cache
from ssl_prob.runtime.files import write_atomically

MEMO = ".last_round"  # a line with the seal, then the outcome as JSON


def remember(folder: Path, question: Question, outcome: dict[str, Any]) -> None:
    content = json.dumps(outcome).encode()
    write_atomically(folder / MEMO, _seal(folder, question, content) + b"\n" + content)


def recall(folder: Path, question: Question) -> dict[str, Any] | None:
    if (
        ":" in question.model or is_function(question.encoder) or not (folder / MEMO).exists()
    ):  # a user's program may depend on anything
        return None
    seal, _, content = (folder / MEMO).read_bytes().partition(b"\n")
    return json.loads(content) if seal == _seal(folder, question, content) else None


def _seal(folder: Path, question: Question, content: bytes) -> bytes:
    """Changes with the question, the outcome, the files written with it, and the installed code."""
    X = question.X
    parts = [
        json.dumps([question._replace(X=None), list(X), X.attrs, cache.stamp()]).encode(),
        pd.util.hash_pandas_object(X).to_numpy().tobytes(),
        repr([_version(Path(path)) for name in question.images for path in X[name] if path]).encode(),
        content,
        *(path.read_bytes() for path in (folder / MODEL, folder / PREDICTIONS) if path.exists()),
    ]
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest().encode()


def _version(path: Path) -> tuple[int, int] | None:
    try:
        return path.stat().st_size, path.stat().st_mtime_ns
    except OSError:
        return None
