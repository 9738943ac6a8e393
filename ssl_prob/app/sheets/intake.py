"""The rules by which the rows of a sheet become events. Nothing here touches a file."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

from ssl_prob.app.dataset.label_column import on_placeholder, refuse_quantities
from ssl_prob.app.dataset.reading import Dataset
from ssl_prob.app.sheets.numbers import held_back, is_rounded, number_of
from ssl_prob.app.sheets.tables import LOOKED_AGAIN, number_in, resolve, version
from ssl_prob.app.workspace.following import Intake, established, file_label, given, with_classes
from ssl_prob.errors import routine
from ssl_prob.features.cells import Names, fold, listed, loose, number, resembles, usual_spellings
from ssl_prob.labels.suspicious import placeholders
from ssl_prob.labels.types import CLASS, Label, NumberType, contradicts
from ssl_prob.loop.events import Answered, Retracted, Skipped
from ssl_prob.loop.history import History, apply, last_words
from ssl_prob.storage.sheets import Entry

SKIP = "?"
MANY_WITHDRAWN = 5  # answers; to empty every cell of as many looks like an accident


def take_corrections(
    history: History, written: Mapping[str, str], entries: Sequence[Entry], data: Dataset, accept: bool
) -> Intake:
    """Take in what the user changed in labels.csv: a new label, or an emptied one. `written` is what it last had."""
    problems = []
    lines = list(resolve(entries, Names(written), data))
    said: dict[str, Entry] = {}
    for entry, id_ in lines:
        if id_ and loose((first := said.setdefault(id_, entry)).answer) != loose(entry.answer):
            problems.append(f"{entry.where}: {entry.answer!r} contradicts {first.answer!r} in {first.where}.")
    restoring = not written  # the log is new, and labels.csv is all that is left of the old one
    edits = [(entry, id_) for entry, id_ in lines if restoring or _is_edited(entry, written.get(id_ or "", ""))]
    history = _with_brought_classes(history, [entry for entry, _ in edits], data).draft()
    names = Names(history.classes)
    withdrawn = []
    sound, far = (edits, []) if restoring else held_back(history, edits)
    problems += far
    for entry, id_ in sound:
        label = _label(history, entry, names)
        current = history.labels.get(id_ or "")
        if id_ is None:
            problems.append(_unknown_id(entry, data))
        elif label is None and entry.answer:
            problems.append(_unknown_class(entry, history, names))
        elif label == current or is_rounded(label, current):
            continue
        elif not restoring and number_in(entry.version) not in (None, history.acted.get(id_, 0)):
            problems.append(
                f"{entry.where}: id {id_} is changed in an old copy of this file, and has had another answer since. "
                f"To change it anyway, empty its 'row version'; if not, delete that row."
            )
        elif label is None or label == file_label(history, id_):
            withdrawn += [id_] if given(history.answers.get(id_, {})) else []
        elif id_ in data.labels and entry.source != LOOKED_AGAIN and contradicts(label, file_label(history, id_) or {}):
            problems.append(_conflict(entry, data.labels[id_], data.where(id_)))
        else:
            apply(history, _correction(history, id_, label, entry))
    notes = []
    if len(withdrawn) >= MANY_WITHDRAWN and not accept and not any(entry.answer for entry in entries):
        problems.append(
            f"labels.csv: every label is empty, which would withdraw {len(withdrawn):,} answers. Delete the file to "
            "have it written again, or add --accept-changes if they should go."
        )
    elif withdrawn:
        history = history.after([Retracted([number for id_ in withdrawn for number in given(history.answers[id_])])])
        notes.append(
            f"Edits in labels.csv have withdrawn the answers of {len(withdrawn):,} of its rows: id {listed(withdrawn)}."
        )
    if lost := [id_ for id_ in written if id_ not in said and given(history.answers.get(id_, {}))]:
        notes.append(f"labels.csv lacked id {listed(lost)}; restored. To withdraw an answer, empty its label cell.")
    return Intake(history, problems, notes)


def take_answers(history: History, entries: Sequence[Entry], data: Dataset) -> Intake:
    """Take in every sound answer of the sheets. People may differ, but no one may contradict themselves."""
    marks = {SKIP, *map(fold, history.options.get("missing_label", ()))}
    entries = [entry for entry in entries if entry.answer]
    before = established(history, data)
    history = _with_brought_classes(
        history, [entry for entry in entries if fold(entry.answer) not in marks], data
    ).draft()
    names = Names(history.classes)
    origin: dict[str, str] = {}
    lines, problems = held_back(history, list(resolve(entries, Names(asked_rows(history)), data)))
    for entry, id_ in lines:
        label = None if history.type.numeric and fold(entry.answer) in marks else _label(history, entry, names)
        if id_ is None:
            problems.append(_unknown_id(entry, data))
            continue
        if label is None and fold(entry.answer) not in marks:
            problems.append(_unknown_class(entry, history, names))
            continue
        own = {} if history.is_vague(id_) else _own_label(history, id_, entry.by)
        is_repeat = label is None or (label.items() <= own.items() and id_ in history.labels)
        other = (
            own
            if entry.by or history.is_vague(id_) or (is_repeat and not history.is_settled(id_))
            else history.labels.get(id_, {}) | own
        )
        if label is not None and contradicts(label, other):
            cell = history.type.spelled(other, history.classes)
            where = data.where(id_) if other == file_label(history, id_) else origin.get(id_, "labels.csv")
            people = (
                " If two people differ, name them in a column 'answered by'." if id_ in origin and not entry.by else ""
            )
            problems.append(_conflict(entry, cell, where) + people)
            continue
        if label is not None and not is_repeat:
            apply(
                history,
                Answered(
                    id_, label, entry.by, second_look=history.is_vague(id_) and history.is_settled(id_), note=entry.note
                ),
            )
            origin.setdefault(id_, entry.where)
        if not history.is_labeled(id_) and not _is_skipped_in_this_round(
            history, id_
        ):  # they have looked, and cannot tell
            apply(history, Skipped(id_, entry.by))
    new = sorted(established(history, data) - before)
    return Intake(
        history, problems, [routine(f"New {history.type.plural} from the answers: {listed(new, 20)}.")] if new else []
    )


def take_second_opinions(history: History, entries: Sequence[Entry], data: Dataset) -> Intake:
    """They are answers like any other, if they name someone who did not give the first. A skip ends the asking."""
    problems = []
    named = []
    skips = []
    for entry, id_ in resolve([entry for entry in entries if entry.answer], Names(map(str, history.labels)), data):
        people = {fold(answer.by) for answer in history.answers.get(id_ or "", {}).values()}
        if id_ and entry.answer == SKIP:
            skips += [] if id_ in history.skips else [Skipped(id_, entry.by)]
        elif not entry.by:
            problems.append(
                f"{entry.where}: a second answer needs a name. Write it under 'answered by', or add --by NAME."
            )
        elif people == {fold(entry.by)}:
            problems.append(
                f"{entry.where}: {entry.by} gave the first answer too. Have someone else answer, and write their name "
                "under 'answered by'."
            )
        else:
            named.append(entry)
    history, more_problems, notes = take_answers(history.after(skips), named, data)
    return Intake(history, problems + more_problems, notes)


def take_second_looks(history: History, entries: Sequence[Entry], data: Dataset, queried: Mapping[str, str]) -> Intake:
    """A class confirms or corrects the row's label. A question mark leaves it, and ends the asking."""
    history = history.draft()
    names = Names(history.classes)
    said: dict[str, tuple[Label, Entry]] = {}
    answered = [entry for entry in entries if entry.answer]
    lines, problems = held_back(history, list(resolve(answered, Names(queried), data)))
    for entry, id_ in lines:
        current = history.labels.get(id_ or "")
        label = _label(history, entry, names)
        if label is None and entry.answer == SKIP:
            label = current
        shown = _label(history, entry._replace(answer=queried.get(id_ or "", ""), typed=False), names) or {}
        if id_ is None:
            problems.append(_unknown_id(entry, data))
        elif current is None:
            problems.append(f"{entry.where}: id {entry.id} has no label to check. Move the answer to to_label.csv.")
        elif label is None:
            problems.append(_unknown_class(entry, history, names))
        elif (first := said.setdefault(id_, (label, entry)))[0] != label:
            problems.append(_conflict(entry, history.type.spelled(first[0], history.classes), first[1].where))
        elif label != current and contradicts(current, shown):  # it was changed meanwhile
            problems.append(
                _conflict(entry, history.spelled(id_), "labels.csv" if given(history.answers[id_]) else data.where(id_))
            )
        elif label != current or not history.is_settled(id_):
            apply(history, Answered(id_, _in_place_of(current, label), entry.by, second_look=True, note=entry.note))
    return Intake(history, problems, [])


