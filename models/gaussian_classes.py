"""The plainest type 1 model, and a good one to copy: a Gaussian a class, with independent columns."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def gaussian_classes(x, y=None, n_classes=2):
    centre, spread = jnp.nanmean(x, 0), jnp.nanstd(x, 0)  # priors may read x; the likelihood may not
    spread = jnp.where(spread > 1e-9 * jnp.abs(centre), spread, 1.0)  # a constant column has none
    share = numpyro.sample("share", dist.Dirichlet(jnp.full(n_classes, 2.0)))
    mean = numpyro.sample("mean", dist.Normal(centre, 3 * spread).expand([n_classes, x.shape[1]]).to_event(2))
    variance = numpyro.sample("variance", dist.InverseGamma(2.0, spread**2).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Categorical(share), obs=y)
        numpyro.sample("x", dist.Normal(mean[y], jnp.sqrt(variance)).to_event(1), obs=x)
