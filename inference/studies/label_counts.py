"""The model "auto" beside logistic regression, the forest and boosting, from 20 to 5,000 labels drawn at random.

The cases are the three suites of tables, and simulated tables whose class depends on interactions. A table is tested
on a third of its rows, 3,000 at most, and its pool is the rest, 6,000 at most. A size that the pool cannot hold is
left out, but a pool of 2,000 to 5,000 rows is labeled whole in place of 5,000. The peers are scikit-learn's, at their
defaults. With --stops, it counts how often `sp.value` says "stop" at 300 labels of the simulated tables.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import ssl_prob as sp
from inference import common
from inference.studies import table_suite
from ssl_prob.api.value import evidence
from ssl_prob.runtime.reuse import Reusable

SIZES = (20, 100, 300, 1000, 5000)
MOST_POOL, MOST_TESTED, LEAST_WHOLE = 6000, 3000, 2000
# The log odds of the second class, from 20 normal columns x[0], x[1], ...
SIMULATED = {
    "two products": lambda x: 3 * (x[0] * x[1] + x[2] * x[3]) + x[4],
    "parity of three": lambda x: 3 * np.sign(x[0] * x[1] * x[2]),
    "checkerboard": lambda x: 6 * np.where(abs(x[0]) > 0.4, np.sign(x[0]), np.sign(np.sin(2.5 * x[1:3]).prod(0))),
    "bands": lambda x: 6 * np.sign(np.where(x[0] > 0, x[3], (abs(x[1:3]) - 0.67).prod(0))),
    "rules": lambda x: 8 * ((x[0] > 0.5) & (x[1] < 0) | (abs(x[2]) < 0.4) & (x[3] > -0.5) | (x[4:7] > 0).all(0)) - 4,
}


def split_of(name: str, folder: Path | None, seed: int) -> table_suite.Split:
    rng = np.random.default_rng(seed)
    if name in SIMULATED:
        x = rng.normal(size=(20, MOST_POOL + MOST_TESTED))
        X = pd.DataFrame(x.T).add_prefix("x")
        labels = 1 * (SIMULATED[name](x) + rng.logistic(size=len(X)) > 0)
    else:
        X, labels = table_suite.load(name, folder)
    test, rest = np.split(rng.permutation(len(X)), [min(len(X) // 3, MOST_TESTED)])
    pool = rest[:MOST_POOL]
    return table_suite.Split(X.iloc[pool].reset_index(drop=True), labels[pool], pool[:0], X.iloc[test], labels[test])


def one_run(split: table_suite.Split, seed: int, sizes: list[int]) -> Iterator[dict]:
    x, x_test = table_suite.standardised(split)
    X = Reusable(split.X)
    X_test = Reusable(split.X_test)
    for size in sizes:
        n = min(size, len(x))
        if n < min(size, LEAST_WHOLE) or len(set(split.truth[:n])) < 2:
            continue
        fit = sp.fit("auto", X, table_suite.hidden(split.truth, np.arange(n)))
        said = {"auto": fit.predict(X_test)}
        peers = {
            "logistic": LogisticRegression(max_iter=1000),
            "forest": RandomForestClassifier(random_state=seed),
            "boosting": HistGradientBoostingClassifier(random_state=seed),
        }
        said |= {name: peer.fit(x[:n], split.truth[:n]).predict(x_test) for name, peer in peers.items()}
        accuracies = {name: 100 * np.mean(own == split.y_test) for name, own in said.items()}
        yield {"labels": size, **accuracies, "boosted": 100.0 * ("boosting" in fit.names)}


def stops(split: table_suite.Split) -> bool:
    X = split.X[: table_suite.MOST_ROWS]
    y = table_suite.hidden(split.truth[: len(X)], np.arange(300))
    return evidence(sp.fit("auto", X, y), X, y).stopping.recommendation == "stop"


def report(runs: pd.DataFrame) -> None:
    cases = runs.groupby(["case", "labels"], sort=False).mean().drop(columns="seed").reset_index()
    cases["best peer"] = cases[["logistic", "forest", "boosting"]].max(axis=1)
    cases["kind"] = np.where(cases["case"].isin(SIMULATED), "simulated", "tables")
    groups = cases.groupby(["kind", "labels"])
    common.show(groups.mean(numeric_only=True).round(1).assign(cases=groups.size()), "Mean accuracy")
    many = cases[cases["labels"] >= 1000].assign(lead=cases["auto"] - cases["boosting"])
    common.show(many.nsmallest(6, "lead").set_index("case").round(1), "The least leads on boosting, from 1,000 labels")


def main() -> None:
    parser = table_suite.options(__doc__, seeds=1, names=(*SIMULATED, *table_suite.ALL))
    parser.add_argument("--sizes", nargs="+", type=common.positive, default=SIZES, help="numbers of labels")
    parser.add_argument("--stops", action="store_true", help="test the advice to stop, and not the accuracy")
    args = parser.parse_args()
    if args.stops:
        for name in SIMULATED:
            count = sum(stops(split_of(name, None, seed)) for seed in table_suite.seeds(args))
            print(f'{name}: "stop" in {count} of {args.seeds} runs')
        return
    runs = pd.DataFrame(
        {"case": name, "seed": seed} | found
        for name in common.progress(args.names, "Cases")
        for seed in table_suite.seeds(args)
        for found in one_run(split_of(name, args.tables, seed), seed, args.sizes)
    )
    report(runs)
    common.save(args.out, "label_counts", runs)


if __name__ == "__main__":
    main()
