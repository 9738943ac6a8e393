"""What the loop says about a dataset and its answers, as plain data."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

import ssl_prob as sp
from ssl_prob.errors import topic_of
from ssl_prob.features.cells import Names
from ssl_prob.features.pretrained.model import Pretrained
from ssl_prob.labeling.encoders import named_encoder, readable, suggestion
from ssl_prob.labeling.near_copies import columns_that_hide_copies
from ssl_prob.labeling.predict import collected
from ssl_prob.labeling.programs import named_model
from ssl_prob.labeling.question import Question
from ssl_prob.labeling.tag_cells import label_of
from ssl_prob.validation import baseline

if TYPE_CHECKING:  # advice that is known already is shown without importing JAX
    from ssl_prob.api.value import Value
    from ssl_prob.labeling.loop import Loop
    from ssl_prob.labeling.status import Status

Progress = Callable[[str], None]
PRECISION = 0.95  # of the predictions that are marked as safe to accept
_CAVEAT = "promise"  # such a note holds for nearly every fit, so it stands by the figure and is no warning
_WORDED = _CAVEAT, "assumed random", "no draws", "too few random"  # the answers say these in their own words


class Consulted(NamedTuple):
    fit: Any  # None until two classes have labels
    accepted: np.ndarray  # a mask over X
    findings: dict[str, Any]
    record: dict[str, Any]  # of the loop, with the new batch


def consult(question: Question, progress: Progress, notes: list[str]) -> Consulted:
    """Checks that failed are added to `notes`."""
    if question.encoder:
        progress(f"Opening the encoder {question.encoder}")
    encoder = named_encoder(question.encoder)
    X = readable(question.X, list(question.images), encoder, notes)
    notes += () if question.encoder else suggestion(X)
    loop = resumed(question._replace(X=X), encoder)
    findings: dict[str, Any] = dict.fromkeys(["model", "kind", "members"])
    if _can_fit(question):
        progress(f"Fitting {question.model} on {len(X):,} rows (a first run is the slowest)")
        findings |= {"model": question.model, **_described(loop.fit)}
        notes += columns_that_hide_copies(X, np.array([label is not None for label in question.y]))
    progress("Working out how things stand")
    status, value = loop.status(), loop.value() if question.goal == "classify" and not question.tags else None
    notes += [note for note in (*(value.notes if value else ()), *status.notes) if topic_of(note) not in _WORDED]
    accepted, refusal = _accepted(loop, status, question)
    findings |= _measured(status, value, question) | {
        "accept": {"precision": PRECISION, "rows": accepted.sum(), "reason": refusal},
        "doubtful": _doubtful(status, question),
    }
    progress("Choosing the rows to label next")
    rows, batch = loop.ask(question.n, candidates=_legible(X)), loop.batch
    findings["batch"] = {
        "ids": X.index[rows].tolist(),
        "random": batch.uniform if batch else [],
        "drawn": batch.drawn if batch else [],
        "gains": np.nan_to_num(batch.gains) if batch else [],
        "notes": batch.notes if batch else [],
    }
    return Consulted(loop.fit, accepted, _plain(findings), loop.to_record())


def resumed(question: Question, encoder: Pretrained | None = None) -> "Loop":
    """The folder's loop, on the rows and labels as they are now."""
    X, record, classes = question.X, question.record | {"encoder": None}, question.classes
    # A count or a search loses little by doing without labels of unknown origin, and would be far off if it were wrong.
    assumed = not question.first_labels and question.goal == "classify"
    data: dict[str, Any] = {"ids": X.index.tolist(), "model": named_model(question.model), "encoder": encoder}
    aim = {"goal": question.goal, "positive": question.positive, "recall": question.recall, "assumed": assumed}
    options: dict[str, Any] = data | aim | {"classes": classes, "random_rows": []}
    if assumed or question.first_labels == "random":
        options["random_rows"] = question.first
    first = (
        [{} if label is None else _by_tag(label, classes) for label in question.given]
        if question.tags
        else question.given
    )
    if X.index.isin(record.get("ids", [])).any():
        rename = _respelled(sp.Loop.from_record(X, record, **data).classes, classes, bool(question.tags))
        loop = sp.Loop.from_record(X, record, first=first, rename=rename, **options)
    else:
        loop = sp.Loop(X, first, **options)
        if question.adopted:
            loop.adopt(*zip(*question.adopted, strict=True))
    if news := _news_of_tags(loop.y, question) if question.tags else _news(loop.y, question):
        loop.tell(list(news), list(news.values()))
    loop.skip(question.skipped)
    return loop


def _news(known: np.ndarray, question: Question) -> dict[int, Any]:
    return {row: new for row, (old, new) in enumerate(zip(known, question.y, strict=True)) if old != new}


def _news_of_tags(known: np.ndarray, question: Question) -> dict[int, Any]:
    if not question.classes:  # the answers so far are all "none"
        return {row: [] for row, label in enumerate(question.y) if label is not None}
    now = np.array([label or [None] * len(question.classes) for label in question.y], float)
    changed = ((known != now) & ~(np.isnan(known) & np.isnan(now))).any(1)
    return {row: _by_tag(question.y[row], question.classes) for row in np.flatnonzero(changed).tolist()}


