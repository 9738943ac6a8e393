"""Nodes for an expectation over the program's own p(x): an exact sum, a quadrature, or draws.

Nodes come in groups. Each group is a whole estimate, so their spread gives the error.
"""

import math
from typing import NamedTuple, TypeVar

import numpy as np
from jax import Array
from scipy.sparse import issparse
from scipy.special import expit, logit, logsumexp

from ssl_prob.information.scores import Nodes, Point, equally_weighted, log_joint
from ssl_prob.program.densities.paths import General
from ssl_prob.program.draw import draw, observed_values
from ssl_prob.program.program import Observed
from ssl_prob.runtime.blocks import Matrix
from ssl_prob.runtime.processes import ONE_PROCESS, ProcessGroup

MAX_NODES = 2**18
MAX_CONDITIONS = 2**15  # rows of a large pool that stand for its covariates, totals and gaps
MAX_VALUES = 18  # in one row, beyond which no grid is small enough
POINTS = {1: 8192, 2: 256, 3: 56}  # along each continuous axis, by their number

Vector = TypeVar("Vector", np.ndarray, Array)


class Axis(NamedTuple):
    site: str
    position: int
    points: np.ndarray
    volume: np.ndarray


def drawn(point: Point, x: Matrix, n: int, rng: np.random.Generator) -> Nodes:
    """`n` draws that condition on the rows of `x`, each row about equally often."""
    like = x[np.sort(np.resize(rng.permutation(x.shape[0]), n))]
    return equally_weighted(*draw(point.path, point.params, like, rng))


