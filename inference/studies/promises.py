"""Whether ranges and stops hold where they are most at risk. All rows are simulated.

picked   `sp.value` with no `random_rows`, after batches from `sp.select` and after as many random labels
changes  a count, after most rows have left, and after rows of another kind have come
split    a count, after a class is split in two
hidden   a search in which part of the class is a second cluster, beyond the other rows
"""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

import ssl_prob as sp
from inference import common
from ssl_prob.api.value import evidence

MODEL = sp.models.logistic()


def classes(rng: np.random.Generator, n: int, apart: float, share: float = 0.5, columns: int = 5) -> tuple:
    truth = 1 * (rng.random(n) < share)
    return rng.normal(size=(n, columns)) + apart / np.sqrt(columns) * truth[:, None], truth


def picked(seed: int) -> Iterator[dict]:
    """20 random labels and then 60 more. The accuracy is checked on 20,000 new rows."""
    rng = np.random.default_rng(seed)
    apart = (1.2, 1.8, 2.8)[seed % 3]
    (X, truth), (new, real) = classes(rng, 1000, apart), classes(rng, 20_000, apart)
    for case, batches in (("chosen", 4), ("random", 0)):
        y = np.where(np.arange(len(X)) < 80 - 15 * batches, truth, np.nan)
        for _ in range(batches):
            rows = sp.select(sp.fit(MODEL, X, y), X, y, 15, seed=seed).indices
            y[rows] = truth[rows]
        fit = sp.fit(MODEL, X, y)
        value = evidence(fit, X, y)
        low, high = value.accuracy.interval if value.accuracy else (np.nan, np.nan)
        accuracy = np.mean(fit.predict(new) == real)
        found = {"given": bool(value.accuracy), "missed": accuracy < low or accuracy > high, "width": high - low}
        yield {"case": case, "stop": value.stopping.recommendation == "stop"} | found


def changes(seed: int) -> Iterator[dict]:
    """3,000 rows with 20 hand-picked and 100 drawn labels. The model is wrong on the new rows."""
    rng = np.random.default_rng(seed)
    X, truth = classes(rng, 3000, 2.0, share=0.3)
    first = np.r_[np.flatnonzero(truth)[:10], np.flatnonzero(1 - truth)[:10]]
    y = np.where(np.isin(np.arange(3000), first), truth, np.nan)
    loop = sp.Loop(X, y, model=MODEL, goal="count", ids=range(3000), seed=seed)

    def answer(truth: np.ndarray) -> None:
        rows = loop.ask(50)
        loop.tell(rows, truth[rows])

    def checked(case: str, loop: sp.Loop, truth: np.ndarray) -> dict:
        _, low, high = loop.status().counts.loc[1]
        return {"case": case, "held": low <= truth.sum() <= high, "width": (high - low) / len(truth)}

    answer(truth)
    answer(truth)
    yield checked("as drawn", loop, truth)
    for kept in (1500, 250):
        cut = sp.Loop.from_record(X[-kept:], loop.to_record(), ids=range(3000 - kept, 3000))
        yield checked(f"cut to {kept:,} rows", cut, truth[-kept:])
    loop.add_rows(rng.normal(size=(1000, 5)) - 0.5, range(3000, 4000))
    truth = np.r_[truth, rng.random(1000) < 0.6]
    yield checked("1,000 added", loop, truth)
    answer(truth)
    yield checked("1,000 added, and 50 more labels", loop, truth)


def split(seed: int) -> Iterator[dict]:
    """1,000 rows of three classes, of which the first 100 answers tell only two apart."""
    rng = np.random.default_rng(seed)
    truth = rng.choice(3, 1000, p=[0.5, 0.37, 0.13])
    loop = sp.Loop(rng.normal(size=(1000, 3)) + 2.0 * np.eye(3)[truth], None, model=MODEL, goal="count", seed=seed)

    def checked(case: str) -> Iterator[dict]:
        for name, _, low, high in loop.status().counts.itertuples():
            yield {"case": case, "held": low <= np.sum(truth == name) <= high, "width": (high - low) / 1000}

    for _ in range(2):
        rows = loop.ask(50)
        loop.tell(rows, np.minimum(truth[rows], 1))
    loop.split(1, 2)
    yield from checked("right after")
    for case in ("35 more labels", "70 more labels"):
        rows = loop.ask(35)
        loop.tell(rows, truth[rows])
        yield from checked(case)


def hidden(seed: int) -> Iterator[dict]:
    """60 of 800 rows are of the class, and the first labels are of its main cluster."""
    for share in (0.15, 0.3):
        rng = np.random.default_rng(seed)
        far = round(60 * share)
        kind = np.repeat([0, 1, 2], [740, 60 - far, far])
        X = rng.normal(size=(800, 5)) + np.outer(np.array([0, 4, -4])[kind], np.eye(5)[0])
        truth = 1 * (kind > 0)
        y = np.where(np.isin(np.arange(800), [0, 740]), truth, np.nan)
        loop = sp.Loop(X, y, goal="find", positive=1, seed=seed)
        while not loop.status().stop:
            rows = loop.ask(40)
            loop.tell(rows, truth[rows])
        status = loop.status()
        yield {"case": f"{share:.0%} hidden", "held": status.found >= 0.95 * 60, "read": status.n_labeled / 800}


STUDIES = {"picked": picked, "changes": changes, "split": split, "hidden": hidden}


def main() -> None:
    parser = common.options(__doc__, seeds=300, archive=False)
    parser.add_argument("study", choices=STUDIES)
    args = parser.parse_args()
    warnings.simplefilter("ignore", sp.FitWarning)  # a run that warns counts as any other
    runs = pd.DataFrame(row for seed in common.progress(range(args.seeds), "Runs") for row in STUDIES[args.study](seed))
    common.save(args.out, f"promises_{args.study}", runs)
    common.show(runs.groupby("case", sort=False).mean().round(3), f"{args.study}, {args.seeds} runs")


if __name__ == "__main__":
    main()
