"""The digit that gives each class. It follows from the log, so it outlasts a restart and any change of the classes."""

from collections.abc import Sequence
from typing import TypeAlias

from ssl_prob.labels.evidence import Name
from ssl_prob.loop.class_changes import ClassChange, changed_names
from ssl_prob.loop.events import ClassesSet, OptionSet
from ssl_prob.loop.history import History

DIGITS = "1234567890"
Keys: TypeAlias = dict[Name, str | None]


def keys_of(history: History) -> Keys:
    """In the order of the keyboard, and then the classes that have none. Only --class for all gives them out anew."""
    keys: Keys = {}
    declared: tuple[Name, ...] = ()
    for number, event in enumerate(history.events, 1):
        if number in history.void:
            continue
        if isinstance(event, OptionSet) and event.name == "classes":
            if tuple(event.value) != declared and set(event.value) == set(keys):
                keys = _given_out({}, event.value)
            declared = tuple(event.value)
        elif isinstance(event, ClassesSet):
            names = [name for name in dict.fromkeys([*keys, *declared, *event.names]) if name in event.names]
            keys = _given_out(keys, names)
        elif isinstance(event, ClassChange):
            heirs = {new: key for old, key in keys.items() for new in changed_names(event, [old])[:1]}
            stayed = {name: key for name, key in keys.items() if name in changed_names(event, [name])}
            keys = _given_out(heirs | stayed, changed_names(event, keys))
            declared = changed_names(event, declared)
    return dict(sorted(keys.items(), key=lambda item: DIGITS.index(item[1]) if item[1] else len(DIGITS)))


def _given_out(old: Keys, names: Sequence[Name]) -> Keys:
    """A class keeps its key. One that is called by a digit gets that, if it is free, and the others get the rest."""
    keys = {name: old.get(name) for name in names}
    free = [digit for digit in DIGITS if digit not in keys.values()]
    for name in sorted((name for name in names if not keys[name]), key=lambda name: name not in free):
        if free:
            keys[name] = free.pop(free.index(name) if name in free else 0)
    return keys
