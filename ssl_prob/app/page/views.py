"""What the page shows, as plain data."""

from collections import Counter
from typing import Any, NamedTuple
from urllib.parse import urlencode

import numpy as np
import pandas as pd

from ssl_prob.app.dataset.reading import Dataset
from ssl_prob.app.page.reasons import Reasons
from ssl_prob.app.page.session import Session
from ssl_prob.app.report import answers, charts, second_look, terminal
from ssl_prob.app.report.answers import Advice
from ssl_prob.app.report.outputs import SAFE, YOURS
from ssl_prob.app.sheets.intake import SKIP
from ssl_prob.app.workspace.following import given
from ssl_prob.features.cells import Names
from ssl_prob.loop.events import Answered, Skipped

PAGE, PREVIEW = 50, 240  # rows of a list, and characters of each
Json = dict[str, Any]


class Filter(NamedTuple):
    text: str = ""  # to be found in the id or any cell
    name: str = ""  # a class, or SKIP
    only: str = ""  # of predictions: "safe" or "unlabeled"
    order: str = ""  # of predictions: "surest" first, or else the least sure


def row(session: Session, id_: str) -> Json:
    data, texts = session.data, session.data.X.attrs["text"]
    sources = _sources(data, id_)

    def cell(name: str, value: str) -> Json:
        kind = "image" if name in sources else "text" if name in texts else "cell"
        return {"name": name, "value": value, "kind": kind, "source": sources.get(name)}

    return {"id": id_, "cells": [cell(*pair) for pair in data.content.loc[id_].items()], "said": said(session, id_)}


def said(session: Session, id_: str) -> Json:
    """A row has a label and is skipped too only if some of its tags are unknown."""
    history = session.history
    label = history.labels.get(id_)
    return {
        "label": None if label is None else history.spelled(id_),
        "names": [] if label is None else history.type.names_in(label),
        "skipped": id_ in history.skips and not history.is_labeled(id_),
        "whole": history.is_labeled(id_),
        "act": history.acted.get(id_, 0),
    }


def previews(session: Session, ids: list[str]) -> list[Json]:
    data, texts = session.data, session.data.X.attrs["text"]

    def preview(id_: str, cells: pd.Series) -> Json:
        named = (f"{name}: {value}" for name, value in cells.items() if value and name not in data.images)
        text = " · ".join(filter(None, cells[texts] if texts else named))
        source = next(iter(_sources(data, id_).values()), None)
        return {"id": id_, "preview": text[:PREVIEW] + "…" * (len(text) > PREVIEW), "source": source}

    return [preview(id_, cells) | {"said": said(session, id_)} for id_, cells in data.content.loc[ids].iterrows()]


def labeling(session: Session) -> Json:
    """All that changes with an answer."""
    id_ = session.current()
    history, data = session.history, session.data
    labels = Counter(tuple(label.items()) for row, label in history.labels.items() if row in data.index.position)
    tally: Counter[str] = Counter()
    for label, n in labels.items():
        tally.update(dict.fromkeys(history.type.names_in(dict(label)), n))
    return {
        "version": len(history.events),
        "file": data.name,
        "rows": len(data.rows),
        "labeled": labels.total(),
        "tags": bool(history.type.separator),
        "classes": [{"name": name, "labeled": tally[name]} for name in history.by_age],
        "row": id_ and row(session, id_),
        "upcoming": [source for later in session.queue[1:3] for source in _sources(data, later).values()],
        "last": _last(session),
    }


def _last(session: Session) -> Json | None:
    act = session.last_act()
    event = act and session.history.events[act - 1]
    if not isinstance(event, Answered | Skipped):
        return None
    return {"id": event.row, "said": said(session, str(event.row)) | {"act": act}}


def progress(advice: Advice) -> Json:
    gauge = charts.gauge(advice)
    return {
        "answer": answers.answers(advice)[0]._asdict(),
        "gauge": gauge and gauge._asdict(),
        "stop": advice["recommendation"] == "stop",
        "met": advice["goal_met"],
        "reason": advice["stopping"]["reason"] if advice["stopping"] else "",
        "labeled": advice["figures_from"],
        "warnings": terminal.warnings(advice),
        "notes": advice["routine"],
    }


def guess(predictions: pd.DataFrame, id_: str) -> list[Json]:
    """The likeliest classes first."""
    p = _probabilities(predictions.loc[[id_]]).iloc[0].astype(float).nlargest(3)
    return [{"name": name, "probability": chance} for name, chance in p.items()]


