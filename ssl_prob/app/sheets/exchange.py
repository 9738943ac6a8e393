"""Take the sheets in and hand new ones out, in an order that loses no answer wherever a run stops."""

from collections import Counter
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from ssl_prob.app.dataset.label_column import on_unlikely_classes
from ssl_prob.app.dataset.reading import PIXELS, SHEET, Dataset
from ssl_prob.app.sheets import intake, misplaced, tables
from ssl_prob.app.sheets.tables import Query
from ssl_prob.app.workspace import folder as files
from ssl_prob.app.workspace.folder import ARCHIVE, LABELS, PREDICTIONS, SECOND_LOOK, SECOND_OPINION
from ssl_prob.app.workspace.following import Intake, answered_rows, check_against_input, due_twice
from ssl_prob.app.workspace.log import CELLS, LAST, PLACES, QUERIED, WRITTEN, Log, Records
from ssl_prob.labels.types import ClassType
from ssl_prob.loop.history import History, history_of
from ssl_prob.storage.tables import FORMATS

Sheets = dict[Path, bytes]  # as they were read
SHOWN = 20  # problems
MOST_TWICE = 200  # rows on one sheet


def take_in(log: Log, history: History, data: Dataset, accept: bool, by: str) -> tuple[list[str], Sheets]:
    """Record every sound answer, or raise with the rows that need a decision. Gives notes, and the sheets."""
    records = log.records
    edits = take_edits(log, history, data, accept)
    _require_none(edits.problems, "Nothing was changed.")
    sheets = {path: path.read_bytes() for path in files.sheets_in(log.folder)}
    unread = [path for path, content in sheets.items() if files.digest(content) != records[WRITTEN].get(path.name)]
    answers, looks, opinions = (
        [
            entry
            for path in unread
            if path.name.startswith(Path(name).stem)
            for entry in tables.read_entries(path, data, records[QUERIED], by)
        ]
        for name in files.SHEETS
    )
    steps = [edits, intake.take_answers(edits.history, answers, data)]
    steps.append(intake.take_second_opinions(steps[-1].history, opinions, data))
    steps.append(intake.take_second_looks(steps[-1].history, looks, data, records[QUERIED]))
    steps.append(check_against_input(steps[-1].history, data, records[CELLS], accept))
    history = steps[-1].history
    elsewhere = [entry for path in unread for entry in misplaced.on_other_worksheets(history, records, path, data)]
    steps.append(misplaced.in_other_columns(history, records, answers + looks + opinions + elsewhere, data))
    log.commit(history, {CELLS: _cells(log, history, data, accept), PLACES: data.places, LAST: {"input": data.digest}})
    notes = [*write_labels(log, history, data), *(note for step in steps for note in step.notes)]
    problems = [problem for step in steps for problem in step.problems]
    _require_none(problems, f"Every other answer is safe in {log.folder / LABELS}, and the sheet was left as it is.")
    for path in _other_tables(log.folder, data):
        notes += misplaced.in_another_file(history, records, path, data)
    if len(set(data.labels.values())) < 2 and history.type == ClassType():  # the answers named the classes
        tally = Counter(tables.spelled_labels(history, data).values())
        notes += [note for note in on_unlikely_classes(tally, history.options["classes"], "") if note not in data.notes]
    return notes, sheets


def take_edits(log: Log, history: History, data: Dataset, accept: bool) -> Intake:
    """Those of labels.csv."""
    path = log.folder / LABELS
    if not path.is_file() or files.is_as_written(log, LABELS):
        return Intake(history, [], [])
    written = tables.spelled_labels(history_of(history.events[: log.records[LAST].get("labels", 0)]), data)
    entries = tables.read_labels(path, data)
    if len(entries) > 1 and not path.read_bytes().endswith(b"\n") and tables.is_cut_short(entries, written):
        entries.pop()
    history, problems, notes = intake.take_corrections(history, written, entries, data, accept)
    _, more_problems, more_notes = misplaced.in_other_columns(history, log.records, entries, data)
    return Intake(history, problems + more_problems, notes + more_notes)


def write_labels(log: Log, history: History, data: Dataset) -> list[str]:
    """A warning, if labels.csv cannot be written."""
    warnings = files.write_derived(log, {LABELS: tables.labels_bytes(history, data)})
    if not warnings:
        log.commit(records={LAST: {"labels": len(history.events)}})
    return list(warnings.values())


