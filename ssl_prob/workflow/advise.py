"""One round of the labeling loop."""

import math
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import ssl_prob as sp
from ssl_prob.data.files import write_atomically
from ssl_prob.workflow import folder as files
from ssl_prob.workflow.dataset import Dataset, Source, read_dataset
from ssl_prob.workflow.ledger import Ledger
from ssl_prob.workflow.predict import collected, predictions_of, write_predictions
from ssl_prob.workflow.programs import named_model
from ssl_prob.workflow.report import report_html
from ssl_prob.workflow.wording import Advice, for_command_line

Progress = Callable[[str], None]
RANDOM_SHARE = 0.25  # of a batch; chosen rows are the hard ones, so only random ones can measure accuracy


def run_round(source: Source, folder: Path, model: str, n: int, accept_changes: bool, progress: Progress) -> Advice:
    """Take in the answers, give the three answers, and hand out the next sheet."""
    progress(f"Reading {source.path.name}")
    data = read_dataset(source, files.read_ledger(folder).classes)
    with files.locked(folder, source.path):
        before = files.read_ledger(folder)
        (ledger, _, notes), sheets = files.take_in(folder, before, data, source.classes, accept_changes)
        # From here on the answers are safe, whatever fails.
        labels = {id_: name for id_, name in ledger.labels.items() if id_ in data.rows}
        remarks: list[str] = []
        with collected(remarks):
            fit, findings = _consult(model, data, ledger, n, progress, remarks)
            predictions = None if fit is None else predictions_of(fit, data.X, data.rows.index.rename(data.id_column))
        progress(f"Writing {folder}")
        predicted = None if predictions is None else predictions.iloc[:, 1].astype(str).tolist()
        n_labeled, n_predicted = Counter(labels.values()), Counter(predicted or [])
        written = [files.SHEET, files.REPORT, files.LABELS] + [files.PREDICTIONS, files.MODEL] * (fit is not None)
        advice = {
            "file": data.name,
            "rows": len(data.rows),
            "labeled": len(labels),
            "unlabeled": len(data.rows) - len(labels),
            "new_answers": len(ledger.answers.keys() - before.answers.keys()),
            "classes": [
                {"name": c, "labeled": n_labeled[c], "predicted": n_predicted[c]} for c in ledger.all_classes()
            ],
            **_plain(findings),
            "warnings": [*data.notes, *notes, *(for_command_line(remark, data.rows) for remark in remarks)],
            "folder": str(folder),
            "files": written,
        }
        with collected([]):
            report = report_html(advice, data, labels, predicted)
        if predictions is None:
            for stale in (files.PREDICTIONS, files.MODEL) * bool(before.digest):
                (folder / stale).unlink(missing_ok=True)
        else:
            from ssl_prob.saving import save

            save(fit, folder / files.MODEL, id_column=None if data.numbered else data.id_column)
            write_predictions(predictions, folder / files.PREDICTIONS)
        write_atomically(folder / files.REPORT, report)
        files.hand_out(folder, ledger, data, advice["batch"]["ids"], advice["batch"]["random"], sheets)
    return advice


def _consult(
    model: str, data: Dataset, ledger: Ledger, n: int, progress: Progress, notes: list[str]
) -> tuple[Any, dict[str, Any]]:
    """The fit, if there can be one, and what the verbs say. Their remarks are added to `notes`."""
    ids, labels, program = data.rows.index, ledger.labels, named_model(model)
    classes = _spelled(ledger.all_classes())
    X, y = data.X, [classes.get(labels.get(id_, "")) for id_ in ids]
    labeled = np.array([label is not None for label in y])
    random, free = labeled & [ledger.is_random(id_) for id_ in ids], ~labeled & ~ids.isin(ledger.skipped)
    findings: dict[str, Any] = dict.fromkeys(["model", "members", "accuracy", "value", "stopping"])
    fit, share, recommendation = None, RANDOM_SHARE, "go on"
    if len(set(y) - {None}) >= 2:
        progress(f"Fitting {model} on {len(ids):,} rows")
        fit = sp.fit(program, X, y, classes=list(classes.values()))
        if fit.classes is None:
            raise ValueError(f"{model} is a regression, but advise works with classes. Use sp.fit and sp.select.")
        progress("Checking what the unlabeled rows are worth")
        value = sp.value(fit, X, y, random_rows=random)
        notes += value.notes
        findings |= {"model": model, "members": _members(fit), **_valued(value)}
        share, recommendation = _random_share(int(random.sum()), n), value.stopping.recommendation
    progress("Choosing the rows to label next")
    # With one seed, every round would draw from the same places in the file.
    batch = sp.select(fit, X, y, n, seed=int(np.sum(~free)), random_share=share, candidates=free)
    order = _interleaved(batch.random)
    return fit, findings | {
        "recommendation": recommendation if free.any() else "stop",
        "skipped": np.sum(~labeled & ~free),
        "batch": {
            "ids": ids[batch.indices[order]].tolist(),
            "random": batch.random[order],
            "gains": batch.gains[order],
            "notes": batch.notes,
        },
    }


def _members(fit: Any) -> list[dict[str, Any]] | None:
    """What "auto" chose, the heaviest first."""
    if not hasattr(fit, "members"):
        return None
    return [
        {"name": fit.names[i], "weight": fit.weights[i], "uses_unlabeled": not fit.supervised[i]}
        for i in np.argsort(-fit.weights, kind="stable")
    ]


def _valued(value: Any) -> dict[str, Any]:
    measured = value.accuracy is not None  # otherwise the evidence holds only placeholders
    evidence = {name: getattr(value, name) if measured else None for name in ("gain", "interval", "supported_labels")}
    return {
        "accuracy": value.accuracy._asdict() if measured else None,
        "value": {"verdict": value.verdict, **evidence, "equivalent_labels": value.equivalent_labels},
        "stopping": {name: getattr(value.stopping, name) for name in ("reason", "curve", "forecast")},
    }


def _random_share(n_random: int, n: int) -> float:
    """More is drawn at random while too few such labels stand in the way of "stop"."""
    from ssl_prob.evidence.stopping import LEAST_ROWS

    return float(np.clip((LEAST_ROWS - n_random) / max(n, 1), RANDOM_SHARE, 2 * RANDOM_SHARE))


def _interleaved(random: np.ndarray) -> np.ndarray:
    """An order that spreads the random rows among the chosen, so that a half-filled sheet holds both kinds."""
    place = np.zeros(len(random))
    for kind in (random, ~random):
        place[kind] = (np.arange(kind.sum()) + 0.5) / max(kind.sum(), 1)
    return np.argsort(place, kind="stable")


def _spelled(names: list[str]) -> dict[str, Any]:
    """Whole numbers become integers, so that the saved model predicts them as a script would have read them."""
    whole = all(name.isascii() and name.removeprefix("-").isdigit() and len(name) < 19 for name in names)
    return {name: int(name) if whole and all(str(int(n)) == n for n in names) else name for name in names}


def _plain(value: Any) -> Any:
    """What JSON can hold; a number that is not finite becomes null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
