"""Negative binomial counts (type 1): burstier than Poisson, as words and gene reads are."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def negative_binomial(x, y=None, n_classes=2):
    typical = jnp.nanmean(x, 0) + 1 / x.shape[0]
    share = numpyro.sample("share", dist.Dirichlet(jnp.full(n_classes, 2.0)))
    mean = numpyro.sample("mean", dist.Gamma(2.0, 1 / typical).expand([n_classes, x.shape[1]]).to_event(2))
    concentration = numpyro.sample("concentration", dist.Gamma(2.0, 0.2))  # variance = mean + mean² / concentration
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Categorical(share), obs=y)
        numpyro.sample("x", dist.NegativeBinomial2(mean[y], concentration).to_event(1), obs=x)
