"""Standard errors that hold when the model is wrong (Huber, 1967; White, 1982).

The estimate solves ∇ log p(α) + Σ wᵢ sᵢ = 0, where sᵢ is a row's score, and wᵢ is λ if it has no label. So its
covariance is about H⁻¹ V H⁻¹, where H is the objective's negative Hessian and V = Σ wᵢ² sᵢ sᵢᵀ. Whether a row has its
label counts as part of the draw, so it may depend on x.

For small samples each row's term is divided by 1 - its leverage (MacKinnon and White, 1985), the prior's pull is added,
and the error is widened so that ±1.96 errors is Student's interval (after Bell and McCaffrey, 2002).
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints
from scipy import optimize, stats

from ssl_prob.errors import ProgramError, warn
from ssl_prob.inference.estimate import Settings, weighted
from ssl_prob.inference.influence import Influence, chunks_of, influence_of, row_terms
from ssl_prob.inference.objective import Objective, Tilt
from ssl_prob.inference.posterior import MAX_DENSE
from ssl_prob.information.quantities import Quantities, parameters_of
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.program.checks.bind import require_finite
from ssl_prob.program.densities.paths import General
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import Prior, unconstrain
from ssl_prob.program.program import Program
from ssl_prob.program.rows import Rows
from ssl_prob.program.trace import Params, run
from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.compiling import jit
from ssl_prob.runtime.internals.jaxprs import dependencies

WEAK, FLAT, NULL = 1e-3, 1e-7, 1e-14  # curvatures, in units where each coordinate's own is 1
NUDGE = 0.02  # standard errors: a smooth objective is quadratic over such a step
PRIOR_SHARE = 0.6  # of an entry's curvature, above which the prior decides it
PRIOR_PULL = 2.0  # errors by which the prior may move an entry
NO_SCATTER = 0.1  # of the variance that the model expects; labels that show less are fitted all but exactly
TWO_ROWS = 1.9  # effective ones, which are the fewest that show any scatter
MANY_ROWS = 50  # involved ones. A normal scale involves about 0.64 of its rows
SEPARATION_NUMBERS = 2**16  # in the scores of a linear programme
_SAME_ROWS = "Pass the X, y and sample_weight that it was fitted on; if you did, fit with more steps or a lower tol."
_POSTERIOR = 'or read the posterior from fit.to_arviz(X, y, method="nuts").'


class Expansion(NamedTuple):
    """Of the objective around u."""

    gradient: np.ndarray
    hessian: np.ndarray  # H
    variance: np.ndarray  # V
    prior_gradient: np.ndarray
    scores: np.ndarray  # (parameters, rows), of the last chunk of rows


class Axes(NamedTuple):
    """H⁻¹ = Σ vector vectorᵀ / value, over the coordinates that are not at the edge of their range."""

    values: np.ndarray
    vectors: np.ndarray  # (parameters, values)
    unseen: np.ndarray  # a mask of those that are weak, and along which no row's density changes
    edge: np.ndarray  # a mask over the coordinates


class Sandwich(NamedTuple):
    errors: np.ndarray  # of each entry. Infinite where no interval holds
    freedom: np.ndarray  # its degrees, for Student's interval
    inverse: np.ndarray  # H⁻¹
    variance: np.ndarray  # V


def sandwich_errors(prior: Prior, pool: Pool, labels: Likelihoods, params: Params, settings: Settings) -> Params:
    """For each entry of each site, on its own scale."""
    return (
        _by_site(prior, sandwich_of(parameters_of(prior), pool, labels, params, settings).errors) if prior.size else {}
    )


def sandwich_of(
    quantities: Quantities, pool: Pool, labels: Likelihoods, params: Params, settings: Settings
) -> Sandwich:
    prior = quantities.prior
    _require_suitable(prior, settings)
    if not len(pool):
        raise ValueError("X has no rows. Pass the rows that the model was fitted on.")
    objective = weighted(prior, pool.plain, labels, settings)
    if not objective.weight.any():
        raise ValueError("No row is labeled, and this fit learns from labeled rows alone. Pass its labels as y.")
    if objective.shares is not None or (settings.hard and objective.weight[~objective.labels.sure].any()):
        raise ValueError(
            "With class_shares or hard, the estimate is not the peak of a smooth sum over rows, which these errors "
            "need. Fit without that option (known shares can be constants of the program), or refit on resampled rows."
        )
    u = np.asarray(unconstrain(prior, params))
    require_finite(np.array([objective(u)[0]]), pool)
    around = _expansion(objective, u)
    axes = _axes(prior, around)
    distance = np.sqrt(max(around.gradient @ _newton_step(axes, around.gradient), 0))
    if axes.unseen.any() and distance < 1:  # along a symmetry the curvature is zero only at the very peak
        for _ in range(4):
            u = u + _newton_step(axes, objective(u)[1])
        around = _expansion(objective, u)
        axes = _axes(prior, around)
    flat = np.abs(axes.values) < np.where(axes.unseen, FLAT, NULL)
    _require_peak(objective, u, around, axes, flat)
    _require_overlap(objective, params, around.scores)
    if distance > 1:
        raise ValueError(f"The fit lies {distance:.2g} standard errors from the peak for these rows. {_SAME_ROWS}")
    return _errors(objective, quantities, u, around, axes, flat)


def _errors(
    objective: Objective, quantities: Quantities, u: np.ndarray, around: Expansion, axes: Axes, flat: np.ndarray
) -> Sandwich:
    """Warns of the entries that have none, or raises if little else is left."""
    prior, program = objective.prior, objective.prior.program
    jacobian = quantities.jacobian(u)
    sites = quantities.sites
    is_parameter = np.isin(sites, list(program.parameters))
    no_slope = ~np.isfinite(jacobian).all(1) | (quantities.steps(u, jacobian) & ~is_parameter)
    jacobian = np.where(no_slope[:, None], 0.0, jacobian)
    inverse = axes.vectors[:, ~flat] / axes.values[~flat] @ axes.vectors[:, ~flat].T
    responses = jacobian @ inverse
    spread = spread_sites(program)
    locates = np.repeat([name not in spread for name in program.parameters], list(map(math.prod, prior.shapes)))
    rows = influence_of(objective, u, around.hessian, locates[:, None] * inverse, responses)

    whole = (responses * jacobian).sum(1)
    of_prior = np.maximum(whole - rows.curvature, 0)
    pull = responses @ around.prior_gradient
    is_spread = np.where(is_parameter, np.isin(sites, list(spread)), ~jacobian[:, locates].any(1))
    freedom = _freedom(rows, is_spread)
    errors = (
        stats.t.ppf(0.975, freedom) / stats.norm.ppf(0.975) * np.sqrt(rows.variance + np.maximum(of_prior, pull**2))
    )

    along_axes = np.square(jacobian @ axes.vectors)
    undetermined = (along_axes[:, flat].sum(1) > 1e-8 * along_axes.sum(1)) | np.isnan(errors)
    at_edge = np.square(jacobian) @ np.where(axes.edge, 1, -1) > 0
    free = (whole > 0) & ~undetermined & ~at_edge
    by_prior = (of_prior > PRIOR_SHARE * whole) | (pull**2 > PRIOR_PULL**2 * (rows.variance + of_prior))
    if _classifies_only(objective):
        by_prior |= rows.variance < NO_SCATTER * rows.curvature
    by_prior &= free
    few = free & ~by_prior & (rows.involved_rows < MANY_ROWS)
    decided = "The prior, more than the rows, decides {}. Add labels, widen that prior, " + _POSTERIOR
    own = free & is_parameter
    if 2 * by_prior[own].sum() >= own.sum() > 0 and (few | by_prior)[own].all():
        raise ValueError("No standard errors hold. " + decided.format(_named(sites, by_prior & own)))

    withheld = {
        decided: by_prior,
        "Fewer than two rows inform {}. Add labels, " + _POSTERIOR: few & (rows.effective_rows < TWO_ROWS),
        "The error of a spread needs about 80 rows, and fewer inform {}. Add labels, " + _POSTERIOR: few & is_spread,
        "The edge of its range is reached by {}. Give it a prior that stays off the edge.": at_edge,
        "There is no slope in {}, as in a comparison. Summarise a smooth quantity, " + _POSTERIOR: no_slope,
    }
    for message, entries in withheld.items():
        if entries.any():
            warn(f"Where no interval holds, the error is infinite. {message.format(_named(sites, entries))}")
    errors = np.where(np.any([undetermined, *withheld.values()], axis=0), np.inf, errors)
    return Sandwich(errors, freedom, inverse, around.variance)


def _freedom(rows: Influence, is_spread: np.ndarray) -> np.ndarray:
    """The mean of n rows has n effective ones, and so its usual interval.

    The error of a spread rests on the few rows in the tails, so it has only as many degrees of freedom.
    """
    freedom = rows.effective_rows - 1
    freedom = np.where(is_spread, np.minimum(freedom, rows.scattered_rows), freedom)
    return np.maximum(freedom, TWO_ROWS - 1)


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


def _classifies_only(objective: Objective) -> bool:
    program = objective.prior.program
    return not (program.regression or program.uses_unlabeled)


def _require_overlap(objective: Objective, params: Params, scores: np.ndarray) -> None:
    """If one direction makes every label more probable, only the prior stops the fit (Albert and Anderson, 1984)."""
    if not _classifies_only(objective):
        return
    used = objective.weight > 0
    logits = objective.pool.class_logits(params)
    given = objective.labels.log(logits.shape[1])
    separated = (given[np.arange(len(given)), logits.argmax(1)] == 0)[used].all()
    if not separated and scores.shape[1] == used.sum() and scores.size <= SEPARATION_NUMBERS:
        scores = scores[:, np.linalg.norm(scores, axis=0) > 0]
        rising = (scores / np.linalg.norm(scores, axis=0)).T
        found = optimize.linprog(np.zeros(len(scores)), -rising, -np.ones(len(rising)), bounds=(None, None))
        separated = found.success
    if separated:
        raise ValueError(
            "The model separates the labeled rows perfectly, so they set no limit to its weights, and no standard "
            f"errors hold. Add labels, use fewer columns, {_POSTERIOR}"
        )


def _expansion(objective: Objective, u: np.ndarray) -> Expansion:
    prior = objective.prior
    gradient, of_rows = np.zeros((2, len(u)))
    hessian, variance = np.zeros((2, len(u), len(u)))
    for i, (rows, part) in enumerate(chunks_of(objective)):
        found = _derivatives(prior, objective.path, objective.tilt, u, rows, float(i == 0))
        slope, curvature, scores = jax.device_get(found)
        scores = scores[:, : len(part)]
        weight = objective.weight[part]
        gradient += slope
        of_rows += scores @ weight
        hessian -= curvature
        variance += (scores * weight**2 / objective.pool.counts[part]) @ scores.T
    if not np.isfinite(hessian + variance).all():
        site = _site_of(prior, ~np.isfinite(hessian + variance).diagonal())
        raise ValueError(f"The objective has no finite curvature along site '{site}'. Give it a firmer, smooth prior.")
    return Expansion(gradient, (hessian + hessian.T) / 2, variance, gradient - of_rows, scores)


@jit
def _derivatives(
    prior: Prior, path: General, tilt: Tilt, u: Array, rows: Rows, of_prior: float
) -> tuple[Array, Array, Array]:
    """For one chunk and so much of the prior: the gradient, the Hessian, and the scores as (parameters, rows)."""
    chunk = jax.tree.map(lambda part: part[0], rows)

    def objective(u: Array) -> tuple[Array, Array]:
        terms = row_terms(prior, path, tilt, u, chunk)
        return chunk.weight @ terms + of_prior * prior.log_prob(prior.constrain(u)), terms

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
    return ~np.isin(np.arange(prior.size), prior.positions(prior.sites_in(constraints.real)))


def _site_of(prior: Prior, sizes: np.ndarray) -> str:
    """The one with the largest coordinate."""
    return next(name for name, where in prior.slices.items() if np.argmax(sizes) < where.stop)


def _named(sites: np.ndarray, entries: np.ndarray) -> str:
    """A mask over the entries, in words. `sites` has the site of each."""
    parts = []
    for name in dict.fromkeys(sites[entries].tolist()):
        own = entries[sites == name]
        parts.append(f"site '{name}'" if own.all() else f"{own.sum():,} of the {len(own):,} entries of site '{name}'")
    return " and ".join(parts)


def _by_site(prior: Prior, entries: np.ndarray) -> Params:
    shapes = prior.program.parameters
    pieces = np.split(entries, np.cumsum(list(map(math.prod, shapes.values())))[:-1])
    return {name: piece.reshape(shape) for (name, shape), piece in zip(shapes.items(), pieces, strict=True)}


@functools.lru_cache(maxsize=8)
def spread_sites(program: Program) -> set[str]:
    """The sites that reach the rows only beside a `loc`: as a scale, a covariance or degrees of freedom."""
    names = list(program.parameters)

    def arguments(**given: Array) -> dict[str, Tree]:
        params: Params = {name: given[f"site{i}"] for i, name in enumerate(names)}
        sites = run(program.call, params, jnp.zeros((1, program.n_columns)), program.first_state())
        distributions = [sites[name]["fn"] for name in program.row_sites]
        return {"any": jax.tree.leaves(distributions), "location": [_location(each) for each in distributions]}

    reads = dependencies(arguments, **{f"site{i}": zeros for i, zeros in enumerate(program.zeros().values())})[0]
    return {name for i, name in enumerate(names) if f"site{i}" in reads["any"] - reads["location"]}


def _location(distribution: dist.Distribution) -> Tree:
    """Its `loc`, or all its arguments if it has none."""
    inner = distribution
    while not hasattr(inner, "loc") and hasattr(inner, "base_dist"):
        if isinstance(inner, dist.TransformedDistribution):
            break
        inner = inner.base_dist
    return inner.loc if hasattr(inner, "loc") else jax.tree.leaves(distribution)
