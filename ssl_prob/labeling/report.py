"""report.html: one page with no script and nothing to fetch."""

from typing import Any

import jinja2
import numpy as np

from ssl_prob.labeling import answers, charts, review, wording
from ssl_prob.labeling.dataset import Dataset
from ssl_prob.labeling.encoders import named_encoder
from ssl_prob.labeling.folder import SHEET
from ssl_prob.labeling.tag_cells import parsed

# Okabe and Ito's colours, which most colour-blind readers tell apart. Rarer classes share grey.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#b5a800", "#6a3d9a")
GREY = "#8d949c"
SHOWN_ROWS, SHOWN_FINDS, SHOWN_COLUMNS = 25, 10, 6


def report_html(advice: dict[str, Any], data: Dataset, labels: dict[str, str], predicted: list[str] | None) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ssl_prob.labeling", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["points"] = lambda points: " ".join(f"{x},{y}" for x, y in points)
    ids, stopping = advice["batch"]["ids"] * (SHEET in advice["files"]), advice["stopping"]
    hits = {id_: advice["positive"] in _names(label, advice["tags"]) for id_, label in labels.items()}
    page = environment.get_template("report.html.jinja").render(
        advice=advice,
        data=data,
        answers=answers.answers(advice),
        further=answers.further_answers(advice),
        gauge=charts.gauge(advice),
        table=answers.class_table(advice),
        promise=answers.promise(advice),
        warnings=wording.warnings(advice),
        doubts=review.second_look(advice)[:SHOWN_ROWS],
        said=review.said,
        headline=wording.headline(advice),
        chart=charts,
        curve=stopping and not advice["rare"] and charts.curve_chart(stopping["curve"], stopping["forecast"]),
        search=advice["search"] and charts.search_chart(list(hits.values())),
        found=[id_ for id_, hit in hits.items() if hit][::-1][:SHOWN_FINDS],
        pool=_pool(data, advice["encoder"] or "", labels, predicted, ids),
        columns=list(data.content)[:SHOWN_COLUMNS],
        cells=lambda id_: data.content.loc[id_].iloc[:SHOWN_COLUMNS].tolist(),
        batch=ids[:SHOWN_ROWS],
    )
    return page.encode(errors="replace")


def _names(label: str, separator: str | None) -> frozenset[str]:
    return parsed(label, separator).present if separator else frozenset([label])


def _pool(
    data: Dataset, encoder: str, labels: dict[str, str], predicted: list[str] | None, chosen: list[str]
) -> dict[str, Any]:
    ids = data.rows.index
    rows, places = charts.pool_map(data, named_encoder(encoder), ids.get_indexer(list(labels)), ids.get_indexer(chosen))
    names = [labels.get(ids[row]) or (predicted and predicted[row]) for row in rows]
    found, counts = np.unique([name for name in names if name], return_counts=True)
    colours = dict(zip(found[np.sort(np.argsort(-counts)[: len(COLOURS)])].tolist(), COLOURS, strict=False))
    layers: dict[str, Any] = {"rest": [], "labeled": [], "chosen": []}
    for row, (x, y), name in zip(rows, places, names, strict=True):
        layer = "chosen" if ids[row] in chosen else "labeled" if ids[row] in labels else "rest"
        layers[layer].append({"x": x, "y": y, "colour": colours.get(name, GREY), "id": ids[row], "name": name})
    return layers | {
        "legend": colours | ({"other classes": GREY} if len(found) > len(colours) else {}),
        "size": len(rows),
    }
