"""What --encoder names, and which of a file's columns it reads."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ssl_prob.app.programs import named_function
from ssl_prob.errors import routine
from ssl_prob.features.cells import listed
from ssl_prob.features.pretrained.items import are_images
from ssl_prob.features.pretrained.model import NAMED, Pretrained, pretrained
from ssl_prob.features.words import length_in_words

NONE = "none"  # words alone, and no suggestion of an encoder
SHORT = 40  # words in the median text


def is_function(name: str) -> bool:
    return bool(re.search(r"\.py:\w*$", name))


def lasting(name: str) -> str:
    """A name that means the same from any directory."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if name not in ("", NONE, *NAMED) and folder.is_dir() else name


def named_encoder(name: str) -> Pretrained | None:
    if name in ("", NONE):
        return None
    if is_function(name):
        return pretrained(_guarded(named_function(name, "--encoder"), name))
    if name not in NAMED and "/" not in name and not Path(name).is_dir():
        raise ValueError(
            f"--encoder must be {', '.join(NAMED)}, {NONE}, a name on the Hugging Face hub such as "
            f"intfloat/e5-small-v2, a folder, or FILE.py:FUNCTION, not {name!r}."
        )
    return pretrained(name)


def image_columns(cells: pd.DataFrame) -> list[str]:
    return [name for name, column in cells.items() if are_images(column)]


def file_of(cell: str, root: Path) -> Path:
    """A path in a cell starts from the table's own folder, and may have been written on Windows."""
    return root / cell.replace("\\", "/")


def files_of(cells: pd.Series, root: Path) -> pd.Series:
    return cells.map(lambda cell: cell and str(file_of(cell, root))).astype(object)


def is_file(path: str | Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (pathlib raises if the name is too long)


def require_files(paths: pd.Series) -> None:
    """All at once, and before the slow part. `paths` are indexed by id."""
    if absent := {id_: path for id_, path in paths.items() if path and not is_file(path)}:
        first = next(iter(absent.values()))
        remedy = (
            "Addresses on the web are not fetched: download the images"
            if re.search(r"https?:", first)
            else "Correct those"
        )
        raise ValueError(
            f"Column {paths.name!r} names no file for id {listed(absent, 5)}, such as {first}. {remedy}, or empty "
            "the cells. A path starts from the table's own folder."
        )


def readable(X: pd.DataFrame, images: list[str], encoder: Pretrained | None, notes: list[str]) -> pd.DataFrame:
    """X, less the images if nothing can read them."""
    texts = X.attrs["text"]
    if images and not (encoder and encoder.reads_images):
        if X.shape[1] == len(images) or (encoder and not texts):
            raise ValueError("It takes a pretrained model to learn from images. Add --encoder image.")
        notes.append(f"Column {listed(images)} names images, and is left out. To learn from them, add --encoder image.")
        X, images = X.drop(columns=images), []
    for name in images:
        require_files(X[name])
    if encoder and not (images or (texts and encoder.reads_texts)):
        remedy = (
            "Name the column of texts with --text COL" if encoder.reads_texts else "For texts, use --encoder english"
        )
        wanted = "texts" if encoder.reads_texts else "paths of images"
        raise ValueError(f"The encoder finds no {wanted} among {listed(X)}. {remedy}, or say --encoder {NONE}.")
    return X


def suggestion(X: pd.DataFrame) -> Iterator[str]:
    """For a run with no encoder."""
    sample = X[X.attrs["text"]].iloc[:: max(1, len(X) // 200)]
    texts = [text for row in sample.to_numpy() if (text := " ".join(row).strip())]
    if texts and (words := np.median([length_in_words(text[:2000]) for text in texts])) < SHORT:
        yield routine(
            f"The texts are short (about {words:.0f} words), and on those a pretrained model learns from far fewer "
            "labels than word counts do. Add --encoder english, or --encoder multilingual for other languages; each "
            f"is downloaded once. To do without, say --encoder {NONE}."
        )


def _guarded(function: Any, name: str) -> Any:
    """Whatever the user's function raises ends the command with a message."""

    def embed(items: list[Any]) -> Any:
        try:
            return own.function(items)
        except Exception as error:
            raise ValueError(f"The encoder {name} failed: {type(error).__name__}: {error}") from error

    own = pretrained(function)
    embed.__name__ = own.name
    return embed
