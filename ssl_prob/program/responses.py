"""What a regression says of y given x: its moments, its quantiles, and nodes for an expectation over it.

A censored y is predicted as it is before it is cut off.
"""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_prob.errors import ProgramError
from ssl_prob.program.densities.continuous import Continuous
from ssl_prob.program.densities.grid import COARSE, FINE, MEDIUM, Grid, Size, grid_of, inverse, quantiles
from ssl_prob.program.densities.paths import General
from ssl_prob.program.draw import draw_response, require_uncensored_response
from ssl_prob.program.families import FAMILIES, Values
from ssl_prob.program.pool import Pool
from ssl_prob.program.program import Integrand, Program
from ssl_prob.program.site_density import IMPOSSIBLE, limits_of
from ssl_prob.program.trace import LABEL, Message, Params, core, in_numpyro, run
from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.blocks import CHUNK_NUMBERS, Matrix, thinned
from ssl_prob.runtime.sparse import dense

MISSED_MASS = 0.003  # beyond which a grid has not found the distribution, as when that has an atom
DRAWS = 2**13  # of y, for the quantiles of such a row
FARTHEST = 1e30  # of a quantile
HEAVY_TAIL = 0.05  # of a moment; if nodes 100 standard deviations out give more, it does not exist


def has_polynomial_score(program: Program) -> bool:
    """Then a few nodes that match y's moments give E[score²] exactly."""
    family = program.response and FAMILIES.get(program.response.distribution)
    return bool(family and family.has_response_nodes and program.states_y_given_x)


def response_nodes_for(program: Program) -> int:
    """How many `response_nodes` a row has, at most."""
    if has_polynomial_score(program):
        return 3
    return program.n_states * (COARSE.discrete if program.counts_y else COARSE.continuous)


def mean_responses(pool: Pool, params: Params) -> np.ndarray:
    return pool.unlowered.map(_means, params)


def moments(path: General, params: Params, x: Values) -> Array:
    """(rows, 2): the mean and the variance of y. Where one does not exist it is not finite."""
    return _by_row(path, COARSE, functools.partial(_moments, path, params), dense(x))


def response_quantiles(pool: Pool, params: Params, shares: np.ndarray) -> np.ndarray:
    """(rows, shares)."""
    pool = pool.unlowered
    found = pool.map(_quantiles, params, shares)
    missed = np.flatnonzero(np.isnan(found).any(1))
    for start in range(0, len(missed), 256):
        rows = missed[start : start + 256]
        found[rows] = np.quantile(_drawn(pool.take(rows), params, DRAWS, 0), shares, 1, method="inverted_cdf").T
    return found


