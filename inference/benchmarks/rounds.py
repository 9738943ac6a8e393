"""A warm round of `sp.Loop` with "auto" (tell 20, ask 20), beside scikit-activeml's logistic regression with BADGE.

The two take turns in one process, on the same labels. The peer's features are made beforehand and are not timed.
"""

import time
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from skactiveml.classifier import SklearnClassifier
from skactiveml.pool import Badge
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import ssl_prob as sp
from inference import common

FIRST, BATCH, PEER_WORDS = 100, 20, 2000


def table(n: int = 5000, width: int = 36, n_classes: int = 6):
    rng, truth = np.random.default_rng(0), np.arange(n) % n_classes
    x = rng.normal(size=(n, width)) + 3 / np.sqrt(width) * rng.normal(size=(n_classes, width))[truth]
    return x, x, truth


def documents():
    """Of 60 words, a fifth from the class's own distribution. BADGE needs dense rows, so it gets fewer words."""
    rng, truth = np.random.default_rng(0), np.arange(20_000) % 6
    ranks = np.minimum(rng.zipf(1.2, (len(truth), 60)), 20_000)
    words = np.where(rng.random(ranks.shape) < 0.2, (ranks + 37 * truth[:, None]) % 20_000, ranks)
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    return texts, TfidfVectorizer(sublinear_tf=True, max_features=PEER_WORDS).fit_transform(texts), truth


CASES = {
    "table": table,
    "documents": documents,
    "embeddings": lambda: table(20_000, 384),
    "ten times the rows": lambda: table(50_000),
    "ten times the classes": lambda: table(n_classes=60),
    "ten times the labels": table,
}


def rounds(name: str, count: int) -> Iterator[dict[str, float]]:
    X, x, truth = CASES[name]()
    x, first = x.toarray() if issparse(x) else x, FIRST * (10 if name == "ten times the labels" else 1)
    loop = sp.Loop(X, np.where(np.arange(len(truth)) < first, truth, np.nan), random_rows=np.arange(first))
    rows, classes = loop.ask(BATCH), list(range(truth.max() + 1))
    for _ in range(count):
        started = time.perf_counter()
        loop.tell(rows, truth[rows])
        rows = loop.ask(BATCH)
        ours, y = time.perf_counter(), loop.y.astype(float)
        peer = SklearnClassifier(LogisticRegression(max_iter=1000), classes=classes)
        Badge(random_state=0).query(x, y, peer, batch_size=BATCH)
        yield {"ssl_prob s": ours - started, "peer s": time.perf_counter() - ours}


def main() -> None:
    parser = common.options(__doc__, seeds=5, archive=False)
    parser.add_argument("--names", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()
    runs = pd.DataFrame({"case": name} | times for name in args.names for times in rounds(name, args.seeds))
    medians = runs.groupby("case", sort=False).median()
    common.show(medians.assign(ratio=medians["ssl_prob s"] / medians["peer s"]).round(2), "Median round")
    common.save(args.out, "rounds", runs)


if __name__ == "__main__":
    main()
