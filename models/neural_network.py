"""A small neural network (type 2): one hidden layer, for boundaries that curve."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

HIDDEN = 8


def neural_network(x, y=None, n_classes=2):
    d = x.shape[1]
    centre, spread = x.mean(0), jnp.where(x.max(0) > x.min(0), x.std(0), 1.0)
    w1 = numpyro.sample("w1", dist.Normal(0.0, 2 / (d**0.5 * spread[:, None])).expand([d, HIDDEN]).to_event(2))
    b1 = numpyro.sample("b1", dist.Normal(-centre @ w1, 1.0).to_event(1))  # as if x were centred
    w2 = numpyro.sample("w2", dist.Normal(0.0, 2.0).expand([HIDDEN, n_classes]).to_event(2))
    b2 = numpyro.sample("b2", dist.Normal(0.0, 2.0).expand([n_classes]).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Categorical(logits=jnp.tanh(x @ w1 + b1) @ w2 + b2), obs=y)
