"""Densities, the information and the risk as JAX functions of α, for `sp.pure`. What has no answer is NaN."""

from dataclasses import replace
from typing import NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints

from ssl_prob.errors import ProgramError
from ssl_prob.information.risk import Sample, covariance, excess_risk, expected_hessian
from ssl_prob.information.scores import outcomes_of, traced_scores
from ssl_prob.information.traced_nodes import Expectation, TracedNodes, log_joint, nodes_at
from ssl_prob.program.checks.unsound import traced_unsound_rows
from ssl_prob.program.densities.guide import bound_of
from ssl_prob.program.densities.paths import General, by_class
from ssl_prob.program.families import Values
from ssl_prob.program.prior import Prior
from ssl_prob.program.program import Program
from ssl_prob.program.site_density import IMPOSSIBLE
from ssl_prob.program.trace import LABEL, Params
from ssl_prob.runtime.blocks import BLOCK_NUMBERS, total

SLACK = 0.01  # by which a value may miss its support, as a step of finite differences does on a simplex
CORNERED = dist.Laplace, dist.AsymmetricLaplace, dist.AsymmetricLaplaceQuantile


class Matrices(NamedTuple):
    """The information in one row, each (parameters, parameters) in unconstrained coordinates."""

    joint: Array
    marginal: Array
    conditional: Array


class MatricesNotAtRandom(NamedTuple):
    """The same for a program with a site `labeled`."""

    joint: Array
    marginal: Array
    conditional: Array
    observed_data: Array  # in a row as it is seen: x, and its label or the lack of one


def log_joint_by_class(path: General, params: Params, x: Values) -> Array:
    terms = by_class(log_joint(_with_free_guide(path), params, x, {}), path.program.n_classes)
    return jnp.where(terms < IMPOSSIBLE / 2, -jnp.inf, terms)


def probabilities(path: General, params: Params, x: Values) -> Array:
    logits = jnp.maximum(_with_free_guide(path).class_logits(path.coefficients(params), x, {}), IMPOSSIBLE)
    return jax.nn.softmax(logits) * jnp.where(logits.max(1, keepdims=True) > IMPOSSIBLE / 2, 1.0, jnp.nan)


def _with_free_guide(path: General) -> General:
    """Scores hold a guide's weights still, which would hide them from a user's gradient."""
    if (bound := bound_of(path.program)) is None:
        return path
    return replace(path, program=replace(path.program, integral=replace(bound, own=())))


def in_support(prior: Prior, params: Params) -> Array:
    params = jax.lax.stop_gradient(params)
    bijection, inside = prior.terms(params).bijection, [jnp.array(True)]
    for name, support in zip(prior.program.parameters, prior.supports, strict=True):
        value, onto = params[name], bijection[name]
        if support is type(constraints.simplex):
            inside += [jnp.all(value >= 0), jnp.all(jnp.abs(value.sum(-1) - 1) <= SLACK)]
        elif support is not type(constraints.real):
            again = onto(jnp.nan_to_num(onto.inv(value), nan=jnp.nan, posinf=36.0, neginf=-36.0))
            inside.append(jnp.all(jnp.abs(again - value) <= SLACK * jnp.abs(value).max(initial=1e-4)))
    return jnp.stack(inside).all()


def sound_rows(path: General, x: Array) -> Array:
    """What `bind` checks of plain rows: none lies outside a site's support, or makes JAX index outside an array."""
    program, x = path.program, jax.lax.stop_gradient(x)
    sound = ~traced_unsound_rows(program, x) if program.hazards else jnp.ones(x.shape[0], bool)
    for site in program.observed.values():
        if site.columns is not None and not (site.masked or site.has_codes):
            sound &= ~((x[:, site.columns] < site.bounds[0]) | (x[:, site.columns] > site.bounds[1])).any(1)
    return sound


