"""Image files that cannot be read, found before an encoder meets them."""

import contextlib
import importlib.util
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
from tqdm import tqdm

from ssl_prob.features.pretrained.images import open_file, open_image
from ssl_prob.runtime.progress import QUIET_SECONDS, is_live
from ssl_prob.runtime.threads import usable_cores
from ssl_prob.storage.folders import digest_of

BATCH = 256


def unreadable_images(paths: pd.Series, record: Path | None = None, own_decoder: bool = False) -> dict[Hashable, str]:
    """The ids of the images that cannot be read, each with the cause. `paths` is indexed by id; empty cells pass.

    Only decoding finds a file that was cut short. So that each is decoded once, the digests of the sound ones are added
    to the file `record`. If the encoder has its `own_decoder`, formats that Pillow does not know pass too.
    """
    causes: dict[str, str] = {}
    digests: dict[str, str] = {}
    for path in filter(None, paths.dropna().unique()):
        try:
            digests[path] = digest_of(Path(path))
        except OSError as error:
            causes[path] = str(error.strerror)
    sound = _recorded(record)
    new = [path for path, digest in digests.items() if digest not in sound and _can_judge(path, own_decoder)]
    bar = tqdm(desc="Checking images", total=len(new), delay=QUIET_SECONDS, disable=not is_live())
    with bar, ThreadPoolExecutor(usable_cores()) as threads:
        for start in range(0, len(new), BATCH):
            batch = new[start : start + BATCH]
            faults = dict(zip(batch, threads.map(_fault, batch), strict=True))
            causes |= {path: fault for path, fault in faults.items() if fault}
            _add(record, [digests[path] for path in batch if path not in causes])
            bar.update(len(batch))
    return {id_: causes[path] for id_, path in paths.items() if path in causes}


def _can_judge(path: str, own_decoder: bool) -> bool:
    if importlib.util.find_spec("PIL") is None:
        return False
    from PIL import Image

    return not own_decoder or Path(path).suffix.lower() in Image.registered_extensions()


def _fault(path: str) -> str | None:
    from PIL import ImageOps, UnidentifiedImageError

    try:
        with open_file(Path(path)) as file:
            file.draft(None, (1, 1))  # a JPEG is still read to its end, but decoded at an eighth of its size
            image = ImageOps.exif_transpose(file)
        open_image(image.crop((0, 0, 1, 1)))  # its kind of pixel can be converted
    except UnidentifiedImageError:
        return "it is not an image of a known format" if Path(path).stat().st_size else "the file is empty"
    except Exception as error:  # each decoder has its own
        return str(error) or type(error).__name__
    return None


def _recorded(record: Path | None) -> set[str]:
    if record is not None:
        with contextlib.suppress(OSError):
            return set(record.read_text(encoding="ascii", errors="replace").split())
    return set()


def _add(record: Path | None, digests: list[str]) -> None:
    """The record only saves time, so it is no fault if it cannot be written."""
    if record is not None and digests:
        with contextlib.suppress(OSError), record.open("a", encoding="ascii") as file:
            file.writelines(f"{digest}\n" for digest in digests)
