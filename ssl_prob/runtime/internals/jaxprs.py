"""Questions about a traced computation, and cuts through it."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var
from jax.interpreters.partial_eval import dce_jaxpr

from ssl_prob.runtime.arrays import AnyArray, Tree

AnyJaxpr: TypeAlias = Jaxpr | ClosedJaxpr
Atom: TypeAlias = Var | Literal
K = TypeVar("K")
V = TypeVar("V")  # what stands for an array while a jaxpr is evaluated

CALLS = {"jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"}
_PRODUCTS = {"mul", "div", "dot_general", *CALLS}


@dataclass(frozen=True)
class Graph:
    """A jaxpr that compares by its digest, so an equal one traced later reuses compiled code."""

    digest: str
    jaxpr: Jaxpr = field(compare=False, repr=False)

    def __call__(self, *inputs: AnyArray) -> list[Array]:
        return jax.core.eval_jaxpr(self.jaxpr, (), *inputs)

    def outputs_reading(self, inputs: slice) -> list[bool]:
        """For each output, whether it is computed from any of these inputs."""
        reached = downstream(self.jaxpr, self.jaxpr.invars[inputs])
        return [isinstance(atom, Var) and atom in reached for atom in self.jaxpr.outvars]


def variables(atoms: Iterable[Atom]) -> list[Var]:
    return [atom for atom in atoms if isinstance(atom, Var)]


def type_of(atom: Atom) -> jax.ShapeDtypeStruct:
    """Its shape and dtype, which JAX's annotations do not promise an atom to have."""
    return cast(jax.ShapeDtypeStruct, atom.aval)


def needed(jaxpr: Jaxpr, outputs: Sequence[Atom], given: Iterable[Var] = ()) -> list[JaxprEqn]:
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


def unnamed(jaxpr: Jaxpr) -> Any:
    """Its debug information, for a jaxpr with other inputs and outputs."""
    return jaxpr.debug_info._replace(arg_names=None, result_paths=None)


def subgraph(jaxpr: Jaxpr, inputs: Sequence[Var], outputs: Sequence[Atom]) -> Graph:
    """The part of `jaxpr` that leads from `inputs` to `outputs`."""
    equations = needed(jaxpr, outputs, inputs)
    part = Jaxpr([], list(inputs), list(outputs), equations, debug_info=unnamed(jaxpr))
    return Graph(digest(part), part)


def pruned(function: Callable[[jax.Array], Tree], argument: jax.Array) -> Tree:
    """`function(argument)` without the steps that lead nowhere, which each derivative would otherwise trace again."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(argument)
    jaxpr = closed.jaxpr
    kept = jaxpr.replace(eqns=needed(jaxpr, jaxpr.outvars))
    return jax.tree.unflatten(jax.tree.structure(shapes), jax.core.eval_jaxpr(kept, closed.consts, argument))


def inner(eqn: JaxprEqn) -> list[AnyJaxpr]:
    """The jaxprs that an equation calls: a function, a loop's body or the branches of a condition."""
    values = (item for value in eqn.params.values() for item in (value if isinstance(value, tuple) else [value]))
    return [value for value in values if hasattr(value, "eqns")]


def opened(jaxpr: AnyJaxpr) -> tuple[Jaxpr, Sequence[AnyArray]]:
    """The jaxpr proper, and the arrays that it captured."""
    return cast(Jaxpr, getattr(jaxpr, "jaxpr", jaxpr)), getattr(jaxpr, "consts", ())


def digest(*parts: object) -> str:
    """Of jaxprs, arrays and plain values. A jaxpr's text will not do: it leaves out what an inner `jit` captured."""
    hashed = hashlib.sha256()
    for piece in _pieces(parts):
        hashed.update(piece if isinstance(piece, bytes) else f"{piece};".encode())
    return hashed.hexdigest()


def _pieces(value: Any) -> Iterator[object]:
    if isinstance(value, tuple | list):
        yield len(value)
        for item in value:
            yield from _pieces(item)
    elif hasattr(value, "eqns"):
        jaxpr, consts = opened(value)
        number = {var: i for i, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}
        yield from _pieces([consts, [str(var.aval) for var in number]])
        for eqn in jaxpr.eqns:
            yield eqn.primitive.name
            yield from _pieces(inner(eqn) if eqn.primitive.name in CALLS else sorted(eqn.params.items()))
            yield from _pieces([number[a] if isinstance(a, Var) else (a.val, str(a.aval)) for a in eqn.invars])
            number.update({var: len(number) + i for i, var in enumerate(eqn.outvars)})
        yield from _pieces([number[atom] if isinstance(atom, Var) else [atom.val] for atom in jaxpr.outvars])
    elif hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(jax.random.key_data(value) if "key" in str(value.dtype) else value)
        yield from (array.dtype, array.shape, array.tobytes())
    else:
        yield value if isinstance(value, int | str) else re.sub(" at 0x[0-9a-f]+", "", repr(value))