def past_answers(session: Session, wanted: Filter, start: int) -> Json:
    """The latest first, and then the labels of the file."""
    history = session.history
    ids = [str(id_) for id_ in {*history.labels, *history.skips} if id_ in session.data.index.position]
    ids.sort(key=lambda id_: (id_ not in history.skips and not given(history.answers[id_]), -history.acted[id_]))

    def fits(it: Json) -> bool:
        return wanted.name in ("", *it["names"]) or (wanted.name == SKIP and it["skipped"])

    found = _containing(session.data, [id_ for id_ in ids if fits(said(session, id_))], wanted.text)
    return {"total": len(found), "rows": previews(session, found[start : start + PAGE])}


def doubts(session: Session, doubtful: list[Json]) -> Json:
    queries = second_look.queries_of(second_look.reviewed(doubtful, session.history, session.data))
    why = {each.id: each.why + (f" It suggests {each.suggested!r}." if each.suggested else "") for each in queries}
    return {"total": len(why), "rows": [each | {"why": why[each["id"]]} for each in previews(session, list(why))]}


def filtered(session: Session, predictions: pd.DataFrame, wanted: Filter) -> pd.DataFrame:
    """A row goes by the user's label, if it has one."""
    kept = np.ones(len(predictions), bool)
    if wanted.name:
        cells = predictions[YOURS].where(predictions[SAFE] == "", _predicted(predictions))
        kept &= cells.isin([cell for cell in cells.unique() if wanted.name in _names(session, cell)]).to_numpy()
    if wanted.only:
        kept &= (predictions[SAFE] == "yes" if wanted.only == "safe" else predictions[SAFE] != "").to_numpy()
    table = predictions.loc[_containing(session.data, predictions.index[kept].tolist(), wanted.text)]
    sure = session.history.type.confidence(_probabilities(table).to_numpy())
    return table.iloc[np.argsort(-sure if wanted.order == "surest" else sure, kind="stable")]


def predicted(session: Session, predictions: pd.DataFrame, wanted: Filter, start: int) -> Json:
    withheld = predictions.iloc[:, 1].isna()
    table = filtered(session, predictions[~withheld], wanted)
    part = table.iloc[start : start + PAGE]
    columns = {
        "prediction": _predicted(part).map(lambda cell: _names(session, cell)),
        "about": wanted.name or _probabilities(part).idxmax(axis=1),  # the class or tag that "why" explains
        "probability": session.history.type.confidence(_probabilities(part).to_numpy()),
        "safe": part[SAFE] == "yes",
        "warning": part.get("warning", ""),
    }
    figures = pd.DataFrame(columns).to_dict("index")
    rows = [each | figures[each["id"]] for each in previews(session, list(figures))]
    return {"total": len(table), "withheld": int(withheld.sum()), "rows": rows}


def reasons(session: Session, id_: str, found: Reasons) -> Json:
    cells = session.data.content.loc[id_]
    return {
        "words": [reason._asdict() for reason in found.words],
        "columns": [reason._asdict() | {"value": cells.get(reason.name, "")} for reason in found.columns],
        "similar": previews(session, found.similar),
    }


def _sources(data: Dataset, id_: str) -> dict[str, str]:
    """The address of each of a row's images. It names a cell, so no request ever names a file."""
    return {name: f"image?{urlencode({'id': id_, 'column': name})}" for name in data.images if data.image(id_, name)}


def _names(session: Session, cell: str) -> list[str]:
    """The class of a cell, or its tags."""
    history = session.history
    label = history.type.parsed(cell, history.classes, Names(history.classes))
    return history.type.names_in(label) if label else []


def _predicted(predictions: pd.DataFrame) -> pd.Series:
    return predictions.iloc[:, 1].fillna("").map(str).astype(object)


def _probabilities(predictions: pd.DataFrame) -> pd.DataFrame:
    return predictions.iloc[:, 2:].filter(regex="^p_").rename(columns=lambda name: name[2:])


def _containing(data: Dataset, ids: list[str], text: str) -> list[str]:
    if not (text := text.strip()):
        return ids
    cells = data.content.loc[ids]
    found = np.array([id_ == text for id_ in ids], bool)
    for _, column in cells.items():
        found |= column.str.contains(text, case=False, regex=False).to_numpy(bool)
    return cells.index[found].tolist()
