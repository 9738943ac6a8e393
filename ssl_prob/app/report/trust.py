"""How far to trust those who answer: the columns of guesses, and the people. The same wherever it is shown."""

from typing import Any, NamedTuple

from ssl_prob.app.report.answers import between, sheet_named
from ssl_prob.app.report.wording import SHOWN, Advice, Answer, counted

SOURCES_LEGEND = (
    "Right: of the rows that the column answers, the share on which it agrees with your label, with a 90% range from "
    "rows that were drawn at random. Worth: what one of its guesses teaches, where one of your labels teaches 1."
)
PEOPLE_LEGEND = (
    "On the rows that several people answered. Agrees: how often another person gave the same answer. Right: what "
    "that suggests, with a 90% range. A mistake that everyone makes does not show."
)
OFFER = (
    "No row has been answered by two people, so nothing shows how often a label is wrong. To find out, add --twice "
    "0.2: a fifth of the labeled rows then goes to a second person, who does not see the first answer."
)


class Section(NamedTuple):
    answer: Answer
    table: list[list[str]]  # with its header; empty if there is nothing to list
    legend: str


def guesses(advice: Advice) -> Section | None:
    """This leads whatever shows the advice."""
    if not advice["comparison"]:
        return None
    sources = advice["sources"]
    lines = [_source_line(source) for source in sources]
    header = ["Column", "Answers", "Right", "Worth", "Often confuses"]
    answer = Answer("How good are the guesses?", "", advice["comparison"])
    return Section(answer, [header, *lines] if any(map(_is_verified, sources)) else [], SOURCES_LEGEND)


def people(advice: Advice) -> Section | None:
    if not advice["labeled"]:
        return None
    question = "How reliable are the labels?"
    if not advice["people"]:
        detail = " ".join(filter(None, [advice["reliability"], _second_opinions(advice)]))
        return Section(Answer(question, "Not measured", detail), [], "")
    lines = [
        [person["name"] or "(no name)", f"{person['answers']:,}", f"{person['agreement']:.0%}", _right(person)]
        for person in advice["people"]
    ]
    short = f"Two people give a row the same answer {advice['agreement']:.0%} of the time"
    detail = " ".join(filter(None, [advice["reliability"], _second_opinions(advice)]))
    return Section(Answer(question, short, detail), [["Person", "Answers", "Agrees", "Right"], *lines], PEOPLE_LEGEND)


def _second_opinions(advice: Advice) -> str:
    twice = advice["twice"]
    if not twice:
        return "" if advice["people"] or advice["numeric"] else OFFER
    if not twice["due"]:
        return "No row waits for a second person's answer."
    waiting = f"A second person's answer is due on {counted(twice['due'])}."
    if sheet := sheet_named(advice, "second_opinion"):
        return f"{waiting} Give {sheet} to someone else, to fill in with their name under 'answered by'."
    return f"{waiting} The page shows those first to anyone else who starts it with --by NAME."


def _source_line(source: dict[str, Any]) -> list[str]:
    name = source["name"] if source["tag"] is None else f"{source['name']}: {source['tag']}"
    if not _is_verified(source):
        return [name, f"{source['answered']:.0%}", "not verified", "", ""]
    confusions = (
        f"{each['guess']!r} for {each['true']!r} ({each['share']:.0%})" for each in source["confusions"][:SHOWN]
    )
    worth = "" if source["worth"] is None else f"{source['worth']:.2f}"
    return [name, f"{source['answered']:.0%}", _right(source), worth, "; ".join(confusions)]


def _right(line: dict[str, Any]) -> str:
    return f"{line['accuracy']['estimate']:.0%} ({between(line['accuracy'])})"


def _is_verified(source: dict[str, Any]) -> bool:
    return source["accuracy"]["estimate"] is not None and source["accuracy"]["interval"] != [0, 1]
