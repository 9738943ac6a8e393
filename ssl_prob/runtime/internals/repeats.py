"""Remove repeated steps from a traced function before it is batched and differentiated, which would multiply them."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Var

from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.internals.jaxprs import needed, opened


def without_repeats(function: Callable[..., Tree]) -> Callable[..., Tree]:
    def call(*arguments: Tree) -> Tree:
        closed, results = jax.make_jaxpr(function, return_shape=True)(*arguments)
        jaxpr, consts = opened(closed)
        same = dict[Var, Var]()
        first = dict[Any, Any]()

        def renamed(atoms: list) -> list:
            return [same.get(atom, atom) if isinstance(atom, Var) else atom for atom in atoms]

        for eqn in needed(jaxpr, jaxpr.outvars):
            eqn = eqn.replace(invars=renamed(eqn.invars))
            inputs = tuple(
                a if isinstance(a, Var) else (a.aval, id(a) if a.aval.shape else str(a.val)) for a in eqn.invars
            )
            earlier = first.setdefault((eqn.primitive, *eqn.params.items(), inputs, bool(eqn.effects) and id(eqn)), eqn)
            same.update(zip(eqn.outvars, earlier.outvars, strict=True))
        shorter = jaxpr.replace(eqns=list(first.values()), outvars=renamed(jaxpr.outvars))
        leaves = jax.core.eval_jaxpr(shorter, consts, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(results), leaves)

    return call
