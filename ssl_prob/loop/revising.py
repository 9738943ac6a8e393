"""Changes of the classes and their undoing, checked before anything changes."""

from collections.abc import Mapping

from ssl_prob.features.cells import listed
from ssl_prob.labels.evidence import Name, likelihoods_of
from ssl_prob.labels.types import CLASS, distinct, name_of
from ssl_prob.loop.class_changes import changed_names, described
from ssl_prob.loop.events import FILE, SHEET, Answered, ClassesSet, Event, OptionSet, Removed, Renamed, Retracted, Split
from ssl_prob.loop.history import History, Revision


def renaming(history: History, names: Mapping[Name, Name], by: str = "", source: str = SHEET) -> Renamed:
    change = Renamed([(_known(history, old), _named(new)) for old, new in names.items()], by, source)
    distinct(changed_names(change, history.classes))
    return change


def splitting(history: History, old: Name, new: Name, by: str = "", source: str = SHEET) -> Split:
    change = Split(_known(history, old), _named(new), by, source)
    if change.new == change.old or (change.new in history.classes and change.new not in history.added_at):
        raise ValueError(f"{new!r} is one of the {history.type.plural} already. Give the new part a name of its own.")
    history.type.extended(history.classes, [change.new])
    return change


def removing(history: History, name: Name, by: str = "", source: str = SHEET) -> Removed:
    if _known(history, name) == history.options.get("positive"):
        raise ValueError(f"The goal is about {name!r}, so it cannot be removed. Rename it, or aim at another first.")
    return Removed(_known(history, name), by, source)


def describing(history: History, name: Name, text: str | None) -> OptionSet:
    """A blank text takes the description away."""
    descriptions = history.descriptions | {_known(history, name): (text or "").strip()}
    return OptionSet("descriptions", [[each, own] for each, own in descriptions.items() if own])


def last_revision(history: History) -> Revision | None:
    """Not a new spelling that came with the file."""
    return next((each for each in reversed(history.revisions) if each.change.source != FILE), None)


def undoing(history: History, revision: Revision | None, by: str = "") -> list[Event]:
    if revision is None:
        raise ValueError(f"No change of the {history.type.plural} is left to undo.")
    number, change, before = revision
    made = set(changed_names(change, before)).difference(before)
    later = [event for n, event in enumerate(history.events[number:], number + 1) if n not in history.void]
    if any(made & _named_by(event) for event in later if isinstance(event, Answered) and event.source != FILE):
        raise ValueError(
            f"Answers have used {listed(made)} since you {described(change)}, so that cannot be undone. Rename or "
            f"merge the {history.type.plural} instead."
        )
    classes = distinct([*before, *(name for name in history.classes if name not in made)])
    events: list[Event] = [Retracted([number], by), ClassesSet(classes)]
    if "classes" in history.options:
        declared = history.after(events).options["classes"]
        events += history.after(events).setting({"classes": [name for name in declared if name not in made]})
    return events


def _named_by(answer: Answered) -> set[Name]:
    value = answer.label.get(CLASS)
    return {tag for tag, has in answer.label.items() if has == 1} if value is None else set(likelihoods_of(value))


def _known(history: History, name: Name) -> Name:
    if name not in history.classes:
        raise ValueError(f"{name!r} is not one of the {history.type.plural} ({listed(history.classes)}).")
    return history.classes[history.classes.index(name)]


def _named(name: Name) -> Name:
    if name_of(name) is None:
        raise ValueError("A class needs a name: text or a number.")
    return name_of(name)
