"""Trace a function, and make its constants arguments, so that functions that differ only in those share their code.

The function is traced with its true constants first. Whatever they decide in Python is thus part of the steps.
"""

import functools
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn, Var
from jax.interpreters.partial_eval import dce_jaxpr
from jax.tree_util import PyTreeDef

from ssl_prob.runtime.arrays import AnyArray, Tree
from ssl_prob.runtime.internals.jaxprs import (
    CALLS,
    AnyJaxpr,
    Atom,
    applied,
    digest,
    downstream,
    evaluate,
    inner,
    is_from,
    needed,
    opened,
    swapped,
    type_of,
    unnamed,
    variables,
)

CONTROL_FLOW = {"scan", "while", "cond"}

Constants = dict[str, Array]  # each captured array under its number, and a vector of the scalars of each dtype


class Place(NamedTuple):
    """Where a value lies among the constants."""

    name: str
    position: int | None  # of a scalar


@dataclass(frozen=True, eq=False)
class Steps:
    """What a function computes, whatever its constants. In each body, those come before the other inputs."""

    jaxpr: Jaxpr
    places: dict[Var, Place]

    @functools.cached_property
    def digest(self) -> str:
        """A callback is known only by its identity, so steps that have one equal no others."""
        if any("callback" in eqn.primitive.name or eqn.effects for eqn in self._equations):
            return uuid.uuid4().hex
        return digest(self.jaxpr, list(self.places.values()))

    @property
    def size(self) -> int:
        return len(self._equations)

    @functools.cached_property
    def _equations(self) -> list[JaxprEqn]:
        return _all_equations(self.jaxpr)

    def __call__(self, constants: Constants, *leaves: Array) -> list[Array]:
        return self._evaluate(self.jaxpr, constants, *leaves)

    def _evaluate(self, body: AnyJaxpr, constants: Constants, *inputs: Array) -> list[Array]:
        def step(eqn: JaxprEqn, values: list[Array]) -> list[Array]:
            if not _is_entered(eqn):
                return applied(eqn, values, body)
            bodies = {id(called): functools.partial(self._evaluate, called, constants) for called in inner(eqn)}
            return _called_again(eqn, bodies, values)

        own = [_taken(constants, self.places[var]) for var in body.invars if var in self.places]
        return evaluate(body, [*own, *inputs], step)


class Traced(NamedTuple):
    """function(*arguments) = results.unflatten(steps(constants, *leaves of the arguments))."""

    steps: Steps
    constants: Constants
    results: PyTreeDef


def traced(function: Callable[..., Tree], arguments: tuple) -> Traced:
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    jaxpr = _rebuilt(closed.jaxpr, [*closed.jaxpr.constvars, *closed.jaxpr.invars], closed.jaxpr.outvars)
    jaxpr, _ = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)
    lifting = _Lifting()
    steps = Steps(lifting.lifted(jaxpr, closed.consts), lifting.places)
    return Traced(steps, lifting.constants(), jax.tree.structure(shapes))


class _Lifting:
    """Gathers the constants that it takes out of jaxprs."""

    def __init__(self) -> None:
        self.places: dict[Var, Place] = {}
        self.arrays: dict[str, AnyArray] = {}
        self.scalars: dict[str, list] = defaultdict(list)

    def constants(self) -> Constants:
        vectors = {dtype: np.array(values, dtype) for dtype, values in self.scalars.items()}
        return jax.device_put(self.arrays | vectors)

    def lifted(self, jaxpr: Jaxpr, consts: Sequence[AnyArray]) -> Jaxpr:
        """`jaxpr`, whose first inputs have the values `consts`, with a new first input for each constant."""
        inputs = [*jaxpr.constvars, *jaxpr.invars]
        captured = dict(zip(inputs, consts, strict=False))
        own: dict[Var, Var] = {}  # what a constant was called, if anything -> its new input

        def renamed(atom: Atom) -> Atom:
            if not isinstance(atom, Var):
                var = self._input_for(atom.val, atom)
                own[var] = var
                return var
            if atom in captured and atom not in own:
                own[atom] = self._input_for(captured[atom], atom)
            return own.get(atom, atom)

        equations = []
        exponents = _constant_exponents(jaxpr)
        for eqn in jaxpr.eqns:
            if exponents.intersection(eqn.outvars):
                equations.append(eqn)
                continue
            operands = [atom if _stays(eqn, i) else renamed(atom) for i, atom in enumerate(eqn.invars)]
            bodies = {id(body): self.lifted(*opened(body)) for body in inner(eqn) if _is_entered(eqn)}
            params = {name: swapped(value, bodies) for name, value in eqn.params.items()}
            equations.append(eqn.replace(invars=operands, params=params))
        outputs = list(map(renamed, jaxpr.outvars))
        return _rebuilt(jaxpr, [*own.values(), *inputs[len(consts) :]], outputs, equations)

    def _input_for(self, value: AnyArray, atom: Atom) -> Var:
        var = Var(atom.aval)
        kind = type_of(atom)
        is_key = jnp.issubdtype(kind.dtype, jax.dtypes.prng_key)
        if kind.shape or is_key:
            place = Place(f"array {len(self.arrays)}", None)
            # A copy, as its owner may change it.
            self.arrays[place.name] = value if is_key else np.array(value, kind.dtype)
        else:
            place = Place(kind.dtype.name, len(self.scalars[kind.dtype.name]))
            self.scalars[place.name].append(np.asarray(value))
        self.places[var] = place
        return var


