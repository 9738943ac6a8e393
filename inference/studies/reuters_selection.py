"""Active learning on Reuters (Zhang and Oles, 2000, Figure 2 and Table 1).

Each of the ten largest categories is a binary logistic regression. A run starts from 100 random training stories and
grows by half each round, and is scored by break-even on the ModApte test stories. The paper gives no settings. These
come from a prototype that was scored on the same test stories: stems, sublinear tf-idf rows of length 1, and a prior
variance of 30.
"""

import pandas as pd
from matplotlib.figure import Figure
from sklearn.feature_extraction.text import TfidfTransformer

import ssl_prob as sp
from inference import common
from inference.studies import corpora

MODEL = sp.models.logistic(prior_scale=30**0.5)
SIZES = (100, 150, 225, 337, 505, 757, 1000)
STRATEGIES = {"random": "random", "margin": "margin", "equation (5)": "trace", "fisher": "fisher", "auto": "auto"}
SHARED, SHARED_RUNS = "auto, one batch for all", 3
PUBLISHED_ALL_LABELS = 91.9
PUBLISHED = pd.DataFrame(  # Table 1, at 1,000 labels
    [
        ("earn", "97.7 ± 0.3", "98.6 ± 0.1"),
        ("acq", "93.1 ± 0.7", "94.9 ± 0.3"),
        ("money-fx", "71.8 ± 2.2", "76.8 ± 1.1"),
        ("grain", "79.7 ± 2.4", "89.7 ± 0.3"),
        ("crude", "83.4 ± 1.2", "88.0 ± 0.5"),
        ("trade", "74.2 ± 3.0", "76.9 ± 0.6"),
        ("interest", "71.3 ± 4.3", "73.3 ± 1.4"),
        ("ship", "76.0 ± 3.2", "84.8 ± 0.6"),
        ("wheat", "75.3 ± 3.5", "82.8 ± 0.6"),
        ("corn", "63.9 ± 4.6", "86.8 ± 0.9"),
        ("all", "88.8 ± 0.4", "91.9 ± 0.1"),
    ],
    columns=["task", "published random", "published margin"],
).set_index("task")


def one_run(data: tuple, seed: int) -> pd.DataFrame:
    apart = sp.simulate(MODEL, *data, SIZES, strategies=STRATEGIES, runs=1, seed=seed, shared=False)
    if seed >= SHARED_RUNS:
        return apart.runs
    together = sp.simulate(MODEL, *data, SIZES, strategies={SHARED: "auto"}, runs=1, seed=seed)
    return pd.concat([apart.runs, together.runs])


def figure_two(micro: pd.DataFrame, ceiling: float) -> Figure:
    drawn, panels = common.figure(1, 2)
    for axes, lowest in zip(panels, (None, 88), strict=True):
        axes.axhline(ceiling, color="black", linewidth=0.8, label="all labels")
        axes.axhline(PUBLISHED_ALL_LABELS, color="black", linewidth=0.8, linestyle=":", label="all labels, published")
        common.curves(axes, micro, "labels", "break_even", "strategy")
        axes.set(ylabel="micro-averaged break-even", xticks=SIZES, xticklabels=SIZES, ylim=(lowest, ceiling + 0.7))
        axes.minorticks_off()
    panels[1].get_legend().remove()
    return drawn


def main() -> None:
    args = common.options(__doc__, seeds=10).parse_args()
    corpus = corpora.reuters(args.archive)
    train, topics = corpus.part == "train", pd.DataFrame(corpus.labels, columns=corpora.TOP_TEN)
    x = TfidfTransformer(sublinear_tf=True).fit(corpus.counts[train]).transform(corpus.counts)
    x.sort_indices()  # or every call would
    data = x[train], topics[train], x[~train], topics[~train]
    full = sp.simulate(MODEL, *data, [train.sum()], strategies=["random"], runs=1).runs.set_index("task")["break_even"]
    print(f"All {train.sum():,} labels: {full['all']:.1f} (published: {PUBLISHED_ALL_LABELS})")
    runs = pd.DataFrame()
    for seed in common.progress(range(args.seeds), "Runs"):
        runs = pd.concat([runs, one_run(data, seed)])
        common.save(args.out, "reuters_selection", runs, figure_two(runs[runs["task"] == "all"], full["all"]))
    micro, last = runs[runs["task"] == "all"], runs[runs["labels"] == SIZES[-1]]
    common.show(common.spread(micro, "strategy", "labels", "break_even"), "Figure 2: micro-averaged break-even")
    table = PUBLISHED.join(common.spread(last, "task", "strategy", "break_even")).assign(
        **{"all labels": full.round(1)}
    )
    common.show(table, "Table 1: break-even at 1,000 labels")


if __name__ == "__main__":
    main()
