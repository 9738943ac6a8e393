"""Steps at which JAX makes up a value in silence: a gap that is cast or compared, and an index out of range.

Whether such a step matters shows by making up other values there. If the result changes, it rested on them.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn, Var

from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.internals.jaxprs import CALLS, AnyJaxpr, applied, evaluate, inner, opened, swapped, type_of

TRUSTED = "handles_gaps"  # the equations under `jax.named_scope(TRUSTED)` are passed over
COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge", "lt_to", "le_to"}

# How much of x a value carries.
NOTHING, VALUES, GAPS = range(3)


class Hazard(NamedTuple):
    kind: str  # "gap", "index", "negative index", or "call" for an equation with hazards inside
    inside: tuple[dict[int, "Hazard"], ...] = ()  # for each jaxpr that it calls


Hazards = dict[int, Hazard]  # by the id of the equation


def hazards(jaxpr: AnyJaxpr, carried: Sequence[int]) -> Hazards:
    """`carried` says how much of x each of the jaxpr's last inputs carries."""
    jaxpr = opened(jaxpr)[0]
    level = dict(zip(jaxpr.invars[::-1], carried[::-1], strict=False))
    found: Hazards = {}
    for before, eqn in zip([None, *jaxpr.eqns], jaxpr.eqns, strict=False):
        levels = [level.get(atom, NOTHING) if isinstance(atom, Var) else NOTHING for atom in eqn.invars]
        if not any(levels) or TRUSTED in str(eqn.source_info.name_stack):
            continue
        filled = eqn.params.get("name") == "nan_to_num"
        for var in eqn.outvars:
            level[var] = max(levels) if jnp.issubdtype(type_of(var).dtype, jnp.floating) and not filled else VALUES
        if not filled and any(inside := tuple(hazards(called, levels) for called in inner(eqn))):
            found[id(eqn)] = Hazard("call", inside)
        elif kind := _kind(eqn, before, levels):
            found[id(eqn)] = Hazard(kind)
    return found


def kinds(found: Hazards) -> frozenset[str]:
    nested = (kinds(part) for hazard in found.values() for part in hazard.inside)
    return frozenset(hazard.kind for hazard in found.values()).union(*nested) - {"call"}


def _kind(eqn: JaxprEqn, before: JaxprEqn | None, levels: list[int]) -> str | None:
    if not eqn.outvars:
        return None
    name = eqn.primitive.name
    first = eqn.invars[0]
    result = type_of(eqn.outvars[0])
    if name == "convert_element_type" and levels[0] == GAPS and not jnp.issubdtype(result.dtype, jnp.inexact):
        return "gap"
    if name in COMPARISONS and GAPS in levels and first is not eqn.invars[1]:  # x != x is how isnan is written
        indicators = name == "eq" and result.size > type_of(eqn.invars[levels.index(GAPS)]).size
        return None if indicators else "gap"  # a gap rightly matches no category
    if name == "dynamic_slice" and any(levels[1:]):
        return "index"
    if name == "gather" and levels[1]:
        mode, fill = eqn.params["mode"].name, eqn.params["fill_value"]
        sliced = not eqn.params["dimension_numbers"].collapsed_slice_dims  # vmap makes a clipping gather of a slice
        chosen = (mode == "CLIP" and not sliced) or (mode == "FILL_OR_DROP" and fill is not None and abs(fill) < 2**30)
        return None if chosen else "index"
    # JAX counts a negative index from the end by where(i < 0, i + size, i).
    if name != "add" or before is None or before.primitive.name != "lt" or before.invars[0] is not first:
        return None
    if jnp.issubdtype(type_of(first).dtype, jnp.integer) and np.all(getattr(before.invars[1], "val", 1) == 0):
        return "negative index"
    return None


def variants(function: Callable[..., Tree], *arguments: Tree) -> list[Callable[..., list[Array]]]:
    """`function` as it is, and with each of two other made-up values. Each gives the leaves of its result.

    Its last argument is a row of x.
    """
    jaxpr = jax.make_jaxpr(function)(*arguments)
    found = hazards(jaxpr, [GAPS])

    def variant(found: Hazards, choice: int, *arguments: Tree) -> list[Array]:
        return with_made_up(jaxpr, found, choice, *jax.tree.leaves(arguments))

    return [functools.partial(variant, *given) for given in (({}, 0), (found, 0), (found, 1))]


def with_made_up(jaxpr: AnyJaxpr, found: Hazards, choice: int, *inputs: Array) -> list[Array]:
    """The results if each hazard that strikes gave `choice`, which is 0 or 1."""

    def step(eqn: JaxprEqn, values: list[Array]) -> list[Array]:
        kind, inside = found.get(id(eqn), Hazard(""))
        if kind == "call" and eqn.primitive.name in CALLS:
            return with_made_up(inner(eqn)[0], inside[0], choice, *values)
        if kind == "call":
            pairs = zip(inner(eqn), inside, strict=True)
            others = {id(called): _retraced(called, own, choice) for called, own in pairs}
            eqn = eqn.replace(params={key: swapped(value, others) for key, value in eqn.params.items()})
        elif kind == "index":
            values = [values[0], *_in_range(eqn, values[1:], choice)]
        elif kind == "negative index":
            return [jnp.full(type_of(eqn.outvars[0]).shape, choice, type_of(eqn.outvars[0]).dtype)]
        results = applied(eqn, values, jaxpr)
        if kind == "gap":
            a, b = values[0], values[-1]
            gap = (jnp.isnan(a) & ~jnp.isinf(b)) | (jnp.isnan(b) & ~jnp.isinf(a))  # a gap is rightly not infinite
            return [jnp.where(gap, jnp.asarray(choice, results[0].dtype), results[0])]
        return results

    return evaluate(jaxpr, inputs, step)


def _in_range(eqn: JaxprEqn, indices: list[Array], choice: int) -> list[Array]:
    last = np.array(type_of(eqn.invars[0]).shape) - eqn.params["slice_sizes"]
    lasts = [last[list(eqn.params["dimension_numbers"].start_index_map)]] if eqn.primitive.name == "gather" else last
    return [
        jnp.where((i < 0) | (i > end), np.minimum(choice, end), i).astype(i.dtype)
        for i, end in zip(indices, lasts, strict=True)
    ]


def _retraced(jaxpr: AnyJaxpr, found: Hazards, choice: int) -> AnyJaxpr:
    types = map(type_of, opened(jaxpr)[0].invars)
    shapes = [jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type) for t in types]
    return jax.make_jaxpr(lambda *inputs: with_made_up(jaxpr, found, choice, *inputs))(*shapes)
