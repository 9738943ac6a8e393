"""20 Newsgroups: naive Bayes and EM by the number of labeled and of unlabeled posts (Nigam et al., 2000).

Labels are drawn equally from the 20 groups. Up to 10,000 other training posts are unlabeled, and
accuracy is on the 7,532 later posts. Two representations:
  counts  the paper's: each post scaled to the mean training length, with add-one smoothing
  tf-idf  sublinear tf-idf rows of length 1, with smoothing 0.1
"""

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfTransformer

import ssl_prob as sp
from inference import common
from inference.studies import bag_of_words, corpora

LABELED, UNLABELED = (20, 100, 300, 5500), (1000, 3000, 10_000)
SWEEP_AT = 300  # labels, while the unlabeled count varies


def main() -> None:
    args = common.options(__doc__, seeds=3).parse_args()
    corpus = corpora.newsgroups(args.archive)
    train, test = np.flatnonzero(corpus.part == "train"), np.flatnonzero(corpus.part == "test")
    counts, labels = corpus.counts, corpus.labels
    representations = {
        "counts": (bag_of_words.equal_length(counts, counts[train].sum(1).mean()), sp.models.multinomial()),
        "tf-idf": (
            TfidfTransformer(sublinear_tf=True).fit(counts[train]).transform(counts),
            sp.models.multinomial(smoothing=0.1),
        ),
    }
    runs = []
    for seed, n in common.progress([(seed, n) for seed in range(args.seeds) for n in LABELED], "Draws"):
        rng = np.random.default_rng([seed, n])
        labeled = train[common.draw(rng, labels[train], n // 20)]
        pool = rng.permutation(np.setdiff1d(train, labeled))
        sizes = UNLABELED if n == SWEEP_AT else UNLABELED[-1:]
        plans = [("naive Bayes", 0, None)]
        plans += [(name, size, shares) for size in sizes for name, shares in [("EM", None), ("EM, shares", "labeled")]]
        for representation, (x, model) in representations.items():
            for method, size, shares in plans:
                fit = bag_of_words.fit(model, x, labels, labeled, pool[:size], class_shares=shares)
                accuracy = 100 * np.mean(fit.predict(x[test]) == labels[test])
                runs.append((seed, n, size, f"{representation}: {method}", accuracy))
    report(pd.DataFrame(runs, columns=["seed", "labeled", "unlabeled", "method", "accuracy"]), args.out)


def report(runs: pd.DataFrame, out) -> None:
    by_labeled = runs[runs.unlabeled.isin([0, UNLABELED[-1]])]
    by_unlabeled = runs[(runs.labeled == SWEEP_AT) & (runs.unlabeled > 0)]
    common.show(common.spread(by_labeled, "method", "labeled", "accuracy"), "Accuracy by labeled posts")
    common.show(common.spread(by_unlabeled, "method", "unlabeled", "accuracy"), f"By unlabeled posts, at {SWEEP_AT}")
    drawn, (left, right) = common.figure(1, 2)
    common.curves(left, by_labeled, "labeled", "accuracy", "method")
    common.curves(right, runs[runs.labeled == SWEEP_AT], "unlabeled", "accuracy", "method", log=False)
    right.set_xlabel(f"unlabeled, at {SWEEP_AT} labeled")
    drawn.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    for axes in (left, right):
        axes.get_legend().remove()
    common.save(out, "newsgroups", runs, drawn)


if __name__ == "__main__":
    main()
