"""Work folders of formats 1 and 2 as events. They had a state.json, and the page kept a journal beside it."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from ssl_prob.app.dataset.reading import OLD_STATE, RANKS
from ssl_prob.app.workspace.folder import LABELS, OLD_SPARE, archived
from ssl_prob.app.workspace.following import given
from ssl_prob.app.workspace.log import CELLS, LAST, PLACES, QUERIED, Records
from ssl_prob.features.cells import Names
from ssl_prob.labels.types import Label, contradicts, label_type
from ssl_prob.loop import format_1
from ssl_prob.loop.events import FILE, PAGE, Answered, ClassesSet, Event, OptionSet, Retracted, Skipped
from ssl_prob.loop.history import History, history_of
from ssl_prob.loop.sample import uniform_draws

JOURNAL = "journal.jsonl"
Ledger = dict[str, Any]  # that of format 2, with the lines of the journal that it lacks under "journal"
_ADDED_IN_2 = {"goal": "classify", "positive": "", "recall": 0.95, "first_labels": "", "encoder": "", "tags": ""}


def read_ledger(folder: Path) -> Ledger | None:
    """Without state.json its copy is read, unless labels.csv was deleted too, to start afresh."""
    path = folder / OLD_STATE
    has_copy = (folder / OLD_SPARE).exists() and (folder / LABELS).exists()
    if not (path.exists() or has_copy):
        return None
    try:
        state = json.loads((path if path.exists() else folder / OLD_SPARE).read_bytes())
        ledger = _from_format_1(state["ledger"]) if state["format"] == 1 else state["ledger"]
        ledger = _ADDED_IN_2 | {"places": {}, "queried": {}, "loop": {}, "journaled": 0} | ledger
        options_of(ledger)
    except (ValueError, KeyError, TypeError, AttributeError):
        if not path.exists():
            return None
        outcome = "it is restored from a copy." if has_copy else f"the labels in {LABELS} are kept."
        raise ValueError(
            f"{path} is damaged, or is not that of a work folder. If it is your own, choose another --out. Otherwise "
            f"delete it and run again: {outcome}"
        ) from None
    return ledger | {"journal": [line for line in _journal(folder) if line["number"] > ledger["journaled"]]}


def options_of(ledger: Ledger) -> dict[str, Any]:
    """Those folders did not remember the file's columns, but did the cells of the rows that they showed."""
    options = {name: ledger[name] or None for name in _ADDED_IN_2}
    new_classes = [line["new_class"] for line in ledger.get("journal", ()) if line["new_class"]]
    return options | {
        "tags": ledger["tags"],
        "label": ledger["label_column"],
        "classes": [*ledger["classes"], *new_classes],
        "id_column": ledger["id_column"],
        "numbering": RANKS if ledger["numbered"] else "",
        "columns": list(dict.fromkeys(name for cells in ledger["seen"].values() for name in cells)),
    }


def migrated(ledger: Ledger, ids: Sequence[str]) -> tuple[History, Records]:
    """`ids` are those of today's rows."""
    kind = label_type(ledger["tags"])
    cells = [*ledger["given"].values(), *ledger["answers"].values()]
    cells += [vote["label"] for votes in ledger["votes"].values() for vote in votes]
    named = {name for cell in set(cells) for name in kind.named_in(cell)}
    classes = sorted(
        {*ledger["classes"], *named, *filter(None, [Names(named).find(ledger["positive"]) or ledger["positive"]])}
    )
    start = History().after([*(OptionSet(*option) for option in options_of(ledger).items()), ClassesSet(classes)])
    acts: list[Answered | Skipped] = [*_answers(ledger, start), *map(Skipped, ledger["skipped"])]
    old, every = _with_draws(ledger, ids)
    history = history_of([*start.events[:-1], *format_1.around(acts, old, every, classes)])
    records = {
        CELLS: ledger["seen"] | {line["id"]: line["cells"] for line in ledger["journal"] if line["id"]},
        QUERIED: ledger["queried"],
        PLACES: ledger["places"],
        LAST: {"input": ledger["digest"], "labels": len(history.events)},
    }
    for line in ledger["journal"]:
        history = history.after(_events_of_line(history, line))
    return history, records


def put_away(folder: Path) -> None:
    """The old files, once the log has taken their place."""
    (folder / OLD_SPARE).unlink(missing_ok=True)
    for path in (folder / JOURNAL, folder / OLD_STATE):
        if path.exists():
            path.replace(archived(path, path.read_bytes()))


def _from_format_1(fields: dict[str, Any]) -> Ledger:
    """There, `asked` said of each row whether it was drawn uniformly, and an answer had no author."""
    return fields | {
        "first": [id_ for id_ in fields["given"] if id_ not in fields["asked"]],
        "asked": list(fields["asked"]),
        "uniform": [id_ for id_, random in fields["asked"].items() if random],
        "votes": {id_: [{"label": label, "by": "", "source": "sheet"}] for id_, label in fields["answers"].items()},
    }


def _journal(folder: Path) -> Iterator[dict[str, Any]]:
    """A line that a kill cut short was never confirmed to the page."""
    path = folder / JOURNAL
    for row, text in enumerate(path.read_bytes().split(b"\n")[:-1] if path.exists() else [], 1):
        try:
            yield json.loads(text)
        except ValueError:
            raise ValueError(f"{path} is damaged in line {row}. Delete that line: only its answer is lost.") from None


