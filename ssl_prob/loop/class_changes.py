"""What a rename, a merge, a split or a removal makes of names and labels."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from ssl_prob.labels.evidence import Name, likelihoods_of, simplest
from ssl_prob.labels.types import CLASS, Label
from ssl_prob.loop.events import Removed, Renamed, Split

ClassChange: TypeAlias = Renamed | Split | Removed


def successors(change: ClassChange) -> dict[Name, list[Name]]:
    """What each of the names that it changes has become."""
    if isinstance(change, Renamed):
        return {old: [new] for old, new in change.pairs}
    return {change.old: [change.old, change.new]} if isinstance(change, Split) else {change.name: []}


def changed_names(change: ClassChange, names: Iterable[Name]) -> tuple[Name, ...]:
    become = successors(change)
    return tuple(dict.fromkeys(new for name in names for new in become.get(name, [name])))


def changed_label(change: ClassChange, label: Label, classes: Sequence[Name]) -> Label:
    """`classes` are those before the change. An empty label says nothing any more."""
    if CLASS not in label:
        return _changed_tags(change, label, classes)
    if label[CLASS] is None:
        return label
    merged: dict[Name, float] = {}
    for old, likelihood in likelihoods_of(label[CLASS]).items():
        for new in changed_names(change, [old]):
            merged[new] = max(likelihood, merged.get(new, 0.0))
    return {CLASS: simplest(merged)} if merged else {}


def changed_descriptions(change: ClassChange, pairs: Iterable[Sequence[Name]]) -> list[list[Name]]:
    """A merged class has those of its parts, and the part that is split off has none."""
    texts: dict[Name, list[str]] = {}
    for old, text in pairs:
        for new in changed_names(change, [old])[:1]:
            texts.setdefault(new, []).append(text)
    return [[name, "; ".join(parts)] for name, parts in texts.items()]


def described(change: ClassChange) -> str:
    if isinstance(change, Split):
        return f"split {change.new!r} off {change.old!r}"
    if isinstance(change, Removed):
        return f"removed {change.name!r}"
    return "renamed " + ", ".join(f"{old!r} to {new!r}" for old, new in change.pairs)


def _changed_tags(change: ClassChange, label: Label, tags: Sequence[Name]) -> Label:
    """A row has a merged tag if it had any of its parts. Which part of a split tag it has is not known."""
    if isinstance(change, Split):
        if label.get(change.old) == 0:
            return {change.new: 0} | label
        if label.get(change.new) == 1:
            return label
        return {tag: value for tag, value in label.items() if tag not in (change.old, change.new)}
    parts: dict[Name, list[Name]] = {}
    for old in dict.fromkeys([*tags, *label]):
        for new in changed_names(change, [old]):
            parts.setdefault(new, []).append(old)
    changed = {}
    for new, olds in parts.items():
        values = [label[old] for old in olds if old in label]
        if 1 in values:
            changed[new] = 1
        elif len(values) == len(olds):
            changed[new] = next((value for value in values if value != 0), 0)
    return changed