def asked_rows(history: History) -> set[str]:
    return {str(row) for batch, _ in history.rounds for row in batch.rows}


def _is_edited(entry: Entry, written: str) -> bool:
    number = number_in(entry.version)
    return loose(entry.answer) != loose(written) if number is None else version(number, entry.answer) != entry.version


def _correction(history: History, id_: str, label: Label, entry: Entry) -> Answered:
    """To add tags that were unknown is a plain answer. The name beside a label is that of whoever gave the old one."""
    current = history.labels.get(id_, {})
    stale = any(fold(entry.by) == fold(answer.by) for answer in history.answers.get(id_, {}).values())
    overrules = entry.source == LOOKED_AGAIN or not current.items() <= label.items()
    return Answered(id_, _in_place_of(current, label), "" if stale else entry.by, second_look=overrules)


def _in_place_of(old: Label, new: Label) -> Label:
    """A tag that the new label leaves open is withdrawn."""
    return dict.fromkeys(old) | new


def _own_label(history: History, id_: str, by: str) -> Label:
    answers = history.answers.get(id_, {})
    words = {key: last_words(answers, key).get(fold(by)) for key in history.type.keys(history.classes)}
    return {key: word for key, word in words.items() if word is not None}


def _is_skipped_in_this_round(history: History, id_: str) -> bool:
    return id_ in history.skips and (not history.rounds or history.acted[id_] > history.rounds[-1].at.number)


