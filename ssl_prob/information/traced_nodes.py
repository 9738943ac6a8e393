"""Nodes for an expectation over p(x | α) that follow α, with shapes that do not depend on it.

A node that cannot move smoothly with α is held still, and its weight p(x | α) / q(x) carries the derivative. So the
gradient is right for discrete x too.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.lax import stop_gradient

from ssl_prob.information.expectation import sum_over_y
from ssl_prob.information.nodes import MAX_CONDITIONS, MAX_VALUES, distinct_conditions, sinh_nodes
from ssl_prob.information.scores import traced_scores, whole_log_joint
from ssl_prob.program.densities.paths import General
from ssl_prob.program.draw import (
    draw,
    draw_in_state,
    drawn_distributions,
    feeds_back,
)
from ssl_prob.program.families import FAMILIES, Values
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import Prior, constrain
from ssl_prob.program.program import Observed
from ssl_prob.program.responses import needs_draws, response_nodes, response_nodes_for
from ssl_prob.program.site_density import IMPOSSIBLE
from ssl_prob.program.trace import LABEL, Params, SiteValues
from ssl_prob.runtime.blocks import Matrix, as_dense
from ssl_prob.runtime.frequency import representative

DRAWS = 2**14
PILOT = 128
MAX_NODES = 2**17
CONTINUOUS = {1: (96, 10.0), 2: (40, 3.0), 3: (20, 2.2)}  # by the unbounded axes: points, and reach in pilot's ranges
COUNTS = {1: 256, 2: 64, 3: 32}
MISSED_MASS = 0.01


class TracedNodes(NamedTuple):
    x: Array  # (nodes, columns)
    values: SiteValues  # (nodes, m), in place of what the program would observe
    weight: Array  # (nodes,), adding up to 1


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Expectation:
    """A program, and how its expectations over x are taken."""

    prior: Prior
    path: General
    rows: np.ndarray  # (rows, columns): the nodes, or what they condition on
    share: np.ndarray  # (rows,)
    method: str = field(metadata={"static": True})  # as `Information.method`
    seed: int = field(default=0, metadata={"static": True})
    points: tuple[int, ...] = field(default=(), metadata={"static": True})  # of a grid, for each observed value


def expectation_for(prior: Prior, pool: Pool, observed: bool, draws: int | None, seed: int) -> Expectation:
    path, program, counts = pool.path, pool.path.program, pool.counts

    def over(x: Matrix, weight: np.ndarray, method: str) -> Expectation:
        return Expectation(prior, path, as_dense(x), weight / weight.sum(), method, seed)

    centre = jax.device_get(constrain(prior, np.zeros(prior.size)))
    if program.regression and not program.generative and (draws or needs_draws(path, centre, pool.x)):
        rows = np.tile(np.arange(len(pool)), -(-(draws or DRAWS) // len(pool)))
        return over(pool.x[rows], counts[rows], "Monte Carlo")
    if observed or not program.generative:
        return over(pool.x, counts, "observed" if observed else sum_over_y(program))
    x, rng = representative(pool.x, pool.frequency, MAX_CONDITIONS), np.random.default_rng(seed)
    rows = rng.permutation(x.shape[0])
    if path.name != "exponential":  # this refuses what cannot be drawn
        draw(path, centre, x[rows[:PILOT]], rng)
    if draws is None and (grid := _planned_grid(prior, path, x, seed)):
        return grid
    n = -(-(draws or DRAWS // (4 if program.inner else 1)) // program.n_states)  # an inner latent costs an integral
    return over(x[np.resize(rows, n)], np.ones(n), "Monte Carlo")


def nodes_at(expectation: Expectation, u: Array) -> TracedNodes:
    path, params = expectation.path, expectation.prior.constrain(u)
    x, share = jnp.asarray(expectation.rows), jnp.asarray(expectation.share)
    if expectation.method == "Monte Carlo":
        return _draws(expectation, u)
    nodes = _grid(expectation, params) if expectation.points else TracedNodes(x, {}, share)
    if not path.program.regression:
        return nodes
    y, weight = response_nodes(path, params, nodes.x).swapaxes(0, 1)
    x, values, share = jax.tree.map(lambda part: part.repeat(y.shape[1], 0), nodes)
    return TracedNodes(x, values | {LABEL: y.reshape(-1, 1)}, share * weight.ravel())


def log_joint(path: General, params: Params, x: Values, values: SiteValues) -> Array:
    """log p(x, state), (rows, states)."""
    return whole_log_joint(path, path.coefficients(params), x, values)


def _in_each_state(expectation: Expectation, params: Params, rows: Array) -> tuple[SiteValues, Array]:
    """A draw for each state and row: each site's values (states, rows, m), and log p(state) given its parents."""
    program = expectation.path.program
    keys = jax.random.split(jax.random.key(expectation.seed), (program.n_states, len(rows)))
    like = rows if program.hidden else jnp.nan_to_num(rows)  # a sequence's length may be read from its gaps

    def in_state(state: dict[str, Array], keys: Array) -> tuple[SiteValues, Array]:
        return jax.vmap(lambda row, key: draw_in_state(program, params, row, state, key))(like, keys)

    return jax.vmap(in_state)(program.states, keys)


