"""The cases on which `sp.Loop` and its peers are run. It imports nothing of the package, so the peers can share it."""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler

from inference import common
from inference.studies import table_suite

REVIEWS = (
    *("adhd", "animal_depression", "calcium_channel_blockers", "nsaids"),
    *("proton_pump_inhibitors", "triptans", "urinary_incontinence"),
)
POOL, PICKED, MORE = 3000, 15, 150  # rows; hand-picked labels of each class; labels after those
RARE, RECALL, SCREENED = 0.03, 0.95, 20  # the share of a rare class; the recall to reach; rows read in a round


class Case(NamedTuple):
    X: pd.DataFrame
    truth: np.ndarray
    y: np.ndarray  # the first labels, and NaN


def options(description: str | None, seeds: int, names: tuple[str, ...]) -> argparse.ArgumentParser:
    parser = common.options(description, seeds, archive=False)
    parser.add_argument("--tables", type=Path, nargs="+", default=[], help="the folders that hold the files")
    parser.add_argument("--names", nargs="+", default=names, help="the files to run, which may be your own")
    return parser


def table(name: str, folders: list[Path]) -> table_suite.Table:
    return table_suite.load(name, next((folder for folder in folders if (folder / f"{name}.csv").is_file()), None))


def numbers(X: pd.DataFrame) -> np.ndarray:
    wide = pd.get_dummies(X).astype(float)
    return StandardScaler().fit_transform(wide.fillna(wide.mean()))


def with_rare_class(whole: table_suite.Table) -> table_suite.Table:
    """The last class against the rest, thinned to `RARE` of the rows."""
    rare = whole.labels == whole.labels.max()
    kept = np.random.default_rng(0).permutation(np.flatnonzero(rare))[: round((~rare).sum() * RARE / (1 - RARE))]
    rows = np.union1d(np.flatnonzero(~rare), kept)
    return table_suite.Table(whole.X.iloc[rows], rare[rows].astype(int))


def hand_picked(whole: table_suite.Table, seed: int) -> Case:
    """As many labels of each class, whatever its share, but at most half of a class."""
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(whole.labels))[:POOL]
    truth = whole.labels[rows]
    first = common.draw(rng, truth, np.minimum(PICKED, np.bincount(truth) // 2))
    return Case(whole.X.iloc[rows].reset_index(drop=True), truth, table_suite.hidden(truth, first))


def mislabeled(whole: table_suite.Table, seed: int) -> Case:
    """100 random labels, of which 10 are changed to another class."""
    rng, split = np.random.default_rng(seed), table_suite.split(whole, seed, 100)
    y, wrong, n_classes = split.y, rng.choice(split.labeled, 10, replace=False), split.truth.max() + 1
    y[wrong] = (y[wrong] + rng.integers(1, n_classes, 10)) % n_classes
    return Case(split.X, split.truth, y)


def review(name: str, folders: list[Path], seed: int) -> Case:
    """Titles and abstracts in a random order, with one label of each class."""
    if not (paths := [path for folder in folders for path in folder.glob(f"{name}.csv*")]):
        raise SystemExit(f"{name}.csv was not found. Pass the folder that holds it with --tables.")
    papers = pd.read_csv(paths[0]).sample(frac=1, random_state=seed).reset_index(drop=True)
    truth = papers["label"].to_numpy()
    first = common.draw(np.random.default_rng(seed), truth, 1)
    return Case(papers[["title", "abstract"]].fillna(""), truth, table_suite.hidden(truth, first))


def read_until_recall(hits: np.ndarray, total: int) -> int:
    """How many rows were read, in this order, when `RECALL` of all `total` had been found."""
    return int(np.searchsorted(np.cumsum(hits), RECALL * total - 1e-9)) + 1
