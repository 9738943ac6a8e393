"""What a user may ask about: each entry of a parameter or of a deterministic site, as a function of u."""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_prob.information.curvature import columns_of
from ssl_prob.program.deterministic import Derived, derived_on, deterministic_sites
from ssl_prob.program.explain import ROWS
from ssl_prob.program.prior import Prior
from ssl_prob.runtime.blocks import Matrix
from ssl_prob.runtime.compiling import ONCE, jit_with
from ssl_prob.runtime.frequency import Frequency, repeats_of

MOST_DERIVED = 4096  # entries of one site
ALONG = np.array([0.25, 0.5, 0.75, 1.0])  # of a margin, where a quantity is looked at: it need not be monotone
FAR = np.array([40.0, 80.0])  # steps in u, at which a quantity with a bound has reached it


class Quantities(NamedTuple):
    prior: Prior
    derived: Derived
    shapes: dict[str, tuple[int, ...]]  # of the parameters, and then of the deterministic sites

    @property
    def names(self) -> list[str]:
        return list(entries(self.shapes))

    @property
    def sites(self) -> np.ndarray:
        """Of each entry."""
        return np.array([site for site, shape in self.shapes.items() for _ in np.ndindex(shape)])

    def at(self, u: np.ndarray) -> np.ndarray:
        """(points, entries), for u of shape (points, parameters)."""
        return np.asarray(_at(self.prior, self.derived, u))

    def jacobian(self, u: np.ndarray) -> np.ndarray:
        """(entries, parameters)."""
        return np.asarray(_jacobian(self.prior, self.derived, u))

    def steps(self, u: np.ndarray, jacobian: np.ndarray) -> np.ndarray:
        """A mask of the entries that move although they have no slope, as a comparison does."""
        sloped = np.count_nonzero(jacobian, axis=1) > 0
        if sloped.all():
            return ~sloped
        nearby = u + (np.abs(u) + 1) * np.random.default_rng(0).normal(size=(32, len(u)))
        values = self.at(np.vstack([u, nearby]))
        return ~sloped & ~np.isclose(values, values[0]).all(0)

    def intervals(self, u: np.ndarray, covariance: np.ndarray, margins: np.ndarray) -> np.ndarray:
        """(2, entries): the ends that lie `margins` (2, entries) below and above each entry, to first order.

        They are reached by moving u the way that the entry is unsure, so they never leave its range. For a monotone
        function of a sum of weights, such as an odds ratio, they are that function of the sum's own ends.
        """
        jacobian = self.jacobian(u)
        direction = jacobian @ covariance
        variance = np.vecdot(direction, jacobian)
        direction /= np.where(variance > 0, variance, np.inf)[:, None]
        bounded = np.isfinite(margins)
        signs = np.array([[-1.0], [1.0]])
        lengths = np.where(bounded, signs * margins, 0.0)[:, None] * ALONG[:, None]
        path = self._along(u, direction, np.concatenate([np.zeros((1, len(jacobian))), *lengths]))
        ends = np.array([np.fmin.reduce(path), np.fmax.reduce(path)])
        if bounded.all():
            return ends
        steepest = jacobian / np.maximum(np.abs(jacobian).max(1, keepdims=True), 1e-300)
        lengths = np.repeat((signs * FAR).reshape(-1, 1), len(jacobian), axis=1)
        near, far = self._along(u, steepest, lengths).reshape(2, 2, -1).swapaxes(0, 1)
        reached = np.isclose(near, far) & (signs * (far - path[0]) >= 0) & jacobian.any(1)
        return np.where(bounded, ends, np.where(reached, far.round(12), signs * np.inf))

    def _along(self, u: np.ndarray, directions: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Each entry after steps of these `lengths` (steps, entries) in a direction of its own."""
        return np.asarray(_along(self.prior, self.derived, u, directions, lengths))


def parameters_of(prior: Prior) -> Quantities:
    return Quantities(prior, Derived(None, []), prior.program.parameters)


def quantities_of(prior: Prior, x: Matrix, frequency: Frequency = None) -> Quantities:
    """With the deterministic sites that have one value for all the rows `x`, such as a mean over them."""
    program = prior.program
    cases = None if frequency is None else repeats_of(x, frequency)
    has_rows = frequency is None or cases is not None
    shapes = {
        name: site.shape
        for name, site in deterministic_sites(program).items()
        if site.continuous and not site.reads_latent and ROWS not in site.shape
        if (has_rows or not site.reads_x) and site.size(1) <= MOST_DERIVED
    }
    derived = derived_on(program, list(shapes), x if cases is None else x[cases])
    return Quantities(prior, derived, program.parameters | shapes)


def entries(shapes: Mapping[str, tuple[int, ...]]) -> Iterator[str]:
    for site, shape in shapes.items():
        for index in np.ndindex(shape):
            yield f"{site}[{','.join(map(str, index))}]" if index else site


def slopes_of(quantities: Quantities, u: np.ndarray, name: object) -> tuple[np.ndarray, np.ndarray]:
    """The positions of a site's entries, or that of one entry, and their slopes in u."""
    wanted = name.replace(" ", "") if isinstance(name, str) else None
    names = [entry.replace(" ", "") for entry in quantities.names]
    found = np.flatnonzero([wanted in (entry, entry.partition("[")[0]) for entry in names])
    if not len(found):
        known = [f"{site}{list(shape) if shape else ''}" for site, shape in quantities.shapes.items()]
        example = next(itertools.chain((entry for entry in names if "[" in entry), names))
        raise ValueError(
            f"quantity must name a site, or one entry as in {example!r}, but it is {name!r}. The sites and their "
            f"shapes are {', '.join(known)}. A deterministic site counts if it holds floats, has no value for each "
            "row, and reads neither y nor a latent."
        )
    slopes = quantities.jacobian(u)[found]
    if not (np.isfinite(slopes).all() and slopes.any()):
        raise ValueError(f"{name!r} has no slope in the parameters at these values, so its error cannot be told.")
    return found, slopes


def _values(prior: Prior, derived: Derived, u: Array) -> Array:
    params = prior.constrain(u)
    sites = [*(params[name] for name in prior.program.parameters), *derived(params)]
    return jnp.concatenate([jnp.ravel(site) for site in sites])


@jit_with(small=ONCE)
def _at(prior: Prior, derived: Derived, u: Array) -> Array:
    return jax.lax.map(lambda point: _values(prior, derived, point), u)


@jit_with(small=ONCE)
def _jacobian(prior: Prior, derived: Derived, u: Array) -> Array:
    return columns_of(jax.linearize(lambda point: _values(prior, derived, point), u)[1], len(u))


@jit_with(small=ONCE)
def _along(prior: Prior, derived: Derived, u: Array, directions: Array, lengths: Array) -> Array:
    def of_entry(j: Array) -> Array:
        return jax.lax.map(lambda length: _values(prior, derived, u + length * directions[j])[j], lengths[:, j])

    return jax.lax.map(of_entry, jnp.arange(len(directions))).T
