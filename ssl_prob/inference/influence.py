"""What each row adds to the sandwich of each entry, from which its correction for small samples follows.

An entry moves by a · s when a row with the score s is added, where a = H⁻¹ ∇entry is its response. If h is that row's
part of H, the row supplies aᵀ h a of the entry's curvature aᵀ H a.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_prob.inference.objective import Objective, Tilt, row_log_likelihood
from ssl_prob.program.densities.paths import General
from ssl_prob.program.prior import Prior
from ssl_prob.program.rows import Rows, chunk_size, chunked_x, make_rows
from ssl_prob.runtime.blocks import as_dense
from ssl_prob.runtime.compiling import jit

SCORE_NUMBERS = 2**23  # in the scores of one chunk of rows
MAX_LEVERAGE = 0.99
STEP = 1e-4  # standard errors


class Chunk(NamedTuple):
    rows: Rows  # padded
    positions: np.ndarray  # of its real rows, in the objective's pool


class Influence(NamedTuple):
    """Sums over the rows, with a value for each entry."""

    variance: np.ndarray  # Σ (a · s)² / (1 - leverage), which in a regression is HC2
    curvature: np.ndarray  # Σ aᵀ h a: the variance, if the model is right
    effective_rows: np.ndarray  # Kish's count of the rows, weighted by their curvature
    involved_rows: np.ndarray  # the same count by its root, which one outlier hardly changes
    scattered_rows: np.ndarray  # the same count by their part of the variance, which heavy tails make small


def chunks_of(objective: Objective) -> Iterator[Chunk]:
    """The rows that have any weight, few enough at a time that their scores fit in memory."""
    path, x = objective.path, objective.pool.x
    used = np.flatnonzero(objective.weight > 0)
    size = min(chunk_size(path, x), 1 << (SCORE_NUMBERS // objective.prior.size).bit_length() - 1)
    for start in range(0, len(used), size):
        part = used[start : start + size]
        rows = make_rows(path, chunked_x(path, x[part], size), objective.y[part], objective.weight[part], size)
        yield Chunk(rows, part)


def row_terms(prior: Prior, path: General, tilt: Tilt, u: Array, chunk: Rows) -> Array:
    """The log likelihood of each row of one chunk."""
    coefficients = path.coefficients(prior.constrain(u))
    return row_log_likelihood(path.log_joint(coefficients, chunk.x, chunk.values), chunk.label, tilt)


def influence_of(
    objective: Objective, u: np.ndarray, hessian: np.ndarray, steering: np.ndarray, responses: np.ndarray
) -> Influence:
    """`responses` is (entries, parameters), and `steering` turns a score into the step whose leverage is taken."""
    whole = np.maximum(((responses @ hessian) * responses).sum(1), 1e-300)
    sums = np.zeros((6, len(responses)))
    for rows, part in chunks_of(objective):
        cases = objective.pool.counts[part]
        weight = objective.weight[part] / cases
        x = as_dense(objective.pool.x[np.resize(part, rows.label.size)])
        found = _by_row(objective.prior, objective.path, objective.tilt, u, rows, x, hessian, steering, responses)
        moves, curvatures, leverage = (weight * np.asarray(each)[..., : len(part)] for each in found)
        # A row's own step mixes all that it informs, which hides its hold on one entry, as on a small class's mean.
        leverage = np.maximum(leverage, curvatures / whole[:, None]).clip(0, MAX_LEVERAGE)
        sizes = np.abs(curvatures)
        scatter = moves**2 / (1 - leverage)
        sums += np.array([scatter, scatter**2, curvatures, sizes**2, sizes, np.sqrt(sizes)]) @ cases
    variance, scatters, curvature, squares, sizes, roots = sums
    return Influence(variance, curvature, _kish(curvature, squares), _kish(roots, sizes), _kish(variance, scatters))


def _kish(total: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """The number of equal terms that have this sum and this sum of squares."""
    return total**2 / np.maximum(squares, 1e-300)


@jit
def _by_row(
    prior: Prior,
    path: General,
    tilt: Tilt,
    u: Array,
    rows: Rows,
    dense_x: Array,
    hessian: Array,
    steering: Array,
    responses: Array,
) -> tuple[Array, Array, Array]:
    """a · s and aᵀ h a, each (entries, rows), and each row's leverage: its share of H along its own step."""
    chunk = jax.tree.map(lambda part: part[0], rows)

    def slopes(u: Array, direction: Array) -> Array:
        return jax.jvp(lambda u: row_terms(prior, path, tilt, u, chunk), (u,), (direction,))[1]

    def along(response: Array) -> tuple[Array, Array]:
        # A difference, because a second forward derivative is NaN in a state of probability 0.
        size = STEP / jnp.sqrt(jnp.maximum(response @ hessian @ response, 1e-300))
        before, after = jax.vmap(slopes, (0, None))(jnp.stack([u - size * response, u + size * response]), response)
        return (before + after) / 2, (before - after) / (2 * size)

    def leverage(row: Rows) -> Array:
        alone = jax.tree.map(lambda part: part[None], row)
        score, bend = jax.linearize(jax.grad(lambda u: row_terms(prior, path, tilt, u, alone)[0]), u)
        step = steering @ score
        return -step @ bend(step) / jnp.maximum(step @ hessian @ step, 1e-300)

    moves, curvatures = jax.lax.map(along, responses)
    return moves, curvatures, jax.vmap(leverage)(chunk._replace(x=dense_x))
