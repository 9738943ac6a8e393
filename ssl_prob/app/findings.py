"""What the loop says about a dataset and its answers, as plain data. This is where a round needs JAX."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ssl_prob.api.value import Value
from ssl_prob.app.dataset.columns import on_hidden_copies, without_leaks
from ssl_prob.app.encoders import NONE, named_encoder, readable, suggestion
from ssl_prob.app.opening import Work
from ssl_prob.app.options import Progress
from ssl_prob.app.predict import predictions_of
from ssl_prob.app.programs import named_model
from ssl_prob.app.report.charts import pool_map
from ssl_prob.app.report.outputs import SAFE, UNLIKE, Outcome, answers_digest
from ssl_prob.app.report.terminal import for_command_line, is_routine
from ssl_prob.app.sheets.tables import spelled_labels
from ssl_prob.app.workspace.folder import MODEL, PREDICTIONS
from ssl_prob.errors import collected_warnings, topic_of
from ssl_prob.estimation import baseline
from ssl_prob.estimation.draws import Range
from ssl_prob.estimation.totals import difference
from ssl_prob.features.groups import BLANK
from ssl_prob.features.matrix import WORDLESS
from ssl_prob.features.pretrained import store
from ssl_prob.inference.disclosure import require_no_lone_class
from ssl_prob.labels.types import CLASS
from ssl_prob.loop import figures
from ssl_prob.loop.asking import Batch, Proposal, ask, proposal
from ssl_prob.loop.goals.widths import drawn_by_group
from ssl_prob.loop.history import History
from ssl_prob.loop.learned import Data
from ssl_prob.loop.pool import Pool
from ssl_prob.loop.questions import QuestionState
from ssl_prob.loop.state import State, state_of
from ssl_prob.loop.statuses import value_of
from ssl_prob.loop.statuses.classes import Status
from ssl_prob.runtime.progress import reported_to
from ssl_prob.storage import archive

PRECISION = 0.95  # of the predictions that are marked as safe to accept
_CAVEAT = "promise"  # such a note holds for nearly every fit, so it stands by the figure and is no warning
# The answers and the predictions say these in their own words.
_WORDED = _CAVEAT, WORDLESS, "assumed random", "no draws", "too few random", "disagreements"


class Round(NamedTuple):
    outcome: Outcome
    model: bytes | None  # the saved fit
    history: History  # with the new batch
    proposal: Proposal | None  # that batch, for a history that has gone on meanwhile


class Adviser:
    """Works out round after round of one job. What no answer changes is kept."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._state: State | None = None

    def __call__(self, progress: Progress, history: History, n: int, on_page: bool = False) -> Round:
        """On the page, the last batch may be being answered, so it is never made again."""
        job, data = self._work.job, self._work.data
        notes: list[str] = []
        with collected_warnings() as warnings, store.kept_in(job.folder), reported_to(progress):
            state = self._state = self._state_of(history, progress, notes)
            if state.can_fit:
                progress(f"Fitting {job.model} on {len(data.rows):,} rows (a first run is the slowest)")
                notes += on_hidden_copies(state.data.X, data.index.mask(history.labels))
            described = _described(state, job.model)
            progress("Working out how things stand")
            status, value = _standing(state, notes)
            progress("Choosing the rows to label next")
            after, batch, proposed = _next_batch(state, n, on_page)
            withheld = Pool(after, data.index, after.needed).withheld
            accepted, refusal = _accepted(state, status)
            findings = described | _measured(state, status, value)
            findings["accept"] = {"precision": PRECISION, "rows": np.sum(accepted & ~withheld), "reason": refusal}
            findings["batch"] = _listed(batch, data.rows.index)
            predictions = model = None
            if state.can_fit:
                progress("Predicting every row")
                predictions = predictions_of(
                    state.fit, state.data.shared, data.rows.index.rename(data.id_column), history.type, notes
                )
                if state.new_rows:
                    predictions[UNLIKE] = np.where(state.unlike, "yes", "")
                predictions[SAFE] = np.where(accepted, "yes", "no" if accepted.any() else "cannot vouch yet")
                model = _saved(state.fit, None if data.layout.numbering else data.id_column, notes)
            with collected_warnings():
                places = pool_map(data, state.data.encoder, np.flatnonzero(data.index.mask(history.labels)), batch.rows)
        notes += [warning for warning in dict.fromkeys(warnings) if topic_of(warning) not in _WORDED]
        worded = [for_command_line(note, data.rows.index) for note in dict.fromkeys(notes)]
        findings["files"] = [name for name, made in ((PREDICTIONS, predictions), (MODEL, model)) if made is not None]
        findings |= {"warnings": worded, "routine": list(filter(is_routine, worded))}
        return Round(Outcome(_plain(findings), _plain(places), predictions), model, after, proposed)

    def _state_of(self, history: History, progress: Progress, notes: list[str]) -> State:
        job, data = self._work.job, self._work.data
        name = job.options.encoder or ""
        old = self._state
        if name not in ("", NONE) and not old:
            progress(f"Opening the encoder {name}")
        encoder = old.data.encoder if old else named_encoder(name)
        X = readable(data.X, [column for column in data.images if column in data.X], encoder, notes)
        labels = {id_: cell for id_, cell in spelled_labels(history, data).items() if id_ in data.index.position}
        X = without_leaks(X, pd.Series(labels, dtype=object), data.used, notes)
        if not name:
            notes += suggestion(X)
        spelling = _whole_numbers(history.classes)
        if old and old.data.spelling == spelling and old.data.X.columns.equals(X.columns):
            return state_of(history, old.data, old)
        model = named_model(job.model)
        return state_of(history, Data(X, data.index, model, history.options["seed"], encoder, spelling, data.groups))


