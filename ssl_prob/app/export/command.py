"""`ssl-prob export`: take in the answers, bring the predictions up to date, and write the file."""

import os
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from filelock import FileLock, Timeout

from ssl_prob.app import memo
from ssl_prob.app.dataset.exported import Source
from ssl_prob.app.dataset.reading import LOG, OLD_STATE
from ssl_prob.app.encoders import is_function
from ssl_prob.app.export.files import check_suffix, export_bytes
from ssl_prob.app.export.labels import RowLabel, row_labels
from ssl_prob.app.opening import Job, Work, opened
from ssl_prob.app.options import Options, Progress
from ssl_prob.app.report.outputs import answers_digest, shown_predictions
from ssl_prob.app.report.terminal import is_routine
from ssl_prob.app.workspace.folder import LOCK, digest
from ssl_prob.app.workspace.log import EXPORTS, RUN, Log
from ssl_prob.features.cells import Names, listed
from ssl_prob.loop.history import History
from ssl_prob.runtime.files import write_atomically

_MEANINGS = {
    Source.FILE: "labeled in your file",
    Source.ANSWER: "labeled by your answers",
    Source.COPY: "labeled as a copy of a labeled row",
    Source.TIE: "on which the answers are tied",
    Source.SPLIT: "answered before their class was split",
    Source.MIXED: "with some tags from you and the rest predicted",
    Source.MODEL: "predicted by the model",
    Source.AWAITED: "left blank, as they were drawn to test the model and await your answer",
    Source.NONE: "with no label",
}


class Request(NamedTuple):
    """The options of `export`."""

    folder: Path
    out: Path
    only: str | None = None
    labeled_only: bool = False
    model: str | None = None
    encoder: str | None = None
    by: str = ""


def export_folder(request: Request, progress: Progress) -> dict[str, Any]:
    """Gives the `file`, its `rows`, how many have each of the `sources`, and `warnings`."""
    out = request.out
    check_suffix(out.suffix.lower())
    with opened(_job(request), progress) as (log, work):
        _require_free(out, work.job, log)
        data, history = work.data, log.history
        only = None if request.only is None else _class(request.only, history)
        notes = [note for note in work.notes if not is_routine(note) and note not in data.notes]
        predictions = None if request.labeled_only else _predictions(request, work, log, progress, notes)
        labels = row_labels(data, history, predictions)
        kept = {id_: label for id_, label in labels.items() if label.cell or not request.labeled_only}
        if only is not None:
            notes += _on_undecided([label for label in kept.values() if only not in label.names], only)
            kept = {id_: label for id_, label in kept.items() if only in label.names}
        progress(f"Writing {out}")
        ids = list(kept) if only is not None or request.labeled_only else None
        content = export_bytes(work.job, data, history, predictions, out.suffix.lower(), ids)
        log.commit(records={EXPORTS: {digest(content): out.name}})
        write_atomically(out, content)
    tally = Counter(label.source for label in kept.values())
    sources = {source.value: tally[source] for source in _MEANINGS if tally[source]}
    return {"file": str(out), "rows": len(kept), "sources": sources, "warnings": notes}


def export_text(summary: dict[str, Any]) -> str:
    lines = [f"Wrote {summary['rows']:,} {'row' if summary['rows'] == 1 else 'rows'} to {summary['file']}."]
    lines += [f"{count:>8,}  {_MEANINGS[Source(source)]}" for source, count in summary["sources"].items()]
    return "\n".join([*lines, *(f"Warning: {note}" for note in summary["warnings"])])


def _job(request: Request) -> Job:
    """That of the folder's last run."""
    folder = request.folder
    if not any((folder / name).is_file() for name in (LOG, OLD_STATE)):
        raise ValueError(
            f"{folder} is no work folder. Name the folder that advise or label wrote, such as NAME_advice."
        )
    _require_idle(folder)
    with closing(Log(folder)) as log:
        run, encoder = log.records[RUN], log.history.options.get("encoder")
    remedy = f"Run ssl-prob advise FILE --out {folder} once with your file, and then export."
    if not run:
        raise ValueError(f"{folder} does not know yet where your file is. {remedy}")
    paths = [Path(os.path.normpath(folder.resolve() / path)) for path in run["paths"]]
    path = next((path for path in paths if path.exists()), None)
    if path is None:
        raise ValueError(f"Your file is no longer at {paths[-1]}. {remedy}")
    options = Options(encoder=request.encoder or encoder)
    return Job(
        path, folder, options, request.model or run["model"], n=0, by=request.by, names_model=bool(request.model)
    )


def _require_idle(folder: Path) -> None:
    try:
        with FileLock(folder / LOCK, timeout=0):
            pass
    except Timeout:
        raise ValueError(
            f"{folder} is in use. If its page is open, export with the button there, or stop it with Ctrl-C first."
        ) from None


def _require_free(out: Path, job: Job, log: Log) -> None:
    """Only an export of this folder that nobody has edited is replaced."""
    if not out.parent.is_dir():
        raise ValueError(f"There is no folder {out.parent}. Make it, or choose another --out.")
    if out.parent.resolve() == job.folder.resolve():
        raise ValueError(f"A table in {job.folder} may be taken for a sheet of answers. Choose an --out outside it.")
    if out.exists() and out.samefile(job.path):
        raise ValueError(f"{out} is your own file, which is never written. Choose another --out.")
    if out.exists() and not (out.is_file() and digest(out.read_bytes()) in log.records[EXPORTS]):
        raise ValueError(
            f"{out} would be overwritten, and is no export of this folder, or has been edited since. Delete it, or "
            "choose another --out."
        )


def _class(typed: str, history: History) -> str:
    if history.type.numeric:
        raise ValueError("--only names a class, and these labels are numbers. Leave it out.")
    name = Names(history.classes).find(typed)
    if name is None:
        raise ValueError(f"--only {typed!r} is not one of the {history.type.plural} ({listed(history.classes)}).")
    return name


def _predictions(request: Request, work: Work, log: Log, progress: Progress, notes: list[str]) -> pd.DataFrame | None:
    """Those of the last fit if it saw every answer, or else of a new one. No row is drawn, and no sheet is replaced."""
    history = log.history
    outcome = memo.recall(work, log, up_to_date=False)
    if outcome is None or outcome.findings["answers"] != answers_digest(history):
        _require_named_code(request, work.job)
        from ssl_prob.app.findings import Adviser  # JAX is imported only to fit

        outcome = Adviser(work)(progress, history, 0).outcome
    if outcome.predictions is None:
        notes.append(f"Nothing is predicted yet, as a model needs {history.type.needs}.")
    return shown_predictions(history, work.data, outcome, final=True)


def _require_named_code(request: Request, job: Job) -> None:
    """A work folder may come from someone else, so what it names is never run."""
    options = []
    if ":" in job.model and not request.model:
        options.append(f"--model {job.model}")
    if is_function(job.options.encoder or "") and not request.encoder:
        options.append(f"--encoder {job.options.encoder}")
    if options:
        raise ValueError(
            f"The predictions need a new fit, and code is run only when you name it. Add {' '.join(options)}, or "
            "export with --labeled-only."
        )


def _on_undecided(others: list[RowLabel], only: str) -> list[str]:
    count = sum(label.source in (Source.AWAITED, Source.TIE, Source.SPLIT) for label in others)
    if not count:
        return []
    return [f"{count:,} of the rows that are left out await an answer, and may be {only!r} too. Label them to know."]
