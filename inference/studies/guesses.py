"""Guesses of language models, rules and crowds, with few true labels or none.

"files": each CSV of FOLDER/guesses has `label`, perhaps `text`, and a column for each source. The peers are the
majority, the best source with hindsight, crowd-kit's Dawid-Skene if it is installed, and "auto" with the guesses as
plain columns.
"simulated": one source that is 90% right, or useless, on banking77 and on three tables.
"ranges": how often the 90% range of a source's accuracy holds its accuracy on the whole file.
Accuracy is that on the rows without a label.
"""

import importlib.util
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import ssl_prob as sp
from inference import common
from ssl_prob.runtime.reuse import Reusable

LANGUAGE_MODELS = ("emotion", "semeval_stance", "wiki_politeness", "raop")
FILES = (*LANGUAGE_MODELS, "sms_rules", "dogs_crowd", "ducks_crowd")
LABELS = (0, 30, 100)
TABLES = ("tabular/satimage", "tabular/spambase", "business/german")
RANGES = (("emotion", 30), ("raop", 100), ("dogs_crowd", 100))
RUNS = 300


def read(folder: Path, name: str) -> tuple[pd.DataFrame, np.ndarray, list[str]]:
    """X, the truth, and the columns of guesses."""
    X = pd.read_csv(next((folder / "guesses").glob(f"{name}.csv*")))
    truth = X.pop("label").to_numpy()
    return X, truth, [column for column in X if column != "text"]


def some_labels(truth: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    y = np.full(len(truth), None, object)
    rows = rng.permutation(len(truth))[:n]
    y[rows] = truth[rows]
    return y


def without_labels(guesses: pd.DataFrame, truth: np.ndarray) -> dict[str, np.ndarray]:
    """For each peer, each row's chance of being right. A row with no answer gets the commonest answer."""
    classes = np.unique(truth)
    votes = np.column_stack([(guesses == name).sum(axis=1) for name in classes])
    usual = classes[votes.sum(0).argmax()]
    votes[~votes.any(1), votes.sum(0).argmax()] = 1
    leading = votes == votes.max(1, keepdims=True)
    each = guesses.astype(object).where(guesses.notna(), usual).eq(truth, axis=0)
    right = {
        "majority": (leading * (classes == truth[:, None])).sum(1) / leading.sum(1),
        "best source": each[each.mean().idxmax()].to_numpy(),
    }
    if importlib.util.find_spec("crowdkit"):
        from crowdkit.aggregation import DawidSkene

        answers = guesses.stack().dropna().rename_axis(["task", "worker"]).rename("label").reset_index()
        right["Dawid-Skene"] = DawidSkene().fit_predict(answers).reindex(guesses.index, fill_value=usual) == truth
    return {name: np.asarray(own, float) for name, own in right.items()}


def on_file(folder: Path, name: str, seeds: int) -> Iterator[dict]:
    X, truth, columns = read(folder, name)
    peers = without_labels(X[columns], truth)
    classes, codes = np.unique(truth, return_inverse=True)
    encoder = "english" if "text" in X else None
    shared = Reusable(X)  # so that the texts are embedded once
    as_columns = Reusable(X.astype(dict.fromkeys(columns, "category")))
    for n_labels in LABELS:
        for seed in range(seeds if n_labels else 1):
            y = some_labels(truth, n_labels, np.random.default_rng(seed))
            fit = sp.fit("auto", shared, y, guesses=columns, classes=classes, encoder=encoder)
            right = {"guesses": fit.predict(shared) == truth} | peers
            if n_labels:  # the classes are numbered, so that their names do not help it
                numbered = np.where(pd.isna(y), np.nan, codes)
                plain = sp.fit("auto", as_columns, numbered, classes=range(len(classes)), encoder=encoder)
                right["as columns"] = plain.predict(as_columns) == codes
            for method, own in right.items():
                yield {"data": name, "labels": n_labels, "method": method, "value": 100 * own[pd.isna(y)].mean()}


def simulated(name: str, X: pd.DataFrame, labels: pd.Series, n_labels: int, seeds: int) -> Iterator[dict]:
    """The classes are numbered, and a wrong guess is any other class."""
    truth, classes = pd.factorize(labels)
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        y = some_labels(truth, n_labels, rng)
        right = {}
        for method, chance in {"90% right": 0.9, "useless": 1 / len(classes)}.items():
            wrong = (truth + rng.integers(1, len(classes), len(truth))) % len(classes)
            rows = Reusable(X.assign(guess=np.where(rng.random(len(truth)) < chance, truth, wrong)))
            fit = sp.fit("auto", rows, y, guesses=["guess"], classes=range(len(classes)))
            right[method] = fit.predict(rows) == truth
        right["no source"] = fit.base.predict(X) == truth
        for method, own in right.items():
            yield {"data": name, "labels": n_labels, "method": method, "value": 100 * own[pd.isna(y)].mean()}


def on_simulated(folder: Path, seeds: int) -> Iterator[dict]:
    questions = pd.read_csv(folder / "text/banking77_test.csv")
    yield from simulated("banking77", questions[["text"]], questions["label"], 100, seeds)
    for name in common.progress(TABLES, "Tables"):
        X = pd.read_csv(folder / f"{name}.csv").sample(1000, random_state=1)
        for n_labels in LABELS[1:]:
            yield from simulated(name, X.drop(columns="label"), X["label"], n_labels, seeds)


def on_ranges(folder: Path) -> Iterator[dict]:
    """Only ranges that a label has checked are counted."""
    for name, n_labels in common.progress(RANGES, "Ranges"):
        X, truth, columns = read(folder, name)
        guesses = Reusable(X[columns])
        actual = X[columns].eq(truth, axis=0).sum() / X[columns].notna().sum()
        for seed in range(RUNS):
            y = some_labels(truth, n_labels, np.random.default_rng(seed))
            table = sp.fit("auto", guesses, y, guesses=columns, classes=np.unique(truth)).sources
            width = table["high"] - table["low"]
            held = actual.between(table["low"], table["high"])
            found = {"held": held[width < 1], "width": width[width < 1], "checked": width < 1}
            for method, own in found.items():
                yield {"data": name, "labels": n_labels, "method": method, "value": 100 * own.mean()}


def main() -> None:
    parser = common.options(__doc__, seeds=5, archive=False)
    parser.add_argument("--data", type=Path, required=True, help="holds guesses/, text/, tabular/ and business/")
    parser.add_argument("--parts", nargs="+", choices=("files", "simulated", "ranges"))
    args = parser.parse_args()
    warnings.simplefilter("ignore", sp.FitWarning)
    parts = {
        "files": (run for name in common.progress(FILES, "Files") for run in on_file(args.data, name, args.seeds)),
        "simulated": on_simulated(args.data, args.seeds),
        "ranges": on_ranges(args.data),
    }
    for part in args.parts or parts:
        runs = pd.DataFrame(parts[part])
        common.show(common.spread(runs, ["data", "labels"], "method", "value"), f"{part}, in percent")
        if part == "files":
            means = runs[runs["data"].isin(LANGUAGE_MODELS)].pivot_table("value", "labels", "method", sort=False)
            common.show(means.round(1), "The mean of the language-model tasks")
        common.save(args.out, f"guesses_{part}", runs)


if __name__ == "__main__":
    main()
