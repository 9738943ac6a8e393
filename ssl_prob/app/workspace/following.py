"""Bring a history up to date with the options, and with the input as it is now. Nothing here touches a file."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from ssl_prob.app.dataset.label_column import MAX_CLASSES, sorted_classes
from ssl_prob.app.dataset.reading import PIXELS, Dataset
from ssl_prob.app.options import Options, for_label_type
from ssl_prob.errors import routine
from ssl_prob.features.cells import GAPS, Names, fold, listed, number, resembles, spell
from ssl_prob.labels.evidence import likelihoods_of
from ssl_prob.labels.tag_cells import is_tag
from ssl_prob.labels.types import CLASS, EITHER, Label, LabelType, NumberType, contradicts, label_type, options_of
from ssl_prob.loop.class_changes import successors
from ssl_prob.loop.costs import NO_TAGS
from ssl_prob.loop.events import FILE, Answered, ClassesSet, Event, Id, Renamed, Retracted, Started
from ssl_prob.loop.history import Answers, History, resolved, shuffled
from ssl_prob.loop.people import second_opinions

LONGEST_DESCRIPTION = 500


class Intake(NamedTuple):
    history: History
    problems: list[str]  # by row; each needs the user's decision
    notes: list[str]


def follow_input(history: History, data: Dataset, options: Options) -> Intake:
    """A label of the file that contradicts an answer waits for `check_against_input`."""
    before = history
    label = history.options.get("label") or data.label_column
    if fold(label) != fold(data.label_column) and (history.answers or not data.labels):
        raise ValueError(f"This work folder was made with --label {label!r}. Use that, or another --out.")
    kind = NumberType(data.style) if options.numeric else label_type(options.tags or "")
    history = history.after(_change_of_type(history, kind))
    stored = options._replace(
        label=data.label_column,
        encoder=history.options.get("encoder"),
        guesses=list(data.guesses),
        error_costs=[] if kind.numeric else history.options.get("error_costs", []),
        classes=list(dict.fromkeys(_as_named_now(history, name) for name in options.classes)),
        positive=options.positive
        and _as_named_now(history, Names(history.classes).find(options.positive) or options.positive),
    )
    history = history.after(history.setting(stored._asdict() | options_of(kind) | data.layout._asdict() | {"seed": 0}))
    history = history.after(history.with_rows(data.rows.index.tolist()))
    history = with_classes(history, data)
    history = _with_costs(history, options.error_costs)
    history, _ = _with_file_labels(history, data)
    history, guessed = _with_guessed_classes(history, data)
    history, notes = _with_first_labels(history, data, before)
    return Intake(history, [], [*guessed, *notes, *_on_new_tags(before, history)])


def with_classes(history: History, data: Dataset, brought: Iterable[str] = ()) -> History:
    """With the classes that are declared, in use or aimed at. Answers have `brought` some, which earlier ones lack."""
    kind = history.type
    declared = history.options.get("classes", [])
    winning = {*declared, *_named_in_file(history, data)}  # one class has one spelling
    names = Names(winning)
    pairs = [(old, new) for old in history.classes if old not in winning and (new := names.find(old))]
    history = history.after([Renamed(pairs, source=FILE)] if pairs else [])
    known = {*established(history, data), *brought}
    positive = history.options.get("positive")
    positive = Names(known).find(positive or "") or positive
    classes = sorted_classes({*known, positive} if positive else known, kind.plural)
    ordered = len(classes) > 1 and set(declared) == set(classes)
    classes = declared if ordered else classes
    events = history.setting({"ordered": ordered, "positive": positive})
    if tuple(classes) != history.classes:
        events.append(ClassesSet(classes, absent=bool(brought) or not history.classes))
    return history.after(events)


def established(history: History, data: Dataset) -> set[str]:
    """The classes that are declared, or named by the file, its guesses or an answer. --positive alone may be a slip."""
    labels = {tuple(answer.label.items()) for answers in history.answers.values() for answer in given(answers).values()}
    answered = {name for label in labels for name in history.type.names_in(dict(label))}
    guessed = history.options.get("guessed_classes", []) if data.guesses else []
    guessed = {name for old in guessed for name in history.descendants(old)}
    return {*history.options.get("classes", []), *_named_in_file(history, data), *guessed, *answered}


def check_positive(positive: str | None, known: set[str], plural: str) -> None:
    """Until the labels name two classes, it may be one that they lack."""
    if positive and positive not in known and (len(known) >= 2 or any(resembles(positive, name) for name in known)):
        raise ValueError(
            f"--positive {positive!r} is not one of the {plural} ({listed(sorted(known))}). "
            f"Correct it, or add --class {positive!r} if no row has that label yet."
        )


def check_costs(history: History, known: set[str]) -> None:
    """Until the labels name two classes, the costs may name those that they lack."""
    for true, predicted, _ in history.options.get("error_costs", ()):
        forget = f"--error-cost {true!r} {predicted!r} 1 forgets a cost that an earlier run set."
        if history.type.separator:
            raise ValueError(f"{NO_TAGS} Leave out --error-cost. {forget}")
        if len(known) >= 2 and (unknown := [name for name in (true, predicted) if name not in known]):
            raise ValueError(
                f"--error-cost names {unknown[0]!r}, which is not one of the classes ({listed(sorted(known))}). "
                f"Correct it, or add --class {unknown[0]!r} if no row has that label yet. {forget}"
            )


def check_against_input(history: History, data: Dataset, shown: Mapping[str, dict[str, str]], accept: bool) -> Intake:
    """An answer holds only for the row that the user was `shown`, and must not contradict the input unawares."""
    history, conflicts = _with_file_labels(with_classes(history, data), data)
    problems = [
        f"{data.where(id_)} (id {id_}) is labeled {data.labels[id_]!r}, but labels.csv has "
        f"{history.spelled(id_)!r}. Make them agree."
        for id_ in conflicts
    ]
    answered = answered_rows(history)
    order = "With no --id, rows must keep their order. " if data.layout.numbering else ""
    for id_ in [] if accept else [id_ for id_ in answered if id_ in shown and id_ in data.rows]:
        if change := _change(shown[id_], data.cells(id_)):
            problems.append(
                f"{data.where(id_)} (id {id_}) has changed since it was asked for: {change}. {order}Undo that, or add "
                "--accept-changes if it is still the same case."
            )
    gone = [id_ for id_ in answered if id_ not in data.rows]
    notes = [f"{data.name} no longer has id {listed(gone)}. Those answers stay in labels.csv, unused."] if gone else []
    return Intake(history, problems, notes)


def given(answers: Answers) -> Answers:
    """Those that are not the file's."""
    return {number: answer for number, answer in answers.items() if answer.source != FILE}


