"""Scores ∇ log p in unconstrained coordinates, of which every information matrix is a sum of squares.

A direction is a row x with a weight on each state; its score is Σ weight · ∇ log p(x, state | α).
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from scipy.special import softmax

from ssl_prob.program.densities.paths import Exponential, General, PathCoefficients
from ssl_prob.program.families import Values
from ssl_prob.program.pool import coefficients
from ssl_prob.program.prior import Prior, unconstrain
from ssl_prob.program.program import Program
from ssl_prob.program.responses import responses
from ssl_prob.program.rows import chunk_size, each_chunk
from ssl_prob.program.site_density import IMPOSSIBLE
from ssl_prob.program.trace import LABEL, Params, SiteValues
from ssl_prob.runtime.blocks import BLOCK_NUMBERS, Matrix, as_dense, chunked
from ssl_prob.runtime.compiling import jit

NEGLIGIBLE = 1e-16  # the weight of a value of y
NOT_FINITE = "The program's score is not finite at these parameters. Check that they lie inside their supports."


class Point(NamedTuple):
    """A program at one value of α."""

    prior: Prior
    path: General
    params: Params
    u: np.ndarray  # (parameters,): `params` in unconstrained coordinates

    @property
    def given_x(self) -> "Point":
        """Where the scores of `conditional_directions` are taken. A regression's are those of p(y | x)."""
        return self._replace(path=self.path.given_x) if self.path.program.regression else self


def point_at(prior: Prior, path: General, params: Params) -> Point:
    prior.require_parameters()
    return Point(prior, path, params, np.asarray(unconstrain(prior, params)))


class Nodes(NamedTuple):
    """Weighted rows that stand for p(x)."""

    x: Matrix  # (nodes, columns)
    values: dict[str, np.ndarray]  # (nodes, m), in place of what the program would observe
    weight: np.ndarray  # (nodes,)

    def take(self, rows: np.ndarray | slice) -> "Nodes":
        return Nodes(self.x[rows], {name: v[rows] for name, v in self.values.items()}, self.weight[rows])

    @property
    def unlabeled(self) -> "Nodes":
        """Without a regression's y."""
        return self._replace(values={name: value for name, value in self.values.items() if name != LABEL})


def equally_weighted(x: Matrix, values: dict[str, np.ndarray] | None = None) -> Nodes:
    return Nodes(x, values or {}, np.full(x.shape[0], 1 / x.shape[0]))


def log_joint(point: Point, nodes: Nodes) -> np.ndarray:
    """log p(x, state) at each node."""
    return log_joint_of(point.path, point.params, nodes)


def log_joint_of(path: General, params: Params, nodes: Nodes) -> np.ndarray:
    size = chunk_size(path, nodes.x)
    fixed = coefficients(path, params)
    values = {name: np.asarray(chunked(v, size)) for name, v in nodes.values.items()}
    parts = [
        np.asarray(_log_joint(path, fixed, x, {name: v[i] for name, v in values.items()}))[:n]
        for i, (x, n) in enumerate(each_chunk(path, nodes.x, size))
    ]
    return np.concatenate(parts)


def whole_log_joint(path: General, fixed: PathCoefficients, x: Values, values: SiteValues) -> Array:
    return jnp.maximum(path.log_joint(fixed, x, values) + path.log_base(x, values)[:, None], IMPOSSIBLE)


_log_joint = jit(whole_log_joint)


def label_factor(p: np.ndarray) -> np.ndarray:
    """L of shape (rows, K - 1, K) with LᵀL = diag(p) - ppᵀ, its largest direction first.

    This is the Cholesky factor in the order of falling p, with no cancellation when one p is near 1.
    """
    order = np.argsort(-p, axis=1)
    ranked = np.take_along_axis(p, order, 1)
    tail = np.maximum(np.cumsum(ranked[:, ::-1], 1)[:, ::-1], 1e-300)
    length = np.sqrt(ranked[:, :-1] / tail[:, :-1] * tail[:, 1:]) * (tail[:, 1:] > 1e-300)
    k, j = np.arange(p.shape[1] - 1)[:, None], np.argsort(order, axis=1)[:, None, :]
    return length[..., None] * ((j == k) - (j > k) * p[:, None, :] / tail[:, 1:, None])


def label_directions(posterior: np.ndarray, n_classes: int) -> np.ndarray:
    """(rows, K - 1, states): the directions whose squared scores add up to I_conditional(x)."""
    by_class = posterior.reshape(len(posterior), n_classes, -1)
    p = by_class.sum(2)
    within = by_class / np.maximum(p, 1e-300)[..., None]
    return (label_factor(p)[..., None] * within[:, None]).reshape(len(p), n_classes - 1, -1)


