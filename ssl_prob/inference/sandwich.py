"""Standard errors that hold when the model is wrong (Huber, 1967; White, 1982).

The estimate solves ∇ log p(α) + Σ wᵢ sᵢ = 0, where sᵢ is a row's score, and wᵢ is λ if it has no label. So its
covariance is about H⁻¹ V H⁻¹, where H is the objective's negative Hessian and V = Σ wᵢ² (sᵢ - s̄)(sᵢ - s̄)ᵀ. The labeled
and the unlabeled rows each have their own mean s̄, since their numbers are given and a wrong model pulls them apart.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints

from ssl_prob.errors import ProgramError, warn
from ssl_prob.inference.estimate import Settings, weighted
from ssl_prob.inference.objective import Objective, Tilt, row_log_likelihood
from ssl_prob.inference.posterior import MAX_DENSE
from ssl_prob.information.curvature import site_jacobian
from ssl_prob.program.bind import require_finite
from ssl_prob.program.paths import General
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import Prior, unconstrain
from ssl_prob.program.rows import UNLABELED, Rows, chunk_size, chunked_x, make_rows
from ssl_prob.program.trace import Params
from ssl_prob.runtime.compiling import jit

SCORE_NUMBERS = 2**23  # in the scores of one chunk of rows
WEAK, FLAT, NULL = 1e-3, 1e-7, 1e-14  # curvatures, in units where each coordinate's own is 1
NUDGE = 0.02  # standard errors: a smooth objective is quadratic over such a step
FEW = 5  # labels of a class
_SAME_ROWS = "Pass the X, y and sample_weight that it was fitted on; if you did, fit with more steps or a lower tol."


class Expansion(NamedTuple):
    """Of the objective around u."""

    gradient: np.ndarray
    hessian: np.ndarray  # H
    variance: np.ndarray  # V


class Axes(NamedTuple):
    """H⁻¹ = Σ vector vectorᵀ / value, over the coordinates that are not at the edge of their range."""

    values: np.ndarray
    vectors: np.ndarray  # (parameters, values)
    unseen: np.ndarray  # a mask of those that are weak, and along which no row's density changes
    edge: np.ndarray  # a mask over the coordinates


def sandwich_errors(prior: Prior, pool: Pool, y: np.ndarray, params: Params, settings: Settings) -> Params:
    """For each entry of each site, on its own scale. Infinite where neither the rows nor the prior determine it."""
    _require_suitable(prior, settings)
    if not len(pool):
        raise ValueError("X has no rows. Pass the rows that the model was fitted on.")
    objective = weighted(prior, pool.plain, y, settings)
    if not objective.weight.any():
        raise ValueError("No row is labeled, and this fit learns from labeled rows alone. Pass its labels as y.")
    if objective.shares is not None or (settings.hard and objective.weight[objective.y == UNLABELED].any()):
        raise ValueError(
            "With class_shares or hard, the estimate is not the peak of a smooth sum over rows, which these errors "
            "need. Fit without that option (known shares can be constants of the program), or refit on resampled rows."
        )
    if not prior.size:
        return {}
    u = np.asarray(unconstrain(prior, params))
    require_finite(np.array([objective(u)[0]]), pool)
    around = _expansion(objective, u, settings.unlabeled_weight)
    axes = _axes(prior, around)
    distance = np.sqrt(max(around.gradient @ _newton_step(axes, around.gradient), 0))
    if axes.unseen.any() and distance < 1:  # along a symmetry the curvature is zero only at the very peak
        for _ in range(4):
            u = u + _newton_step(axes, objective(u)[1])
        axes = _axes(prior, around := _expansion(objective, u, settings.unlabeled_weight))
    flat = np.abs(axes.values) < np.where(axes.unseen, FLAT, NULL)
    _require_peak(objective, u, around, axes, flat)

    jacobian = np.asarray(site_jacobian(prior, u)) @ axes.vectors
    response = jacobian[:, ~flat] / axes.values[~flat] @ axes.vectors[:, ~flat].T
    errors = np.sqrt(np.maximum(((response @ around.variance) * response).sum(1), 0))
    errors[np.square(jacobian[:, flat]).sum(1) > 1e-8 * np.square(jacobian).sum(1)] = np.inf
    if distance > 1:
        warn(f"The fit lies {distance:.2g} standard errors from the peak for these rows. {_SAME_ROWS}")
    if axes.edge.any():
        warn(
            f"Site '{_site_of(prior, axes.edge)}' has an entry at the edge of its range, where no normal interval "
            "holds. The errors take it as known. Give the site a prior that stays off the edge."
        )
    _warn_of_few_labels(objective, params)
    return _by_site(prior, errors)


def _require_suitable(prior: Prior, settings: Settings) -> None:
    if prior.program.call.guide is not None:
        raise ProgramError(
            f"The sites {list(prior.program.inner)} are drawn from a guide, so the fit is near the peak of a noisy "
            "lower bound, and has no sandwich errors. If the latents are few, fit without the guide."
        )
    if settings.integrate:
        raise ProgramError(
            f"The effects {list(settings.integrate)} tie the rows of a group together, and these errors take rows as "
            "independent. Read the standard deviations of fit.to_arviz(X, y), which assume that the model is right."
        )
    if prior.size > MAX_DENSE:
        raise ValueError(
            f"Standard errors need a matrix over all parameters, and this model has {prior.size:,} (the limit is "
            f"{MAX_DENSE:,}). Use fewer columns, or a simpler model."
        )


def _warn_of_few_labels(objective: Objective, params: Params) -> None:
    """V is the spread that the scores have in this sample, and a few rows that are fitted closely show none."""
    program, pool, y, used = objective.prior.program, objective.pool, objective.y, objective.weight > 0
    if program.regression or used[y == UNLABELED].any():
        return
    remedy = "so these errors are too small. Add labels, or read the posterior from fit.to_arviz."
    if (fewest := np.bincount(y[used], pool.counts[used], program.n_classes).min()) < FEW:
        warn(f"A class has only {fewest:g} labeled rows, {remedy}")
    elif not program.generative and (pool.class_logits(params).argmax(1) == y)[used].all():
        warn(f"The fit separates the labeled rows perfectly, {remedy}")


def _expansion(objective: Objective, u: np.ndarray, unlabeled_weight: float) -> Expansion:
    prior, path, pool = objective.prior, objective.path, objective.pool
    used = np.flatnonzero(objective.weight > 0)
    size = min(chunk_size(path, pool.x), 1 << (SCORE_NUMBERS // prior.size).bit_length() - 1)
    blank = (objective.y == UNLABELED) & (not (prior.program.regression or prior.program.indicator))
    gradient, (hessian, variance), totals = np.zeros(len(u)), np.zeros((2, len(u), len(u))), np.zeros((2, len(u)))
    for start in range(0, len(used), size):
        part = used[start : start + size]
        weight, groups = objective.weight[part], np.array([~blank[part], blank[part]])
        rows = make_rows(path, chunked_x(path, pool.x[part], size), objective.y[part], weight, size)
        slope, curvature, scores = jax.device_get(_derivatives(prior, path, objective.tilt, u, rows, float(not start)))
        gradient, hessian, scores = gradient + slope, hessian - curvature, scores[:, : len(part)]
        variance += (scores * weight * np.where(groups[1], unlabeled_weight, 1.0)) @ scores.T
        totals += (groups * weight) @ scores.T
    for total, group in zip(totals, (~blank[used], blank[used]), strict=True):
        variance -= np.outer(total, total) / (pool.counts[used[group]].sum() or 1.0)
    if not np.isfinite(hessian + variance).all():
        site = _site_of(prior, ~np.isfinite(hessian + variance).diagonal())
        raise ValueError(f"The objective has no finite curvature along site '{site}'. Give it a firmer, smooth prior.")
    return Expansion(gradient, (hessian + hessian.T) / 2, variance)


@jit
def _derivatives(
    prior: Prior, path: General, tilt: Tilt, u: Array, rows: Rows, of_prior: float
) -> tuple[Array, Array, Array]:
    """For one chunk and so much of the prior: the gradient, the Hessian, and the scores as (parameters, rows)."""
    chunk = jax.tree.map(lambda part: part[0], rows)

    def objective(u: Array) -> tuple[Array, Array]:
        params = prior.constrain(u)
        terms = row_log_likelihood(path.log_joint(path.coefficients(params), chunk.x, chunk.values), chunk.label, tilt)
        return chunk.weight @ terms + of_prior * prior.log_prob(params), terms

    (gradient, _), along = jax.linearize(jax.grad(objective, has_aux=True), u)
    return gradient, *jax.lax.map(along, jnp.eye(len(u)))


def _axes(prior: Prior, around: Expansion) -> Axes:
    own = np.abs(around.hessian.diagonal())
    # On the way to an edge the objective levels off like an exponential, whose slope equals its curvature.
    edge = _bounded(prior) & (own < WEAK) & (np.abs(around.gradient) > 0.3 * own)
    scale = np.sqrt(np.where(own > 1e-280, own, 1.0))
    values, scaled = np.linalg.eigh((around.hessian / scale / scale[:, None])[np.ix_(~edge, ~edge)])
    vectors = np.zeros((len(own), len(values)))
    vectors[~edge] = scaled / scale[~edge, None]
    seen = ((around.variance @ vectors) * vectors).sum(0)
    return Axes(values, vectors, (np.abs(values) < WEAK) & (seen < 1e-2 * np.abs(values) + NULL), edge)


def _newton_step(axes: Axes, gradient: np.ndarray) -> np.ndarray:
    curved = ~axes.unseen & (np.abs(axes.values) > NULL)
    return axes.vectors[:, curved] @ (gradient @ axes.vectors[:, curved] / np.abs(axes.values[curved]))


def _require_peak(objective: Objective, u: np.ndarray, around: Expansion, axes: Axes, flat: np.ndarray) -> None:
    """Automatic derivatives miss the curvature that lies in a kink, so H is compared with a difference of gradients."""
    prior, units = objective.prior, np.sqrt(np.abs(around.hessian.diagonal()))
    root = axes.vectors[:, ~flat] / np.sqrt(np.abs(axes.values[~flat]))
    # A flat direction may be one that is all kinks. It has no unit of its own, so it takes a small plain step.
    root = np.hstack([root, axes.vectors[:, flat]])
    step = NUDGE * root @ np.random.default_rng(0).choice([-1.0, 1.0], root.shape[1]) / np.sqrt(max(root.shape[1], 1))
    step = np.where(_bounded(prior), step.clip(-NUDGE, NUDGE), step)
    missed = (objective(u - step)[1] - objective(u + step)[1]) / 2 - around.hessian @ step
    if not np.linalg.norm(missed @ root) < 0.25 * NUDGE:
        site = _site_of(prior, np.abs(missed * step))
        raise ProgramError(
            f"The objective is not smooth along site '{site}', so its curvature does not give errors. Replace kinks, "
            "as of a Laplace density, jnp.abs or a ReLU, by smooth forms such as SoftLaplace, or refit on resampled "
            "rows."
        )
    if (rising := ~flat & (axes.values < 0)).any():
        site = _site_of(prior, np.abs(axes.vectors[:, rising.argmax()]) * units)
        raise ValueError(f"For these rows the fit is at no peak along site '{site}', so it has no errors. {_SAME_ROWS}")


def _bounded(prior: Prior) -> np.ndarray:
    """Which coordinates are the logs or logits of something."""
    bounded = [support is not type(constraints.real) for support in prior.supports]
    return np.repeat(bounded, list(map(math.prod, prior.shapes)))


def _site_of(prior: Prior, sizes: np.ndarray) -> str:
    """The one with the largest coordinate."""
    return next(name for name, where in prior.slices.items() if np.argmax(sizes) < where.stop)


def _by_site(prior: Prior, entries: np.ndarray) -> Params:
    shapes = prior.program.parameters
    pieces = np.split(entries, np.cumsum(list(map(math.prod, shapes.values())))[:-1])
    return {name: piece.reshape(shape) for (name, shape), piece in zip(shapes.items(), pieces, strict=True)}
