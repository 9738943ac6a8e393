"""The objective with the effects b integrated out, as a function of the other parameters θ.

Laplace's approximation, which lme4 and TMB use, expands the log joint density f at the conditional mode:

    L(θ) = f(θ, b̂) - ½ log det(H / 2π)

Where the groups are independent and have one or two effects each, Gauss-Hermite nodes in the units of H correct it.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import csr_array

from ssl_prob.errors import ProgramError
from ssl_prob.inference.effects import sparsity
from ssl_prob.inference.effects.arrow import Cholesky, cheapest_arrow, cholesky, components
from ssl_prob.inference.effects.joint import COPIES, Data, Sites, log_prior, prior_change, row_terms, rows_of
from ssl_prob.inference.effects.mode import (
    Problem,
    checkpointed,
    expanded,
    expansion,
    mode,
    prior_problem,
    with_rows,
)
from ssl_prob.inference.objective import Objective
from ssl_prob.program.prior import Prior, centre, unconstrain
from ssl_prob.program.rows import Rows
from ssl_prob.program.site_density import IMPOSSIBLE
from ssl_prob.program.trace import Params
from ssl_prob.runtime.blocks import total
from ssl_prob.runtime.compiling import ONCE, jit_with

NODES = {1: 25, 2: 9}  # along each axis, by the number of effects in a group
PRIOR_POINTS = 16  # for `prior_change`, if the prior is not normal


class Rule(NamedTuple):
    """How the integral is taken."""

    exact: bool = False  # the density is normal in the effects
    nodes: int = 1  # along each axis; one node is Laplace's approximation
    prior_points: int = 1

    def __str__(self) -> str:
        if self.nodes > 1:
            return f"by adaptive Gauss-Hermite quadrature, with {self.nodes} nodes an effect"
        return "exactly, by Laplace's method on a normal density" if self.exact else "by Laplace's approximation"


@dataclass(eq=False)
class Marginal:
    """Each search for the mode starts from that of the best θ so far."""

    sites: Sites
    problem: Problem
    rule: Rule
    reads: csr_array  # (rows, effects)
    best: np.ndarray  # u
    best_value: float = -np.inf

    @property
    def fixed(self) -> np.ndarray:
        """Where θ lies in u."""
        prior = self.problem.prior
        return prior.positions(name for name in prior.program.parameters if name not in self.sites)

    def with_fixed(self, theta: np.ndarray) -> np.ndarray:
        u = self.best.copy()
        u[self.fixed] = theta
        return u

    def at(self, theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """L, its gradient, and u at the conditional mode."""
        u, failed = self.with_fixed(theta), np.full(len(theta), np.nan)
        if (found := mode(self.sites, self.problem, u)) is None:
            return -np.inf, failed, u
        value, gradient = jax.device_get(_value_and_gradient(self.sites, self.rule, self.problem, found.u))
        if not np.isfinite(value):
            return -np.inf, failed, found.u
        if value > self.best_value:
            self.best, self.best_value = found.u, float(value)
        return float(value), gradient[self.fixed], found.u

    def __call__(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        return self.at(theta)[:2]


def marginal_of(sites: Sites, objective: Objective, params: Params, also: csr_array | None = None) -> Marginal:
    """With the sparsity that shows at `params`. The rows `also` read these effects."""
    prior, pool = objective.prior, objective.pool.unlowered
    u, rows = np.array(unconstrain(prior, params)), rows_of(pool, objective.y, objective.weight)
    reads, tied = sparsity.reads(sites, prior, pool.path, u, rows)[: len(pool)], sparsity.ties(sites, prior, u)
    reads = reads if also is None else reads + also
    most = int(np.diff(reads.indptr).max())
    if len(pool) * most**2 > sparsity.MAX_NUMBERS:
        raise sparsity.too_large(sites, f"each of {len(pool):,} rows reads up to {most:,} of the effects")
    arrow = cheapest_arrow(csr_array(reads.T @ reads + tied), sparsity.owners(sites, prior))
    height, width = arrow.shape
    colour = sparsity.colours(reads)
    n_colours = int(colour.max()) + 1
    numbers = max(height * width, (components(tied)[1].max() + 1) * prior.size, len(pool) * n_colours**2)
    if numbers > sparsity.MAX_NUMBERS:
        raise sparsity.too_large(sites, f"of their {len(colour):,} effects, up to {width:,} are tied to each other")
    nodes = 1 if len(arrow.shared) else NODES.get(width, 1)
    if (copies := max(nodes**width if nodes > 1 else 1, n_colours**2)) > COPIES:
        rows = rows_of(pool, objective.y, objective.weight, copies)
    data = Data(pool.path, rows, objective.tilt)
    problem = jax.device_put(with_rows(sites, prior_problem(sites, prior, tied, arrow), data, reads, colour))
    rule = Rule(exact=True)
    if not all(_is_normal(sites, problem, at) for at in (u, np.asarray(unconstrain(prior, centre(prior))))):
        rule = Rule(False, nodes, 1 if nodes == 1 or sparsity.has_normal_prior(sites, prior, u) else PRIOR_POINTS)
    return Marginal(sites, problem, rule, reads, u)


def require_mode(marginal: Marginal) -> None:
    """Where the joint density itself is not finite, the caller knows the likelier causes."""
    joint = expanded(marginal.sites, marginal.problem, marginal.best).value
    if not np.isfinite(marginal(marginal.best[marginal.fixed])[0]) and IMPOSSIBLE * 1e-12 < joint < np.inf:
        raise ProgramError(
            f"The density has no smooth peak in the sites {list(marginal.sites)}, so they cannot be integrated out. "
            "Give them a proper prior, and avoid kinks such as those of a Laplace distribution, jnp.abs or jnp.clip."
        )


def marginal_value(sites: Sites, objective: Objective, params: Params) -> float:
    """L at the other parameters of `params`."""
    marginal = marginal_of(sites, objective, params)
    require_mode(marginal)
    return marginal.best_value


def marginal_log_likelihood(sites: Sites, objective: Objective, params: Params) -> float:
    """L without the terms of the prior that have nothing to do with the effects."""
    prior, u = objective.prior, np.array(unconstrain(objective.prior, params))
    moved = u.copy()
    moved[prior.positions(sites)] += np.random.default_rng(0).normal(size=len(prior.positions(sites)))
    here, there = (jax.device_get(_prior_terms(prior, at)) for at in (u, moved))
    others = [name for name in here if name not in sites and (name in params or here[name] == there[name])]
    return marginal_value(sites, objective, params) - sum(float(here[name]) for name in others)


@jit_with(small=ONCE)
def _prior_terms(prior: Prior, u: Array) -> dict[str, Array]:
    return prior.terms(prior.constrain(u)).log_prob


def _is_normal(sites: Sites, problem: Problem, u: np.ndarray) -> bool:
    """Whether the expansion holds a long step away: the trapezoid rule is then exact, and the curvature constant."""
    rng, index = np.random.default_rng(0), problem.prior.positions(sites)
    u, step = u + 1e-3 * rng.normal(size=len(u)), np.zeros(len(u))
    step[index] = rng.normal(size=len(index))
    here, there = jax.device_get([expanded(sites, problem, at) for at in (u, u + step)])
    with np.errstate(all="ignore"):
        change = (here.gradient + there.gradient) @ step[index] / 2
        straight = np.isclose(there.value, here.value + change, rtol=1e-11, atol=1e-9)
        return bool(straight and np.allclose(here.curvature, there.curvature, rtol=1e-9, atol=0))


def log_marginal(sites: Sites, rule: Rule, problem: Problem, u: Array) -> tuple[Array, Cholesky]:
    """L, if u holds the conditional mode."""
    here = expansion(sites, problem, u)
    factor = cholesky(problem.arrow, here.curvature)
    value = here.value - factor.half_log_det + len(here.gradient) * np.log(2 * np.pi) / 2
    return value + (_correction(sites, rule, problem, u, factor) if rule.nodes > 1 else 0.0), factor


def _correction(sites: Sites, rule: Rule, problem: Problem, u: Array, factor: Cholesky) -> Array:
    """Σ over groups of log E[exp(f(b̂ + L⁻ᵀz) - f(b̂) + ½|z|²)], for a standard normal z."""
    prior, arrow, data, index = problem.prior, problem.arrow, problem.data, problem.prior.positions(sites)
    assert data is not None
    blocks, slots = arrow.empty.shape
    points, weights = np.polynomial.hermite_e.hermegauss(rule.nodes)
    grid = np.array(list(itertools.product(range(rule.nodes), repeat=slots)))
    z, log_weights = points[grid], np.log(weights / weights.sum())[grid].sum(1)
    offsets = jax.vmap(lambda z: factor.coloured(jnp.broadcast_to(z, (blocks, slots)), jnp.zeros(0)))(z)
    steps = jnp.zeros((len(z), len(u))).at[:, index].set(offsets)

    def of_chunk(both: tuple[Rows, Array]) -> Array:
        chunk, effects = both
        terms = jax.vmap(lambda step: row_terms(prior, data, u + step, chunk), out_axes=1)(steps)
        at_mode = terms[:, len(z) // 2, None]  # the middle node is z = 0
        return jax.ops.segment_sum(terms - at_mode, arrow.block[effects].min(1), blocks)

    of_prior = jax.vmap(lambda step: prior_change(sites, prior, u, step, rule.prior_points)[index], out_axes=1)(steps)
    change = total(checkpointed(of_chunk, data), (data.rows, problem.read))
    change += jax.ops.segment_sum(of_prior, arrow.block[:-1], blocks)
    return jax.nn.logsumexp(change + (1 - arrow.empty) @ (z.T**2 / 2) + log_weights, axis=1).sum()


@jit_with(static=2)
def _value_and_gradient(sites: Sites, rule: Rule, problem: Problem, u: Array) -> tuple[Array, Array]:
    """The mode moves with θ, so dL/dθ = ∂L/∂θ + ∂²f/∂θ∂b H⁻¹ ∂L/∂b (Kristensen et al., 2016)."""
    prior, data, index = problem.prior, problem.data, problem.prior.positions(sites)
    assert data is not None

    def log_joint(u: Array) -> Array:
        def of_chunk(chunk: Rows) -> Array:
            return row_terms(prior, data, u, chunk).sum()

        return log_prior(sites, prior, u) + total(checkpointed(of_chunk, data), data.rows)

    (value, factor), gradient = jax.value_and_grad(log_marginal, 3, has_aux=True)(sites, rule, problem, u)
    direction = jnp.zeros_like(u).at[index].set(factor.solve(gradient[index]))
    # The value's own term makes up for what is left of the way to the mode.
    left, through_mode = jax.value_and_grad(lambda u: jax.jvp(log_joint, (u,), (direction,))[1])(u)
    return value + left, gradient + through_mode
