"""Weibull survival times (type 2). The column `censored` is true where y is only the last time seen alive."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def weibull_survival(x, censored, y=None):
    spread = x.std(0) + 1e-9
    intercept = numpyro.sample("intercept", dist.Normal(0.0, 100.0))
    w = numpyro.sample("w", dist.Normal(0.0, 10 / spread).to_event(1))  # exp(w) multiplies the time
    shape = numpyro.sample("shape", dist.HalfNormal(100.0))
    with numpyro.plate("rows", x.shape[0]):
        time = dist.Weibull(jnp.exp(intercept + x @ w), shape)
        numpyro.sample("y", dist.RightCensoredDistribution(time, censored=censored), obs=y)
