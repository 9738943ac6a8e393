"""What the names of the classes add to "auto" with the encoder "english". Labels are drawn at random.

  banking77   77 intents of short questions; a pool of 4,000, and the published test set
  emotion     six emotions in short posts; a pool of 330, and the other 168 for testing
  newsgroups  the first 500 characters of posts, without headers; a pool of 1,400, and 1,000 test posts

"auto" is given the names, numbers in their place, or the names shuffled between the classes. The peer takes the name
that is nearest to a text.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import ssl_prob as sp
from inference import common
from inference.studies import corpora, encoders
from ssl_prob.errors import ignoring_warning
from ssl_prob.features.class_names import text_of
from ssl_prob.features.pretrained.model import pretrained
from ssl_prob.runtime.reuse import Reusable

LABELS = {"banking77": (0, 77, 231), "emotion": (0, 18, 60), "newsgroups": (0, 20, 60)}


def split(name: str, data: Path, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The pool, shuffled, and the test set."""
    if name == "banking77":
        train, test = (pd.read_csv(data / "text" / f"banking77_{part}.csv") for part in ("train", "test"))
        return train.iloc[rng.permutation(len(train))[:4000]], test
    if name == "emotion":
        posts = pd.read_csv(data / "guesses" / "emotion.csv").sample(frac=1, random_state=rng)
        return posts[:330], posts[330:]
    corpus = corpora.newsgroups(data)
    posts = pd.DataFrame({"text": [text[:500] for text in corpus.texts], "label": corpus.labels})
    train = posts[corpus.part != "test"].sample(2000, random_state=1)
    return train.sample(1400, random_state=rng), posts[corpus.part == "test"].sample(1000, random_state=1)


def one_run(name: str, data: Path, seed: int) -> Iterator[tuple[int, str, float]]:
    """The number of labels, a method, and its accuracy."""
    rng = np.random.default_rng(seed)
    encoder = pretrained("english")
    pool, test = split(name, data, rng)
    names, truth = np.unique(pool["label"], return_inverse=True)
    y_test = np.searchsorted(names, test["label"])
    texts = [text_of(own, {}) for own in names]
    X = Reusable(pool["text"].tolist())
    X_test = Reusable(test["text"].tolist())
    yield 0, "nearest name", np.mean((encoder(X_test.value) @ encoder(texts).T).argmax(1) == y_test)
    given = {"names": texts, "numbers": [None] * len(names), "shuffled": rng.permutation(texts).tolist()}
    for n in LABELS[name]:
        y = np.where(np.arange(len(pool)) < n, truth, np.nan)
        for method in given if n else ["names"]:
            with ignoring_warning("No row is labeled"):
                fit = sp.fit("auto", X, y, encoder=encoder, classes=dict(enumerate(given[method])))
            with ignoring_warning("The text or image of"):  # a few posts are blank
                said = fit.predict(X_test)
            yield n, method, np.mean(said == y_test)
        if not n:
            for method, strategy in {"covered": "auto", "covered, at random": "random"}.items():
                batch = sp.select(fit, X, y, len(names), strategy=strategy, seed=seed)
                yield n, method, len(set(truth[batch.indices])) / len(names)


def main() -> None:
    parser = encoders.options(__doc__)
    parser.add_argument("--names", nargs="+", choices=LABELS, default=list(LABELS))
    parser.set_defaults(seeds=5)
    args = parser.parse_args()
    with encoders.kept_vectors():
        runs = [
            (name, seed, n, method, 100 * share)
            for name, seed in common.progress([(n, s) for n in args.names for s in range(args.seeds)], "Runs")
            for n, method, share in one_run(name, args.data, seed)
        ]
    table = pd.DataFrame(runs, columns=["data", "seed", "labels", "method", "percent"])
    title = "Accuracy, and the share of the classes that a first batch of one row a class has covered"
    common.show(common.spread(table, ["data", "labels"], "method", "percent"), title)
    common.save(args.out, "class_names", table)


if __name__ == "__main__":
    main()
