"""The work folder. Files are written whole, and in an order that loses no answer wherever a run stops."""

import dataclasses
import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ssl_prob.features.cells import Names
from ssl_prob.labeling import strays
from ssl_prob.labeling.dataset import Dataset
from ssl_prob.labeling.label_column import doubtful_classes
from ssl_prob.labeling.ledger import Intake, Ledger, ask, follow_input, take_answers, take_corrections
from ssl_prob.runtime.files import write_atomically
from ssl_prob.storage.sheets import Entry, read_sheet, sheet_bytes
from ssl_prob.storage.tables import FORMATS

FORMAT = 1
STATE, LABELS, SHEET, ARCHIVE = "state.json", "labels.csv", "to_label.csv", "old_sheets"
PREDICTIONS, REPORT, MODEL = "predictions.csv", "report.html", "model.sslprob"
SPARE = ".state.copy"  # of the state, for when that is damaged
SOURCES = "sheet", "file"  # of a label
CELL_LIMIT = 32_000  # characters; a spreadsheet breaks a longer cell across rows
_WITHOUT_STATE = (
    f"the labels in {LABELS} are kept, but not the '?' answers, the classes named by --class (name them again), "
    "or which rows were drawn at random."
)


@contextmanager
def locked(folder: Path, source: Path) -> Iterator[None]:
    """Create the folder and hold it against a second run. The lock ends with the process, however that ends."""
    ours = [folder / name for name in (STATE, LABELS, PREDICTIONS, REPORT, MODEL)] + _sheets(folder)
    if any(path.exists() and path.samefile(source) for path in ours):
        raise ValueError(f"{source} would be overwritten by the results. Choose another folder with --out.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise ValueError(f"Another run is working in {folder}. Wait for it to finish; nothing was changed.") from None
    with lock:
        for draft in folder.glob(".*.????????.tmp"):
            draft.unlink()
        yield


def read_ledger(folder: Path) -> Ledger:
    """Without state.json its copy is read, unless labels.csv was deleted too, to start afresh."""
    path = folder / STATE
    if path.exists() and (ledger := _ledger_in(path)):
        return ledger
    spare = _ledger_in(folder / SPARE) if (folder / SPARE).exists() and (folder / LABELS).exists() else None
    if not path.exists():
        return spare or Ledger()
    outcome = "it is then restored from a copy, and nothing is lost." if spare else _WITHOUT_STATE
    raise ValueError(f"{path} is damaged. Delete it and run again: {outcome}")


def _ledger_in(path: Path) -> Ledger | None:
    """None if the file is damaged."""
    try:
        state = json.loads(path.read_bytes())
        if state["format"] <= FORMAT:
            ledger = Ledger(**state["ledger"])
            sound = all(type(value) is type(getattr(Ledger(), name)) for name, value in vars(ledger).items())
            return ledger if sound else None
    except (ValueError, KeyError, TypeError):
        return None
    raise ValueError(f"{path.parent} was written by a newer ssl-prob. Upgrade to go on with it.")


def take_in(
    folder: Path, ledger: Ledger, data: Dataset, classes: Sequence[str], accept_changes: bool
) -> tuple[Intake, dict[Path, bytes]]:
    """Record every sound answer, or raise with the rows that need a decision. Also returns the sheets as read."""
    path, columns, before = folder / LABELS, (data.id_column, data.label_column), ledger
    ledger, _, notes = follow_input(ledger, data, classes)
    if path.exists():
        entries = [_without_source(entry) for entry in read_sheet(path, *columns)]
        ledger, problems, remarks = take_corrections(ledger, before.labels, entries, data)
        _, misplaced, doubts = strays.in_other_columns(ledger, entries, data)
        notes += remarks + doubts
        _require_none(problems + misplaced, "Nothing was changed.")
    sheets = {sheet: sheet.read_bytes() for sheet in _sheets(folder)}
    entries = [entry for sheet in sheets for entry in read_sheet(sheet, *columns)]
    ledger, problems, remarks = take_answers(ledger, entries, data, accept_changes)
    entries += [entry for sheet in sheets for entry in strays.on_other_worksheets(ledger, sheet, data)]
    _, misplaced, doubts = strays.in_other_columns(ledger, entries, data)
    ids = Names(data.rows.index)
    if path.exists() and (found := path.read_bytes()) != _labels_bytes(before, ids):
        write_atomically(_archived(path, found), found)  # it may hold the user's own remarks
    # labels.csv goes first: whatever it has beyond the state is taken in again as a correction.
    write_atomically(path, _labels_bytes(ledger, ids))
    _write_ledger(folder, ledger)
    _require_none(problems + misplaced, f"Every other answer is safe in {path}, and the sheet was left as it is.")
    notes += remarks + doubts
    notes += [note for other in _other_tables(folder, data) for note in strays.in_another_file(ledger, other, data)]
    if len(set(ledger.given.values())) < 2:  # the answers named the classes
        notes += [
            n for n in doubtful_classes(Counter(ledger.labels.values()), ledger.classes, "") if n not in data.notes
        ]
    return Intake(ledger, [], notes), sheets


def hand_out(
    folder: Path, ledger: Ledger, data: Dataset, ids: Sequence[str], random: Sequence[bool], read: dict[Path, bytes]
) -> None:
    """Replace the sheets that were `read` by one that asks for `ids`."""
    if {sheet: sheet.read_bytes() for sheet in _sheets(folder)} != read:
        raise ValueError(f"{folder / SHEET} was saved during this run, so it was left as it is. Run the command again.")
    rows = [[id_, "", *(cell[:CELL_LIMIT] for cell in data.content.loc[id_])] for id_ in ids]
    content = sheet_bytes([data.id_column, data.label_column, *data.content], rows, Names(data.rows.index))
    for sheet, old in read.items():
        if (sheet.name, old) != (SHEET, content):
            sheet.replace(_archived(sheet, old))
    _write_ledger(folder, ask(ledger, data, ids, random))
    if not (folder / SHEET).exists():
        write_atomically(folder / SHEET, content)


def _sheets(folder: Path) -> list[Path]:
    """A spreadsheet program may have saved the sheet in its own format."""
    return sorted(path for path in folder.glob("to_label.*") if path.suffix.lower() in FORMATS)


def _other_tables(folder: Path, data: Dataset) -> list[Path]:
    """Where answers may have been saved instead: a file under another name, or an old sheet that was edited since."""
    ours = {STATE, LABELS, PREDICTIONS, data.name, *(sheet.name for sheet in _sheets(folder))}
    edited = [old for old in folder.glob(f"{ARCHIVE}/*") if old.is_file() and _hash(old.read_bytes()) not in old.stem]
    return sorted(
        path
        for path in (*(path for path in folder.iterdir() if path.name not in ours), *edited)
        if path.is_file() and path.suffix.lower() in (*FORMATS, ".numbers") and not path.name.startswith((".", "~$"))
    )


def _archived(path: Path, content: bytes) -> Path:
    (path.parent / ARCHIVE).mkdir(exist_ok=True)
    return path.parent / ARCHIVE / f"{path.stem}-{_hash(content)}{path.suffix}"


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:10]


def _without_source(entry: Entry) -> Entry:
    return entry._replace(others={column: cell for column, cell in entry.others.items() if cell not in SOURCES})


def _labels_bytes(ledger: Ledger, ids: Names) -> bytes:
    source = "label source" if "source" in (ledger.id_column.lower(), ledger.label_column.lower()) else "source"
    rows = [[id_, name, "sheet" if id_ in ledger.answers else "file"] for id_, name in ledger.labels.items()]
    return sheet_bytes([ledger.id_column, ledger.label_column, source], rows, ids)


def _write_ledger(folder: Path, ledger: Ledger) -> None:
    content = json.dumps({"format": FORMAT, "ledger": dataclasses.asdict(ledger)}).encode()
    for name in (STATE, SPARE):
        write_atomically(folder / name, content)


def _require_none(problems: list[str], outcome: str) -> None:
    if problems:
        shown = problems[:20] + [f"... and {len(problems) - 20} more."] * (len(problems) > 20)
        count = "1 row needs" if len(problems) == 1 else f"{len(problems)} rows need"
        raise ValueError("\n".join([f"{count} your attention:", *(f"  {problem}" for problem in shown), outcome]))
