"""A saved loop: its events, and enough about its rows to tell whether they are today's."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from ssl_prob import models
from ssl_prob.errors import EncoderError
from ssl_prob.features.cells import listed
from ssl_prob.features.matrix import Rows
from ssl_prob.features.pretrained.model import FUNCTION, Pretrained, restored
from ssl_prob.loop import events, format_1
from ssl_prob.loop.events import Id
from ssl_prob.loop.history import History, history_of
from ssl_prob.loop.learned import Data
from ssl_prob.storage.archive import is_record

FORMAT, VERSION = "ssl-prob loop", 2


class Saved(NamedTuple):
    history: History
    model: Any
    encoder: Pretrained | None
    ids: Sequence[Id]  # of the rows of X; a range if the user gave none
    digests: np.ndarray | None  # of those rows. Format 1 has none
    fingerprint: str | None = None  # of a few rows, in format 1


def record_of(history: History, data: Data, digests: np.ndarray) -> dict[str, Any]:
    record = {
        "format": FORMAT,
        "version": VERSION,
        "model": _stored_model(data.model),
        "encoder": data.encoder and data.encoder.to_record(),
        "ids": None if isinstance(data.index.ids, range) else data.index.ids,
        "digests": base64.b64encode(_short(digests).tobytes()).decode(),
        "events": list(map(events.to_record, history.events)),
    }
    return json.loads(json.dumps(record))


def read(record: Mapping[str, Any]) -> Saved:
    try:
        if record["format"] != FORMAT:
            raise ValueError("it is of another format")
        if record["version"] <= VERSION:
            return _read(record)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"The record is damaged, or is not that of a Loop ({error!r}).") from None
    raise ValueError(f"This Loop was saved by a newer ssl-prob (format {record['version']}). Upgrade to open it.")


def following(saved: Saved, X: Rows, digests: np.ndarray, ids: list[Id] | None) -> tuple[History, Sequence[Id]]:
    """The history on today's rows, and their ids."""
    if isinstance(saved.ids, range):
        same = len(digests) == len(saved.ids)
        if saved.digests is None:
            same = same and format_1.fingerprint(X) == saved.fingerprint
        if not same or (saved.digests is not None and (_short(digests) != saved.digests).any()):
            raise ValueError(
                f"X is not the {len(saved.ids):,} rows, in the same order, that this Loop was saved with. Pass those. "
                "Only a Loop that was made with ids=... can follow its rows."
            )
        if ids is None:
            return saved.history, saved.ids
        return history_of([events.with_ids(event, ids.__getitem__) for event in saved.history.events]), ids
    if ids is None:
        raise ValueError("This Loop knows its rows by their ids. Pass those of X as ids=...")
    if set(ids).isdisjoint(saved.ids):
        raise ValueError(
            f"None of these ids is one of the Loop's, such as {listed(saved.ids, 3)}. Spell them as before."
        )
    if saved.digests is not None:
        _refuse_moved_rows(
            dict(zip(saved.ids, saved.digests.tolist(), strict=True)),
            dict(zip(ids, _short(digests).tolist(), strict=True)),
        )
    return saved.history.after(saved.history.with_rows(ids)), ids


def restored_model(stored: Any) -> Any:
    if stored == "auto":
        return stored
    if not isinstance(stored, dict) or stored.get("name") not in models.__all__:
        raise ValueError(
            "This Loop was saved with a program of your own, and a file holds no code. Pass it as model=..."
        )
    return getattr(models, stored["name"])(**stored["arguments"])


def restored_encoder(stored: Pretrained | None) -> Pretrained | None:
    if stored and stored.runner == FUNCTION:
        raise EncoderError(
            f"This Loop was saved with the function {stored.name!r} as its encoder, and a file holds no code. "
            "Pass it as encoder=..."
        )
    return restored(stored.to_record()) if stored else None


def _read(record: Mapping[str, Any]) -> Saved:
    encoder = Pretrained(**record["encoder"]) if record.get("encoder") else None
    if record["version"] == 1:
        n_rows = record["history"]["n_rows"]
        ids = record["ids"][:n_rows] if "ids" in record else range(n_rows)
        return Saved(
            history_of(format_1.events_of(record)), record["model"], encoder, ids, None, record.get("fingerprint")
        )
    digests = np.frombuffer(base64.b64decode(record["digests"]), "<u4")
    history = history_of(list(map(events.from_record, record["events"])))
    return Saved(history, record["model"], encoder, record["ids"] or range(len(digests)), digests)


def _refuse_moved_rows(before: dict[Id, int], now: dict[Id, int]) -> None:
    """A row may be edited, or gain columns. But if its cells are now under another id, the ids are not its own."""
    edited = [id_ for id_, digest in now.items() if before.get(id_, digest) != digest]
    vacated = {digest for id_, digest in before.items() if now.get(id_) != digest}
    taken = {digest for id_, digest in now.items() if before.get(id_) != digest}
    moved = [id_ for id_ in edited if now[id_] in vacated and before[id_] in taken]
    shifted = [id_ for id_ in edited if now[id_] in vacated or before[id_] in taken]
    # One in 4 billion digests matches by chance, and an edit may make one row of categories equal to another.
    if moved and len(moved) > 0.001 * len(edited) or len(shifted) > max(0.5 * len(edited), 1):
        raise ValueError(
            f"The rows with the ids {listed(moved or shifted, 3)} are not those that had them when this Loop was "
            "saved, so their labels would land on other rows. Pass the rows' own ids, and not their positions."
        )


def _short(digests: np.ndarray) -> np.ndarray:
    return (digests >> np.uint64(32)).astype("<u4")


def _stored_model(model: Any) -> Any:
    """A built-in model by its name and arguments. A file holds no code, so of any other there is only None."""
    if is_record(model):
        return {"name": model.saved_as, "arguments": asdict(model)}
    return model if isinstance(model, str) else None
