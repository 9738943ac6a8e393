"""The conditional mode of the effects, by Newton's method on their sparse curvature."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import csr_array

from ssl_prob.inference.effects.arrow import Arrow, Cholesky, cholesky, components
from ssl_prob.inference.effects.joint import Data, Sites, log_prior, row_terms
from ssl_prob.program.prior import Prior
from ssl_prob.program.rows import Rows
from ssl_prob.program.site_density import IMPOSSIBLE
from ssl_prob.runtime.blocks import total
from ssl_prob.runtime.compiling import jit

T = TypeVar("T")
R = TypeVar("R")
MAX_STEPS, HALVINGS = 200, 30
TOL = 1e-14  # of Newton's decrement, gᵀH⁻¹g
CLOSE = 1e-6  # below this decrement, rounding may hide a step's gain
DAMPINGS = (0.02, 0.2, 2.0)  # the last makes any block diagonally dominant


class Problem(NamedTuple):
    """Effects that never meet are moved together, so that a few derivatives give the whole curvature."""

    prior: Prior
    arrow: Arrow
    prior_moves: np.ndarray  # (colours, coordinates of u)
    pairs: np.ndarray  # (4, ties): the colour and the coordinate that give a tie, and its row and column in the arrow
    data: Data | None = None  # None for the prior alone
    row_moves: np.ndarray | None = None  # (colours, coordinates of u)
    read: np.ndarray | None = None  # (chunks, rows, colours): the effect of each colour that a row reads, or none


def prior_problem(sites: Sites, prior: Prior, tied: csr_array, arrow: Arrow) -> Problem:
    i, j = tied.nonzero()
    colour = components(tied)[1]
    nowhere = arrow.row[-1]
    rows = np.where(arrow.row[j] == nowhere, nowhere, arrow.row[i])
    pairs = np.stack([colour[j], prior.positions(sites)[i], rows, arrow.column[j]])
    return Problem(prior, arrow, _moves(sites, prior, colour), pairs)


def with_rows(sites: Sites, problem: Problem, data: Data, reads: csr_array, colour: np.ndarray) -> Problem:
    rows, effects = reads.nonzero()
    shape = data.rows.weight.shape
    read = np.full((shape[0] * shape[1], colour.max() + 1), len(colour))
    read[rows, colour[effects]] = effects
    return problem._replace(data=data, row_moves=_moves(sites, problem.prior, colour), read=read.reshape(*shape, -1))


def _moves(sites: Sites, prior: Prior, colour: np.ndarray) -> np.ndarray:
    moves = np.zeros((colour.max() + 1, prior.size))
    moves[colour, prior.positions(sites)] = 1
    return moves


class Expansion(NamedTuple):
    """Of the log joint density in the effects, to the second order."""

    value: Array
    gradient: Array  # (effects,)
    curvature: Array  # minus the Hessian, as `Arrow` lays it out


def expansion(sites: Sites, problem: Problem, u: Array) -> Expansion:
    prior, arrow, prior_moves, (colour, coordinate, row, column), data, moves, read = problem
    (value, gradient), times = jax.linearize(jax.value_and_grad(lambda u: log_prior(sites, prior, u)), u)
    ties = jax.vmap(times)(prior_moves)[1][colour, coordinate]
    found = Expansion(value, gradient[prior.positions(sites)], jnp.zeros(arrow.shape).at[row, column].add(-ties))
    if data is None or moves is None:
        return found

    def of_chunk(both: tuple[Rows, Array]) -> Expansion:
        chunk, effects = both

        def terms(t: Array) -> tuple[Array, Array]:
            values = row_terms(prior, data, u + t @ moves, chunk)
            return values, values

        def slopes(t: Array) -> tuple[Array, tuple[Array, Array]]:
            first, values = jax.jacfwd(terms, has_aux=True)(t)
            return first, (first, values)

        second, (first, values) = jax.jacfwd(slopes, has_aux=True)(jnp.zeros(len(moves)))
        place = jnp.asarray(arrow.row)[effects][:, :, None], jnp.asarray(arrow.column)[effects][:, None]
        gradient = jnp.zeros(len(arrow.row)).at[effects].add(first)[:-1]
        return Expansion(values.sum(), gradient, jnp.zeros(arrow.shape).at[place].add(-second))

    return jax.tree.map(jnp.add, found, total(checkpointed(of_chunk, data), (data.rows, read)))


def checkpointed(function: Callable[[T], R], data: Data) -> Callable[[T], R]:
    """A gradient then holds the work of one chunk at a time."""
    return jax.checkpoint(function, prevent_cse=False) if len(data.rows.weight) > 1 else function


class Mode(NamedTuple):
    u: np.ndarray  # all coordinates
    value: float
    factor: Cholesky  # of the curvature there


def mode(sites: Sites, problem: Problem, u: np.ndarray, tol: float = TOL) -> Mode | None:
    """From u, moving only the effects. None if no smooth peak is found."""
    index = problem.prior.positions(sites)
    here = expanded(sites, problem, u)
    before = np.inf
    for _ in range(MAX_STEPS):
        if not IMPOSSIBLE * 1e-12 < (value := float(here.value)) < np.inf:
            return None
        for damping in (0.0, *DAMPINGS):
            factor, step, gain = _newton_step(problem.arrow, here, damping)
            if np.isfinite(decrement := float(gain)):
                break
        else:
            return None
        if decrement < tol or before / 2 < decrement < CLOSE:
            return None if damping else Mode(u, value, factor)
        for length in 0.5 ** np.arange(HALVINGS):
            moved = u.copy()
            moved[index] += length * np.asarray(step)
            here = expanded(sites, problem, moved)
            if decrement < CLOSE or float(here.value) >= value + 1e-2 * length * decrement:
                break
        else:
            return None
        u, before = moved, decrement
    return None


expanded = jit(expansion, static=1)


@jit
def _newton_step(arrow: Arrow, here: Expansion, damping: Array) -> tuple[Cholesky, Array, Array]:
    factor = cholesky(arrow, here.curvature, damping)
    step = factor.solve(here.gradient)
    return factor, step, here.gradient @ step
