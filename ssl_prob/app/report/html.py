"""report.html: one page with no script and nothing to fetch."""

from itertools import pairwise
from typing import Any

import jinja2
import numpy as np

from ssl_prob.app.dataset.reading import Dataset
from ssl_prob.app.report import answers, charts, groups, second_look, terminal, trust
from ssl_prob.app.report.wording import amount
from ssl_prob.labels.types import CLASS
from ssl_prob.loop.history import History

# Okabe and Ito's colours, which most colour-blind readers tell apart. Rarer classes share grey.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#b5a800", "#6a3d9a")
SHADES = ("#5b4bb7", "#2f80c3", "#1fa187", "#86b81f", "#e69f00")  # of numbers, from the least
GREY = "#8d949c"
SHOWN_ROWS, SHOWN_FINDS, SHOWN_COLUMNS = 25, 10, 6


def report_html(
    advice: dict[str, Any], data: Dataset, history: History, predicted: np.ndarray | None, places: list[Any]
) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ssl_prob.app.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["points"] = lambda points: " ".join(f"{x},{y}" for x, y in points)
    ids = advice["batch"]["ids"] if answers.sheet_named(advice, "to_label") else []
    stopping = advice["stopping"]
    labels = {id_: label for id_, label in history.labels.items() if id_ in data.index.position}
    hits = {id_: advice["positive"] in history.names(id_) for id_ in labels}
    columns = [name for name in data.content if name not in data.ignored][:SHOWN_COLUMNS]
    page = environment.get_template("report.html.jinja").render(
        advice=advice,
        data=data,
        answers=answers.answers(advice),
        further=answers.further_answers(advice),
        gauge=charts.gauge(advice),
        table=answers.class_table(advice),
        legend=answers.table_legend(advice),
        by_group=groups.answer(advice),
        breakdowns=groups.breakdowns(advice),
        group_legend=groups.legend(advice),
        measure=groups.measure(advice),
        guesses=trust.guesses(advice),
        people=trust.people(advice),
        promise=answers.promise(advice),
        warnings=terminal.warnings(advice),
        doubts=second_look.queries_of(advice)[:SHOWN_ROWS],
        said=second_look.said,
        headline=terminal.headline(advice),
        chart=charts,
        curve=stopping and not advice["rare"] and charts.curve_chart(stopping["curve"], stopping["forecast"]),
        search=advice["search"] and charts.search_chart(list(hits.values())),
        found=[id_ for id_, hit in hits.items() if hit][::-1][:SHOWN_FINDS],
        pool=_pool(data, history, predicted, ids, *places),
        columns=columns,
        cells=lambda id_: data.content.loc[id_][columns].tolist(),
        batch=ids[:SHOWN_ROWS],
    )
    return page.encode(errors="replace")


def _pool(
    data: Dataset, history: History, predicted: np.ndarray | None, chosen: list[str], rows: list[int], places: list[Any]
) -> dict[str, Any]:
    ids = data.index.ids
    labels = history.labels
    guessed = [""] * len(rows) if predicted is None else predicted[rows].tolist()
    if history.type.numeric:
        values = [
            labels[ids[row]][CLASS] if ids[row] in labels else guess for row, guess in zip(rows, guessed, strict=True)
        ]
        names, colours = _bands(values)
    else:
        names = [history.spelled(ids[row]) or str(guess) for row, guess in zip(rows, guessed, strict=True)]
        colours = _commonest(names)
    layers: dict[str, Any] = {"rest": [], "labeled": [], "chosen": []}
    for row, (x, y), name in zip(rows, places, names, strict=True):
        layer = "chosen" if ids[row] in chosen else "labeled" if ids[row] in labels else "rest"
        layers[layer].append({"x": x, "y": y, "colour": colours.get(name, GREY), "id": ids[row], "name": name})
    return layers | {
        "legend": colours | ({"other classes": GREY} if set(names) - {"", *colours} else {}),
        "size": len(rows),
    }


def _commonest(names: list[str]) -> dict[str, str]:
    """Their colours."""
    found, counts = np.unique([name for name in names if name], return_counts=True)
    return dict(zip(found[np.sort(np.argsort(-counts)[: len(COLOURS)])].tolist(), COLOURS, strict=False))


def _bands(values: list[Any]) -> tuple[list[str], dict[str, str]]:
    """The band of each number, with none for a blank; and the bands' colours. Each holds about as many rows."""
    known = [value for value in values if value != ""]
    if not known:
        return values, {}
    edges = np.unique(np.quantile(known, np.linspace(0, 1, len(SHADES) + 1)))
    texts = [amount(edge, np.diff(edges).min(initial=np.ptp(edges))) for edge in edges.tolist()]
    bands = [f"{low} to {high}" for low, high in pairwise(texts)] or texts
    names = ["" if value == "" else bands[np.searchsorted(edges[1:-1], value)] for value in values]
    return names, dict(zip(bands, SHADES, strict=False))
