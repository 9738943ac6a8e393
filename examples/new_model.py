"""Write a new model, and compare what it promises from unlabeled rows with the built-in ones."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

import ssl_prob as sp


def laplace_classes(x, y=None, n_classes=2):
    """Each class has the tails of a Laplace density, and a smooth peak."""
    share = numpyro.sample("share", dist.Dirichlet(jnp.full(n_classes, 2.0)))
    centre = numpyro.sample("centre", dist.Normal(0.0, 3.0).expand([n_classes, x.shape[1]]).to_event(2))
    spread = numpyro.sample("spread", dist.LogNormal(-1.0, 1.0).expand([x.shape[1]]).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Categorical(share), obs=y)
        numpyro.sample("x", dist.SoftLaplace(centre[y], spread).to_event(1), obs=x)


wine, cultivar = load_wine(return_X_y=True)
X = scale(wine[:, :5])
y = np.where(np.arange(len(X)) % 6 == 0, cultivar, np.nan)  # keep one label in six

models = {"new": laplace_classes, "diag": sp.models.gaussian("diag"), "logistic": sp.models.logistic()}
fits = {name: sp.fit(model, X, y) for name, model in models.items()}

# Each promise assumes that its model is right. The log loss is measured on held-out labels.
print(sp.compare(fits, X, y=y).to_string(float_format="{:.3g}".format))
print(sp.value(fits["new"], X, y))  # so check the promise on the data
