"""Whether the ranges of `sp.estimate` and `loop.estimate` hold, and how wide they are beside the labels' alone.

The class is a table's last against the rest. A run has up to 3,000 rows, and labels 200 of them or else a third.

random    a plain random sample, and "auto"
useless   the same, with predictions that are noise
rare      the same, with `logistic` and the class thinned to 3%
adaptive  `sp.Loop` draws them in four batches, with `logistic`, and aims at the groups in every other run
"""

import argparse
import contextlib
import warnings
import zlib
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from scipy.special import expit
from scipy.stats import norm, t

import ssl_prob as sp
from inference import common
from inference.studies import loop_cases as cases
from inference.studies import table_suite
from ssl_prob.api.estimate import Case, class_answer
from ssl_prob.api.estimate_tables import asked_for, table_of
from ssl_prob.features.groups import read_groups
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.runtime.precision import in_float64
from ssl_prob.runtime.reuse import Reusable

LABELS, GROUPS = 200, 4
SIGNS = np.array([[-1], [1]])


def regression(a, b, y=None):
    w = numpyro.sample("w", dist.Normal(0.0, 10.0).expand([3]).to_event(1))
    with numpyro.plate("rows", a.shape[0]):
        numpyro.sample("y", dist.Bernoulli(logits=w[0] + w[1] * a + w[2] * b), obs=y)


