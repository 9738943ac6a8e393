"""Probit regression (type 2). With more than two classes: one probit a class, normalised."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import log_ndtr


def probit(x, y=None, n_classes=2):
    outputs = 1 if n_classes == 2 else n_classes
    centre, spread = x.mean(0), jnp.where(x.max(0) > x.min(0), x.std(0), 1.0)
    w = numpyro.sample("w", dist.Normal(0.0, 1 / spread[:, None]).expand([x.shape[1], outputs]).to_event(2))
    intercept = numpyro.sample("intercept", dist.Normal(-centre @ w, 3.0).to_event(1))  # as if x were centred
    with numpyro.plate("rows", x.shape[0]):
        score = x @ w + intercept
        if n_classes == 2:
            score = jnp.hstack([-score, score])
        numpyro.sample("y", dist.Categorical(logits=log_ndtr(score)), obs=y)  # Φ itself would round to 0 and 1
