"""Mistakes that a program runs with in silence, and that show only at real parameters and rows."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import constraints

from ssl_prob.program.prior import Prior, centre, spread
from ssl_prob.program.program import Program
from ssl_prob.program.site_density import typical_value
from ssl_prob.program.trace import LABEL, Params, core, enumerated, run
from ssl_prob.runtime.blocks import Matrix, as_dense, thinned
from ssl_prob.runtime.compiling import jit_with
from ssl_prob.runtime.internals.distributions import given_arguments
from ssl_prob.runtime.internals.experimental import with_index_check

ROWS = 32
SLACK = 1e-4  # an optimum may lie on the edge, and a program may floor its probabilities
COLLAPSED, VANISHED = 1e-7, 1e-10  # of a prior's first spread, and of its centre


def misuses(program: Program, params: Params, x: Matrix) -> Iterator[str]:
    """Arguments that a distribution does not allow, and indices past the end of an array, on some of the rows."""
    rows = np.resize(as_dense(thinned(x, ROWS)), (ROWS, x.shape[1]))
    invalid, overrun = jax.device_get(_misuses(program, params, np.nan_to_num(rows)))
    for (site, argument, allowed), found in invalid.items():
        if found:
            remedy = "If those are log odds, pass them as logits=." if argument == "probs" else "Constrain it."
            yield f"Site '{site}' is given `{argument}` that {allowed}. {remedy}"
    if overrun:
        yield (
            "The program indexes past the end of an array, where JAX takes the last entry in silence. Check that its "
            f"arrays have room for {program.n_classes} classes (a keyword n_classes gets that number), and that "
            f"x has the columns that it reads: there are {program.n_columns}. If that entry is never used, clip the "
            "index."
        )


@jit_with(small=2**24, static=1)
def _misuses(program: Program, params: Params, rows: Array) -> tuple[dict[tuple[str, str, str], Array], Array]:
    def arguments(row: Array, state: dict[str, Array]) -> dict[tuple[str, str, str], Array]:
        last = {name: enumerated(np.full(program.inner[name], size - 1)) for name, size in program.hidden.items()}
        response = {LABEL: typical_value} if program.regression else {}
        sites, found = run(program.call, params, row[None], state, last | response), {}
        distributions = {name: core(site["fn"]) for name, site in sites.items() if site["type"] == "sample"}
        for name, distribution in distributions.items():
            for argument, constraint, value in given_arguments(distribution):
                if broken := _broken(constraint, value):
                    found[name, argument, broken[0]] = broken[1].any()
        return found

    in_states = jax.vmap(with_index_check(arguments), (None, 0), axis_size=program.n_states)
    overrun, invalid = jax.vmap(in_states, (0, None))(rows, program.states)
    return jax.tree.map(jnp.any, invalid), overrun.any()


def _broken(constraint: constraints.Constraint, value: ArrayLike) -> tuple[str, Array] | None:
    """What would be wrong, and where it is."""
    while isinstance(constraint, constraints.independent):
        constraint = constraint.base_constraint
    if constraint is constraints.simplex:
        value = jnp.asarray(value)
        return "are negative or do not sum to 1", (jnp.abs(value.sum(-1) - 1) > 100 * SLACK) | (value.min(-1) < -SLACK)
    if constraint is constraints.unit_interval:
        return "lie outside 0 to 1", jnp.abs(jnp.asarray(value) - 0.5) > 0.5 + SLACK
    if constraint is constraints.positive:
        return "is negative", jnp.asarray(value) < 0
    return None


def collapsed(prior: Prior, params: Params) -> list[str]:
    """The sites whose prior has shrunk to a point. Its density then has no bound, so the objective has no maximum."""
    if not prior.hierarchical:
        return []
    now, first = jax.device_get([spread(prior, params), spread(prior, centre(prior))])
    return [name for name in params if np.any(now[name] < COLLAPSED * np.nan_to_num(first[name], posinf=0.0))]


def vanished(prior: Prior, params: Params) -> dict[str, np.ndarray]:
    """For each positive site that has any, a mask of the entries that are as good as zero beside its prior."""
    positive = prior.sites_in(constraints.positive)
    first = jax.device_get(centre(prior)) if positive else {}
    return {name: tiny for name in positive if (tiny := params[name] < VANISHED * first[name]).any()}
