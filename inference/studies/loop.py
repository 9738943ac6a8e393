"""Whether the figures of `sp.Loop` hold, and what they cost in labels. `loop_peers` runs the peers on the same cases.

count     from hand-picked labels and 150 more: how often the ranges hold, and their width
find      the share of papers read until 95% are found, and until "stop"
classify  the ranges of accuracy, precision and recall; the stop; and the rows that are accepted
doubt     how many of the ten most doubted labels are wrong, when 10 of 100 are
"""

import argparse
import math
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.stats import hypergeom

import ssl_prob as sp
from inference import common
from inference.studies import loop_cases as cases
from inference.studies import table_suite
from ssl_prob.estimation.totals import random_width

# One round cloud for each class, fitted by EM, is wrong for every table here, and sure of itself.
MODELS = {"auto": lambda: "auto", "logistic": sp.models.logistic, "wrong": lambda: sp.models.gaussian("spherical")}
MOST_LABELS, PRECISIONS = 400, (0.9, 0.95)


def table_of(name: str, args: argparse.Namespace) -> table_suite.Table:
    whole = cases.table(name, args.tables)
    whole = cases.with_rare_class(whole) if args.rare else whole
    if args.model != "wrong":
        return whole
    return whole._replace(X=pd.DataFrame(cases.numbers(whole.X)))


def answer(loop: sp.Loop, truth: np.ndarray, n: int) -> np.ndarray:
    rows = loop.ask(n)
    loop.tell(rows, truth[rows])
    return rows


