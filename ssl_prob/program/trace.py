"""One run of a program with every site's value supplied."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers

from ssl_prob.program.signature import INDICATOR, Receivers, receivers_of, spelled, takes_indicator
from ssl_prob.program.trees import NO_TREES, Trees
from ssl_prob.runtime.arrays import AnyArray
from ssl_prob.runtime.internals.label_sites import LabelSites
from ssl_prob.runtime.internals.scans import step_of, stepping
from ssl_prob.runtime.layout import ROWS_ARGUMENT, Layout

Model = Callable[..., object]
Params = dict[str, Any]  # site name -> value on the site's own scale
SiteValues = dict[str, Array]  # site -> (rows, m), in place of what the program would observe
Message = dict[str, Any]  # NumPyro's record of one site
Supplier = Callable[[Message], Array]  # a site's value, from its distribution

LABEL = "y"
_FROM_ZERO = dist.CategoricalProbs, dist.CategoricalLogits, dist.BernoulliProbs, dist.BernoulliLogits


_running = threading.RLock()


@contextlib.contextmanager
def in_numpyro(validate: bool = False) -> Iterator[None]:
    """Hold NumPyro's handlers, which all threads share, and by default turn its validation off.

    That would make fractional counts a silent -inf. The data is checked elsewhere.
    """
    with _running, numpyro.validation_enabled(validate):
        yield


@dataclass(frozen=True)
class Call:
    """A program together with the way it is called."""

    model: Model
    n_classes: int
    integer: bool = False  # x is handed over as integers, for programs that index with it
    vector: bool = False  # a single column is handed over with the shape (rows,)
    layout: Layout = ()  # in place of those two, where there are named arguments or several axes
    trees: Trees | None = NO_TREES  # None runs it as NumPyro would, with whole trees as sites
    label_terms: tuple[str, ...] = ()  # sites that a guided program has only for labeled rows
    keeps_mask: bool = False  # the mask of y says that it is censored, and not that it is blank

    @property
    def guide(self) -> Model | None:
        return getattr(self.model, "guide", None)

    @property
    def built_in(self) -> bool:
        """Such a program never changes, and the tests have compared it with NumPyro."""
        return type(self.model).__module__.startswith("ssl_prob.")

    @property
    def receivers(self) -> Receivers:
        return receivers_of(self.model, [argument.name for argument in self.layout])

    def __call__(
        self, x: Array, y: Array | None, fill: Callable[[Message], Array | None], labeled: Array | None = None
    ) -> dict[str, Message]:
        """The sample and param sites of one run; `fill` gives a site's value, or None to leave it."""
        to, given = self.receivers, {argument.name: argument.taken_from(x) for argument in self.layout}
        x = given.pop(ROWS_ARGUMENT, x[:, 0] if self.vector else x)
        if to.rows:
            given[to.rows] = x.astype(int) if self.integer else x
        if takes_indicator(self.model):  # it only stands where `LabelSites` replaces it
            given[INDICATOR] = jnp.ones(len(x), bool) if labeled is None else labeled
        args, kwargs = spelled(self.model, given | {to.labels: y, "n_classes": self.n_classes}, to)

        def substitute(site: Message) -> Array | None:
            return fill(site) if site["type"] in ("sample", "param") else None

        with in_numpyro(), stepping():
            model: Model = LabelSites(self.model, LABEL, INDICATOR, self.keeps_mask)
            model = handlers.block(model, hide=list(self.label_terms)) if self.label_terms else model
            filled = handlers.substitute(self.trees.around(model) if self.trees else model, substitute_fn=substitute)
            sites = handlers.trace(filled).get_trace(*args, **kwargs)
        return {name: site for name, site in sites.items() if site["type"] in ("sample", "param")}


def run(
    call: Call,
    params: Params,
    x: Array,
    state: Mapping[str, Array],
    values: Mapping[str, Array | Supplier] | None = None,
    labeled: Array | None = None,
) -> dict[str, Message]:
    """Run the program on the rows `x`, all in one `state` (an index for each discrete latent).

    `values` replaces what the program observes at the named sites. Any other latent takes some feasible value.
    """
    values = values or {}
    if callable(values.get(LABEL)):  # a program may read its argument y, and not the site's value
        values = {**values, LABEL: call(x, jnp.ones(len(x)), _filler(params, state, values))[LABEL]["value"]}
    y = jnp.ravel(cast(Array, values[LABEL])) if LABEL in values else jnp.full(len(x), state.get(LABEL, 0))
    return call(x, y, _filler(params, state, values), labeled)


def _filler(
    params: Params, state: Mapping[str, Array], values: Mapping[str, Array | Supplier]
) -> Callable[[Message], Array | None]:
    def fill(site: Message) -> Array | None:
        name = site["name"]
        if name in state:
            support = site["fn"].enumerate_support(expand=False).reshape(-1)
            return jnp.broadcast_to(support[state[name]], site["fn"].batch_shape)
        if name in values:
            value = values[name]
            return value(site) if callable(value) else at_step(site, value)
        if name in params:
            return jnp.asarray(params[name])
        if site["type"] == "sample" and not site["is_observed"]:
            return feasible_value(site["fn"])
        return None

    return fill


def feasible_value(distribution: dist.Distribution, sample_shape: tuple[int, ...] = ()) -> Array:
    support = distribution.support
    return support.feasible_like(jnp.zeros(distribution.shape(sample_shape), int if support.is_discrete else float))


def at_step(site: Message, value: AnyArray) -> Array:
    """A site's whole value as the program needs it: in its shape and, inside a scan, for the step at hand."""
    if (step := step_of(site)) is None:
        return jnp.asarray(value).reshape(site["fn"].shape())
    return jnp.asarray(value).reshape(step.length, *site["fn"].shape())[step.position]


def enumerated(indices: AnyArray) -> Supplier:
    """The value of a discrete latent, from the index of each of its elements in the support."""

    def supply(site: Message) -> Array:
        index = at_step(site, indices)
        return index if type(core(site["fn"])) in _FROM_ZERO else possible_values(site["fn"])[index]

    return supply


def possible_values(distribution: dist.Distribution) -> Array:
    """Of one element of a finite discrete distribution."""
    while isinstance(distribution, dist.Independent | dist.ExpandedDistribution | dist.MaskedDistribution):
        distribution = distribution.base_dist
    return distribution.enumerate_support(expand=False).reshape(-1)


def core(distribution: dist.Distribution) -> dist.Distribution:
    """The distribution beneath `expand` and `to_event`."""
    while isinstance(distribution, dist.Independent | dist.ExpandedDistribution):
        distribution = distribution.base_dist
    return distribution


def core_support(distribution: dist.Distribution) -> dist.constraints.Constraint:
    """The constraint on one event of the core distribution."""
    support = distribution.support
    while isinstance(support, dist.constraints.independent):
        support = support.base_constraint
    return support


def observation(site: Message) -> Array:
    """A site's value as floats, in the shape that its density sees."""
    shape = jnp.broadcast_shapes(site["fn"].shape(), jnp.shape(site["value"]))
    return jnp.broadcast_to(jnp.asarray(site["value"], float), shape)
