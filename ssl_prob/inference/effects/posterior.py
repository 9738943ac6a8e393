"""Draws from the posterior of a program with random effects, whose joint density has a funnel in place of a peak."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from ssl_prob.inference import posterior
from ssl_prob.inference.effects.arrow import Cholesky
from ssl_prob.inference.effects.joint import Sites, log_jacobian
from ssl_prob.inference.effects.marginal import Marginal, marginal_of, require_mode
from ssl_prob.inference.effects.maximise import ROUNDING
from ssl_prob.inference.effects.mode import Mode, mode
from ssl_prob.inference.objective import Objective
from ssl_prob.inference.solvers import lbfgs
from ssl_prob.inference.solvers.map import coordinates
from ssl_prob.program.prior import Prior
from ssl_prob.program.trace import Params
from ssl_prob.runtime.compiling import jit, jit_with

STEP = 1e-3  # of a central difference, in about standard deviations
FLATTEST = 1e-4  # curvature of a peak, in the same units
DRAW_TOL = 1e-4  # of Newton's decrement: a hundredth of a standard deviation
MOST_DENSE = 512  # parameters whose correlations NUTS is told


class Peak(NamedTuple):
    """Of the posterior of θ, with the effects integrated out."""

    marginal: Marginal
    log_density: lbfgs.Function
    theta: np.ndarray
    root: np.ndarray  # times its transpose, the covariance
    flat: str | None  # a site along which there is no peak
    converged: bool


def laplace(sites: Sites, objective: Objective, params: Params, chains: int, draws: int, seed: int) -> posterior.Draws:
    """θ from a normal at its peak, and for each such draw the effects from a normal at their conditional mode."""
    marginal, log_density, theta, root, flat, converged = _peak(sites, objective, params)
    if flat:
        raise ValueError(
            f"The posterior has no peak along site '{flat}', so no normal fits it. Give that site a proper, smooth "
            'prior, add labels, or use method="nuts".'
        )
    if not converged:
        raise posterior.NotNormal(posterior.NO_MODE)
    if len(theta):
        posterior.require_normal(lambda theta: log_density(theta)[0], theta, root)
    rng = np.random.default_rng(seed)
    thetas = theta + rng.normal(size=(chains * draws, len(theta))) @ root.T
    u = np.array([_with_effects_drawn(marginal, _conditional(marginal, drawn), rng) for drawn in thetas])
    return posterior.Draws(u.reshape(chains, draws, -1), {})


def units(sites: Sites, objective: Objective, params: Params) -> posterior.Units:
    """Where NUTS starts on the joint density, and the scale of each coordinate there."""
    marginal, _, theta, root, flat, _ = _peak(sites, objective, params)
    rng = np.random.default_rng(0)
    fixed = marginal.fixed
    centre = _conditional(marginal, theta)
    scale = np.std([_with_effects_drawn(marginal, centre, rng) for _ in range(64)], axis=0)
    scale[fixed] = np.asarray(coordinates(objective.prior, params)[1])[fixed] if flat else np.linalg.norm(root, axis=1)
    if flat or len(scale) > MOST_DENSE:
        return posterior.Units(centre.u, scale, None)
    dense = np.diag(scale)
    dense[np.ix_(fixed, fixed)] = root
    return posterior.Units(centre.u, scale, dense)


def _peak(sites: Sites, objective: Objective, params: Params) -> Peak:
    prior, marginal = objective.prior, marginal_of(sites, objective, params)
    fixed, others = marginal.fixed, tuple(name for name in prior.program.parameters if name not in sites)
    if len(fixed) > posterior.MAX_DENSE:
        raise ValueError(
            f"Beside the effects {list(sites)} there are {len(fixed):,} parameters, and their posterior needs a matrix "
            f"over all of them (the limit is {posterior.MAX_DENSE:,}). Use fewer columns, or a simpler model."
        )
    require_mode(marginal)

    def log_density(theta: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient, u = marginal.at(theta)
        jacobian, slope = jax.device_get(_jacobian(others, prior, u))
        return value + float(jacobian), gradient + slope[fixed]

    if not len(fixed):
        return Peak(marginal, log_density, np.zeros(0), np.zeros((0, 0)), None, True)
    scale = np.asarray(coordinates(prior, params)[1])[fixed]
    found = lbfgs.maximise(log_density, marginal.best[fixed], scale, 5000, 1e-11, ROUNDING)
    theta, metric = found.params, lbfgs.measure(log_density, found.params, scale, True, ROUNDING)
    metric = np.diag(metric) if metric.ndim == 1 else metric
    slopes = [log_density(theta - STEP * axis)[1] - log_density(theta + STEP * axis)[1] for axis in metric.T]
    precision = np.nan_to_num(np.array(slopes) @ metric / (2 * STEP), posinf=0, neginf=0)
    values, vectors = np.linalg.eigh((precision + precision.T) / 2)
    axes = metric @ vectors
    flattest = fixed[np.argmax(np.abs(axes[:, 0] / scale))]
    flat = next(name for name in others if flattest in prior.positions([name])) if values[0] < FLATTEST else None
    marginal.best = marginal.at(theta)[2]  # the draws lie around this peak, which a scale of zero is far from
    marginal.best_value = np.inf
    return Peak(marginal, log_density, theta, axes / np.sqrt(np.maximum(values, FLATTEST)), flat, found.converged)


def _conditional(marginal: Marginal, theta: np.ndarray) -> Mode:
    if (found := mode(marginal.sites, marginal.problem, marginal.with_fixed(theta), DRAW_TOL)) is None:
        raise ValueError(
            f"At some draws of the other parameters, the sites {list(marginal.sites)} have no peak: the posterior is "
            'far from normal. Use firmer priors, or method="nuts".'
        )
    return found


def _with_effects_drawn(marginal: Marginal, at: Mode, rng: np.random.Generator) -> np.ndarray:
    arrow, u = marginal.problem.arrow, at.u.copy()
    noise = _coloured(at.factor, rng.normal(size=arrow.empty.shape), rng.normal(size=len(arrow.shared)))
    u[marginal.problem.prior.positions(marginal.sites)] += noise
    return u


_coloured = jit(Cholesky.coloured)


@jit_with(static=1)
def _jacobian(sites: Sites, prior: Prior, u: Array) -> tuple[Array, Array]:
    return jax.value_and_grad(log_jacobian, 2)(sites, prior, u)