def _written(path: General, rows: Array, drawn: SiteValues) -> tuple[Array, SiteValues]:
    """The rows with these values in them, and their gaps kept."""
    like = path.observations(rows)
    values = {LABEL: drawn[LABEL]} if LABEL in drawn else {}
    for name, site in path.program.observed.items():
        value = jnp.where(jnp.isnan(like[name]), jnp.nan, drawn[name])
        if site.columns is None:
            values[name] = value
        else:
            rows = rows.at[:, site.columns].set(value)
    return rows, values


def _sample(expectation: Expectation, params: Params, most: int | None = None) -> tuple[TracedNodes, Array]:
    """Draws from p(x | params), as many in each state, and their states as (nodes, states) indicators."""
    n_states, rows = expectation.path.program.n_states, jnp.asarray(expectation.rows[:most])
    drawn, log_state = _in_each_state(expectation, params, rows)
    flat = {name: v.reshape(log_state.size, -1) for name, v in drawn.items()}
    x, values = _written(expectation.path, jnp.tile(rows, (n_states, 1)), flat)
    weight = jax.nn.softmax((log_state + jnp.log(expectation.share[:most])).ravel())
    return TracedNodes(x, values, weight), jnp.eye(n_states).repeat(len(rows), 0)


def _draws(expectation: Expectation, u: Array) -> TracedNodes:
    prior, path = expectation.prior, expectation.path
    families = [FAMILIES.get(kind) for kind, _ in drawn_distributions(path.program).values()]
    if all(family and family.has_location for family in families) and not feeds_back(path.program):
        return _sample(expectation, prior.constrain(u))[0]  # x = loc + scale · noise is smooth in α
    anchor = prior.constrain(_anchor(expectation, stop_gradient(u)))
    (x, values, weight), state = _sample(expectation, anchor)
    here, there = ((log_joint(path, at, x, values) * state).sum(1) for at in (prior.constrain(u), anchor))
    weight = weight * jnp.exp(jnp.where(weight > 0, here - there, 0.0))
    return TracedNodes(x, values, weight / weight.sum())


def _anchor(expectation: Expectation, u: Array) -> Array:
    """Where to draw: the nearest point of a lattice, so that the draws stay fixed while u moves a little.

    A step along each coordinate is about 1 / √(parameters · information), so the weights stay nearly equal.
    """
    prior = expectation.prior
    (x, values, weight), state = _sample(expectation, prior.constrain(u), PILOT)
    information = weight @ jnp.square(traced_scores(prior, expectation.path, u, x, values, state))
    step = 2.0 ** jnp.floor(-0.5 * jnp.log2(jnp.maximum(len(u) * information, 4.0)))
    return step * (jnp.floor(u / step + 0.382) + 0.118)  # no round number lies on the edge of a cell


def _is_finite(site: Observed) -> bool:
    return site.has_total or (site.discrete and bool(np.isfinite(site.bounds).all()))


def _planned_grid(prior: Prior, path: General, x: Matrix, seed: int) -> Expectation | None:
    program = path.program
    sites = [site for site in program.observed.values() for _ in range(site.size)]
    unbounded = sum(not _is_finite(site) for site in sites)
    if len(sites) > MAX_VALUES or unbounded > max(CONTINUOUS) or any(site.masked for site in sites):
        return None
    if program.regression and any(site.columns is None for site in sites):
        return None  # y given x is computed from the columns
    drawn = drawn_distributions(program)
    if any(vector and kind not in FAMILIES for kind, vector in map(drawn.__getitem__, program.observed)):
        return None  # a simplex, say, has no volume on a grid
    x = as_dense(x)
    first, share = distinct_conditions(path, x)
    longest = np.abs(np.nan_to_num(x)).sum(1).max()

    def points(site: Observed) -> int:
        if _is_finite(site):
            return int(longest if site.has_total else site.bounds[1] - site.bounds[0]) + 1
        return COUNTS[unbounded] if site.discrete else CONTINUOUS[unbounded][0]

    counts = tuple(map(points, sites))
    runs = (1 if program.integral is None else 8) * (response_nodes_for(program) if program.regression else 1)
    fractional = any(site.has_total for site in sites) and (np.nan_to_num(x) % 1).any()
    if fractional or runs * math.prod(counts) * len(first) * (program.n_states if unbounded else 1) > MAX_NODES:
        return None
    return Expectation(prior, path, x[first], share, "quadrature" if unbounded else "exact sum", seed, counts)