def _stays(eqn: JaxprEqn, i: int) -> bool:
    """Whether operand `i` is a literal index, count or exponent, of which XLA makes good use."""
    operand = eqn.invars[i]
    if isinstance(operand, Var):
        return False
    if jnp.issubdtype(type_of(operand).dtype, jnp.floating):
        return eqn.primitive.name == "pow" and i == 1
    # A Python integer that is a quantity, such as a scale of 10, meets arrays only after a step of its own or a call.
    is_first_step = eqn.primitive.name in CALLS or not variables(eqn.invars)
    return not (type_of(operand).weak_type and is_first_step)


def _constant_exponents(jaxpr: Jaxpr) -> set[Var]:
    """What leads from literals to an exponent, as 2 - 1 does in a derivative. XLA then needs no true power."""
    exponents = variables(eqn.invars[1] for eqn in jaxpr.eqns if eqn.primitive.name == "pow")
    varying = downstream(jaxpr, [*jaxpr.constvars, *jaxpr.invars]) if exponents else set()
    steps = needed(jaxpr, [var for var in exponents if var not in varying])
    return {var for eqn in steps if not inner(eqn) for var in eqn.outvars}


def _is_entered(eqn: JaxprEqn) -> bool:
    """JAX's own functions hold none of a program's constants, and a checkpoint must stay a barrier."""
    if eqn.primitive.name in CALLS:
        return not (is_from(inner(eqn)[0], jax) or eqn.params.get("prevent_cse"))
    return eqn.primitive.name in CONTROL_FLOW


def _taken(constants: Constants, place: Place) -> Array:
    array = constants[place.name]
    return array if place.position is None else jax.lax.index_in_dim(array, place.position, keepdims=False)


def _called_again(eqn: JaxprEqn, bodies: Mapping[int, Callable[..., list]], values: list[Array]) -> list[Array]:
    """A call, condition or loop, with other bodies. Those are given by the id of the jaxpr that they replace."""
    name = eqn.primitive.name
    params = eqn.params
    if name == "cond":
        return jax.lax.switch(values[0], [bodies[id(branch)] for branch in params["branches"]], *values[1:])
    if name == "while":
        first = params["cond_nconsts"]
        second = first + params["body_nconsts"]
        test = functools.partial(bodies[id(params["cond_jaxpr"])], *values[:first])
        body = functools.partial(bodies[id(params["body_jaxpr"])], *values[first:second])
        n_batch_axes = type_of(opened(params["cond_jaxpr"])[0].outvars[0]).ndim
        return _repeated(lambda carry: test(*carry)[0], body, values[second:], n_batch_axes)
    (called,) = bodies.values()
    return _scanned(eqn, called, values) if name == "scan" else called(*values)


def _repeated(test: Callable[[list], Array], body: Callable[..., list], start: list, n_batch_axes: int) -> list[Array]:
    """Under `vmap` each element has its own test, and keeps its value once that fails."""
    if not n_batch_axes:
        return jax.lax.while_loop(test, lambda carry: body(*carry), start)

    def step(carry: list[Array]) -> list[Array]:
        going = test(carry)
        masks = [jax.lax.broadcast_in_dim(going, old.shape, range(n_batch_axes)) for old in carry]
        return list(map(jax.lax.select, masks, body(*carry), carry))

    return jax.lax.while_loop(lambda carry: test(carry).any(), step, start)


def _scanned(eqn: JaxprEqn, body: Callable[..., list[Array]], values: list[Array]) -> list[Array]:
    """Versions of JAX count a scan's carry in different ways, but in all, only what is stacked has another axis."""
    jaxpr = eqn.params["jaxpr"]

    def n_stacked(outside: Sequence[Atom], inside: Sequence[Atom]) -> int:
        pairs = zip(outside[::-1], inside[::-1], strict=False)
        return sum(type_of(whole).ndim != type_of(one).ndim for whole, one in pairs)

    n_carry = len(eqn.outvars) - n_stacked(eqn.outvars, jaxpr.outvars)
    first_stacked = len(values) - n_stacked(eqn.invars, jaxpr.invars)
    first_carry = first_stacked - n_carry

    def step(carry: list[Array], xs: list[Array]) -> tuple[list[Array], list[Array]]:
        results = body(*values[:first_carry], *carry, *xs)
        return results[:n_carry], results[n_carry:]

    options = {name: eqn.params[name] for name in ("length", "reverse", "unroll")}
    carry, ys = jax.lax.scan(step, values[first_carry:first_stacked], values[first_stacked:], **options)
    return [*carry, *ys]


def _rebuilt(
    jaxpr: Jaxpr, inputs: Sequence[Var], outputs: Sequence[Atom], equations: Sequence[JaxprEqn] | None = None
) -> Jaxpr:
    return Jaxpr([], inputs, outputs, jaxpr.eqns if equations is None else equations, jaxpr.effects, unnamed(jaxpr))


def _all_equations(jaxpr: AnyJaxpr) -> list[JaxprEqn]:
    nested = [eqn for outer in jaxpr.eqns for body in inner(outer) for eqn in _all_equations(body)]
    return [*jaxpr.eqns, *nested]
