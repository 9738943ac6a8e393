"""What an encoder is given: texts, or images as paths, Pillow images or arrays."""

import functools
import hashlib
import os
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from ssl_prob.features.pretrained.images import Scale, open_image, range_of, unreadable

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".heic")


def is_blank(item: Any) -> bool:
    return not item.strip() if isinstance(item, str) else pd.api.types.is_scalar(item) and bool(pd.isna(item))


def is_image(item: Any) -> bool:
    if isinstance(item, str | os.PathLike):
        return str(item).strip().lower().endswith(IMAGE_SUFFIXES)
    return hasattr(item, "getpixel") or getattr(item, "ndim", 0) in (2, 3)


def are_images(items: Any) -> bool:
    """Judged by a sample. One bad path among them should be reported as that."""
    given = [item for item in list(items)[:: max(1, len(items) // 200)] if not is_blank(item)]
    return sum(map(is_image, given)) > 0.8 * len(given)


def content_key(item: Any, image: bool, scale: Scale = None) -> bytes:
    """Equal for equal content, wherever a file lies. An image that is not 8-bit is another on each scale."""
    if image and isinstance(item, str | os.PathLike):
        try:
            key = file_key(Path(item))
        except OSError as error:
            raise unreadable(item, error.strerror) from None
        return key + repr(scale).encode() if scale is not None and range_of(item) else key
    if isinstance(item, str):
        return hashlib.sha256(item.encode(errors="surrogatepass")).digest()
    return joblib.hash(np.asarray(open_image(item, scale)) if image else item, "sha1").encode()


def file_key(path: Path) -> bytes:
    status = path.stat()
    return _digest(path.absolute(), status.st_size, status.st_mtime_ns)


@functools.lru_cache(maxsize=2**18)
def _digest(path: Path, size: int, changed: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