def _grid(expectation: Expectation, params: Params) -> TracedNodes:
    """A grid for each row. If it must be placed, there is one for each state, around a few draws in that state."""
    path, program, fixed = expectation.path, expectation.path.program, stop_gradient(params)
    sites = [site for site in program.observed.values() for _ in range(site.size)]
    ends = np.cumsum([site.size for site in program.observed.values()])[:-1]

    def for_row(row: Array) -> TracedNodes:
        if expectation.method == "quadrature":
            drawn = _in_each_state(expectation, fixed, jnp.tile(row, (PILOT, 1)))[0]
            pilot, own = jnp.concatenate([drawn[name] for name in program.observed], 2), jnp.eye(program.n_states)
        else:
            pilot, own = jnp.zeros((1, 1, len(sites))), jnp.ones((1, program.n_states))
        like = path.observations(row[None])
        gap = jnp.isnan(jnp.concatenate([like[name][0] for name in program.observed]))
        points, volume = jax.vmap(lambda pilot: _product_rule(sites, expectation.points, pilot, gap))(pilot)
        volume, own = volume.ravel(), own.repeat(points.shape[1], 0)
        parts = dict(zip(program.observed, jnp.split(points.reshape(len(volume), -1), ends, 1), strict=True))
        for name in (name for name, site in program.observed.items() if site.has_total):
            volume *= parts[name].sum(1) == like[name].sum()
        x, values = _written(path, jnp.tile(row, (len(volume), 1)), parts)

        def mass(params: Params, x: Array, values: SiteValues) -> Array:
            return jnp.exp(jnp.where(own > 0, log_joint(path, params, x, values), IMPOSSIBLE)).sum(1)

        # A node with no density would put NaN in the gradient, so it moves onto the heaviest and counts for nothing.
        weight = jnp.nan_to_num(jnp.where(volume > 0, volume * mass(fixed, x, values), 0.0), posinf=0.0)
        x, values = jax.tree.map(lambda v: jnp.where(weight[:, None] > 0, v, v[weight.argmax()]), (x, values))
        weight = jnp.where(weight > 0, volume, 0.0) * mass(params, x, values)
        whole = jnp.where(jnp.abs(weight.sum() - 1) < MISSED_MASS, weight.sum(), jnp.nan)
        return TracedNodes(x, values, weight / whole)

    nodes = jax.vmap(for_row)(jnp.asarray(expectation.rows))
    nodes = nodes._replace(weight=nodes.weight * expectation.share[:, None])
    return jax.tree.map(lambda part: part.reshape(-1, *part.shape[2:]), nodes)


def _product_rule(sites: list[Observed], counts: tuple[int, ...], pilot: Array, gap: Array) -> tuple[Array, Array]:
    """Points (nodes, m) and their volumes. A continuous axis is sheared by its regression on the earlier ones."""
    index = np.indices(counts).reshape(len(counts), -1)
    columns = []
    volume = jnp.ones(index.shape[1])
    earlier = list[tuple[Array, Array]]()
    for j, (site, n) in enumerate(zip(sites, counts, strict=True)):
        if _is_finite(site):
            points, width = site.bounds[0] + jnp.asarray(index[j], float), jnp.ones(())
        elif site.discrete:
            points, width = (part[index[j]] for part in _count_rule(pilot[:, j], n, site.bounds[0]))
        else:
            onto = dist.biject_to(_interval(*site.bounds))
            limit = -0.9 * jnp.log(jnp.finfo(pilot.dtype).eps) if np.isfinite(site.bounds[1]) else jnp.inf
            t = jnp.clip(jnp.nan_to_num(onto.inv(pilot[:, j])), -limit, limit)
            residual, shift = t - t.mean(), t.mean()
            for other, at in earlier:
                slope = jnp.nan_to_num(residual @ other / (other @ other)) * ~gap[j]
                residual, shift = residual - slope * other, shift + slope * at
            reach = next(reach for size, reach in CONTINUOUS.values() if size == n)
            z, width = (part[index[j]] for part in sinh_nodes(residual, n, 0.5, reach))
            earlier.append((residual * ~gap[j], z))
            points = onto(shift + z)
            width = width * jnp.exp(onto.log_abs_det_jacobian(shift + z, points))
        columns.append(points)
        volume *= jnp.where(gap[j], 1 / n, width)
    return jnp.stack(columns, 1), volume


def _interval(low: float, high: float) -> dist.constraints.Constraint:
    if not np.isfinite(low):
        return dist.constraints.real
    return dist.constraints.interval(low, high) if np.isfinite(high) else dist.constraints.greater_than(low)


def _count_rule(seen: Array, n: int, low: float) -> tuple[Array, Array]:
    """Every count in a window around those `seen`; if there are more than n, the trapezoid rule on ever fewer."""
    span = seen.max() - seen.min() + 4
    first = jnp.maximum(seen.min() - jnp.ceil(span / 2), low)
    last = seen.max() + 2 * span
    j = jnp.arange(-1, n + 1)
    points = first + j + jnp.floor(jnp.maximum(last - first - n, 0) * (jnp.maximum(j, 0) / n) ** 3)
    return points[1:-1], (points[2:] - points[:-2]) / 2
