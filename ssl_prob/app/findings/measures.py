"""The figures of a loop, as JSON holds them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ssl_prob.api.value import Value
from ssl_prob.app.report.outputs import answers_digest
from ssl_prob.errors import collected_warnings, topic_of
from ssl_prob.estimation import baseline
from ssl_prob.estimation.draws import Range
from ssl_prob.estimation.totals import difference
from ssl_prob.features.groups import BLANK
from ssl_prob.labels.number_cells import rounded
from ssl_prob.labels.types import CLASS
from ssl_prob.loop import figures
from ssl_prob.loop.goals.widths import drawn_by_group
from ssl_prob.loop.questions import QuestionState
from ssl_prob.loop.state import State
from ssl_prob.loop.statuses.base import Standing
from ssl_prob.loop.statuses.classes import Status
from ssl_prob.loop.statuses.numbers import NumberStatus

PRECISION = 0.95  # of the predictions that are marked as safe to accept
CAVEAT = "promise"  # such a note holds for nearly every fit, so it stands by the figure and is no warning


def measured(state: State, status: Standing, value: Value | None) -> dict[str, Any]:
    """Those that a type of label lacks are there too, and empty."""
    new = status.new_rows
    has_reason = value or state.goal != "classify" or CLASS not in state.questions
    curves: dict[str, Any] = {
        name: getattr(value.stopping, name) if value and not state.numbers else [] for name in ("curve", "forecast")
    }
    shared: dict[str, Any] = {
        "answers": answers_digest(state.history),
        "figures_from": status.n_labeled,
        "drawn": status.n_drawn,
        "assumes_random": status.assumed,
        **dict.fromkeys(["accuracy", "error", "mean", "total", "rare", "search", "error_costs"]),
        **dict.fromkeys(["comparison", "sources", "people", "agreement"]),
        "reliability": status.reliability,
        "by_class": {},
        "groups": _by_group(state),
        "new_rows": new and {"rows": len(new.rows), "differ": new.differ, "unlike": len(new.unlike)},
        "value": value and _valued(value),
        "stopping": {"reason": status.reason, **curves} if has_reason else None,
        "recommendation": "stop" if status.stop else "go on",
        "goal_met": status.met,
        "more_labels": status.more_labels,
        "doubtful": _doubtful(state, status),
    }
    if isinstance(status, NumberStatus):
        return shared | _of_numbers(status)
    assert isinstance(status, Status)
    return shared | _of_classes(state, status, value)


def _of_numbers(status: NumberStatus) -> dict[str, Any]:
    has_range = status.n_drawn and np.isfinite(status.mean).all()
    return {
        "error": status.error and status.error._asdict(),
        "mean": _range(*status.mean) | {"worth": status.worth if has_range else None},
        "total": _range(*status.total),
    }


def _of_classes(state: State, status: Status, value: Value | None) -> dict[str, Any]:
    unequal = state.main is not None and state.main.costs is not None
    accuracy = status.accuracy and status.accuracy._asdict()
    if accuracy:
        shortfalls = [note for note in (value.notes if value else ()) if topic_of(note) in baseline.TOPICS]
        guessing = value.baseline if value and not unequal else None  # unequal costs give up accuracy on purpose
        accuracy |= {"baseline": guessing, "notes": [_findings([note]) for note in shortfalls]}
    search = None
    if status.remaining and status.found_share:
        search = {"found": status.found, "remaining": _range(*status.remaining), "recall": _range(*status.found_share)}
    return {
        "accuracy": accuracy,
        "by_class": {name: _of_class(status, name) for name in state.history.classes},
        "rare": status.rare,
        "search": search,
        "error_costs": state.history.options["error_costs"] if unequal else None,
        "comparison": status.comparison,
        "sources": _sources(status),
        "people": _people(status),
        "agreement": status.agreement,
    }


def _sources(status: Status) -> list[dict[str, Any]] | None:
    """With tags, there is a line for each column and tag."""
    if status.sources is None:
        return None
    confusions = status.confusions.to_dict("records")
    lines = []
    for line in status.sources.reset_index().to_dict("records"):
        tag = None if "tag" not in line else str(line["tag"])
        own = [
            each
            for each in confusions
            if each["source"] == line["source"] and tag in (None, each["true"], each["guess"])
        ]
        lines.append(
            {
                "name": line["source"],
                "tag": tag,
                "answered": line["answered"],
                "accuracy": _range(line["accuracy"], line["low"], line["high"]),
                "worth": line["worth"],
                "confusions": [{name: each[name] for name in ("true", "guess", "share")} for each in own],
            }
        )
    return lines


def _people(status: Status) -> list[dict[str, Any]] | None:
    if status.people is None:
        return None
    return [
        {"name": name, "answers": answers, "agreement": agreement, "accuracy": _range(*accuracy)}
        for name, answers, agreement, *accuracy in status.people.itertuples()
    ]


def _of_class(status: Status, name: str) -> dict[str, Any]:
    shares = {"precision": status.precision, "recall": status.recall}
    count = _range(*status.counts.loc[name]) | {"worth": status.worth.loc[name] if status.n_drawn else None}
    return {"count": count} | {key: None if by is None else _range(*by.loc[name]) for key, by in shares.items()}


def _by_group(state: State) -> dict[str, Any] | None:
    """The figures of each group, with their change from the group before."""
    groups = state.data.groups
    if groups is None:
        return None
    n_drawn = drawn_by_group(state)
    follows = [i > 0 and name != BLANK and n_drawn[i] and n_drawn[i - 1] for i, name in enumerate(groups.names)]
    by_group = _group_means(state, follows) if state.numbers else _group_counts(state, follows)
    lines = [
        {"name": name, "rows": n_rows, "drawn": n, **own}
        for name, n_rows, n, own in zip(groups.names, groups.sizes, n_drawn, by_group, strict=True)
    ]
    return {"column": groups.title, "groups": lines}


def _group_counts(state: State, follows: list[Any]) -> Iterator[dict[str, Any]]:
    def changes(own: QuestionState) -> list[Range]:
        totals = own.group_counts
        return [difference(totals[i], totals[i - 1]) for i in range(len(follows))]

    counts = state.group_counts
    moves = state.by_class(changes, (len(follows), 3))
    for i, has_change in enumerate(follows):
        yield {
            "classes": {
                name: {"count": _range(*counts[i, :, k]), "change": _range(*moves[i, :, k]) if has_change else None}
                for k, name in enumerate(state.history.classes)
            }
        }


def _group_means(state: State, follows: list[Any]) -> Iterator[dict[str, Any]]:
    totals = state.number.group_totals
    for i, has_change in enumerate(follows):
        total = np.ravel(totals[i].counts)
        change = _range(*np.ravel(difference(totals[i], totals[i - 1]))) if has_change else None
        yield {"mean": _range(*total / totals[i].n_rows), "total": _range(*total), "change": change}


def _valued(value: Value) -> dict[str, Any]:
    is_measured = (value.accuracy or value.error) and value.interval != (-1, 1)
    return {
        "verdict": value.verdict,
        "measure": value.measure,
        **{name: getattr(value, name) if is_measured else None for name in ("gain", "interval", "supported_labels")},
        "equivalent_labels": value.equivalent_labels,
        "notes": [note for note in value.notes if topic_of(note) == CAVEAT],
    }


def accepted_rows(state: State, status: Standing) -> tuple[np.ndarray, str | None]:
    """A mask, and the reason if it is empty."""
    if state.numbers:
        return np.zeros(len(state.data.index), bool), "A predicted number is never quite right. It has an interval."
    if state.goal == "find" and not status.met:
        return np.zeros(len(state.data.index), bool), "The rows that are still to be found may be among any of them."
    with collected_warnings() as refusals:
        accepted = figures.accepted(state.proven, PRECISION)
    return accepted, _findings(refusals)


def _doubtful(state: State, status: Standing) -> list[dict[str, Any]]:
    history = state.history
    lines = []
    for row, doubt in status.doubts.query("review").to_dict("index").items():
        id_ = state.data.index.ids[row]
        value = rounded(np.array([doubt["suggested"]]))[0] if state.numbers else doubt["suggested"]
        suggested = history.type.spelled(history.type.of_public(value, history.classes), history.classes)
        grounds = {name: doubt[name] for name in ("tag", "probability", "distance") if name in doubt}
        lines.append({"id": id_, "label": history.spelled(id_), "suggested": suggested, **grounds})
    return lines


def _findings(notes: list[str]) -> str | None:
    """Without their remedies, which are for Python."""
    return " ".join(getattr(note, "finding", note) for note in notes) or None


def _range(estimate: float, low: float, high: float) -> dict[str, Any]:
    return {"estimate": estimate, "interval": [low, high]}


def plain(value: Any) -> Any:
    """What JSON can hold; a number that is not finite becomes null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, str):
        return str(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
