"""One round of the labeling loop."""

from collections import Counter
from pathlib import Path
from typing import Any

from ssl_prob.labeling import folder as files
from ssl_prob.labeling.consult import Progress, Question, consult, question_of
from ssl_prob.labeling.dataset import Dataset, Source, read_dataset
from ssl_prob.labeling.memo import recall, remember
from ssl_prob.labeling.predict import collected, predictions_of, write_predictions
from ssl_prob.labeling.report import report_html
from ssl_prob.labeling.wording import Advice, for_command_line
from ssl_prob.runtime.files import write_atomically
from ssl_prob.storage import archive


def run_round(source: Source, folder: Path, model: str, n: int, accept_changes: bool, progress: Progress) -> Advice:
    """Take in the answers, give the three answers, and hand out the next sheet."""
    progress(f"Reading {source.path.name}")
    data = read_dataset(source, files.read_ledger(folder).classes, model)
    with files.locked(folder, source.path):
        before = files.read_ledger(folder)
        (ledger, _, notes), sheets = files.take_in(folder, before, data, source.classes, accept_changes)
        # From here on the answers are safe, whatever fails.
        question = question_of(model, n, data, ledger)
        outcome = recall(folder, question) or _worked_out(question, data, folder, progress)
        findings, predicted = outcome["findings"], outcome["predicted"]
        if predicted is None and before.digest:  # left from a round with more labels
            for stale in (files.PREDICTIONS, files.MODEL):
                (folder / stale).unlink(missing_ok=True)
        labels = {id_: name for id_, name in ledger.labels.items() if id_ in data.rows}
        n_labeled, n_predicted = Counter(labels.values()), Counter(predicted or [])
        advice = {
            "file": data.name,
            "rows": len(data.rows),
            "labeled": len(labels),
            "unlabeled": len(data.rows) - len(labels),
            "skipped": question.free.count(False) - len(labels),
            "new_answers": len(ledger.answers.keys() - before.answers.keys()),
            "classes": [
                {"name": c, "labeled": n_labeled[c], "predicted": n_predicted[c]} for c in ledger.all_classes()
            ],
            **findings,
            "warnings": [*data.notes, *notes, *outcome["notes"]],
            "folder": str(folder),
            "files": [files.SHEET, files.REPORT, files.LABELS] + [files.PREDICTIONS, files.MODEL] * bool(predicted),
        }
        progress(f"Writing {folder}")
        with collected([]):
            write_atomically(folder / files.REPORT, report_html(advice, data, labels, predicted))
        files.hand_out(folder, ledger, data, advice["batch"]["ids"], advice["batch"]["random"], sheets)
    return advice


def _worked_out(question: Question, data: Dataset, folder: Path, progress: Progress) -> dict[str, Any]:
    """Ask the verbs, and write the model and its predictions."""
    notes: list[str] = []
    predicted = None
    with collected(notes):
        fit, findings = consult(question, progress, notes)
        if fit is not None:
            progress("Predicting every row")
            predictions = predictions_of(fit, data.X, data.rows.index.rename(data.id_column))
            archive.write(fit, folder / files.MODEL, id_column=None if data.numbered else data.id_column)
            write_predictions(predictions, folder / files.PREDICTIONS)
            predicted = predictions.iloc[:, 1].astype(str).tolist()
    notes = [for_command_line(note, data.rows.index) for note in notes]
    outcome = {"findings": findings, "notes": notes, "predicted": predicted}
    remember(folder, question, outcome)
    return outcome
