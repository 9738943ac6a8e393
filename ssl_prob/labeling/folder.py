"""The work folder. Files are written whole, and in an order that loses no answer wherever a run stops."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ssl_prob.features.cells import Names
from ssl_prob.labeling import intake, journal, strays
from ssl_prob.labeling.dataset import SHEET, STATE, Dataset
from ssl_prob.labeling.formats import read_state, state_bytes
from ssl_prob.labeling.intake import Intake
from ssl_prob.labeling.label_column import doubtful_classes
from ssl_prob.labeling.ledger import Ledger, handed_out
from ssl_prob.labeling.sheets import Doubt, labels_bytes, read_entries, read_labels, second_look_bytes, to_label_bytes
from ssl_prob.runtime.files import write_atomically
from ssl_prob.storage.tables import FORMATS

LABELS, ARCHIVE = "labels.csv", "old_sheets"
SECOND_LOOK = "second_look.csv"
PREDICTIONS, REPORT, MODEL = "predictions.csv", "report.html", "model.sslprob"
SPARE = ".state.copy"  # of the state, for when that is damaged
_WITHOUT_STATE = (
    f"the labels in {LABELS} are kept, but not the '?' answers, the classes named by --class (name them again), "
    "the goal, --encoder and --tags (give them again), disagreements, or how the rows were drawn."
)


@contextmanager
def locked(folder: Path, source: Path) -> Iterator[None]:
    """Create the folder and hold it against a second run. The lock ends with the process, however that ends."""
    ours = [folder / name for name in (STATE, LABELS, PREDICTIONS, REPORT, MODEL)] + _sheets(folder)
    if source.is_dir() and folder.resolve() in (source.resolve(), *source.resolve().parents):
        raise ValueError(f"{folder} holds your files, so the results need a folder of their own. Choose another --out.")
    if any(path.exists() and path.samefile(source) for path in ours):
        raise ValueError(f"{source} would be overwritten by the results. Choose another folder with --out.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise ValueError(
            f"Another run is working in {folder}. Let it finish, or stop it; nothing was changed."
        ) from None
    with lock:
        for draft in folder.glob(".*.????????.tmp"):
            draft.unlink()
        yield


def read_ledger(folder: Path) -> Ledger:
    """Without state.json its copy is read, unless labels.csv was deleted too, to start afresh."""
    path = folder / STATE
    if path.exists() and (ledger := read_state(path)):
        return ledger
    spare = read_state(folder / SPARE) if (folder / SPARE).exists() and (folder / LABELS).exists() else None
    if not path.exists():
        return spare or Ledger()
    outcome = "it is then restored from a copy, and nothing is lost." if spare else _WITHOUT_STATE
    raise ValueError(f"{path} is damaged. Delete it and run again: {outcome}")


def take_in(
    folder: Path, ledger: Ledger, data: Dataset, classes: Sequence[str], accept_changes: bool, by: str = ""
) -> tuple[Intake, dict[Path, bytes]]:
    """Record every sound answer, or raise with the rows that need a decision. Also returns the sheets as read."""
    path, before = folder / LABELS, ledger
    ledger, _, notes = intake.follow_input(journal.replayed(folder, ledger), data, classes)
    if path.exists():
        entries = read_labels(path, data)
        ledger, problems, remarks = intake.take_corrections(ledger, before.labels, entries, data)
        _, misplaced, doubts = strays.in_other_columns(ledger, entries, data)
        notes += remarks + doubts
        _require_none(problems + misplaced, "Nothing was changed.")
    sheets = {sheet: sheet.read_bytes() for sheet in _sheets(folder)}
    answers, looks = (
        [entry for sheet in _sheets(folder, [name]) for entry in read_entries(sheet, ledger, data, by)]
        for name in (SHEET, SECOND_LOOK)
    )
    steps = [intake.take_answers(ledger, answers, data)]
    steps += [intake.take_second_looks(steps[-1].ledger, looks, data)]
    steps += [intake.check_against_input(steps[-1].ledger, data, accept_changes)]
    ledger, ids = steps[-1].ledger, Names(data.rows.index)
    elsewhere = [entry for sheet in sheets for entry in strays.on_other_worksheets(ledger, sheet, data)]
    steps += [strays.in_other_columns(ledger, answers + looks + elsewhere, data)]
    if path.exists() and (found := path.read_bytes()) != labels_bytes(before, ids):
        write_atomically(archived(path, found), found)  # it may hold the user's own remarks
    # labels.csv goes first: whatever it has beyond the state is taken in again as a correction.
    write_atomically(path, labels_bytes(ledger, ids))
    write_ledger(folder, ledger)
    (folder / journal.JOURNAL).unlink(missing_ok=True)
    problems = [problem for step in steps for problem in step.problems]
    _require_none(problems, f"Every other answer is safe in {path}, and the sheet was left as it is.")
    notes += [note for step in steps for note in step.notes]
    notes += [note for other in _other_tables(folder, data) for note in strays.in_another_file(ledger, other, data)]
    if len(set(ledger.given.values())) < 2 and not ledger.tags:  # the answers named the classes
        notes += [
            n for n in doubtful_classes(Counter(ledger.labels.values()), ledger.classes, "") if n not in data.notes
        ]
    return Intake(ledger, [], notes), sheets


def hand_out(
    folder: Path, ledger: Ledger, data: Dataset, ids: Sequence[str], doubts: Sequence[Doubt], read: dict[Path, bytes]
) -> None:
    """Replace the sheets that were `read` by one that asks for `ids`, and one with the `doubts` if there are any."""
    now = {sheet: sheet.read_bytes() for sheet in _sheets(folder)}
    if saved := [sheet for sheet in now | read if now.get(sheet) != read.get(sheet)]:
        raise ValueError(f"{saved[0]} was saved during this run, so it was left as it is. Run the command again.")
    contents = {SHEET: to_label_bytes(data, ids, ledger.labels)} | (
        {SECOND_LOOK: second_look_bytes(data, doubts)} if doubts else {}
    )
    for sheet, old in read.items():
        if contents.get(sheet.name) != old:
            sheet.replace(archived(sheet, old))
    write_ledger(folder, handed_out(ledger, data, ids, [doubt.id for doubt in doubts]))
    for name, content in contents.items():
        if not (folder / name).exists():
            write_atomically(folder / name, content)


def write_ledger(folder: Path, ledger: Ledger) -> None:
    content = state_bytes(ledger)
    for name in (STATE, SPARE):
        write_atomically(folder / name, content)


def _sheets(folder: Path, names: Sequence[str] = (SHEET, SECOND_LOOK)) -> list[Path]:
    """A spreadsheet program may have saved a sheet in its own format, or each person a copy: to_label.ann.xlsx."""
    found = [path for name in names for path in sorted(folder.glob(f"{Path(name).stem}.*"))]
    return [path for path in found if path.suffix.lower() in FORMATS]


def _other_tables(folder: Path, data: Dataset) -> list[Path]:
    """Where answers may have been saved instead: a file under another name, or an old sheet that was edited since."""
    ours = {STATE, LABELS, PREDICTIONS, data.name, *(sheet.name for sheet in _sheets(folder))}
    edited = [old for old in folder.glob(f"{ARCHIVE}/*") if old.is_file() and _hash(old.read_bytes()) not in old.stem]
    return sorted(
        path
        for path in (*(path for path in folder.iterdir() if path.name not in ours), *edited)
        if path.is_file() and path.suffix.lower() in (*FORMATS, ".numbers") and not path.name.startswith((".", "~$"))
    )


def archived(path: Path, content: bytes) -> Path:
    (path.parent / ARCHIVE).mkdir(exist_ok=True)
    return path.parent / ARCHIVE / f"{path.stem}-{_hash(content)}{path.suffix}"


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:10]


def _require_none(problems: list[str], outcome: str) -> None:
    if problems:
        shown = problems[:20] + [f"... and {len(problems) - 20} more."] * (len(problems) > 20)
        count = "1 row needs" if len(problems) == 1 else f"{len(problems)} rows need"
        raise ValueError("\n".join([f"{count} your attention:", *(f"  {problem}" for problem in shown), outcome]))
