"""Programs as a user would write them, which the package has never seen."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist


def two_gaussians(x, y=None):
    share = numpyro.sample("share", dist.Beta(1.0, 1.0))
    mean = numpyro.sample("mean", dist.Normal(0.0, 100.0).expand([2]).to_event(1))
    scale = numpyro.sample("scale", dist.HalfNormal(100.0))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Categorical(jnp.stack([1 - share, share])), obs=y)
        numpyro.sample("x", dist.Normal(mean[y][..., None], scale).to_event(1), obs=x)


def logistic(x, y=None):
    w = numpyro.sample("w", dist.Normal(0.0, 1.0).expand([x.shape[1]]).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Bernoulli(logits=x @ w), obs=y)


def laplace(x, y=None):
    centre = numpyro.sample("centre", dist.Normal(0.0, 10.0).expand([2]).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
        numpyro.sample("x", dist.Laplace(centre[y], 1.0), obs=x[:, 0])


def student(x, y=None, n_classes=2):
    share = numpyro.sample("share", dist.Dirichlet(jnp.full(n_classes, 2.0)))
    loc = numpyro.sample("loc", dist.Normal(0.0, 10.0).expand([n_classes, x.shape[1]]).to_event(2))
    scale = numpyro.sample("scale", dist.LogNormal(0.0, 1.0))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Categorical(share), obs=y)
        numpyro.sample("x", dist.StudentT(5.0, loc[y], scale).to_event(1), obs=x)


def hierarchical(x, y=None, n_classes=2):
    """Lowered, but with no conjugate site: logits for the shares, and means drawn to a common centre."""
    logits = numpyro.sample("logits", dist.Normal(0.0, 2.0).expand([n_classes]).to_event(1))
    centre = numpyro.sample("centre", dist.Normal(0.0, 5.0).expand([x.shape[1]]).to_event(1))
    shift = numpyro.sample("shift", dist.StudentT(4.0, 0.0, 3.0).expand([n_classes, x.shape[1]]).to_event(2))
    scale = numpyro.sample("scale", dist.HalfCauchy(2.0).expand([x.shape[1]]).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Categorical(logits=logits), obs=y)
        numpyro.sample("x", dist.Normal(centre + shift[y], scale).to_event(1), obs=x)


def chain(x, y=None):
    """The second column depends on the first through the argument x."""
    mean = numpyro.sample("mean", dist.Normal(0.0, 10.0).expand([2]).to_event(1))
    slope = numpyro.sample("slope", dist.Normal(0.0, 10.0))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
        numpyro.sample("first", dist.Normal(mean[y], 1.0), obs=x[:, 0])
        numpyro.sample("second", dist.Normal(slope * x[:, 0], 1.0), obs=x[:, 1])


def several_sites(x, y=None):
    """A real column, a count and two flags, with a component in each class."""
    weight = numpyro.sample("weight", dist.Dirichlet(jnp.full((2, 2), 3.0)).to_event(1))
    mean = numpyro.sample("mean", dist.Normal(0.0, 5.0).expand([2, 2]).to_event(2))
    rate = numpyro.sample("rate", dist.Gamma(2.0, 0.5).expand([2]).to_event(1))
    flag = numpyro.sample("flag", dist.Beta(2.0, 2.0).expand([2, 2]).to_event(2))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
        z = numpyro.sample("z", dist.Categorical(weight[y]))
        numpyro.sample("real", dist.Normal(mean[y, z], 1.0), obs=x[:, 0])
        numpyro.sample("count", dist.Poisson(rate[y]), obs=x[:, 1])
        numpyro.sample("flags", dist.Bernoulli(flag[y]).to_event(1), obs=x[:, 2:])


def linear_regression(x, y=None):
    w = numpyro.sample("w", dist.Normal(0.0, 10.0).expand([x.shape[1]]).to_event(1))
    sigma = numpyro.sample("sigma", dist.HalfNormal(10.0))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Normal(x @ w, sigma), obs=y)


def poisson_regression(x, y=None):
    w = numpyro.sample("w", dist.Normal(0.0, 10.0).expand([x.shape[1]]).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Poisson(jnp.exp(x @ w)), obs=y)


def blobs(n=120, d=3, k=3, n_labeled=18, spread=3.0, seed=0):
    """Gaussian classes: x, the true labels, and the labels with all but the first few blanked."""
    rng = np.random.default_rng(seed)
    truth = np.arange(n) % k
    x = spread * np.eye(k, d)[truth] + rng.normal(size=(n, d))
    return x, truth, np.where(np.arange(n) < n_labeled, truth, np.nan)


def counts(n=120, d=6, k=3, n_labeled=18, length=12, seed=0):
    rng = np.random.default_rng(seed)
    truth = np.arange(n) % k
    x = rng.multinomial(length, rng.dirichlet(np.ones(d), k)[truth]).astype(float)
    return x, truth, np.where(np.arange(n) < n_labeled, truth, np.nan)


def mixed_rows(n=120, n_labeled=30, seed=0):
    """Rows for `several_sites`."""
    rng = np.random.default_rng(seed)
    truth = np.arange(n) % 2
    real = rng.normal(np.array([[-6.0, 2.0], [-2.0, 6.0]])[truth, rng.integers(2, size=n)])
    x = np.c_[real, rng.poisson(2 + 3 * truth), rng.random((n, 2)) < 0.3 + 0.4 * truth[:, None]]
    return x, truth, np.where(np.arange(n) < n_labeled, truth, np.nan)
