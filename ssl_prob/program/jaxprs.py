"""Questions about a traced computation, and cuts through it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, Var, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

CALLS = {"jit", "pjit", "closed_call", "custom_jvp_call"}


@dataclass(frozen=True)
class Graph:
    """A jaxpr that compares by its text, so an equal one traced later reuses compiled code."""

    text: str
    jaxpr: Jaxpr = field(compare=False, repr=False)

    def __call__(self, *inputs: Any) -> list[Any]:
        return jax.core.eval_jaxpr(self.jaxpr, (), *inputs)


def variables(atoms: Iterable[Any]) -> list[Var]:
    return [atom for atom in atoms if isinstance(atom, Var)]


def needed(jaxpr: Jaxpr, outputs: Sequence[Any], given: Iterable[Var] = ()) -> list[Any]:
    """The equations that compute `outputs` once `given` are known."""
    known = set(given)
    wanted = set(variables(outputs)) - known
    equations = []
    for equation in reversed(jaxpr.eqns):
        if wanted.intersection(equation.outvars):
            equations.append(equation)
            wanted |= set(variables(equation.invars)) - known
    return equations[::-1]


def downstream(jaxpr: Jaxpr, sources: Iterable[Var]) -> set[Var]:
    """`sources`, and every variable computed from them."""
    reached = set(sources)
    for equation in jaxpr.eqns:
        if reached.intersection(variables(equation.invars)):
            reached.update(equation.outvars)
    return reached


def subgraph(jaxpr: Jaxpr, inputs: Sequence[Var], outputs: Sequence[Any]) -> Graph:
    """The part of `jaxpr` that leads from `inputs` to `outputs`."""
    equations = needed(jaxpr, outputs, inputs)
    debug_info = jaxpr.debug_info._replace(arg_names=None, result_paths=None)
    part = Jaxpr([], list(inputs), list(outputs), equations, debug_info=debug_info)
    return Graph(str(part), part)


def interpret(
    jaxpr: Any, inputs: Sequence[Any], special: Callable[[tuple], bool], rule: Callable[[Any, list[Any]], list[Any]]
) -> list[Any]:
    """Evaluate `jaxpr`, handing `rule` each equation that has a value of a `special` shape."""
    known = dict(zip(jaxpr.invars, inputs, strict=True))

    def value_of(atom: Any) -> Any:
        return known[atom] if variables([atom]) else jnp.asarray(atom.val, atom.aval.dtype)

    for eqn in jaxpr.eqns:
        if eqn.primitive.name in CALLS:
            values = interpret(next(iter(jaxprs_in_params(eqn.params))), list(map(value_of, eqn.invars)), special, rule)
        elif any(special(atom.aval.shape) for atom in [*eqn.invars, *eqn.outvars]):
            values = rule(eqn, list(map(value_of, eqn.invars)))
        else:
            given = list(dict.fromkeys(variables(eqn.invars)))
            values = subgraph(jaxpr, given, eqn.outvars)(*map(value_of, given))
        known.update(zip(eqn.outvars, values, strict=True))
    return list(map(value_of, jaxpr.outvars))


def dependencies(function: Callable[..., dict], **arguments: Any) -> dict[Any, set[str]]:
    """For each entry of the returned dict, the names of the arguments it is computed from.

    Read from the jaxpr, because a zero derivative would miss a dependence such as `x > 0`.
    """
    closed: ClosedJaxpr
    closed, shapes = jax.make_jaxpr(lambda given: function(**given), return_shape=True)(arguments)
    inputs, outputs = _owners(arguments), _owners(shapes)
    found = {}
    for key in shapes:
        _, used = dce_jaxpr(closed.jaxpr, [owner == key for owner in outputs])
        found[key] = {name for name, is_used in zip(inputs, used[-len(inputs) :], strict=True) if is_used}
    return found


def _owners(tree: dict) -> list[Any]:
    return [path[0].key for path, _ in jax.tree.leaves_with_path(tree)]
