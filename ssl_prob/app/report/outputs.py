"""The advice, the predictions and the report: the last fit's outcome, with the labels as they are now."""

import zlib
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ssl_prob.app.dataset.reading import Dataset
from ssl_prob.app.encoders import NONE
from ssl_prob.app.opening import Work
from ssl_prob.app.predict import WARNING, predictions_csv
from ssl_prob.app.report.html import report_html
from ssl_prob.app.report.second_look import reviewed
from ssl_prob.app.report.terminal import is_routine
from ssl_prob.app.report.wording import Advice
from ssl_prob.app.workspace.folder import LABELS, REPORT
from ssl_prob.app.workspace.following import answered_rows, due_twice
from ssl_prob.labels.types import CLASS, contradicts
from ssl_prob.loop.history import History
from ssl_prob.loop.pool import Pool

YOURS, SAFE = "your_label", "safe_to_accept"
UNLIKE = "unlike_labeled"


class Outcome(NamedTuple):
    """Of one fit."""

    findings: dict[str, Any]
    map: list[Any]  # the positions of some rows, and their places in the report's picture
    predictions: pd.DataFrame | None  # of every row, withheld or not


def advice_of(
    work: Work, history: History, outcome: Outcome, sheets: Sequence[str] = (), notes: Sequence[str] = ()
) -> Advice:
    """`sheets` are the names of those that were handed out."""
    data, options = work.data, history.options
    findings = dict(outcome.findings)
    outdated = findings.pop("answers") != answers_digest(history)
    present = [id_ for id_ in history.labels if id_ in data.index.position]
    n_labeled = sum(map(history.is_labeled, present))
    labeled = Counter(name for id_ in present for name in history.names(id_))
    predicted: Counter[str] = Counter()
    if outcome.predictions is not None and history.classes:
        for cell, n in outcome.predictions.iloc[:, 1].value_counts().items():
            predicted.update(dict.fromkeys(history.type.named_in(str(cell)), n))
    earlier = work.before.labels
    new = set(answered_rows(history)).difference(answered_rows(work.before)).intersection(history.labels)
    encoder = work.job.options.encoder
    return {
        "file": data.name,
        "goal": options["goal"],
        "encoder": None if encoder in ("", NONE) else encoder,
        "label": data.label_column,
        "tags": history.type.separator or None,
        "numeric": history.type.numeric,
        "unit": history.type.numeric and data.style.unit or None,
        "guesses": list(data.guesses),
        "twice": {"share": options["twice"], "due": len(due_twice(history, data))} if options.get("twice") else None,
        "positive": options.get("positive"),
        "target_recall": options["recall"] if options["goal"] == "find" else None,
        "first_labels": {"origin": options.get("first_labels"), "rows": len(data.labels.keys() & history.start.rows)},
        "rows": len(data.rows),
        "labeled": n_labeled,
        "unlabeled": len(data.rows) - n_labeled,
        "partly_labeled": len(present) - n_labeled,
        "skipped": sum(id_ in data.rows and not history.is_labeled(id_) for id_ in history.skips),
        "new_answers": sum(id_ not in earlier or not history.is_settled(id_) for id_ in new),
        "corrected": sum(contradicts(earlier[id_], history.labels[id_]) for id_ in present if id_ in earlier),
        "classes": [
            {"name": name, "labeled": labeled[name], "predicted": predicted[name], **figures}
            for name, figures in findings.pop("by_class").items()
        ],
        **findings,
        "outdated": outdated,
        **reviewed(findings["doubtful"], history, data),
        "warnings": [*work.notes, *findings["warnings"], *notes],
        "routine": [*filter(is_routine, work.notes), *findings["routine"]],
        "folder": str(work.job.folder),
        "files": [*sheets, REPORT, LABELS, *findings["files"]],
    }


def answers_digest(history: History) -> int:
    """It changes with every answer, skip and undo, and with whatever is said of the classes."""
    parts = [
        history.type.numeric,
        history.classes,
        history.descriptions,
        list(history.acted.values()),
        len(history.labels),
    ]
    return zlib.crc32(repr(parts).encode())


def shown_predictions(
    history: History, data: Dataset, outcome: Outcome, final: bool = False, unseen: np.ndarray | None = None
) -> pd.DataFrame | None:
    """By id, with the user's own labels. A drawn row that awaits its answer has no prediction.

    The `final` table, that of an export, has theirs too once the goal is met, as nobody need answer them then.
    A mask of `unseen` rows takes the place of the drawn ones.
    """
    if outcome.predictions is None:
        return None
    table = outcome.predictions.set_axis(data.rows.index)
    pool = Pool(history, data.index, history.needed)
    yours = np.full(len(table), "", object)
    rows = np.flatnonzero(data.index.mask(history.labels))
    ids = data.index.named(rows)
    yours[rows] = [history.labels[id_][CLASS] if history.type.numeric else history.spelled(id_) for id_ in ids]
    own = table.iloc[:, 1:]  # the column of ids may have any name
    added = {YOURS: np.where(pool.unlabeled, yours, yours[pool.source])}
    if SAFE in own:
        added[SAFE] = np.where(pool.unlabeled, np.where(pool.withheld & (own[SAFE] == "yes"), "no", own[SAFE]), "")
    if UNLIKE in own:
        added[UNLIKE] = np.where(pool.unlabeled, own[UNLIKE], "")
    if data.places and list(data.rows) != list(data.rows.index):  # a file keeps its id when it moves
        added["path"] = data.rows.to_numpy()
    if WARNING in own:
        added[WARNING] = own[WARNING].to_numpy()
    hidden = pd.Series(
        (pool.withheld if unseen is None else unseen) & (not (final and outcome.findings["goal_met"])), table.index
    )
    predicted = own.drop(columns=[SAFE, UNLIKE, WARNING], errors="ignore").astype({"prediction": object})
    return pd.concat([table.iloc[:, :1], predicted.mask(hidden, axis=0), pd.DataFrame(added, table.index)], axis=1)


def predictions_bytes(history: History, data: Dataset, outcome: Outcome) -> bytes | None:
    table = shown_predictions(history, data, outcome)
    return None if table is None else predictions_csv(table)


def report_bytes(advice: Advice, history: History, data: Dataset, outcome: Outcome) -> bytes:
    predicted = None
    if outcome.predictions is not None:
        withheld = Pool(history, data.index, history.needed).withheld
        predicted = np.where(withheld, "", outcome.predictions.iloc[:, 1].to_numpy(object))
    return report_html(advice, data, history, predicted, outcome.map)
