"""Zero-inflated Poisson counts with an offset (type 1), such as species seen in surveys of different lengths.

X needs a column or entry `offset`: the log of each row's exposure. Its other columns are the counts.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def zero_inflated(x, offset, y=None, n_classes=2):
    exposure = jnp.exp(offset)[:, None]
    typical = (jnp.nansum(x, 0) + 1) / exposure.sum()
    share = numpyro.sample("share", dist.Dirichlet(jnp.full(n_classes, 2.0)))
    rate = numpyro.sample("rate", dist.Gamma(2.0, 1 / typical).expand([n_classes, x.shape[1]]).to_event(2))
    gate = numpyro.sample("gate", dist.Beta(2.0, 4.0).expand([x.shape[1]]).to_event(1))  # the chance of an extra zero
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Categorical(share), obs=y)
        numpyro.sample("x", dist.ZeroInflatedPoisson(gate, rate[y] * exposure).to_event(1), obs=x)