def _saved(fit: Any, id_column: str | None, notes: list[str]) -> bytes | None:
    try:
        require_no_lone_class(fit.parts)
    except ValueError as error:
        notes.append(f"The model is not saved. {error}")
        return None
    return archive.as_bytes(fit, id_column)


def _whole_numbers(names: tuple[str, ...]) -> dict[str, int]:
    """If all classes are such, so that the saved model predicts them as a script would have read them."""
    whole = all(name.isascii() and name.removeprefix("-").isdigit() and len(name) < 19 for name in names)
    return {name: int(name) for name in names} if whole and all(str(int(name)) == name for name in names) else {}


def _standing(state: State, notes: list[str]) -> tuple[Status, Value | None]:
    """First labels of unknown origin are not taken for random if they plainly are not."""
    value = value_of(state) if state.goal == "classify" and CLASS in state.questions else None
    if value and state.proven is not state and any(topic_of(note) == "picked labels" for note in value.notes):
        notes += [note for note in value.notes if topic_of(note) not in _WORDED]
        return _standing(state.proven, notes)
    status = Status(state)
    notes += [note for note in (*(value.notes if value else ()), *status.notes) if topic_of(note) not in _WORDED]
    return status, value


def _next_batch(state: State, n: int, on_page: bool) -> tuple[History, Batch, Proposal | None]:
    X = state.data.X
    filled = (X.notna() & (X != "")).sum(axis=1).to_numpy()
    legible = filled >= np.median(filled) / 2  # a nearly empty row puzzles a model, but a person cannot judge it
    if not on_page:
        events, batch = ask(state, n, "auto", legible)
        return state.history.after(events), batch, None
    proposed = proposal(state, n, "auto", legible)
    if not len(proposed.batch.rows):
        return state.history, proposed.batch, None
    return state.history.after([state.history.asking(proposed.asked, proposed.closed)]), proposed.batch, proposed


def _listed(batch: Batch, ids: pd.Index) -> dict[str, Any]:
    gains = np.nan_to_num(batch.gains)
    return {
        "ids": ids[batch.rows].tolist(),
        "random": batch.uniform,
        "drawn": batch.drawn,
        "gains": gains,
        "notes": batch.notes,
    }


def _described(state: State, model: str) -> dict[str, Any]:
    """Of a blend, the members with the heaviest first. Over tags, each has its mean weight."""
    if not state.can_fit:
        return dict.fromkeys(["model", "kind", "members"])
    parts = state.fit.parts
    if len(parts) == len(state.questions):
        return {"model": model, "kind": parts[0].fit.kind, "members": None}
    members = {part.name: {"name": part.name, "weight": 0.0, "uses_unlabeled": not part.supervised} for part in parts}
    for part in parts:
        members[part.name]["weight"] += part.weight / len(state.questions)
    return {"model": model, "kind": "blend", "members": sorted(members.values(), key=lambda member: -member["weight"])}