def information(expectation: Expectation, params: Params) -> Matrices | MatricesNotAtRandom:
    """NaN if `params` lie outside their supports, or the nodes do not hold the mass of p(x)."""
    prior, path = expectation.prior, expectation.path
    u = _smooth_only(path.program, prior.unconstrain(_normalised(prior, params)))
    nodes = nodes_at(expectation, u)
    size = max(1, 2 * BLOCK_NUMBERS // (path.program.n_classes * (prior.size + path.row_cost)))
    if len(nodes.weight) <= size:
        sums = _sums(expectation, u, nodes)
    else:
        sums = total(jax.checkpoint(lambda chunk: _sums(expectation, u, chunk)), _in_chunks(nodes, size))
    marginal, conditional, *seen = (sums + sums.mT) * jnp.where(in_support(prior, params), 0.5, jnp.nan)
    if not seen:
        return Matrices(marginal + conditional, marginal, conditional)
    # The chance of a label is no part of p(x, y), and rounding must not pass for information about it.
    informed = jnp.diagonal(marginal + conditional) > 1e4 * jnp.finfo(u.dtype).eps ** 2 * jnp.diagonal(seen[0])
    marginal, conditional = (matrix * jnp.outer(informed, informed) for matrix in (marginal, conditional))
    return MatricesNotAtRandom(marginal + conditional, marginal, conditional, seen[0])


def _smooth_only(program: Program, u: Array) -> Array:
    """u, which refuses to be differentiated if a score jumps at a place that moves with it. That term would be lost."""
    sites = program.observed | ({LABEL: program.response} if program.regression and program.response else {})
    if not (names := [name for name, site in sites.items() if issubclass(site.distribution, CORNERED)]):
        return u

    def refuse(*_: object) -> NoReturn:
        raise ProgramError(
            f"The density of site '{names[0]}' has a corner, so the gradient of its information would be wrong. Use a "
            "smooth one, such as SoftLaplace, or compare values."
        )

    guarded = jax.custom_jvp(lambda u: u)
    guarded.defjvp(refuse)
    return guarded(u)


def _normalised(prior: Prior, params: Params) -> Params:
    """The coordinates of a simplex ignore its last entry, which would then have no gradient."""
    simplexes = prior.sites_in(constraints.simplex)
    return params | {name: params[name] / params[name].sum(-1, keepdims=True) for name in simplexes}


def _sums(expectation: Expectation, u: Array, nodes: TracedNodes) -> Array:
    """With s_y = ∇ log p(x, y) and s = Σ p(y | x) s_y: E[s sᵀ], and E[(s_y - s)(s_y - s)ᵀ].

    If the program says which rows get a label, the third is for the row as it is seen.
    """
    prior, path, program = expectation.prior, expectation.path, expectation.path.program
    terms = log_joint(path, prior.constrain(u), nodes.x, nodes.values)

    def scored(members: Array) -> tuple[Array, Array]:
        """p(set | x) and ∇ log p(x, set), for a mask over the states."""
        own = jnp.where(members, terms, 2 * IMPOSSIBLE)
        p = jnp.exp(jax.nn.logsumexp(own, 1) - jax.nn.logsumexp(terms, 1))
        return p, traced_scores(prior, path, u, nodes.x, nodes.values, jax.nn.softmax(own))

    def squares(p: Array, scores: Array) -> Array:
        return jnp.einsum("kni,knj->ij", (nodes.weight * p)[..., None] * scores, scores)

    p, scores = jax.vmap(scored)(jnp.eye(program.n_classes, dtype=bool).repeat(terms.shape[1] // program.n_classes, 1))
    mean = (p[..., None] * scores).sum(0, keepdims=True) * program.generative  # or else its expectation is 0
    if program.regression and program.generative:  # each node has its own y
        of_x = {name: value for name, value in nodes.values.items() if name != LABEL}
        states = jax.nn.softmax(log_joint(path, prior.constrain(u), nodes.x, of_x))
        mean = traced_scores(prior, path, u, nodes.x, of_x, states)[None]
    sums = [squares(jnp.ones((1, 1)), mean), squares(p, scores - mean)]
    if program.indicator:
        sums.append(squares(*jax.vmap(scored)(jnp.asarray(outcomes_of(program)))))
    return jnp.stack(sums)


def _in_chunks(nodes: TracedNodes, size: int) -> TracedNodes:
    n = len(nodes.weight)
    size = -(-n // -(-n // size))  # as even as they can be
    index = jnp.arange(n + -n % size).reshape(-1, size)
    chunks = jax.tree.map(lambda part: part[index % n], nodes)
    return chunks._replace(weight=chunks.weight * (index < n))


def risk(matrices: Matrices | MatricesNotAtRandom, sample: Sample) -> Array:
    """Infinite if these rows leave some prediction undetermined."""
    hessian, whole = expected_hessian(matrices.marginal, matrices.conditional, sample), matrices.joint
    if isinstance(matrices, MatricesNotAtRandom):  # as in `Mechanism`
        as_seen = (sample.n_labeled + sample.n_unlabeled) * matrices.observed_data
        hessian, whole = jnp.where(sample.n_unlabeled > 0, as_seen, hessian), whole + matrices.observed_data
    # The second term keeps a coordinate that only rounding determines from being scaled up to 1.
    rows, rounding = sample.n_labeled + sample.weight * sample.n_unlabeled, jnp.finfo(hessian.dtype).eps ** 0.5
    size = jnp.diagonal(hessian) + rounding * jnp.where(rows > 0, rows, 1) * jnp.diagonal(whole)
    scale = jax.lax.stop_gradient(jnp.where(size > 0, size, 1.0) ** -0.5)
    hessian, marginal, conditional = (m * scale * scale[:, None] for m in (hessian, *matrices[1:3]))
    inverse = generalised_inverse(hessian)
    null = jnp.eye(len(scale)) - inverse @ hessian
    missed = jnp.vdot(null, conditional @ null) > 100 * rounding * jnp.trace(conditional)
    found = excess_risk(covariance(inverse, marginal, sample), conditional)
    valid = (sample.n_labeled >= 0) & (sample.n_unlabeled >= 0) & (sample.weight >= 0)
    return jnp.where(valid, jnp.where(missed, jnp.inf, found), jnp.nan)


def equivalent_labels(matrices: Matrices | MatricesNotAtRandom, sample: Sample) -> Array:
    """The risk of n labels alone is that of one label over n."""
    both, one = risk(matrices, sample), risk(matrices, Sample(1.0, 0.0))
    usable = (both != 0) & ~jnp.isinf(both)
    # If no label is ever in doubt, every row that counts at all is as good as labeled.
    most = sample.n_labeled + sample.n_unlabeled * (sample.weight * jnp.trace(matrices.marginal) > 0)
    return jnp.where(usable, one / jnp.where(usable, both, 1.0), jnp.where(both == 0, most, 0.0))


@jax.custom_jvp
def generalised_inverse(matrix: Array) -> Array:
    """G with A G A = A, for a non-negative A scaled to a diagonal of at most 1.

    It is the inverse of the largest block of coordinates that A determines, and 0 elsewhere: Goodnight's sweep
    operator, with the largest pivot first. It calls no LAPACK, so JAX can batch it and export it to any platform.
    """
    size = len(matrix)
    least = 1e-11 if matrix.dtype == jnp.float64 else 2e-5

    def sweep(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        a, swept = carry
        free = jnp.where(swept, 0.0, jnp.diagonal(a))
        here = (jnp.arange(size) == free.argmax()) & (free > least)
        column, pivot = (a * here).sum(1), jnp.maximum(free.max(), least)
        a = jnp.where(here[:, None] | here, 0.0, a - jnp.outer(column, column) / pivot)
        edge = jnp.outer(jnp.where(here, -0.5, column) / pivot, here)
        return a + edge + edge.T, swept | here

    a, swept = jax.lax.fori_loop(0, size, sweep, (matrix, jnp.zeros(size, bool)))
    return -a * (swept[:, None] & swept)


@generalised_inverse.defjvp
def _tangent(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = generalised_inverse(*primals)
    return inverse, -inverse @ tangents[0] @ inverse