def conditional_directions(point: Point, nodes: Nodes, seed: int = 0) -> tuple[Nodes, np.ndarray]:
    """Each node repeated once for each of its directions, and those directions."""
    program, n = point.path.program, len(nodes.weight)
    if program.regression:
        if LABEL in nodes.values:  # it was drawn with x
            return nodes, response_directions(program, np.ones(n))
        y, weight = responses(point.path, point.params, nodes.x, seed)
        rows, columns = np.nonzero(weight > NEGLIGIBLE)
        repeated = nodes.take(rows)
        repeated = repeated._replace(values=repeated.values | {LABEL: y[rows, columns, None]})
        return repeated, response_directions(program, weight[rows, columns])
    directions = label_directions(softmax(log_joint(point, nodes), axis=1), program.n_classes)
    return nodes.take(np.repeat(np.arange(n), program.n_classes - 1)), directions.reshape(-1, program.n_states)


def response_directions(program: Program, weight: np.ndarray) -> np.ndarray:
    """(..., states), for values of y with these weights."""
    return np.repeat(np.sqrt(weight)[..., None] / program.n_states, program.n_states, -1)


def outcome_directions(point: Point, nodes: Nodes) -> tuple[Nodes, np.ndarray]:
    """The same for a row as it is seen, with one of the labels or none: √p(outcome | x) · p(state | x, outcome)."""
    outcomes = outcomes_of(point.path.program)
    joint = softmax(log_joint(point, nodes), axis=1)[:, None] * outcomes
    directions = joint / np.sqrt(np.maximum(joint.sum(2, keepdims=True), 1e-300))
    return nodes.take(np.repeat(np.arange(len(joint)), len(outcomes))), directions.reshape(-1, outcomes.shape[1])


def outcomes_of(program: Program) -> np.ndarray:
    """(classes + 1, states): the states in which a row shows each label, and last those in which it shows none."""
    state = np.arange(program.n_states)
    outcome = np.where(state % 2, state // (program.n_states // program.n_classes), program.n_classes)
    return outcome == np.arange(program.n_classes + 1)[:, None]


def scores(
    point: Point, nodes: Nodes, directions: np.ndarray, jacobian: np.ndarray | None = None
) -> Iterator[np.ndarray]:
    """The score of each node's direction, in blocks of (rows, parameters).

    Given the `jacobian` of the path's coefficients, a matrix product replaces a pass back through the program a row.
    """
    program = point.path.program
    fixed = None if jacobian is None else coefficients(point.path, point.params)
    cost = point.prior.size + program.n_states * program.n_columns + point.path.row_cost
    size = 1 << min(max(BLOCK_NUMBERS // 2 // cost, 8), 1024 if jacobian is None else 4096).bit_length() - 1
    for start in range(0, len(directions), size):
        rows = np.arange(start, min(start + size, len(directions)))
        padded = np.resize(rows, size)
        block = nodes.take(padded)
        given = as_dense(block.x), block.values, directions[padded]
        if jacobian is None:
            yield np.asarray(_scores(point.prior, point.path, point.u, *given))[: len(rows)]
        else:
            yield np.asarray(_statistics(point.path, fixed, *given))[: len(rows)] @ jacobian


def _gradient(
    path: General, fixed: PathCoefficients, row: Array, own: SiteValues, direction: Array
) -> PathCoefficients:
    """Of one row's direction, in the coefficients."""
    one = jax.tree.map(lambda v: v[None], own)
    return jax.vjp(lambda c: path.log_joint(c, row[None], one)[0], fixed)[1](direction)[0]


def _row_scores(prior: Prior, path: General, u: Array, x: Array, values: SiteValues, directions: Array) -> Array:
    fixed, back = jax.vjp(lambda u: path.coefficients(prior.constrain(u)), u)
    return jax.vmap(lambda *row: back(_gradient(path, fixed, *row))[0])(x, values, directions)


def _row_statistics(path: General, fixed: PathCoefficients, x: Array, values: SiteValues, directions: Array) -> Array:
    return jax.vmap(lambda *row: ravel_pytree(_gradient(path, fixed, *row))[0])(x, values, directions)


_scores, _statistics = jit(_row_scores, 0), jit(_row_statistics, 0)


def traced_scores(prior: Prior, path: General, u: Array, x: Array, values: SiteValues, directions: Array) -> Array:
    """`scores` for one block of rows, inside a JAX transform."""
    if not isinstance(path, Exponential):
        return _row_scores(prior, path, u, x, values, directions)
    jacobian = jax.jacfwd(lambda u: ravel_pytree(path.coefficients(prior.constrain(u)))[0])(u)
    return _row_statistics(path, path.coefficients(prior.constrain(u)), x, values, directions) @ jacobian