def grids(point: Point, x: Matrix, rng: np.random.Generator) -> list[Nodes] | None:
    """One group if the sum is exact, two staggered ones for a quadrature, and None if neither will do."""
    sites = point.path.program.observed
    continuous = sum(site.size for site in sites.values() if not site.discrete)
    if sum(site.size for site in sites.values()) > MAX_VALUES or continuous > max(POINTS):
        return None
    x = x.toarray() if issparse(x) else x
    first, share = distinct_conditions(point.path, x)
    if len(first) > 256:
        return None
    pilot = drawn(point, x, 4096, rng)
    typical = {name: pilot.values.get(name, pilot.x[:, site.columns]) for name, site in sites.items()}
    groups = []
    for shift in (0.25, 0.75) if continuous else (0.0,):
        parts = [_grid(point, x[i], typical, continuous, shift, MAX_NODES // len(first)) for i in first]
        if any(part is None or abs(part.weight.sum() - 1) > (1e-3 if continuous else 1e-9) for part in parts):
            return None
        whole = [part for part in parts if part is not None]
        values = {name: np.concatenate([part.values[name] for part in whole]) for name in whole[0].values}
        weight = np.concatenate([part.weight * s for part, s in zip(whole, share, strict=True)])
        groups.append(Nodes(np.concatenate([part.x for part in whole]), values, weight))
    return groups


def distinct_conditions(path: General, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One row for each distinct set of covariates, totals and gaps, and the share of rows like it."""
    program, key = path.program, [np.zeros((len(x), 1))]
    for name, site in program.observed.items():
        values = observed_values(path, x, name)
        key.append(values.sum(1, keepdims=True) if site.has_total else np.isnan(values))
    if program.latents_read_x or any(site.reads_x for site in program.observed.values()):
        key.append(np.delete(x, np.concatenate([site.columns for site in program.observed.values()]), axis=1))
    _, first, counts = np.unique(np.hstack(key), axis=0, return_index=True, return_counts=True)
    return first, counts / len(x)


def _grid(
    point: Point, row: np.ndarray, typical: dict[str, np.ndarray], continuous: int, shift: float, budget: int
) -> Nodes | None:
    sites = point.path.program.observed
    like = {name: observed_values(point.path, row[None], name)[0] for name in sites}
    axes = []
    for name, site in sites.items():
        for j in np.flatnonzero(~np.isnan(like[name])).tolist():
            seen = typical[name][:, j][~np.isnan(typical[name][:, j])]
            if not len(seen):
                return None
            if site.discrete:
                top = like[name].sum() if site.has_total else site.bounds[1]
                top = top if np.isfinite(top) else 4 * seen.max() + 20
                low = site.bounds[0] if np.isfinite(site.bounds[0]) else 0
                points = np.arange(low, min(top, low + budget) + 1.0)
                axes.append(Axis(name, j, points, np.ones(len(points))))
            else:
                axes.append(Axis(name, j, *_sinh_rule(site, seen, POINTS[continuous], shift)))
    n = math.prod(len(axis.points) for axis in axes)
    if n > budget:
        return None
    values, volume = {name: np.tile(value, (n, 1)) for name, value in like.items()}, np.ones(n)
    for axis, index in zip(axes, np.indices([len(a.points) for a in axes]).reshape(len(axes), n), strict=True):
        values[axis.site][:, axis.position], volume = axis.points[index], volume * axis.volume[index]
    x = np.tile(row, (n, 1)).astype(float)
    for name, site in sites.items():
        if site.has_total:
            volume = volume * (values[name].sum(1) == like[name].sum())
        if site.columns is not None:
            x[:, site.columns] = values.pop(name)
    nodes = Nodes(x, values, volume).take(volume > 0)
    if not len(nodes.weight):
        return None
    weight = np.nan_to_num(nodes.weight * np.exp(logsumexp(log_joint(point, nodes), axis=1)), posinf=0.0)
    return nodes._replace(weight=weight).take(weight > 1e-25)


def sinh_nodes(seen: Vector, n: int, shift: float, widening: float) -> tuple[Vector, Vector]:
    """The trapezoid rule after t = centre + scale · sinh z: fine in the bulk, and reaching far into heavy tails.

    The points and their volumes. They reach `widening` times as far as the values `seen`.
    """
    xp = seen.__array_namespace__()
    lower, centre, upper = xp.quantile(seen, xp.asarray([0.1, 0.5, 0.9]))
    scale = xp.maximum((upper - lower) / 2, 1e-300)
    reach = xp.arcsinh(xp.abs(seen - centre).max() / scale * widening)
    z = ((xp.arange(n) + shift) / n * 2 - 1) * reach
    return centre + scale * xp.sinh(z), scale * xp.cosh(z) * 2 * reach / n


def _sinh_rule(site: Observed, seen: np.ndarray, n: int, shift: float) -> tuple[np.ndarray, np.ndarray]:
    """`sinh_nodes` on the log or logit scale, if the site has bounds."""
    low, high = site.bounds
    if np.isfinite(low) and np.isfinite(high):
        seen = logit(np.clip((seen - low) / (high - low), 1e-12, 1 - 1e-12))
    elif np.isfinite(low):
        seen = np.log(np.maximum(seen - low, 1e-300))
    t, volume = sinh_nodes(seen, n, shift, 1000 if n > 1000 else 10 if n > 100 else 2.5)
    if not np.isfinite(low):
        return t, volume
    if np.isfinite(high):
        inside = np.abs(t) < 35
        return low + (high - low) * expit(t[inside]), (volume * (high - low) * expit(t) * expit(-t))[inside]
    inside = np.abs(t - np.median(seen)) < 100
    return low + np.exp(t[inside]), volume[inside] * np.exp(t[inside])


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """The rising positions of the `count` largest values. Of equal ones, the first are taken."""
    threshold = np.partition(values, -count)[-count]
    kept = values > threshold
    kept[np.flatnonzero(values == threshold)[: count - kept.sum()]] = True
    return np.flatnonzero(kept)


def priority_sample(
    size: np.ndarray, count: int, rng: np.random.Generator, group: ProcessGroup = ONE_PROCESS
) -> tuple[np.ndarray, np.ndarray]:
    """`count` positions, drawn in proportion to `size`, and weights that leave any sum over them unbiased.

    Duffield, Lund and Thorup (2007). Large entries are sure to be drawn, with weight 1.
    """
    if len(size) <= count:
        return np.arange(len(size)), np.ones(len(size))
    luck = 1 - rng.random(len(size))
    drawn, sizes = group.leading(lambda size: largest(size / luck, count + 1), size)
    priority = sizes / luck[drawn]
    kept = np.arange(count + 1) != priority.argmin()
    return drawn[kept], np.maximum(1, priority.min() / np.maximum(sizes[kept], 1e-300))
