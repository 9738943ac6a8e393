"""The advice as questions and answers in plain words, the same in the terminal and in the report."""

import math
from typing import Any

from ssl_prob.app.report import numbers
from ssl_prob.app.report.second_look import queries_of, said
from ssl_prob.app.report.wording import (
    FEW_TESTS,
    SHOWN,
    Advice,
    Answer,
    assumption,
    counted,
    drawn_next,
    unsaid_origin,
)


def answers(advice: Advice) -> tuple[Answer, Answer]:
    """What the user asked, and what to do next."""
    question, answer = {
        "classify": ("How good is the classifier?", _tagging if advice["tags"] else _accuracy),
        "count": (f"How many rows {'have each tag' if advice['tags'] else 'are in each class'}?", _counts),
        "find": (f"How many rows with the label {advice['positive']!r} have you found?", _found),
        "predict": ("How good are the predictions?", numbers.error),
        "estimate": (f"What is the mean of {advice['label']!r}?", numbers.mean),
    }[advice["goal"]]
    return Answer(question, *answer(advice)), Answer("What should you do next?", *_next(advice))


def further_answers(advice: Advice) -> dict[str, Answer]:
    """Those that apply, by topic."""
    fitted, goal = advice["model"] and advice["unlabeled"], advice["goal"]
    doubted, valued = (
        queries_of(advice) or advice["disagreements"],
        goal in ("classify", "predict") and not advice["tags"],
    )
    helpers = "guesses and the unlabeled rows" if advice["guesses"] else "unlabeled rows"
    questions = {
        "accept": (goal == "classify" and fitted, "Which predictions are safe to accept?", _accepted),
        "doubts": (doubted, "Which labels deserve a second look?", _doubts),
        "value": (valued and fitted, f"Do the {helpers} help?", _value),
        "worth": (goal in ("count", "estimate") and fitted, "What is the model worth?", _worth),
    }
    return {topic: Answer(text, *answer(advice)) for topic, (due, text, answer) in questions.items() if due}


def promise(advice: Advice) -> str | None:
    value = advice["value"]
    if not (value and advice["unlabeled"]) or advice["kind"] in ("discriminative", "guesses"):
        return None
    if round(value["equivalent_labels"] or 0) <= advice["labeled"]:  # no member models x
        return None
    supported = value["supported_labels"]
    return (
        f"If the model were exactly right, the unlabeled rows would make your {advice['labeled']:,} labels worth "
        f"{value['equivalent_labels']:,.0f}. That is usually too high"
        + ("." if supported is None else f": the evidence supports {supported:,.0f}.")
    )


def class_table(advice: Advice) -> list[list[str]]:
    """A header and a line for each class, with the figures that the goal is about; empty if there are none."""
    classes = advice["classes"]
    if advice["goal"] == "classify" and any(entry["recall"] for entry in classes):
        header = ["Precision", "Recall"]
        lines = [[shares_of(entry["precision"]), shares_of(entry["recall"])] for entry in classes]
    elif advice["goal"] == "count" and advice["drawn"] and classes:
        header = ["Rows", "Share", "Worth"]
        lines = [
            [rows_of(count), shares_of(count, advice["rows"], 1), f"{count['worth']:,.0f}" if count["worth"] else ""]
            for count in (entry["count"] for entry in classes)
        ]
    else:
        return []
    named = ([entry["name"], f"{entry['labeled']:,}", *line] for entry, line in zip(classes, lines, strict=True))
    return [["Tag" if advice["tags"] else "Class", "Labels", *header], *named]


def table_legend(advice: Advice) -> str:
    """What the columns of `class_table` mean."""
    if advice["goal"] == "count":
        return (
            "In brackets are 90% ranges. Worth is the number of plain random labels that would give so narrow a range. "
            "Use these counts: adding up the predictions gives others, which are wrong whenever the model is."
        )
    noun = "tag" if advice["tags"] else "class"
    return (
        f"In brackets are 90% ranges. Precision: of the rows that the model gives this {noun}, the share that have it. "
        f"Recall: of the rows that have this {noun}, the share that it finds."
    )


