"""Run a program and its guide with a seed, as NumPyro's SVI first does, to find their trees and initial values."""

import contextlib
import functools
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.distributions import constraints

from ssl_prob.errors import ProgramError
from ssl_prob.program.explain import ROWS, explained
from ssl_prob.program.program import Program
from ssl_prob.program.trace import LABEL, Call, Message, Params, core_support, feasible_value
from ssl_prob.program.trees import Declared, Trees, is_tree, leaves_of, refuse_state
from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.compiling import ONCE, jit_with
from ssl_prob.runtime.internals.distributions import ordered_leaves
from ssl_prob.runtime.internals.fingerprints import fingerprints
from ssl_prob.runtime.internals.jaxprs import dependencies

MAX_SITES = 10_000


def declared(call: Call, n_columns: int) -> Call:
    """`call` with its trees, and with a guided program's terms for labeled rows hidden."""
    seeding, found = _Seeding(), dict[str, Any]()

    def starts(x: Array, key: Array) -> tuple[list[Tree], Params]:
        values = seeding.run(call, x, key)
        found.update(seeded=tuple(values), declared=seeding.declarations())
        return [], values

    try:
        rows = jax.ShapeDtypeStruct((ROWS, n_columns), float)
        traced = fingerprints(lambda x, seed: starts(x, jax.random.key(seed)), rows, jax.ShapeDtypeStruct((), int))
    except ProgramError:
        raise
    except Exception as error:
        refusal = explained(error, call, seeding.seen, n_columns)
        raise ProgramError(str(refusal).replace("program", "guide", seeding.in_guide)) from error
    trees = Trees(**found, digest=traced.whole, of_guide=tuple(seeding.of_guide), classifies=seeding.classifies)
    call = replace(call, trees=trees, label_terms=seeding.label_terms)
    if seeding.keys:
        shapes = {name: jnp.shape(value) for name, value in seeding.values.items() if not is_tree(value)}
        _require_deterministic(replace(call, label_terms=()), trees, shapes, n_columns, True)
        if call.guide is not None:
            _require_deterministic(replace(call, model=call.guide), trees, shapes, n_columns, not trees.classifies)
    return call


@jit_with(small=ONCE, static=1)
def initial_values(program: Program, rows: Array, seed: Array) -> Params:
    """Of the sites `program.trees.seeded`."""
    values = _Seeding().run(program.call, rows, jax.random.key(seed))
    return {name: jnp.asarray(value, float) for name, value in values.items()}


def _require_deterministic(call: Call, trees: Trees, shapes: dict[str, tuple], n_columns: int, labeled: bool) -> None:
    """A key may build a module, but not reach a density."""

    def fill(site: Message) -> Array | None:
        return jnp.ones(shapes[site["name"]]) if site["type"] == "param" and site["name"] in shapes else feasible(site)

    def densities(key: Array, x: Array) -> dict[str, Tree]:
        keyed = replace(call, trees=replace(trees, key=key))
        sites = keyed(x, jnp.zeros(len(x), int) if labeled else None, fill)
        return {name: ordered_leaves(site["fn"]) for name, site in sites.items() if site["type"] == "sample"}

    reads = dependencies(densities, key=jax.random.key(0), x=np.zeros((1, n_columns)))[0]
    if random := [name for name, read in reads.items() if "key" in read]:
        raise ProgramError(
            f"Site '{random[0]}' depends on numpyro.prng_key(), as it does through dropout, so a row has no one "
            "density. Turn the dropout off and give the weights a prior, or sample the noise as a site in the plate."
        )


def feasible(site: Message) -> Array | None:
    """Some value for a site that is sampled."""
    if site["type"] == "param" or site["is_observed"]:
        return None
    return feasible_value(site["fn"], site["kwargs"]["sample_shape"])