def _measured(state: State, status: Status, value: Value | None) -> dict[str, Any]:
    unequal = state.main is not None and state.main.costs is not None
    accuracy = status.accuracy and status.accuracy._asdict()
    if accuracy:
        shortfalls = [note for note in (value.notes if value else ()) if topic_of(note) in baseline.TOPICS]
        guessing = value.baseline if value and not unequal else None  # unequal costs give up accuracy on purpose
        accuracy |= {"baseline": guessing, "notes": [_findings([note]) for note in shortfalls]}
    search = None
    if status.remaining and status.found_share:
        search = {"found": status.found, "remaining": _range(*status.remaining), "recall": _range(*status.found_share)}
    stopping = {"curve": value.stopping.curve if value else [], "forecast": value.stopping.forecast if value else []}
    new = status.new_rows
    has_reason = value or state.goal != "classify" or CLASS not in state.questions
    return {
        "answers": answers_digest(state.history),
        "figures_from": status.n_labeled,
        "drawn": status.n_drawn,
        "assumes_random": status.assumed,
        "accuracy": accuracy,
        "by_class": {name: _of_class(status, name) for name in state.history.classes},
        "groups": _by_group(state),
        "rare": status.rare,
        "search": search,
        "new_rows": new and {"rows": len(new.rows), "differ": new.differ, "unlike": len(new.unlike)},
        "error_costs": state.history.options["error_costs"] if unequal else None,
        "value": value and _valued(value),
        "stopping": {"reason": status.reason, **stopping} if has_reason else None,
        "recommendation": "stop" if status.stop else "go on",
        "goal_met": status.met,
        "more_labels": status.more_labels,
        "doubtful": _doubtful(state, status),
    }


def _of_class(status: Status, name: str) -> dict[str, Any]:
    shares = {"precision": status.precision, "recall": status.recall}
    count = _range(*status.counts.loc[name]) | {"worth": status.worth.loc[name] if status.n_drawn else None}
    return {"count": count} | {key: None if by is None else _range(*by.loc[name]) for key, by in shares.items()}


def _by_group(state: State) -> dict[str, Any] | None:
    """Each class's count in each group, and the change of its share from the group before."""
    groups = state.data.groups
    if groups is None:
        return None
    n_groups = len(groups.names)

    def changes(own: QuestionState) -> list[Range]:
        totals = own.group_counts
        return [difference(totals[i], totals[i - 1]) for i in range(n_groups)]

    counts = state.group_counts
    moves = state.by_class(changes, (n_groups, 3))
    n_drawn = drawn_by_group(state)
    lines = []
    for i, (name, n_rows) in enumerate(zip(groups.names, groups.sizes, strict=True)):
        follows = i > 0 and name != BLANK and n_drawn[i] and n_drawn[i - 1]
        classes = {
            each: {"count": _range(*counts[i, :, k]), "change": _range(*moves[i, :, k]) if follows else None}
            for k, each in enumerate(state.history.classes)
        }
        lines.append({"name": name, "rows": n_rows, "drawn": n_drawn[i], "classes": classes})
    return {"column": groups.title, "groups": lines}


def _valued(value: Value) -> dict[str, Any]:
    measured = value.accuracy is not None and value.interval != (-1, 1)
    return {
        "verdict": value.verdict,
        **{name: getattr(value, name) if measured else None for name in ("gain", "interval", "supported_labels")},
        "equivalent_labels": value.equivalent_labels,
        "notes": [note for note in value.notes if topic_of(note) == _CAVEAT],
    }


def _accepted(state: State, status: Status) -> tuple[np.ndarray, str | None]:
    """A mask, and the reason if it is empty."""
    if state.goal == "find" and not status.met:
        return np.zeros(len(state.data.index), bool), "The rows that are still to be found may be among any of them."
    with collected_warnings() as refusals:
        accepted = figures.accepted(state.proven, PRECISION)
    return accepted, _findings(refusals)


def _doubtful(state: State, status: Status) -> list[dict[str, Any]]:
    history = state.history
    lines = []
    for row, doubt in status.doubts.query("review").to_dict("index").items():
        id_ = state.data.index.ids[row]
        suggested = history.type.spelled(history.type.of_public(doubt["suggested"], history.classes), history.classes)
        tag = {"tag": doubt["tag"]} if "tag" in doubt else {}
        lines.append(
            {
                "id": id_,
                "label": history.spelled(id_),
                "suggested": suggested,
                **tag,
                "probability": doubt["probability"],
            }
        )
    return lines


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
    if isinstance(value, str):
        return str(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