def _accuracy(advice: Advice) -> tuple[str, ...]:
    if advice["model"] is None:
        have = "Only one class has labels" if advice["labeled"] else "No row is labeled"
        return "Cannot tell yet", f"{have}. A classifier needs labeled rows of at least two classes."
    if (accuracy := advice["accuracy"]) is None:
        return "Cannot tell yet", f"That takes labels of rows that were drawn at random. {drawn_next(advice)}"
    estimate, (low, high), n = accuracy["estimate"], accuracy["interval"], accuracy["n_rows"]
    if n < FEW_TESTS or estimate >= 0.995:  # one figure would claim too much
        short, detail = f"{low:.0%} to {high:.0%} right", "That is a 90% range."
    else:
        short, detail = f"About {estimate:.0%} right", f"Probably between {low:.0%} and {high:.0%} (a 90% range)."
    if accuracy["baseline"] is not None:
        short += f", against {accuracy['baseline']:.0%} by guessing"
    if rare := entry_of(advice, advice["rare"]):  # the overall figure would hide it
        name, detail = repr(rare["name"]), f"Over all classes it is {low:.0%} to {high:.0%} right (a 90% range)."
        short = f"It finds {between(rare['recall'])} of the {name} rows"
        if _is_unknown(rare["recall"]):
            short, detail = f"Cannot tell yet for {name}", f"No row that was drawn at random has that class. {detail}"
        elif not _is_unknown(rare["precision"]):
            detail = f"When it says {name}, it is right {between(rare['precision'])} of the time. {detail}"
    if accuracy["baseline"] is not None:
        detail += f" Always guessing the commonest class gets {accuracy['baseline']:.0%}."
    detail += f" Measured on {counted(n, 'random label')}, each hidden from the fit that predicted it."
    if accuracy["notes"]:
        short, detail = f"{short}: not good enough", " ".join([detail, *accuracy["notes"]])
    if advice["assumes_random"]:
        short, detail = f"{short} (if your first labels are random)", f"{detail} {assumption(advice)}"
    return short, detail, "bad" * bool(accuracy["notes"])


def _tagging(advice: Advice) -> tuple[str, ...]:
    if advice["model"] is None:
        return "Cannot tell yet", "A classifier needs a row with a tag, and a row without it."
    if not (worst := most_missed(advice)):
        return "Cannot tell yet", "That takes labels of rows that were drawn at random. The next rows include some."
    detail = f"That is the tag that it misses most, with a 90% range from {counted(advice['drawn'], 'random label')}."
    return (
        f"It finds {between(worst['recall'])} of the {worst['name']!r} rows",
        f"{detail} {assumption(advice) * advice['assumes_random']}".strip(),
    )


def _value(advice: Advice) -> tuple[str, ...]:
    if (value := advice["value"]) is None:
        need = (
            "a few more labels" if advice["numeric"] else "a classifier, and a few labels of each class to test it on"
        )
        return "Cannot tell yet", f"That takes {need}."
    if value["gain"] is None:
        return "Cannot tell yet", "That takes labels of rows that were drawn at random."
    if advice["kind"] == "discriminative":
        return "Not with this model", "It learns from labeled rows alone."
    low, high = (100 * end for end in value["interval"])
    short, tone = {
        "helps": ("Yes, using them helps" if low > 0 else "Probably: they seem to help", "good"),
        "hurts": ("No, using them hurts" if high < 0 else "Probably not: they seem to hurt", "bad"),
        "unclear": ("Unclear", ""),
    }[value["verdict"]]
    detail = f"They change accuracy by {100 * value['gain']:+z.1f} points (90% range {low:+z.1f} to {high:+z.1f})"
    if value["measure"] != "accuracy":
        least, most = value["interval"]
        form = "+z.1%" if value["measure"] == "squared error" else "+z.3f"
        span = f"{-most:{form}} to {-least:{form}}"
        detail = f"They change the {value['measure']} by {-value['gain']:{form}} (90% range {span})"
    detail += ", on the same assumption." if advice["assumes_random"] else "."
    if value["verdict"] == "hurts" and not advice["numeric"]:
        detail += " To do without them, use --model logistic."
    return short, detail, tone


