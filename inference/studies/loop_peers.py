"""ASReview, ppi_py and cleanlab on the cases of the studies of `sp.Loop`, each with its default settings.

ASReview needs an older pandas than this package, so run this in an environment of its own:

    pip install asreview ppi-python cleanlab matplotlib
"""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict

from inference import common
from inference.studies import loop_cases as cases
from inference.studies import table_suite


def asreview(name: str, folders: list, seed: int) -> list[dict]:
    """Its default model reads every paper, in batches. The order is kept, for the stopping test."""
    from asreview import ActiveLearningCycle
    from asreview.models.models import get_ai_config

    X, truth, y = cases.review(name, folders, seed)
    cycle = ActiveLearningCycle.from_meta(get_ai_config()["value"])
    words, read = cycle.transform(X), np.flatnonzero(~np.isnan(y))
    while len(rest := np.setdiff1d(np.arange(len(X)), read)):
        if truth[rest].any():
            cycle.fit(words[read], truth[read])
            rest = rest[cycle.rank(words[rest])][: cases.SCREENED]
        read = np.r_[read, rest]
    share = cases.read_until_recall(truth[read], truth.sum()) / len(X)
    return [{"read": share, "rows": len(X), "hits": " ".join(map(str, np.flatnonzero(truth[read])))}]


def ppi(name: str, folders: list, seed: int) -> list[dict]:
    """Logistic regression learns from the hand-picked labels, and the further labels are a random sample."""
    from ppi_py import ppi_mean_ci

    X, truth, y = cases.hand_picked(cases.table(name, folders), seed)
    x, known = cases.numbers(X), ~np.isnan(y)
    p = LogisticRegression(max_iter=1000).fit(x[known], truth[known]).predict_proba(x)
    sample, rest = np.split(np.random.default_rng(seed).permutation(np.flatnonzero(~known)), [cases.MORE])
    found = []
    for k in range(p.shape[1]) if len(rest) else ():
        ends = np.ravel(ppi_mean_ci(1.0 * (truth[sample] == k), p[sample, k], p[rest, k], alpha=0.1))
        low, high = np.sum(y == k) + np.sum(~known) * ends
        found.append({"class": k, "width": high - low, "held": low <= np.sum(truth == k) <= high})
    return found


def cleanlab(name: str, folders: list, seed: int) -> list[dict]:
    from cleanlab.rank import get_label_quality_scores

    X, truth, y = cases.mislabeled(cases.table(name, folders), seed)
    known = ~np.isnan(y)
    labels, model = y[known].astype(int), LogisticRegression(max_iter=1000)
    folds = KFold(10, shuffle=True, random_state=seed)
    p = cross_val_predict(model, cases.numbers(X)[known], labels, cv=folds, method="predict_proba")
    doubted = np.argsort(get_label_quality_scores(labels, p))[:10]
    return [{"wrong": np.sum(labels[doubted] != truth[known][doubted])}]


PEERS = {
    "asreview": (asreview, cases.REVIEWS),
    "ppi": (ppi, table_suite.SUITE + table_suite.BUSINESS),
    "cleanlab": (cleanlab, table_suite.SUITE),
}


def main() -> None:
    parser = cases.options(__doc__, seeds=5, names=())
    parser.add_argument("peer", choices=PEERS)
    args = parser.parse_args()
    run, names = PEERS[args.peer]
    runs = pd.DataFrame(
        {"table": name, "seed": seed} | row
        for name in common.progress(args.names or names, "Files")
        for seed in range(args.seeds)
        for row in run(name, args.tables, seed)
    )
    common.show(runs.drop(columns="seed").groupby("table").mean(numeric_only=True).round(3), args.peer)
    common.save(args.out, f"loop_{args.peer}", runs)


if __name__ == "__main__":
    main()
