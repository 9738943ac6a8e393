"""The advice as the terminal shows it, and the library's notes in the command's terms."""

import shutil
import textwrap

import pandas as pd

from ssl_prob.errors import Note
from ssl_prob.features.cells import listed
from ssl_prob.labeling.answers import Advice, answers, class_table, further_answers

SHOWN_CLASSES = 12

# The library's remedies name Python arguments.
_REMEDIES = {
    "discriminative": "To use them, try --model auto.",
    "missed class": "Label more rows of a missed class, or sort predictions.csv by its probability and work down.",
    "picked labels": "If someone picked the labels in your file, say --first-labels chosen.",
    "skipped rows": "To narrow them, add the skipped rows to the sheet with a label, or go on labeling.",
    "unconverged": "If a scale is heading for zero or a weight for infinity, give that site a firmer prior.",
    "unreached cluster": "Label id {ids} (add a line to the sheet if it is not there).",
    "wrong model": "Try --model auto.",
}


def headline(advice: Advice) -> str:
    news = [f"{advice[key]:,} {word}" for key, word in (("new_answers", "new"), ("corrected",) * 2) if advice[key]]
    new = f" ({', '.join(news)})" if news else ""
    new += f", {advice['partly_labeled']:,} in part" * bool(advice["partly_labeled"])
    classes = [entry["name"] for entry in advice["classes"]]
    named = f"; {'tags' if advice['tags'] else 'classes'} {listed(classes)}" if classes else ""
    return f"{advice['rows']:,} rows, {advice['labeled']:,} labeled{new}{named}"


def for_command_line(note: str, ids: pd.Index) -> str:
    """A note of the library, with ids for positions and options for arguments."""
    if not isinstance(note, Note) or note.topic not in _REMEDIES:
        return note
    return f"{note.finding} {_REMEDIES[note.topic].format(ids=listed(ids[list(note.rows)]))}"


def blend(advice: Advice) -> str:
    """What "auto" chose."""
    parts = [f"{member['weight']:.0%} {member['name']}" for member in advice["members"] if member["weight"] >= 0.005]
    return f"Chosen on held-out labels: {'; '.join(parts)}."


def terminal_text(advice: Advice) -> str:
    width = min(100, max(40, shutil.get_terminal_size().columns))

    def wrapped(text: str, first: str = "  ") -> list[str]:
        return textwrap.wrap(text, width, initial_indent=first, subsequent_indent="  ", break_on_hyphens=False)

    lines = [f"{advice['file']}: {headline(advice)}"]
    for i, answer in enumerate([*answers(advice), *further_answers(advice)]):
        lines += ["", f"{answer.question}  {answer.short}.", *wrapped(answer.detail)]
        lines += _aligned(class_table(advice)) * (i == 0)
    if advice["members"]:
        lines += ["", "Model", *wrapped(blend(advice))]
    if advice["warnings"]:
        lines += ["", "Warnings", *(line for warning in advice["warnings"] for line in wrapped(warning, "- "))]
    lines += ["", f"Written to {advice['folder']}: {', '.join(advice['files'])}"]
    return "\n".join(lines)


def _aligned(table: list[list[str]]) -> list[str]:
    shown = [[" ".join(name.split())[:30], *figures] for name, *figures in table[: SHOWN_CLASSES + 1]]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in shown]
    more = [f"  The report has all {len(table) - 1} classes."] * (len(table) > len(shown))
    return ["", *lines, *more] if table else []
