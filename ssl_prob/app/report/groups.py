"""The counts or means by group: an answer, a table and a chart, the same wherever they are shown."""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

from ssl_prob.app.report.answers import counted_class, has_main_class, rows_of, shares_of
from ssl_prob.app.report.charts import BOTTOM, LEFT, RIGHT, TOP, tick_step, ticks
from ssl_prob.app.report.wording import Advice, Answer, amount, counted, is_bounded, with_range

HEADER = ["Rows", "Drawn labels", "Count", "Share", "Change in points"]
NUMBER_HEADER = ["Rows", "Drawn labels", "Mean", "Total", "Change"]
TAIL = 0.05  # on each side of a range
MOST_TICKS, SHOWN = 6, 3


class Span(NamedTuple):
    """A group in the chart."""

    name: str
    estimate: float | None
    low: float
    high: float


class Breakdown(NamedTuple):
    """Of one class, or of a label that is a number."""

    name: str
    table: list[list[str]]  # with its header
    chart: dict[str, Any]


def breakdowns(advice: Advice) -> list[Breakdown]:
    """Of the class that matters, or else of each, the largest first. There are none until a drawn row has a label."""
    if not (advice["groups"] and advice["drawn"] and (advice["classes"] or advice["numeric"])):
        return []
    if advice["numeric"]:
        return [Breakdown(advice["label"], _means_table(advice), _means_chart(advice["groups"]["groups"]))]
    entries = [counted_class(advice)] if has_main_class(advice) else advice["classes"]
    names = [entry["name"] for entry in sorted(entries, key=lambda entry: -entry["count"]["estimate"])]
    return [Breakdown(name, _table(advice, name), _shares_chart(advice["groups"]["groups"], name)) for name in names]


def measure(advice: Advice) -> str:
    """What the chart and the changes are of."""
    return "mean" if advice["numeric"] else "share"


def legend(advice: Advice) -> str:
    return (
        f"Each figure has its 90% range. The change is that of the {measure(advice)}, from the line above. A group "
        "with few drawn labels has a wide range."
    )


def answer(advice: Advice) -> Answer | None:
    if not advice["groups"]:
        return None
    question = f"How does it differ by {advice['groups']['column']!r}?"
    shown = [breakdown.name for breakdown in breakdowns(advice)]
    if not shown:
        return Answer(question, "Cannot tell yet", "That takes labels of rows that were drawn at random.")
    groups = advice["groups"]["groups"]
    changes = [
        (name, before["name"], group["name"], change)
        for name in shown
        for before, group in zip(groups, groups[1:], strict=False)
        if is_bounded(change := (group if advice["numeric"] else group["classes"][name])["change"])
    ]
    changes = [found for found in changes if _is_clear(found[3], len(changes))]
    if not changes:
        detail = "Among so many comparisons, chance could explain each change. Groups further apart may still differ."
        return Answer(question, "No clear change between neighbouring groups", detail)
    changes.sort(key=lambda found: -abs(found[3]["estimate"]))
    told = [
        f"From {before} to {after}, the {measure(advice)} of {name!r} changes by "
        + (f"{with_range(change, '+')}." if advice["numeric"] else f"{_points(change)} points.")
        for name, before, after, change in changes[:SHOWN]
    ]
    return Answer(question, f"{counted(len(changes), 'clear change')} between neighbouring groups", " ".join(told))


def _is_clear(change: dict[str, Any], n_changes: int) -> bool:
    """One range in ten excludes zero by chance, so each is widened for their number, as by Bonferroni."""
    estimate = change["estimate"]
    nearest = change["interval"][estimate < 0]
    widening = NormalDist().inv_cdf(TAIL / n_changes) / NormalDist().inv_cdf(TAIL)
    return abs(estimate) > widening * abs(estimate - nearest)


def _table(advice: Advice, name: str) -> list[list[str]]:
    lines = [[advice["groups"]["column"], *HEADER]]
    for group in advice["groups"]["groups"]:
        count, change = group["classes"][name].values()
        figures = [rows_of(count), shares_of(count, group["rows"]), _points(change) if change else ""]
        if not _is_known(group, name):
            figures[:2] = ["unknown", "unknown"]
        lines.append([group["name"], f"{group['rows']:,}", f"{group['drawn']:,}", *figures])
    return lines


def _is_known(group: dict[str, Any], name: str) -> bool:
    """Otherwise the estimate is only the model's guess."""
    low, high = group["classes"][name]["count"]["interval"]
    return bool(group["drawn"] or high - low < group["rows"] / 2)


def _points(change: dict[str, Any]) -> str:
    return "{:+z.0f} ({:+z.0f} to {:+z.0f})".format(
        100 * change["estimate"], *(100 * end for end in change["interval"])
    )


def _means_table(advice: Advice) -> list[list[str]]:
    lines = [[advice["groups"]["column"], *NUMBER_HEADER]]
    for group in advice["groups"]["groups"]:
        change = with_range(group["change"], "+") if group["change"] else ""
        figures = [with_range(group["mean"]), with_range(group["total"]), change]
        lines.append([group["name"], f"{group['rows']:,}", f"{group['drawn']:,}", *figures])
    return lines


def _shares_chart(groups: list[dict[str, Any]], name: str) -> dict[str, Any]:
    spans = []
    for group in groups:
        count = group["classes"][name]["count"]
        estimate, low, high = (100 * n / group["rows"] for n in (count["estimate"], *count["interval"]))
        spans.append(Span(group["name"], estimate if _is_known(group, name) else None, low, high))
    highest = max(span.high for span in spans)
    step = tick_step(highest)
    return _chart(spans, {n * step: f"{n * step}%" for n in range(max(math.ceil(highest / step), 1) + 1)})


def _means_chart(groups: list[dict[str, Any]]) -> dict[str, Any]:
    """The range of a group with no drawn label fills the whole height."""
    ends = [end for group in groups if is_bounded(group["mean"]) for end in group["mean"]["interval"]]
    levels = ticks(min(ends, default=0), max(ends, default=1))
    spans = [
        Span(group["name"], group["mean"]["estimate"], *group["mean"]["interval"])
        if is_bounded(group["mean"])
        else Span(group["name"], None, levels[0], levels[-1])
        for group in groups
    ]
    return _chart(spans, {level: amount(level, 10.01 * (levels[1] - levels[0])) for level in levels})


def _chart(spans: list[Span], levels: dict[float, str]) -> dict[str, Any]:
    """The groups from left to right, against the `levels` of the axis and their texts."""
    least = min(levels)
    most = max(levels)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (value - least) / (most - least), 1)

    marks: list[dict[str, Any]] = []
    for i, (name, estimate, low, high) in enumerate(spans):
        x = round(LEFT + (RIGHT - LEFT) * (i + 0.5) / len(spans), 1)
        marks.append(
            {"x": x, "y": None if estimate is None else y(estimate), "low": y(low), "high": y(high), "name": name}
        )
    return {
        "marks": marks,
        "x_ticks": [(mark["x"], mark["name"][:10]) for mark in marks[:: math.ceil(len(marks) / MOST_TICKS)]],
        "y_ticks": [(y(level), text) for level, text in levels.items()],
        "frame": [LEFT, RIGHT, BOTTOM],
    }
