"""What identifies a traced program, and its likelihood alone."""

import uuid
from collections.abc import Callable
from typing import NamedTuple

import jax
from jax import Array

from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.internals.hazards import GAPS, NOTHING, hazards, kinds
from ssl_prob.runtime.internals.jaxprs import calls_python, digest, needed, subgraph, variables


class Fingerprints(NamedTuple):
    whole: str
    calls_python: bool  # then `whole` may miss a change
    likelihood: str
    hazards: frozenset[str]  # their kinds, in the likelihood

    def unique_suffix(self) -> str:
        """For a trace that may hide a change. By " at 0x" the compile cache knows what no other process can share."""
        return f" at 0x{uuid.uuid4().hex}" if self.calls_python else ""


def fingerprints(
    function: Callable[[Array, Array], tuple[Tree, Tree]], x: jax.ShapeDtypeStruct, y: jax.ShapeDtypeStruct
) -> Fingerprints:
    """`function(x, y)` returns the terms of the likelihood, and then all else."""
    closed, (likelihood, _) = jax.make_jaxpr(function, return_shape=True)(x, y)
    whole = digest(closed)  # it fails on a value that leaked out of an inner trace
    jaxpr, outputs = closed.jaxpr, closed.jaxpr.outvars[: len(jax.tree.leaves(likelihood))]
    used = set(variables([*outputs, *(atom for eqn in needed(jaxpr, outputs) for atom in eqn.invars)]))
    captured = {var: value for var, value in zip(jaxpr.constvars, closed.consts, strict=True) if var in used}
    graph = subgraph(jaxpr, [*captured, *jaxpr.invars[-2:]], outputs)
    found = kinds(hazards(graph.jaxpr, [GAPS, NOTHING]))
    return Fingerprints(whole, calls_python(jaxpr), digest(graph.digest, list(captured.values())), found)
