"""The semi-supervised VAE, M2, of Kingma et al. (2014): an image is decoded from its class and a continuous style.

The columns of x are pixels from 0 to 1. Unlike the paper's, these networks are small and their weights have no prior.
"""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.example_libraries import stax

HIDDEN, STYLE = 64, 8


def network(name, n_inputs, n_outputs):
    return numpyro.module(name, stax.serial(stax.Dense(HIDDEN), stax.Relu, stax.Dense(n_outputs)), (1, n_inputs))


def semi_supervised_vae(x, y=None, n_classes=2):
    decoder = network("decoder", STYLE + n_classes, x.shape[1])
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Categorical(logits=jnp.zeros(n_classes)), obs=y)
        z = numpyro.sample("z", dist.Normal(jnp.zeros(STYLE), 1.0).to_event(1))
        logits = decoder(jnp.concatenate([z, jax.nn.one_hot(y, n_classes)], -1))
        numpyro.sample("x", dist.Bernoulli(logits=logits, validate_args=False).to_event(1), obs=x)


def guide(x, y=None, n_classes=2):
    classifier = network("classifier", x.shape[1], n_classes)
    encoder = network("encoder", x.shape[1] + n_classes, 2 * STYLE)
    with numpyro.plate("rows", x.shape[0]):
        if y is None:
            y = numpyro.sample("y", dist.Categorical(logits=classifier(x)))
        loc, log_scale = jnp.split(encoder(jnp.concatenate([x, jax.nn.one_hot(y, n_classes)], -1)), 2, -1)
        numpyro.sample("z", dist.Normal(loc, jnp.exp(log_scale)).to_event(1))


semi_supervised_vae.guide = guide  # so that it is found without guide=, as on the command line