class _Seeding(handlers.Messenger):
    """Hands out keys, and keeps each parameter as it is first declared."""

    def __init__(self) -> None:
        super().__init__()
        self.key: Any = None
        self.keys, self.in_guide, self.classifies = 0, False, False
        self.of_guide: list[str] = []
        self.seen: list[str] = []
        self.label_terms: tuple[str, ...] = ()
        self.values: dict[str, Tree] = {}  # of every parameter so far, which a guide may look up
        self.within: dict[str, constraints.Constraint] = {}  # of those to be declared
        self.starts: Params = {}  # by leaf, before `random_flax_module` takes out those that get a prior
        self.priors: dict[str, str] = {}  # a site that gives a leaf its prior -> that leaf

    def run(self, call: Call, x: Array, key: Array) -> Params:
        self.key, labels = key, jnp.zeros(len(x), int)
        sites = self._sites(call, x, labels)
        if call.guide is not None:
            with contextlib.suppress(TypeError, ValueError, AttributeError, IndexError):  # it may need its labels
                if (fewer := self._sites(call, x, None)).keys() < sites.keys() and LABEL in fewer:
                    self.label_terms = tuple(name for name in sites if name not in fewer and sites[name]["is_observed"])
            self.values |= {name: site["value"] for name, site in sites.items() if not site["is_observed"]}
            self.in_guide = True
            with contextlib.suppress(TypeError, ValueError, AttributeError, IndexError):
                self.classifies = LABEL in self._sites(replace(call, model=call.guide), x, None)
            if not self.classifies:
                self._sites(replace(call, model=call.guide), x, labels)
        kept = {leaf: self.starts[leaf] for name in self.within for leaf in leaves_of(name, self.values[name])}
        return kept | {name: self.starts[leaf] for name, leaf in self.priors.items()}

    def declarations(self) -> dict[str, Declared]:
        found = {}
        for name, within in self.within.items():
            shapes = {leaf: jnp.shape(value) for leaf, value in leaves_of(name, self.values[name]).items()}
            if any(ROWS in shape for shape in shapes.values()):
                raise ProgramError(
                    f"Site '{name}' has a parameter for each row, which says nothing about a new row. Compute it from "
                    "the row, with a network or a linear map."
                )
            if any(isinstance(bound, jax.Array) for bound in jax.tree.leaves(within)) or (
                is_tree(self.values[name]) and within is not constraints.real
            ):
                raise ProgramError(
                    f"Site '{name}' has a constraint on a tree, or one whose bounds are not plain numbers. Leave it "
                    "unconstrained and transform it where it is used, as with jax.nn.softplus."
                )
            found[name] = Declared(jax.tree.structure(self.values[name]), shapes, within)
        return found

    def _sites(self, call: Call, x: Array, y: Array | None) -> dict[str, Message]:
        @functools.wraps(call.model)
        def seeded(*args: object, **kwargs: object) -> object:
            with self:
                return call.model(*args, **kwargs)

        sites = replace(call, model=seeded, trees=None, label_terms=())(x, y, feasible)
        return {name: site for name, site in sites.items() if site["type"] == "sample"}

    def process_message(self, site: Message) -> None:
        refuse_state(site)
        if site["type"] == "prng_key" and site["value"] is None:
            site["value"], self.keys = jax.random.fold_in(self.key, self.keys), self.keys + 1
        elif site["type"] == "param" and site["name"] in self.values:
            site.update(value=self.values[site["name"]], stop=True)

    def postprocess_message(self, site: Message) -> None:
        if site["type"] not in ("sample", "param"):
            return
        name, value = site["name"], site["value"]
        self.seen.append(name)
        if len(self.seen) > MAX_SITES:
            raise ProgramError(f"Site '{name}' is one of over {MAX_SITES:,}. Sample all rows at once, under a plate.")
        if site["type"] == "sample" and not site["is_observed"] and core_support(site["fn"]) is constraints.real:
            # A module `net` has the tree `net$params`, and a prior on its leaf `a.b` at the site `net/a.b`.
            for leaf in self.starts:
                module, found, path = leaf.partition("$params.")
                if found and name == module + name[len(module) :][:1] + path:
                    self.priors[name] = leaf
        elif site["type"] == "param" and value is not None and name not in self.values:
            self.values[name] = value if is_tree(value) else jnp.asarray(value, float)
            if is_tree(value) or not site["args"] or site["args"][0] is None or self.in_guide:
                self.within[name] = site["kwargs"].get("constraint", constraints.real)
                leaves = leaves_of(name, self.values[name])
                self.starts |= leaves
                if self.in_guide:
                    self.of_guide += leaves
