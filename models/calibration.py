"""A dear measurement y, and cheap ones that follow it with noise (type 1). Unlabeled rows sharpen the mean of y."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def calibration(x, y=None):
    middle, spread = jnp.nanmean(x, 0), jnp.nanstd(x, 0) + 1e-9
    mean = numpyro.sample("mean", dist.Normal(0.0, 1000.0))  # these two priors suit a y of up to some hundreds
    scale = numpyro.sample("scale", dist.LogNormal(0.0, 3.0))
    level = numpyro.sample("level", dist.Normal(middle, 10 * spread).to_event(1))  # each reading where y is average
    gain = numpyro.sample("gain", dist.Normal(0.0, 3 * spread).to_event(1))  # for one standard deviation of y
    noise = numpyro.sample("noise", dist.Gamma(2.0, 1 / spread).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Normal(mean, scale), obs=y)
        numpyro.sample("x", dist.Normal(level + gain * (y[:, None] - mean) / scale, noise).to_event(1), obs=x)
