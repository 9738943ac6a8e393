"""Two lines, and a hidden group that says which a row follows (type 1). Unlabeled rows show where the groups lie."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def mixture_of_regressions(x, y=None, n_groups=2):
    n_columns = x.shape[1]
    middle, spread = x.mean(0), x.std(0) + 1e-9
    share = numpyro.sample("share", dist.Dirichlet(jnp.full(n_groups, 2.0)))
    centre = numpyro.sample("centre", dist.Normal(middle, 3 * spread).expand([n_groups, n_columns]).to_event(2))
    variance = numpyro.sample("variance", dist.InverseGamma(2.0, spread**2).to_event(1))
    # These three priors suit a y of up to some tens.
    intercept = numpyro.sample("intercept", dist.Normal(0.0, 100.0).expand([n_groups]).to_event(1))
    slope = numpyro.sample("slope", dist.Normal(0.0, 100 / spread).expand([n_groups, n_columns]).to_event(2))
    scale = numpyro.sample("scale", dist.LogNormal(0.0, 2.0))
    with numpyro.plate("rows", x.shape[0]):
        group = numpyro.sample("group", dist.Categorical(share))
        numpyro.sample("x", dist.Normal(centre[group], jnp.sqrt(variance)).to_event(1), obs=x)
        numpyro.sample("y", dist.Normal(intercept[group] + (slope[group] * x).sum(-1), scale), obs=y)
