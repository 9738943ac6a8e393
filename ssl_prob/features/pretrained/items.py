"""What an encoder is given: texts, or images as paths, Pillow images or arrays."""

import functools
import hashlib
import os
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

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


def content_key(item: Any, image: bool) -> bytes:
    """Equal for equal content, wherever a file lies."""
    if image and isinstance(item, str | os.PathLike):
        try:
            return file_key(Path(item))
        except OSError as error:
            raise unreadable(item, error.strerror) from None
    if isinstance(item, str):
        return hashlib.sha256(item.encode(errors="surrogatepass")).digest()
    return joblib.hash(np.asarray(open_image(item)) if image else item, "sha1").encode()


def file_key(path: Path) -> bytes:
    status = path.stat()
    return _digest(path.absolute(), status.st_size, status.st_mtime_ns)


@functools.lru_cache(maxsize=2**18)
def _digest(path: Path, size: int, changed: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def open_image(item: Any) -> Any:
    """As a person sees it: upright, on white where it is transparent, and in 8-bit colour."""
    from PIL import Image, ImageOps

    try:
        if isinstance(item, str | os.PathLike):
            with Image.open(item) as file:
                image = ImageOps.exif_transpose(file)
        else:
            image = item if isinstance(item, Image.Image) else Image.fromarray(_pixels(item))
        if image.mode.startswith(("I", "F")):  # converting would clip these, and leave them white
            values = np.asarray(image, float)
            image = Image.fromarray(np.uint8(255 * (values - values.min()) / (np.ptp(values) or 1)))
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    except (OSError, ValueError, TypeError, SyntaxError, Image.DecompressionBombError) as error:
        raise unreadable(item, error) from None


def unreadable(item: Any, cause: object) -> ValueError:
    name = repr(str(item)[:200]) if isinstance(item, str | os.PathLike) else f"given as {type(item).__name__}"
    return ValueError(
        f"The image {name} cannot be read ({cause}). Correct its path, save it again as JPEG or PNG, or remove its row."
    )


def _pixels(item: Any) -> np.ndarray:
    array = np.asarray(item)
    if array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ValueError(f"its shape is {array.shape}, not height x width or height x width x colours")
    if array.dtype.kind in "fb" and array.max() <= 1:
        array = 255.0 * array
    if not (array.min() >= 0 and array.max() <= 255):
        raise ValueError("its values must lie from 0 to 1, or from 0 to 255")
    return np.rint(array[..., 0] if array.shape[2:] == (1,) else array).astype(np.uint8)
