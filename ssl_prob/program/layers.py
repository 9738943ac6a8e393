"""Order discrete variables into layers such that no term reads more than two neighbouring ones.

Each layer is then the hidden state of a first-order chain: two coupled chains have two variables a layer, and so has a
chain of the second order. The layers are those of a breadth-first search through the terms.
"""

import math
from collections.abc import Iterable, Sequence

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
