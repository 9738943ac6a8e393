"""Decide which of a row's discrete latents are enumerated jointly, and which the forward algorithm sums out.

For that, their variables are ordered into layers, by a breadth-first search, so that no term reads more than two
neighbouring ones. Each layer is then the hidden state of a first-order chain: two coupled chains have two variables a
layer, and so has a chain of the second order.
"""

import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from ssl_prob.errors import ProgramError
from ssl_prob.program.densities.chains import Forward, Hidden
from ssl_prob.program.program import Program
from ssl_prob.program.signature import INDICATOR
from ssl_prob.program.trace import LABEL, Params, enumerated
from ssl_prob.runtime.internals.elements import MOST, elements_read

MAX_STATES = 10_000  # that are enumerated jointly
MAX_NUMBERS = 2**25  # in the tables of one row
# Joint enumeration allows the exponential path and its EM, so a few latents keep it, and any that gain little.
FEW_SITES, FEW_STATES, LEAST_GAIN = 3, 256, 8
GIVEN = LABEL, INDICATOR  # always enumerated, since y says which value a row has
Layer = list[int]  # variables
Chain = list[Layer]

MAX_SEED = 4  # variables in a first layer


def chains_of(order: Sequence[int], sizes: Sequence[int], scopes: Iterable[frozenset[int]]) -> list[Chain]:
    """Independent chains that cover the variables in `order`, which lists the likeliest to start one first.

    `scopes` are the variables that each term reads, and `sizes` says how many values each variable has.
    """
    neighbours: dict[int, set[int]] = {variable: set() for variable in order}
    for scope in scopes:
        for variable in scope:
            neighbours[variable] |= scope
    rank = {variable: i for i, variable in enumerate(order)}
    seen = set[int]()
    chains = []
    for variable in order:
        if variable in seen:
            continue
        first = _search([variable], neighbours)
        members = sorted((member for layer in first for member in layer), key=rank.__getitem__)
        seen.update(members)
        seeded = [_search(members[:k], neighbours) for k in range(2, min(MAX_SEED, len(members)) + 1)]
        from_the_end = _search(first[-1], neighbours)[::-1]
        # Of equally narrow ones the shortest has full layers, so that fewer terms straddle two.
        chains.append(min([first, *seeded, from_the_end], key=lambda chain: (width(chain, sizes), len(chain))))
    return sorted(chains, key=len)


def width(chain: Chain, sizes: Sequence[int]) -> int:
    """The joint values of its largest layer."""
    return max(math.prod(sizes[variable] for variable in layer) for layer in chain)


def _search(first: Layer, neighbours: dict[int, set[int]]) -> Chain:
    chain, seen = [first], set(first)
    while following := set().union(*(neighbours[variable] for variable in chain[-1])) - seen:
        chain.append(sorted(following))
        seen |= following
    return chain


class Graph(NamedTuple):
    """Each element of a discrete latent other than those `GIVEN` is a variable."""

    variables: dict[str, np.ndarray]  # their numbers, in the shape of the site
    sizes: list[int]
    scopes: dict[str, np.ndarray]  # for each term of each site, the set of variables that it reads


class Plan(NamedTuple):
    numbers: int  # about how many one row takes
    kept: list[str]  # the latents that stay enumerated jointly
    chains: list[Chain]


def require_summable(program: Program) -> None:
    """Continuous latents are integrated out once for each joint value of the discrete ones."""
    continuous = [name for name in program.inner if name not in program.hidden]
    if program.hidden and continuous:
        raise ProgramError(
            f"Site '{continuous[0]}' is a continuous latent and '{next(iter(program.hidden))}' has several discrete "
            "values a row. Only one of the two kinds can be removed: make the first a Categorical over a few values."
        )
    if (continuous or (len(program.latents) <= 2 and not program.hidden)) and program.n_states > MAX_STATES:
        raise ProgramError(
            f"The sites {_some(list(program.latents))} have over {MAX_STATES:,} joint values to sum over. Use fewer."
        )


