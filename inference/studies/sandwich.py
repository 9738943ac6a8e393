"""How often the intervals of ±1.96 standard errors hold: with a wrong model, labels picked by x, and 20 labels.

python -m inference.studies.sandwich [--seeds 300] [--only "20 labels"]

An interval should hold the truth, or the fit's limit if the model is wrong. That limit maximises the expected
objective, which SciPy finds by quadrature, without the package.
"""

import functools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from scipy import optimize, stats
from scipy.special import expit, logsumexp

import ssl_prob as sp
from inference.common import options, progress, save, show
from ssl_prob.inference.estimate import estimate
from ssl_prob.inference.sandwich import sandwich_errors
from ssl_prob.program.pool import Pool
from ssl_prob.runtime.precision import in_float64

SHARE = 0.3
SKEWED = stats.gamma(3, scale=0.6), stats.gamma(3, loc=2.0, scale=1.0)
NORMAL = stats.norm(0, 1), stats.norm(2, 1)
WEIGHTS = np.array([0.3, 1.0, -0.5])  # an intercept and two slopes


class Design(NamedTuple):
    model: Callable
    draw: Callable  # from a generator to X and y
    target: dict
    unlabeled_weight: float = 1.0


def two_gaussians(x, y=None):
    share = numpyro.sample("share", dist.Beta(2.0, 2.0))
    mean = numpyro.sample("mean", dist.Normal(0.0, 100.0).expand([2]).to_event(1))
    variance = numpyro.sample("variance", dist.InverseGamma(0.01, 0.01))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(share), obs=y)
        numpyro.sample("x", dist.Normal(mean[y], variance**0.5), obs=x[:, 0])


def screening(x, y=None):
    share = numpyro.sample("share", dist.Beta(1.0, 1.0))
    positive = numpyro.sample("positive", dist.Beta(1.0, 1.0).expand([2]).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(share), obs=y)
        numpyro.sample("x", dist.Bernoulli(positive[y]), obs=x[:, 0])


def linear(x, y=None):
    w = numpyro.sample("w", dist.Normal(0.0, 10.0).expand([3]).to_event(1))
    scale = numpyro.sample("scale", dist.HalfNormal(10.0))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Normal(w[0] + x @ w[1:], scale), obs=y)


def logistic(prior_scale):
    def model(x, y=None):
        w = numpyro.sample("w", dist.Normal(jnp.zeros(3), prior_scale).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Bernoulli(logits=w[0] + x @ w[1:]), obs=y)

    return model


def limit(classes, n_labeled, n_unlabeled, weight):
    x = np.linspace(-10, 40, 10001)
    mass = np.array([1 - SHARE, SHARE]) * np.transpose([kind.pdf(x) for kind in classes])
    mass /= mass.sum() * (n_labeled + weight * n_unlabeled)

    def loss(theta):
        joint = stats.norm.logpdf(x[:, None], theta[1:3], theta[3] ** 0.5) + np.log([1 - theta[0], theta[0]])
        return -n_labeled * np.vdot(mass, joint) - weight * n_unlabeled * mass.sum(1) @ logsumexp(joint, 1)

    start = [SHARE, classes[0].mean(), classes[1].mean(), 1.5]
    theta = optimize.minimize(loss, start, method="Nelder-Mead", tol=1e-10, options={"maxiter": 5000}).x
    return {"share": theta[0], "mean": theta[1:3], "variance": theta[3]}


def two_classes(classes, n, labeled, rng):
    truth = (rng.random(n) < SHARE).astype(int)
    x = np.choose(truth, [kind.rvs(n, random_state=rng) for kind in classes])
    return x[:, None], np.where(labeled(x, rng), truth, np.nan)


def random_labels(classes, n_labeled, n_unlabeled, weight):
    draw = functools.partial(two_classes, classes, n_labeled + n_unlabeled, lambda x, _: np.arange(len(x)) < n_labeled)
    return Design(two_gaussians, draw, limit(classes, n_labeled, n_unlabeled, weight), weight)


def screened(false_alarms, sensitivity):
    """Labels for all the positives of a test, and a fifth of the others."""
    tests = stats.bernoulli(false_alarms), stats.bernoulli(sensitivity)
    draw = functools.partial(two_classes, tests, 10_000, lambda x, rng: rng.random(len(x)) < np.where(x, 1, 0.2))
    return Design(screening, draw, {"share": SHARE, "positive": np.array([false_alarms, sensitivity])})


def responses(n, noise, rng, chance=lambda X: 1):
    X = rng.normal(size=(n, 2))
    y = noise(WEIGHTS[0] + X @ WEIGHTS[1:], X, rng)
    return X, np.where(rng.random(n) < chance(X), y, np.nan)


def even_noise(mean, X, rng):
    return rng.normal(mean)


