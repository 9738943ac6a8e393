"""Nodes over a regression's y, placed around the bulk of its density in one row and state.

They are found from the density alone, so they suit any distribution, and y given x as well as y by itself.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution

from ssl_prob.program.program import Integral, Integrand
from ssl_prob.program.site_density import IMPOSSIBLE, bijection_of, limits_of
from ssl_prob.program.trace import LABEL, core

SEARCH = np.sinh(np.linspace(-28, 28, 32))  # the first points that are tried
ROUNDS = 14
BULK, ALL_COUNTS = 2.0, 25.0  # nats below the peak: two standard deviations of a normal, and all that matters


class Size(NamedTuple):
    continuous: int
    growth: float  # of their spacing beyond the bulk; the last lies about e^growth / 200 standard deviations out
    discrete: int


COARSE = Size(64, 11.6, 128)  # for a sum over the nodes
FINE = Size(256, 13.6, 1024)  # for what lies between them
MEDIUM = Size(128, 11.6, 256)  # the same, where each node costs an integral


class Grid(NamedTuple):
    """Each field has the rising nodes on its last axis. Σ volume · density is the integral."""

    y: Array
    log_density: Array
    volume: Array

    @property
    def log_mass(self) -> Array:
        return jnp.where(self.volume > 0, self.log_density + jnp.log(self.volume), IMPOSSIBLE)


def grid_of(integrand: Integrand, size: Size) -> Grid:
    """log p(row, y, state) at the nodes. They do not move with the parameters, so only the density has a gradient."""
    still = _density_of(integrand.held())
    y, volume = nodes_for(still, integrand.held().sites({})[LABEL]["fn"], size)
    first = still(y)
    kept = (first > IMPOSSIBLE / 2) & (volume > 0)
    # A node with no density would put NaN in the gradient, so it is evaluated elsewhere and counts for nothing.
    found = _density_of(integrand)(jnp.where(kept, y, y[first.argmax()]))
    return Grid(y, jnp.where(kept, found, IMPOSSIBLE), volume)


def nodes_for(log_density: Callable[[Array], Array], like: Distribution, size: Size) -> tuple[Array, Array]:
    """The nodes and their volumes, for a density on the support of `like`."""
    if like.support.is_discrete:
        return _counts(log_density, *limits_of(like), size.discrete)
    onto = bijection_of(core(like))

    def placed(t: Array) -> tuple[Array, Array]:
        y = onto(t[:, None])
        return y.reshape(len(t)), jnp.broadcast_to(onto.log_abs_det_jacobian(t[:, None], y), y.shape).reshape(len(t))

    def unconstrained(t: Array) -> Array:
        y, log_slope = placed(t)
        return log_density(y) + log_slope

    low, high = _bracket(unconstrained, BULK)
    unit = (high - low) / 5
    # Even steps for some five standard deviations, which a skewed density needs; then ever longer, for a heavy tail.
    z = np.linspace(-1, 1, size.continuous)
    offsets = 9.5 * z + np.sinh(size.growth * z) / 100
    steps = (9.5 + size.growth * np.cosh(size.growth * z) / 100) * (z[1] - z[0])
    y, log_slope = placed((low + high) / 2 + unit * offsets)
    volume = jnp.exp(log_slope) * unit * steps
    largest = jnp.finfo(y.dtype).max ** 0.4  # its square is finite
    return jnp.clip(y, -largest, largest), jnp.where(jnp.abs(y) < largest, volume, 0.0)


def _counts(log_density: Callable[[Array], Array], least: Array, most: Array, n: int) -> tuple[Array, Array]:
    """Every count that matters; if they are more than n, the trapezoid rule on some of them.

    The least count is a node of its own, as it may have a peak of its own.
    """

    def whole(t: Array) -> Array:
        return jnp.clip(jnp.round(t), least + 1, most)

    first, last = map(whole, _bracket(lambda t: log_density(whole(t)), ALL_COUNTS))
    steps = np.arange(n - 1)
    spare = jnp.maximum(last - first - steps[-1], 0)
    # Even steps are all but exact for a hump. A density that starts at the edge needs single steps there.
    extra = jnp.where(first > least + 1, steps * jnp.ceil(spare / steps[-1]), spare * (steps / steps[-1]) ** 3)
    y = jnp.maximum(first, least + 1) + steps + jnp.floor(extra)
    gaps = jnp.diff(y, prepend=y[0] - 1, append=y[-1] + 1)
    volume = jnp.where(y <= most, (gaps[:-1] + gaps[1:]) / 2, 0.0)
    bounded = jnp.isfinite(least)
    return jnp.append(jnp.where(bounded, least, y[0] - 1), y), jnp.append(1.0 * bounded, volume)


def _bracket(f: Callable[[Array], Array], depth: float) -> tuple[Array, Array]:
    """The ends of the stretch on which f is within `depth` of its peak, by ever narrower grids."""

    def narrowed(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        points, rounds, _ = carry
        values = jnp.nan_to_num(f(points), nan=-jnp.inf, posinf=-jnp.inf)
        near = values >= values.max() - depth
        low = points[jnp.maximum(near.argmax() - 1, 0)]
        high = points[::-1][jnp.maximum(near[::-1].argmax() - 1, 0)]
        shrinking = (rounds == 0) | (high - low < (points[-1] - points[0]) / 2)
        return jnp.linspace(low, high, len(points)), rounds + 1, shrinking & (rounds < ROUNDS)

    start = jnp.asarray(SEARCH, float), jnp.zeros((), int), jnp.asarray(True)
    points = jax.lax.while_loop(lambda carry: carry[2], narrowed, start)[0]
    return points[0], points[-1]


def _density_of(integrand: Integrand) -> Callable[[Array], Array]:
    @jax.jit  # so that NumPyro runs the program once
    def at(y: Array) -> Array:
        found = integrand._replace(values=integrand.values | {LABEL: y[None]}).log_joint()
        return jnp.where(jnp.isfinite(found), jnp.maximum(found, IMPOSSIBLE), IMPOSSIBLE)

    return jax.vmap(at)


def quantiles(grid: Grid, discrete: bool, shares: Array) -> Array:
    """Of y in one row, whose `grid` has an axis for the states first. For counts, the least that reach the shares."""
    total = jax.nn.logsumexp(grid.log_mass)
    mass = jnp.exp(grid.log_mass - total)
    density = jnp.exp(grid.log_density - total)
    if discrete:  # a node also stands for half of the counts up to the next
        skipped = jnp.diff(grid.y, append=grid.y[:, -1:] + 1).at[:, 0].set(1) - 1
        below = mass.cumsum(1) - density * skipped / 2
    else:  # the trapezoid rule, with the first correction of Euler and Maclaurin
        below = mass.cumsum(1) - mass / 2 - jnp.asarray(jnp.gradient(mass, axis=1)) / 12

    def cdf(value: Array) -> Array:
        if discrete:
            return jax.vmap(lambda y, own: jnp.interp(jnp.floor(value), y, own, left=0.0))(grid.y, below).sum()
        return jax.vmap(_hermite, (None, 0, 0, 0))(value, grid.y, below, density).sum()

    found = inverse(cdf, shares, grid.y.min() - discrete, grid.y.max())
    return jnp.where(total > IMPOSSIBLE / 2, jnp.round(found) + 0.0 if discrete else found, jnp.nan)


def inverse(cdf: Callable[[Array], Array], shares: Array, low: Array, high: Array) -> Array:
    """The least values between these two at which `cdf` reaches the shares, by bisection."""

    def quantile(share: Array) -> Array:
        def halved(_: Array, ends: Array) -> Array:
            middle = ends.mean()
            return ends.at[(cdf(jnp.sinh(middle)) >= share).astype(int)].set(middle)

        return jnp.sinh(jax.lax.fori_loop(0, 80, halved, jnp.arcsinh(jnp.stack([low, high])))[1])

    return jax.vmap(quantile)(shares)


def _hermite(value: Array, y: Array, heights: Array, slopes: Array) -> Array:
    """The cubic between the two nodes around `value`, kept between their heights."""
    k = jnp.clip(jnp.searchsorted(y, value) - 1, 0, len(y) - 2)
    gap = y[k + 1] - y[k]
    rise = heights[k + 1] - heights[k]
    t = jnp.clip(jnp.nan_to_num((value - y[k]) / gap), 0, 1)
    bend = (1 - t) * (gap * slopes[k] - rise) - t * (gap * slopes[k + 1] - rise)
    return heights[k] + jnp.clip(t * rise + t * (1 - t) * jnp.nan_to_num(bend), 0, jnp.maximum(rise, 0))


@dataclass(frozen=True, eq=False)
class OnGrid:
    """Removes a y that `Continuous` cannot: a count, or a number beside hidden states."""

    inner: Integral | None  # what removes the other latents

    @property
    def method(self) -> str:
        return "y summed out over the values that its density favours"

    @property
    def cost(self) -> int:
        return COARSE.discrete * (1 if self.inner is None else self.inner.cost)

    def __call__(self, integrand: Integrand) -> Array:
        given_y = integrand._replace(program=replace(integrand.program, integral=self.inner))
        return jax.nn.logsumexp(grid_of(given_y, COARSE).log_mass)
