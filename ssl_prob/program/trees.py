"""Parameters that are trees of arrays, as a network's are. Inside the package each leaf is a site of its own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.tree_util import PyTreeDef
from numpyro import handlers
from numpyro.distributions.constraints import Constraint

from ssl_prob.errors import ProgramError
from ssl_prob.runtime.arrays import Tree


class Undeclared(ProgramError):
    """The program has a tree, or asks for a random key, and was run before those were looked for."""


class Declared(NamedTuple):
    """One `numpyro.param`."""

    structure: PyTreeDef
    shapes: dict[str, tuple[int, ...]]  # of its leaves, under their own site names
    constraint: Constraint


@dataclass(frozen=True, eq=False)
class Trees:
    """What a seeded run of a program and its guide showed: above all, the parameters that it initialises."""

    declared: dict[str, Declared] = field(default_factory=dict)
    seeded: tuple[str, ...] = ()  # their leaves, and the sites that give a prior to a module's weights
    digest: str = ""  # of how the initial values are made; empty until they have been looked for
    of_guide: tuple[str, ...] = ()  # the leaves that the guide declares and the program does not
    classifies: bool = False  # the guide has a site y
    key: Array | None = None  # what `numpyro.prng_key` returns; no density may depend on it

    def around(self, function: Callable[..., object]) -> Callable[..., object]:
        """`function`, with its leaves declared first and its trees built from them."""

        def leafwise(*args: object, **kwargs: object) -> object:
            values = {
                name: structure.unflatten(
                    # A start of NaN says that the prior suggests none.
                    [numpyro.param(leaf, jnp.full(shape, jnp.nan), constraint=within) for leaf, shape in shapes.items()]
                )
                for name, (structure, shapes, within) in self.declared.items()
            }
            with _Supplying(self, values):
                return function(*args, **kwargs)

        return leafwise

    def nested(self, flat: Mapping[str, Tree]) -> dict[str, Tree]:
        """As the user sees them: one entry for each site of the program."""
        trees = {name: tree for name, tree in self.declared.items() if tree.shapes}
        leaves = {leaf for tree in trees.values() for leaf in tree.shapes}
        built = {name: tree.structure.unflatten([flat[leaf] for leaf in tree.shapes]) for name, tree in trees.items()}
        return built | {name: value for name, value in flat.items() if name not in leaves}

    def flat(self, params: Mapping[str, Tree]) -> dict[str, Tree]:
        """The inverse of `nested`."""
        entries = (leaves_of(name, v) if name in self.declared else {name: v} for name, v in params.items())
        return {name: value for entry in entries for name, value in entry.items()}


NO_TREES = Trees()


def is_tree(value: object) -> bool:
    """A list of plain numbers is an array."""
    parts = jax.tree.leaves(value, is_leaf=lambda node: not isinstance(node, list | tuple))
    numbers = all(isinstance(part, int | float) for part in parts) and not hasattr(value, "_fields")
    return not numbers and not jax.tree_util.all_leaves([value])


def leaves_of(name: str, tree: Tree) -> dict[str, Tree]:
    """By site name: that of the tree, and the path to the leaf after a dot."""
    return {
        ".".join([name, *(jax.tree_util.keystr((step,), simple=True) for step in path)]): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def shapes_in(params: Mapping[str, Tree]) -> dict[str, tuple[int, ...]]:
    """Of the sites that `params` may stand for. Only the program knows whether a list of arrays is a tree."""
    shapes: dict[str, tuple[int, ...]] = {}
    for name, value in params.items():
        leaves = {leaf: np.shape(v) for leaf, v in leaves_of(name, value).items()} if is_tree(value) else {}
        stacks = isinstance(value, list | tuple) and not any(map(is_tree, value)) and len(set(leaves.values())) == 1
        shapes |= leaves | ({name: np.shape(value)} if stacks or not is_tree(value) else {})
    return shapes


def refuse_state(site: Mapping[str, Any]) -> None:
    if site["type"] == "mutable":
        raise ProgramError(
            f"Site '{site['name']}' is state that changes from one call to the next, as that of batch normalisation "
            "or dropout does, so a row has no one density. Build the network without those layers: LayerNorm, and a "
            "prior on the weights, do their work."
        )


class _Supplying(handlers.Messenger):
    def __init__(self, trees: Trees, values: dict[str, Tree]) -> None:
        super().__init__()
        self.trees, self.values = trees, values

    def process_message(self, site: dict[str, Any]) -> None:
        refuse_state(site)
        if site["type"] == "param" and site["name"] in self.values:
            site.update(value=self.values[site["name"]], stop=True)
        elif site["type"] == "param" and not self.trees.digest:
            if not site["args"] or site["args"][0] is None or is_tree(site["args"][0]):
                raise Undeclared(f"Site '{site['name']}' has no array as its initial value.")
        elif site["type"] == "prng_key" and site["value"] is None:
            if not self.trees.digest:
                raise Undeclared("The program asks for a random key.")
            site["value"] = jax.random.key(0) if self.trees.key is None else self.trees.key
