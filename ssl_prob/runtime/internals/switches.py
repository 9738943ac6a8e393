"""The values at whose zeros a traced computation changes branch, as that of `abs` or `maximum` does."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn

from ssl_prob.runtime.arrays import AnyArray
from ssl_prob.runtime.internals.jaxprs import (
    CALLS,
    AnyJaxpr,
    Graph,
    applied,
    downstream,
    evaluate,
    inner,
    needed,
    variables,
)

_COMPARISONS = {"max", "min", "lt", "le", "gt", "ge"}


def has_switches(graph: Graph, inputs: Sequence[int], outputs: slice) -> bool:
    """Whether a switch lies between the inputs at these positions and the outputs."""
    jaxpr = graph.jaxpr
    reached = downstream(jaxpr, [jaxpr.invars[i] for i in inputs])
    steps = needed(jaxpr, jaxpr.outvars[outputs])
    return any(_switches(eqn) for eqn in steps if reached.intersection(variables(eqn.invars)))


def switch_values(graph: Graph, inputs: Sequence[AnyArray], outputs: slice) -> Array:
    """The argument of each `abs`, and the difference in each comparison, that leads to the outputs, as one vector."""
    found = [jnp.zeros(0)]

    def run(jaxpr: AnyJaxpr, values: Sequence[AnyArray], wanted: Sequence[JaxprEqn] | None = None) -> list:
        def step(eqn: JaxprEqn, arguments: list) -> list:
            name = eqn.primitive.name
            counts = wanted is None or any(eqn is other for other in wanted)
            if counts and name in CALLS:
                return run(inner(eqn)[0], arguments)
            if counts and name == "abs":
                found.append(jnp.ravel(arguments[0]).astype(float))
            if counts and name in _COMPARISONS:
                found.append(jnp.ravel(jnp.asarray(arguments[0], float) - arguments[1]))
            return applied(eqn, arguments, jaxpr)

        return evaluate(jaxpr, values, step)

    run(graph.jaxpr, inputs, needed(graph.jaxpr, graph.jaxpr.outvars[outputs]))
    return jnp.concatenate(found)


def _switches(eqn: JaxprEqn) -> bool:
    name = eqn.primitive.name
    if name in CALLS:
        return any(map(_switches, inner(eqn)[0].eqns))
    return name == "abs" or name in _COMPARISONS
