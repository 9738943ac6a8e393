"""Labeling with the encoder "english", beside logistic regression on the same vectors.

banking77  a `Loop` from no labels to 400, in a pool of 5,000; the peer also gets 1,000 random labels. By accuracy
reuters    the ten commonest topics as tags, from 100 random stories to 1,000, with one batch for all tags. By
           micro-averaged break-even on the ModApte test stories
"""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import ssl_prob as sp
from inference import common
from inference.studies import corpora, encoders
from ssl_prob.estimation.measures import break_even
from ssl_prob.features.pretrained.model import pretrained
from ssl_prob.runtime.reuse import Reusable

Scores = Iterator[tuple[str, int, float]]  # method, labels, score
STORIES = (100, 200, 350, 600, 1000)


def banking77(data: Path, seed: int) -> Scores:
    rng, english = np.random.default_rng(seed), pretrained("english")
    pool, truth, test, y_test = encoders.banking77(data, rng)
    loop = sp.Loop(pool, None, encoder=english, classes=sorted(set(truth)), seed=seed)
    for size in range(100, 401, 100):
        rows = loop.ask(100)
        loop.tell(rows, truth[rows])
        yield "auto, loop", size, 100 * np.mean(loop.fit.predict(test) == y_test)
    random = rng.permutation(len(pool))
    for how, rows in (("same", np.flatnonzero(pd.notna(loop.y))), ("random", random[:400]), ("random", random[:1000])):
        for name, said in encoders.peers(english(pool)[rows], truth[rows], english(test)).items():
            yield f"{name}, {how} rows", len(rows), 100 * np.mean(said == y_test)


def reuters(data: Path, seed: int) -> Scores:
    corpus, english = corpora.reuters(data, stems=False), pretrained("english")
    train, texts = corpus.part == "train", np.array(corpus.texts, object)
    pool, truth, test, y_test = (
        texts[train].tolist(),
        corpus.labels[train],
        texts[~train].tolist(),
        corpus.labels[~train],
    )
    random, y = np.random.default_rng(seed).permutation(len(pool)), np.full(truth.shape, np.nan)
    rows = random[: STORIES[0]]
    shared = Reusable(pool)  # so that the rounds learn the features once
    for size, more in zip(STORIES, [*np.diff(STORIES), 0], strict=True):
        y[rows] = truth[rows]
        fit = sp.fit("auto", shared, y, encoder=english, classes=corpora.TOP_TEN)
        yield "auto, one batch for all", size, break_even(y_test, fit.predict_proba(test))
        rows = sp.select(fit, shared, y, int(more), seed=seed).indices if more else rows
    x, x_test = english(pool), english(test)
    for how, rows in (("same", np.flatnonzero(~np.isnan(y[:, 0]))), ("random", random[: STORIES[-1]])):
        for name, C in encoders.PEERS.items():
            peers = (LogisticRegression(C=C, max_iter=1000).fit(x[rows], tag[rows]) for tag in truth.T)
            scores = np.column_stack([peer.decision_function(x_test) for peer in peers])
            yield f"{name}, {how} rows", len(rows), break_even(y_test, scores)


def main() -> None:
    studies, parser = {"banking77": banking77, "reuters": reuters}, encoders.options(__doc__)
    parser.add_argument("--names", nargs="+", choices=studies, default=list(studies))
    args, runs = parser.parse_args(), []
    warnings.filterwarnings("ignore", ".*(No row is labeled|No labeled row has)", sp.FitWarning)  # in the first rounds
    for name, seed in common.progress([(n, s) for n in args.names for s in range(args.seeds)], "Runs"):
        with encoders.kept_vectors():
            runs += [(name, seed, *score) for score in studies[name](args.data, seed)]
        table = pd.DataFrame(runs, columns=["data", "seed", "method", "labels", "score"])
        common.save(args.out, "encoder_loop", table)
    for name, own in table.groupby("data"):
        common.show(common.spread(own, "method", "labels", "score"), str(name))


if __name__ == "__main__":
    main()
