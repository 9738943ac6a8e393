"""A loop's record, kept true when labeling goes on while the next batch is being made."""

from collections.abc import Container, Sequence
from typing import Any

from ssl_prob.labeling.history import Round, uniform_draws

Record = dict[str, Any]  # as `Loop.to_record` gives it, with ids; empty until a loop has been consulted


def last_batch(record: Record) -> list[str]:
    return [record["ids"][row] for round_ in _rounds(record)[-1:] for row in round_["rows"]]


def drawn(record: Record) -> set[str]:
    return {record["ids"][draw["row"]] for round_ in _rounds(record) for draw in round_["draws"]}


def touched(record: Record) -> Record:
    """The loop makes an untouched batch again, but this one may be answered from now on."""
    return record and record | {"history": record["history"] | {"untouched": False}}


def as_served(record: Record, ids: Sequence[str]) -> Record:
    """With `ids` for its last batch, whose draws stay as they were.

    A row that was answered while the batch was made must leave it, or the rows before it would seem passed over.
    """
    if not (rounds := _rounds(record)):
        return record
    row = {id_: position for position, id_ in enumerate(record["ids"])}
    last = rounds[-1] | {"rows": [row[id_] for id_ in ids if id_ in row]}
    return touched(record | {"history": record["history"] | {"rounds": [*rounds[:-1], last]}})


def with_draws(record: Record, ids: Sequence[str], present: Container[str]) -> Record:
    """With `ids` that were drawn uniformly from all rows `present`, with replacement, while there was no batch.

    Those that were open to the last batch are a plain random sample of its open rows. They go before it, as they
    were answered before it.
    """
    if not (ids and (rounds := _rounds(record))):
        return record
    *earlier, last = rounds
    row, before = {id_: i for i, id_ in enumerate(record["ids"])}, set(record["history"]["late"])
    for round_ in earlier:
        before ^= set(round_["toggled"])
    closed = before ^ set(last["toggled"])
    shut = closed | {i for id_, i in row.items() if id_ not in present}
    rows, n_open = [row[id_] for id_ in dict.fromkeys(ids) if id_ in row and row[id_] not in shut], len(row) - len(shut)
    between = Round(tuple(rows), tuple(sorted(before ^ shut)), n_open, (), last["classes"])._asdict()
    between["draws"] = [draw._asdict() for draw in uniform_draws(rows, n_open)]
    rounds = [*earlier, between, last | {"toggled": sorted(shut ^ closed)}]
    return record | {"history": record["history"] | {"rounds": rounds}}


def _rounds(record: Record) -> list[dict[str, Any]]:
    return record["history"]["rounds"] if record else []
