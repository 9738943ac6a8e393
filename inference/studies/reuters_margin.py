"""Reuters "earn" from 20 labels: an SVM against a transductive SVM (Zhang and Oles, 2000, Figure 1).

Each draw labels 20 random training stories, leaves the other 9,583 unlabeled, and scores on those, as
the paper does. The paper gives no settings. These were fixed beforehand: stems, sublinear tf-idf rows of
length 1, and C = 10. The figure shows the first draw with the paper's 5 labels in the class and 15 outside.
"""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import ttest_1samp
from sklearn.feature_extraction.text import TfidfTransformer

import ssl_prob as sp
from inference import common
from inference.studies import corpora
from ssl_prob.estimation.measures import break_even

LABELS, C = 20, 10.0


def partly_labeled(truth: np.ndarray, labeled: np.ndarray) -> np.ndarray:
    y = np.zeros_like(truth)
    y[labeled] = truth[labeled]
    return y


def one_draw(x, truth: np.ndarray, seed: int) -> list[dict]:
    rng, labeled = np.random.default_rng(seed), np.zeros(0, int)
    while len(set(truth[labeled])) < 2:
        labeled = rng.choice(len(truth), LABELS, replace=False)
    y = partly_labeled(truth, labeled)
    rest, hidden, supervised = x[y == 0], truth[y == 0], sp.margin.svm(x, y, C=C)
    planes = {
        "SVM": supervised,
        "transductive": sp.margin.transductive_svm(x, y, C=C),
        "transductive, pool weighs as 20 labels": sp.margin.transductive_svm(
            x, y, C=C, unlabeled_weight=LABELS / len(hidden)
        ),
        "transductive, told the true share": sp.margin.transductive_svm(x, y, C=C, positive_share=np.mean(hidden > 0)),
    }
    checks = {method: sp.margin.check_margin(supervised, plane, rest, hidden) for method, plane in planes.items()}
    return [
        {
            "seed": seed,
            "positive labels": int(np.sum(y > 0)),
            "method": method,
            "accuracy": 100 * check.accuracy[1],
            "break-even": break_even(hidden > 0, planes[method].decision_function(rest)),
            "in margin": 100 * check.in_margin[1],
            "wrong margin": check.wrong_margin,
        }
        for method, check in checks.items()
    ]


def summary(runs: pd.DataFrame) -> pd.DataFrame:
    table = common.spread(
        runs.melt("method", ["accuracy", "break-even", "in margin"]), "method", "variable", "value"
    ).assign(**{"wrong margin": runs.groupby("method")["wrong margin"].agg(lambda w: f"{w.sum()} of {len(w)}")})
    for score in ("accuracy", "break-even"):
        by_draw = runs.pivot(index="seed", columns="method", values=score)
        gains = by_draw.drop(columns="SVM").sub(by_draw["SVM"], axis=0)
        if len(gains) > 1:
            table[f"gain in {score}"] = gains.apply(lambda g: f"{g.mean():+.1f} (p = {ttest_1samp(g, 0).pvalue:.2g})")
    return table.fillna("")


def nine_panels(x, truth: np.ndarray) -> Figure:
    y = partly_labeled(truth, common.draw(np.random.default_rng(0), truth, [15, 5]))
    planes = {"SVM": sp.margin.svm(x, y, C=C), "transductive SVM": sp.margin.transductive_svm(x, y, C=C)}
    print("In the figure's draw:", sp.margin.check_margin(*planes.values(), x[y == 0], truth[y == 0]))
    scores = {name: plane.decision_function(x) for name, plane in planes.items()}
    drawn, axes = common.figure(3, 3)
    groups = {"in class": truth > 0, "out of class": truth < 0, "all": truth != 0}
    for row, (name, score) in zip(axes.reshape(3, 3), scores.items(), strict=False):
        for panel, (group, rows) in zip(row, groups.items(), strict=True):
            panel.hist(score[rows], np.linspace(score.min(), score.max(), 60))
            panel.axvline(0, color="black", linewidth=0.7)
            panel.set(title=f"{name}: {group}", xlabel="projection", ylabel="stories")
    across, up = scores.values()
    for panel, group in zip(axes[6:8], groups, strict=False):
        panel.plot(across[groups[group] & (y == 0)], up[groups[group] & (y == 0)], ".", markersize=1.5, alpha=0.5)
        panel.set_title(f"unlabeled, {group}")
    axes[8].plot(across[y > 0], up[y > 0], "^", across[y < 0], up[y < 0], "o", fillstyle="none")
    axes[8].set_title("labeled: in class (triangles), out of class (circles)")
    for panel in axes[6:]:
        panel.axhline(0, color="black", linewidth=0.7)
        panel.axvline(0, color="black", linewidth=0.7)
        panel.update_datalim([(across.min(), up.min()), (across.max(), up.max())])
        panel.set(xlabel="SVM", ylabel="transductive SVM")
    for panel in axes:
        panel.locator_params(nbins=6)
    return drawn


def main() -> None:
    args = common.options(__doc__, seeds=20).parse_args()
    corpus = corpora.reuters(args.archive)
    train = corpus.part == "train"
    x = TfidfTransformer(sublinear_tf=True).fit_transform(corpus.counts[train])
    truth = np.where(corpus.labels[train, corpora.TOP_TEN.index("earn")], 1, -1)
    runs = pd.DataFrame(run for seed in common.progress(range(args.seeds), "Draws") for run in one_draw(x, truth, seed))
    common.show(summary(runs), 'Reuters "earn", 20 labels: percent of the unlabeled stories, mean ± sd over draws')
    common.save(args.out, "reuters_margin", runs, nine_panels(x, truth))


if __name__ == "__main__":
    main()
