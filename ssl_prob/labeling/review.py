"""The labels that deserve a second look: those on which people differ, and then those that the model doubts."""

from typing import Any

from ssl_prob.labeling.dataset import Dataset
from ssl_prob.labeling.ledger import FILE, Ledger
from ssl_prob.labeling.sheets import Doubt

MOST_DOUBTED = 10  # on one sheet: the top of the model's list is where the mistakes are


def reviewed(doubtful: list[dict[str, Any]], ledger: Ledger, data: Dataset) -> dict[str, Any]:
    """The advice's `doubtful`, less what has had its second look, and its `disagreements`."""
    return {
        "doubtful": [doubt for doubt in doubtful if not ledger.is_settled(doubt["id"])][:MOST_DOUBTED],
        "disagreements": [
            {"id": id_, "label": ledger.label_of(id_), "settled": ledger.is_settled(id_), "answers": votes}
            for id_, votes in ledger.disagreements().items()
            if id_ in data.rows and ledger.label_of(id_)
        ],
    }


def second_look(advice: dict[str, Any]) -> list[Doubt]:
    doubted = {
        row["id"]: Doubt(row["id"], row["label"], row["suggested"], _improbable(row)) for row in advice["doubtful"]
    }
    disputed = [
        Doubt(id_, row["label"], doubted.pop(id_).suggested if id_ in doubted else "", f"People differ: {said(row)}.")
        for row in advice["disagreements"]
        if (id_ := row["id"]) and not row["settled"]
    ]
    return [*disputed, *doubted.values()]


def said(disagreement: dict[str, Any]) -> str:
    return ", ".join(
        f"{vote['by'] or ('your file' if vote['source'] == FILE else 'someone')} said {vote['label']!r}"
        for vote in disagreement["answers"]
    )


def _improbable(doubt: dict[str, Any]) -> str:
    chance = f"{doubt['probability']:.0%}" if doubt["probability"] >= 0.01 else "under 1%"
    return f"The model gives {doubt['label']!r} a chance of {chance}."
