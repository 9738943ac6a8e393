"""The model "auto" beside scikit-learn's usual tools, on the table, business and KEEL suites.

"auto" gets each frame as it is. The peers get one-hot categories, means for gaps, and columns standardised on the pool.
Outside the table suite a run has 60 labels, all drawn at random.
"""

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier

import ssl_prob as sp
from inference import common
from inference.studies import table_suite
from ssl_prob.api.value import evidence
from ssl_prob.api.value_input import value_input
from ssl_prob.estimation.refits import folds_of

LABELS = 60


def peers(split: table_suite.Split, seed: int) -> dict[str, np.ndarray]:
    """Each peer's probabilities on the test rows."""
    x, x_test = table_suite.standardised(split)
    supervised = {
        "logistic": LogisticRegression(max_iter=1000),
        "shrinkage LDA": LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto"),
        "random forest": RandomForestClassifier(random_state=seed),
    }
    semi_supervised = {
        "self-training": SelfTrainingClassifier(LogisticRegression(max_iter=1000)),
        "label spreading": LabelSpreading(kernel="knn", n_neighbors=10, alpha=0.8, max_iter=200),
    }
    fitted = {name: peer.fit(x[split.labeled], split.truth[split.labeled]) for name, peer in supervised.items()}
    fitted |= {name: peer.fit(x, np.nan_to_num(split.y, nan=-1).astype(int)) for name, peer in semi_supervised.items()}
    with np.errstate(invalid="ignore"):  # label spreading has no answer for a row that no label reaches
        found = {name: np.nan_to_num(peer.predict_proba(x_test)) + 1e-12 for name, peer in fitted.items()}
    return {name: p / p.sum(1, keepdims=True) for name, p in found.items()}


def scored(p: np.ndarray, classes: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """A class with no label counts against accuracy, but has no log loss."""
    accuracy = 100 * np.mean(classes[p.argmax(1)] == truth)
    loss = -np.log(np.maximum(p[truth[:, None] == classes], 1e-12)).mean()
    return {"accuracy": accuracy, "log loss": loss, "overconfidence": 100 * p.max(1).mean() - accuracy}


def main() -> None:
    parser = table_suite.options(__doc__, seeds=5, names=table_suite.ALL)
    parser.add_argument("--value", action="store_true", help="also test the gain and accuracy that sp.value reports")
    args, runs, checks = parser.parse_args(), [], []
    for name in common.progress(args.names, "Tables"):
        table = table_suite.load(name, args.tables)
        for seed in table_suite.seeds(args):
            split = table_suite.split(table, seed, *(() if name in table_suite.SUITE else (LABELS, 0)))
            fit = sp.fit("auto", split.X, split.y)
            for method, p in ({"auto": fit.predict_proba(split.X_test)} | peers(split, seed)).items():
                runs.append({"table": name, "seed": seed, "method": method} | scored(p, fit.classes, split.y_test))
            if args.value:
                checks.append({"table": name, "seed": seed} | reported(fit, split))
    report(pd.DataFrame(runs), args.out)
    if checks:
        common.show(pd.DataFrame(checks).drop(columns=["table", "seed"]).mean().round(3).to_frame().T, "sp.value")
        common.save(args.out, "auto_tables_value", pd.DataFrame(checks))


def reported(fit, split: table_suite.Split) -> dict[str, float]:
    """What `sp.value` says of the blend, against the test rows. Its baseline is the blend of the supervised members."""
    value, comparison = evidence(fit, split.X, split.y), value_input(fit, split.X, split.y, None).comparison
    if value.accuracy is None:
        return {"withheld": 1.0}
    labels = fit.labels(split.y, len(split.y))
    alone = comparison.alone(
        comparison.held_out, labels[np.concatenate(folds_of(comparison.copies.once(labels.codes)))]
    )
    baseline = alone(np.log([member.predict_proba(split.X_test) + 1e-300 for member in fit.members]))
    accuracy = np.mean(fit.predict(split.X_test) == split.y_test)
    gain = accuracy - np.mean(fit.classes[baseline.argmax(1)] == split.y_test)
    return {
        "withheld": 0.0,
        "gain": gain,
        "reported gain": value.gain,
        "gain covered": float(value.interval[0] <= gain <= value.interval[1]),
        "accuracy": accuracy,
        "reported accuracy": value.accuracy.estimate,
        "accuracy covered": float(value.accuracy.interval[0] <= accuracy <= value.accuracy.interval[1]),
    }


def report(runs: pd.DataFrame, out) -> None:
    accuracy = runs.pivot_table("accuracy", "table", "method", sort=False)
    lead = accuracy["auto"] - accuracy.drop(columns="auto").max(axis=1)
    common.show(accuracy.assign(**{"lead on the best": lead}).round(1), "Accuracy")
    for name, own in table_suite.by_suite(runs).items():
        means = own.groupby("method", sort=False)[["accuracy", "log loss", "overconfidence"]].mean()
        common.show(means.round(3), f"Means: {name}")
    common.save(out, "auto_tables", runs)


if __name__ == "__main__":
    main()
