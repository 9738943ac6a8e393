"""Are the accuracy interval and the forecast honest after active labeling? On the table suite.

Each run starts from the suite's labels and adds five batches of 15, a quarter of each drawn at random. Then
`sp.value` estimates the accuracy, told which labels were random, and for contrast not told. Last, the labels are
doubled at random, to see what the forecast for that was worth.
"""

import numpy as np
import pandas as pd

import ssl_prob as sp
from inference import common
from inference.studies import table_suite
from ssl_prob.api.value import evidence  # `sp.value` without the promise, which is not tested here

ROUNDS, BATCH, RANDOM_SHARE = 5, 15, 0.25
MODELS = {"auto": "auto", "logistic": sp.models.logistic(), "gaussian": sp.models.gaussian()}


def one_run(model, split: table_suite.Split, seed: int) -> dict:
    def fitted(labeled: np.ndarray) -> tuple:
        y = table_suite.hidden(split.truth, labeled)
        return sp.fit(model, split.X, y), split.X, y

    labeled = random = split.labeled
    for round_ in range(ROUNDS):
        batch = sp.select(*fitted(labeled), BATCH, random_share=RANDOM_SHARE, seed=ROUNDS * seed + round_)
        labeled, random = np.r_[labeled, batch.indices], np.r_[random, batch.indices[batch.random]]
    last = fitted(labeled)
    told, untold = evidence(*last, random), evidence(*last)
    n = told.stopping.curve[-1]["labels"]  # the forecast counts copies of a row once
    more = np.random.default_rng(seed).permutation(np.setdiff1d(np.arange(len(split.X)), labeled))[:n]
    now, later = (np.mean(f.predict(split.X_test) == split.y_test) for f in (last[0], fitted(np.r_[labeled, more])[0]))
    forecast = next(point for point in told.stopping.forecast if point["labels"] == n + len(more))
    return {
        "test accuracy": now,
        "estimate": told.accuracy.estimate,
        "covered": told.accuracy.interval[0] <= now <= told.accuracy.interval[1],
        "width": np.ptp(told.accuracy.interval),
        "given, not told": bool(untold.accuracy),
        "missed, not told": bool(untold.accuracy)
        and not untold.accuracy.interval[0] <= now <= untold.accuracy.interval[1],
        "forecast gain": forecast["accuracy"] - told.accuracy.estimate,
        "real gain": later - now,
        "in the band": forecast["low"] <= later <= forecast["high"],
        "recommendation": told.stopping.recommendation,
    }


def main() -> None:
    parser = table_suite.options(__doc__, seeds=5)
    parser.add_argument("--model", choices=MODELS, default="auto")
    args, found = parser.parse_args(), []
    for name in common.progress(args.names, "Tables"):
        table = table_suite.load(name, args.tables)
        for seed in table_suite.seeds(args):
            found.append({"table": name} | one_run(MODELS[args.model], table_suite.split(table, seed), seed))
    runs = pd.DataFrame(found)
    means = pd.concat([runs, runs.assign(table="all")]).groupby("table", sort=False).mean(numeric_only=True)
    common.show((100 * means).round(1), f"After {ROUNDS} rounds, in percent")
    bought = runs.groupby("recommendation")["real gain"].agg(runs="size", points=lambda gain: 100 * gain.mean())
    common.show(bought.round(1), "What doubling the labels really bought")
    common.save(args.out, f"stopping_{args.model}", runs)


if __name__ == "__main__":
    main()