def answered_rows(history: History) -> list[str]:
    return [str(id_) for id_, answers in history.answers.items() if given(answers)]


def due_twice(history: History, data: Dataset, by: str = "") -> list[str]:
    """The rows that wait for a second person's answer, less those that `by` has answered, or anyone has skipped."""
    share = history.options.get("twice")
    due = second_opinions(history, share, by) if share else []
    return [str(id_) for id_ in due if id_ in data.index.position and id_ not in history.skips]


def file_label(history: History, id_: Id) -> Label | None:
    return next((answer.label for answer in history.answers.get(id_, {}).values() if answer.source == FILE), None)


def with_numbers(history: History, data: Dataset) -> History:
    """As a job whose labels are numbers. It has none yet."""
    if history.labels or history.classes or data.guesses:
        raise ValueError("This job has classes already. To label with numbers, start the command again with --numeric.")
    goal = for_label_type(Options(goal=history.options["goal"], numeric=True), Options()).goal
    return history.after(history.setting(options_of(NumberType(data.style)) | {"goal": goal, "error_costs": []}))


def numbers_besides(history: History, ids: Collection[str]) -> list[float]:
    """The labels of the other rows."""
    return [label[CLASS] for id_, label in history.labels.items() if id_ not in ids]


def in_step(history: History, data: Dataset) -> History:
    """With the classes and the file's labels as they are after a change of the classes, or its undoing."""
    return _with_file_labels(with_classes(history, data), data)[0]


def class_name(history: History, typed: str, besides: str | None = None) -> str:
    """The class that someone means, which may be a new one. It is not taken for the class `besides`."""
    if history.type.numeric:
        raise ValueError("The labels are numbers, so there are no classes.")
    name = spell(" ".join(typed.split()))
    separator = history.type.separator
    if known := Names(other for other in history.classes if other != besides).find(name):
        return known
    if name in ("", "?"):
        raise ValueError("Give it a name. A question mark is kept for skipped rows.")
    if separator and not is_tag(name, separator):
        raise ValueError(f"A tag cannot hold {separator!r}, begin with '?', or be called 'none'. Choose another name.")
    if besides is None and len(history.classes) >= MAX_CLASSES:
        raise ValueError(f"There are {MAX_CLASSES} {history.type.plural} already, which is the limit.")
    return name


