"""Three suites of public tables, and the splits that every method is given."""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.preprocessing import StandardScaler

from inference import common

FILES = ("satimage", "pendigits", "dry_bean", "spambase", "ionosphere", "waveform", "banknote", "wheat_seeds")
BUNDLED = ("digits", "breast_cancer", "wine")
SUITE = FILES + BUNDLED
# No default was chosen on the tables in FRESH.
FRESH_BUSINESS = ("adult_sample", "diamonds", "german", "mammographic", "mortgages", "saheart")
FRESH_KEEL = (
    "banana",
    "breast",
    "bupa",
    "chess",
    "magic",
    "monk-2",
    "sonar",
    "texture",
    "twonorm",
    "vowel",
    "wisconsin",
)
FRESH = FRESH_BUSINESS + FRESH_KEEL
BUSINESS = ("carseats", "contraceptive", "crx", "email", "wage", *FRESH_BUSINESS)
SUITES = {"table": SUITE, "business": BUSINESS, "KEEL": ("ring", *FRESH_KEEL)}
ALL = sum(SUITES.values(), ())
MOST_ROWS = 1500  # in a pool, and in a test set


class Table(NamedTuple):
    X: pd.DataFrame
    labels: np.ndarray  # coded from 0


class Split(NamedTuple):
    X: pd.DataFrame  # the pool
    truth: np.ndarray  # every pool row's label
    labeled: np.ndarray  # positions in the pool
    X_test: pd.DataFrame
    y_test: np.ndarray

    @property
    def y(self) -> np.ndarray:
        """The pool's labels, with NaN where they are hidden."""
        return hidden(self.truth, self.labeled)


def hidden(truth: np.ndarray, labeled: np.ndarray) -> np.ndarray:
    y = np.full(len(truth), np.nan)
    y[labeled] = truth[labeled]
    return y


def load(name: str, folder: Path | None = None) -> Table:
    """One of scikit-learn's bundled tables, or `folder`/NAME.csv with a column `label`, or KEEL's NAME.dat."""
    if name in (*BUNDLED, "iris"):
        X, labels = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
    elif folder and (path := Path(folder, f"{name}.csv")).is_file():
        X = pd.read_csv(path, na_values=["?"], skipinitialspace=True)
        labels = X.pop("label")
    elif folder and (path := Path(folder, f"{name}.dat")).is_file():
        X = pd.read_csv(path, na_values=["?"], skipinitialspace=True, header=None, comment="@").add_prefix("x")
        labels = X.pop(X.columns[-1])
    else:
        raise SystemExit(f"{name}.csv was not found. Pass the folder that holds it with --tables.")
    return Table(X, np.unique(labels, return_inverse=True)[1])


def split(table: Table, seed: int, n_labeled: int | None = None, each: int = 2) -> Split:
    """Test on a third of the shuffled rows. Label two pool rows of `each` class, and others at random.

    The labels number max(20, 5 a class) in all, unless `n_labeled` says otherwise.
    """
    order, n_classes = np.random.default_rng(seed).permutation(len(table.labels)), table.labels.max() + 1
    test, rest = np.split(order, [min(len(order) // 3, MOST_ROWS)])
    pool = rest[:MOST_ROWS]
    truth = table.labels[pool]
    first = np.concatenate([np.flatnonzero(truth == k)[:each] for k in range(n_classes)])
    n = max(20, 5 * n_classes) if n_labeled is None else n_labeled
    labeled = np.r_[first, np.setdiff1d(np.arange(len(pool)), first)[: max(n - len(first), 0)]]
    X, X_test = (table.X.iloc[rows].reset_index(drop=True) for rows in (pool, test))
    return Split(X, truth, np.sort(labeled), X_test, table.labels[test])


def standardised(split: Split) -> list[np.ndarray]:
    """The pool and the test set for a peer: indicators for categories, means for gaps, and the pool's scales."""
    both = pd.get_dummies(pd.concat([split.X, split.X_test])).astype(float)
    both = both.fillna(both.iloc[: len(split.X)].mean()).to_numpy()
    return np.split(StandardScaler().fit(both[: len(split.X)]).transform(both), [len(split.X)])


def by_suite(runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The runs of each suite that has some, those of the fresh tables, and all."""
    groups = {name: runs[runs["table"].isin(tables)] for name, tables in (SUITES | {"fresh": FRESH}).items()}
    return {name: group for name, group in groups.items() if len(group)} | {"all": runs}


def options(description: str | None, seeds: int, names: tuple[str, ...] = SUITE) -> argparse.ArgumentParser:
    parser = common.options(description, seeds, archive=False)
    parser.add_argument("--tables", type=Path, help="the folder that holds the tables as NAME.csv")
    parser.add_argument("--names", nargs="+", default=names, help="the tables to run, which may be your own")
    parser.add_argument("--first-seed", type=int, default=0, help="the defaults were chosen on seeds from 10")
    return parser


def seeds(args: argparse.Namespace) -> range:
    return range(args.first_seed, args.first_seed + args.seeds)
