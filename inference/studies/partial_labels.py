"""What labels "A or B" add to "auto", on the tables that come with scikit-learn.

Each class has two sure labels. Half of the other rows then get a pair: the true class and one other at random.
"""

import numpy as np
import pandas as pd
from sklearn import datasets

import ssl_prob as sp

RUNS, SURE_A_CLASS, MOST_ROWS = 5, 2, 600


def accuracies(x: np.ndarray, truth: np.ndarray, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    n_classes = truth.max() + 1
    pool, test = np.array_split(rng.permutation(len(truth)), 2)
    pool = pool[:MOST_ROWS]
    own = truth[pool]
    sure = np.concatenate([np.flatnonzero(own == k)[:SURE_A_CLASS] for k in range(n_classes)])
    more = np.setdiff1d(np.arange(len(pool) // 2), sure)
    other = (own + rng.integers(1, n_classes, len(own))) % n_classes
    entries = {
        "blank": [None] * len(more),
        "pair": [sp.OneOf(own[row], other[row]) for row in more],
        "sure": own[more].tolist(),
    }
    found = {}
    for name, values in entries.items():
        y = np.full(len(pool), None)
        y[sure] = own[sure]
        y[more] = values
        found[name] = np.mean(sp.fit("auto", x[pool], y, seed=seed).predict(x[test]) == truth[test])
    return found


def main() -> None:
    means = {}
    for name in ("iris", "wine", "digits"):
        x, truth = getattr(datasets, f"load_{name}")(return_X_y=True)
        means[name] = pd.DataFrame([accuracies(x, truth, seed) for seed in range(RUNS)]).mean()
    print(pd.DataFrame(means).T.round(3))


if __name__ == "__main__":
    main()