def _by_tag(label: list[Any] | None, tags: list[Any]) -> Any:
    return dict(zip(tags, label, strict=True)) if label else label


def _can_fit(question: Question) -> bool:
    labels = [label for label in question.y if label is not None]
    columns = zip(*labels, strict=True) if question.tags else [labels]
    return any(len(set(column) - {None}) >= 2 for column in columns)


def _respelled(before: list[Any], now: list[Any], tags: bool) -> dict[Any, Any]:
    """A class that has gone joins the first. Its rows are told again, and any prediction leaves a draw unbiased."""
    spelled = {str(name): name for name in now}
    if tags:  # one that has gone is dropped
        kept = {spelled[new]: old for old in before if (new := Names(spelled).find(str(old)))}
        return {old: new for new, old in kept.items()}
    return {name: spelled.get(Names(spelled).find(str(name)) or "", now[0]) for name in before} if now else {}


def _described(fit: Any) -> dict[str, Any]:
    """Of a blend, the members with the heaviest first. Over tags, each has its mean weight."""
    fits = getattr(fit, "fits", [fit])
    if len(fits[0].parts) == 1:
        return {"kind": fit.parts[0].fit.kind}
    members = {
        part.name: {"name": part.name, "weight": 0.0, "uses_unlabeled": not part.supervised} for part in fit.parts
    }
    for part in fit.parts:
        members[part.name]["weight"] += part.weight / len(fits)
    return {"kind": "blend", "members": sorted(members.values(), key=lambda member: -member["weight"])}


def _measured(status: "Status", value: "Value | None", question: Question) -> dict[str, Any]:
    accuracy, search = status.accuracy and status.accuracy._asdict(), None
    if accuracy:
        shortfalls = [note for note in (value.notes if value else ()) if topic_of(note) in baseline.TOPICS]
        accuracy |= {"baseline": value and value.baseline, "notes": [_findings([note]) for note in shortfalls]}
    if status.remaining and status.found_share:
        search = {"found": status.found, "remaining": _range(*status.remaining), "recall": _range(*status.found_share)}
    stopping = {"curve": value.stopping.curve if value else [], "forecast": value.stopping.forecast if value else []}
    return {
        "drawn": status.n_drawn,
        "assumes_random": status.assumed,
        "accuracy": accuracy,
        "by_class": {str(name): _of_class(status, name) for name in question.classes},
        "rare": None if status.rare is None else str(status.rare),
        "search": search,
        "value": value and _valued(value),
        "stopping": {"reason": status.reason, **stopping}
        if value or question.goal != "classify" or question.tags
        else None,
        "recommendation": "stop" if status.stop else "go on",
    }


def _of_class(status: "Status", name: Any) -> dict[str, Any]:
    shares = {"precision": status.precision, "recall": status.recall}
    count = _range(*status.counts.loc[name]) | {"worth": status.worth.loc[name] if status.n_drawn else None}
    return {"count": count} | {key: None if by is None else _range(*by.loc[name]) for key, by in shares.items()}


def _valued(value: "Value") -> dict[str, Any]:
    measured = value.accuracy is not None  # otherwise the evidence holds only placeholders
    return {
        "verdict": value.verdict,
        **{name: getattr(value, name) if measured else None for name in ("gain", "interval", "supported_labels")},
        "equivalent_labels": value.equivalent_labels,
        "notes": [note for note in value.notes if topic_of(note) == _CAVEAT],
    }


def _accepted(loop: "Loop", status: "Status", question: Question) -> tuple[np.ndarray, str | None]:
    """A mask, and the reason if it is empty."""
    if question.goal == "find" and not status.stop:
        return np.zeros(len(question.X), bool), "The rows that are still to be found may be among any of them."
    refusals: list[str] = []
    with collected(refusals):
        accepted = loop.accept(PRECISION)
    return accepted, _findings(refusals)


def _doubtful(status: "Status", question: Question) -> list[dict[str, Any]]:
    def line(row: int, doubt: dict[str, Any]) -> dict[str, Any]:
        if not question.tags:
            return {"label": str(doubt["label"]), "suggested": str(doubt["suggested"])}
        tags, own = question.classes, question.y[row]
        suggested = label_of([tag in doubt["suggested"] for tag in tags], tags, question.tags)
        return {"label": label_of(own, tags, question.tags), "suggested": suggested, "tag": str(doubt["tag"])}

    return [
        {"id": question.X.index[row], **line(row, doubt), "probability": doubt["probability"]}
        for row, doubt in status.doubts.query("review").to_dict("index").items()
    ]


def _legible(X: pd.DataFrame) -> np.ndarray:
    """Nearly empty rows look uncertain to a model, but a person has nothing to judge them by."""
    filled = (X.notna() & (X != "")).sum(axis=1).to_numpy()
    return filled >= np.median(filled) / 2


def _findings(notes: list[str]) -> str | None:
    """Without their remedies, which are for Python."""
    return " ".join(getattr(note, "finding", note) for note in notes) or None


def _range(estimate: float, low: float, high: float) -> dict[str, Any]:
    return {"estimate": estimate, "interval": [low, high]}


def _plain(value: Any) -> Any:
    """What JSON can hold; a number that is not finite becomes null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