def _counts(advice: Advice) -> tuple[str, ...]:
    unsaid = unsaid_origin(advice)
    if not advice["unlabeled"]:
        return "They are all counted", ", ".join(f"{c['name']!r}: {c['labeled']:,}" for c in advice["classes"]) + "."
    if not advice["drawn"]:
        return "Cannot tell yet", f"That takes labels of rows that were drawn at random, as the next ones are.{unsaid}"
    rests = f"It rests on {counted(advice['drawn'], 'random label')}, and holds even if the model is wrong."
    if not has_main_class(advice):
        widest = max(high - low for low, high in (_whole(entry["count"]) for entry in advice["classes"]))
        short = f"{len(advice['classes'])} counts, each in a range of at most {counted(widest)}"
        return short, f"The table has each with its 90% range. {rests}{unsaid}"
    entry = counted_class(advice)
    name, count = entry["name"], entry["count"]
    low, high = _whole(count)
    short = f"{low:,} to {high:,}" if advice["drawn"] < FEW_TESTS else f"About {count['estimate']:,.0f}"
    spread = "That is a 90% range." if advice["drawn"] < FEW_TESTS else f"Probably {low:,} to {high:,} (a 90% range)."
    return f"{short} are {name!r}", f"{spread} {rests}{unsaid}"


def _worth(advice: Advice) -> tuple[str, ...]:
    worth = None
    if advice["drawn"] and advice["numeric"]:
        worth, task = advice["mean"]["worth"], "estimate the mean"
    elif advice["drawn"]:
        entry = counted_class(advice)
        worth, task = entry["count"]["worth"], f"count {entry['name']!r}"
    if not worth:
        return (
            "Cannot tell yet",
            f"That takes {'a mean' if advice['numeric'] else 'a count'}, and so more random labels.",
        )
    detail = (
        f"With no model, it takes {worth:,.0f} labels of plain random rows to {task} so closely. "
        f"You have {counted(advice['drawn'], 'random label')}, and {advice['labeled']:,} labels in all."
    )
    if round(worth) <= advice["drawn"]:
        return "It has spared you no labels so far", detail
    return f"{advice['drawn']:,} labels are as good as {worth:,.0f} without it", detail


def _found(advice: Advice) -> tuple[str, ...]:
    found, remaining = advice["search"]["found"], advice["search"]["remaining"]
    read = f"You have labeled {advice['labeled']:,} of the {counted(advice['rows'])}."
    if not advice["unlabeled"]:
        return (
            (f"All {found:,}", read, "good")
            if found
            else ("None", f"{read} Check that --positive is spelled right.", "bad")
        )
    if not found:
        return (
            "None yet",
            f"{read} If you know of one, label it in your file or on the page. Similar rows then come first.",
        )
    most, least = _whole(remaining)[1], math.floor(100 * advice["search"]["recall"]["interval"][0] + 1e-9)
    detail = f"{read} An export lists what you found."
    if advice["model"] and most:
        detail += f" The model guesses that {remaining['estimate']:,.0f} more remain. That guess may be far off."
    if most >= advice["unlabeled"]:
        return f"{found:,} so far", f"{detail} It is too early to say for sure how many remain."
    detail += f" With 90% confidence at most {most:,} remain, so you have at least {least}% of all."
    if advice["goal_met"] and least >= math.floor(100 * advice["target_recall"] + 1e-9):
        return f"{found:,}, at least {least}% of all", detail, "good"
    return f"{found:,} so far, and up to {most:,} remain", detail


def _next(advice: Advice) -> tuple[str, ...]:
    sheet = sheet_named(advice, "to_label")
    n = len(advice["batch"]["ids"]) if sheet else 0
    reason = f"{advice['stopping']['reason']} " if advice["stopping"] else ""
    if advice["goal_met"] and not advice["unlabeled"]:
        return "Stop: all rows are labeled", "There is nothing left to ask.", "good"
    if advice["goal_met"]:
        return "Stop here", reason + (f"To go on anyway, {sheet} has {counted(n)}." if n else ""), "good"
    if advice["recommendation"] == "stop":
        return "The goal is not met, and nothing is left to ask", reason.strip(), "bad"
    if advice["assumes_random"]:
        reason += "The labels in your file cannot justify stopping until --first-labels says that they are random. "
    if not sheet:
        return "Go on", f"{reason}Label more rows in the browser, or run ssl-prob advise for a sheet."
    if not n:
        return "Go on", f"{reason}No rows were asked for this time: set --next to get some."
    return f"Go on: label {counted(n)}", f"{reason}Fill in {sheet} from the top, and run the same command again."


