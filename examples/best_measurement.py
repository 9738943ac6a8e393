"""Choose by gradient the measurement that makes unlabeled rows worth most.

An instrument reads one weighted sum of three signals. Which weights should it have?
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax

import ssl_prob as sp

MEANS = np.array([[0.0, 0.0, 0.0], [2.0, 1.0, 0.0]])  # of the signals, in each class
# The third signal says nothing of the class, but shares its noise with the first.
COVARIANCE = np.array([[1.0, 0.0, 0.7], [0.0, 1.0, 0.0], [0.7, 0.0, 1.0]])


def reading(x, y=None):
    share = numpyro.sample("share", dist.Beta(1.0, 1.0))
    mean = numpyro.sample("mean", dist.Normal(0.0, 100.0).expand([2]).to_event(1))
    scale = numpyro.sample("scale", dist.HalfNormal(100.0))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(share), obs=y)
        numpyro.sample("x", dist.Normal(mean[y], scale), obs=x[:, 0])


pure = sp.pure(reading, np.zeros((1, 1)))


def worth(weights):
    """Of 50 labeled and 2,000 unlabeled readings, in labels. A design enters through the parameters that it implies."""
    params = {"share": 0.5, "mean": MEANS @ weights, "scale": jnp.sqrt(weights @ COVARIANCE @ weights)}
    return pure.equivalent_labels(params, 50, 2000)


with jax.enable_x64(True):
    with_slope, optimizer = jax.jit(jax.value_and_grad(worth)), optax.adam(0.03)
    alone = [float(with_slope(signal)[0]) for signal in np.eye(3)[:2]]
    weights, path = np.ones(3), []
    state = optimizer.init(weights)
    for _ in range(150):
        labels, slope = with_slope(weights)
        path.append(np.r_[labels, weights / np.linalg.norm(weights)])
        step, state = optimizer.update(-slope, state)
        weights = np.asarray(weights + step)

path = np.array(path)
print(f"The first signal alone makes the rows worth {alone[0]:.0f} labels, and the second {alone[1]:.0f}.")
print(f"The weights {path[-1, 1:].round(2)} make them worth {path[-1, 0]:.0f}.")
discriminant = np.linalg.solve(COVARIANCE, MEANS[1] - MEANS[0])
discriminant /= np.linalg.norm(discriminant)
print(f"For this model theory knows the answer, Fisher's discriminant: {discriminant.round(2)}.")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
left.plot(path[:, 0], label="weighted sum")
left.axhline(max(alone), color="grey", linestyle="--", label="best single signal")
left.set(xlabel="step", ylabel="equivalent labels")
right.plot(path[:, 1:], label=["first signal", "second", "third"])
right.set(xlabel="step", ylabel="weight")
for ax in (left, right):
    ax.legend(frameon=False)
figure.savefig("best_measurement.png", dpi=110)
