"""What the generative models share: class shares, and the component that a row is drawn from."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from ssl_prob.errors import ProgramError

Components = int | tuple[int, ...]


class Mixture(NamedTuple):
    size: int  # components in all, which is the first axis of their parameters
    component: Callable[[Array | None], Array]  # called in the row plate: samples y, gives each row's component


def add_one(name: str, *shape: int) -> Array:
    """Probabilities along the last axis, with add-one smoothing at the mode."""
    return numpyro.sample(name, dist.Dirichlet(jnp.full(shape, 2.0)).to_event(len(shape) - 1))


def per_class(components: Components, n_classes: int) -> Mixture:
    """p(y) p(z | y): every class has its own components, numbered class by class."""
    sizes = np.full(n_classes, components) if isinstance(components, int) else np.array(components)
    if len(sizes) != n_classes:
        raise ProgramError(
            f"components={components} has {len(sizes)} entries, but there are {n_classes} classes. "
            "Give one number, or one for each class in the order of the classes."
        )
    share, widest = add_one("share", n_classes), int(sizes.max(initial=1))
    if widest == 1:
        return Mixture(n_classes, lambda y: numpyro.sample("y", dist.Categorical(share), obs=y))
    if (sizes == widest).all():
        weight = add_one("weight", n_classes, widest)
    else:  # a class with fewer components gives the rest probability 0
        ragged = [add_one(f"weight_{k}", int(size)) if size > 1 else jnp.ones(1) for k, size in enumerate(sizes)]
        weight = jnp.stack([jnp.pad(row, (0, widest - len(row))) for row in ragged])
    number = jnp.asarray((np.cumsum(sizes) - sizes)[:, None] + np.minimum(np.arange(widest), sizes[:, None] - 1))

    def component(y: Array | None) -> Array:
        label = numpyro.sample("y", dist.Categorical(share), obs=y)
        return number[label, numpyro.sample("z", dist.Categorical(weight[label]), infer={"enumerate": "parallel"})]

    return Mixture(int(sizes.sum()), component)


def between_classes(components: int, n_classes: int) -> Mixture:
    """p(z) p(y | z): the classes share the components, and the labels link the two."""
    weight = add_one("weight", components)
    # One made-up label a component in all: add-one would drown the few real labels that each gets.
    link = numpyro.sample("link", dist.Dirichlet(jnp.full((components, n_classes), 1 + 1 / n_classes)).to_event(1))

    def component(y: Array | None) -> Array:
        z = numpyro.sample("z", dist.Categorical(weight), infer={"enumerate": "parallel"})
        numpyro.sample("y", dist.Categorical(link[z]), obs=y)
        return z

    return Mixture(components, component)
