"""The files of a work folder. All but the log can be written again, and none that someone else wrote is lost."""

import errno
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ssl_prob.app.dataset.reading import LOG, OLD_STATE, SHEET
from ssl_prob.app.workspace.log import WRITTEN, Log
from ssl_prob.runtime.files import write_atomically
from ssl_prob.storage.tables import FORMATS

LABELS, SECOND_LOOK, ARCHIVE = "labels.csv", "second_look.csv", "old_sheets"
SECOND_OPINION = "second_opinion.csv"
SHEETS = SHEET, SECOND_LOOK, SECOND_OPINION
PREDICTIONS, REPORT, MODEL = "predictions.csv", "report.html", "model.sslprob"
LOCK, LAST_ROUND, SOUND_IMAGES = ".lock", ".last_round", ".sound_images"
OLD_SPARE = ".state.copy"


@contextmanager
def locked(folder: Path, source: Path) -> Iterator[None]:
    """Create the folder and hold it against a second run. The lock ends with the process, however that ends."""
    _require_own(folder, source)
    created = not folder.exists()
    with as_private_as(source):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(folder / LOCK).acquire(timeout=0)
            write_atomically(folder / ".writable", b"")
        except Timeout:
            raise ValueError(
                f"Another run is working in {folder}. Let it finish, or stop it; nothing was changed."
            ) from None
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            raise ValueError(
                f"You may not write in {folder}. Make it writable, or name another folder with --out. To go on there "
                "with this one's answers, copy it first."
            ) from None
        try:
            with lock:
                for draft in (folder / ".writable", *folder.glob(".*.????????.tmp")):
                    draft.unlink()
                yield
        finally:
            if created and not (folder / LOG).exists():
                with suppress(OSError):
                    (folder / LOCK).unlink(missing_ok=True)
                    folder.rmdir()


@contextmanager
def as_private_as(source: Path) -> Iterator[None]:
    """Whoever may not read the input may not read the files that are written meanwhile."""
    mode = source.stat().st_mode
    barred = sum(bits for bits, read in ((0o070, 0o040), (0o007, 0o004)) if not mode & read)
    before = os.umask(0o077)
    os.umask(before | barred)
    try:
        yield
    finally:
        os.umask(before)


def write_derived(log: Log, files: Mapping[str, bytes | None]) -> dict[str, str]:
    """Write these files, and remove those that are None. Gives a warning for each that was edited, or failed."""
    warnings = {}
    for name, content in files.items():
        path = log.folder / name
        try:
            found = path.read_bytes() if path.exists() else None
            if found not in (None, content) and digest(found) != log.records[WRITTEN].get(name):
                kept = keep(path, found)
                if name != LABELS and name in log.records[WRITTEN]:
                    warnings[name] = f"{name} was edited, and is written anew. Your version is kept as {kept}."
            if content is None:
                path.unlink(missing_ok=True)
                continue
            if found != content:
                write_atomically(path, content)
            log.commit(records={WRITTEN: {name: digest(content)}})
        except OSError as error:
            warnings[name] = (
                f"{name} could not be written ({error.strerror}), so it is out of date. If it is open in another "
                f"program, close it and run the command again. Your answers are safe in {LOG}."
            )
    return warnings


def is_as_written(log: Log, name: str, content: bytes | None = None) -> bool:
    """Whether the file holds what was last written there, and that is `content` if any is given."""
    path = log.folder / name
    found = path.read_bytes() if path.is_file() else None
    return found is not None and content in (None, found) and digest(found) == log.records[WRITTEN].get(name)


def sheets_in(folder: Path, names: Sequence[str] = SHEETS) -> list[Path]:
    """A spreadsheet program may have saved a sheet in its own format, or each person a copy: to_label.ann.xlsx."""
    found = [path for name in names for path in sorted(folder.glob(f"{Path(name).stem}.*"))]
    return [path for path in found if path.suffix.lower() in FORMATS and path.is_file()]


def keep(path: Path, content: bytes) -> Path:
    write_atomically(kept := archived(path, content), content)
    return kept


def archived(path: Path, content: bytes) -> Path:
    (path.parent / ARCHIVE).mkdir(exist_ok=True)
    return path.parent / ARCHIVE / f"{path.stem.lstrip('.')}-{digest(content)}{path.suffix}"


def digest(content: bytes | None) -> str:
    return hashlib.sha256(content or b"").hexdigest()[:10]


def _require_own(folder: Path, source: Path) -> None:
    source.stat()
    if source.is_dir() and folder.resolve() in (source.resolve(), *source.resolve().parents):
        raise ValueError(f"{folder} holds your files, so the results need a folder of their own. Choose another --out.")
    results = [*(folder / name for name in (LABELS, PREDICTIONS, REPORT, MODEL)), *sheets_in(folder)]
    taken = [path for path in results if path.exists()]
    if any(path.samefile(source) for path in taken):
        raise ValueError(f"{source} would be overwritten by the results. Choose another folder with --out.")
    if taken and not any((folder / name).exists() for name in (LOG, OLD_STATE, OLD_SPARE, LAST_ROUND, ARCHIVE)):
        raise ValueError(
            f"{folder} is no work folder, and its {taken[0].name} would be overwritten by the results. Move that file, "
            "or choose another folder with --out."
        )