def class_means(a, y=None):
    mean = numpyro.sample("mean", dist.Normal(0.0, 10.0).expand([2]).to_event(1))
    with numpyro.plate("rows", a.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
        numpyro.sample("a", dist.Normal(mean[y], 1.0), obs=a)


def population(name: str, args: argparse.Namespace) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The programs take the two columns with most values, standardised. The groups are quarters of the second."""
    whole = cases.table(name, args.tables)
    whole = cases.with_rare_class(whole) if args.case == "rare" else whole
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(whole.labels))[: cases.POOL]
    X = whole.X.iloc[rows].reset_index(drop=True).rename(columns=str)
    x = cases.numbers(X)
    a, b = x[:, np.argsort([-len(np.unique(column)) for column in x.T], kind="stable")[:2]].T
    groups = pd.qcut(pd.Series(b).rank(method="first"), GROUPS, labels=False).to_numpy()
    return X.assign(a=a, b=b), 1 * (whole.labels[rows] == whole.labels.max()), groups


@in_float64
def estimator(X: pd.DataFrame, truth: np.ndarray, groups: np.ndarray, case: str, seed: int) -> tuple:
    """A function like `loop.estimate`; the labeled rows; and the predictions. One fit serves all the estimates."""
    rng = np.random.default_rng(seed)
    n = min(LABELS, len(X) // 3)
    if case == "adaptive":
        aim = groups if seed % 2 else None
        loop = sp.Loop(X, None, model=sp.models.logistic(), goal="count", classes=[0, 1], groups=aim, seed=seed)
        for _ in range(4):
            loop.tell(rows := loop.ask(n // 4), truth[rows])
        return partial(loop.estimate, groups=False), rng.permutation(len(X))[:n], None
    rows = rng.permutation(len(X))[:n]
    y = table_suite.hidden(truth, rows)
    noise = rng.dirichlet([1, 1], len(X)) if case == "useless" else None
    model = "auto" if case == "random" else sp.models.logistic()
    labels = Likelihoods(np.nan_to_num(y, nan=-1).astype(int))
    answer = class_answer(Case(Reusable(X), model, {"seed": seed}, None, None), y, np.arange(2), labels, None, noise)

    @in_float64
    def estimate(of=None, groups=None, versus=None):
        asked = asked_for(of, None if groups is None else read_groups(X, groups), versus, 0.9, False)
        return table_of(asked, [answer], "class", X, seed)

    return estimate, rows, answer.known.p[:, 1]


def alone(X: pd.DataFrame, truth: np.ndarray, groups: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
    """The ends of the ranges from these labels alone: Wilson's, Newcombe's, White's and Student's.

    All allow for drawing without replacement.
    """
    y = truth[rows]
    rest = np.sqrt(1 - len(rows) / len(X))
    n, sizes = np.maximum(np.bincount(groups[rows], minlength=GROUPS), 1), np.bincount(groups)
    shares = np.bincount(groups[rows], y, GROUPS) / n
    ends = wilson(shares, n, sizes)
    below, above = np.abs(ends - shares)
    x = np.c_[np.ones(len(rows)), X[["a", "b"]].iloc[rows]]
    w = np.zeros(3)
    for _ in range(30):
        p = expit(x @ w)
        bread = np.linalg.inv(x.T * (p * (1 - p)) @ x + np.eye(3) / 100 * len(rows) / len(X))
        w += bread @ (x.T @ (y - p) - w / 100 * len(rows) / len(X))
    white = np.sqrt(np.diag(bread @ (x.T * (y - p) ** 2 @ x) @ bread) * len(rows) / (len(rows) - 3))
    classes = [x[y == k, 1] for k in (0, 1)]
    means = [t.ppf(0.95, len(a) - 1) * a.std(ddof=1) / np.sqrt(len(a)) if len(a) > 1 else np.nan for a in classes]
    return {
        "all": len(X) * wilson(np.array([y.mean()]), len(rows), len(X)),
        "groups": sizes * ends,
        "differences": shares[1:] - shares[0] + SIGNS * [np.hypot(below[1:], above[0]), np.hypot(above[1:], below[0])],
        "regression": w + SIGNS * norm.ppf(0.95) * white * rest,
        "class means": [a.mean() for a in classes] + SIGNS * np.array(means) * rest,
    }


def wilson(share: np.ndarray, n: np.ndarray, size: np.ndarray) -> np.ndarray:
    spread = norm.ppf(0.95) ** 2 * (size - n) / (n * (size - 1))
    return (share + spread / 2 + SIGNS * np.sqrt(spread * share * (1 - share) + spread**2 / 4)) / (1 + spread)


def by_ppi(X: pd.DataFrame, truth: np.ndarray, groups: np.ndarray, rows: np.ndarray, p: np.ndarray) -> dict:
    """The ends of `ppi_py`'s ranges, with its default settings."""
    from ppi_py import ppi_logistic_ci, ppi_mean_ci

    known = np.isin(np.arange(len(X)), rows)
    x = np.c_[np.ones(len(X)), X[["a", "b"]]]

    def count(among: np.ndarray) -> np.ndarray:
        return among.sum() * np.ravel(ppi_mean_ci(1.0 * truth[known & among], p[known & among], p[among & ~known], 0.1))

    found = {"all": count(groups >= 0)[:, None], "groups": np.transpose([count(groups == k) for k in range(GROUPS)])}
    with contextlib.suppress(ValueError):  # it fails where the classes separate
        found["regression"] = np.array(ppi_logistic_ci(x[known], truth[known], p[known], x[~known], p[~known], 0.1))
    return found


def figures(estimate: Callable[..., pd.DataFrame], groups: np.ndarray) -> dict[str, pd.DataFrame]:
    return {
        "all": estimate().loc[[1]],
        "groups": estimate(groups=groups).xs(1, level="class"),
        "differences": estimate(groups=groups, versus=0).xs(1, level="class"),
        "regression": estimate(of=regression),
        "class means": estimate(of=class_means),
    }


def runs_on(name: str, args: argparse.Namespace) -> Iterator[dict]:
    """A run whose labels are refused counts as one whose ranges all miss."""
    X, truth, groups = population(name, args)
    counts = np.bincount(groups, truth)
    shares = counts / np.bincount(groups)
    real = {"all": np.array([truth.sum()]), "groups": counts, "differences": shares[1:] - shares[0]}
    real |= {"regression": sp.fit(regression, X, truth).params["w"]}
    real |= {"class means": sp.fit(class_means, X, truth).params["mean"]}
    own = 1000 * (zlib.crc32(name.encode()) % 10**6)  # or tables of one size would all draw the same rows
    for seed in range(own + args.first_seed, own + args.first_seed + args.seeds):
        try:
            estimate, rows, p = estimator(X, truth, groups, args.case, seed)
            found = figures(estimate, groups)
        except ValueError as error:
            print(f"{name}, seed {seed}: {error}")
            yield from ({"table": name, "figure": figure, "own held": 0.0} for figure in real for _ in real[figure])
            continue
        peers = {"alone": alone(X, truth, groups, rows)}
        peers |= {"ppi": by_ppi(X, truth, groups, rows, p)} if args.ppi and p is not None else {}
        for figure, table in found.items():
            ends = {"own": table[["low", "high"]].to_numpy().T}
            ends |= {peer: theirs[figure] for peer, theirs in peers.items() if figure in theirs}
            for i, value in enumerate(real[figure]):
                line = {"table": name, "figure": figure, "entry": i}
                for who, (low, high) in ends.items():
                    line |= {who: high[i] - low[i], f"{who} held": 1.0 * (low[i] - 1e-9 <= value <= high[i] + 1e-9)}
                yield line


def summarised(runs: pd.DataFrame) -> pd.DataFrame:
    """A width is the median over a table's runs, as one from a class that separates can be as large as it likes."""
    runs = runs.assign(suite=np.where(runs["table"].isin(table_suite.SUITE), "table", "business"))
    by_entry = runs.groupby(["figure", "suite", "table", "entry"])
    widths, held = by_entry.median(), by_entry.mean()
    of_alone = (widths["own"] / widths["alone"]).groupby(["figure", "suite", "table"]).mean()
    found = runs.groupby("figure", sort=False)[[name for name in runs if "held" in name]].mean()
    found = found.join(of_alone.groupby(["figure", "suite"]).mean().unstack().add_prefix("of alone, "))
    found["median"] = of_alone.groupby("figure").median()
    found["at most"] = of_alone.groupby("figure").max()
    if "ppi" in runs:
        of_ppi = (widths["own"] / widths["ppi"])[(held["ppi held"] >= 0.88) & (widths["ppi"] > 0)]
        found["of ppi, where it holds"] = of_ppi.groupby("figure").mean()
    return found


def main() -> None:
    parser = cases.options(__doc__, seeds=14, names=table_suite.SUITE + table_suite.BUSINESS)
    parser.add_argument("case", choices=["random", "useless", "rare", "adaptive"])
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--ppi", action="store_true", help="also run ppi_py, which must be installed")
    args = parser.parse_args()
    warnings.simplefilter("ignore")  # a run that warns counts as any other
    runs = pd.DataFrame(line for name in common.progress(args.names, "Files") for line in runs_on(name, args))
    common.save(args.out, f"estimates_{args.case}", runs)
    common.show(summarised(runs).round(3), f"{args.case}, {args.seeds * len(args.names)} runs")


if __name__ == "__main__":
    main()
