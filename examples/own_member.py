"""Give "auto" a program of your own. Held-out labels decide how much weight it gets."""

import tempfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import ssl_prob as sp


def spreads(x, y=None):
    """What we know of these data: both classes are centred on zero, and one is more spread out."""
    scale = numpyro.sample("scale", dist.LogNormal(jnp.zeros(2), 1.0).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
        numpyro.sample("x", dist.Normal(0.0, scale[y][:, None]).expand(x.shape).to_event(1), obs=x)


rng = np.random.default_rng(0)
truth = rng.integers(2, size=600)
X = rng.normal(size=(600, 20)) * np.where(truth, 1.6, 1.0)[:, None]
y = np.where(np.arange(600) < 30, truth, np.nan)

fit = sp.fit("auto", X, y, members=[spreads])
print(fit)
print(f"Right on {np.mean(fit.predict(X[30:]) == truth[30:]):.0%} of the unlabeled rows")

with tempfile.TemporaryDirectory() as folder:
    fit.save(Path(folder) / "blend.sslprob")
    again = sp.load(Path(folder) / "blend.sslprob", model=[spreads])  # a file holds no code
print("The saved blend predicts the same:", np.allclose(again.predict_proba(X), fit.predict_proba(X)))
