"""The counts by group: an answer, a table and a chart, the same in the terminal, in the report and on the page."""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

from ssl_prob.app.report.answers import Advice, Answer, counted, counted_class, has_main_class, rows_of, shares_of
from ssl_prob.app.report.charts import BOTTOM, LEFT, RIGHT, TOP, tick_step

HEADER = ["Rows", "Drawn labels", "Count", "Share", "Change in points"]
LEGEND = (
    "Each figure has its 90% range. The change is that of the share, from the line above. A group with few drawn "
    "labels has a wide range."
)
TAIL = 0.05  # on each side of a range
MOST_TICKS, SHOWN = 6, 3


class Breakdown(NamedTuple):
    """Of one class."""

    name: str
    table: list[list[str]]  # with its header
    chart: dict[str, Any]


def breakdowns(advice: Advice) -> list[Breakdown]:
    """Of the class that matters, or else of each, the largest first. There are none until a drawn row has a label."""
    if not (advice["groups"] and advice["drawn"] and advice["classes"]):
        return []
    entries = [counted_class(advice)] if has_main_class(advice) else advice["classes"]
    names = [entry["name"] for entry in sorted(entries, key=lambda entry: -entry["count"]["estimate"])]
    return [Breakdown(name, _table(advice, name), _chart(advice["groups"]["groups"], name)) for name in names]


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
        if (change := group["classes"][name]["change"])
    ]
    changes = [found for found in changes if _is_clear(found[3], len(changes))]
    if not changes:
        detail = "Among so many comparisons, chance could explain each change. Groups further apart may still differ."
        return Answer(question, "No clear change between neighbouring groups", detail)
    changes.sort(key=lambda found: -abs(found[3]["estimate"]))
    told = [
        f"From {before} to {after}, the share of {name!r} changes by {_points(change)} points."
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


def _chart(groups: list[dict[str, Any]], name: str) -> dict[str, Any]:
    """Each group's share with its range, from left to right."""
    counts = [group["classes"][name]["count"] for group in groups]
    highest = max(100 * count["interval"][1] / group["rows"] for count, group in zip(counts, groups, strict=True))
    step = tick_step(highest)
    top = step * max(math.ceil(highest / step), 1)

    def y(percent: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * percent / top, 1)

    marks = []
    for i, (group, count) in enumerate(zip(groups, counts, strict=True)):
        low, high = (y(100 * end / group["rows"]) for end in count["interval"])
        estimate = y(100 * count["estimate"] / group["rows"]) if _is_known(group, name) else None
        x = round(LEFT + (RIGHT - LEFT) * (i + 0.5) / len(groups), 1)
        marks.append({"x": x, "y": estimate, "low": low, "high": high, "name": group["name"]})
    return {
        "marks": marks,
        "x_ticks": [(mark["x"], mark["name"][:10]) for mark in marks[:: math.ceil(len(marks) / MOST_TICKS)]],
        "y_ticks": [(y(percent), f"{percent}%") for percent in range(0, top + 1, step)],
        "frame": [LEFT, RIGHT, BOTTOM],
    }
