"""Several annotators who each confuse the classes in their own way (type 1), as in Dawid and Skene (1979).

x has a column for each annotator: the class that they gave, counted from 0, or NaN where they gave none.
y holds the true classes that are known, if any are.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def annotators(x, y=None, n_classes=2):
    share = numpyro.sample("share", dist.Dirichlet(jnp.full(n_classes, 2.0)))
    mostly_right = 1.5 + 2 * jnp.eye(n_classes)[:, None]  # without true classes, only this tells which is which
    # confusion[k, j, l] is the chance that annotator j says l of a row of class k.
    confusion = numpyro.sample("confusion", dist.Dirichlet(mostly_right).expand([n_classes, x.shape[1]]).to_event(2))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Categorical(share), obs=y)
        numpyro.sample("x", dist.Categorical(confusion[y]).to_event(1), obs=x)
