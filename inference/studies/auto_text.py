"""The model "auto" on raw documents, beside logistic regression on tf-idf. Labels are drawn at random.

  newsgroups  20 Newsgroups by date, without headers; 300 labels
  skewed      the same with each group thinned, in pool and test, to 1/rank of its size; 200 labels
  reuters     ModApte stories with just one of the ten commonest topics (eight of them remain); 100 labels
  webkb       four classes of pages, a random third of them for testing; 100 labels

The peer is run at its defaults, and tuned for few labels: a weak penalty, classes weighed alike and no intercept.
"""

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import ssl_prob as sp
from inference import common
from inference.studies import corpora

LABELS = {"newsgroups": 300, "skewed": 200, "reuters": 100, "webkb": 100}
PEERS = {"logistic": {}, "logistic, tuned": {"C": 100, "class_weight": "balanced", "fit_intercept": False}}


def task(name: str, archive) -> tuple[list[str], np.ndarray, list[str], np.ndarray]:
    """The pool's documents and classes, and the test set's."""
    loader = {"reuters": lambda path: corpora.reuters(path, stems=False), "webkb": corpora.webkb}
    corpus, rng = loader.get(name, corpora.newsgroups)(archive), np.random.default_rng(0)
    labels, test, kept = corpus.labels, corpus.part == "test", np.ones(len(corpus.texts), bool)
    if name == "reuters":
        kept, labels = labels.sum(1) == 1, labels.argmax(1)
        kept &= np.bincount(labels[kept], minlength=len(corpora.TOP_TEN))[labels] >= 20
    elif name == "webkb":
        test = rng.random(len(labels)) < 1 / 3
    elif name == "skewed":
        rank = 1 + rng.permutation(20)[np.unique(labels, return_inverse=True)[1]]
        kept = rng.random(len(labels)) < 1 / rank
    codes, texts = np.unique(labels[kept], return_inverse=True)[1], np.array(corpus.texts, object)[kept]
    return texts[~test[kept]].tolist(), codes[~test[kept]], texts[test[kept]].tolist(), codes[test[kept]]


def peers(x, labels: np.ndarray, x_test) -> dict[str, np.ndarray]:
    seen = np.unique(x.indices)  # the other words' weights would stay 0
    return {
        name: LogisticRegression(max_iter=1000, **options).fit(x[:, seen], labels).predict_proba(x_test[:, seen])
        for name, options in PEERS.items()
    }


def main() -> None:
    parser = common.options(__doc__, seeds=3)
    parser.add_argument("--names", nargs="+", choices=LABELS, default=list(LABELS))
    args, runs = parser.parse_args(), []
    for name in common.progress(args.names, "Corpora"):
        pool, truth, test, y_test = task(name, args.archive)
        weighting = TfidfVectorizer(sublinear_tf=True, stop_words="english", min_df=2)
        x, x_test = weighting.fit_transform(pool), weighting.transform(test)
        for seed in range(args.seeds):
            labeled = np.random.default_rng(seed).permutation(len(pool))[: LABELS[name]]
            fit = sp.fit("auto", pool, np.where(np.isin(np.arange(len(pool)), labeled), truth, np.nan))
            found = {"auto": fit.predict_proba(test)} | peers(x[labeled], truth[labeled], x_test)
            known = np.isin(y_test, fit.classes)  # a class with no label counts against accuracy, but has no log loss
            for method, p in found.items():
                accuracy = 100 * np.mean(fit.classes[p.argmax(1)] == y_test)
                loss = log_loss(y_test[known], p[known], labels=fit.classes)
                runs.append((name, seed, method, accuracy, loss, 100 * p.max(1).mean() - accuracy))
    table = pd.DataFrame(runs, columns=["corpus", "seed", "method", "accuracy", "log loss", "overconfidence"])
    for measure, digits in {"accuracy": 1, "log loss": 2, "overconfidence": 1}.items():
        common.show(common.spread(table, "corpus", "method", measure, digits), measure.capitalize())
    common.save(args.out, "auto_text", table)


if __name__ == "__main__":
    main()
