"""WebKB: where EM helps, where it hurts, and how the weight λ repairs it (Nigam et al., 2000).

Each of four universities is the test set in turn. Labels are drawn equally from the four classes of the
other pages, and 2,500 more of those are unlabeled. λ is chosen by leave-one-out on the labeled pages.
The vocabulary is the 300 words of highest mutual information with the class on the labeled pages.
"""

import numpy as np
import pandas as pd

import ssl_prob as sp
from inference import common
from inference.studies import bag_of_words, corpora

LABELED, UNLABELED, WORDS = (4, 12, 40, 100, 240), 2500, 300
WEIGHTS = (1.0, 0.3, 0.1, 0.03, 0.01, 0.0)  # a tie goes to the first


def leave_one_out(fit, x: np.ndarray, labels: np.ndarray, unlabeled: np.ndarray, weight: float) -> float:
    """The paper's shortcut: take each labeled page's counts out of its class and classify it, without rerunning EM."""
    member, soft = labels[:, None] == fit.classes, weight * fit.predict_proba(unlabeled)
    words = 1 + member.T @ x + soft.T @ unlabeled - member[:, :, None] * x[:, None]  # left out x classes x words
    pages = 1 + member.sum(0) + soft.sum(0) - member
    logits = np.log(pages) + np.einsum("iw,ikw->ik", x, np.log(words / words.sum(-1, keepdims=True)))
    return np.mean(fit.classes[logits.argmax(1)] == labels)


def one_draw(corpus: corpora.Corpus, university: str, n: int, rng: np.random.Generator) -> dict:
    labels, test, train = corpus.labels, corpus.part == university, np.flatnonzero(corpus.part != university)
    labeled = train[common.draw(rng, labels[train], n // 4)]
    unlabeled = rng.permutation(np.setdiff1d(train, labeled))[:UNLABELED]
    x = corpus.counts[:, bag_of_words.informative_words(corpus.counts[labeled], labels[labeled], WORDS)].toarray()
    model = sp.models.multinomial()
    fits = {w: bag_of_words.fit(model, x, labels, labeled, unlabeled, unlabeled_weight=w) for w in WEIGHTS}
    chosen = max(WEIGHTS, key=lambda w: leave_one_out(fits[w], x[labeled], labels[labeled], x[unlabeled], w))
    weights = {"naive Bayes": 0.0, "EM": 1.0, "EM, λ chosen": chosen} | {f"λ = {w:g}": w for w in WEIGHTS[1:-1]}
    return {name: (w, 100 * np.mean(fits[w].predict(x[test]) == labels[test])) for name, w in weights.items()}


def main() -> None:
    args = common.options(__doc__, seeds=5).parse_args()
    corpus, runs = corpora.webkb(args.archive), []
    for seed, n in common.progress([(seed, n) for seed in range(args.seeds) for n in LABELED], "Draws"):
        rng = np.random.default_rng([seed, n])
        for university in corpora.UNIVERSITIES:
            found = one_draw(corpus, university, n, rng)
            runs += [(seed, n, university, method, *result) for method, result in found.items()]
    report(pd.DataFrame(runs, columns=["seed", "labeled", "university", "method", "λ", "accuracy"]), args.out)


def report(table: pd.DataFrame, out) -> None:
    by_seed = table.groupby(["seed", "labeled", "method"], sort=False, as_index=False).accuracy.mean()
    common.show(common.spread(by_seed, "method", "labeled", "accuracy"), "Accuracy over four universities, by labels")
    drawn, (left, right) = common.figure(1, 2)
    common.curves(left, by_seed[~by_seed.method.str.startswith("λ")], "labeled", "accuracy", "method")
    fixed = table[table.method != "EM, λ chosen"].groupby(["seed", "labeled", "λ"], as_index=False).accuracy.mean()
    common.curves(right, fixed.assign(labeled=fixed.labeled.map("{} labels".format)), "λ", "accuracy", "labeled")
    right.set_xscale("symlog", linthresh=0.01)
    right.set_xlim(-0.002, 1.5)
    right.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    common.save(out, "webkb", table, drawn)


if __name__ == "__main__":
    main()