def responses(path: General, params: Params, x: Matrix, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Values of y and their weights, each (rows, nodes). A row whose distribution no grid holds gets draws."""
    require_uncensored_response(path.program)
    pool = Pool(path, x).unlowered
    y, weight = pool.map(response_nodes, params).swapaxes(0, 1)
    missed = np.flatnonzero(np.isnan(weight).any(1))
    if len(missed):
        y[missed] = _drawn(pool.take(missed), params, y.shape[1], seed)
        weight[missed] = 1 / y.shape[1]
    return y, weight


def needs_draws(path: General, params: Params, x: Matrix) -> bool:
    """Whether `responses` draws y for rows like these."""
    if has_polynomial_score(path.program):
        return False
    return bool(np.isnan(Pool(path, thinned(x, 64)).unlowered.map(response_nodes, params)).any())


def response_nodes(path: General, params: Params, x: Values) -> Array:
    """(rows, 2, nodes): values of y and their weights, which are NaN if they miss part of its distribution."""
    program = path.program
    if has_polynomial_score(program):
        assert program.response is not None
        distribution = run(program.call, params, dense(x), {})[LABEL]["fn"]
        return jnp.stack(FAMILIES[program.response.distribution].response_nodes(distribution), axis=1)

    def of_row(row: Array) -> Array:
        grid = _grids(path, params, row, COARSE)
        y = grid.y.ravel()
        weight = jax.nn.softmax(grid.log_mass.ravel())
        return jnp.stack(
            [jnp.where(weight > 1e-25, y, y[weight.argmax()]), weight * _one_if_whole(path, params, row, grid)]
        )

    return _by_row(path, COARSE, of_row, dense(x))


def responses_given_x(path: General, params: Params, x: Array, seed: Array) -> Array:
    """One draw of y for each row."""
    program = path.program

    def of_row(given: tuple[Array, Array]) -> Array:
        row, key = given
        if program.states_y_given_x or not program.generative:
            return draw_response(program, params, row, key)
        return quantiles(_grids(path, params, row, COARSE), program.counts_y, jax.random.uniform(key, (1,)))[0]

    return _by_row(path, COARSE, of_row, (x, jax.random.split(jax.random.key(seed), len(x))))


def _by_row(path: General, size: Size, function: Callable[[Tree], Array], rows: Tree) -> Array:
    """In batches small enough that each row may have a grid."""
    most = max(4 * CHUNK_NUMBERS // (size.discrete * path.row_cost), 1)
    batch = math.gcd(len(jax.tree.leaves(rows)[0]), 1 << most.bit_length() - 1)
    return jax.lax.map(function, rows, batch_size=batch)


def _in_each_state(path: General, params: Params, row: Array, function: Callable[[Integrand], Tree]) -> Tree:
    program = path.program.uncensored

    def in_state(state: dict[str, Array]) -> Tree:
        return function(Integrand(program, params, row, state, {}, path.gaps, True))

    return jax.vmap(in_state, axis_size=program.n_states)(program.states)


def _grids(path: General, params: Params, row: Array, size: Size) -> Grid:
    """With an axis for the states first."""
    return _in_each_state(path, params, row, lambda integrand: grid_of(integrand, size))


def _log_marginals(path: General, params: Params, row: Array) -> Array:
    """(states,): log p(x, state)."""
    return jnp.maximum(path.program.without_label.log_joint(params, row, {}, path.gaps), IMPOSSIBLE)


def _one_if_whole(path: General, params: Params, row: Array, grid: Grid) -> Array:
    """NaN if the grid misses some mass. Where y cannot be drawn instead, the fit has checked its integral."""
    program = path.program
    if program.generative and not program.states_y_given_x:
        return jnp.ones(())
    log_mass = jax.nn.logsumexp(grid.log_mass) - jax.nn.logsumexp(_log_marginals(path, params, row))
    return jnp.where(jnp.abs(log_mass) < MISSED_MASS, 1.0, jnp.nan)


def _quantiles(path: General, params: Params, shares: Array, x: Values) -> Array:
    program = path.program.uncensored
    size = MEDIUM if program.inner else FINE

    def of_row(row: Array) -> Array:
        if program.states_y_given_x and not program.counts_y:
            with contextlib.suppress(NotImplementedError):
                return _stated_quantiles(program.on_row(params, row, {}, {})[LABEL], shares)
        grid = _grids(path, params, row, size)
        return quantiles(grid, path.program.counts_y, shares) * _one_if_whole(path, params, row, grid)

    return _by_row(path, size, of_row, dense(x))


def _stated_quantiles(site: Message, shares: Array) -> Array:
    """From the site's own `cdf`. NaN where that jumps, or has no value."""

    def cdf(y: Array) -> Array:
        with in_numpyro():
            return core(site["fn"]).cdf(y[None]).reshape(())

    found = inverse(cdf, shares, *jnp.clip(jnp.stack(limits_of(site["fn"])), -FARTHEST, FARTHEST))
    return jnp.where(jnp.abs(jax.vmap(cdf)(found) - shares) < 1e-6, found, jnp.nan)


def _means(path: General, params: Params, x: Values) -> Array:
    return moments(path, params, x)[:, 0]


def _moments(path: General, params: Params, row: Array) -> Array:
    """By NumPyro's own formulas where there are any, and else on a grid."""
    program = path.program
    if not (program.x_reads_label or program.hidden):
        with contextlib.suppress(NotImplementedError):
            by_state = _in_each_state(path, params, row, _stated_moments)
            if program.n_states == 1:
                return by_state[0]
            return _mixed(jax.nn.softmax(_log_marginals(path, params, row)), by_state)
    grid = _grids(path, params, row, COARSE)
    weight = jax.nn.softmax(grid.log_mass, axis=None)
    mean = jnp.vdot(weight, grid.y)
    sizes = weight * jnp.abs(grid.y - mean) ** np.array([1, 2])[:, None, None]
    outer = np.abs(np.linspace(-1, 1, weight.shape[1])) > 0.85
    heavy = (sizes.sum(1) @ outer > HEAVY_TAIL * sizes.sum((1, 2))) & (not program.counts_y)
    found = jnp.where(heavy, np.array([np.nan, np.inf]), jnp.stack([mean, sizes[1].sum()]))
    return jnp.where(grid.log_mass.max() > IMPOSSIBLE / 2, found, jnp.nan) * _one_if_whole(path, params, row, grid)


def _stated_moments(integrand: Integrand) -> Array:
    """Those of the site y, over the continuous latents given x."""

    def of_sites(sites: dict[str, Message]) -> Array:
        distribution = sites[LABEL]["fn"]
        return jnp.stack([jnp.reshape(moment, ()) for moment in (distribution.mean, distribution.variance)]).astype(
            float
        )

    program = integrand.program
    if not program.inner:
        return of_sites(integrand.sites({}))
    given_x = integrand._replace(program=program.without_label)
    return _mixed(*cast(Continuous, program.integral).around_label(given_x, of_sites))


def _mixed(weight: Array, parts: Array) -> Array:
    """The moments of a mixture, from those of its parts (parts, 2)."""
    means, variances = jnp.where(weight[:, None] > 0, parts, 0.0).T
    mean = weight @ means
    return jnp.stack([mean, weight @ (variances + jnp.square(means - mean))])


def _drawn(pool: Pool, params: Params, n_draws: int, seed: int) -> np.ndarray:
    """(rows, draws)."""
    try:
        return pool.map(_draws, params, np.random.default_rng(seed).integers(2**31, size=n_draws))
    except NotImplementedError:
        raise ProgramError(
            "The density of site 'y' does not add up to 1 over its values, and it has no `sample` method to stand in. "
            "Give it one. If it is censored, write it with dist.RightCensoredDistribution or the like."
        ) from None


def _draws(path: General, params: Params, seeds: Array, x: Values) -> Array:
    return jax.lax.map(functools.partial(responses_given_x, path, params, dense(x)), seeds).T
