"""The rules for taking answers into the ledger. Nothing here touches a file."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ssl_prob.errors import routine
from ssl_prob.features.cells import GAPS, Names, fold, listed, loose, number, resembles, usual_spellings
from ssl_prob.labeling.dataset import PIXELS, Dataset
from ssl_prob.labeling.ledger import FILE, SECOND_LOOK, SHEET, Ledger, Vote
from ssl_prob.labeling.tag_cells import UNKNOWN, TagNames, not_knowing, parsed
from ssl_prob.storage.sheets import Entry

SKIP = "?"


class Intake(NamedTuple):
    ledger: Ledger
    problems: list[str]  # by row; each needs the user's decision
    notes: list[str]


def follow_input(ledger: Ledger, data: Dataset, classes: Sequence[str]) -> Intake:
    """Bring the ledger up to date with the input as it is now."""
    notes: list[str] = []
    given = data.labels
    if ledger.digest:
        before, now = (_keys(it.label_column, it.id_column, it.numbered) for it in (ledger, data))
        if fold(before) != fold(now):
            raise ValueError(f"This work folder was made with {before}, not {now}. Use those, or another --out.")
        if ledger.tags:
            ledger, given, notes = _with_new_tags(ledger, data, classes)
        if ledger.digest != data.digest or ledger.given != given:
            notes.append(routine(f"{data.name} has changed since the last round."))
    # A label that is added to the input once answers come in may follow from them, so it is never a random one.
    asked = set(ledger.asked)
    begun, own = not asked.isdisjoint(ledger.labels), [id_ for id_ in data.labels if id_ not in asked]
    if begun and ledger.first_labels != "chosen" and (late := set(own) - ledger.labels.keys() - set(ledger.first)):
        notes.append(f"Labels that it gained ({len(late):,}) teach the model, but are not taken to be random.")
    # One class has one spelling, and that of the input or of --class wins.
    declared = sorted({*ledger.classes, *classes})
    known = ledger.names(_spellings(ledger, [*ledger.named_in(set(data.labels.values())), *declared]))
    ledger = replace(
        ledger,
        id_column=data.id_column,
        label_column=data.label_column,
        numbered=data.numbered,
        digest=data.digest,
        classes=declared,
        places=data.places,
        given=given,
        first=ledger.first if begun else own,
        answers={id_: known.find(name) or name for id_, name in ledger.answers.items()},
        votes={
            id_: [{**vote, "label": known.find(vote["label"]) or vote["label"]} for vote in votes]
            for id_, votes in ledger.votes.items()
        },
    )
    return Intake(ledger, [], notes)


def _spellings(ledger: Ledger, winning: list[str]) -> set[str]:
    """A label with several tags is found only if all are, so those that only answers name are needed too."""
    names = Names(winning)
    return {*winning, *(tag for tag in ledger.all_classes() if ledger.tags and not names.alike(tag))}


def _with_new_tags(ledger: Ledger, data: Dataset, classes: Sequence[str]) -> tuple[Ledger, dict[str, str], list[str]]:
    """A tag that is new is unknown on the rows labeled so far. Also gives the input's labels, and notes.

    The input speaks of every tag that it names anywhere, and of those that were declared at the start.
    """
    own, known = Names(used := set(ledger.named_in(set(data.labels.values())))), Names(ledger.all_classes())
    new = sorted(tag for tag in {*used, *classes} if not known.alike(tag))
    added = [tag for tag in new if not own.alike(tag) and ledger.given]
    had = {tag for label in set(ledger.answers.values()) for tag in parsed(label, ledger.tags).present}
    gone = {tag for tag in ledger.all_classes() if not own.alike(tag)} - {*had, *ledger.classes, *classes}  # a slip
    late = [tag for tag in ledger.late_tags if not own.alike(tag)] + added

    def unsure(labels: dict[str, str], tags: list[str]) -> dict[str, str]:
        return {id_: not_knowing(tags, label, ledger.tags, gone) for id_, label in labels.items()}

    def vote(old: Vote) -> Vote:
        return {**old, "label": not_knowing(added if old["source"] == FILE else new, old["label"], ledger.tags, gone)}

    given = unsure(data.labels, late)
    answers = {
        id_: given[id_] if id_ in given and ledger.together(label, given[id_]) == given[id_] else label
        for id_, label in unsure(ledger.answers, new).items()
    }
    votes = {id_: list(map(vote, votes)) for id_, votes in ledger.votes.items()}
    notes = [
        f"The tag {listed(new)} is new, so it is unknown on the rows that were labeled before, and those may be asked "
        f"for again. labels.csv marks them {UNKNOWN + tag!r}: where you know, delete that or only its question mark."
        for tag in new[:1]
        if answers or (added and given)
    ]
    return (
        replace(ledger, given=unsure(ledger.given, added), late_tags=late, answers=answers, votes=votes),
        given,
        notes,
    )


def take_corrections(ledger: Ledger, written: dict[str, str], entries: Sequence[Entry], data: Dataset) -> Intake:
    """Take in what was changed in labels.csv since it was `written`: a new label, or an emptied one."""
    problems, notes, taken = [], [], ledger.copy()
    resolved = list(resolve(entries, Names(written), data))
    edited = [(entry, id_) for entry, id_ in resolved if loose(entry.answer) != loose(written.get(id_ or "", ""))]
    classes = _classes(ledger, [entry for entry, _ in edited])
    said: dict[str, Entry] = {}
    for entry, id_ in resolved:
        if id_ and loose((first := said.setdefault(id_, entry)).answer) != loose(entry.answer):
            problems.append(f"{entry.where}: {entry.answer!r} contradicts {first.answer!r} in {first.where}.")
    for entry, id_ in edited:
        name = classes.find(entry.answer)
        if id_ is None:
            problems.append(_unknown_id(entry, data))
        elif not entry.answer:
            taken.withdraw(id_)
        elif name is None:
            problems.append(_unknown_class(entry, ledger, classes))
        elif id_ in ledger.given and name != ledger.given[id_] and ledger.together(ledger.given[id_], name) == name:
            taken.complete(id_, Vote(label=name, by=entry.by, source=SHEET))
        elif entry.source == SECOND_LOOK or (id_ in written and id_ not in ledger.given):
            # The name beside a corrected answer is that of whoever gave the old one.
            stale = any(fold(entry.by) == fold(vote["by"]) for vote in ledger.votes.get(id_, []))
            taken.record(id_, Vote(label=name, by="" if stale else entry.by, source=SECOND_LOOK))
        elif id_ not in ledger.given:
            taken.record(id_, Vote(label=name, by=entry.by, source=SHEET))
        elif name == ledger.given[id_]:
            taken.withdraw(id_)
        else:
            problems.append(_conflict(entry, ledger.given[id_], data.where(id_)))
    if lost := [id_ for id_ in ledger.answers if id_ in written and id_ not in said]:
        notes.append(f"labels.csv lacked id {listed(lost)}; restored. To withdraw an answer, empty its label cell.")
    return Intake(taken, problems, notes)


def take_answers(ledger: Ledger, entries: Sequence[Entry], data: Dataset) -> Intake:
    """Take in every sound answer of the sheets. People may differ, but no one may contradict themselves."""
    problems, taken, skipped = [], ledger.copy(), list(ledger.skipped)
    entries = [entry for entry in entries if entry.answer]
    classes = _classes(ledger, entries)
    origin: dict[str, str] = {}
    for entry, id_ in resolve(entries, Names(ledger.asked), data):
        name = classes.find(entry.answer)
        if id_ is None:
            problems.append(_unknown_id(entry, data))
        elif name is None and entry.answer == SKIP:
            skipped.append(id_)
        elif name is None:
            problems.append(_unknown_class(entry, ledger, classes))
        elif name != (label := taken.label_of(id_)) and (both := taken.together(label, name)):
            if both != label:
                taken.complete(id_, Vote(label=both, by=entry.by, source=SHEET))
        elif other := _contradicted(taken, id_, name, entry.by):
            where = data.where(id_) if other == ledger.given.get(id_) else origin.get(id_, "labels.csv")
            people = " If two people differ, name them in a column 'answered by'." * (id_ in origin and not entry.by)
            problems.append(_conflict(entry, other, where) + people)
        elif entry.by or id_ not in taken.answers:
            taken.record(id_, Vote(label=name, by=entry.by, source=SHEET))
            origin.setdefault(id_, entry.where)
        if id_ and name and ledger.tags and _is_partial(name, ledger.tags):  # they have looked, and cannot tell
            skipped.append(id_)
    taken = replace(taken, skipped=list(dict.fromkeys(skipped)))
    new = [name for name in taken.all_classes() if name not in ledger.all_classes()]
    return Intake(taken, problems, [routine(f"New {ledger.noun} from the answers: {listed(new, 20)}.")] * bool(new))


def take_second_looks(ledger: Ledger, entries: Sequence[Entry], data: Dataset) -> Intake:
    """A class confirms or corrects the row's label. A question mark leaves it, and ends the asking."""
    problems, taken, classes = [], ledger.copy(), ledger.names()
    said: dict[str, tuple[str, Entry]] = {}
    for entry, id_ in resolve([entry for entry in entries if entry.answer], Names(ledger.queried), data):
        label = ledger.label_of(id_ or "")
        name = classes.find(entry.answer) or (label if entry.answer == SKIP else None)
        if id_ is None:
            problems.append(_unknown_id(entry, data))
        elif label is None:
            problems.append(f"{entry.where}: id {entry.id} has no label to check. Move the answer to to_label.csv.")
        elif name is None:
            problems.append(_unknown_class(entry, ledger, classes))
        elif (first := said.setdefault(id_, (name, entry)))[0] != name:
            problems.append(_conflict(entry, first[0], first[1].where))
        elif label != name and not ledger.together(label, ledger.queried.get(id_, label)):  # it was changed meanwhile
            problems.append(_conflict(entry, label, "labels.csv" if id_ in ledger.answers else data.where(id_)))
        else:
            taken.record(id_, Vote(label=name, by=entry.by, source=SECOND_LOOK))
    return Intake(taken, problems, [])


