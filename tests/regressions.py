"""Regressions that describe x, written in several ways, and rows for them."""

import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import sample

REAL = dist.ImproperUniform(dist.constraints.real, (), ())
POSITIVE = dist.ImproperUniform(dist.constraints.positive, (), ())
NOISE = 0.3  # of y around the shared latent, which the rows cannot tell


def y_to_x(x, y=None):
    mean, scale = sample("mean", REAL), sample("scale", POSITIVE)
    a, b, noise = sample("a", REAL), sample("b", REAL), sample("noise", POSITIVE)
    with numpyro.plate("rows", x.shape[0]):
        sample("y", dist.Normal(mean, scale), obs=y)
        sample("x", dist.Normal(a + b * y, noise), obs=x[:, 0])  # the argument, and not the site's value


def x_to_y(x, y=None):
    centre, spread = sample("centre", REAL), sample("spread", POSITIVE)
    mean, b, noise = sample("mean", REAL), sample("b", REAL), sample("noise", POSITIVE)
    with numpyro.plate("rows", x.shape[0]):
        sample("x", dist.Normal(centre, spread), obs=x[:, 0])
        sample("y", dist.Normal(mean + b * (x[:, 0] - centre), noise), obs=y)


def shared_latent(x, y=None):
    centre, loading, noise = sample("centre", REAL), sample("loading", REAL), sample("noise", POSITIVE)
    mean, b = sample("mean", REAL), sample("b", REAL)
    with numpyro.plate("rows", x.shape[0]):
        z = sample("z", dist.Normal(0.0, 1.0))
        sample("x", dist.Normal(centre + loading * z, noise), obs=x[:, 0])
        sample("y", dist.Normal(mean + b * z, NOISE), obs=y)


def gaussian_moments(model, p):
    """The means of x and y, their variances, and their covariance."""
    if model is y_to_x:
        of_y = p["scale"] ** 2
        return p["a"] + p["b"] * p["mean"], p["mean"], p["b"] ** 2 * of_y + p["noise"] ** 2, of_y, p["b"] * of_y
    if model is x_to_y:
        of_x = p["spread"] ** 2
        return p["centre"], p["mean"], of_x, p["b"] ** 2 * of_x + p["noise"] ** 2, p["b"] * of_x
    of_x = p["loading"] ** 2 + p["noise"] ** 2
    return p["centre"], p["mean"], of_x, p["b"] ** 2 + NOISE**2, p["loading"] * p["b"]


def gaussian_rows(n=400, n_labeled=80, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.normal(3.0, 1.5, n)
    x = -1.0 + 0.8 * y + rng.normal(0, 0.9, n)
    return x[:, None], np.where(np.arange(n) < n_labeled, y, np.nan)


def count_to_x(x, y=None):
    rate, gain, noise = sample("rate", POSITIVE), sample("gain", REAL), sample("noise", POSITIVE)
    with numpyro.plate("rows", x.shape[0]):
        y = sample("y", dist.Poisson(rate), obs=y)
        sample("x", dist.Normal(gain * y, noise), obs=x[:, 0])


def linear(response):
    """A discriminative regression on the first column. `response` takes the predictor, a positive site and x."""

    def model(x, y=None):
        w = sample("w", REAL.expand([2]).to_event(1))
        spread = sample("spread", POSITIVE)
        with numpyro.plate("rows", x.shape[0]):
            sample("y", response(w[0] + w[1] * x[:, 0], spread, x), obs=y)

    return model
