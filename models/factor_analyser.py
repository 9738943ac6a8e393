"""A factor analyser (type 1): a few latent factors in each row explain the columns' correlations within a class."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def factor_analyser(x, y=None, n_classes=2, n_factors=2):
    d, centre, spread = x.shape[1], jnp.nanmean(x, 0), jnp.nanstd(x, 0)
    spread = jnp.where(spread > 1e-9 * jnp.abs(centre), spread, 1.0)  # a constant column has none
    share = numpyro.sample("share", dist.Dirichlet(jnp.full(n_classes, 2.0)))
    loc = numpyro.sample("loc", dist.Normal(centre, 3 * spread).expand([n_classes, d]).to_event(2))
    loadings = numpyro.sample("loadings", dist.Normal(0.0, spread).expand([n_factors, d]).to_event(2))
    # The prior grows with the rows, or a column that is mostly one value would shrink its noise to nothing.
    noise = numpyro.sample(
        "noise", dist.InverseGamma(2 + x.shape[0] / 100, (1 + x.shape[0] / 300) * spread).to_event(1)
    )
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Categorical(share), obs=y)
        factors = numpyro.sample("factors", dist.Normal(jnp.zeros(n_factors), 1.0).to_event(1))
        numpyro.sample("x", dist.Normal(loc[y] + factors @ loadings, noise).to_event(1), obs=x)
