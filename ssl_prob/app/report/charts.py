"""The geometry of the report's figures. The page draws them as SVG, so they need no script and no image."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from ssl_prob.app.dataset.reading import Dataset
from ssl_prob.app.report.answers import between, counted_class, entry_of, has_main_class, most_missed
from ssl_prob.app.report.wording import Advice, amounts, is_bounded
from ssl_prob.features.embedded import vectors_of
from ssl_prob.features.matrix import Matrix, learn_features
from ssl_prob.features.pretrained.model import Pretrained
from ssl_prob.features.transforms import tf_idf

WIDTH, HEIGHT = 720, 300
LEFT, RIGHT, TOP, BOTTOM = 62, 700, 14, 256
MAP_HEIGHT, MAP_POINTS = 420, 2000


class Gauge(NamedTuple):
    """The goal's figure on a scale from 0 to 1."""

    estimate: float | None
    low: float
    high: float
    mark: float | None  # what it should be compared with
    caption: str


def gauge(advice: Advice) -> Gauge | None:
    def of(figure: dict[str, Any], what: str, total: float = 1) -> Gauge:
        estimate, (low, high) = figure["estimate"], figure["interval"]
        caption = f"{what}: {between(figure, total, int(total > 1))}, with 90% confidence."
        return Gauge(estimate and estimate / total, low / total, high / total, None, caption)

    def marked(gauge: Gauge, mark: float | None, meaning: str) -> Gauge:
        return (
            gauge
            if mark is None
            else gauge._replace(mark=mark, caption=f"{gauge.caption} The dotted line is {meaning}.")
        )

    if advice["numeric"]:
        error = advice["error"]
        if advice["goal"] != "predict" or not is_bounded(error) or not error["baseline"]:
            return None
        low, high = error["interval"]
        top = 1.1 * max(high, error["baseline"])
        caption = "The typical error: {1} to {2}, with 90% confidence. Further left is better.".format(*amounts(error))
        found = Gauge(error["estimate"] / top, low / top, high / top, None, caption)
        return marked(found, error["baseline"] / top, "that of always guessing the mean")
    if advice["goal"] == "count":
        entry = counted_class(advice) if advice["drawn"] and advice["classes"] and has_main_class(advice) else None
        return of(entry["count"], f"The share of {entry['name']!r}", advice["rows"]) if entry else None
    if search := advice["search"]:
        least = search["recall"]["interval"][0]  # the estimate is only the model's guess
        found = Gauge(
            None, 0, least, None, f"At least {math.floor(100 * least + 1e-9)}% are found, with 90% confidence."
        )
        return marked(found, advice["target_recall"], "your target") if search["found"] else None
    if (entry := most_missed(advice) if advice["tags"] else entry_of(advice, advice["rare"])) and entry["recall"]:
        return of(entry["recall"], f"The share of {entry['name']!r} that it finds")
    accuracy = advice["accuracy"]
    return accuracy and marked(of(accuracy, "Accuracy"), accuracy["baseline"], "what guessing gets")


def curve_chart(past: list[dict[str, float]], forecast: list[dict[str, float]]) -> dict[str, Any] | None:
    """Accuracy against labels. Each point has `labels`, `accuracy`, and perhaps `low` and `high`."""
    points = past + forecast
    if len(points) < 2:
        return None
    most = max(point["labels"] for point in points)
    floor = min(0.8, math.floor(10 * min(point.get("low", point["accuracy"]) for point in points)) / 10)

    def at(labels: float, accuracy: float) -> tuple[float, float]:
        x = LEFT + (RIGHT - LEFT) * labels / most
        return round(x, 1), round(BOTTOM - (BOTTOM - TOP) * (accuracy - floor) / (1 - floor), 1)

    def line(points: list[dict[str, float]], key: str = "accuracy") -> list[tuple[float, float]]:
        return [at(point["labels"], point[key]) for point in points if key in point]

    percents = range(100, round(100 * floor) - 1, -tick_step(100 * (1 - floor)))
    return {
        "past": line(past),
        "forecast": line(forecast),
        "band": line(forecast, "low") + line(forecast, "high")[::-1],
        "now": line(forecast or past[-1:])[0],
        "x_ticks": [(at(n, 1)[0], f"{n:,}") for n in range(0, int(most) + 1, tick_step(most))],
        "y_ticks": [(at(0, percent / 100)[1], f"{percent}%") for percent in percents],
    }


