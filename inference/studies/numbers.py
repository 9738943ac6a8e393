"""The model "auto" for numbers on the number suite: its error and intervals, its selection, `sp.value`, and its cost.

A run tests on a third of a table, and labels 60 random rows of a pool of up to 1,500. The error is the root mean
squared error over the sd of the test labels. The peers get one-hot categories and columns standardised on the pool.
"""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import RidgeCV

import ssl_prob as sp
from inference import common
from inference.studies import table_suite
from inference.studies.table_suite import MOST_ROWS, Split
from ssl_prob.runtime.reuse import Reusable

SUITE = ("carseats", "concrete", "diamonds", "sacramento", "schools", "wage")
LABELS = 60
FIRST, BATCH, SIZES = 20, 10, (60, 100, 150, 200)
ROUNDS = ((2000, 12, 60), (5000, 36, 100), (5000, 36, 1000), (20_000, 36, 100), (5000, 384, 100))


def split_of(table: pd.DataFrame, seed: int) -> Split:
    order = np.random.default_rng(seed).permutation(len(table))
    test, rest = np.split(order, [min(len(order) // 3, MOST_ROWS)])
    X, X_test = (table.iloc[rows].reset_index(drop=True) for rows in (rest[:MOST_ROWS], test))
    truth, y_test = (part.pop("label").to_numpy(float) for part in (X, X_test))
    return Split(X, truth, np.arange(LABELS), X_test, y_test)


def error(predicted: np.ndarray, split: Split) -> float:
    return float(np.sqrt(np.mean(np.square(predicted - split.y_test))) / split.y_test.std())


def errors(split: Split, seed: int) -> Iterator[dict]:
    fit = sp.fit("auto", split.X, split.y, numeric=True)
    alone = sp.fit("auto", split.X.iloc[split.labeled], split.truth[split.labeled], numeric=True)
    x, x_test = table_suite.standardised(split)
    peers = {"ridge": RidgeCV(np.logspace(-3, 3, 25)), "forest": RandomForestRegressor(random_state=seed)}
    predictions = {"auto": fit.predict(split.X_test), "auto, labeled rows only": alone.predict(split.X_test)}
    for name, peer in peers.items():
        predictions[name] = peer.fit(x[split.labeled], split.truth[split.labeled]).predict(x_test)
    low, high = fit.predict_interval(split.X_test).T
    intervals = {
        "90% held": np.mean((low <= split.y_test) & (split.y_test <= high)),
        "width / sd": np.mean(high - low) / split.y_test.std(),
    }
    yield {name: error(predicted, split) for name, predicted in predictions.items()} | intervals


def selection(split: Split, seed: int) -> Iterator[dict]:
    X, X_test = Reusable(split.X), Reusable(split.X_test)
    found = {}
    for strategy in ("random", "auto"):
        y = table_suite.hidden(split.truth, np.arange(FIRST))
        for n in range(FIRST, max(SIZES) + 1, BATCH):
            if strategy == "auto" or n in SIZES:
                fit = sp.fit("auto", X, y, numeric=True)
            if n in SIZES:
                found[f"{strategy} {n}"] = error(fit.predict(X_test), split)
            rows = sp.select(fit, X, y, BATCH, seed=seed).indices if strategy == "auto" else np.arange(n, n + BATCH)
            y[rows] = split.truth[rows]
    yield found


def values(split: Split, seed: int) -> Iterator[dict]:
    """What `sp.value` says, against the pool's hidden labels. Ten draws of the labels share a split."""
    X = Reusable(split.X)
    rng = np.random.default_rng(seed)
    for _ in range(10):
        y = table_suite.hidden(split.truth, rng.permutation(len(split.truth))[:LABELS])
        fit = sp.fit("auto", X, y, numeric=True)
        value = sp.value(fit, X, y)
        if value.error is None:
            yield {"withheld": True}
            continue
        alone = fit.refitted(fit.encode(X), [fit.labels(y, len(y))], alone=True).mean[0]
        squared, without = (np.mean(np.square(mean - split.truth)[np.isnan(y)]) for mean in (fit.predict(X), alone))
        gain = 1 - squared / without
        called = value.verdict != "unclear"
        yield {
            "withheld": False,
            "error held": value.error.interval[0] <= np.sqrt(squared) <= value.error.interval[1],
            "width / error": np.ptp(value.error.interval) / np.sqrt(squared),
            "gain": gain,
            "gain held": value.interval[0] - 1e-9 <= gain <= value.interval[1] + 1e-9,
            "called": called,
            "called and right": called and value.gain * gain > 0,
        }


def loops(split: Split, seed: int) -> Iterator[dict]:
    """A loop's range of its error, against the pool's hidden labels. Most of its labels are chosen."""
    loop = sp.Loop(split.X, None, numeric=True, seed=seed)
    for n in range(20, 121, 20):
        rows = loop.ask(20)
        loop.tell(rows, split.truth[rows])
        if n in (60, 120):
            hidden = np.isnan(loop.y.astype(float))
            true = np.sqrt(np.mean(np.square(loop.fit.predict(split.X) - split.truth)[hidden]))
            low, high = loop.status().error.interval
            yield {"error held": low <= true <= high, "width / error": (high - low) / true}


def seconds_of_a_round(X: Reusable, truth: np.ndarray, n: int, numeric: bool) -> float:
    """CPU time to fit and to select 20 rows, once the features are learned."""
    seconds = []
    for more in range(6):
        y = table_suite.hidden(truth, np.arange(n + more))
        started = time.process_time()
        sp.select(sp.fit("auto", X, y, numeric=numeric), X, y, 20)
        seconds.append(time.process_time() - started)
    return float(np.median(seconds[1:]))


def costs() -> Iterator[dict]:
    rng = np.random.default_rng(0)
    cases = []
    for n_rows, width, n in ROUNDS:
        x = rng.normal(size=(n_rows, width))
        truth = np.exp(x[:, 0] / 2 + x[:, 1] * x[:, 2] / 4 + rng.normal(size=n_rows) / 4)
        cases.append((f"{n_rows:,} x {width}", x, truth, n))
    words = np.minimum(rng.zipf(1.2, (3000, 40)), 5000)
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    cases += [("3,000 texts", texts, (words % 7 == 3).sum(1) + rng.normal(size=3000), n) for n in (100, 600)]
    for name, X, truth, n in common.progress(cases, "Cases"):
        thirds = np.digitize(truth, np.quantile(truth, [1 / 3, 2 / 3]))
        ratio = seconds_of_a_round(Reusable(X), truth, n, True) / seconds_of_a_round(Reusable(X), thirds, n, False)
        yield {"rows": name, "labels": n, "numbers / three classes": round(ratio, 2)}


def main() -> None:
    parser = table_suite.options(__doc__, seeds=5, names=SUITE)
    parser.add_argument("--part", choices=["errors", "selection", "value", "loop", "cost"], default="errors")
    args = parser.parse_args()
    if args.part == "cost":
        runs = summary = pd.DataFrame(costs())
    else:
        study = {"errors": errors, "selection": selection, "value": values, "loop": loops}[args.part]
        found = []
        for name in common.progress(args.names, "Tables"):
            path = Path(args.tables or "", f"{name}.csv")
            if not path.is_file():
                raise SystemExit(f"{name}.csv was not found. Pass the folder that holds it with --tables.")
            table = pd.read_csv(path)
            for seed in table_suite.seeds(args):
                found += [{"table": name} | run for run in study(split_of(table, seed), seed)]
        runs = pd.DataFrame(found)
        figures = runs.set_index("table").astype(float)
        summary = figures.groupby("table").mean()
        summary.loc["mean"] = figures.mean()
    common.show(summary.round(3), args.part)
    common.save(args.out, f"numbers_{args.part}", runs)


if __name__ == "__main__":
    main()
