"""Reuters from 50 labels: naive Bayes against EM with 21 components (the second paper's Table 1).

For each of the ten largest categories, a draw labels 10 training stories in it and 40 outside, and leaves
7,000 others unlabeled. "EM 21" has one component for the category and 20 for everything else. The score
is the precision-recall break-even on the ModApte test stories, or with --spare on the unused training stories.

The paper gives no features. These were picked on unused training stories: sublinear tf-idf scaled to the mean
length of a story, the 1,000 words of highest mutual information on the labeled stories, and two ways to hold
EM back, the weight λ = 0.01 and a stop after 3 steps. With --counts the features are plain counts of 300 words.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfTransformer

import ssl_prob as sp
from inference import common
from inference.studies import bag_of_words, corpora
from ssl_prob.estimation.measures import break_even

NEGATIVE, POSITIVE, UNLABELED, WORDS, COUNTED_WORDS, WEIGHT = 40, 10, 7000, 1000, 300, 0.01
STOPS = 3, 10
PUBLISHED = {  # in the order of corpora.TOP_TEN
    "naive Bayes": (69.3, 39.1, 50.6, 91.9, 47.2, 47.3, 45.0, 54.5, 52.5, 45.9),
    "EM 21": (79.5, 42.0, 69.4, 88.1, 61.8, 48.9, 59.7, 53.6, 53.9, 45.5),
}


def log_odds(fit, x) -> np.ndarray:
    """Ranks stories whose probabilities all round to 1."""
    with np.errstate(divide="ignore"):
        return np.diff(np.log(fit.predict_proba(x)))[:, 0]


def weighted(corpus: corpora.Corpus) -> corpora.Corpus:
    train = corpus.counts[corpus.part == "train"]
    tfidf = csr_array(TfidfTransformer(sublinear_tf=True).fit(train).transform(corpus.counts))
    return corpus._replace(counts=bag_of_words.equal_length(tfidf, train.sum(1).mean()))


def one_draw(
    corpus: corpora.Corpus, category: int, words: int, spare: bool, rng: np.random.Generator
) -> dict[str, float]:
    truth, train = corpus.labels[:, category], np.flatnonzero(corpus.part == "train")
    labeled = train[common.draw(rng, truth[train], [NEGATIVE, POSITIVE])]
    unlabeled, unused = np.split(rng.permutation(np.setdiff1d(train, labeled)), [UNLABELED])
    test = unused if spare else np.flatnonzero(corpus.part == "test")
    x = corpus.counts[:, bag_of_words.informative_words(corpus.counts[labeled], truth[labeled], words)]
    fit = partial(bag_of_words.fit, x=x, labels=truth, labeled=labeled, unlabeled=unlabeled)
    one, many = sp.models.multinomial(), sp.models.multinomial(components=(20, 1))
    start = fit(many, unlabeled_weight=0)  # as in Nigam et al., the labeled stories alone seed the components
    fits = {
        "naive Bayes": fit(one, unlabeled_weight=0),
        "EM 2": fit(one),
        "EM 21": fit(many, start=start),
        f"EM 21, λ = {WEIGHT}": fit(many, start=start, unlabeled_weight=WEIGHT),
        **{f"EM 21, {steps} steps": fit(many, start=start, max_steps=steps, tol=0) for steps in STOPS},
    }
    return {name: break_even(truth[test], log_odds(fit, x[test])) for name, fit in fits.items()}


def main() -> None:
    parser = common.options(__doc__, seeds=5)
    parser.add_argument("--spare", action="store_true", help="keep the test set unseen while trying changes")
    parser.add_argument("--counts", action="store_true", help="plain counts of 300 words in place of tf-idf of 1,000")
    args, runs = parser.parse_args(), []
    corpus = corpora.reuters(args.archive, stems=False)
    corpus, words = (corpus, COUNTED_WORDS) if args.counts else (weighted(corpus), WORDS)
    for seed, category in common.progress(np.ndindex(args.seeds, len(corpora.TOP_TEN)), "Draws"):
        scores = one_draw(corpus, category, words, args.spare, np.random.default_rng([seed, category]))
        runs += [(seed, corpora.TOP_TEN[category], method, score) for method, score in scores.items()]
    report(pd.DataFrame(runs, columns=["seed", "category", "method", "break-even"]), args.out)


def report(table: pd.DataFrame, out) -> None:
    means = table.groupby(["seed", "method"], sort=False, as_index=False)["break-even"].mean().assign(category="mean")
    both = pd.concat([table, means])
    published = pd.DataFrame(PUBLISHED, index=corpora.TOP_TEN)
    published.loc["mean"] = published.mean().round(1)
    shown = common.spread(both, "category", "method", "break-even").join(published.add_prefix("published "))
    common.show(shown, "Break-even, mean ± sd over draws")

    drawn, axes = common.figure(1, 3)
    for panel, method in zip(axes, [*PUBLISHED, f"EM 21, λ = {WEIGHT}"], strict=True):
        ours = both[both.method == method].groupby("category", sort=False)["break-even"]
        panel.errorbar(ours.mean(), published.index, xerr=ours.std().fillna(0), fmt="o", label="here")
        panel.plot(published[method.split(",")[0]], published.index, "x", label="published")
        panel.set(title=method, xlabel="break-even", xlim=(0, 100), ylim=(len(published), -1))
        panel.legend(frameon=False)
    common.save(out, "reuters_em", table, drawn)


if __name__ == "__main__":
    main()