def eliminated(program: Program) -> Program:
    """`program` has each latent with one value a row among its `latents`, and the other discrete ones `hidden`."""
    single = [name for name in program.latents if name not in GIVEN]
    enumerable = not program.hidden and program.n_states <= MAX_STATES
    few = len(single) <= FEW_SITES or program.n_states // program.n_classes <= FEW_STATES
    if enumerable and (few or program.inner):
        return program
    graph = _graph(program, single)
    plan = min(_plans(program, graph, single), key=lambda plan: plan.numbers, default=None)
    joint = program.n_states * sum(scopes.size for scopes in graph.scopes.values())
    if enumerable and (plan is None or plan.numbers > min(joint // LEAST_GAIN, MAX_NUMBERS)):
        return program
    if plan is None or plan.numbers > MAX_NUMBERS:
        raise ProgramError(_too_wide(graph))
    latents = {name: size for name, size in program.latents.items() if name in GIVEN or name in plan.kept}
    hidden = {name: size for name, size in (program.latents | program.hidden).items() if name not in latents}
    cost = -(-plan.numbers // (math.prod(latents.values()) * program.n_columns))
    inner = {name: graph.variables[name].shape for name in hidden}
    return dataclasses.replace(
        program, latents=latents, hidden=hidden, inner=inner, integral=_forward(graph, plan.chains, hidden, cost)
    )


def _graph(program: Program, single: list[str]) -> Graph:
    shapes, sizes = dict.fromkeys(single, (1,)) | program.inner, program.latents | program.hidden

    def terms(indices: list[Array], params: Params, row: Array, state: dict[str, Array]) -> dict[str, Array]:
        values = dict(zip(shapes, map(enumerated, indices), strict=True))
        return program.log_terms(program.on_row(params, row, state, values), False, True)

    indices = [np.zeros(shape, int) for shape in shapes.values()]
    state = {name: np.zeros((), int) for name in GIVEN if name in program.latents}
    scopes = elements_read(terms, indices, program.zeros(), np.zeros(program.n_columns), state)
    numbers = np.split(np.arange(sum(own.size for own in indices)), np.cumsum([own.size for own in indices])[:-1])
    variables = dict(zip(shapes, jax.tree.map(np.reshape, numbers, list(shapes.values())), strict=True))
    each = [sizes[name] for name, own in variables.items() for _ in range(own.size)]
    return Graph(variables, each, {name: scopes[name] for name in program.row_sites})


def _plans(program: Program, graph: Graph, single: list[str]) -> Iterator[Plan]:
    """A latent that all steps read, such as a mixture's component, is better enumerated. Try the most read in turn."""
    scopes = {scope for own in graph.scopes.values() for scope in own.flat}
    if max(map(len, scopes)) > MOST:
        return
    readers = Counter(variable for scope in scopes for variable in scope)
    single = sorted(single, key=lambda name: -readers[graph.variables[name].item()])
    for kept in (single[:k] for k in range(len(single) + bool(program.hidden))):
        if (states := math.prod(program.latents.get(name, 1) for name in [*GIVEN, *kept])) > MAX_STATES:
            return
        given = {graph.variables[name].item() for name in kept}
        steps = itertools.zip_longest(*(own.ravel().tolist() for own in graph.variables.values()))
        order = [variable for step in steps for variable in step if variable is not None and variable not in given]
        chains = chains_of(order, graph.sizes, (scope - given for scope in scopes))
        size = max(width(chain, graph.sizes) for chain in chains)
        _, alone, paired = _placed(graph, chains)
        numbers = sum(size * layer.size for layer in alone.values())
        numbers += size**2 * (sum(layer.size for layer in paired.values()) + bool(paired) * sum(map(len, chains)))
        yield Plan(states * numbers, kept, chains)


def _placed(graph: Graph, chains: list[Chain]) -> tuple[tuple[str, ...], dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The sites whose terms read no layer, one each, or two; and the last that each term reads."""
    layer_of = {variable: i for i, layer in enumerate(itertools.chain(*chains)) for variable in layer}
    constant = []
    alone = dict[str, np.ndarray]()
    paired = dict[str, np.ndarray]()
    for name, scopes in graph.scopes.items():
        read = [{layer_of[variable] for variable in scope if variable in layer_of} for scope in scopes.flat]
        if not any(read):
            constant.append(name)
        else:
            last = np.reshape([max(layers, default=0) for layers in read], scopes.shape)
            (paired if max(map(len, read)) > 1 else alone)[name] = last
    return tuple(constant), alone, paired


def _forward(graph: Graph, chains: list[Chain], hidden: dict[str, int], cost: int) -> Forward:
    layers = list(itertools.chain(*chains))
    layer_of, stride = np.zeros((2, len(graph.sizes)), int)
    sizes = np.zeros(len(layers), int)
    for i, layer in enumerate(layers):
        products = np.cumprod([1, *(graph.sizes[variable] for variable in layer)])
        layer_of[layer] = i
        stride[layer] = products[:-1]
        sizes[i] = products[-1]
    digits = {n: Hidden(size, layer_of[graph.variables[n]], stride[graph.variables[n]]) for n, size in hidden.items()}
    shapes = tuple((count, length) for length, count in Counter(map(len, chains)).items())
    return Forward(digits, sizes, shapes, *_placed(graph, chains), cost)


def _too_wide(graph: Graph) -> str:
    name, scope = max(
        ((name, scope) for name, own in graph.scopes.items() for scope in own.flat), key=lambda pair: len(pair[1])
    )
    read = [latent for latent, own in graph.variables.items() if not scope.isdisjoint(own.flat)]
    count = f"over {MOST}" if len(scope) > MOST else len(scope)
    return (
        f"The discrete latents have too many joint values to sum over: one term of site '{name}' reads {count} of "
        f"them, from {_some(read)}. Use fewer states or fewer coupled chains, and let a step read only the last state "
        "or two. A carry that sums states, or keeps an old one through jnp.where, reads all the earlier ones."
    )


def _some(names: list[str]) -> str:
    return str(names) if len(names) <= 5 else f"{names[:4]} and {len(names) - 4} more"
