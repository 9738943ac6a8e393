"""Open a work folder on the input as it is now, and take in its answers. From then on they are safe, whatever fails."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ssl_prob.app.dataset.reading import Dataset, Layout, read_dataset
from ssl_prob.app.encoders import NONE, is_file, is_function, named_encoder
from ssl_prob.app.options import Options, Progress, for_label_type, in_force
from ssl_prob.app.programs import named_model
from ssl_prob.app.sheets.exchange import Sheets, take_in
from ssl_prob.app.workspace import formats
from ssl_prob.app.workspace.folder import SOUND_IMAGES, locked
from ssl_prob.app.workspace.following import check_costs, check_positive, established, follow_input, former_names
from ssl_prob.app.workspace.log import LAST, PLACES, RUN, Log
from ssl_prob.errors import collected_warnings, routine
from ssl_prob.features.cells import listed
from ssl_prob.loop.history import History
from ssl_prob.storage.images import unreadable_images


class Job(NamedTuple):
    """What `advise` and `label` are both told."""

    path: Path
    folder: Path
    options: Options
    model: str = "auto"
    n: int = 20  # rows to ask for
    accept_changes: bool = False
    by: str = ""
    names_model: bool = True  # if not, `model` is what the folder remembers, and its code is not run


class Work(NamedTuple):
    """What a run has found."""

    job: Job  # with the options in force. The log keeps an encoder only once it has worked
    data: Dataset
    before: History  # as the last run left it
    notes: list[str]
    sheets: Sheets


@contextmanager
def opened(job: Job, progress: Progress, on_page: bool = False) -> Iterator[tuple[Log, Work]]:
    """The folder is held meanwhile."""
    progress(f"Reading {job.path.name}")
    with locked(job.folder, job.path), closing(Log(job.folder)) as log:
        ledger = None if log.history.events else formats.read_ledger(job.folder)
        remembered = formats.options_of(ledger) if ledger else log.history.options
        layout = _layout(remembered)
        places = ledger["places"] if ledger else log.records[PLACES]
        last_run = log.records[RUN]
        program = job.model if job.names_model else "auto"
        options = in_force(remembered, job.options)
        if ":" in program and program != last_run.get("model") and job.options.numeric is None and not options.numeric:
            rows = read_dataset(job.path, options, program, layout, places, on_page=True, labeled=False)
            options = options._replace(numeric=_is_regression(program, rows, options))
        job = job._replace(options=for_label_type(options, job.options))
        reading = job.options._replace(
            classes=[*job.options.classes, *former_names(log.history)],
            use=job.options.use if job.names_model else last_run.get("used", job.options.use),
        )
        data = read_dataset(job.path, reading, program, layout, places, on_page)
        data = _without_damaged_images(data, job)
        if ledger:
            log.commit(*formats.migrated(ledger, data.rows.index.tolist()))
        formats.put_away(job.folder)
        before = log.history
        history, _, notes = follow_input(before, data, job.options)
        _check_names(history, data)  # a slip must not be remembered
        if log.records[LAST].get("input", data.digest) != data.digest or _file_labels_differ(before, history):
            notes.insert(0, routine(f"{data.name} has changed since the last round."))
        more_notes, sheets = take_in(log, history, data, job.accept_changes, job.by)
        _check_names(log.history, data)
        log.commit(records={RUN: {"model": job.model, "paths": _paths(job), "used": list(data.used)}})
        yield log, Work(job, data, before, [*data.notes, *notes, *more_notes], sheets)


def _is_regression(program: str, data: Dataset, options: Options) -> bool:
    """Whether the program's y is a number. What is wrong with it is said later, once the answers are safe."""
    from ssl_prob.api.numeric import is_regression  # only a program needs JAX here

    with suppress(ValueError), collected_warnings():
        return is_regression(named_model(program), data.X, named_encoder(options.encoder or ""))
    return False


def _paths(job: Job) -> list[str]:
    """The first finds the input once both have been moved or copied, the second once the folder alone has."""
    path = job.path.parent.resolve() / job.path.name  # a link keeps its name, which gives the format
    with suppress(ValueError):  # on another drive
        return [Path(os.path.relpath(path, job.folder.resolve())).as_posix(), str(path)]
    return [str(path)]


def _layout(remembered: dict[str, Any]) -> Layout | None:
    return Layout(*(remembered[name] for name in Layout._fields)) if "id_column" in remembered else None


def _check_names(history: History, data: Dataset) -> None:
    known = established(history, data)
    check_positive(history.options.get("positive"), known, history.type.plural)
    check_costs(history, known)


def _file_labels_differ(before: History, history: History) -> bool:
    return bool(before.events) and (before.acted != history.acted)


def _without_damaged_images(data: Dataset, job: Job) -> Dataset:
    """A path that leads nowhere is refused later, as it is likely to be wrong for every row."""
    encoder = job.options.encoder
    if not encoder or encoder == NONE:
        return data
    for name in [name for name in data.images if name in data.X]:
        paths = data.X[name][data.X[name].map(is_file)]
        causes = unreadable_images(paths, job.folder / SOUND_IMAGES, own_decoder=is_function(encoder))
        if not causes:
            continue
        finding = f"The image of id {listed(causes, 5)} cannot be read ({next(iter(causes.values()))})"
        if len(causes) == len(data.rows):
            raise ValueError(f"{finding}, and there is no other. Save the images as PNG or JPEG.")
        data = replace(
            data.without(list(map(str, causes))), notes=[*data.notes, f"{finding}, so such rows are left out."]
        )
    return data
