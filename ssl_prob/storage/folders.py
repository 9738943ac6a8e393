"""A folder of text files or images as a table with a row for each file."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, count, islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ssl_prob.features.cells import listed, spell
from ssl_prob.features.pretrained.items import file_key, is_image
from ssl_prob.storage.tables import MAX_BYTES, MAX_ROWS, TOO_LARGE, Table, read_text

ID, TEXT, IMAGE = "id", "text", "image"  # the table's columns
TEXTS = ("", ".txt", ".text", ".md", ".rst", ".tex", ".eml", ".log", ".htm", ".html")
_LITTER = ("thumbs.db", "desktop.ini", "__macosx", "@eadir", "__pycache__", "icon\r")  # that systems leave behind

Places = dict[str, list[str]]  # a file's id -> its path in the folder, and the digest of its content


class Listing(NamedTuple):
    table: Table  # of the id, and the text or the image's path; indexed by that path
    places: Places  # also of the earlier files that have gone, in case they come back


def read_folder(folder: Path, encoding: str, earlier: Places, is_ours: Callable[[Path], bool]) -> Listing:
    """The commoner kind of file makes the rows. Folders that are `is_ours` hold results, and are passed over."""
    found = list(islice(_files(folder, is_ours), MAX_ROWS + 1))
    if len(found) > MAX_ROWS:
        raise ValueError(f"{folder} has more than the limit of {MAX_ROWS:,} files. {TOO_LARGE}")
    files = [name for name in found if (folder / name).is_file()]
    images, texts = list(filter(is_image, files)), list(filter(_is_text, files))
    column, names = (IMAGE, images) if len(images) >= len(texts) else (TEXT, texts)
    if not names:
        held = f", only {listed(found, 3)}. If one of those is your table, name it in place of the folder"
        raise ValueError(f"{folder} holds no text files or images{held if found else ''}.")
    if column == TEXT and (size := sum((folder / name).stat().st_size for name in names)) > MAX_BYTES:
        raise ValueError(
            f"{folder} has {size / 1e6:,.0f} MB of text; the limit is {MAX_BYTES // 10**6} MB. {TOO_LARGE}"
        )
    if odd := [name for name in names if name != name.encode(errors="replace").decode()]:
        raise ValueError(f"The name of {listed(odd, 3)} in {folder} is not Unicode text. Rename it.")
    cells = names if column == IMAGE else [_text(folder / name, encoding) for name in names]
    digests = {name: digest_of(folder / name) for name in names}
    ids = _ids(digests, earlier)
    others = sorted(set(found) - set(names))
    kind = "images" if column == IMAGE else "text files"
    notes = [f"Only the {kind} of {folder} are read, not {listed(others, 3)}."] if others else []
    table = pd.DataFrame({ID: [ids[name] for name in names], column: cells}, names, dtype=object)
    positions = pd.Series(range(1, len(names) + 1), names)
    return Listing(Table(table, notes, positions), earlier | {ids[name]: [name, digests[name]] for name in names})


def subfolder_of(name: str) -> str:
    """The outermost one; empty for a loose file."""
    return spell(name.partition("/")[0]) if "/" in name else ""


def digest_of(path: Path) -> str:
    return file_key(path).hex()[:16]


def _files(folder: Path, is_ours: Callable[[Path], bool]) -> Iterator[str]:
    """With the links to folders, which are not followed, so that those can be mentioned."""

    def fail(error: OSError) -> None:
        raise error

    for parent, folders, files in os.walk(folder, onerror=fail):
        folders[:] = sorted(name for name in folders if _is_visible(name) and not is_ours(Path(parent, name)))
        links = [name for name in folders if Path(parent, name).is_symlink()]
        for name in sorted(filter(_is_visible, files + links)):
            yield Path(parent, name).relative_to(folder).as_posix()


def _is_visible(name: str) -> bool:
    return not (name.startswith((".", "~$")) or name.endswith("~") or name.lower() in _LITTER)


def _is_text(name: str) -> bool:
    suffix = Path(name).suffix.lower()
    return suffix in TEXTS or suffix[1:].isdigit()


def _text(path: Path, encoding: str) -> str:
    return spell(read_text(path, encoding, "Save it as UTF-8 or move it out of the folder"))


def _ids(digests: Mapping[str, str], earlier: Places) -> dict[str, str]:
    """A file's id is the path at which it was first seen. It keeps that when it is moved or renamed, or edited."""
    ids: dict[str, str] = {}
    left = dict(earlier)
    likenesses: Sequence[Callable[[str, str], object]] = (
        lambda path, digest: (path, digest),
        lambda path, digest: (path.rpartition("/")[2], digest),
        lambda path, digest: digest,
        lambda path, digest: path,
    )
    for key in likenesses:
        waiting: dict[object, list[str]] = {}
        for id_, place in left.items():
            waiting.setdefault(key(*place), []).append(id_)
        for path, digest in digests.items():
            if path not in ids and (alike := waiting.get(key(path, digest))):
                ids[path] = alike.pop(0)
                del left[ids[path]]
    taken = set(earlier)
    for path in [path for path in digests if path not in ids]:
        names = chain([spell(path)], (f"{spell(path)} ({n})" for n in count(2)))
        ids[path] = next(name for name in names if name not in taken)
        taken.add(ids[path])
    return ids
