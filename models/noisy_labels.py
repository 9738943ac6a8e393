"""Gaussian classes whose labels are sometimes wrong (type 1). The true class is summed out.

Predictions are of the label that a row would be given, so they never reach certainty.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def noisy_labels(x, y=None, n_classes=2):
    centre, spread = jnp.nanmean(x, 0), jnp.nanstd(x, 0)
    spread = jnp.where(spread > 1e-9 * jnp.abs(centre), spread, 1.0)  # a constant column has none
    share = numpyro.sample("share", dist.Dirichlet(jnp.full(n_classes, 2.0)))
    mean = numpyro.sample("mean", dist.Normal(centre, 3 * spread).expand([n_classes, x.shape[1]]).to_event(2))
    variance = numpyro.sample("variance", dist.InverseGamma(2.0, spread**2).to_event(1))
    error = numpyro.sample("error", dist.Beta(2.0, 10.0))  # the chance that a label names another class
    confusion = jnp.where(jnp.eye(n_classes), 1 - error, error / (n_classes - 1))
    with numpyro.plate("rows", x.shape[0]):
        true = numpyro.sample("true_class", dist.Categorical(share), infer={"enumerate": "parallel"})
        numpyro.sample("y", dist.Categorical(confusion[true]), obs=y)
        numpyro.sample("x", dist.Normal(mean[true], jnp.sqrt(variance)).to_event(1), obs=x)
