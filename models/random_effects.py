"""Logistic regression with a random intercept for each group, such as a clinic or a school (discriminative).

Fit it with `sp.fit(random_effects, X, y, integrate=["effect"])`, where X has a column "group". Its codes run from 0 to
below `n_groups`, and a code that no row has does no harm.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def random_effects(x, group, y=None, n_groups=100):
    spread = jnp.where(x.std(0) > 0, x.std(0), 1.0)
    weight = numpyro.sample("weight", dist.Normal(0.0, 2.5 / spread).to_event(1))
    intercept = numpyro.sample("intercept", dist.Normal(-x.mean(0) @ weight, 2.5))
    scale = numpyro.sample("scale", dist.HalfNormal(2.5))
    with numpyro.plate("groups", n_groups):
        effect = numpyro.sample("effect", dist.Normal(0.0, scale))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Bernoulli(logits=intercept + x @ weight + effect[group]), obs=y)
