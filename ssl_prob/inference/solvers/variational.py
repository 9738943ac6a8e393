"""Maximise a guided program's evidence lower bound by stochastic gradients, after Kingma et al. (2014).

    log p(α) + Σ labeled [L(x, y) + a log q(y | x)] + λ Σ unlabeled Σ_y q(y | x) [L(x, y) - log q(y | x)]

Without a classifier q(y | x) in the guide the best one is used, and an unlabeled row gives log Σ_y exp L(x, y).
A partial label is summed like a blank, with its log likelihood added to L(x, y) and to log q(y | x).
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from scipy.special import logsumexp

from ssl_prob.inference.objective import Objective, Tilt
from ssl_prob.inference.solver import Estimate, solve
from ssl_prob.inference.solvers.map import Minibatch, MinibatchState, default_optimizer
from ssl_prob.inference.solvers.start import seeded
from ssl_prob.labels.evidence import UNLABELED
from ssl_prob.program.checks.bind import require_finite
from ssl_prob.program.densities.guide import Bound, label_terms
from ssl_prob.program.densities.paths import General, by_class
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import Prior, log_prior
from ssl_prob.program.program import Integrand
from ssl_prob.program.site_density import IMPOSSIBLE
from ssl_prob.program.trace import Params
from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.blocks import BLOCK_NUMBERS, as_dense
from ssl_prob.runtime.compiling import jit_with

BATCH_SIZE = 64
FEWEST_BATCHES = 16  # in a pass, so that a few rows get as fair a training as many
WARM_UP = 16  # passes on the labeled rows alone, so that the classes start with their names
CLASSIFIER_WEIGHT = 0.1  # of the mean log q(y | x), for each row that is fitted: Kingma et al.'s α / N
BLANK, SURE, PARTIAL = range(3)  # the kinds of row, which have batches of their own


class Batches(NamedTuple):
    """The axes (batch, row in batch) come first. A row that comes up twice in a pass has half its weight each time."""

    x: Array
    label: Array  # a class; of a partial label, the log likelihood of each class
    weight: Array


def maximise_bound(
    objective: Objective,
    start: Params | None,
    optimizer: optax.GradientTransformation | None,
    batch_size: int | None,
    max_steps: int,
    tol: float,
    rng: np.random.Generator,
) -> Estimate[Params]:
    program = objective.prior.program
    solver = Ascent(objective, optimizer or default_optimizer(program), batch_size or BATCH_SIZE, tol, rng)
    if start is None:
        start, labeled = seeded(objective.prior, objective.pool, rng), objective.y != UNLABELED
        if labeled.any() and objective.weight[~labeled].any():
            alone = replace(objective, weight=objective.weight * labeled)
            start = solve(replace(solver, objective=alone, tol=0.0), start, min(WARM_UP, max_steps)).params
    return solve(solver, start, max_steps)


@dataclass(frozen=True)
class Ascent(Minibatch):
    """Each batch has `batch_size` labeled rows and as many others, and each row a fresh draw from the guide.

    A pass is scored on draws that never change and are never trained on, so that two passes can be compared.
    """

    def _unit(self, u: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return np.ones(len(u))

    def _value(self, params: Params) -> tuple[float, Tilt]:
        objective, rng, total = self.objective, np.random.default_rng(0), 0.0
        for block in self._blocks(rng):
            total += float(_total(self._single, objective.path, params, self._weight, block, rng.integers(2**31)))
        value = total + float(log_prior(objective.prior, params))
        return -np.inf if value < IMPOSSIBLE * 1e-12 else value, objective.tilt

    def _epoch(self, state: MinibatchState) -> tuple[Array, optax.OptState]:
        objective, carry = self.objective, (state.z, state.optimizer)
        numbers = self._weight, float(np.prod(self._layout)), objective.total_weight, state.damping
        for block in self._blocks(self.rng):
            given = objective.prior, objective.path, block, self.rng.integers(2**31), *numbers
            carry = _pass(self.optimizer, self._single, *given, *carry)
        return carry

    @functools.cached_property
    def _kinds(self) -> dict[int, np.ndarray]:
        """The positions of the rows of each kind that has any."""
        labels = self.objective.labels[self._used]
        masks = {SURE: labels.sure, BLANK: ~labels.known, PARTIAL: labels.partial}
        return {kind: self._used[mask] for kind, mask in masks.items() if mask.any()}

    @functools.cached_property
    def _weight(self) -> float:
        """a, which is at least what log q(y | x) would have in a likelihood."""
        labeled = self.objective.weight[self._used][self.objective.labels.known[self._used]].sum()
        return max(1.0, float(CLASSIFIER_WEIGHT * self.objective.total_weight / labeled)) if labeled else 0.0

    @property
    def _single(self) -> bool:
        return self.objective.pool.where.single

    @property
    def _size(self) -> int:
        return min(self.batch_size, max(len(self.objective.y), BATCH_SIZE))

    @functools.cached_property
    def _layout(self) -> tuple[int, int]:
        """Blocks in a pass, and batches in a block."""
        batches = max(FEWEST_BATCHES, *(-(-len(rows) // self._size) for rows in self._kinds.values()))
        blocks = min(batches, -(-batches * self._size * self.objective.pool.x.shape[1] // BLOCK_NUMBERS))
        return blocks, -(-batches // blocks)

    def _blocks(self, rng: np.random.Generator) -> Iterator[dict[int, Batches]]:
        x, y, shape = self.objective.pool.x, self.objective.y, (*self._layout, self._size)
        order = {kind: np.resize(rng.permutation(rows), shape) for kind, rows in self._kinds.items()}
        visits = sum(np.bincount(rows.ravel(), minlength=len(y)) for rows in order.values())
        weight = self.objective.weight / np.maximum(visits, 1)

        def batches(kind: int, rows: np.ndarray) -> Batches:
            values = as_dense(x[rows.ravel()])
            n_classes = self.objective.prior.program.n_classes
            label = self.objective.labels[rows].log(n_classes) if kind == PARTIAL else y[rows]
            return Batches(*jax.device_put((np.asarray(values, float).reshape(*rows.shape, -1), label, weight[rows])))

        return ({kind: batches(kind, rows[block]) for kind, rows in order.items()} for block in range(shape[0]))


def class_bounds(pool: Pool, params: Params) -> np.ndarray:
    """L(x, y) for each row and class, at the fixed draws."""
    terms = logsumexp(pool.weighted.log_joint(params).reshape(len(pool), pool.path.program.n_classes, -1), axis=2)
    require_finite(terms.max(1), pool)
    return terms


def row_bound(path: General, params: Params, a: Array, kind: int, row: Array, label: Array, key: Array) -> Array:
    """One row's term of the objective, at one draw. A row with a sure label is run in its own class alone."""
    labeled = kind == SURE
    program, bound = path.program, cast(Bound, path.program.integral)
    width = program.n_states // program.n_classes
    wanted = label * width + jnp.arange(width) if labeled else jnp.arange(program.n_states)
    states = {name: jnp.asarray(index)[wanted] for name, index in program.states.items()}

    def in_state(state: dict[str, Array]) -> Array:
        return bound.log_weight(Integrand(program, params, row, state, {}, path.gaps, True), bound.drawing(key))

    terms = by_class(jnp.maximum(jax.vmap(in_state)(states), IMPOSSIBLE), 1 if labeled else program.n_classes)
    if labeled and program.call.label_terms:
        return terms[0] + label_terms(program, params, row, {name: index[0] for name, index in states.items()})
    if kind == PARTIAL:
        label = jnp.maximum(label, IMPOSSIBLE)
        terms += label
    if not bound.classifies:
        return jax.nn.logsumexp(terms)
    log_q = bound.log_classifier(program, params, row)
    if kind == PARTIAL:
        given = jax.nn.log_softmax(log_q + label)
        of_classifier = 0.0 if program.call.label_terms else a * jax.nn.logsumexp(log_q + label)
        return jnp.exp(given) @ (terms - given) + of_classifier
    return terms[0] + a * log_q[label] if labeled else jnp.exp(log_q) @ (terms - log_q)


