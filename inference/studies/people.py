"""How often a loop's ranges hold for the true classes when people err, and some rows are answered twice."""

import numpy as np
import pandas as pd

import ssl_prob as sp
from inference import common

ROWS, LABELS, AGAIN = 2000, 300, 0.3
SHARES = [0.6, 0.3, 0.1]
EVEN = np.full((3, 3), 0.04) + 0.88 * np.eye(3)
MISSING = np.array([[0.98, 0.02, 0.0], [0.05, 0.95, 0.0], [0.35, 0.0, 0.65]])
CARELESS = np.full((3, 3), 0.125) + 0.625 * np.eye(3)
CASES = {  # each person's chance of an answer, by true class. The first answers every row
    "no errors": [np.eye(3)] * 2,
    "even errors": [EVEN] * 2,
    "a class is missed": [MISSING] * 2,
    "three, one careless": [EVEN, MISSING, CARELESS],
}


def run(people, seed):
    rng = np.random.default_rng(seed)
    truth = rng.choice(3, ROWS, p=SHARES)
    X = rng.normal(size=(ROWS, 3)) + 2 * np.eye(3)[truth]
    answers = [(rng.random((ROWS, 1)) > own[truth].cumsum(1)).sum(1).clip(max=2) for own in people]
    loop = sp.Loop(X, None, model=sp.models.logistic(), goal="count", classes=[0, 1, 2], seed=seed)
    rows = loop.ask(LABELS)
    loop.tell(rows, answers[0][rows], by="0")
    as_given = loop.status().counts
    again = loop.ask_again(AGAIN)
    for name, own in enumerate(answers[1:], 1):
        loop.tell(again, own[again], by=str(name))
    status = loop.status()

    def held(table, values):
        return np.mean((table["low"] <= values) & (values <= table["high"]))

    low, high = status.accuracy.interval
    return {
        "counts as given": held(as_given, np.bincount(truth)),
        "counts": held(status.counts, np.bincount(truth)),
        "width as given": np.mean(as_given["high"] - as_given["low"]) / ROWS,
        "width": np.mean(status.counts["high"] - status.counts["low"]) / ROWS,
        "accuracy": low <= np.mean(loop.fit.predict(X) == truth) <= high,
        "each person": held(status.people, [np.mean(own == truth) for own in answers]),
        "its width": np.mean(status.people["high"] - status.people["low"]),
    }


def main():
    args = common.options(__doc__, seeds=300, archive=False).parse_args()
    cases = common.progress(CASES, "Cases")
    runs = pd.DataFrame({"people": name} | run(CASES[name], seed) for name in cases for seed in range(args.seeds))
    common.save(args.out, "people", runs)
    common.show(
        runs.groupby("people", sort=False).mean().round(3), "The share of 90% ranges that hold, and their widths"
    )


if __name__ == "__main__":
    main()