def uneven_noise(mean, X, rng):
    return rng.normal(mean, 0.5 + np.abs(X[:, 0]))


def coin(logit, X, rng):
    return 1.0 * (rng.random(len(X)) < expit(logit))


def separated(logit, X, rng):
    return 1.0 * (logit > 0)


def designs():
    def regression(model, n, noise, target=None, **picked):
        return Design(model, functools.partial(responses, n, noise, **picked), {"w": WEIGHTS} | (target or {}))

    def upper_half(x, rng):
        return rng.random(len(x)) < np.where(x > 1, 0.5, 0.05)

    def by_first_column(X):
        return expit(2 * X[:, 0] - 1)

    return {
        "wrong model, 200 labels, λ = 1": random_labels(SKEWED, 200, 2000, 1.0),
        "wrong model, 20 labels, λ = 1": random_labels(SKEWED, 20, 2000, 1.0),
        "wrong model, 200 labels, λ = 0": random_labels(SKEWED, 200, 0, 0.0),
        "wrong model, 100 labels, λ = 0": random_labels(SKEWED, 100, 0, 0.0),
        "by x: strong test": screened(0.02, 0.995),
        "by x: weak test": screened(0.2, 0.8),
        "by x: Gaussians": Design(
            two_gaussians, functools.partial(two_classes, NORMAL, 2200, upper_half), limit(NORMAL, 1, 0, 0.0)
        ),
        "by x: linear, uneven noise": regression(linear, 1000, uneven_noise, chance=by_first_column),
        "by x: logistic": regression(logistic(2.5), 1000, coin, chance=by_first_column),
        "20 labels: normal classes, λ = 0": random_labels(NORMAL, 20, 0, 0.0),
        "20 labels: skewed classes, λ = 0": random_labels(SKEWED, 20, 0, 0.0),
        "20 labels: linear": regression(linear, 20, even_noise, {"scale": 1.0}),
        "20 labels: linear, uneven noise": regression(linear, 20, uneven_noise),
        "20 labels: logistic, prior 10": regression(logistic(10.0), 20, coin),
        "20 labels: logistic, prior 2.5": regression(logistic(2.5), 20, coin),
        "20 labels: logistic, prior 1": regression(logistic(1.0), 20, coin),
        "20 labels: logistic, prior 0.2": regression(logistic(0.2), 20, coin),
        "20 labels: separated, prior 1": regression(logistic(1.0), 20, separated),
    }


@in_float64
def estimate_and_errors(first, pool, y):
    """What `sp.fit` and `fit.standard_errors` compute, without reading the program again. A refusal is infinite."""
    labels = first.labels(y, len(y))
    params = estimate(first.prior, pool, labels, first.settings).params
    try:
        with warnings.catch_warnings(action="ignore", category=sp.FitWarning):
            return params, sandwich_errors(first.prior, pool, labels, params, first.settings)
    except ValueError:
        return params, dict.fromkeys(params, np.inf)


def runs_of(name, design, seeds):
    X, y = design.draw(np.random.default_rng(0))
    first = sp.fit(design.model, X, y, unlabeled_weight=design.unlabeled_weight)
    path = in_float64(first.pool)(X).path
    for seed in range(seeds):
        X, y = design.draw(np.random.default_rng(seed))
        params, errors = estimate_and_errors(first, Pool(path, 1.0 * X), y)
        for site, target in design.target.items():
            columns = np.broadcast_arrays(*map(np.ravel, (params[site], target, errors[site])))
            for i, (value, truth, error) in enumerate(zip(*columns, strict=True)):
                yield name, f"{site}[{i}]" if np.ndim(target) else site, seed, value, truth, error


def summary(runs):
    given = runs[np.isfinite(runs["error"])]
    holds = (given["estimate"] - given["target"]).abs() <= 1.96 * given["error"]
    return pd.Series(
        {
            "target": runs["target"].iloc[0],
            "given, %": 100 * len(given) / len(runs),
            "hold, % of those": 100 * holds.mean(),
            "median error": given["error"].median() if len(given) else np.nan,
            "sd of estimates": runs["estimate"].std(),
        }
    )


def main():
    parser = options(__doc__, 300, archive=False)
    parser.add_argument("--only", default="", help="run the designs whose name starts so")
    given = parser.parse_args()
    chosen = [(name, design) for name, design in designs().items() if name.startswith(given.only)]
    found = [run for name, design in progress(chosen, "Designs") for run in runs_of(name, design, given.seeds)]
    runs = pd.DataFrame(found, columns=["design", "entry", "seed", "estimate", "target", "error"])
    save(given.out, "sandwich", runs)
    show(runs.groupby(["design", "entry"], sort=False).apply(summary).round(4), f"{given.seeds:,} runs")


if __name__ == "__main__":
    main()