def check_against_input(ledger: Ledger, data: Dataset, accept_changes: bool) -> Intake:
    """An answer holds only for the row that the user was shown, and must not contradict the input unawares."""
    problems, notes, answers, seen = [], [], ledger.answers, dict(ledger.seen)
    for id_ in [id_ for id_ in answers if id_ in data.rows]:
        cells = data.cells(id_)
        if (change := _change(seen.setdefault(id_, cells), cells)) and not accept_changes:
            problems.append(f"{data.where(id_)} (id {id_}) has changed since it was asked for: {change}. {_undo(data)}")
        elif change:
            seen[id_] = cells
        if not ledger.together(ledger.given.get(id_, answers[id_]), answers[id_]) and not ledger.overrules_input(id_):
            problems.append(
                f"{data.where(id_)} (id {id_}) is labeled {ledger.given[id_]!r}, but labels.csv has {answers[id_]!r}. "
                "Make them agree."
            )
    if gone := [id_ for id_ in answers if id_ not in data.rows]:
        notes.append(f"{data.name} no longer has id {listed(gone)}. Those answers stay in labels.csv, unused.")
    return Intake(replace(ledger, seen=seen), problems, notes)


def _contradicted(ledger: Ledger, id_: str, name: str, by: str) -> str | None:
    """The label that this answer goes against, if that is a mistake and no disagreement between people."""
    own = [vote["label"] for vote in ledger.votes.get(id_, []) if fold(vote["by"]) == fold(by)]
    if name in own[-1:] and not ledger.is_settled(id_):  # read before, and perhaps outvoted
        return None
    other = next(reversed(own), None) if by else ledger.label_of(id_)
    return None if other == name else other


