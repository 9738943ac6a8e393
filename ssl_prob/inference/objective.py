"""The objective that EM and MAP share.

    log p(α) + Σ labeled log Σ_y L(y) p(x, y | α) + λ Σ unlabeled log p(x | α)

L is the likelihood of a row's label: for a sure one, 1 at its class and 0 elsewhere.
The objective's gradient with respect to a path's coefficients is the E-step: on the exponential path, that
gradient is the expected sufficient statistics.
"""

import functools
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_prob.inference.shares import share_offsets
from ssl_prob.inference.solvers.lbfgs import ROUNDING
from ssl_prob.labels.evidence import FIRST_PARTIAL, UNLABELED, Likelihoods
from ssl_prob.program.densities.paths import General
from ssl_prob.program.pool import Pool, WeightedPool
from ssl_prob.program.prior import Prior, constrain
from ssl_prob.program.rows import Rows
from ssl_prob.program.site_density import IMPOSSIBLE
from ssl_prob.program.trace import Params
from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.blocks import total
from ssl_prob.runtime.compiling import jit
from ssl_prob.runtime.frequency import taken
from ssl_prob.runtime.sparse import bucket

HARD = 1e12  # an inverse temperature at which the best class takes all
FEW_NUMBERS = 2**19  # below this, carrying rows of weight zero is cheaper than compiling for a new shape


class Tilt(NamedTuple):
    """How the classes of an unlabeled row are weighed: (1/β) log Σ_y exp β(log p(x, y) + offset_y)."""

    offsets: np.ndarray  # (classes,)
    beta: np.float64
    width: np.int64  # states for each value of a label: a class's components, or 1 if labels name states
    labeled: np.ndarray | None = None  # (states,): whether each has a label, if the program says so
    partial: np.ndarray | None = None  # (lines, classes): the log likelihoods of partial labels, if there are any


def row_log_likelihood(log_joint: Array, label: Array, tilt: Tilt) -> Array:
    """(rows,), from a `log_joint` of (rows, states): log Σ_y L(y) p(x, y), with L = 1 where there is no label."""
    # States first: sums over a few states then run along the rows, which vectorises.
    unlabeled = label == UNLABELED
    low = label * tilt.width
    state = jnp.arange(log_joint.shape[1])[:, None]
    allowed = unlabeled | ((low <= state) & (state < low + tilt.width))
    if tilt.partial is not None:
        allowed |= label <= FIRST_PARTIAL
    if tilt.labeled is not None:
        allowed &= tilt.labeled[:, None] != unlabeled
    classes = jnp.where(allowed, jnp.maximum(log_joint.T, IMPOSSIBLE), IMPOSSIBLE)
    if len(classes) > len(tilt.offsets):
        classes = jax.nn.logsumexp(classes.reshape(len(tilt.offsets), -1, len(label)), axis=1)
    classes += jnp.where(unlabeled, tilt.offsets[:, None], 0.0)
    if tilt.partial is not None:
        given = jnp.where(label <= FIRST_PARTIAL, tilt.partial[jnp.maximum(FIRST_PARTIAL - label, 0)].T, 0.0)
        classes = jnp.where(jnp.isfinite(given), classes + given, IMPOSSIBLE)
    top = jax.lax.stop_gradient(classes.max(0))
    return top + jnp.log(jnp.exp(tilt.beta * (classes - top)).sum(0)) / tilt.beta


def log_likelihood(path: General, coefficients: Tree, chunk: Rows, tilt: Tilt) -> Array:
    """The weighted sum over one chunk, without the path's `log_base`."""
    log_joint, program = path.log_joint(coefficients, chunk.x, chunk.values), path.program
    if program.generative or program.n_states > program.n_classes or tilt.partial is not None:
        return chunk.weight @ row_log_likelihood(log_joint, chunk.label, tilt)
    chosen = chunk.label[:, None] == jnp.arange(program.n_states)  # nothing to sum out
    return chunk.weight @ jnp.where(chosen, jnp.maximum(log_joint, IMPOSSIBLE), 0.0).sum(1)