def _label(history: History, cell: str) -> Label:
    return history.type.parsed(cell, history.classes, Names(history.classes)) or {}


def _answers(ledger: Ledger, start: History) -> Iterator[Answered]:
    for id_, cell in ledger["given"].items():
        yield Answered(id_, _label(start, cell), source=FILE)
    for id_ in dict.fromkeys([*ledger["answers"], *ledger["votes"]]):
        in_use = ledger["answers"].get(id_, ledger["given"].get(id_))
        votes = [vote for vote in ledger["votes"].get(id_, []) if vote["source"] != FILE]
        looks = [vote["label"] for vote in votes if vote["source"] == "second look"]
        if looks and looks[-1] != in_use:  # the file has changed the label since
            votes = [vote for vote in votes if vote["source"] != "second look"]
        for vote in votes:
            yield Answered(id_, _label(start, vote["label"]), vote["by"], second_look=vote["source"] == "second look")
        if in_use is not None and in_use not in [ledger["given"].get(id_), *(vote["label"] for vote in votes)]:
            yield Answered(id_, _label(start, in_use))


def _with_draws(ledger: Ledger, ids: Sequence[str]) -> tuple[dict[str, Any], Sequence[str]]:
    """The history of the folder's loop, with the uniform draws that it had not taken over; and its ids."""
    every = ledger["loop"].get("ids") or ids
    row = {id_: position for position, id_ in enumerate(every)}
    first = [row[id_] for id_ in ledger["first"] if id_ in row]
    empty: dict[str, Any] = {
        "n_rows": len(ids),
        "late": [],
        "rounds": [],
        "passed": [],
        "random": [],
        "untouched": False,
    }
    old: dict[str, Any] = (ledger["loop"].get("history") or empty) | {"first": [(position, None) for position in first]}
    uniform = [*ledger["uniform"], *(id_ for line in ledger["journal"] for id_ in line["draws"])]
    drawn = [row[id_] for id_ in dict.fromkeys(uniform) if id_ in row]
    rounds = [
        each | {"classes": list(map(str, each["classes"])), "sought": each["sought"] and str(each["sought"])}
        for each in old["rounds"]
    ]
    if not rounds:
        return old | {"rounds": _from_asked(ledger, row, set(first), set(drawn))}, every
    # The page drew from all rows, with replacement. Those that were open to the last batch are a sample of them.
    *earlier, last = rounds
    before = set(old["late"])
    for each in earlier:
        before ^= set(each["toggled"])
    closed = before ^ set(last["toggled"])
    shut = closed | {row[id_] for id_ in row.keys() - ids}
    if drawn := [position for position in drawn if position not in shut]:
        between = _round(drawn, before ^ shut, len(row) - len(shut), True) | {"classes": last["classes"]}
        rounds = [*earlier, between, last | {"toggled": sorted(shut ^ closed)}]
    return old | {"rounds": rounds}, every


def _from_asked(ledger: Ledger, row: dict[str, int], first: set[int], drawn: set[int]) -> list[dict[str, Any]]:
    """Rows were asked for one after another, some drawn from what was left. Those of a replaced sheet do not count."""
    done = {*ledger["given"], *ledger["answers"], *ledger["skipped"], *(line["id"] for line in ledger["journal"])}
    asked = list(dict.fromkeys([*ledger["asked"], *(line["id"] for line in ledger["journal"])]))
    reached = max((i for i, id_ in enumerate(asked) if id_ in done), default=-1)
    kept = [row[id_] for i, id_ in enumerate(asked) if id_ in row and (id_ in done or i > reached)]
    rounds = []
    closing = first
    n_open = len(row) - len(first)
    for at_random, run in groupby((position for position in kept if position not in first), drawn.__contains__):
        rounds.append(_round(list(run), closing, n_open, at_random))
        closing = set(rounds[-1]["rows"])
        n_open -= len(closing)
    return rounds


def _round(rows: list[int], toggled: set[int], n_open: int, at_random: bool) -> dict[str, Any]:
    draws = [draw._asdict() for draw in uniform_draws(rows, n_open)] if at_random else []
    return {"rows": rows, "toggled": sorted(toggled), "n_open": n_open, "draws": draws, "classes": [], "sought": None}


def _events_of_line(history: History, line: dict[str, Any]) -> list[Event]:
    """A line held a new class, or all that was then said of one row."""
    if line["new_class"]:
        return [ClassesSet(history.type.extended(history.classes, [line["new_class"]]))]
    id_, by = line["id"], line["by"]
    old = history.labels.get(id_)
    numbered = enumerate(history.events, 1)
    undone = [] if line["skipped"] else [n for n, event in numbered if isinstance(event, Skipped) and event.row == id_]
    events: list[Event] = []
    if line["label"] is None:
        undone += given(history.answers.get(id_, {}))
    elif (label := _label(history, line["label"])) != old or line["skipped"] == (id_ in history.skips):
        looked_again = old is not None and (label == old or contradicts(label, old))
        events.append(Answered(id_, label, by, PAGE, looked_again))
    if line["skipped"]:
        events.append(Skipped(id_, by, PAGE))
    return [Retracted(undone, by), *events] if undone else events
