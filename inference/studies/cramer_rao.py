"""Is the promised risk the real one? Refit on thousands of simulated samples, and compare.

Covariance is reported as tr(Σ⁻¹S)/p for the predicted Σ and the simulated S, and by the extreme eigenvalues
of Σ⁻¹S. The excess log loss is the exact KL divergence from the true p(y | x) to the fitted one. A generative
sample has four unlabeled rows a label. Densities and sampling here are plain NumPy, not the package's.
"""

import itertools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from scipy.special import expit, log_expit, logit
from scipy.stats import norm

import ssl_prob as sp
from inference import common

LABELS = (10, 30, 100, 1000)
UNLABELED = 4


class ValueInput(NamedTuple):
    model: Callable
    truth: dict
    sample: Callable  # rng, labels -> x, y
    flat: Callable  # params -> the unconstrained vector
    log_odds: Callable  # params -> log-odds of y = 1 at each node
    weight: np.ndarray  # p(x) at each node
    precision: np.ndarray  # for each label
    conditional: np.ndarray


@dataclass(frozen=True)
class Fixed:
    """A frozen dataclass is read once. A function is traced again at each fit, in case it changed."""

    program: Callable

    def __call__(self, x, y=None):
        self.program(x, y)


@Fixed
def two_gaussians(x, y=None):
    share = numpyro.sample("share", dist.Beta(2.0, 2.0))
    mean = numpyro.sample("mean", dist.Normal(0.0, 100.0).expand([2]).to_event(1))
    scale = numpyro.sample("scale", dist.HalfNormal(100.0))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Categorical(jnp.stack([1 - share, share])), obs=y)
        numpyro.sample("x", dist.Normal(mean[y], scale), obs=x[:, 0])


@Fixed
def logistic(x, y=None):
    w = numpyro.sample("w", dist.Normal(0.0, 10.0).expand([x.shape[1]]).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Bernoulli(logits=x @ w), obs=y)


def generative(model, truth, draw_x, share, flat, log_odds, nodes, weight) -> ValueInput:
    def sample(rng, n):
        y = (rng.random(n * (1 + UNLABELED)) < share).astype(int)
        return draw_x(rng, y), np.where(np.arange(len(y)) < n, y, np.nan)

    info = sp.fisher(model, truth, nodes)
    return ValueInput(
        model, truth, sample, flat, log_odds, weight, info.joint + UNLABELED * info.marginal, info.conditional
    )


def gaussian_mixture() -> ValueInput:
    truth, nodes = {"share": 0.4, "mean": np.array([0.0, 2.5]), "scale": 1.0}, np.linspace(-7, 10, 400)[:, None]
    density = norm.pdf(nodes, truth["mean"]) @ [0.6, 0.4]
    return generative(
        two_gaussians,
        truth,
        lambda rng, y: rng.normal(truth["mean"][y])[:, None],
        0.4,
        lambda p: np.r_[logit(p["share"]), p["mean"], np.log(p["scale"])],
        lambda p: logit(p["share"]) + norm.logpdf(nodes, p["mean"], p["scale"]) @ [-1, 1],
        nodes,
        density / density.sum(),
    )


def naive_bayes() -> ValueInput:
    probs = np.array([[0.2, 0.3, 0.7, 0.25, 0.6], [0.7, 0.8, 0.3, 0.6, 0.2]])
    truth, nodes = {"share": np.array([0.6, 0.4]), "probs": probs}, np.array([*itertools.product([0.0, 1], repeat=5)])

    def log_joint(p):
        return np.log(p["share"]) + nodes @ np.log(p["probs"]).T + (1 - nodes) @ np.log1p(-p["probs"]).T

    return generative(
        sp.models.bernoulli(),
        truth,
        lambda rng, y: 1.0 * (rng.random((len(y), 5)) < probs[y]),
        0.4,
        lambda p: logit(np.r_[p["share"][0], p["probs"].ravel()]),
        lambda p: log_joint(p) @ [-1, 1],
        nodes,
        np.exp(log_joint(truth)).sum(1),
    )


def resampled_logistic() -> ValueInput:
    """Labels are drawn from q, which holds the rows near the boundary three times over. The loss is under p."""
    truth = {"w": np.array([0.5, 1.5, -1.0, 0.5])}
    pool = np.c_[np.ones(2000), np.random.default_rng(0).normal(size=(2000, 3))]
    q = np.repeat(pool, np.where(np.abs(pool @ truth["w"]) < 1, 3, 1), axis=0)

    def sample(rng, n):
        x = q[rng.integers(len(q), size=n)]
        return x, (rng.random(n) < expit(x @ truth["w"])).astype(int)

    i_q, i_p = (sp.fisher(logistic, truth, rows).conditional for rows in (q, pool))
    return ValueInput(
        logistic, truth, sample, lambda p: p["w"], lambda p: pool @ p["w"], np.full(2000, 1 / 2000), i_q, i_p
    )


def simulate(case: ValueInput, n: int, samples: int) -> dict[str, float]:
    rng, true = np.random.default_rng(n), case.log_odds(case.truth)
    errors, losses = [], []
    for _ in range(samples):
        with warnings.catch_warnings(action="ignore"):  # a tiny sample may lack a class; it counts all the same
            params = sp.fit(case.model, *case.sample(rng, n), classes=[0, 1]).params
        fitted = case.log_odds(params)
        divergence = sum(expit(s * true) * (log_expit(s * true) - log_expit(s * fitted)) for s in (1, -1))
        errors.append(case.flat(params) - case.flat(case.truth))
        losses.append(case.weight @ divergence)
    white = np.array(errors) @ np.linalg.cholesky(n * case.precision)
    spectrum = np.linalg.eigvalsh(np.cov(white.T))
    ratios = np.array(losses) / (np.trace(np.linalg.solve(case.precision, case.conditional)) / (2 * n))
    return {
        "loss / predicted": ratios.mean(),
        "± loss": ratios.std() / samples**0.5,
        "covariance / predicted": spectrum.mean(),
        "± covariance": np.square(white).mean(1).std() / samples**0.5,
        "least eigenvalue": spectrum[0],
        "greatest eigenvalue": spectrum[-1],
    }


def main() -> None:
    arguments = common.options(__doc__, seeds=3000, archive=False).parse_args()
    cases = {"Gaussian mixture": gaussian_mixture(), "naive Bayes": naive_bayes(), "logistic, q": resampled_logistic()}
    rows = []
    for name, n in common.progress(itertools.product(cases, LABELS), "Refitting"):
        samples = arguments.seeds if n == LABELS[-1] else max(arguments.seeds // 8, 12)
        rows.append({"model": name, "labels": n, "samples": samples, **simulate(cases[name], n, samples)})
    runs = pd.DataFrame(rows)
    common.show(runs.round(3), "Simulated over predicted; 1 is agreement")
    figure, axes = common.figure(1, 2)
    for ax, ratio in zip(axes, ["loss / predicted", "covariance / predicted"], strict=True):
        common.curves(ax, runs, "labels", ratio, "model")
        ax.axhspan(0.95, 1.05, color="0.9")
    common.save(arguments.out, "cramer_rao", runs, figure)


if __name__ == "__main__":
    main()