def calls_python(jaxpr: AnyJaxpr) -> bool:
    """Whether it has a callback or a derivative of the user's own, neither of which shows in a digest."""
    for eqn in jaxpr.eqns:
        name, called = eqn.primitive.name, inner(eqn)
        if name in ("custom_jvp_call", "custom_vjp_call") and not is_from(called[0], jax, numpyro):
            return True
        if name in ("pure_callback", "io_callback") or any(map(calls_python, called)):
            return True
    return False


def is_from(jaxpr: AnyJaxpr, *libraries: ModuleType) -> bool:
    """Whether it is the trace of a function of one of these libraries."""
    source = opened(jaxpr)[0].debug_info.func_filename or ""
    return any(source.startswith(library.__path__[0] + os.sep) for library in libraries)


def swapped(value: object, others: Mapping[int, AnyJaxpr]) -> object:
    """An equation's parameter, with `others` in place of the jaxprs whose ids they have."""
    return tuple(swapped(item, others) for item in value) if type(value) is tuple else others.get(id(value), value)


def evaluate(jaxpr: AnyJaxpr, inputs: Sequence[V], step: Callable[[JaxprEqn, list[V]], Sequence[V]]) -> list[V]:
    """Evaluate `jaxpr`, with `step` giving each equation's results from its inputs."""
    jaxpr, consts = opened(jaxpr)
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *inputs], strict=True))

    def value_of(atom: Atom) -> Any:
        return known[atom] if isinstance(atom, Var) else jnp.asarray(atom.val, type_of(atom).dtype)

    for eqn in jaxpr.eqns:
        known.update(zip(eqn.outvars, step(eqn, list(map(value_of, eqn.invars))), strict=True))
    return list(map(value_of, jaxpr.outvars))


def applied(eqn: JaxprEqn, inputs: Sequence[V], within: AnyJaxpr) -> list[V]:
    """The results of one equation of the jaxpr `within`."""
    given = {atom: value for atom, value in zip(eqn.invars, inputs, strict=True) if isinstance(atom, Var)}
    alone = Jaxpr([], list(given), list(eqn.outvars), [eqn], debug_info=unnamed(opened(within)[0]))
    return jax.core.eval_jaxpr(alone, (), *given.values())


def interpret(
    jaxpr: AnyJaxpr, inputs: Sequence[V], special: Callable[[tuple], bool], rule: Callable[[JaxprEqn, list[V]], list[V]]
) -> list[V]:
    """Evaluate `jaxpr`, handing `rule` each equation that has a value of a `special` shape."""

    def step(eqn: JaxprEqn, values: list[V]) -> list[V]:
        if eqn.primitive.name in CALLS:
            return interpret(inner(eqn)[0], values, special, rule)
        if any(special(type_of(atom).shape) for atom in [*eqn.invars, *eqn.outvars]):
            return rule(eqn, values)
        return applied(eqn, values, jaxpr)

    return evaluate(jaxpr, inputs, step)


def dependencies(function: Callable[..., dict[K, Tree]], **arguments: Tree) -> tuple[dict[K, set[str]], set[str]]:
    """The arguments that each entry of the returned dict is computed from, and those that meet themselves in a product.

    Read from the jaxpr, because a zero derivative would miss a dependence such as `x > 0`.
    """
    closed: ClosedJaxpr
    closed, shapes = jax.make_jaxpr(lambda given: function(**given), return_shape=True)(arguments)
    inputs, outputs = _owners(arguments), _owners(shapes)
    found = {}
    for key, part in _ancestries(closed.jaxpr, outputs, shapes).items():
        _, used = dce_jaxpr(part, [True] * len(part.outvars))
        found[key] = {name for name, is_used in zip(inputs, used[-len(inputs) :], strict=True) if is_used}
    products = set()
    for name in arguments:
        own = [var for var, of in zip(closed.jaxpr.invars, inputs, strict=True) if of == name]
        reached = downstream(closed.jaxpr, own)
        factors = (variables(eqn.invars) for eqn in closed.jaxpr.eqns if eqn.primitive.name in _PRODUCTS)
        products |= {name for pair in factors if len(reached.intersection(pair)) > 1}
    return found, products


def _ancestries(jaxpr: Jaxpr, owners: list[Any], keys: Iterable[Any]) -> dict[Any, Jaxpr]:
    """For each key, what computes the outputs that it owns. A pass over all steps for each would be quadratic."""
    maker = {var: i for i, eqn in enumerate(jaxpr.eqns) for var in eqn.outvars}
    owned: dict[Any, list] = {key: [] for key in keys}
    for owner, atom in zip(owners, jaxpr.outvars, strict=True):
        owned[owner].append(atom)
    parts, debug_info = {}, unnamed(jaxpr)
    for key, outputs in owned.items():
        steps, wanted = set[int](), variables(outputs)
        while wanted:
            if (i := maker.get(wanted.pop())) is not None and i not in steps:
                steps.add(i)
                wanted += variables(jaxpr.eqns[i].invars)
        parts[key] = jaxpr.replace(eqns=[jaxpr.eqns[i] for i in sorted(steps)], outvars=outputs, debug_info=debug_info)
    return parts


def _owners(tree: dict) -> list:
    return [path[0].key for path, _ in jax.tree.leaves_with_path(tree)]


def without_repeats(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """`function` with each repeated step taken once. Batching and differentiating it would multiply them."""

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