def description(typed: str) -> str:
    """Of a class, on one line."""
    text = spell(" ".join(typed.split()))
    if len(text) > LONGEST_DESCRIPTION:
        raise ValueError(f"A description has at most {LONGEST_DESCRIPTION} characters. Shorten it.")
    return text


def former_names(history: History) -> list[str]:
    """Those that the file may still use."""
    return [name for revision in history.revisions for name in successors(revision.change)]


def _with_guessed_classes(history: History, data: Dataset) -> tuple[History, list[str]]:
    """With the classes that only the guesses name. The log keeps those, as they stay when labels come."""
    if not data.guesses:
        return history, []
    from ssl_prob.loop.arguments import classes_from_guesses

    known = established(history, data)
    unproven = [name for name in history.classes if name not in known]  # --positive, if the guesses have it too
    named = history.after([ClassesSet(sorted(known))] if unproven and not history.labels else [])
    new = [name for name in named.after(classes_from_guesses(named, data.X)).classes if name not in named.classes]
    if not new:
        return history, []
    guessed = [*history.options.get("guessed_classes", []), *new]
    history = with_classes(history.after(history.setting({"guessed_classes": guessed})), data, new)
    note = (
        f"The guesses name the {history.type.plural} {listed(sorted(new), 20)}. If one is no {history.type.noun}, "
        "remove or merge it on the page, or with ssl-prob classes."
    )
    return history, [note if known else routine(note)]


def _with_costs(history: History, given: Sequence[Sequence[Any]]) -> History:
    names = Names(history.classes)
    costs = {}
    for *pair, cost in given:
        costs[tuple(_as_named_now(history, names.find(name) or name) for name in pair)] = cost
    kept = [[true, predicted, cost] for (true, predicted), cost in costs.items() if cost != 1 and true != predicted]
    return history.after(history.setting({"error_costs": kept}) if given else [])


def _as_named_now(history: History, name: str) -> str:
    """A command that is run again may still have a name that was changed."""
    return name if name in history.classes else next(iter(history.descendants(name)), name)


def _spelled_in_file(history: History, data: Dataset) -> set[str]:
    return {name for cell in set(data.labels.values()) for name in history.type.named_in(cell)}


def _named_in_file(history: History, data: Dataset) -> set[str]:
    return {name for old in _spelled_in_file(history, data) for name in history.descendants(old)}


def _change_of_type(history: History, kind: LabelType) -> list[Event]:
    """Until there are answers, it can still be changed how the labels are read. Classes such as 12 become numbers."""
    before = history.type
    if (kind.separator, kind.numeric) == (before.separator, before.numeric) or not history.answers:
        return []
    every = {number: answer for answers in history.answers.values() for number, answer in answers.items()}
    answers = [answer for _, answer in sorted(given(every).items())]
    keep = "Keep to that, or use another --out."
    if answers and before.numeric:
        raise ValueError(f"The answers in this work folder are numbers. {keep}")
    if answers and (before.separator or kind.separator):
        was = f"--tags {before.separator!r}" if before.separator else "no --tags"
        raise ValueError(f"The answers in this work folder were read with {was}. {keep}")
    retold = [replace(answer, label=_as_number(answer, kind)) for answer in answers]
    return [Retracted(list(every)), *history.setting(options_of(kind)), *retold]


def _as_number(answer: Answered, kind: LabelType) -> Label:
    cell = EITHER.join(map(str, likelihoods_of(answer.label[CLASS])))
    label = kind.parsed(cell, (), Names(()))
    if label is None:
        raise ValueError(
            f"The answers in this work folder are classes, and {cell!r} (id {answer.row}) cannot be read as a number. "
            "Keep to classes, or use another --out."
        )
    return label


