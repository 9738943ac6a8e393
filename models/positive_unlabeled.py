"""Gaussian classes of which only the positive one is ever labeled (type 1).

y holds the positive label or a blank. Each positive row has the same unknown chance of a label, whatever its x
(Elkan and Noto's assumption), so an unlabeled row is negative or a positive that was passed over.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def positive_unlabeled(x, y=None, labeled=None):
    centre, spread = jnp.nanmean(x, 0), jnp.nanstd(x, 0)
    spread = jnp.where(spread > 1e-9 * jnp.abs(centre), spread, 1.0)  # a constant column has none
    share = numpyro.sample("share", dist.Beta(2.0, 2.0))  # of positives, among all rows
    mean = numpyro.sample("mean", dist.Normal(centre, 3 * spread).expand([2, x.shape[1]]).to_event(2))
    variance = numpyro.sample("variance", dist.InverseGamma(2.0, spread**2).to_event(1))
    chance = numpyro.sample("chance", dist.Beta(2.0, 2.0))  # that a positive row has its label
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(share), obs=y)
        numpyro.sample("x", dist.Normal(mean[y], jnp.sqrt(variance)).to_event(1), obs=x)
        numpyro.sample("labeled", dist.Bernoulli(chance * y), obs=labeled)  # filled in from the blanks of y
