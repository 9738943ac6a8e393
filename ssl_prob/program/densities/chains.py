"""Sum a row's discrete latents out by the forward algorithm, in time linear in their number.

The latents lie in layers, and each term reads one layer or two neighbours (see `elimination`). So a run of the program
with all even layers in state a and all odd ones in state b gives entry (a, b) of every step's table at once.

NumPyro's own enumeration, through funsor, is not used. It takes the dependence on trust from `markov` and `history`,
needs a program that broadcasts over axes of its choosing, multiplies a scan's tables at a cost cubic in the states,
and has no gaps. Here the program sees only ordinary values, and `elimination` reads the dependence from its trace.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_prob.program.program import Integrand
from ssl_prob.program.site_density import IMPOSSIBLE
from ssl_prob.program.trace import Message, Supplier, enumerated
from ssl_prob.runtime.internals.jaxprs import without_repeats

LONG_LOOP = 8  # sites; its steps repeat much of their work, since they share a few states


class Hidden(NamedTuple):
    """A site whose every element is a digit of its layer's state."""

    size: int
    layer: np.ndarray
    stride: np.ndarray


@dataclass(frozen=True, eq=False)
class Forward:
    hidden: dict[str, Hidden]
    sizes: np.ndarray  # (layers,): the states of each
    shapes: tuple[tuple[int, int], ...]  # the layers in order: so many independent chains, of this length
    constant: tuple[str, ...]  # the sites that read no layer
    single: dict[str, np.ndarray]  # those whose terms read one each: which
    paired: dict[str, np.ndarray]  # those with a term that reads two: the later
    cost: int

    @property
    def method(self) -> str:
        return "variable elimination"

    def __call__(self, integrand: Integrand) -> Array:
        states, n = jnp.arange(self.sizes.max()), len(self.sizes)

        def alike(state: Array) -> tuple[Array, Array]:
            sites = integrand.sites(self._values(state, state))
            fixed = sum((terms.sum() for _, terms in _stacked(integrand, sites, self.constant)), jnp.zeros(()))
            return fixed, _by_layer(integrand, sites, self.single, n)

        def alternating(even: Array, odd: Array) -> Array:
            return _by_layer(integrand, integrand.sites(self._values(even, odd)), self.paired, n)

        if len(self.hidden) > LONG_LOOP:
            alike, alternating = without_repeats(alike), without_repeats(alternating)
        fixed, single = jax.vmap(alike, out_axes=(0, 1))(states)
        single = jnp.where(states < self.sizes[:, None], single, IMPOSSIBLE)
        if not self.paired:
            return fixed[0] + _log_sum(single.T).sum()
        paired = jax.vmap(jax.vmap(alternating, (None, 0), 1), (0, None), 1)(states, states)
        paired = jnp.where(np.arange(n)[:, None, None] % 2 == 1, paired, paired.mT)  # (layer, earlier state, later)
        total, start = fixed[0], 0
        for count, length in self.shapes:
            own = (t[start : start + count * length].reshape(count, length, *t.shape[1:]) for t in (single, paired))
            total, start = total + jax.vmap(forward)(*own).sum(), start + count * length
        return total

    def _values(self, even: Array, odd: Array) -> dict[str, Supplier]:
        suppliers, values = dict[tuple, Supplier](), {}
        for name, (size, layer, stride) in self.hidden.items():
            if (key := (size, layer.shape, (layer % 2).tobytes(), stride.tobytes())) not in suppliers:
                suppliers[key] = enumerated(jnp.where(layer % 2 == 0, even, odd) // stride % size)
            values[name] = suppliers[key]  # the steps of a loop share a few
        return values


def forward(single: Array, paired: Array) -> Array:
    """log Σ over paths z of exp Σ_t (single[t, z_t] + paired[t, z_{t-1}, z_t]), where z_{-1} is 0.

    In logs throughout: rescaled probabilities lose a state that falls far behind, and may have no other way back to it.
    """

    def step(alpha: Array, tables: tuple[Array, Array]) -> tuple[Array, None]:
        return tables[0] + _log_sum(alpha[:, None] + tables[1]), None

    return _log_sum(jax.lax.scan(step, single[0] + paired[0, 0], (single[1:], paired[1:]))[0])


def _log_sum(terms: Array) -> Array:
    """Over the first axis, of finite terms."""
    top = jax.lax.stop_gradient(terms.max(0))
    return top + jnp.log(jnp.exp(terms - top).sum(0))


def _by_layer(integrand: Integrand, sites: dict[str, Message], layers: dict[str, np.ndarray], n: int) -> Array:
    """(layers,): the sum of each one's terms."""
    total = jnp.zeros(n)
    for names, terms in _stacked(integrand, sites, tuple(layers)):
        layer = np.stack([layers[name] for name in names])
        together = tuple(axis for axis in range(layer.ndim) if not np.diff(layer, axis=axis).any())
        terms = jnp.maximum(terms, IMPOSSIBLE).reshape(layer.shape).sum(together).ravel()
        layer = layer.max(together).ravel()
        if (np.diff(layer) == 1).all():  # far cheaper than a scatter
            total += jnp.pad(terms, (layer[0], n - 1 - layer[-1]))
        else:
            total += jax.ops.segment_sum(terms, layer, n)
    return total


def _stacked(
    integrand: Integrand, sites: dict[str, Message], names: tuple[str, ...]
) -> Iterator[tuple[list[str], Array]]:
    """The terms of each set of like sites together, so that a loop's density is compiled once and not once a step."""
    program, groups = integrand.program, dict[Any, dict[str, list]]()
    for name in names:
        site = sites[name]
        leaves, tree = jax.tree.flatten({key: site[key] for key in ("fn", "value", "scale")})
        types = tuple(jax.typeof(leaf) if isinstance(leaf, Array) else id(leaf) for leaf in leaves)
        role = (name in program.hidden and "hidden") or (name in program.observed and "observed") or name
        groups.setdefault((tree, types, role, site.get("dtype")), {})[name] = leaves
    for (tree, *_), members in groups.items():
        first = next(iter(members))

        def terms(leaves: list, first: str = first, tree: Any = tree) -> Array:
            site = sites[first] | jax.tree.unflatten(tree, leaves)
            return program.terms_of(first, site, integrand.gaps, integrand.bounded)

        yield list(members), _mapped(terms, list(members.values()))


def _mapped(function: Callable[[list], Array], calls: list[list]) -> Array:
    if len(calls) == 1:
        return function(calls[0])[None]
    columns = list(zip(*calls, strict=True))
    axes = [None if all(leaf is column[0] for leaf in column) else 0 for column in columns]
    leaves = [column[0] if axis is None else jnp.stack(column) for column, axis in zip(columns, axes, strict=True)]
    return jax.vmap(function, (axes,), axis_size=len(calls))(leaves)
