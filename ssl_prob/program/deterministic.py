"""A program's `numpyro.deterministic` sites: what each depends on, and its values.

They are no part of a program's fingerprint, so they are traced anew each time and nothing here is kept by program.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers

from ssl_prob.program.explain import ROWS
from ssl_prob.program.prior import evaluate
from ssl_prob.program.program import Program
from ssl_prob.program.trace import LABEL, Message, Params, feasible_value, in_numpyro, run
from ssl_prob.runtime.arrays import AnyArray
from ssl_prob.runtime.blocks import Matrix, as_dense
from ssl_prob.runtime.compiling import ONCE, jit_with
from ssl_prob.runtime.internals.jaxprs import Graph, dependencies
from ssl_prob.runtime.internals.splitting import at_statistics


class Deterministic(NamedTuple):
    shape: tuple[int, ...]  # with ROWS for the number of rows
    reads_x: bool
    reads_latent: bool  # y, or a site that is summed or integrated out, so it has no one value
    continuous: bool  # it holds floats

    @property
    def of_parameters(self) -> bool:
        return not (self.reads_x or self.reads_latent or ROWS in self.shape)

    def size(self, n_rows: int) -> int:
        return int(np.prod([n_rows if size == ROWS else size for size in self.shape]))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Derived:
    """Some deterministic sites on given rows, as a function of the parameters."""

    graph: Graph | None = field(metadata={"static": True})
    statistics: list[Array]

    def __call__(self, params: Params) -> list[Array]:
        return [] if self.graph is None else self.graph(*self.statistics, *jax.tree.leaves(params))


def deterministic_sites(program: Program) -> dict[str, Deterministic]:
    """In program order."""
    if program.call.built_in:
        return {}
    types: dict[str, tuple[tuple[int, ...], bool]] = {}
    hidden: set[str] = {LABEL, *program.inner}

    def survey(params: Params, x: Array) -> None:
        sites = _trace(program, params, x)
        types.update({name: (value.shape, value.dtype.kind == "f") for name, value in _values(sites).items()})
        hidden.update(name for name, site in sites.items() if site["type"] == "sample" and not site["is_observed"])

    def values(params: Params, x: Array, latent: Array) -> dict[str, Array]:
        return _values(_trace(program, params, x, latent, hidden - set(params)))

    params, x = program.zeros(), jax.ShapeDtypeStruct((ROWS, program.n_columns), float)
    jax.eval_shape(survey, params, x)
    reads = dependencies(values, params=params, x=x, latent=np.zeros((), int))[0] if types else {}
    return {
        name: Deterministic(shape, "x" in reads[name], "latent" in reads[name], continuous)
        for name, (shape, continuous) in types.items()
    }


def at_estimate(program: Program, params: Params, n_rows: int) -> dict[str, np.ndarray]:
    """The sites that depend on the parameters alone."""
    names = [name for name, site in deterministic_sites(program).items() if site.of_parameters]
    one = {name: np.asarray(value)[None] for name, value in params.items()}
    rows = np.broadcast_to(0.0, (n_rows, program.n_columns))
    return {name: values[0, ...] for name, values in at_draws(program, names, one, 1, rows).items()}


def at_draws(program: Program, names: Sequence[str], draws: Params, n_draws: int, x: Matrix) -> dict[str, np.ndarray]:
    """These sites, with a first axis for the draws."""
    if not names:
        return {}
    found = _for_each_draw(n_draws, derived_on(program, names, x), {name: draws[name] for name in program.parameters})
    return {name: np.array(value) for name, value in zip(names, found, strict=True)}


def derived_on(program: Program, names: Sequence[str], x: Matrix) -> Derived:
    """`x` is made dense only if one of these sites reads it."""
    if not names:
        return Derived(None, [])

    def values(params: Params, x: Array) -> list[Array]:
        found = _values(_trace(program, params, x))
        return [found[name] for name in names]

    split = at_statistics(values, program.zeros(), jax.ShapeDtypeStruct(x.shape, float))
    rows = as_dense(x) if any(split.statistics.outputs_reading(slice(-1, None))) else np.zeros(())
    return Derived(split.rest, evaluate(split.statistics, *split.constants, rows))


@jit_with(small=ONCE, static=1)
def _for_each_draw(n_draws: int, derived: Derived, draws: Params) -> list[Array]:
    return jax.lax.scan(lambda _, params: (None, derived(params)), None, draws, n_draws)[1]


def _trace(
    program: Program, params: Params, x: Array, latent: Array | int = 0, hidden: Collection[str] = ()
) -> dict[str, Message]:
    """Every site of a run in which the labels and the `hidden` sites are computed from `latent`."""

    def supply(site: Message) -> Array:
        return feasible_value(site["fn"]) + latent

    state = dict.fromkeys(program.latents, jnp.asarray(latent))
    response = {LABEL: jnp.full(len(x), latent + 1.0)} if program.regression else {}
    with in_numpyro(), handlers.trace() as sites:
        run(program.call, params, x, state, {name: supply for name in hidden if name != LABEL} | response)
    return sites


def _values(sites: dict[str, Message]) -> dict[str, Array]:
    """Of the deterministic sites that hold an array. NumPyro lets them hold anything."""
    values = {name: site["value"] for name, site in sites.items() if site["type"] == "deterministic"}
    return {name: jnp.asarray(v) for name, v in values.items() if isinstance(v, AnyArray | np.generic | int | float)}
