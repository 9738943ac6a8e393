"""The Python jobs of `whole_jobs`, which runs each in a new process, with this version of the package or with another.

Each step prints a line: "step", its name, and its seconds by the clock and of CPU time.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from runpy import run_path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import ssl_prob as sp

MODELS = Path(__file__).resolve().parents[2] / "models"
REPEATS, BATCH = 3, 20


@contextmanager
def step(name: str) -> Iterator[None]:
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    print("step", name, time.perf_counter() - wall, time.process_time() - cpu, sep="\t")


def first_labels(truth: np.ndarray, n: int) -> np.ndarray:
    return np.where(np.arange(len(truth)) < n, truth.T, np.nan).T


def table(n_rows: int, width: int, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    truth = np.arange(n_rows) % n_classes
    return rng.normal(size=(n_rows, width)) + 3 / np.sqrt(width) * rng.normal(size=(n_classes, width))[truth], truth


def auto() -> None:
    """The first prediction, on 5,000 x 36 with 60 labels."""
    X, truth = table(5000, 36, 6)
    sp.fit("auto", X, first_labels(truth, 60)).predict(X)


def four_verbs(model: Callable, X: np.ndarray, y: np.ndarray) -> None:
    """The classes must alternate. Each repeat has other labels, so that it can reuse no result of the one before."""
    for when in ["cold", *["warm"] * REPEATS]:
        y = np.roll(y, 40)
        with step(f"{when}: all four"):
            with step(f"{when}: fit"):
                fit = sp.fit(model, X, y)
            with step(f"{when}: fisher"):
                sp.fisher(model, fit.params, X).risk(40, len(X) - 40)
            with step(f"{when}: value"):
                sp.value(fit, X, y)
            with step(f"{when}: select"):
                sp.select(fit, X, y, 10)


def student_t(n_rows: str) -> None:
    rng = np.random.default_rng(0)
    truth = np.arange(int(n_rows)) % 2
    X = rng.standard_t(5, (len(truth), 6)) + truth[:, None]
    four_verbs(run_path(str(MODELS / "student_t.py"))["student_t"], X, first_labels(truth, 40))


def zero_inflated(prior_scale: float) -> Callable:
    """Counts in five columns, with an exposure in the last."""

    def model(x, y=None, n_classes=2):
        share = numpyro.sample("share", dist.Dirichlet(jnp.full(n_classes, 2.0)))
        rate = numpyro.sample("rate", dist.LogNormal(1.0, prior_scale).expand([n_classes, 5]).to_event(2))
        gate = numpyro.sample("gate", dist.Beta(2.0, 4.0).expand([n_classes, 5]).to_event(2))
        size = numpyro.sample("size", dist.LogNormal(1.0, 1.0).expand([5]).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Categorical(share), obs=y)
            counts = dist.ZeroInflatedNegativeBinomial2(rate[y] * x[:, 5:], size, gate=gate[y])
            numpyro.sample("x", counts.to_event(1), obs=x[:, :5])

    return model


def counts() -> None:
    rng = np.random.default_rng(0)
    truth = np.arange(600) % 2
    exposure = rng.uniform(0.5, 2, (600, 1))
    mean = rng.lognormal(1, 0.7, (2, 5))[truth] * exposure
    X = np.c_[rng.negative_binomial(4, 4 / (4 + mean)) * (rng.random((600, 5)) > 0.25), exposure]
    y = first_labels(truth, 40)
    four_verbs(zero_inflated(1.0), X, y)
    for scale in np.linspace(1.5, 2, REPEATS):
        with step("another prior scale: fit"):
            sp.fit(zero_inflated(float(scale)), X, y)


def other_verbs() -> None:
    X, truth = table(2000, 6, 2)
    y = first_labels(truth, 100)
    model = sp.models.gaussian("tied")
    fit = sp.fit(model, X, y)
    calls = {
        "summary": lambda: fit.summary(X, y),
        "compare": lambda: sp.compare({"tied": fit}, X, y=y),
        "design": lambda: sp.design(model, fit.params, X, {("x",): 1, ("x", "y"): 20}, 5000),
        "estimate": lambda: sp.estimate(X, y, groups=np.arange(len(X)) % 7),
        "to_arviz": lambda: fit.to_arviz(X, y),
    }
    for when in ("cold", "warm"):
        for name, call in calls.items():
            with step(f"{when}: {name}"):
                call()


def rounds(X, truth: np.ndarray, **options) -> None:
    loop = sp.Loop(X, first_labels(truth, 100), random_rows=np.arange(100), **options)
    rows = loop.ask(BATCH)
    for _ in range(REPEATS):
        with step("a warm round"):
            loop.tell(rows, truth[rows])
            rows = loop.ask(BATCH)


def classes(n_rows: str) -> None:
    rounds(*table(int(n_rows), 36, 6))


def tags() -> None:
    rng = np.random.default_rng(0)
    X = table(5000, 36, 6)[0]
    rounds(X, 1.0 * (X @ rng.normal(size=(36, 30)) / 6 + rng.normal(size=(5000, 30)) / 2 > 0.8))


def numbers(n_rows: str) -> None:
    X, truth = table(int(n_rows), 36, 6)
    rounds(X, np.exp(X[:, 0] / 2 + X[:, 1] * X[:, 2] / 4 + truth / 4), numeric=True)


def guesses(n_rows: str) -> None:
    rng = np.random.default_rng(0)
    X, truth = table(int(n_rows), 36, 6)
    said = {name: np.where(rng.random(len(X)) < 0.7, truth, rng.integers(6, size=len(X))) for name in "abc"}
    rounds(pd.DataFrame(X).add_prefix("x").assign(**said), truth, guesses=list(said))


def categories(n_rows: str, n_categories: str) -> None:
    """`mixed()` on a number and a category."""
    rng = np.random.default_rng(0)
    truth = np.arange(int(n_rows)) % 2
    category = 2 * rng.integers(int(n_categories) // 2, size=len(truth)) + (truth ^ (rng.random(len(truth)) < 0.1))
    X = np.c_[rng.normal(size=len(truth)) + 2 * truth, category]
    sp.fit(sp.models.mixed(levels=(0, int(n_categories))), X, first_labels(truth, 200)).predict(X)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