def hand_out(
    log: Log, data: Dataset, ids: Sequence[str], queries: Sequence[Query], read: Sheets
) -> tuple[list[str], list[str]]:
    """Replace the sheets that were `read` by one that asks for `ids`, and one with the `queries` if there are any.

    A third has the rows that are due a second person's answer. Gives the names of the new sheets, and warnings.
    """
    history = log.history
    contents = {SHEET: tables.to_label_bytes(history, data, ids)}
    if queries:
        contents[SECOND_LOOK] = tables.second_look_bytes(data, queries)
    twice = due_twice(history, data)[:MOST_TWICE]
    if twice:
        contents[SECOND_OPINION] = tables.second_opinion_bytes(data, twice)
    shown = [*ids, *(query.id for query in queries)]
    log.commit(
        records={
            CELLS: {id_: data.cells(id_) for id_ in (*shown, *twice)},
            QUERIED: {id_: history.spelled(id_) for id_ in shown if id_ in history.labels},
        }
    )
    warnings = put_away(log, {path: old for path, old in read.items() if contents.get(path.name) != old}, read)
    named = {_free_name(log.folder, name, content): content for name, content in contents.items()}
    failures = files.write_derived(log, named)
    return [name for name in named if name not in failures], [*warnings, *failures.values()]


def put_away(log: Log, sheets: Sheets, read: Sheets) -> list[str]:
    """Move these of the sheets that were `read` to the archive. Gives a warning for each that has to stay."""
    now = {path: path.read_bytes() for path in files.sheets_in(log.folder)}
    if saved := [path for path in now | read if now.get(path) != read.get(path)]:
        raise ValueError(f"{saved[0]} was saved during this run, so it was left as it is. Run the command again.")
    warnings = []
    for path, content in sheets.items():
        try:
            path.replace(files.archived(path, content))
            log.commit(records={WRITTEN: {path.name: ""}})
        except OSError as error:
            log.commit(records={WRITTEN: {path.name: files.digest(content)}})  # so that it is not read again
            warnings.append(
                f"{path.name} has been read, but could not be put away ({error.strerror}). If it is open, close it."
            )
    return warnings


def _free_name(folder: Path, name: str, content: bytes) -> str:
    """to_label.2.csv, if to_label.csv has to stay."""
    names = (name if n == 1 else name.replace(".", f".{n}.") for n in count(1))
    return next(
        name
        for name in names
        if not (path := folder / name).exists() or (path.is_file() and path.read_bytes() == content)
    )


def _cells(log: Log, history: History, data: Dataset, accept: bool) -> Records:
    """Those of each answered row, if they are new or changes are accepted; and all without the ignored columns."""
    ignored = {name + end for name in data.ignored for end in ("", PIXELS)}
    shown = log.records[CELLS]
    cells = {id_: {name: row[name] for name in row if name not in ignored} for id_, row in shown.items() if ignored}
    return cells | {
        id_: data.cells(id_) for id_ in answered_rows(history) if (accept or id_ not in shown) and id_ in data.rows
    }


def _other_tables(folder: Path, data: Dataset) -> list[Path]:
    """Where answers may have been saved instead: a file under another name, or an old sheet that was edited since."""
    ours = {LABELS, PREDICTIONS, data.name, *(path.name for path in files.sheets_in(folder))}
    old = [path for path in folder.glob(f"{ARCHIVE}/*") if path.is_file() and path.suffix != ".sslprob"]
    edited = [path for path in old if files.digest(path.read_bytes()) not in path.stem]
    return sorted(
        path
        for path in (*(path for path in folder.iterdir() if path.name not in ours), *edited)
        if path.is_file() and path.suffix.lower() in (*FORMATS, ".numbers") and not path.name.startswith((".", "~$"))
    )


def _require_none(problems: list[str], outcome: str) -> None:
    if not problems:
        return
    lines = [f"  {problem}" for problem in problems[:SHOWN]]
    if len(problems) > SHOWN:
        lines.append(f"  ... and {len(problems) - SHOWN} more.")
    count = "1 row needs" if len(problems) == 1 else f"{len(problems)} rows need"
    raise ValueError("\n".join([f"{count} your attention:", *lines, outcome]))
