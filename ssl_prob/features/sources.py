"""Which part of `X` an encoder reads."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from ssl_prob.features.cells import listed
from ssl_prob.features.columns import columns_of, is_prose
from ssl_prob.features.encoder import Rows, is_dict
from ssl_prob.features.indexes import check_indexes
from ssl_prob.features.pretrained.items import are_images, is_blank
from ssl_prob.features.pretrained.model import Pretrained
from ssl_prob.features.words import length_in_words

_FILE = re.compile(r"\S\.\w{2,4}\s*$")


def is_table(X: Rows) -> bool:
    return is_dict(X) or hasattr(X, "columns")


def parts_of(X: Rows) -> dict[str, Any]:
    """The columns of a frame, or the entries of a dict."""
    check_indexes(X)
    return {str(key): value for key, value in X.items()} if is_dict(X) else columns_of(X)


def items_of(values: Any) -> list[Any]:
    if issparse(values) or isinstance(values, str | Mapping) or not np.iterable(values):
        raise ValueError(
            "With an encoder, X must be a list of texts or images, or a frame with a column of them, not "
            f"{f'the one text {values[:40]!r}' if isinstance(values, str) else f'a {type(values).__name__}'}."
        )
    one_column = isinstance(values, np.ndarray) and values.shape[1:] == (1,) and values.dtype.kind in "OUT"
    return list(np.asarray(values)[:, 0] if one_column else values)


def joined(columns: Sequence[Any]) -> list[Any]:
    """Several text columns are one document a row."""
    if len(columns) == 1:
        return items_of(columns[0])
    return ["\n".join(str(cell) for cell in row if not is_blank(cell)) for row in zip(*columns, strict=True)]


def sources_in(
    parts: Mapping[str, Any], declared: Collection[str] | None, model: Pretrained
) -> tuple[list[str], list[str]]:
    """The names of the texts, and of the images that `model` can read. `declared` are those known to be texts."""
    listing = {name: values for name, values in parts.items() if not (issparse(values) or hasattr(values, "columns"))}
    images = [name for name, values in listing.items() if name not in (declared or ()) and are_images(values)]
    strings = {
        name: cells
        for name, values in listing.items()
        if name not in images and (cells := _strings(values)) is not None
    }
    texts = [name for name in parts if name in declared] if declared else [n for n in strings if is_prose(strings[n])]
    images = images if model.reads_images else []
    if not (texts or images) and model.reads_texts:  # such as names of products, which are too short to pass for prose
        varied = [name for name, cells in strings.items() if cells.nunique() > len(cells) / 4 and are_words(cells)]
        texts = varied or (list(strings) if len(strings) == 1 else [])
    return texts, images


def require_sources(texts: list[str], images: list[str], names: Collection[str], model: Pretrained) -> None:
    if not (images or (texts and model.reads_texts)):
        wanted = "texts" if model.reads_texts else "images or their paths"
        remedy = ' Name it with X.attrs["text"] = ["NAME"], or pass that column alone.' if model.reads_texts else ""
        raise ValueError(f"The encoder {model.name!r} finds no column of {wanted} among {listed(names)}.{remedy}")


def require_readable(items: Sequence[Any], model: Pretrained) -> None:
    """A model for texts would embed paths or numbers without complaint."""
    if model.reads_images:
        return
    if are_images(items):
        raise ValueError(f'X holds images, but the encoder {model.name!r} reads texts. Use the encoder "image".')
    if not any(isinstance(item, str) for item in items) and not all(map(is_blank, items)):
        raise ValueError(f"The encoder {model.name!r} reads texts, and X holds none. Leave the encoder out.")


def are_words(items: Any) -> bool:
    """Whether these are phrases. The words of a path or an id would only give away the folder that it is filed in."""
    if (cells := _strings(items)) is None:
        return False
    sample = cells.iloc[:: max(1, len(cells) // 200)].str[:500]
    phrases = [(" " in text or not text.isascii()) and length_in_words(text) > 1 for text in sample]
    return bool(np.mean(phrases) > 0.3 and np.mean([len(t) < 260 and bool(_FILE.search(t)) for t in sample]) < 0.8)


def _strings(values: Any) -> pd.Series | None:
    """The cells that are not blank, if they are texts."""
    if getattr(getattr(values, "dtype", None), "kind", "O") in "biufmM" or isinstance(values, str):
        return None
    given = [cell for cell in values if not is_blank(cell)]
    texts = [cell for cell in given if isinstance(cell, str)]
    return pd.Series(texts, dtype=object) if len(texts) > 0.8 * len(given) else None
