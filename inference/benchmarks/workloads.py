"""What speed.py times. A workload prepares its data and returns a `Race`."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.sparse import csr_array
from scipy.special import logsumexp
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture

import ssl_prob as sp
from inference.studies import bag_of_words, corpora

K = 10


class Race(NamedTuple):
    runners: dict[str, Callable[..., float]]  # ours first; each returns a number that the others should match
    answer: str  # what that number is
    tolerance: float = np.inf  # relative
    steps: int = 0  # if set, a runner takes a number of steps, and the time of one step is reported


def gaussian_rows(n: int, d: int, n_labeled: int, spread: float = 0.5) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng, truth = np.random.default_rng(0), np.arange(n) % K
    centres = spread * rng.normal(size=(K, d))
    x = rng.normal(size=(n, d))
    for k in range(K):
        x[k::K] += centres[k]
    return x, truth, np.where(np.arange(n) < n_labeled, truth, np.nan)


def non_conjugate(x, y=None, n_classes=2):
    logits = numpyro.sample("logits", dist.Normal(0.0, 2.0).expand([n_classes]).to_event(1))
    mean = numpyro.sample("mean", dist.StudentT(4.0, 0.0, 3.0).expand([n_classes, x.shape[1]]).to_event(2))
    scale = numpyro.sample("scale", dist.HalfCauchy(2.0).expand([n_classes, x.shape[1]]).to_event(2))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Categorical(logits=logits), obs=y)
        numpyro.sample("x", dist.Normal(mean[y], scale[y]).to_event(1), obs=x)


def em_steps(steps: int, model, x, y: np.ndarray, start: dict):
    """The time is divided by `steps`, so all of them must have been taken."""
    fit = sp.fit(model, x, y, method="em", max_steps=steps, tol=0, start=start)
    if len(fit.history) != steps:
        raise RuntimeError(f"EM took {len(fit.history)} of {steps} steps.")
    return fit


def gaussian_em(kind: str, archive: Path | None) -> Race:
    """All start from the same means, unit variances and equal shares."""
    x, _, y = gaussian_rows(200_000, 32, K)
    mean, full = x[:2000].reshape(-1, K, 32).mean(0), kind == "full"
    ones = np.tile(np.eye(32), (K, 1, 1)) if full else np.ones((K, 32))
    start = {"share": np.full(K, 1 / K), "mean": mean, "covariance" if full else "variance": ones}
    model = non_conjugate if kind == "declared" else sp.models.gaussian(kind)
    start = {"logits": jnp.zeros(K), "mean": mean, "scale": ones} if kind == "declared" else start

    def ours(steps: int) -> float:
        return em_steps(steps, model, x, y, start).log_likelihood(x[K:20_000]) / (20_000 - K)

    def peer(x: np.ndarray, steps: int) -> float:
        given = {"weights_init": np.full(K, 1 / K), "means_init": mean, "precisions_init": ones}
        options = {"covariance_type": "full" if full else "diag", "init_params": "random_from_data", **given}
        with warnings.catch_warnings(action="ignore"):
            return GaussianMixture(K, max_iter=steps, tol=0, **options).fit(x).score(x[K:20_000])

    def in_float32(steps: int) -> float:
        with sp.computing(dtype="float32"):
            return ours(steps)

    def products(dtype: type, steps: int) -> float:
        """As many multiplications as the products of an E-step and its statistics hold, in large square matrices."""
        square, work = np.ones((640, 640), dtype), 2 * len(x) * 32 * K * (32 if full else 2)
        for _ in range(round(steps * work / 640**3)):
            square @ square
        return np.nan

    runners = {
        "ssl_prob": ours,
        "GaussianMixture": partial(peer, x),
        "at the best product rate": partial(products, np.float64),
        "ssl_prob, float32": in_float32,
        "GaussianMixture, float32": partial(peer, x.astype(np.float32)),
        "at the best product rate, float32": partial(products, np.float32),
    }
    return Race(runners, "mean log-likelihood", 1e-4, steps=6 if full else 20)


def newsgroups(archive: Path | None) -> tuple[csr_array, np.ndarray]:
    """The training posts at one length, with 15 labels a group."""
    corpus = corpora.newsgroups(archive)
    train = np.flatnonzero(corpus.part == "train")
    truth = np.unique(corpus.labels[train], return_inverse=True)[1]
    labeled = np.concatenate([np.flatnonzero(truth == k)[:15] for k in range(20)])
    return bag_of_words.equal_length(corpus.counts[train], 150), np.where(
        np.isin(np.arange(len(truth)), labeled), truth, np.nan
    )


def multinomial_em(archive: Path | None) -> Race:
    x, y = newsgroups(archive)
    known, transposed = ~np.isnan(y), csr_array(x.T)
    given = np.eye(20)[y[known].astype(int)]
    counts = given.T @ x[known] + 1
    start = {"share": np.full(20, 0.05), "probs": counts / counts.sum(1, keepdims=True)}

    def ours(steps: int) -> float:
        return np.log(em_steps(steps, sp.models.multinomial(), x, y, start).params["probs"]).std()

    def peer(steps: int) -> float:
        share, probs = start["share"], start["probs"].T
        for _ in range(steps):
            joint = x @ np.log(probs) + np.log(share)
            r = np.exp(joint - logsumexp(joint, axis=1, keepdims=True))
            r[known] = given
            counts = transposed @ r + 1
            share, probs = (r.sum(0) + 1) / (len(r) + 20), counts / counts.sum(0)
        return np.log(probs).std()

    return Race({"ssl_prob": ours, "SciPy loop": peer}, "sd of the log word probabilities", 1e-5, steps=20)


def reuters(archive: Path | None) -> tuple[csr_array, np.ndarray]:
    corpus = corpora.reuters(archive)
    train = np.flatnonzero(corpus.part == "train")
    x = TfidfTransformer(sublinear_tf=True).fit_transform(corpus.counts[train])
    return csr_array(x), corpus.labels[train, 0].astype(int)


def logistic_map(data: str, archive: Path | None) -> Race:
    """The same objective, with a constant column for the intercept. Both get within 1e-6 of its optimum."""
    from scipy.sparse import hstack

    x, y = reuters(archive) if data == "reuters" else gaussian_rows(50_000, 64, 0, spread=0.3)[:2]
    ones = np.ones((len(y), 1))
    wide = hstack([x, ones], format="csr") if data == "reuters" else np.hstack([x, ones])

    def objective(w: np.ndarray) -> float:
        logits = wide @ (np.c_[0 * w, w] if w.ndim == 1 else w)
        return (logsumexp(logits, axis=1) - logits[np.arange(len(y)), y]).sum() + np.square(w).sum() / 2

    def ours() -> float:
        params = sp.fit(sp.models.logistic(prior_scale=1.0), x, y).params
        return objective(np.concatenate([params["w"], params["intercept"][None]]))

    def peer() -> float:
        return objective(
            LogisticRegression(fit_intercept=False, tol=1e-6, max_iter=1000).fit(wide, y).coef_.T.squeeze()
        )

    return Race({"ssl_prob": ours, "LogisticRegression": peer}, "objective", 1e-6)


def fit_and_batch(archive: Path | None) -> Race:
    from skactiveml.classifier import SklearnClassifier
    from skactiveml.pool import Badge

    x, _, y = gaussian_rows(50_000, 64, 200, spread=0.4)

    def ours() -> float:
        return len(set(sp.select(sp.fit(sp.models.logistic(), x, y), x, y, 100, strategy="fisher").indices))

    def peer() -> float:
        classifier = SklearnClassifier(LogisticRegression(max_iter=1000), classes=list(range(K)))
        return len(set(Badge(random_state=0).query(x, y, classifier, batch_size=100)))

    return Race({"ssl_prob": ours, "BADGE": peer}, "different rows chosen", 0)


def reuters_batch(archive: Path | None) -> Race:
    x, truth = reuters(archive)
    y = np.where(np.arange(len(truth)) % 32 == 0, truth, np.nan)
    fit = sp.fit(sp.models.logistic(prior_scale=30**0.5), x, y)
    return Race({"ssl_prob": lambda: len(set(sp.select(fit, x, y, 100, strategy="fisher").indices))}, "rows chosen")


def wide_value(data: str, archive: Path | None) -> Race:
    if data == "newsgroups":
        model, (x, y) = sp.models.multinomial(), newsgroups(archive)
    else:
        model, (x, _, y) = sp.models.gaussian("full"), gaussian_rows(5000, 64, 300)
    fit = sp.fit(model, x, y)
    return Race({"ssl_prob": lambda: sp.value(fit, x, y).equivalent_labels}, "equivalent labels")


def more_rows(verb: str, archive: Path | None) -> Race:
    """The smaller pool is the first tenth of the larger."""
    x, _, y = gaussian_rows(2_000_000, 32, 200, spread=0.7)
    model = sp.models.gaussian("diag")
    fit = sp.fit(model, x[:20_000], y[:20_000])
    verbs = {
        "fit": lambda n: sp.fit(model, x[:n], y[:n]).history[-1] / n,
        "value": lambda n: sp.value(fit, x[:n], y[:n]).gain,
        "select": lambda n: len(sp.select(fit, x[:n], y[:n], 20).indices),
    }
    answer = {"fit": "objective a row", "value": "gain", "select": "rows chosen"}[verb]
    return Race({f"{n:,} rows": partial(verbs[verb], n) for n in (200_000, 2_000_000)}, answer)


WORKLOADS: dict[str, Callable[[Path | None], Race]] = {
    **{f"em-{kind}": partial(gaussian_em, kind) for kind in ("diag", "full", "declared")},
    "em-newsgroups": multinomial_em,
    **{f"logistic-{data}": partial(logistic_map, data) for data in ("dense", "reuters")},
    "batch-dense": fit_and_batch,
    "batch-reuters": reuters_batch,
    **{f"value-{data}": partial(wide_value, data) for data in ("newsgroups", "full")},
    **{f"rows-{verb}": partial(more_rows, verb) for verb in ("fit", "value", "select")},
}
