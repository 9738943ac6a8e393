"""The labels that deserve a second look: those on which people differ, and then those that the model doubts."""

from typing import Any

from ssl_prob.app.dataset.reading import Dataset
from ssl_prob.app.sheets.tables import LOOKED_AGAIN, Query
from ssl_prob.loop.events import FILE, SHEET, Answered
from ssl_prob.loop.history import History

MOST_DOUBTED = 10  # on one sheet: the top of the model's list is where the mistakes are


def reviewed(
    doubtful: list[dict[str, Any]], history: History, data: Dataset, most: int | None = MOST_DOUBTED
) -> dict[str, Any]:
    """The advice's `doubtful`, less what has changed or had its second look since the fit; and its `disagreements`."""

    def line(answer: Answered) -> dict[str, str]:
        source = LOOKED_AGAIN if answer.second_look else FILE if answer.source == FILE else SHEET
        return {"label": history.type.spelled(answer.label, history.classes), "by": answer.by, "source": source}

    left = [row for row in doubtful if not history.is_settled(row["id"]) and history.spelled(row["id"]) == row["label"]]
    disagreements = [
        {
            "id": id_,
            "label": history.spelled(id_),
            "settled": history.is_settled(id_),
            "answers": list(map(line, history.answers[id_].values())),
        }
        for id_ in history.disagreements()
        if id_ in data.rows
    ]
    return {"doubtful": left[:most], "n_doubtful": len(left), "disagreements": disagreements}


def queries_of(advice: dict[str, Any]) -> list[Query]:
    doubted = {
        row["id"]: Query(row["id"], row["label"], row["suggested"], _improbable(row)) for row in advice["doubtful"]
    }
    disputed = []
    for row in advice["disagreements"]:
        if not row["settled"]:
            suggested = doubted.pop(row["id"]).suggested if row["id"] in doubted else ""
            disputed.append(Query(row["id"], row["label"], suggested, f"People differ: {said(row)}."))
    return [*disputed, *doubted.values()]


def said(disagreement: dict[str, Any]) -> str:
    return ", ".join(
        f"{answer['by'] or ('your file' if answer['source'] == FILE else 'someone')} said {answer['label']!r}"
        for answer in disagreement["answers"]
    )


def _improbable(doubt: dict[str, Any]) -> str:
    if "distance" in doubt:
        return f"The label is {doubt['distance']:,.0f} times as far from the model's prediction as is usual."
    chance = f"{doubt['probability']:.0%}" if doubt["probability"] >= 0.01 else "under 1%"
    return f"The model gives {doubt['label']!r} a chance of {chance}."