def count(name: str, args: argparse.Namespace, seed: int) -> Iterator[dict]:
    """The width is also given over that of Wilson's range from as many plain random labels, at the true share."""
    X, truth, y = cases.hand_picked(table_of(name, args), seed)
    loop, totals = sp.Loop(X, y, model=MODELS[args.model](), goal="count", seed=seed), np.bincount(truth)
    for _ in range(cases.MORE // args.batch):
        answer(loop, truth, args.batch)
    for k, estimate, low, high in loop.status().counts.itertuples():
        total = totals[int(k)]
        plain = random_width(total / len(X), cases.MORE, len(X))
        found = {"class": int(k), "held": low <= total <= high, "error": (estimate - total) / len(X)}
        yield found | {"width": high - low, "of random": (high - low) / plain}


def find(name: str, args: argparse.Namespace, seed: int) -> Iterator[dict]:
    X, truth, y = cases.review(name, args.tables, seed)
    loop = sp.Loop(X, y, goal="find", positive=1, recall=cases.RECALL, seed=seed)
    copy_of = X.groupby(list(X)).ngroup().to_numpy()
    read = np.flatnonzero(np.isin(copy_of, copy_of[~np.isnan(y)]))
    stopped = 0
    while not stopped or truth[read].sum() < cases.RECALL * truth.sum():
        rows = answer(loop, truth, cases.SCREENED)
        # The loop gives an exact copy the same label without asking. It counts as read, as it does for the peers.
        read = np.r_[read, rows, np.setdiff1d(np.flatnonzero(np.isin(copy_of, copy_of[rows])), rows)]
        stopped = stopped or len(read) * loop.status().stop
    # If the test has not fired by now, it gets the rows that are left, with any finds last.
    hits = np.r_[truth[read], np.sort(np.delete(truth, read))]
    yield {
        "read": cases.read_until_recall(hits, truth.sum()) / len(X),
        "stop": stopped / len(X),
        "held": hits[:stopped].sum() >= cases.RECALL * truth.sum(),
        "hypergeometric": hypergeometric_stop(hits) / len(X),
    }


def hypergeometric_stop(hits: np.ndarray) -> int:
    """The rows read when Callaghan and Müller-Hansen's test, made after each batch, fires at 95% confidence."""
    for n in range(2 + cases.SCREENED, len(hits), cases.SCREENED):
        found, last, among = hits[:n].sum(), np.arange(1, n + 1), np.cumsum(hits[:n][::-1])
        in_urn = math.floor(found / cases.RECALL + 1e-9) + 1 - (found - among)
        if np.nan_to_num(hypergeom.cdf(among, len(hits) - n + last, in_urn, last)).min() < 0.05:
            return n
    return len(hits)


def classify(name: str, args: argparse.Namespace, seed: int) -> Iterator[dict]:
    """Figures are checked after each batch, on rows outside the pool. After "stop" the labels are doubled."""
    whole = table_of(name, args)
    rest, pool = np.split(np.random.default_rng(seed).permutation(len(whole.labels)), [len(whole.labels) // 2])
    pool, rest = pool[: table_suite.MOST_ROWS], np.r_[rest, pool[table_suite.MOST_ROWS :]]
    X, truth, y = cases.hand_picked(table_suite.Table(whole.X.iloc[pool], whole.labels[pool]), seed)
    loop, stop, real = sp.Loop(X, y, model=MODELS[args.model](), seed=seed), None, whole.labels[rest]
    while len(answer(loop, truth, args.batch)):
        status, said = loop.status(), loop.fit.predict(whole.X.iloc[rest])
        row = {"labels": status.n_labeled, "accuracy": np.mean(said == real)} | ranges_held(status, said, real)
        stop = stop or (row if status.stop else None)
        if status.n_labeled >= (2 * stop["labels"] if stop else MOST_LABELS):
            break
        yield row | accepted(loop, X, truth)
    else:
        return  # the pool ran out first
    if stop:
        gain = row["accuracy"] - stop["accuracy"]
        row |= {"stopped at": stop["labels"], "points from doubling": 100 * gain, "stop held": gain < 0.01}
    yield row | accepted(loop, X, truth)


def ranges_held(status, said: np.ndarray, real: np.ndarray) -> dict:
    low, high = status.accuracy.interval
    found = {"error": status.accuracy.estimate - np.mean(said == real)}
    found |= {"accuracy held": low <= np.mean(said == real) <= high, "accuracy width": high - low}
    for name, table, among in (("precision", status.precision, said), ("recall", status.recall, real)):
        ends = [(low, high, among == k) for k, _, low, high in table.itertuples() if (among == k).any()]
        found[f"{name} held"] = np.mean([low <= np.mean((said == real)[rows]) <= high for low, high, rows in ends])
    return found


def accepted(loop: sp.Loop, X: pd.DataFrame, truth: np.ndarray) -> dict:
    """Accepting nothing keeps the promise, so it is left out of the share of promises kept."""
    right, found = loop.fit.predict(X) == truth, {}
    for precision in PRECISIONS:
        rows = loop.accept(precision)
        found[f"accepted at {precision}"] = rows.sum() / max(pd.isna(loop.y).sum(), 1)
        found[f"held at {precision}"] = right[rows].mean() >= precision if rows.any() else np.nan
    return found


def doubt(name: str, args: argparse.Namespace, seed: int) -> Iterator[dict]:
    X, truth, y = cases.mislabeled(table_of(name, args), seed)
    doubted = sp.Loop(X, y, model=MODELS[args.model](), random_rows=~np.isnan(y), seed=seed).status().doubtful[:10]
    yield {"wrong": np.sum(y[doubted] != truth[doubted])}


STUDIES = {
    "count": (count, table_suite.SUITE + table_suite.BUSINESS),
    "find": (find, cases.REVIEWS),
    "classify": (classify, table_suite.SUITE),
    "doubt": (doubt, table_suite.SUITE),
}


def main() -> None:
    parser = cases.options(__doc__, seeds=5, names=())
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--model", choices=MODELS, default="auto")
    parser.add_argument("--rare", action="store_true", help="the last class, thinned to 3%%, against the rest")
    parser.add_argument("--batch", type=common.positive, default=30, help="labels in a round (default 30)")
    args = parser.parse_args()
    (run, names), rows = STUDIES[args.study], []
    warnings.simplefilter("ignore", sp.FitWarning)  # a run that warns counts as any other
    for name in common.progress(args.names or names, "Files"):
        rows += [{"table": name, "seed": seed} | row for seed in range(args.seeds) for row in run(name, args, seed)]
        common.save(args.out, f"loop_{args.study}_{args.model}{'_rare' * args.rare}", runs := pd.DataFrame(rows))
    means = runs.drop(columns=["seed", "class"], errors="ignore").set_index("table").astype(float)
    means = means.groupby("table", sort=False).mean()
    means.loc["mean"] = means.mean()
    common.show(means.round(3), f"{args.study}, {args.seeds} seeds")


if __name__ == "__main__":
    main()
