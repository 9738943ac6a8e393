"""Selection on the table suite, beside scikit-activeml's BADGE and margin sampling.

A run starts from two labels a class and takes five batches of 15. Every strategy has the same learner and the same
splits, and a fully labeled test set judges it. Columns are standardised on the pool, as BADGE needs.
"""

import numpy as np
import pandas as pd
from skactiveml.base import SkactivemlClassifier
from skactiveml.pool import Badge, UncertaintySampling
from sklearn.preprocessing import StandardScaler

import ssl_prob as sp
from inference import common
from inference.studies import table_suite

BATCHES, BATCH = 5, 15
MODELS = {"logistic": sp.models.logistic(), "gaussian": sp.models.gaussian(), "auto": "auto"}


class Fitted(SkactivemlClassifier):
    """A fit, in the form that scikit-activeml asks for."""

    def __init__(self, result=None):
        super().__init__()
        self.result = result

    def fit(self, X, y, sample_weight=None):
        return self

    def predict_proba(self, X):
        return self.result.predict_proba(X)


def peer(strategy, **settings):
    def choose(fit, X, y, n, seed):
        asker = strategy(random_state=seed, **settings)
        return asker.query(X, y.astype(float), Fitted(fit), fit_clf=False, batch_size=n)

    return choose


STRATEGIES = {
    "random": "random",
    "margin sampling": peer(UncertaintySampling, method="margin_sampling"),
    "BADGE": peer(Badge),
    "fisher": "fisher",
    "auto": "auto",
}


def one_run(model, name: str, table: table_suite.Table, seed: int) -> pd.DataFrame:
    split = table_suite.split(table, seed, n_labeled=0)
    scaler = StandardScaler().fit(split.X)
    data = scaler.transform(split.X), split.truth, scaler.transform(split.X_test), split.y_test
    sizes = len(split.labeled) + BATCH * np.arange(BATCHES + 1)
    curves = sp.simulate(model, *data, sizes, strategies=STRATEGIES, runs=1, seed=seed, first=split.labeled)
    return curves.runs.assign(table=name, batch=(curves.runs["labels"] - sizes[0]) // BATCH)


def summary(runs: pd.DataFrame) -> pd.DataFrame:
    """Each table's mean, their mean, and the lead of "auto" with its standard error over the seeds."""
    table = runs.pivot_table("accuracy", "table", "strategy", sort=False)
    table.loc["mean"] = table.mean()
    by_seed = runs.pivot_table("accuracy", "run", "strategy", sort=False)
    lead = by_seed.rsub(by_seed["auto"], axis=0).drop(columns="auto")
    shown = table.map("{:.1f}".format)
    shown.loc["auto leads by"] = lead.apply(lambda d: f"{d.mean():+.2f} ± {d.sem():.2f}")
    return shown.fillna("")


def main() -> None:
    parser = table_suite.options(__doc__, seeds=5)
    parser.add_argument("--model", choices=MODELS, default="logistic")
    args = parser.parse_args()
    tables = {name: table_suite.load(name, args.tables) for name in args.names}
    runs = pd.concat(
        one_run(MODELS[args.model], name, tables[name], seed)
        for name in common.progress(args.names, "Tables")
        for seed in range(args.seeds)
    )
    common.show(summary(runs[runs["batch"] == BATCHES]), "Test accuracy after the last batch")
    common.show(summary(runs[runs["batch"] > 0]), "Test accuracy, averaged over the five batches")
    drawn, (axes,) = common.figure()
    means = runs.groupby(["strategy", "run", "batch"], sort=False, as_index=False)["accuracy"].mean()
    common.curves(axes, means[means["batch"] > 0], "batch", "accuracy", "strategy", log=False)
    common.save(args.out, f"table_selection_{args.model}", runs, drawn)


if __name__ == "__main__":
    main()
