"""Find how a row's continuous latents hang together, and whether they are Gaussian given the row."""

import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from ssl_prob.errors import ProgramError
from ssl_prob.program.densities.continuous import Continuous, terms_at, unconstrained_shape
from ssl_prob.program.densities.grid import OnGrid
from ssl_prob.program.prior import generic_params
from ssl_prob.program.program import Integral, Integrand, Program
from ssl_prob.program.trace import LABEL
from ssl_prob.runtime.compiling import ONCE, jit_with

MAX_VALUES, MAX_GAUSSIAN, MAX_LAPLACE = 1024, 256, 64  # latent values in a row, and in one block of it
MAX_NUMBERS = 2**26  # that the integral of one row may hold at once
REMEDY = "Use fewer, or pass sp.fit a guide= and fit by the evidence lower bound."


def continuous_integral(program: Program) -> Continuous:
    shapes = _unconstrained_shapes(program)
    site = max(shapes, key=lambda name: math.prod(shapes[name]))
    size = sum(map(math.prod, shapes.values()))
    if size > MAX_VALUES:
        raise ProgramError(
            f"With site '{site}', a row has {size:,} latent values; the limit is {MAX_VALUES:,}. {REMEDY}"
        )
    rng, d = np.random.default_rng(0), program.n_columns
    rows = np.stack([rng.uniform(0.1, 0.9, d), rng.integers(1, 4, d), np.ones(d), np.zeros(d), rng.normal(0, 3, d)])
    reads, gaussian = jax.device_get(_probe(program, tuple(shapes.items()), rows, rng.normal(size=(len(rows), size))))
    integral = Continuous(shapes, *_blocks(reads), bool(gaussian))
    dim = integral.coordinates.shape[1]
    most = MAX_GAUSSIAN if gaussian else MAX_LAPLACE
    if dim > most or program.n_states * integral.cost * (d + size * dim) > MAX_NUMBERS:
        raise ProgramError(
            f"With site '{site}', a row has {dim:,} latent values that depend on each other, in each of "
            f"{program.n_states:,} states and for {d:,} columns. That is too many to integrate out. {REMEDY}"
        )
    return integral


def marginal_integral(program: Program) -> Integral | None:
    """What leaves a regression's p(x, state). A y that other sites read is one more latent."""
    if not program.x_reads_label:
        continuous = isinstance(program.integral, Continuous) and program.generative
        return continuous_integral(program.without_label) if continuous else program.integral
    if program.censored:
        raise ProgramError(
            "Site 'y' is censored and other sites depend on it, but they would get the limit and not the true value. "
            "Let y depend on x, or let both depend on a latent."
        )
    if program.counts_y or program.hidden:
        return OnGrid(program.integral)
    return continuous_integral(replace(program.without_label, inner=program.inner | {LABEL: (1,)}))


def _unconstrained_shapes(program: Program) -> dict[str, tuple[int, ...]]:
    shapes = {}

    def record(row: Array) -> None:
        sites = program.on_row(program.zeros(), row, program.first_state(), {})
        shapes.update({name: unconstrained_shape(sites[name]) for name in program.inner})

    jax.eval_shape(record, np.zeros(program.n_columns))
    return shapes


def _blocks(reads: dict[str, np.ndarray]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """`reads` has, for each site, a mask (terms, coordinates). Coordinates that share a term share a block."""
    links = csr_array(np.concatenate(list(reads.values())).astype(float))
    n, block = connected_components(links.T @ links)
    coordinates = np.full((n, np.bincount(block).max()), -1)
    for b in range(n):
        coordinates[b, : np.sum(block == b)] = np.flatnonzero(block == b)
    return coordinates, {name: np.where(mask.any(1), block[mask.argmax(1)], n) for name, mask in reads.items()}


@jit_with(small=ONCE, static=2)
def _probe(program: Program, shapes: tuple, rows: Array, points: Array) -> tuple[dict[str, Array], Array]:
    """Which terms read which coordinates, and whether the log density is quadratic, at parameters drawn at random."""
    params = generic_params(program)
    values = {LABEL: jnp.ones(1)} if program.regression else {}

    def on(row: Array, u: Array, state: dict[str, Array]) -> tuple[dict[str, Array], Array, Array]:
        @jax.jit
        def terms(u: Array) -> dict[str, Array]:
            return terms_at(Integrand(program, params, row, state, values, False, False), dict(shapes), u)[0]

        def third_difference(step: Array) -> tuple[Array, Array]:
            f = jax.vmap(lambda k: jnp.concatenate(list(terms(k * step * u).values())))(jnp.arange(4.0) - 1.3)
            usable = jnp.isfinite(f).all(0)
            return jnp.abs(jnp.diff(f, 3, axis=0)[0]) <= 1e-10 * (1 + jnp.abs(f).max(0)), usable

        # Short steps find a curve, and long ones a bound such as a clip.
        flat, usable = jax.vmap(third_difference)(jnp.array([1.0, 100.0]))
        reads = {name: jnp.abs(slope) > 0 for name, slope in jax.jacfwd(terms)(u).items()}
        return reads, (flat & usable).all() | ~usable[0].all(), usable[0].all()

    def in_state(found: tuple, case: tuple) -> tuple[tuple, None]:
        reads, quadratic, usable = on(*case)
        return (jax.tree.map(jnp.logical_or, found[0], reads), found[1] & quadratic, found[2] | usable), None

    row, state = np.divmod(np.arange(len(rows) * program.n_states), program.n_states)
    cases = rows[row], points[row], {name: index[state] for name, index in program.states.items()}
    none = jax.tree.map(jnp.zeros_like, jax.eval_shape(on, rows[0], points[0], program.first_state())[0])
    (reads, quadratic, usable), _ = jax.lax.scan(in_state, (none, jnp.array(True), jnp.array(False)), cases)
    return reads, quadratic & usable
