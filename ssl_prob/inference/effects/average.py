"""Predictions at the conditional modes of the groups that were seen, and averaged over the prior for the others."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import csr_array
from scipy.special import logsumexp, ndtri
from scipy.stats import qmc

from ssl_prob.errors import ProgramError
from ssl_prob.inference.effects import sparsity
from ssl_prob.inference.effects.arrow import Cholesky, arrow_of
from ssl_prob.inference.effects.groups import Effects, Grouping, unlabeled_reads
from ssl_prob.inference.effects.joint import Sites, log_joints, prior_change, rows_of
from ssl_prob.inference.effects.mode import mode, prior_problem
from ssl_prob.program.densities.paths import General
from ssl_prob.program.families import Values
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import Prior, unconstrain
from ssl_prob.program.responses import moments
from ssl_prob.program.rows import Rows
from ssl_prob.program.trace import LABEL, Params
from ssl_prob.runtime.blocks import chunked
from ssl_prob.runtime.compiling import jit, jit_with

GRIDS = {1: np.linspace(-8, 8, 255), 2: np.linspace(-7, 7, 63)}  # by the number of effects that a row lacks
SOBOL_POINTS = 2**13  # for more
PRIOR_POINTS = 32  # for `prior_change`, if the prior is not normal
BATCH, BLOCK = 32, 2**14  # nodes and rows that are evaluated at once
FEWEST_ON_GRID, FEWEST_OF_SOBOL = 1.5, 10.0  # nodes that carry a row's average
TRIED_CODES = 64


def predictions(
    effects: Effects,
    prior: Prior,
    pool: Pool,
    params: Params,
    new: np.ndarray | None = None,
    y: np.ndarray | None = None,
) -> np.ndarray:
    """(rows, states): log p(x, state), up to a term for each row. For a regression, (rows, 2): y's mean and variance.

    Args:
        new: (rows, groupings), true where the row's code only stands in for that of a new group.
        y: (rows, values). A regression then gives log p(y | x) at each of these.
    """
    if not prior.program.regression:
        return _predictions(effects, prior, pool, params, new, pool.log_joint(params))
    at_modes = _at_nodes(prior, pool.unlowered.path, unconstrain(prior, params)[None], _rows(pool.unlowered, y))
    found = _predictions(effects, prior, pool, params, new, np.array(at_modes[0, : len(pool)]), y)
    return found[:, :2] if y is None else found[:, :-1] - found[:, -1:]


def _predictions(
    effects: Effects,
    prior: Prior,
    pool: Pool,
    params: Params,
    new: np.ndarray | None,
    found: np.ndarray,
    y: np.ndarray | None = None,
) -> np.ndarray:
    """`found` is what `_at_nodes` gives at the modes."""
    new = np.zeros((len(pool), 0), bool) if new is None else new
    if effects.seen.all() and not new.any():
        return found
    u, owner = np.array(unconstrain(prior, params)), sparsity.owners(effects.sites, prior)
    kinds, kind = np.unique(np.column_stack([new, np.zeros(len(pool), bool)]), axis=0, return_inverse=True)
    for i, lacks in enumerate(kinds):
        groupings = [effects.groupings[g] for g in np.flatnonzero(lacks)]
        free = ~effects.seen | np.isin(owner, [site for grouping in groupings for site in grouping.sites])
        alike = np.flatnonzero(kind.ravel() == i)
        for rows in np.split(alike, range(BLOCK, len(alike), BLOCK)) if free.any() else ():
            part, origins = _with_other_codes(pool.take(rows), groupings)
            given = found[rows][origins], None if y is None else y[rows][origins]
            values, tolerance = _averaged(effects.sites, prior, part.unlowered, params, u, free, *given)
            found[rows] = values[: len(rows)]
            if not np.allclose(values, values[origins], tolerance, tolerance, equal_nan=True):
                raise ValueError(_not_exchangeable(effects, pool, groupings, rows[0]))
    return found


def _with_other_codes(pool: Pool, groupings: list[Grouping]) -> tuple[Pool, np.ndarray]:
    """The rows, then copies in which other codes stand in for the new ones, and the row that each came from."""
    if not groupings:
        return pool, np.arange(len(pool))
    origins = np.r_[: len(pool), np.arange(TRIED_CODES) % len(pool)]
    x, rng = pool.x[origins], np.random.default_rng(0)
    for grouping in groupings:
        x[len(pool) :, grouping.column] = np.resize(rng.permutation(grouping.picking), TRIED_CODES)
    return replace(pool, x=x), origins


def _not_exchangeable(effects: Effects, pool: Pool, groupings: list[Grouping], row: int) -> str:
    columns = [pool.names[g.column] if pool.names else g.column for g in groupings]
    return (
        f"Row {row} of X is of a new group, in the columns {columns}. The program reads more about a group than its "
        f"effects {list(effects.sites)}, such as a covariate or a parameter by its code, and that is unknown for this "
        "one. Give each group a code within the program's arrays, pass covariates as columns, or leave the row out."
    )


def _averaged(
    sites: Sites,
    prior: Prior,
    pool: Pool,
    params: Params,
    u: np.ndarray,
    free: np.ndarray,
    at_modes: np.ndarray,
    y: np.ndarray | None,
) -> tuple[np.ndarray, float]:
    """Over the prior of the `free` effects, given the rest. Also about how close two such averages come."""
    read = csr_array(unlabeled_reads(sites, prior, pool, params).multiply(free))
    read.eliminate_zeros()
    if not read.nnz:
        return at_modes, 0.0
    tied = sparsity.ties(sites, prior, u)
    arrow = arrow_of(tied, free, np.zeros_like(free))
    if (peak := mode(sites, prior_problem(sites, prior, tied, arrow), u)) is None:
        raise ProgramError(f"The prior of the sites {list(sites)} has no smooth peak, so a new group has no average.")
    which = np.flatnonzero(free)
    members = csr_array((np.ones(len(which), bool), (which, arrow.block[which])), (len(free), len(arrow.empty)))
    blocks = read @ members  # each row needs its own axis of the nodes for every effect of these blocks
    axes, colour = np.zeros(arrow.empty.size, int), sparsity.colours(blocks @ members.T)
    axes[arrow.row[which]] = colour[which]
    points = 0 if sparsity.has_normal_prior(sites, prior, u) else PRIOR_POINTS
    rows = _rows(pool, y)

    def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for z, log_weight in _nodes(int(colour.max()) + 1):
            at, tilts = _placed(sites, points, prior, peak.factor, peak.u, z[:, axes].reshape(-1, *arrow.empty.shape))
            values = np.asarray(_at_nodes(prior, pool.path, at, rows))[:, : len(pool)]
            yield values, log_weight[:, None] + (blocks @ np.nan_to_num(tilts, nan=-1e300).T.clip(-1e30)).T

    on_grid = colour.max() + 1 in GRIDS
    found, carrying = _moments(batches(), at_modes) if prior.program.regression and y is None else _log_mean(batches())
    lacking = np.diff(read.indptr) > 0
    if (carrying[lacking] < (FEWEST_ON_GRID if on_grid else FEWEST_OF_SOBOL)).any():
        raise ValueError(
            f"For some rows of new groups, the average over the sites {list(sites)} rests on too few nodes to give "
            "a prediction. Leave those rows out, or fit again with some labeled rows of their groups."
        )
    return np.where(lacking[:, None], found, at_modes), 1e-5 if on_grid else 0.05


def _nodes(n_axes: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of nodes for a standard normal, with their log weights.

    An even grid converges as fast as Gauss-Hermite nodes do, and is finer where a row's density is a narrow peak.
    """
    if n_axes in GRIDS:
        z = np.array(list(itertools.product(GRIDS[n_axes], repeat=n_axes)))
        log_weight = -np.square(z).sum(1) / 2
    else:
        z = ndtri(qmc.Sobol(n_axes, seed=0).random(SOBOL_POINTS).clip(1e-12))
        log_weight = np.zeros(len(z))
    padding = -len(z) % BATCH
    z, log_weight = np.pad(z, ((0, padding), (0, 0))), np.pad(log_weight, (0, padding), constant_values=-1e30)
    return zip(z.reshape(-1, BATCH, n_axes), log_weight.reshape(-1, BATCH), strict=True)