def _label(history: History, entry: Entry, names: Names) -> Label | None:
    kind = history.type
    if not isinstance(kind, NumberType):
        return kind.parsed(entry.answer, history.classes, names)
    with suppress(ValueError):
        return {CLASS: number_of(entry, kind.style)}
    return None


def _with_brought_classes(history: History, entries: Sequence[Entry], data: Dataset) -> History:
    """Until two classes are known, answers bring their own, barring a likely typo or a mark for no label."""
    known = sorted(established(history, data))
    if len(known) >= 2:
        return history
    declared = history.options.get("classes", ())
    named = [name for entry in entries for name in history.type.named_in(entry.answer)]
    usual = usual_spellings(named)
    refuse_quantities(Counter([*known, *map(usual.__getitem__, filter(None, named))]), declared, data.label_column)
    barred = {"", *placeholders([*known, *usual.values()])}
    brought: list[str] = []
    for name, count in Counter(usual[name] for name in named).most_common():
        typo = count == 1 and any(resembles(name, other) for other in (*known, *brought))
        if (
            name not in barred
            and "\ufffd" not in name
            and not typo
            and not Names([*history.classes, *brought]).alike(name)
        ):
            brought.append(name)
    return with_classes(history, data, brought) if brought else history


def _unknown_id(entry: Entry, data: Dataset) -> str:
    return f"{entry.where}: the id {entry.id!r} matches no single row of {data.name}. Correct it."


def _unknown_class(entry: Entry, history: History, names: Names) -> str:
    kind = history.type
    if isinstance(kind, NumberType):
        try:
            number_of(entry, kind.style)
        except ValueError as error:
            return f"{entry.where}: {error}"
    if "\ufffd" in entry.answer:
        return f'{entry.where}: {entry.answer!r} lost a letter when the sheet was saved. Save it as "CSV UTF-8".'
    name = next((name for name in history.type.named_in(entry.answer) if names.find(name) is None), entry.answer)
    if name in placeholders([*history.classes, name]):
        return f"{entry.where}: {on_placeholder(name, history.type.noun)} To skip a row, write {SKIP}."
    known = f" ({listed(history.classes)})" if history.classes else ""
    are_numbers = all(number(each) is not None for each in (name, *history.classes))
    return (
        f"{entry.where}: {name!r} is not one of the {history.type.plural}{known}. "
        f"Correct it, or add --class {name!r} if it is a new one."
        + (" If the labels are quantities, add --numeric." if are_numbers else "")
    )


def _conflict(entry: Entry, other: str, where: str) -> str:
    return f"{entry.where}: id {entry.id} is answered {entry.answer!r}, but {where} has {other!r}. Make them agree."
