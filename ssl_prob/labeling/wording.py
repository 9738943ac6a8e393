"""The advice in plain words, the same in the terminal and in the report."""

import shutil
import textwrap
from typing import Any, NamedTuple

import pandas as pd

from ssl_prob.errors import Note
from ssl_prob.features.cells import listed

Advice = dict[str, Any]  # what --json prints
FEW_TESTS = 20

# The library's remedies name Python arguments.
_REMEDIES = {
    "discriminative": "To use them, try --model auto.",
    "missed class": "Label more rows of a missed class, or sort predictions.csv by its probability and work down.",
    "picked labels": "The labels in the file may have been picked; those asked for at random will put that right.",
    "too few random": "The next sheet holds some.",
    "unconverged": "If a scale is heading for zero or a weight for infinity, give that site a firmer prior.",
    "unreached cluster": "Label id {ids} (add a line to the sheet if it is not there).",
    "wrong model": "Try --model auto.",
}


class Answer(NamedTuple):
    question: str
    short: str
    detail: str
    tone: str = ""  # "good", "bad" or neither


def headline(advice: Advice) -> str:
    new = f" ({advice['new_answers']:,} new)" if advice["new_answers"] else ""
    classes = [entry["name"] for entry in advice["classes"]]
    named = f"; classes {listed(classes)}" if classes else ""
    return f"{advice['rows']:,} rows, {advice['labeled']:,} labeled{new}{named}"


def answers(advice: Advice) -> list[Answer]:
    return [
        Answer("How good is the classifier?", *_accuracy(advice)),
        Answer("Do the unlabeled rows help?", *_value(advice)),
        Answer("What should be labeled next?", *_next(advice)),
    ]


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
    for answer in answers(advice):
        lines += ["", f"{answer.question}  {answer.short}.", *wrapped(answer.detail)]
    if advice["members"]:
        lines += ["", "Model", *wrapped(blend(advice))]
    if advice["warnings"]:
        lines += ["", "Warnings", *(line for warning in advice["warnings"] for line in wrapped(warning, "- "))]
    lines += ["", f"Written to {advice['folder']}: {', '.join(advice['files'])}"]
    return "\n".join(lines)


def _accuracy(advice: Advice) -> tuple[str, ...]:
    if advice["model"] is None:
        have = "Only one class has labels" if advice["labeled"] else "No row is labeled"
        return "Cannot tell yet", f"{have}. A classifier needs labeled rows of at least two classes."
    if (accuracy := advice["accuracy"]) is None:
        return "Cannot tell yet", "That takes labels that were drawn at random. The next sheet holds some."
    estimate, (low, high), n = accuracy["estimate"], accuracy["interval"], accuracy["n_rows"]
    tested = f"It got {estimate * n:,.0f} of {n:,} random labels right, each hidden from the fit that predicted it."
    if n < FEW_TESTS or estimate >= 0.995:  # one figure would claim too much
        short, spread = f"{low:.0%} to {high:.0%} right", "That is a 90% range."
    else:
        short, spread = f"About {estimate:.0%} right", f"Probably between {low:.0%} and {high:.0%} (a 90% range)."
    detail = f"{spread} {tested} Always guessing the commonest class gets {accuracy['baseline']:.0%}."
    if accuracy["notes"]:
        return f"{short}, but not good enough yet", " ".join([detail, *accuracy["notes"]]), "bad"
    return short, detail


def _value(advice: Advice) -> tuple[str, ...]:
    if not advice["unlabeled"]:
        return "There are none", "Every row has a label."
    if (value := advice["value"]) is None:
        return "Cannot tell yet", "That takes a classifier, and a few labels of each class to test it on."
    if value["gain"] is None:
        return "Cannot tell yet", "That takes labels that were drawn at random."
    if advice["kind"] == "discriminative":
        return "Not with this model", "It learns from labeled rows alone."
    low, high = (100 * end for end in value["interval"])
    short, tone = {
        "helps": ("Yes, using them helps" if low > 0 else "Probably: they seem to help", "good"),
        "hurts": ("No, using them hurts" if high < 0 else "Probably not: they seem to hurt", "bad"),
        "unclear": ("Unclear", ""),
    }[value["verdict"]]
    detail = f"They change accuracy by {100 * value['gain']:+z.1f} points (90% range {low:+z.1f} to {high:+z.1f})."
    if value["equivalent_labels"] is not None:
        detail += (
            f" If the model were exactly right, they would make your {advice['labeled']:,} labels worth "
            f"{value['equivalent_labels']:,.0f}; the evidence supports {value['supported_labels']:,.0f}."
        )
    if value["verdict"] == "hurts":
        detail += " To do without them, use --model logistic."
    return short, detail, tone


def _next(advice: Advice) -> tuple[str, ...]:
    n, stopping = len(advice["batch"]["ids"]), advice["stopping"]
    rows = "1 row" if n == 1 else f"{n:,} rows"
    if not advice["unlabeled"]:
        return "Stop: all rows are labeled", "There is nothing left to ask.", "good"
    if advice["skipped"] == advice["unlabeled"]:
        return "Stop: nothing is left to ask", "Every row is labeled, or was answered with a question mark.", "good"
    reason = f"{stopping['reason']} " if stopping else ""
    if advice["recommendation"] == "stop":
        return "Stop here", reason + (f"To go on anyway, to_label.csv has {rows}." if n else ""), "good"
    if not n:
        return "Go on", f"{reason}No rows were asked for this time: set --next to get some."
    varied = "They were chosen to be varied. " if advice["model"] is None else ""
    return f"Go on: label {rows}", f"{reason}{varied}Fill in to_label.csv and run the same command again."
