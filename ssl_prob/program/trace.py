"""One run of a program with every site's value supplied."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers

Model = Callable[..., Any]
Params = dict[str, Any]  # site name -> value on the site's own scale
SiteValues = dict[str, Array]  # site -> (rows, m), in place of what the program would observe
Message = dict[str, Any]  # NumPyro's record of one site

LABEL = "y"


@dataclass(frozen=True)
class Call:
    """A program together with the way it is called."""

    model: Model
    n_classes: int
    integer: bool = False  # x is handed over as integers, for programs that index with it
    vector: bool = False  # a single column is handed over with the shape (rows,)

    def __call__(self, x: Array, y: Array, fill: Callable[[Message], Any]) -> dict[str, Message]:
        """The sample and param sites of one run; `fill` gives a site's value, or None to leave it."""
        accepted = inspect.signature(self.model).parameters
        x = x[:, 0] if self.vector else x
        args = [x.astype(int) if self.integer else x]
        kwargs: dict[str, Any] = {"n_classes": self.n_classes} if "n_classes" in accepted else {}
        if LABEL in accepted:
            kwargs[LABEL] = y
        else:
            args.append(y)

        def substitute(site: Message) -> Any:
            return fill(site) if site["type"] in ("sample", "param") else None

        # Validation would turn fractional counts into a silent -inf; the data is checked elsewhere.
        with numpyro.validation_enabled(False):
            filled = handlers.substitute(self.model, substitute_fn=substitute)
            sites = handlers.trace(filled).get_trace(*args, **kwargs)
        return {name: site for name, site in sites.items() if site["type"] in ("sample", "param")}


def run(
    call: Call,
    params: Params,
    x: Array,
    state: Mapping[str, Array],
    values: Mapping[str, Array] | None = None,
) -> dict[str, Message]:
    """Run the program on the rows `x`, all in one `state` (an index for each discrete latent).

    `values` replaces what the program observes at the named sites.
    """
    values = values or {}

    def fill(site: Message) -> Any:
        name = site["name"]
        if name in state:
            support = site["fn"].enumerate_support(expand=False).reshape(-1)
            return jnp.broadcast_to(support[state[name]], site["fn"].batch_shape)
        if name in values:
            return values[name].reshape(site["fn"].shape())
        return jnp.asarray(params[name]) if name in params else None

    y = values[LABEL].reshape(-1) if LABEL in values else jnp.full(len(x), state.get(LABEL, 0))
    return call(x, y, fill)


def core(distribution: dist.Distribution) -> Any:
    """The distribution beneath `expand` and `to_event`."""
    while isinstance(distribution, dist.Independent | dist.ExpandedDistribution):
        distribution = distribution.base_dist
    return distribution


def core_support(distribution: dist.Distribution) -> Any:
    """The constraint on one event of the core distribution."""
    support = distribution.support
    while isinstance(support, dist.constraints.independent):
        support = support.base_constraint
    return support


def observation(site: Message) -> Array:
    """A site's value as floats, in the shape that its density sees."""
    shape = jnp.broadcast_shapes(site["fn"].shape(), jnp.shape(site["value"]))
    return jnp.broadcast_to(jnp.asarray(site["value"], float), shape)