def sheet_named(advice: Advice, stem: str) -> str | None:
    """The name under which this sheet was handed out, if it was."""
    return next((name for name in advice["files"] if name.startswith(stem)), None)


def _accepted(advice: Advice) -> tuple[str, ...]:
    n, precision, reason = (advice["accept"][key] for key in ("rows", "precision", "reason"))
    if not n:
        return "None yet", reason or "No prediction can be vouched for."
    counting = ", if each error counts as much as it costs" if advice["error_costs"] else ""
    return (
        f"{n:,} of the {advice['unlabeled']:,} unlabeled rows",
        f"With 90% confidence, at least {precision:.0%} of those are right{counting}. predictions.csv marks them "
        "under safe_to_accept." + " Have a person look at the others." * (n < advice["unlabeled"]),
    )


def _doubts(advice: Advice) -> tuple[str, ...]:
    disputed = advice["disagreements"]
    n_listed = len(queries_of(advice))
    n_doubted = advice["n_doubtful"]
    n = n_listed + n_doubted - len(advice["doubtful"])
    parts = []
    if doubted := advice["doubtful"]:
        shown = (f"id {row['id']} is {row['label']!r} but looks like {row['suggested']!r}" for row in doubted[:SHOWN])
        parts += [f"The model doubts {n_doubted:,}: {_some(shown, n_doubted)}. Such rows are often just hard."]
    if open_ := [row for row in disputed if not row["settled"]]:
        shown = (f"for id {row['id']} {said(row)}" for row in open_[:SHOWN])
        parts += [f"People differ on {counted(len(open_))}: {_some(shown, len(open_))}."]
    if settled := len(disputed) - len(open_):
        parts += [f"A second look has settled {counted(settled, 'disagreement')}."]
    if sheet := sheet_named(advice, "second_look"):
        parts.append(
            f"Write the right {'number' if advice['numeric'] else 'class'} in {sheet}, even if it is the same."
        )
        if n > n_listed:
            parts.append(f"That sheet has the first {n_listed}, and the next one will have more.")
    return counted(n, "label") if n else "None", " ".join(parts)


def _some(shown: Any, n: int) -> str:
    return "; ".join(shown) + f"; and {n - SHOWN:,} more" * (n > SHOWN)


def entry_of(advice: Advice, name: str | None) -> dict[str, Any] | None:
    return next((entry for entry in advice["classes"] if entry["name"] == name), None)


def most_missed(advice: Advice) -> dict[str, Any] | None:
    known = [entry for entry in advice["classes"] if entry["recall"] and not _is_unknown(entry["recall"])]
    return min(known, key=lambda entry: entry["recall"]["estimate"], default=None)


def has_main_class(advice: Advice) -> bool:
    """Whether one count answers the question. Among many, none may pass for the answer."""
    return bool(advice["positive"]) or len(advice["classes"]) <= (1 if advice["tags"] else 2)


def counted_class(advice: Advice) -> dict[str, Any]:
    """The one that was named; else the smaller of two, or the largest of more."""
    pick = min if len(advice["classes"]) == 2 else max
    return entry_of(advice, advice["positive"]) or pick(advice["classes"], key=lambda entry: entry["count"]["estimate"])


def _whole(count: dict[str, Any]) -> tuple[int, int]:
    return round(count["interval"][0]), round(count["interval"][1])


def rows_of(count: dict[str, Any]) -> str:
    return "{:,.0f} ({:,} to {:,})".format(count["estimate"], *_whole(count))


def between(figure: dict[str, Any], total: float = 1, digits: int = 0) -> str:
    return " to ".join(f"{end / total:.{digits}%}" for end in figure["interval"])


def _is_unknown(figure: dict[str, Any]) -> bool:
    return figure["estimate"] is None or figure["interval"] == [0, 1]


def shares_of(figure: dict[str, Any], total: float = 1, digits: int = 0) -> str:
    if _is_unknown(figure):
        return "unknown"
    return f"{figure['estimate'] / total:.{digits}%} ({between(figure, total, digits)})"
