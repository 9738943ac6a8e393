"""Steps at which JAX makes up a value in silence: a gap that is cast or compared, and an index out of range.

Whether such a step matters shows by making up other values there. If the result changes, it rested on them.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Var

from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.internals.jaxprs import CALLS, applied, evaluate, inner, opened

TRUSTED = "handles_gaps"  # the equations under `jax.named_scope(TRUSTED)` are passed over
COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge", "lt_to", "le_to"}

# How much of x a value carries.
NOTHING, VALUES, GAPS = range(3)


class Hazard(NamedTuple):
    kind: str  # "gap", "index", "negative index", or "call" for an equation with hazards inside
    inside: tuple[dict[int, "Hazard"], ...] = ()  # for each jaxpr that it calls


Hazards = dict[int, Hazard]  # by the id of the equation


def hazards(jaxpr: Any, carried: Sequence[int]) -> Hazards:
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
            level[var] = max(levels) if jnp.issubdtype(var.aval.dtype, jnp.floating) and not filled else VALUES
        if not filled and any(inside := tuple(hazards(called, levels) for called in inner(eqn))):
            found[id(eqn)] = Hazard("call", inside)
        elif kind := _kind(eqn, before, levels):
            found[id(eqn)] = Hazard(kind)
    return found


def kinds(found: Hazards) -> frozenset[str]:
    nested = (kinds(part) for hazard in found.values() for part in hazard.inside)
    return frozenset(hazard.kind for hazard in found.values()).union(*nested) - {"call"}


def _kind(eqn: Any, before: Any, levels: list[int]) -> str | None:
    name, first, result = eqn.primitive.name, eqn.invars[0], eqn.outvars[0].aval if eqn.outvars else None
    if name == "convert_element_type" and levels[0] == GAPS and not jnp.issubdtype(result.dtype, jnp.inexact):  # type: ignore[union-attr]
        return "gap"
    if name in COMPARISONS and GAPS in levels and first is not eqn.invars[1]:  # x != x is how isnan is written
        indicators = name == "eq" and result.size > eqn.invars[levels.index(GAPS)].aval.size  # type: ignore[union-attr]
        return None if indicators else "gap"  # a gap rightly matches no category
    if name == "dynamic_slice" and any(levels[1:]):
        return "index"
    if name == "gather" and levels[1]:
        mode, fill = eqn.params["mode"].name, eqn.params["fill_value"]
        sliced = not eqn.params["dimension_numbers"].collapsed_slice_dims  # vmap makes a clipping gather of a slice
        chosen = (mode == "CLIP" and not sliced) or (mode == "FILL_OR_DROP" and fill is not None and abs(fill) < 2**30)
        return None if chosen else "index"
    # JAX counts a negative index from the end by where(i < 0, i + size, i).
    wraps = name == "add" and before is not None and before.primitive.name == "lt" and before.invars[0] is first
    if wraps and jnp.issubdtype(first.aval.dtype, jnp.integer) and np.all(getattr(before.invars[1], "val", 1) == 0):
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


def with_made_up(jaxpr: Any, found: Hazards, choice: int, *inputs: Any) -> list[Any]:
    """The results if each hazard that strikes gave `choice`, which is 0 or 1."""

    def step(eqn: Any, values: list[Any]) -> list[Any]:
        kind, inside = found.get(id(eqn), Hazard(""))
        if kind == "call" and eqn.primitive.name in CALLS:
            return with_made_up(inner(eqn)[0], inside[0], choice, *values)
        if kind == "call":
            others = {
                id(called): _retraced(called, own, choice) for called, own in zip(inner(eqn), inside, strict=True)
            }
            eqn = eqn.replace(params={key: _swapped(value, others) for key, value in eqn.params.items()})
        elif kind == "index":
            values = [values[0], *_in_range(eqn, values[1:], choice)]
        elif kind == "negative index":
            return [jnp.full(eqn.outvars[0].aval.shape, choice, eqn.outvars[0].aval.dtype)]
        results = applied(eqn, values, jaxpr)
        if kind == "gap":
            a, b = values[0], values[-1]
            gap = (jnp.isnan(a) & ~jnp.isinf(b)) | (jnp.isnan(b) & ~jnp.isinf(a))  # a gap is rightly not infinite
            return [jnp.where(gap, jnp.asarray(choice, results[0].dtype), results[0])]
        return results

    return evaluate(jaxpr, inputs, step)


def _in_range(eqn: Any, indices: list[Array], choice: int) -> list[Array]:
    last = np.array(eqn.invars[0].aval.shape) - eqn.params["slice_sizes"]
    lasts = [last[list(eqn.params["dimension_numbers"].start_index_map)]] if eqn.primitive.name == "gather" else last
    return [
        jnp.where((i < 0) | (i > end), np.minimum(choice, end), i).astype(i.dtype)
        for i, end in zip(indices, lasts, strict=True)
    ]


def _retraced(jaxpr: Any, found: Hazards, choice: int) -> Any:
    shapes = [
        jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype, weak_type=v.aval.weak_type) for v in opened(jaxpr)[0].invars
    ]
    return jax.make_jaxpr(lambda *inputs: with_made_up(jaxpr, found, choice, *inputs))(*shapes)


def _swapped(value: Any, others: dict[int, Any]) -> Any:
    return tuple(_swapped(item, others) for item in value) if type(value) is tuple else others.get(id(value), value)
