"""Labels that are not missing at random: the site that says whether a row has one.

The site `labeled` is the last of a program's latents. Summing it out gives p(y | x), so predictions need nothing more;
the objective keeps only the states in which it has the value that y shows.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logsumexp

from ssl_prob.errors import ProgramError
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.program.densities.paths import General
from ssl_prob.program.families import Values
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import traced_prior
from ssl_prob.program.program import Program
from ssl_prob.program.signature import INDICATOR, takes_indicator
from ssl_prob.program.trace import LABEL, Message, Params, run
from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.blocks import as_dense
from ssl_prob.runtime.compiling import ONCE, jit_with
from ssl_prob.runtime.internals.jaxprs import dependencies
from ssl_prob.runtime.internals.label_sites import STATED
from ssl_prob.runtime.sparse import dense

NEVER = -600.0  # NumPyro puts the log of a probability of 0 at about -708
FEWEST = 5  # rows with a label and without, before a column that tells them apart is more than chance


class Uses(NamedTuple):
    """Names of sites."""

    of_argument: list[str]  # their densities depend on the argument `labeled`
    from_x: list[str]  # their obs_mask, or the indicator's obs, is data
    otherwise: list[str]  # it is that argument, or a function of y


def require_sound_indicator(program: Program) -> None:
    """The argument `labeled` is true in every run, so it can only stand where it is replaced."""
    if takes_indicator(program.call.model) and (sites := _uses(program).of_argument):
        raise ProgramError(
            f"Site '{sites[0]}' depends on the argument 'labeled', which can only be the obs_mask of 'y' or the obs "
            "of a site 'labeled'. Use the value that such a site returns or, to weigh rows, unlabeled_weight."
        )
    if INDICATOR in program.inner or (program.indicator and program.call.guide):
        raise ProgramError(
            "Site 'labeled' says whether a row has its label, so it must be a Bernoulli, and cannot be used with a "
            "guide or inside a chain. If it means something else, rename it."
        )


def require_agreement(pool: Pool, labeled: np.ndarray) -> None:
    """What the site `labeled` observes must be what y shows, as only y is used."""
    program = pool.path.program
    if not program.indicator:
        return
    uses = _uses(program)
    if INDICATOR in uses.from_x:
        require_same(pool.unlowered.map(_stated(INDICATOR)), labeled, "What site 'labeled' observes")
    if INDICATOR in uses.otherwise and not pool.take(np.arange(1)).unlowered.map(_stated(INDICATOR)).all():
        raise ProgramError("Site 'labeled' must observe 1 on a row that has a label. Write obs=labeled.")


def require_same(stated: np.ndarray, labeled: np.ndarray, what: str) -> None:
    if (wrong := stated != labeled).any():
        row = wrong.argmax()
        raise ValueError(
            f"{what} is {stated[row]} in row {row}, where y has {'a' if labeled[row] else 'no'} label. It must be true "
            "just where y has one: put None or NaN in y for each unlabeled row."
        )


def indicator_as_data(pool: Pool, labeled: np.ndarray) -> str | None:
    """A site under another name that observes just whether each row has its label."""
    if min(labeled.sum(), (~labeled).sum()) < FEWEST:
        return None
    for name, site in pool.path.program.observed.items():
        if site.discrete and site.size == 1 and site.columns is not None and not pool.path.program.call.built_in:
            column = as_dense(pool.x[:, site.columns]).ravel()
            if np.array_equal(column, labeled) or np.array_equal(column, ~labeled):
                return name
    return None


def typical_log_chances(program: Program) -> np.ndarray:
    """(classes,): log p(labeled | y) at its highest over a few made-up rows, with α in the bulk of the prior."""
    return _typical(program, INDICATOR, []).reshape(program.n_classes, -1, 2)[..., 1].max(1)


def suspected_indicator(program: Program) -> str | None:
    """Without y to compare it with: a site that observes one flag, which some class never has and another may."""
    for name, site in program.observed.items():
        if site.discrete and site.bounds == (0, 1) and site.size == 1 and site.columns is not None:
            never = _typical(program, name, site.columns).reshape(program.n_classes, -1).max(1) < NEVER
            if never.any() and not never.all():
                return name
    return None


def first_impossible_label(pool: Pool, labels: Likelihoods, params: Params) -> int | None:
    """The first row whose label could not have been given, by the program's own account."""
    if not len(rows := np.flatnonzero(labels.known)):
        return None
    by_class = pool.log_joint(params).reshape(len(pool), pool.path.program.n_classes, -1, 2)
    given = labels[rows].log(by_class.shape[1])[..., None, None]
    without, with_label = logsumexp(by_class[rows] + given, axis=(1, 2)).T
    return int(rows[found.argmax()]) if (found := with_label - without < NEVER).any() else None


@functools.cache
def _stated(name: str) -> Callable[[General, Values], Array]:
    def of_row(program: Program, row: Array) -> Array:
        sites = _sites(program, program.zeros(), row[None], jnp.ones(1, bool))
        return jnp.asarray(sites[name][STATED], float).reshape(())

    return lambda path, x: jax.vmap(functools.partial(of_row, path.program))(dense(x))


def _typical(program: Program, name: str, ones: np.ndarray | list[int]) -> np.ndarray:
    """(states,): the site's highest log density, on made-up rows that hold 1 in the columns `ones`."""
    rows = np.random.default_rng(0).uniform(0.5, 2.5, (3, program.n_columns))
    rows[:, ones] = 1
    return np.nan_to_num(_log_densities(program, name, rows), nan=0.0).max(0)


@jit_with(small=ONCE, static=2)
def _log_densities(program: Program, name: str, rows: Array) -> Array:
    prior = traced_prior(program, rows)
    params = prior.constrain(jnp.full(prior.size, 0.1))

    def of_row(row: Array, state: dict[str, Array]) -> Array:
        return program.log_density(program.on_row(params, row, state, {}))[name]

    return jax.vmap(jax.vmap(of_row, (None, 0)), (0, None))(rows, program.states)


def _uses(program: Program) -> Uses:
    def parts(params: Params, x: Array, labeled: Array) -> dict[tuple[str, str], Tree]:
        found: dict[tuple[str, str], Tree] = {}
        for name, site in _sites(program, params, x, labeled).items():
            if site["type"] == "sample":  # a mask on y that is true wherever there is a label changes nothing
                found[name, "density"] = jax.tree.leaves((site["scale"], name == LABEL or (site["fn"], site["value"])))
            if site.get(STATED) is not None:
                found[name, STATED] = site[STATED]
        return found

    x = jax.ShapeDtypeStruct((1, program.n_columns), float)
    reads = dependencies(parts, params=program.zeros(), x=x, labeled=np.ones(1, bool))[0]
    stated = {name: "x" in found for (name, part), found in reads.items() if part == STATED}
    return Uses(
        [name for (name, part), found in reads.items() if part == "density" and "labeled" in found],
        [name for name, from_x in stated.items() if from_x],
        [name for name, from_x in stated.items() if not from_x],
    )


def _sites(program: Program, params: Params, x: Array, labeled: Array) -> dict[str, Message]:
    """In the last class, which is above 0 however the classes are counted."""
    last = {} if program.regression else {LABEL: jnp.asarray(program.n_classes - 1)}
    response = {LABEL: jnp.ones(1)} if program.regression else {}
    return run(program.call, params, x, program.first_state() | last, response, labeled)
