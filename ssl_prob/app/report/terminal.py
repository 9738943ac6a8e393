"""The advice as the terminal shows it, and the library's notes in the command's terms."""

import shlex
import shutil
import textwrap
from pathlib import Path

import pandas as pd

from ssl_prob.app.export import usual_suffix
from ssl_prob.app.report import groups, trust
from ssl_prob.app.report.answers import answers, class_table, further_answers, promise
from ssl_prob.app.report.wording import Advice, Answer
from ssl_prob.errors import ROUTINE, Note, note, topic_of
from ssl_prob.features.cells import listed

SHOWN_CLASSES, SHOWN_BREAKDOWNS = 12, 3

# The library's remedies name Python arguments.
_REMEDIES = {
    "discriminative": "To use them, try --model auto.",
    "late class": "Split it off the class that they were given: under Classes on the page, or with ssl-prob classes.",
    "missed class": "Label more rows of a missed class, or sort predictions.csv by its probability and work down.",
    "picked labels": "If someone picked the labels in your file, say --first-labels chosen.",
    "skipped rows": "To narrow them, label the skipped rows: on the sheet, or under Answers on the page.",
    "unmatched guesses": "They count as no guess. If one is a class, add it with --class NAME.",
    "unconverged": "If a scale is heading for zero or a weight for infinity, give that site a firmer prior.",
    "unlike rows": "Label the next batch. Once there are predictions, they mark these rows under unlike_labeled.",
    "unreached cluster": "Label id {ids} (add a line to the sheet if it is not there).",
    "wrong model": "Try --model auto.",
}


def headline(advice: Advice) -> str:
    news = [f"{advice[key]:,} {word}" for key, word in (("new_answers", "new"), ("corrected",) * 2) if advice[key]]
    new = f" ({', '.join(news)})" if news else ""
    if advice["partly_labeled"]:
        new += f", {advice['partly_labeled']:,} of them {'for only some tags' if advice['tags'] else 'before a split'}"
    labeled = advice["labeled"] + advice["partly_labeled"]
    classes = [entry["name"] for entry in advice["classes"]]
    named = f"; {'tags' if advice['tags'] else 'classes'} {listed(classes)}" if classes else ""
    basis = f". The figures rest on the {advice['figures_from']:,} labels of the last fit" if advice["outdated"] else ""
    return f"{advice['rows']:,} rows, {labeled:,} labeled{new}{named}{basis}"


def for_command_line(message: str, ids: pd.Index) -> str:
    """A note of the library, with ids for positions and options for arguments."""
    if not isinstance(message, Note) or message.topic not in _REMEDIES:
        return message
    return note(message.topic, message.finding, _REMEDIES[message.topic].format(ids=listed(ids[list(message.rows)])))


def is_routine(message: str) -> bool:
    return topic_of(message) in (ROUTINE, "discriminative")


def warnings(advice: Advice) -> list[str]:
    """The messages that call for a look."""
    return [message for message in advice["warnings"] if message not in advice["routine"]]


def blend(advice: Advice) -> str | None:
    """What "auto" chose."""
    parts = [f"{each['weight']:.0%} {each['name']}" for each in advice["members"] or () if each["weight"] >= 0.005]
    return f"The model is a blend, chosen on held-out labels: {'; '.join(parts)}." if parts else None


def terminal_text(advice: Advice) -> str:
    width = min(100, max(40, shutil.get_terminal_size().columns))

    def wrapped(text: str, first: str = "  ") -> list[str]:
        return textwrap.wrap(text, width, initial_indent=first, subsequent_indent="  ", break_on_hyphens=False)

    def told(answer: Answer) -> list[str]:
        return ["", f"{answer.question}  {answer.short}." if answer.short else answer.question, *wrapped(answer.detail)]

    def bullets(title: str, items: list[str]) -> list[str]:
        return ["", title, *(line for item in items for line in wrapped(item, "- "))] * bool(items)

    goal, step = answers(advice)
    lines = [f"{advice['file']}: {headline(advice)}"]
    if guesses := trust.guesses(advice):
        lines += [*told(guesses.answer), *_aligned(guesses.table, "lines")]
    lines += [*told(goal), *_aligned(class_table(advice), "classes")]
    if by_group := groups.answer(advice):
        lines += told(by_group)
        for breakdown in groups.breakdowns(advice)[:SHOWN_BREAKDOWNS]:
            lines += ["", f"  {breakdown.name!r}, with 90% ranges:", *_aligned(breakdown.table, "groups")[1:]]
    lines += told(step)
    if advice["recommendation"] == "stop":
        lines += ["  To get your file back with its labels:", f"  {_export_command(advice)}"]
    lines += bullets("Warnings", warnings(advice))
    lines += [line for answer in further_answers(advice).values() for line in told(answer)]
    if (people := trust.people(advice)) and (advice["people"] or advice["twice"]):
        lines += [*told(people.answer), *_aligned(people.table, "people")]
    lines += bullets("Details", [*advice["routine"], *filter(None, [promise(advice), blend(advice)])])
    lines += ["", f"Written to {advice['folder']}: {', '.join(advice['files'])}"]
    return "\n".join(lines)


def _export_command(advice: Advice) -> str:
    file = Path(advice["file"])
    return shlex.join(["ssl-prob", "export", advice["folder"], "--out", f"{file.stem}_labeled{usual_suffix(file)}"])


def _aligned(table: list[list[str]], plural: str) -> list[str]:
    shown = [[" ".join(name.split())[:30], *figures] for name, *figures in table[: SHOWN_CLASSES + 1]]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in shown]
    more = [f"  The report has all {len(table) - 1} {plural}."] * (len(table) > len(shown))
    return ["", *lines, *more] if table else []
