"""The model "auto" with an encoder, beside logistic regression on the same vectors and labels.

  banking77   77 intents of short questions; a pool of 5,000, 3 labels a class, and the published test set
  cifar       3,000 small images; a pool of 2,000, 4 labels a class, and the other 1,000 for testing
  newsgroups  20 Newsgroups by date, without headers; 300 random labels

The peer is run at its defaults, and with a weak penalty, which suits vectors of length 1. Embedding takes about half
an hour on two cores; the vectors are kept under results/.
"""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import ssl_prob as sp
from inference import common
from inference.studies import auto_text, corpora
from ssl_prob.features.pretrained import store
from ssl_prob.features.pretrained.model import pretrained

ENCODERS = {"banking77": "english", "cifar": "image", "newsgroups": "english"}
A_CLASS, PEERS = {"banking77": 3, "cifar": 4}, {"logistic": 1.0, "logistic, C=100": 100.0}


def banking77(data: Path, rng: np.random.Generator) -> tuple[list, np.ndarray, list, np.ndarray]:
    """The pool's items and classes, and the test set's."""
    train, test = (pd.read_csv(data / "text" / f"banking77_{part}.csv") for part in ("train", "test"))
    pool = train.iloc[rng.permutation(len(train))[:5000]]
    return pool["text"].tolist(), pool["label"].to_numpy(), test["text"].tolist(), test["label"].to_numpy()


def cifar(data: Path, rng: np.random.Generator) -> tuple[list, np.ndarray, list, np.ndarray]:
    if not (folder := corpora.CACHE / "cifar10").exists():
        with tarfile.open(data / "cifar10-sample.tar.gz") as tar:
            tar.extractall(corpora.CACHE, filter="data")
    table = pd.read_csv(folder / "labels.csv")
    paths, labels = [folder / name for name in table["image"]], table["label"].to_numpy()
    return paths[:2000], labels[:2000], paths[2000:], labels[2000:]


def newsgroups(data: Path, rng: np.random.Generator) -> tuple[list, np.ndarray, list, np.ndarray]:
    return auto_text.task("newsgroups", data)


def peers(x: np.ndarray, labels: np.ndarray, x_test: np.ndarray) -> dict[str, np.ndarray]:
    return {name: LogisticRegression(C=C, max_iter=1000).fit(x, labels).predict(x_test) for name, C in PEERS.items()}


def one_run(name: str, data: Path, seed: int) -> dict[str, float]:
    rng, encoder = np.random.default_rng(seed), pretrained(ENCODERS[name])
    pool, truth, test, y_test = {"banking77": banking77, "cifar": cifar, "newsgroups": newsgroups}[name](data, rng)
    labeled = common.draw(rng, truth, A_CLASS[name]) if name in A_CLASS else rng.permutation(len(pool))[:300]
    y = np.where(np.isin(np.arange(len(pool)), labeled), truth, None)
    found = {"auto, encoder": sp.fit("auto", pool, y, encoder=encoder).predict(test)}
    found |= peers(encoder(pool)[labeled], truth[labeled], encoder(test))
    if encoder.reads_texts:
        found["auto, words"] = sp.fit("auto", pool, y).predict(test)
    return {method: 100 * np.mean(said == y_test) for method, said in found.items()}


def options(description: str | None):
    parser = common.options(description, seeds=3, archive=False)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the data sets")
    return parser


def kept_vectors():
    return store.kept_in((store.place() or corpora.CACHE / store.FILE).parent)


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--names", nargs="+", choices=ENCODERS, default=list(ENCODERS))
    args = parser.parse_args()
    with kept_vectors():
        runs = [
            (name, seed, method, accuracy)
            for name, seed in common.progress([(n, s) for n in args.names for s in range(args.seeds)], "Runs")
            for method, accuracy in one_run(name, args.data, seed).items()
        ]
    table = pd.DataFrame(runs, columns=["data", "seed", "method", "accuracy"])
    common.show(common.spread(table, "data", "method", "accuracy"), "Accuracy")
    common.save(args.out, "encoders", table)


if __name__ == "__main__":
    main()
