"""One round of a job: the fit, its figures, the next batch and the predictions."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ssl_prob.api.value import Value
from ssl_prob.app.dataset.columns import on_hidden_copies, without_copies_of, without_leaks
from ssl_prob.app.encoders import NONE, named_encoder, readable, suggestion
from ssl_prob.app.findings.measures import CAVEAT, PRECISION, accepted_rows, measured, plain
from ssl_prob.app.opening import Work
from ssl_prob.app.options import Progress
from ssl_prob.app.predict import predictions_of
from ssl_prob.app.programs import named_model
from ssl_prob.app.report.charts import pool_map
from ssl_prob.app.report.outputs import SAFE, UNLIKE, Outcome
from ssl_prob.app.report.terminal import for_command_line, is_routine
from ssl_prob.app.sheets.tables import spelled_labels
from ssl_prob.app.workspace.folder import MODEL, PREDICTIONS
from ssl_prob.ensemble.numbers.fitted import NumberFit
from ssl_prob.errors import collected_warnings, topic_of
from ssl_prob.features.matrix import WORDLESS
from ssl_prob.features.pretrained import store
from ssl_prob.inference.disclosure import require_no_lone_class
from ssl_prob.labels.types import CLASS
from ssl_prob.loop.asking import Batch, Proposal, ask, proposal
from ssl_prob.loop.history import History
from ssl_prob.loop.learned import Data
from ssl_prob.loop.pool import Pool
from ssl_prob.loop.state import State, state_of
from ssl_prob.loop.statuses import status_of, value_of
from ssl_prob.loop.statuses.base import Standing
from ssl_prob.runtime.progress import reported_to
from ssl_prob.storage import archive

# The answers and the predictions say these in their own words.
_WORDED = CAVEAT, WORDLESS, "assumed random", "no draws", "too few random", "disagreements"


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
                notes += on_hidden_copies(_without_guesses(state), data.index.mask(history.labels))
            described = _described(state, job.model)
            progress("Working out how things stand")
            status, value = _standing(state, notes)
            progress("Choosing the rows to label next")
            after, batch, proposed = _next_batch(state, n, on_page)
            withheld = Pool(after, data.index, after.needed).withheld
            accepted, refusal = accepted_rows(state, status)
            findings = described | measured(state, status, value)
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
                if not state.numbers:
                    predictions[SAFE] = np.where(accepted, "yes", "no" if accepted.any() else "cannot vouch yet")
                model = _saved(state.fit, None if data.layout.numbering else data.id_column, notes)
            with collected_warnings():
                places = pool_map(data, state.data.encoder, np.flatnonzero(data.index.mask(history.labels)), batch.rows)
        notes += [warning for warning in dict.fromkeys(warnings) if topic_of(warning) not in _WORDED]
        worded = [for_command_line(note, data.rows.index) for note in dict.fromkeys(notes)]
        findings["files"] = [name for name, made in ((PREDICTIONS, predictions), (MODEL, model)) if made is not None]
        findings |= {"warnings": worded, "routine": list(filter(is_routine, worded))}
        return Round(Outcome(plain(findings), plain(places), predictions), model, after, proposed)

    def _state_of(self, history: History, progress: Progress, notes: list[str]) -> State:
        job, data = self._work.job, self._work.data
        name = job.options.encoder or ""
        old = self._state
        if name not in ("", NONE) and not old:
            progress(f"Opening the encoder {name}")
        encoder = old.data.encoder if old else named_encoder(name)
        X = readable(data.X, [column for column in data.images if column in data.X], encoder, notes)
        labels = {id_: cell for id_, cell in spelled_labels(history, data).items() if id_ in data.index.position}
        if not history.type.numeric:
            X = without_leaks(X, pd.Series(labels, dtype=object), [*data.used, *data.guesses], notes)
        else:
            numbers = pd.Series({id_: history.labels[id_][CLASS] for id_ in labels}, dtype=float)
            X = without_copies_of(numbers, X, data.used, notes)
        if not name:
            notes += suggestion(X)
        spelling = _whole_numbers(history.classes)
        if old and old.data.spelling == spelling and old.data.X.columns.equals(X.columns):
            return state_of(history, old.data, old)
        model = named_model(job.model)
        seed = history.options["seed"]
        return state_of(history, Data(X, data.index, model, seed, encoder, spelling, data.groups, data.guesses))


def _without_guesses(state: State) -> pd.DataFrame:
    return state.data.X.drop(columns=list(state.data.guesses))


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


def _standing(state: State, notes: list[str]) -> tuple[Standing, Value | None]:
    """First labels of unknown origin are not taken for random if they plainly are not."""
    value = value_of(state) if state.goal in ("classify", "predict") and not state.history.type.separator else None
    if value and state.proven is not state and any(topic_of(note) == "picked labels" for note in value.notes):
        notes += [note for note in value.notes if topic_of(note) not in _WORDED]
        return _standing(state.proven, notes)
    status = status_of(state)
    notes += [note for note in (*(value.notes if value else ()), *status.notes) if topic_of(note) not in _WORDED]
    return status, value


def _next_batch(state: State, n: int, on_page: bool) -> tuple[History, Batch, Proposal | None]:
    X = _without_guesses(state)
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
    fit = state.fit
    if isinstance(fit, NumberFit):
        lines = zip(fit.names, fit.weights, fit.supervised, strict=True)
        listed = [{"name": name, "weight": weight, "uses_unlabeled": not alone} for name, weight, alone in lines]
        return {"model": model, "kind": "blend", "members": sorted(listed, key=lambda member: -member["weight"])}
    parts = fit.parts
    if state.data.guesses:  # they have a say too, so the members' weights would mislead
        return {"model": model, "kind": "guesses", "members": None}
    if state.numbers or len(parts) == len(state.questions):
        return {"model": model, "kind": parts[0].fit.kind, "members": None}
    members = {part.name: {"name": part.name, "weight": 0.0, "uses_unlabeled": not part.supervised} for part in parts}
    for part in parts:
        members[part.name]["weight"] += part.weight / len(state.questions)
    return {"model": model, "kind": "blend", "members": sorted(members.values(), key=lambda member: -member["weight"])}
