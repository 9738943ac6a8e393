"""One round of the labeling loop."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ssl_prob.features.pretrained import store
from ssl_prob.labeling import folder as files
from ssl_prob.labeling.answers import Advice
from ssl_prob.labeling.consult import Progress, consult
from ssl_prob.labeling.dataset import Dataset, Source, read_dataset
from ssl_prob.labeling.encoders import NONE
from ssl_prob.labeling.intake import follow_input
from ssl_prob.labeling.ledger import Ledger
from ssl_prob.labeling.memo import recall, remember
from ssl_prob.labeling.options import Options, positive_class, with_options
from ssl_prob.labeling.predict import collected, predictions_of, write_predictions
from ssl_prob.labeling.question import Question, is_labeled, question_of
from ssl_prob.labeling.report import report_html
from ssl_prob.labeling.review import reviewed, second_look
from ssl_prob.labeling.tag_cells import label_of, parsed
from ssl_prob.labeling.wording import for_command_line, is_routine
from ssl_prob.runtime.files import write_atomically
from ssl_prob.runtime.progress import reported_to
from ssl_prob.runtime.reuse import reusing
from ssl_prob.storage import archive


class Job(NamedTuple):
    """What `advise` and `label` are both told."""

    source: Source
    folder: Path
    options: Options
    model: str
    n: int  # rows to ask for
    accept_changes: bool
    by: str


class Opened(NamedTuple):
    data: Dataset
    before: Ledger  # with the encoder that the folder remembers: a new one is kept once it has worked
    ledger: Ledger  # with every answer
    notes: list[str]
    sheets: dict[Path, bytes]  # as they were read


def run_round(job: Job, progress: Progress) -> Advice:
    """Take in the answers, say how things stand, and hand out the next sheets."""
    with opened(job, progress) as work:
        question = question_of(job.model, job.n, work.data, work.ledger)
        outcome = recall(job.folder, question) or worked_out(question, work.data, job.folder, progress)[0]
        progress(f"Writing {job.folder}")
        advice = reported(job.folder, work, question, outcome, with_sheets=True)
        ledger = replace(work.ledger, loop=outcome["record"], uniform=[])
        files.hand_out(job.folder, ledger, work.data, advice["batch"]["ids"], second_look(advice), work.sheets)
    return advice


@contextmanager
def opened(job: Job, progress: Progress) -> Iterator[Opened]:
    """Hold the work folder, and take in its answers. From then on they are safe, whatever fails."""
    source, folder = job.source, job.folder
    progress(f"Reading {source.path.name}")
    planned = with_options(files.read_ledger(folder), job.options)
    data = read_dataset(source, planned.classes, job.model, planned.tags, planned.places)
    positive_class(follow_input(planned, data, source.classes).ledger)  # a misspelled one must not be remembered
    with files.locked(folder, source.path):
        stored = files.read_ledger(folder)
        before = replace(with_options(stored, job.options), encoder=stored.encoder)
        (ledger, _, notes), sheets = files.take_in(folder, before, data, source.classes, job.accept_changes, job.by)
        yield Opened(data, before, replace(ledger, encoder=planned.encoder), notes, sheets)


def reported(folder: Path, work: Opened, question: Question, outcome: dict[str, Any], with_sheets: bool) -> Advice:
    """The advice, once its report is written."""
    data, fitted = work.data, bool(outcome["predicted"])
    if not fitted and work.before.digest:  # left from a round with more labels
        for stale in (files.PREDICTIONS, files.MODEL):
            (folder / stale).unlink(missing_ok=True)
    advice, notes = _advice(outcome, question, data, work.ledger, work.before), [*data.notes, *work.notes]
    sheets = [files.SHEET, *[files.SECOND_LOOK] * bool(second_look(advice))] * with_sheets
    advice |= {
        "warnings": notes + outcome["notes"],
        "routine": [*filter(is_routine, notes), *outcome["routine"]],
        "folder": str(folder),
        "files": [*sheets, files.REPORT, files.LABELS, *[files.PREDICTIONS, files.MODEL] * fitted],
    }
    labels = {id_: name for id_, name in work.ledger.labels.items() if id_ in data.rows}
    with collected([]), store.kept_in(folder):
        write_atomically(folder / files.REPORT, report_html(advice, data, labels, outcome["predicted"]))
    return advice


def _advice(outcome: dict[str, Any], question: Question, data: Dataset, ledger: Ledger, before: Ledger) -> Advice:
    findings, earlier = dict(outcome["findings"]), before.labels
    own = [label for id_, label in ledger.labels.items() if id_ in data.rows]
    labeled, predicted = (_tally(labels, ledger.tags) for labels in (own, outcome["predicted"] or []))
    done = is_labeled(question)
    return {
        "file": data.name,
        "goal": ledger.goal,
        "encoder": None if ledger.encoder in ("", NONE) else ledger.encoder,
        "tags": ledger.tags or None,
        "positive": positive_class(ledger),
        "target_recall": ledger.recall if ledger.goal == "find" else None,
        "first_labels": {"origin": ledger.first_labels or None, "rows": len(question.first)},
        "rows": len(data.rows),
        "labeled": sum(done),
        "unlabeled": len(done) - sum(done),
        "partly_labeled": len(own) - sum(done),
        "skipped": sum(not done[row] for row in question.skipped),
        "new_answers": sum(not ledger.overrules_input(id_) for id_ in ledger.answers.keys() - before.answers.keys()),
        "corrected": sum(not ledger.together(earlier.get(id_, name), name) for id_, name in ledger.labels.items()),
        "classes": [
            {"name": name, "labeled": labeled[name], "predicted": predicted[name], **figures}
            for name, figures in findings.pop("by_class").items()
        ],
        **findings,
        **reviewed(findings["doubtful"], ledger, data),
    }


def _tally(labels: list[str], separator: str) -> Counter[str]:
    return (
        Counter(tag for label in labels for tag in parsed(label, separator).present) if separator else Counter(labels)
    )


def worked_out(
    question: Question, data: Dataset, folder: Path, progress: Progress
) -> tuple[dict[str, Any], pd.DataFrame | None]:
    """Ask the loop, and write the model and its predictions."""
    notes: list[str] = []
    predictions = predicted = None
    with collected(notes), store.kept_in(folder), reported_to(progress), reusing():
        fit, accepted, findings, record = consult(question, progress, notes)
        if fit is not None:
            progress("Predicting every row")
            added = _beside_predictions(question, accepted)
            if data.places and list(data.rows) != list(data.rows.index):  # a file keeps its id when it moves
                added["path"] = list(data.rows)
            predictions = predictions_of(fit, data.X, data.rows.index.rename(data.id_column), added, question.tags)
            archive.write(fit, folder / files.MODEL, id_column=None if data.numbered else data.id_column)
            write_predictions(predictions, folder / files.PREDICTIONS)
            predicted = predictions.iloc[:, 1].astype(str).tolist()
    worded = [for_command_line(note, data.rows.index) for note in notes]
    routine = list(filter(is_routine, worded))
    outcome = {"findings": findings, "notes": worded, "routine": routine, "predicted": predicted, "record": record}
    remember(folder, question._replace(record=record, adopted=[]), outcome)  # as the next run will ask it
    return outcome, predictions


def _beside_predictions(question: Question, accepted: np.ndarray) -> dict[str, Any]:
    def spelled(label: Any) -> str:
        return label_of(label, question.classes, question.tags) if question.tags else str(label)

    verdicts = np.where(accepted, "yes", "no" if accepted.any() else "cannot vouch yet")
    return {
        "your_label": ["" if label is None else spelled(label) for label in question.y],
        "safe_to_accept": np.where(is_labeled(question), "", verdicts),
    }