def _batch_bound(params: Params, path: General, a: Array, batch: dict[int, Batches], key: Array) -> Array:
    total = jnp.zeros(())
    for kind, (x, label, weight) in batch.items():
        keys = jax.random.split(jax.random.fold_in(key, kind), len(x))
        total += weight @ jax.vmap(functools.partial(row_bound, path, params, a, kind))(x, label, keys)
    return total


def _in_precision(single: bool, function: Callable[..., Tree], *arguments: Tree) -> Tree:
    """Inside compiled code: only the work on the rows is done in float32."""
    if not single:
        return function(*arguments)
    narrow = {"float64": jnp.float32, "int64": jnp.int32}
    arguments = jax.tree.map(lambda v: v.astype(narrow[str(v.dtype)]) if str(v.dtype) in narrow else v, arguments)
    with jax.enable_x64(False):
        result = function(*arguments)
    return jax.tree.map(lambda v: v.astype(float), result)


def _keys(seed: Array, block: dict[int, Batches]) -> Array:
    return jax.random.split(jax.random.key(seed), len(next(iter(block.values())).x))


@jit_with(small=0, static=1)
def _total(single: bool, path: General, params: Params, a: Array, block: dict[int, Batches], seed: Array) -> Array:
    of_batch = functools.partial(_in_precision, single, _batch_bound, params, path, a)
    return jax.lax.map(lambda both: of_batch(*both), (block, _keys(seed, block))).sum()


@jit_with(small=0, static=2)
def _pass(
    optimizer: optax.GradientTransformation,
    single: bool,
    prior: Prior,
    path: General,
    block: dict[int, Batches],
    seed: Array,
    a: Array,
    n_batches: Array,
    n_rows: Array,
    damping: Array,
    u: Array,
    state: optax.OptState,
) -> tuple[Array, optax.OptState]:
    def with_log_prior(u: Array) -> tuple[Array, Params]:
        params = prior.constrain(u)
        return prior.log_prob(params), params

    def loss(u: Array, batch: dict[int, Batches], key: Array) -> tuple[Array, Array]:
        """Minus the objective for each row, and its gradient."""
        (log_p, params), back = jax.vjp(with_log_prior, u)
        value, slopes = _in_precision(single, jax.value_and_grad(_batch_bound), params, path, a, batch, key)
        (gradient,) = back((1.0, jax.tree.map(lambda slope: n_batches * slope, slopes)))
        return -(log_p + n_batches * value) / n_rows, -gradient / n_rows

    def step(carry: tuple, given: tuple) -> tuple[tuple, None]:
        u, state = carry
        value, gradient = loss(u, *given)
        extras = {"value": value, "grad": gradient, "value_fn": lambda u: loss(u, *given)[0]}
        update, state = optax.with_extra_args_support(optimizer).update(gradient, state, u, **extras)
        return (u + damping * update, state), None

    return jax.lax.scan(step, (u, state), (block, _keys(seed, block)))[0]
