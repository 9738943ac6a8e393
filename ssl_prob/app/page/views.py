"""The row to label and how the job stands, as plain data."""

from collections import Counter
from typing import Any
from urllib.parse import urlencode

from ssl_prob.app.dataset.reading import Dataset
from ssl_prob.app.page.keys import Keys
from ssl_prob.app.page.session import Session
from ssl_prob.app.report import answers, charts, groups, terminal, trust
from ssl_prob.app.report.wording import Advice
from ssl_prob.loop.class_changes import described
from ssl_prob.loop.events import Answered, Id, Renamed, Skipped
from ssl_prob.loop.history import History

Json = dict[str, Any]


def row(session: Session, id_: str) -> Json:
    data = session.data
    sources = image_sources(data, id_)

    def cell(name: str, value: str) -> Json:
        kind = "image" if name in sources else "text" if name in data.X.attrs["text"] else "cell"
        return {"name": name, "value": value, "kind": kind, "source": sources.get(name)}

    return {"id": id_, "cells": [cell(*pair) for pair in data.content.loc[id_].items()], "said": said(session, id_)}


def said(session: Session, id_: str) -> Json:
    """A row has a label and is skipped too only if that label is not whole."""
    history = session.history
    if id_ in session.due:
        blank: Json = {"label": None, "names": [], "skipped": False, "whole": False, "note": ""}
        return blank | {"act": history.acted[id_], "second": True}
    return {
        "label": history.spelled(id_) if id_ in history.labels else None,
        "names": chips(history, id_),
        "skipped": id_ in history.skips and not history.is_labeled(id_),
        "whole": history.is_labeled(id_),
        "note": history.note(id_),
        "act": history.acted.get(id_, 0),
    }


def chips(history: History, id_: Id) -> list[str]:
    """The row's class, its tags or its number."""
    return [history.spelled(id_)] if history.type.numeric and id_ in history.labels else history.names(id_)


def labeling(session: Session) -> Json:
    """All that changes with an answer."""
    id_ = session.current()
    history, data = session.history, session.data
    present = data.index.position
    vague = set(filter(history.is_vague, history.reopened))
    labels = Counter(tuple(each.items()) for row, each in history.labels.items() if row in present and row not in vague)
    descriptions = history.descriptions
    tally: Counter[str] = Counter()
    for label, n in labels.items():
        tally.update(dict.fromkeys(history.type.names_in(dict(label)), n))
    return {
        "version": len(history.events),
        "file": data.name,
        "rows": len(data.rows),
        "labeled": labels.total(),
        "skipped": sum(row in present and not history.is_labeled(row) for row in history.skips),
        "tags": bool(history.type.separator),
        "numeric": history.type.numeric,
        "asks": data.label_column + (f" ({data.style.unit})" if data.style.unit else ""),
        "noun": history.type.noun,
        "classes": [
            {"name": name, "key": key, "labeled": tally[name], "description": descriptions.get(name, "")}
            for name, key in session.keys.items()
        ],
        "row": id_ and row(session, id_),
        "upcoming": [source for later in session.queue[1:3] for source in image_sources(data, later).values()],
        "last": _last(session),
    }


def act_in_words(session: Session, act: int) -> str:
    """What follows "Saved:" or "Undone:"."""
    history = session.history
    event = history.events[act - 1]
    if isinstance(event, Skipped):
        return f"you skipped row {event.row}."
    if isinstance(event, Answered):
        names = ", ".join(map(repr, history.type.names_in(event.label))) or "no tag"
        if history.type.numeric:
            names = f"the number {history.type.spelled(event.label, ())}"
        return f"you gave row {event.row} {names}{', with a note' if event.note else ''}."
    _, change, before = next(each for each in history.revisions if each.number == act)
    if isinstance(change, Renamed) and change.pairs[0][1] in before:
        return "you merged {!r} into {!r}.".format(*change.pairs[0])
    return f"you {described(change)}."


def progress(advice: Advice, keys: Keys) -> Json:
    gauge = charts.gauge(advice)
    table = answers.class_table(advice)
    counts = {name: rows for name, _, rows, *_ in table[1:] if advice["goal"] == "count"}
    return {
        "answer": answers.answers(advice)[0]._asdict(),
        "guesses": _section(trust.guesses(advice)),
        "people": _section(trust.people(advice)),
        "gauge": gauge and gauge._asdict(),
        "table": table,
        "legend": answers.table_legend(advice),
        "counts": [[name, counts[name]] for name in keys if name in counts],
        "groups": _by_group(advice),
        "stop": advice["recommendation"] == "stop",
        "met": advice["goal_met"],
        "more": advice["more_labels"],
        "reason": advice["stopping"]["reason"] if advice["stopping"] else "",
        "warnings": terminal.warnings(advice),
        "notes": advice["routine"],
    }


def _section(section: trust.Section | None) -> Json | None:
    return None if section is None else section._asdict() | {"answer": section.answer._asdict()}


def _by_group(advice: Advice) -> Json | None:
    answer = groups.answer(advice)
    if answer is None:
        return None
    breakdowns = [breakdown._asdict() for breakdown in groups.breakdowns(advice)]
    return {
        "answer": answer._asdict(),
        "breakdowns": breakdowns,
        "legend": groups.legend(advice),
        "measure": groups.measure(advice),
    }


def image_sources(data: Dataset, id_: str) -> dict[str, str]:
    """The address of each of a row's images. It names a cell, so no request ever names a file."""
    return {name: f"image?{urlencode({'id': id_, 'column': name})}" for name in data.images if data.image(id_, name)}


def _last(session: Session) -> Json | None:
    act = session.last_act()
    if act is None:
        return None
    event = session.history.events[act - 1]
    id_ = event.row if isinstance(event, Answered | Skipped) else None
    return {"id": id_, "said": {"act": act}, "text": act_in_words(session, act)}
