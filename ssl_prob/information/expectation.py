"""Expected squared scores: by a sum over the rows, an exact sum, a quadrature or Monte Carlo."""

import itertools
import math
from functools import partial

import jax
import numpy as np
from scipy.sparse import issparse
from scipy.special import softmax

from ssl_prob.information.complete import complete_information
from ssl_prob.information.dense import Dense
from ssl_prob.information.nodes import MAX_CONDITIONS, drawn, grids, priority_sample
from ssl_prob.information.plans import risk_error
from ssl_prob.information.risk import Sample
from ssl_prob.information.scores import (
    NOT_FINITE,
    Nodes,
    Point,
    conditional_directions,
    log_joint,
    outcome_directions,
    scores,
)
from ssl_prob.program.program import Program
from ssl_prob.program.responses import has_polynomial_score, needs_draws, response_nodes_for
from ssl_prob.runtime.blocks import Matrix
from ssl_prob.runtime.frequency import Frequency, or_ones, representative
from ssl_prob.runtime.internals.jaxprs import digest
from ssl_prob.runtime.progress import with_progress
from ssl_prob.runtime.threads import together

MAX_PARAMETERS = 6000
CHEAP = 8  # runs of a program for one row
TASK = "Fisher information"
FIRST_DRAWS = 4096
ERROR, ROUGH_ERROR = 0.015, 0.04  # the standard error of a risk, as a share of it
MAX_KEPT = 512  # parameters, of the first draws' sums

_last_pilot: dict[str, list[np.ndarray]] = {}


def require_dense(point: Point) -> int:
    """The number of parameters, if matrices over them fit in memory."""
    size = point.prior.size
    if size > MAX_PARAMETERS:
        raise MemoryError(
            f"The program has {size:,} parameters, so one dense information matrix takes {8e-9 * size**2:,.1f} GB; "
            f"the limit is {MAX_PARAMETERS:,} parameters. risk and equivalent_labels work without it."
        )
    return size