def _rows(pool: Pool, y: np.ndarray | None) -> Rows:
    rows = rows_of(pool, np.zeros(len(pool), int), np.ones(len(pool)), BATCH * (1 if y is None else y.shape[1]))
    return rows._replace(values={} if y is None else {LABEL: chunked(y, rows.weight.shape[1], least=rows.weight.size)})


def _moments(batches: Iterator[tuple[np.ndarray, np.ndarray]], at_modes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of a regression's y. A node weighs as much as it makes x probable."""
    sums = np.zeros((3, len(at_modes)))
    for values, log_weight in batches:
        shift, _, log_x = np.moveaxis(values - at_modes, 2, 0)
        weight = np.exp((log_weight + log_x).clip(max=600))
        sums += (weight * np.where(weight > 0, [np.ones_like(shift), shift, values[..., 1] + shift**2], 0.0)).sum(1)
    shift, squares = sums[1:] / sums[0]
    return np.column_stack([at_modes[:, 0] + shift, squares - shift**2, 0 * shift]), np.full(len(shift), np.inf)


def _log_mean(batches: Iterator[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Of densities. Also the effective number of nodes for each row."""
    total = mass = squares = np.array(-np.inf)
    for values, log_weight in batches:
        terms = np.nan_to_num(values, nan=-1e30).clip(-1e30) + log_weight[..., None]
        total, mass = np.logaddexp(total, logsumexp(terms, 0)), np.logaddexp(mass, logsumexp(log_weight, 0))
        squares = np.logaddexp(squares, logsumexp(2 * logsumexp(terms, 2), 0))
    return total - mass[:, None], np.exp((2 * logsumexp(total, 1) - squares).clip(max=50))


@jit_with(static=2)
def _placed(sites: Sites, points: int, prior: Prior, factor: Cholesky, u: Array, z: Array) -> tuple[Array, Array]:
    """u at each node, and (nodes, blocks): the log of the prior's density over the standard normal's."""
    index, filled = prior.positions(sites), 1 - factor.arrow.empty

    def of_node(z: Array) -> tuple[Array, Array]:
        stretched = 2 * jnp.sinh(z / 2) if points else z  # such a prior may have heavy tails
        step = jnp.zeros_like(u).at[index].set(factor.coloured(stretched, jnp.zeros(0)))
        if not points:
            return u + step, jnp.zeros(len(z))
        change = factor.arrow.split(prior_change(sites, prior, u, step, points)[index])[0]
        return u + step, (change + filled * (z**2 / 2 + jnp.log(jnp.cosh(z / 2)))).sum(1)

    return jax.vmap(of_node)(z)


@jit
def _at_nodes(prior: Prior, path: General, nodes: Array, rows: Rows) -> Array:
    """(nodes, rows, states). For a regression: y's moments, or log p(x, y) at each of its values; and last log p(x)."""

    def of_regression(params: Params, x: Values, y: Array | None) -> Array:
        def log_joint(values: dict[str, Array]) -> Array:
            return jax.nn.logsumexp(path.log_joint(params, x, values), 1)

        log_x = log_joint({}) if path.program.generative else jnp.zeros(x.shape[0])
        found = moments(path, params, x) if y is None else jax.vmap(lambda y: log_joint({LABEL: y[:, None]}), 1, 1)(y)
        return jnp.column_stack([found, log_x])

    def of_node(u: Array, chunk: Rows) -> Array:
        if path.program.regression:
            return of_regression(prior.constrain(u), chunk.x, chunk.values.get(LABEL))
        return log_joints(prior, path, u, chunk)

    found = jax.lax.map(lambda chunk: jax.vmap(of_node, (0, None), 1)(nodes, chunk), rows)
    return found.reshape(-1, *found.shape[2:]).swapaxes(0, 1)
