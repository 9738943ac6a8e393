"""The ledger as state.json, in the current format and from earlier ones."""

import json
from pathlib import Path
from typing import Any

from ssl_prob.labeling.ledger import SHEET, Ledger, Vote

FORMAT = 2


def state_bytes(ledger: Ledger) -> bytes:
    return json.dumps({"format": FORMAT, "ledger": vars(ledger)}).encode()


def read_state(path: Path) -> Ledger | None:
    """None if the file is damaged."""
    try:
        state = json.loads(path.read_bytes())
        if state["format"] <= FORMAT:
            ledger = Ledger(**(_from_format_1(state["ledger"]) if state["format"] == 1 else state["ledger"]))
            sound = all(type(value) is type(getattr(Ledger(), name)) for name, value in vars(ledger).items())
            return ledger if sound else None
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    raise ValueError(f"{path.parent} was written by a newer ssl-prob. Upgrade to go on with it.")


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """There, `asked` said of each row whether it was drawn uniformly, and an answer had no author."""
    return fields | {
        "first": [id_ for id_ in fields["given"] if id_ not in fields["asked"]],
        "asked": list(fields["asked"]),
        "uniform": [id_ for id_, random in fields["asked"].items() if random],
        "votes": {id_: [Vote(label=label, by="", source=SHEET)] for id_, label in fields["answers"].items()},
    }