def dense_information(
    point: Point,
    x: Matrix,
    observed: bool,
    draws: int | None,
    seed: int,
    frequency: Frequency = None,
    rough: bool = False,
) -> Dense:
    """With `rough`, a larger error will do where draws are dear."""
    program = point.path.program
    size = require_dense(point)
    rng = np.random.default_rng(seed)
    n_groups = 8 if size <= 512 else 4 if size <= 2048 else 2
    like = representative(x, frequency, MAX_CONDITIONS)
    jacobian, complete = complete_information(point, like) if point.path.name == "exponential" else (None, None)
    if observed or not program.generative:
        sampled = program.regression and needs_draws(point.path, point.params, x)
        groups = [np.zeros((2 + program.indicator, size, size)) for _ in range(n_groups if sampled else 1)]
        weight = or_ones(frequency, x.shape[0])
        rows = Nodes(x, {}, weight / weight.sum())
        for group, part in with_progress(list(itertools.product(groups, _parts(point, rows))), TASK):
            group += _sums(point, rows.take(part), jacobian, rng)
        return Dense(point, "Monte Carlo" if sampled else "observed" if observed else sum_over_y(program), groups)
    if draws is None and _takes_a_grid(point) and (exact := grids(point, like, rng)):
        groups = [
            np.sum([_sums(point, nodes.take(part), jacobian, rng) for part in _parts(point, nodes)], 0)
            for nodes in exact
        ]
        return Dense(point, "quadrature" if len(exact) > 1 else sum_over_y(program), groups)
    if jacobian is None:
        return _to_the_wanted_error(point, like, draws, n_groups, seed, rough)
    draws = draws or _affordable(size, 2**17)
    groups = [
        _sums(point, drawn(point, like, -(-draws // n_groups), rng), jacobian, rng, True)
        for _ in with_progress(range(n_groups), TASK)
    ]
    return Dense(point, "Monte Carlo", groups, None if program.indicator else complete)


def _to_the_wanted_error(point: Point, like: Matrix, draws: int | None, n_groups: int, seed: int, rough: bool) -> Dense:
    """Off the exponential path a draw runs JAX's slow samplers, so a few draws first show how many are needed."""
    size = point.prior.size
    streams = np.random.default_rng(seed).spawn(2 * n_groups)
    first = -(-(draws or max(FIRST_DRAWS, 8 * size)) // n_groups)
    # `fisher`, `value` and `select` begin with the same draws, and for the last two those are mostly enough.
    key = _digest(point, like, first, seed)
    totals = _last_pilot.get(key) or _drawn_sums(point, like, first, streams[:n_groups])
    _last_pilot.clear()
    if size <= MAX_KEPT:
        _last_pilot[key] = totals
    pilot = Dense(point, "Monte Carlo", [total / first for total in totals])
    if draws:
        return pilot
    most = _affordable(size, 2**14 if rough else 2**15 if point.path.program.inner else 2**16) // n_groups
    needed = min(first * np.square(_relative_error(pilot) / (ROUGH_ERROR if rough else ERROR)), most)
    more = math.ceil(needed / first - 1) * first
    if more <= 0:
        return pilot
    further = _drawn_sums(point, like, more, streams[n_groups:])
    return Dense(point, "Monte Carlo", [(a + b) / (first + more) for a, b in zip(totals, further, strict=True)])


def _drawn_sums(point: Point, like: Matrix, each: int, streams: list[np.random.Generator]) -> list[np.ndarray]:
    def of_group(rng: np.random.Generator) -> np.ndarray:
        return each * _sums(point, drawn(point, like, each, rng), None, rng, True)

    return together((partial(of_group, rng) for rng in streams), TASK)


def _digest(point: Point, like: Matrix, *counts: int) -> str:
    prior, path = point.prior, point.path
    cells = (like.shape, like.data, like.indices, like.indptr) if issparse(like) else like
    where = point.u, jax.tree.leaves(point.params), prior.graph.digest, prior.statistics
    return digest(str(path.program), path.name, path.gaps, where, cells, counts)


def _affordable(size: int, most: int) -> int:
    return int(np.clip(2**32 // size**2, max(8 * size, 2**13), most))


def _relative_error(dense: Dense) -> float:
    """The larger of the risk's, with labels alone and beside ten times as many unlabeled rows."""
    samples = Sample(1.0, 0.0), Sample(1.0, 10.0)
    return max(risk_error(dense, sample) / max(dense.risk(sample), 1e-300) for sample in samples)


def sum_over_y(program: Program) -> str:
    """The method's name, where the sum over x is exact."""
    exact = not program.regression or program.counts_y or has_polynomial_score(program)
    return "exact sum" if exact else "quadrature"


def _takes_a_grid(point: Point) -> bool:
    """A regression has a grid over y at each node of x, so that x must be small, or cheap to evaluate."""
    program = point.path.program
    if not program.regression or has_polynomial_score(program):
        return True
    size = sum(site.size for site in program.observed.values())
    cheap = point.path.row_cost <= CHEAP * program.n_columns
    return size <= (2 if cheap else 1) and all(site.columns is not None for site in program.observed.values())


def _parts(point: Point, nodes: Nodes) -> list[slice]:
    """Few enough nodes at a time that their directions fit in memory."""
    program = point.path.program
    directions = response_nodes_for(program) if program.regression else program.n_classes
    step = max(1, 2**22 // (directions * (program.n_states + program.n_columns)))
    return [slice(start, start + step) for start in range(0, len(nodes.weight), step)]


def _sums(
    point: Point, nodes: Nodes, jacobian: np.ndarray | None, rng: np.random.Generator, sampled: bool = False
) -> np.ndarray:
    """Σ weight · score scoreᵀ for x, for y given x, and, where an exact whole needs it, for the component.

    If the program says which rows get a label, the third is for the row as it is seen.
    """
    program, size, n = point.path.program, point.prior.size, len(nodes.weight)

    def squares(nodes: Nodes, directions: np.ndarray, at: Point = point) -> np.ndarray:
        directions = directions * np.sqrt(nodes.weight)[:, None]
        mass = np.square(directions).sum(1)
        # Most classes are out of the question for most rows.
        kept, boost = np.flatnonzero(~(mass <= 1e-18 * mass.sum())), np.ones(1)
        if sampled and len(kept) > n:
            kept, boost = priority_sample(mass, n, rng)
        blocks = scores(at, nodes.take(kept), directions[kept] * np.sqrt(boost)[:, None], jacobian)
        return sum((block.T @ block for block in blocks), np.zeros((size, size)))

    of_label = conditional_directions(point, nodes, int(rng.integers(2**31)))
    sums = [np.zeros((size, size)), squares(*of_label, point.given_x)]
    nodes = nodes.unlabeled
    if program.generative:
        posterior = softmax(log_joint(point, nodes), axis=1)
        sums[0] = squares(nodes, posterior)
        if sampled and jacobian is not None and program.n_states > program.n_classes and not program.indicator:
            r = posterior.reshape(len(posterior), program.n_classes, -1)
            noise = np.sqrt(r) * rng.choice([-1.0, 1.0], r.shape)
            centred = noise - r * noise.sum(2, keepdims=True) / np.maximum(r.sum(2, keepdims=True), 1e-300)
            sums.append(squares(nodes, centred.reshape(posterior.shape)))
    if program.indicator:
        sums.append(squares(*outcome_directions(point, nodes)))
        # The chance of a label is no part of p(x, y), and rounding must not pass for information about it.
        informed = (sums[0] + sums[1]).diagonal() > 1e-20 * sums[2].diagonal()
        sums[:2] = [matrix * np.outer(informed, informed) for matrix in sums[:2]]
    if not np.isfinite(sums).all():
        raise ValueError(NOT_FINITE)
    return np.array(sums)
