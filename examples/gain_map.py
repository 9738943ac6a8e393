"""Map the Fisher gain over the classes' separation and the share of labeled rows, with one `vmap`."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist

import ssl_prob as sp


def two_gaussians(x, y=None):
    share = numpyro.sample("share", dist.Beta(1.0, 1.0))
    mean = numpyro.sample("mean", dist.Normal(0.0, 100.0).expand([2]).to_event(1))
    scale = numpyro.sample("scale", dist.HalfNormal(100.0))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(share), obs=y)
        numpyro.sample("x", dist.Normal(mean[y], scale), obs=x[:, 0])


pure = sp.pure(two_gaussians, np.zeros((1, 1)))  # x is drawn from the program, so one row shows all it needs


def gain(separation, labeled):
    """The factor by which the unlabeled rows divide the risk. It depends only on their share."""
    params = {"share": 0.5, "mean": jnp.array([0.0, separation]), "scale": 1.0}
    return pure.equivalent_labels(params, labeled, 1 - labeled) / labeled


separation, labeled = np.meshgrid(np.linspace(0.5, 5, 46), np.geomspace(0.001, 1, 31))
with jax.enable_x64(True):
    gains = np.asarray(jax.jit(jax.vmap(gain))(separation.ravel(), labeled.ravel())).reshape(separation.shape)

for column in (5, 15, 25):
    print(f"Classes {separation[10, column]:.0f} sd apart, 1% labeled: the risk falls {gains[10, column]:.1f}-fold")

figure, ax = plt.subplots(figsize=(6, 3.8), layout="constrained")
shades = ax.pcolormesh(separation, labeled, gains, norm="log", shading="gouraud")
ax.clabel(ax.contour(separation, labeled, gains, [1.1, 2, 5, 10, 30, 100], colors="white", linewidths=0.8), fmt="%g")
ax.set(xlabel="separation of the classes, in standard deviations", ylabel="share of rows with a label", yscale="log")
figure.colorbar(shades, label="Fisher gain")
figure.savefig("gain_map.png", dpi=110)
