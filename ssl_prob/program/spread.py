"""Which parameters set only how widely the rows scatter."""

import functools

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from ssl_prob.program.program import Program
from ssl_prob.program.trace import Params, run
from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.internals.jaxprs import dependencies


@functools.lru_cache(maxsize=8)
def spread_sites(program: Program) -> set[str]:
    """The sites that reach the rows only beside a `loc`: as a scale, a covariance or degrees of freedom."""
    names = list(program.parameters)

    def arguments(**given: Array) -> dict[str, Tree]:
        params: Params = {name: given[f"site{i}"] for i, name in enumerate(names)}
        sites = run(program.call, params, jnp.zeros((1, program.n_columns)), program.first_state())
        distributions = [sites[name]["fn"] for name in program.row_sites]
        return {"any": jax.tree.leaves(distributions), "location": [_location(each) for each in distributions]}

    reads = dependencies(arguments, **{f"site{i}": zeros for i, zeros in enumerate(program.zeros().values())})[0]
    return {name for i, name in enumerate(names) if f"site{i}" in reads["any"] - reads["location"]}


def _location(distribution: dist.Distribution) -> Tree:
    """Its `loc`, or all its arguments if it has none."""
    inner = distribution
    while not hasattr(inner, "loc") and hasattr(inner, "base_dist"):
        if isinstance(inner, dist.TransformedDistribution):
            break
        inner = inner.base_dist
    return inner.loc if hasattr(inner, "loc") else jax.tree.leaves(distribution)