@dataclass(frozen=True, eq=False)
class Objective:
    prior: Prior
    pool: Pool
    y: np.ndarray  # the codes of `labels`
    weight: np.ndarray
    rows: WeightedPool
    base: float
    tilt: Tilt
    shares: np.ndarray | None = None  # the unlabeled rows' classes are held to these
    _offsets: list[np.ndarray] = field(default_factory=list)  # the last solution, as a warm start

    @property
    def path(self) -> General:
        return self.pool.path

    @property
    def labels(self) -> Likelihoods:
        return Likelihoods(self.y) if self.tilt.partial is None else Likelihoods(self.y, self.tilt.partial)

    @property
    def rounding(self) -> float:
        """About the relative error of the objective and its gradient."""
        return 1e-7 if self.pool.where.single else ROUNDING

    @functools.cached_property
    def total_weight(self) -> float:
        return float(self.weight.sum())

    def tempered(self, beta: float) -> "Objective":
        return replace(self, tilt=self.tilt._replace(beta=np.float64(beta)))

    def with_indicator(self) -> "Objective":
        """With the chance that each row has or lacks its label, which is otherwise summed out."""
        program = self.prior.program
        labeled = np.arange(program.n_states) % 2 == 1 if program.indicator else None
        return replace(self, tilt=self.tilt._replace(labeled=labeled))

    def tilted(self, params: Params) -> tuple[Tilt, float]:
        """The tilt that meets the class shares at `params`, and its Lagrange term."""
        if self.shares is None:
            return self.tilt, 0.0
        free = (self.y == UNLABELED) & (self.weight > 0)
        logits, beta = self.pool.own.class_logits(params)[free[self.pool.stretch]], self.tilt.beta
        start = self._offsets.pop() if self._offsets else self.tilt.offsets
        frequency = taken(taken(self.pool.frequency, self.pool.stretch), free[self.pool.stretch])
        offsets = share_offsets(beta * logits, self.shares, beta * start, self.pool.group, frequency) / beta
        self._offsets.append(offsets)
        return self.tilt._replace(offsets=offsets), -float(self.weight[free].sum() * self.shares @ offsets)

    def expect(self, params: Params) -> tuple[float, Tree, Tilt]:
        """The objective, its gradient with respect to the path's coefficients, and the tilt used."""
        tilt, lagrange = self.tilted(params)
        log_prior, coefficients = _prepare(self.prior, self.path, params)
        of_rows, gradient = self.rows.total(_e_step, coefficients, tilt)
        value = float(of_rows) + float(log_prior) + self.base + lagrange
        return -np.inf if value < IMPOSSIBLE * 1e-12 else value, gradient, tilt

    def __call__(self, u: np.ndarray) -> tuple[float, np.ndarray]:
        """The objective and its gradient in unconstrained coordinates."""
        if self.shares is None and self.pool.whole:
            without_base, gradient = _in_one_call(self.prior, self.path, u, next(self.rows()), self.tilt)
            value = float(without_base) + self.base
            return -np.inf if value < IMPOSSIBLE * 1e-12 else value, np.asarray(gradient)
        value, gradient, _ = self.expect(constrain(self.prior, u))
        return value, np.asarray(_pull_back(self.prior, self.path, u, gradient))


def objective_of(
    prior: Prior,
    pool: Pool,
    labels: Likelihoods,
    weight: np.ndarray,
    shares: np.ndarray | None = None,
    states: bool = False,
) -> Objective:
    """With `states`, a code names a joint state of the latents instead of a class."""
    program, pool = prior.program, pool.weighted
    y = labels.codes
    used = np.flatnonzero(weight > 0)
    few = program.generative and len(pool) * pool.path.row_cost <= FEW_NUMBERS and pool.path.name == "exponential"
    if not few and len(used) > 0 and (len(used) <= len(pool) // 2 or not program.generative):
        pool = pool.take(used)
        y = y[used]
        weight = weight[used]
    if shares is not None and not np.any((y == UNLABELED) & (weight > 0)):
        shares = None
    width = 1 if states else program.n_states // program.n_classes
    tilt = Tilt(np.zeros(program.n_classes), np.float64(1), np.int64(width))
    if len(labels.table):  # padded, so that one more kind of label seldom compiles anew
        spare = bucket(max(len(labels.table), 16)) - len(labels.table)
        tilt = tilt._replace(partial=np.pad(labels.table, ((0, spare), (0, 0))))
    base = float(pool.group.summed(weight[pool.stretch] @ pool.own.log_base)) if pool.path.has_base else 0.0
    return Objective(prior, pool, y, weight, WeightedPool(pool, y, weight), base, tilt, shares)


@jit
def _prepare(prior: Prior, path: General, params: Params) -> tuple[Array, Tree]:
    return prior.log_prob(params), path.coefficients(params)


@jit
def _e_step(path: General, coefficients: Tree, tilt: Tilt, rows: Rows) -> tuple[Array, Tree]:
    return total(lambda chunk: jax.value_and_grad(log_likelihood, 1)(path, coefficients, chunk, tilt), rows)


@jit
def _pull_back(prior: Prior, path: General, u: Array, gradient: Tree) -> Array:
    return jax.vjp(lambda u: _prepare(prior, path, prior.constrain(u)), u)[1]((1.0, gradient))[0]


@jit
def _in_one_call(prior: Prior, path: General, u: Array, rows: Rows, tilt: Tilt) -> tuple[Array, Array]:
    (log_prior, coefficients), back = jax.vjp(lambda u: _prepare(prior, path, prior.constrain(u)), u)
    value, gradient = _e_step(path, coefficients, tilt, rows)
    return value + log_prior, back((1.0, gradient))[0]
