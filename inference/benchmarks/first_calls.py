"""Scripts for `whole_jobs`, which runs each in a new process, with this version of the package or with another."""

import sys

import numpy as np

import ssl_prob as sp


def auto() -> None:
    """The first prediction, on 5,000 x 36 with 60 labels."""
    rng, truth = np.random.default_rng(0), np.arange(5000) % 6
    X = rng.normal(size=(5000, 36)) + 0.5 * rng.normal(size=(6, 36))[truth]
    print(np.mean(sp.fit("auto", X, np.where(np.arange(5000) < 60, truth, np.nan)).predict(X) == truth))


def zero_inflated(x, y=None, n_classes=2):
    """Counts in five columns, with an exposure in the last."""
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist

    share = numpyro.sample("share", dist.Dirichlet(jnp.full(n_classes, 2.0)))
    rate = numpyro.sample("rate", dist.LogNormal(1.0, 1.0).expand([n_classes, 5]).to_event(2))
    gate = numpyro.sample("gate", dist.Beta(2.0, 4.0).expand([n_classes, 5]).to_event(2))
    size = numpyro.sample("size", dist.LogNormal(1.0, 1.0).expand([5]).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Categorical(share), obs=y)
        counts = dist.ZeroInflatedNegativeBinomial2(rate[y] * x[:, 5:], size, gate=gate[y])
        numpyro.sample("x", counts.to_event(1), obs=x[:, :5])


def general() -> None:
    """`fit`, `fisher`, `value` and `select` on 600 x 6, for a program that has no fast path."""
    rng, truth = np.random.default_rng(0), np.arange(600) % 2
    exposure = rng.uniform(0.5, 2, (600, 1))
    mean = rng.lognormal(1, 0.7, (2, 5))[truth] * exposure
    X = np.c_[rng.negative_binomial(4, 4 / (4 + mean)) * (rng.random((600, 5)) > 0.25), exposure]
    fit = sp.fit(zero_inflated, X, y := np.where(np.arange(600) < 40, truth, np.nan))
    print(
        sp.fisher(zero_inflated, fit.params, X).risk(40, 560), sp.value(fit, X, y), sp.select(fit, X, y, 10), sep="\n"
    )


def categories(n_rows: str, n_categories: str) -> None:
    """`mixed()` on a number and a category."""
    rng, truth = np.random.default_rng(0), np.arange(int(n_rows)) % 2
    category = 2 * rng.integers(int(n_categories) // 2, size=len(truth)) + (truth ^ (rng.random(len(truth)) < 0.1))
    X, y = (
        np.c_[rng.normal(size=len(truth)) + 2 * truth, category],
        np.where(np.arange(len(truth)) < 200, truth, np.nan),
    )
    print(np.mean(sp.fit(sp.models.mixed(levels=(0, int(n_categories))), X, y).predict(X) == truth))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