def _with_file_labels(history: History, data: Dataset) -> tuple[History, list[str]]:
    """With the file's labels as its answers. Also gives the rows on which a new one contradicts what people said.

    The file speaks of the tags that it names anywhere, and of those that were there when it got its first label.
    """
    kind = history.type
    before = {str(id_): label for id_ in history.answers if (label := file_label(history, id_)) is not None}
    spoken: set[str] = _named_in_file(history, data).union(*before.values()) if before else set(history.classes)
    spoken |= {old for old in former_names(history) if spoken.intersection(history.descendants(old))}
    classes = sorted({*_spelled_in_file(history, data), *(spoken - {CLASS})})
    names = Names(classes)
    keys = kind.keys(history.classes)

    @cache
    def parsed(cell: str) -> Label | None:
        said = kind.parsed(cell, classes, names) or {}
        label = {key: value for key, value in history.revised(said).items() if key in keys}
        return label if label or not keys else None

    retracted: list[int] = []
    events: list[Event] = []
    conflicts = []
    for id_ in [*data.labels, *(id_ for id_ in before if id_ not in data.labels and id_ in data.rows)]:
        old = before.get(id_)
        new = parsed(data.labels[id_]) if id_ in data.labels else None
        old = old and {key: old[key] for key in keys if key in old}
        if new == old or (new and old and history.revisions and not kind.separator and not contradicts(new, old)):
            continue
        answers = history.answers.get(id_, {})
        # A second look that only confirmed the file's label goes with it.
        stale = [
            n
            for n, each in answers.items()
            if each.source == FILE or (each.second_look and old and not contradicts(each.label, old))
        ]
        rest = {n: answer for n, answer in answers.items() if n not in stale}
        if new and (old is None or contradicts(new, old)) and contradicts(new, resolved(rest, keys, history.type)):
            conflicts.append(id_)
            continue
        retracted += stale if not (new and old) or contradicts(new, old) else set(answers) - set(given(answers))
        if new is not None:
            events.append(Answered(id_, new, source=FILE))
    return history.after([*([Retracted(sorted(retracted))] if retracted else []), *events]), conflicts


def _with_first_labels(history: History, data: Dataset, before: History) -> tuple[History, list[str]]:
    """A label that the file gains once answers come in may follow from them, so it is never a random one."""
    asked = {row for batch, _ in history.rounds for row in batch.rows}
    own = [id_ for id_ in data.labels if id_ not in asked]
    origin = history.options.get("first_labels")
    notes = []
    if asked.isdisjoint(history.labels):
        start = Started(own, len(data.rows))
        history = history.after([] if start == history.start else [start])
    elif origin != "chosen" and (late := set(own).difference(before.labels, history.start.rows)):
        notes.append(
            f"The {len(late):,} labels that {data.name} gained teach the model, but are not taken to be random."
        )
    # A count or a search loses little by doing without labels of unknown origin, and would be far off if it were wrong.
    assumed = not origin and history.options["goal"] in ("classify", "predict")
    random = history.start.rows if assumed or origin == "random" else []
    if set(random) != set(history.options.get("random_rows", ())):
        history = history.after(history.setting({"random_rows": shuffled(random, 0)}))
    return history.after(history.setting({"assumed": assumed})), notes


def _on_new_tags(before: History, history: History) -> list[str]:
    new = [key for key in history.type.keys(history.classes) if key not in before.type.keys(before.classes)]
    if not any(key not in label for key in new for label in history.labels.values()):
        return []
    return [
        f"The tag {listed(new)} is new, so it is unknown on the rows that were labeled before, and those may be asked "
        f"for again. labels.csv marks them {'?' + new[0]!r}: where you know, delete that or only its question mark."
    ]


def _change(before: dict[str, str], now: dict[str, str]) -> str | None:
    """The first real difference between two versions of a row. Columns may come and go, and numbers be rounded."""
    shared = [name for name in before if name in now]
    if before and not shared:
        return "all its columns are different"
    for name in shared:
        if before[name] == now[name] or name + PIXELS in shared:  # an image may move
            continue
        if name.endswith(PIXELS):
            return f"{name.removesuffix(PIXELS)!r} is now another picture"
        old, new = number(before[name]), number(now[name])
        close = old is not None and new is not None and math.isclose(old, new, rel_tol=1e-5)
        if not close and fold(before[name]) != fold(now[name]) and not {fold(before[name]), fold(now[name])} <= GAPS:
            return f"{name!r} was {before[name][:40]!r} and is now {now[name][:40]!r}"
    return None
