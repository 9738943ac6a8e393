"""Images in 8-bit colour, as a model takes them. Those with other values share one scale in a data set."""

import functools
import importlib.util
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

# The values that become black and white. It is () if the data set has only 8-bit images, and None for no data set.
Scale: TypeAlias = tuple[float, ...] | None

OUTLYING = 1000  # one pixel in so many, and at least one, may be hot or dead


def open_image(item: Any, scale: Scale = None) -> Any:
    """As a person sees it: upright, on white where it is transparent, and in 8-bit colour."""
    from PIL import Image

    image = _read(item)
    if isinstance(image, np.ndarray):
        is_array = not isinstance(item, str | os.PathLike | Image.Image)
        image = Image.fromarray(_on_scale(image, scale, item) if scale else _unscaled(image, scale, is_array, item))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def scale_of(items: Iterable[Any]) -> tuple[float, ...]:
    """It spans every image that is not 8-bit, but for a few pixels of each."""
    ranges = np.array([found for item in items if (found := range_of(item))])
    if not len(ranges):
        return ()
    low, high = ranges[:, 1].min(), ranges[:, 2].max()
    if low == high:  # the few pixels are all that there is to see
        low, high = ranges[:, 0].min(), ranges[:, 3].max()
    for white in (1.0, 255.0):
        if low >= 0 and high <= white and high - low > white / 4:
            return 0.0, white
    # Round numbers seldom move when images are added, so the vectors that were kept still serve.
    step = 2.0 ** np.ceil(np.log2((high - low) or abs(high) or 1.0)) / 16
    return float(step * np.floor(low / step)), float(step * max(np.ceil(high / step), np.floor(low / step) + 1))


def range_of(item: Any) -> tuple[float, ...]:
    """The least value, the least and greatest without outlying pixels, and the greatest; () for an 8-bit image."""
    if not isinstance(item, str | os.PathLike):
        return _range(_read(item))
    try:
        status = Path(item).stat()
    except OSError as error:
        raise unreadable(item, error.strerror) from None
    return _range_of_file(Path(item).absolute(), status.st_size, status.st_mtime_ns)


def unreadable(item: Any, cause: object) -> ValueError:
    return ValueError(
        f"The image {_named(item)} cannot be read ({cause}). Correct its path, save it again as JPEG or PNG, or "
        "remove its row."
    )


@functools.lru_cache(maxsize=2**18)
def _range_of_file(path: Path, size: int, changed: int) -> tuple[float, ...]:
    return _range(_read(path, only_deep=True))


def _range(image: Any) -> tuple[float, ...]:
    if not isinstance(image, np.ndarray):
        return ()
    values = np.sort(image[np.isfinite(image)])
    if not len(values):
        return ()
    pixels = image.shape[0] * image.shape[1]
    outlying = min(max(pixels // OUTLYING, 1) * (image.size // pixels), (len(values) - 1) // 4)
    return tuple(map(float, values[[0, outlying, -1 - outlying, -1]]))


def _read(item: Any, only_deep: bool = False) -> Any:
    """An upright Pillow image if it is 8-bit, or else an array. With `only_deep`, an 8-bit file is not decoded."""
    from PIL import Image, ImageOps

    try:
        if isinstance(item, str | os.PathLike):
            with open_file(Path(item)) as file:
                if only_deep and not _is_deep(file):
                    return None
                image = ImageOps.exif_transpose(file)
        elif isinstance(item, Image.Image):
            image = ImageOps.exif_transpose(item)
        else:
            return _of_array(np.asarray(item))
        return np.asarray(image) if _is_deep(image) else image
    except (OSError, ValueError, TypeError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise unreadable(item, error) from None


def _is_deep(image: Any) -> bool:
    return image.mode.startswith(("I", "F"))


def open_file(path: Path) -> Any:
    """A Pillow image, as it is stored."""
    from PIL import Image, UnidentifiedImageError

    try:
        return Image.open(path)
    except UnidentifiedImageError:
        if path.suffix.lower() != ".heic":
            raise
    if not importlib.util.find_spec("pillow_heif"):
        raise ValueError("HEIC files need another package: pip install pillow-heif")
    import pillow_heif

    return pillow_heif.open_heif(path).to_pillow()  # registering its opener would change Pillow for the process


def _of_array(array: np.ndarray) -> Any:
    from PIL import Image

    if array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)) or not array.size:
        raise ValueError(f"its shape is {array.shape}, not height x width or height x width x colours")
    array = array[..., 0] if array.shape[2:] == (1,) else array
    if array.dtype == bool:
        array = np.uint8(255) * array
    if array.dtype == np.uint8:
        return Image.fromarray(array)
    return array if array.dtype.kind in "iuf" else array.astype(float)


def _on_scale(values: np.ndarray, scale: tuple[float, ...], item: Any) -> np.ndarray:
    """NaN is black."""
    low, high = scale
    shares = (values.astype(float) - low) / (high - low)
    if np.mean(np.isfinite(shares) & (np.abs(shares - 0.5) > 1.5)) > 0.5:
        raise ValueError(
            f"Most values of the image {_named(item)} lie far outside {low:g} to {high:g}, the scale of the images "
            "that the model was fitted on. Give it in their units, or fit again with such images among them."
        )
    return np.rint(255 * np.nan_to_num(shares.clip(0, 1))).astype(np.uint8)


def _unscaled(values: np.ndarray, scale: Scale, is_array: bool, item: Any) -> np.ndarray:
    """An array may stand for an 8-bit image. Anything else is stretched, but only if it belongs to no data set."""
    finite = values[np.isfinite(values)].astype(float)
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    if is_array and low >= 0 and high <= 255:
        return _on_scale(values, (0.0, 1.0 if values.dtype.kind == "f" and high <= 1 else 255.0), item)
    if scale is not None and len(finite):
        raise ValueError(
            f"The image {_named(item)} has values from {low:g} to {high:g}, but the model was fitted on 8-bit images, "
            "so it has no scale for those. Convert it to 8 bits, or fit again with such images among them."
        )
    return np.nan_to_num(255 * (values - low) / (high - low or 1)).clip(0, 255).astype(np.uint8)


def _named(item: Any) -> str:
    return repr(str(item)[:200]) if isinstance(item, str | os.PathLike) else f"given as {type(item).__name__}"
