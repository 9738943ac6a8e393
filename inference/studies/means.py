"""How often the ranges for the mean of a numeric label hold, and how wide they are."""

import numpy as np
import pandas as pd
from scipy import stats

import ssl_prob as sp
from inference import common
from inference.studies import table_suite

TABLES = ("concrete", "diamonds", "wage", "carseats", "sacramento", "schools")
SIMULATED = ("log-normal 1", "log-normal 1.5")  # with the standard deviation of the logarithm
ROWS, LABELS = 1500, 60


def simulated(sigma, rng):
    """A log-normal label, of whose logarithm x explains two thirds."""
    x = rng.normal(size=(ROWS, 4))
    return pd.DataFrame(x, columns=list("abcd")), np.exp(sigma * (0.4 * x.sum(1) + 0.6 * rng.normal(size=ROWS)))


def pool_of(name, folder, rng):
    if name in SIMULATED:
        return simulated(float(name.split()[1]), rng)
    table = pd.read_csv(folder / f"{name}.csv")
    table = table.iloc[rng.permutation(len(table))[:ROWS]].reset_index(drop=True)
    return table.drop(columns="label"), table["label"].to_numpy(float)


def run(X, truth, seed):
    """Even seeds label a plain random sample, and odd ones let a loop draw in three batches."""
    rng = np.random.default_rng(seed)
    plain = rng.permutation(len(X))[:LABELS]
    groups = rng.integers(3, size=len(X))
    loop = sp.Loop(X, None, numeric=True, goal="estimate", seed=seed)
    if seed % 2:
        for _ in range(3):
            rows = loop.ask(LABELS // 3)
            loop.tell(rows, truth[rows])
    else:
        y = np.where(np.isin(np.arange(len(X)), plain), truth, np.nan)
        loop = sp.Loop(X, y, numeric=True, random_rows=plain, seed=seed)
    _, low, high, _ = loop.estimate().loc["mean"]
    by_group = loop.estimate(groups=groups)
    means = pd.Series(truth).groupby(groups).mean().to_numpy()
    half = stats.t.ppf(0.95, LABELS - 1) * stats.sem(truth[plain]) * np.sqrt(1 - LABELS / len(X))
    return {
        "held": low <= truth.mean() <= high,
        "held by group": np.mean((by_group["low"] <= means) & (means <= by_group["high"])),
        "width": (high - low) / truth.std(),
        "Student held": abs(truth[plain].mean() - truth.mean()) <= half,
        "Student width": 2 * half / truth.std(),
    }


def main():
    args = table_suite.options(__doc__, 300, TABLES + SIMULATED).parse_args()
    lines = []
    for name in common.progress(args.names, "Tables"):
        for seed in table_suite.seeds(args):
            X, truth = pool_of(name, args.tables, np.random.default_rng([seed, 1]))
            lines.append({"table": name, "draws": "adaptive" if seed % 2 else "plain"} | run(X, truth, seed))
    runs = pd.DataFrame(lines)
    common.save(args.out, "means", runs)
    for by in ("table", "draws"):
        table = runs.groupby(by, sort=False).mean(numeric_only=True)
        table.loc["all"] = runs.mean(numeric_only=True)
        table["width"] /= table.pop("Student width")
        common.show(table.round(3), "90% ranges, with widths as a share of Student's from as many plain labels")


if __name__ == "__main__":
    main()
