"""Selection on the table, business and KEEL suites, beside scikit-activeml's BADGE and margin sampling.

A run starts from two labels a class and takes five batches of 15. Every strategy has the same learner and the same
splits, and a fully labeled test set judges it. BADGE and a single program get standardised numbers, and "auto" gets
the frame.
"""

import numpy as np
import pandas as pd
from skactiveml.base import SkactivemlClassifier
from skactiveml.pool import Badge, UncertaintySampling

import ssl_prob as sp
from inference import common
from inference.studies import table_suite

BATCHES, BATCH = 5, 15
MODELS = {"logistic": sp.models.logistic(), "gaussian": sp.models.gaussian(), "auto": "auto"}
STRATEGIES = ["random", "margin sampling", "BADGE", "auto"]


class Fitted(SkactivemlClassifier):
    """The probabilities that a fit gave to each row, in the form that scikit-activeml asks for."""

    def __init__(self, by_row=None):
        super().__init__()
        self.by_row = by_row

    def fit(self, X, y, sample_weight=None):
        return self

    def predict_proba(self, X):
        return np.array([self.by_row[row.tobytes()] for row in X])


def peer(x: np.ndarray, strategy, **settings):
    def choose(query):
        fit, X, y, n, seed = query.fit, query.X, query.y, query.n, query.seed
        fitted = Fitted(dict(zip(map(np.ndarray.tobytes, x), fit.predict_proba(X), strict=True)))
        rows = strategy(random_state=seed, **settings).query(x, y.astype(float), fitted, fit_clf=False, batch_size=n)
        # Among many copies BADGE may name a row twice. Random rows then fill its batch.
        return pd.unique(np.r_[rows, np.random.default_rng(seed).permutation(query.candidates)])[:n]

    return choose


def one_run(model, strategies: list[str], name: str, table: table_suite.Table, seed: int) -> pd.DataFrame:
    split = table_suite.split(table, seed, n_labeled=0)
    x, x_test = table_suite.standardised(split)
    X, X_test = (split.X, split.X_test) if model == "auto" else (x, x_test)
    peers = {"margin sampling": peer(x, UncertaintySampling, method="margin_sampling"), "BADGE": peer(x, Badge)}
    data, choosers = (X, split.truth, X_test, split.y_test), {s: peers.get(s, s) for s in strategies}
    sizes = len(split.labeled) + BATCH * np.arange(BATCHES + 1)
    curves = sp.simulate(model, *data, sizes, strategies=choosers, runs=1, seed=seed, first=split.labeled)
    return curves.runs.assign(table=name, batch=(curves.runs["labels"] - sizes[0]) // BATCH)


def summary(runs: pd.DataFrame) -> pd.DataFrame:
    """The mean of each table and suite, and the lead of "auto" with its standard error over the seeds."""
    table = runs.pivot_table("accuracy", "table", "strategy", sort=False)
    for name, own in table_suite.by_suite(runs).items():
        table.loc[f"mean: {name}"] = own.groupby("strategy")["accuracy"].mean()
    by_seed = runs.pivot_table("accuracy", "run", "strategy", sort=False)
    lead = by_seed.rsub(by_seed["auto"], axis=0).drop(columns="auto")
    shown = table.map("{:.1f}".format)
    shown.loc["auto leads by"] = lead.apply(lambda d: f"{d.mean():+.2f} ± {d.sem():.2f}")
    return shown.fillna("")


def main() -> None:
    parser = table_suite.options(__doc__, seeds=5, names=table_suite.ALL)
    parser.add_argument("--model", choices=MODELS, default="logistic")
    parser.add_argument("--strategies", nargs="+", default=STRATEGIES, help='among them "auto"')
    args = parser.parse_args()
    tables = {name: table_suite.load(name, args.tables) for name in args.names}
    runs = pd.concat(
        one_run(MODELS[args.model], args.strategies, name, tables[name], seed)
        for name in common.progress(args.names, "Tables")
        for seed in table_suite.seeds(args)
    )
    common.show(summary(runs[runs["batch"] == BATCHES]), "Test accuracy after the last batch")
    common.show(summary(runs[runs["batch"] > 0]), "Test accuracy, averaged over the five batches")
    drawn, (axes,) = common.figure()
    means = runs.groupby(["strategy", "run", "batch"], sort=False, as_index=False)["accuracy"].mean()
    common.curves(axes, means[means["batch"] > 0], "batch", "accuracy", "strategy", log=False)
    common.save(args.out, f"table_selection_{args.model}", runs, drawn)


if __name__ == "__main__":
    main()
