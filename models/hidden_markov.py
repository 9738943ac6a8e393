"""Sequences (type 1): each row is a series, and its class says how it moves between a few hidden levels."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.control_flow import scan


def hidden_markov(x, y=None, n_classes=2, n_states=3):
    centre, spread = jnp.nanmean(x), jnp.nanstd(x)  # a shorter series ends in NaN
    over_states = dist.Dirichlet(jnp.full(n_states, 2.0))
    share = numpyro.sample("share", dist.Dirichlet(jnp.full(n_classes, 2.0)))
    first = numpyro.sample("first", over_states.expand([n_classes]).to_event(1))
    transition = numpyro.sample("transition", over_states.expand([n_classes, n_states]).to_event(2))
    level = numpyro.sample("level", dist.Normal(centre, 3 * spread).expand([n_states]).to_event(1))
    variance = numpyro.sample("variance", dist.InverseGamma(2.0, spread**2 / n_states).expand([n_states]).to_event(1))
    rows = numpyro.plate("rows", x.shape[0])
    with rows:
        y = numpyro.sample("y", dist.Categorical(share), obs=y)
        start = numpyro.sample("start", dist.Categorical(first[y]))  # the state before the first column

    def step(previous, column):
        with rows:
            state = numpyro.sample("state", dist.Categorical(transition[y, previous]))
            numpyro.sample("x", dist.Normal(level[state], jnp.sqrt(variance)[state]), obs=column)
        return state, None

    scan(step, start, x.T)