def search_chart(hits: list[bool]) -> dict[str, Any] | None:
    """Rows found against rows labeled."""
    if len(hits) < 2 or not any(hits):
        return None
    found = np.r_[0, np.cumsum(hits)]

    def at(labels: float, count: float) -> tuple[float, float]:
        x, y = LEFT + (RIGHT - LEFT) * labels / len(hits), BOTTOM - (BOTTOM - TOP) * count / found[-1]
        return round(float(x), 1), round(float(y), 1)

    return {
        "past": [at(n, found[n]) for n in np.unique(np.linspace(0, len(hits), WIDTH).astype(int))],
        "x_ticks": [(at(n, 0)[0], f"{n:,}") for n in range(0, len(hits) + 1, tick_step(len(hits)))],
        "y_ticks": [(at(0, n)[1], f"{n:,}") for n in range(0, found[-1] + 1, tick_step(found[-1]))],
    }


def pool_map(
    data: Dataset, encoder: Pretrained | None, labeled: np.ndarray, chosen: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the rows drawn, and where: their first two principal components, spread over the figure."""
    rng = np.random.default_rng(0)
    sample = rng.permutation(len(data.X))[:MAP_POINTS]
    rows = np.unique(np.concatenate([sample, rng.permutation(labeled)[: MAP_POINTS // 4], chosen])).astype(int)
    scores = _components(comparable(data, data.X.index[rows], encoder))
    low, high = np.quantile(scores, [0.005, 0.995], axis=0)  # an outlier sits at the edge instead of setting the scale
    unit = np.where(high > low, (scores - low) / np.where(high > low, high - low, 1), 0.5).clip(0, 1)
    unit += rng.uniform(-0.008, 0.008, unit.shape)  # so that equal rows do not hide each other
    return rows, np.round(20 + unit * [WIDTH - 40, MAP_HEIGHT - 40], 1)


def comparable(data: Dataset, ids: Sequence[str], encoder: Pretrained | None) -> Matrix:
    """These rows as points, of which the near ones are alike."""
    X = data.features.loc[list(ids)]
    if X.columns.empty:  # there are only guesses, and a row's place must not give its own away
        return np.zeros((len(X), 1))
    if encoder:
        vectors = vectors_of(X, encoder)
        return vectors - vectors.mean(0)
    X = X.drop(columns=list(data.images), errors="ignore")
    x: Any = learn_features(X, one_hot=True, fill=True)(X)
    if issparse(x):
        return tf_idf(x)
    indicator = np.isin(x, (0, 1)).all(0)
    return ((x - x.mean(0)) / np.where(indicator | (x.std(0) == 0), 1, x.std(0))).clip(-4, 4)


def _components(x: Matrix) -> np.ndarray:
    from sklearn.utils.extmath import randomized_svd

    skip = int(issparse(x))  # uncentred, the first component is only what all documents share
    u, s, _ = randomized_svd(x, min(2 + skip, *x.shape), random_state=0)
    scores = (u * s * (s > 1e-9 * s[0]))[:, skip:]
    return np.pad(scores, ((0, 0), (0, 2 - scores.shape[1])))


def tick_step(span: float) -> int:
    """A round distance between ticks."""
    return next(step * 10**power for power in range(9) for step in (1, 2, 5) if span <= 7 * step * 10**power)


def ticks(low: float, high: float) -> list[float]:
    """Round numbers at equal distances, from `low` or below to `high` or above."""
    span = high - low or abs(high) or 1.0
    unit = 10.0 ** math.floor(math.log10(span) - 1)
    step = unit * tick_step(span / unit)
    first = math.floor(low / step)
    return [n * step for n in range(first, max(math.ceil(high / step), first + 1) + 1)]
