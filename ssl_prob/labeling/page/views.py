"""What the page shows, as plain data."""

from collections import Counter
from typing import Any, NamedTuple
from urllib.parse import urlencode

import numpy as np
import pandas as pd

from ssl_prob.labeling import answers, charts, review, wording
from ssl_prob.labeling.answers import Advice
from ssl_prob.labeling.dataset import Dataset
from ssl_prob.labeling.intake import SKIP
from ssl_prob.labeling.page.reasons import Reasons
from ssl_prob.labeling.page.session import Said, Session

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
    it = session.said(id_)
    return it._asdict() | {"names": session.names(it.label), "whole": session.is_labeled(id_)}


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
    id_, ledger, data = session.current(), session.ledger, session.data
    gone = (label for id_, label in ledger.answers.items() if id_ not in data.rows)
    labels, tally = Counter(ledger.labels.values()) - Counter(gone), Counter[str]()
    for label, n in labels.items():
        tally.update(dict.fromkeys(session.names(label), n))
    last = session.changes[-1][0] if session.changes else None
    return {
        "version": ledger.journaled,
        "file": data.name,
        "rows": len(data.rows),
        "labeled": labels.total(),
        "tags": bool(ledger.tags),
        "classes": [{"name": name, "labeled": tally[name]} for name in session.classes],
        "row": id_ and row(session, id_),
        "upcoming": [source for later in session.queue[1:3] for source in _sources(data, later).values()],
        "last": last and {"id": last, "said": said(session, last)},
    }


def progress(advice: Advice) -> Json:
    gauge = charts.gauge(advice)
    return {
        "answer": answers.answers(advice)[0]._asdict(),
        "gauge": gauge and gauge._asdict(),
        "stop": advice["recommendation"] == "stop",
        "reason": advice["stopping"]["reason"] if advice["stopping"] else "",
        "labeled": advice["labeled"],
        "warnings": wording.warnings(advice),
        "notes": advice["routine"],
    }


def guess(predictions: pd.DataFrame, id_: str) -> list[Json]:
    """The likeliest classes first."""
    p = _probabilities(predictions.loc[[id_]]).iloc[0].astype(float).nlargest(3)
    return [{"name": name, "probability": chance} for name, chance in p.items()]


def past_answers(session: Session, wanted: Filter, start: int) -> Json:
    """The latest first, and then the labels of the file."""
    ledger, recent = session.ledger, [id_ for id_, _ in session.changes]
    ids = dict.fromkeys([*reversed([*ledger.skipped, *ledger.answers, *recent]), *ledger.given])

    def fits(it: Said) -> bool:
        return it != Said() and wanted.name in ("", *session.names(it.label), *[SKIP] * it.skipped)

    named = [id_ for id_ in ids if id_ in session.data.rows and fits(session.said(id_))]
    found = _containing(session.data, named, wanted.text)
    return {"total": len(found), "rows": previews(session, found[start : start + PAGE])}


def doubts(session: Session, doubtful: list[Json]) -> Json:
    """Less the labels that have changed, or had their second look, since the fit."""
    ledger = session.ledger
    listed = review.second_look(review.reviewed(doubtful, ledger, session.data))
    left = {doubt.id: doubt for doubt in listed if ledger.label_of(doubt.id) == doubt.label}

    def why(id_: str) -> str:
        return left[id_].why + f" It suggests {left[id_].suggested!r}." * bool(left[id_].suggested)

    return {"total": len(left), "rows": [each | {"why": why(each["id"])} for each in previews(session, list(left))]}


def filtered(session: Session, predictions: pd.DataFrame, wanted: Filter) -> pd.DataFrame:
    kept, verdicts, labels = np.ones(len(predictions), bool), predictions["safe_to_accept"], _said(predictions)
    if wanted.name:
        kept &= labels.isin([label for label in labels.unique() if wanted.name in session.names(label)]).to_numpy()
    if wanted.only:
        kept &= (verdicts == "yes" if wanted.only == "safe" else verdicts != "").to_numpy()
    table = predictions.loc[_containing(session.data, predictions.index[kept].tolist(), wanted.text)]
    sure = _confidence(session, table)
    return table.iloc[np.argsort(-sure if wanted.order == "surest" else sure, kind="stable")]


def predicted(session: Session, predictions: pd.DataFrame, wanted: Filter, start: int) -> Json:
    with session.lock:
        withheld = predictions.index.isin(session.withheld())
    table = filtered(session, predictions[~withheld], wanted)
    part = table.iloc[start : start + PAGE]
    columns = {
        "prediction": _said(part).astype(object).map(session.names),
        "about": wanted.name or _probabilities(part).idxmax(axis=1),  # the class or tag that "why" explains
        "probability": _confidence(session, part),
        "safe": part["safe_to_accept"] == "yes",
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


def _confidence(session: Session, predictions: pd.DataFrame) -> np.ndarray:
    """With tags, that all are right."""
    p = _probabilities(predictions).to_numpy()
    return np.maximum(p, 1 - p).prod(1) if session.ledger.tags else p.max(1)


def _said(predictions: pd.DataFrame) -> pd.Series:
    return predictions.iloc[:, 1].astype(str)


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
