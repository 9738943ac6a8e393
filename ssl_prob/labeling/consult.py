"""What the three verbs say about a dataset and its answers, as plain data."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

import ssl_prob as sp
from ssl_prob.errors import topic_of
from ssl_prob.labeling.dataset import Dataset
from ssl_prob.labeling.ledger import Ledger
from ssl_prob.labeling.near_copies import columns_that_hide_copies
from ssl_prob.labeling.programs import named_model
from ssl_prob.validation import baseline

if TYPE_CHECKING:  # advice that is known already is shown without importing JAX
    from ssl_prob.inference.protocol import Fitted

Progress = Callable[[str], None]
RANDOM_SHARE = 0.25  # of a batch; chosen rows are the hard ones, so only random ones can measure accuracy
_CAVEAT = "promise"  # such a note holds for nearly every fit, so it stands by the figure and is no warning


class Question(NamedTuple):
    """Everything that decides the advice."""

    model: str
    n: int
    X: pd.DataFrame
    y: list[Any]
    classes: list[Any]
    random: list[bool]  # labeled, and drawn at random
    free: list[bool]  # neither labeled nor skipped


def question_of(model: str, n: int, data: Dataset, ledger: Ledger) -> Question:
    ids, labels, skipped = data.rows.index.tolist(), ledger.labels, set(ledger.skipped)
    classes = _spelled(ledger.all_classes())
    return Question(
        model,
        n,
        data.X,
        [classes[labels[id_]] if id_ in labels else None for id_ in ids],
        list(classes.values()),
        [id_ in labels and ledger.is_random(id_) for id_ in ids],
        [id_ not in labels and id_ not in skipped for id_ in ids],
    )


def consult(question: Question, progress: Progress, notes: list[str]) -> tuple[Any, dict[str, Any]]:
    """The fit, if there can be one, and the findings. Checks that failed are added to `notes`."""
    model, n, X, y, classes, random, free = question
    program = named_model(model)
    findings: dict[str, Any] = dict.fromkeys(["model", "kind", "members", "accuracy", "value", "stopping"])
    fit, share, recommendation = None, RANDOM_SHARE, "go on"
    if len(set(y) - {None}) >= 2:
        progress(f"Fitting {model} on {len(y):,} rows (a first run is the slowest)")
        fit = sp.fit(program, X, y, classes=classes)
        if fit.classes is None:
            raise ValueError(f"{model} is a regression, but advise works with classes. Use sp.fit and sp.select.")
        progress("Checking what the unlabeled rows are worth")
        value = sp.value(fit, X, y, random_rows=random)
        notes += columns_that_hide_copies(X, pd.notna(y))
        notes += [note for note in value.notes if topic_of(note) != _CAVEAT]
        findings |= {"model": model, **_described(fit), **_valued(value)}
        recommendation = value.stopping.recommendation
        if topic_of(value.stopping.reason) == "too few random":  # nothing else stands in the way of "stop"
            share = 2 * RANDOM_SHARE
    progress("Choosing the rows to label next")
    # With one seed, every round would draw from the same places in the file.
    seed, candidates = free.count(False), _worth_asking(X, np.array(free), n)
    batch = sp.select(fit, X, y, n, seed=seed, random_share=share, candidates=candidates)
    order = _interleaved(batch.random)
    findings["recommendation"] = recommendation if any(free) else "stop"
    findings["batch"] = {
        "ids": batch.index[order].tolist(),
        "random": batch.random[order],
        "gains": batch.gains[order],
        "notes": batch.notes,
    }
    return fit, _plain(findings)


def _described(fit: "Fitted") -> dict[str, Any]:
    """Of a blend, the members with the heaviest first."""
    if len(fit.parts) == 1:
        return {"kind": fit.parts[0].fit.kind}
    parts = sorted(fit.parts, key=lambda part: -part.weight)
    members = [{"name": part.name, "weight": part.weight, "uses_unlabeled": not part.supervised} for part in parts]
    return {"kind": "blend", "members": members}


def _valued(value: Any) -> dict[str, Any]:
    measured = value.accuracy is not None  # otherwise the evidence holds only placeholders
    evidence = {name: getattr(value, name) if measured else None for name in ("gain", "interval", "supported_labels")}
    shortfalls = [note.finding for note in value.notes if topic_of(note) in baseline.TOPICS]
    return {
        "accuracy": value.accuracy._asdict() | {"baseline": value.baseline, "notes": shortfalls} if measured else None,
        "value": {
            "verdict": value.verdict,
            **evidence,
            "equivalent_labels": value.equivalent_labels,
            "notes": [note for note in value.notes if topic_of(note) == _CAVEAT],
        },
        "stopping": {name: getattr(value.stopping, name) for name in ("reason", "curve", "forecast")},
    }


def _worth_asking(X: pd.DataFrame, free: np.ndarray, n: int) -> np.ndarray:
    """Nearly empty rows come last. They look uncertain to a model, but a person has nothing to judge them by."""
    filled = (X.notna() & (X != "")).sum(axis=1).to_numpy()
    legible = free & (filled >= np.median(filled) / 2)
    return legible if legible.sum() >= n else free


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
