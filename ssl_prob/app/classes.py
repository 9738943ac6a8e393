"""`ssl-prob classes`: list a work folder's classes, and change them."""

from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from ssl_prob.app.dataset.reading import LOG, OLD_STATE
from ssl_prob.app.workspace.folder import LABELS, is_as_written, locked, sheets_in
from ssl_prob.app.workspace.following import class_name, description
from ssl_prob.app.workspace.log import Log
from ssl_prob.features.cells import Names
from ssl_prob.loop import revising
from ssl_prob.loop.class_changes import described
from ssl_prob.loop.history import History


class Request(NamedTuple):
    """The options of `classes`."""

    rename: tuple[str, str] | None = None
    split: tuple[str, str] | None = None
    remove: str | None = None
    undo: bool = False
    by: str = ""
    describe: tuple[str, str] | None = None


def change_classes(folder: Path, request: Request) -> dict[str, Any]:
    """Gives what was `done`, and the `classes` with their labels."""
    if not (folder / LOG).is_file():
        remedy = (
            "Run ssl-prob advise or label on it once."
            if (folder / OLD_STATE).exists()
            else "Name the folder that advise or label wrote."
        )
        raise ValueError(f"{folder} has no {LOG}. {remedy}")
    with locked(folder, folder / LOG), closing(Log(folder)) as log:
        if log.history.type.numeric:
            raise ValueError(f"The labels in {folder} are numbers, so there are no classes.")
        history, done = _changed(log.history, request)
        written = [*sheets_in(folder), *folder.glob(LABELS)]
        if done and (unread := [path for path in written if not is_as_written(log, path.name)]):
            raise ValueError(
                f"{unread[0]} may hold answers with the old {history.type.plural}. Run ssl-prob advise first, to take "
                "them in. Nothing was changed."
            )
        if request.describe:
            name = _known(history, request.describe[0])
            history = history.after([revising.describing(history, name, description(request.describe[1]))])
            done.append(
                f"described {name!r}" if name in history.descriptions else f"took away the description of {name!r}"
            )
        log.commit(history)
    tally = Counter(name for row in history.labels for name in history.names(row))
    classes = [
        {"name": name, "labeled": tally[name], "description": history.descriptions.get(name)} for name in history.by_age
    ]
    return {"done": done, "classes": classes, "to_answer_again": len(history.reopened)}


def classes_text(outcome: dict[str, Any]) -> str:
    lines = [f"You {what}." for what in outcome["done"]]
    for each in outcome["classes"]:
        lines.append(
            f"{each['labeled']:>8,}  {each['name']}" + (f": {each['description']}" if each["description"] else "")
        )
    if outcome["to_answer_again"]:
        lines.append(
            f"{outcome['to_answer_again']:,} rows need a new answer. Those that were drawn are asked for first."
        )
    if outcome["done"]:
        lines.append("Run ssl-prob advise or label to bring the results up to date. Your own file stays as it is.")
    return "\n".join(lines)


def _changed(history: History, request: Request) -> tuple[History, list[str]]:
    done = []
    if request.undo:
        revision = revising.last_revision(history)
        history = history.after(revising.undoing(history, revision, request.by))
        done += [f"took back your last change, which had {described(revision.change)}"] if revision else []
    n_before = len(history.revisions)
    if request.rename:
        old = _known(history, request.rename[0])
        history = history.after(
            [revising.renaming(history, {old: class_name(history, request.rename[1], old)}, request.by)]
        )
    if request.split:
        new = class_name(history, request.split[1])
        history = history.after([revising.splitting(history, _known(history, request.split[0]), new, request.by)])
    if request.remove:
        history = history.after([revising.removing(history, _known(history, request.remove), request.by)])
    return history, [*done, *(described(each.change) for each in history.revisions[n_before:])]


def _known(history: History, typed: str) -> str:
    return Names(history.classes).find(typed) or typed