def _keys(label_column: str, id_column: str, numbered: bool) -> str:
    return f"--label {label_column!r} and " + ("no --id" if numbered else f"--id {id_column!r}")


def resolve(entries: Sequence[Entry], expected: Names, data: Dataset) -> Iterator[tuple[Entry, str | None]]:
    """Each entry's id. Those that were written to the sheet come first: 123 is then what is left of 00123."""
    everyone = None
    for entry in entries:
        if entry.exact:
            yield entry, entry.id if entry.id in data.rows or entry.id in expected.alike(entry.id) else None
        elif expected.alike(entry.id):
            yield entry, expected.find(entry.id)
        else:
            everyone = everyone or Names(data.rows.index)
            yield entry, everyone.find(entry.id)


def _classes(ledger: Ledger, entries: Sequence[Entry]) -> Names:
    """The classes that an answer may name. Until two are known, answers bring their own, barring a likely typo."""
    known = ledger.all_classes()
    if len(known) >= 2:
        return ledger.names(known)
    usual = usual_spellings(named := ledger.named_in(entry.answer for entry in entries))
    for name, count in Counter(usual[name] for name in named).most_common():
        typo = count == 1 and any(resembles(name, other) for other in known)
        if name not in ("", SKIP) and "\ufffd" not in name and not typo and not Names(known).alike(name):
            known.append(name)
    return ledger.names(known)


def _is_partial(label: str, separator: str) -> bool:
    return any(parsed(label, separator)[1:])


def _change(before: dict[str, str], now: dict[str, str]) -> str | None:
    """The first real difference between two versions of a row. Columns may come and go, and numbers be rounded."""
    if not (shared := [name for name in before if name in now]):
        return "all its columns are different"
    for name in shared:
        if name + PIXELS in shared:  # an image may move
            continue
        if name.endswith(PIXELS) and before[name] != now[name]:
            return f"{name.removesuffix(PIXELS)!r} is now another picture"
        old, new = number(before[name]), number(now[name])
        close = old is not None and new is not None and math.isclose(old, new, rel_tol=1e-5)
        if not close and fold(before[name]) != fold(now[name]) and not {fold(before[name]), fold(now[name])} <= GAPS:
            return f"{name!r} was {before[name][:40]!r} and is now {now[name][:40]!r}"
    return None


def _undo(data: Dataset) -> str:
    order = "With no --id, rows must keep their order. " if data.numbered else ""
    return f"{order}Undo that, or add --accept-changes if it is still the same case."


def _unknown_id(entry: Entry, data: Dataset) -> str:
    return f"{entry.where}: the id {entry.id!r} matches no single row of {data.name}. Correct it."


def _unknown_class(entry: Entry, ledger: Ledger, names: Names) -> str:
    if "\ufffd" in entry.answer:
        return f'{entry.where}: {entry.answer!r} lost a letter when the sheet was saved. Save it as "CSV UTF-8".'
    classes, strange = (
        (names.tags, names.strange(entry.answer)) if isinstance(names, TagNames) else (ledger.all_classes(), [])
    )
    name, known = next(iter(strange), entry.answer), f" ({listed(classes)})" * bool(classes)
    return (
        f"{entry.where}: {name!r} is not one of the {ledger.noun}{known}. "
        f"Correct it, or add --class {name!r} if it is a new one."
    )


def _conflict(entry: Entry, other: str, where: str) -> str:
    return f"{entry.where}: id {entry.id} is answered {entry.answer!r}, but {where} has {other!r}. Make them agree."
