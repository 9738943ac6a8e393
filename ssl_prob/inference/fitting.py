"""From an estimate to a `Fit`, or to the reason why there is none."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ssl_prob.errors import ProgramError, note, warn
from ssl_prob.inference.effects.marginal import marginal_value
from ssl_prob.inference.estimate import Settings, estimate, weighted
from ssl_prob.inference.fitted import Fit
from ssl_prob.inference.integration import checked_integral
from ssl_prob.inference.objective import Objective
from ssl_prob.inference.solver import Estimate, Stop
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.program.checks.bind import likely_cause
from ssl_prob.program.checks.faults import collapsed, misuses, vanished
from ssl_prob.program.deterministic import at_estimate
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import Prior, centre, prior_of, rows_seen, unconstrain
from ssl_prob.program.trace import Params
from ssl_prob.runtime.frequency import cases

if TYPE_CHECKING:
    from ssl_prob.features.matrix import FeatureMap


def fit_pool(
    pool: Pool,
    labels: Likelihoods,
    settings: Settings,
    features: "FeatureMap",
    classes: Any,
    missing_label: Any = None,
    warm: Params | None = None,
) -> Fit:
    prior = prior_of(pool.path.program, pool.x, pool.frequency)
    result = estimate(prior, pool, labels, settings, warm)
    _require_sound(result, prior, pool)
    if set(collapsed(prior, result.params)) - set(settings.integrate):  # the caller integrates those out, or warns
        result = result._replace(converged=False, reason=Stop.UNBOUNDED)
    else:
        _require_bounded(result, prior, pool, labels, settings)
    return fit_of(result, prior, pool, labels, settings, features, classes, missing_label)


def fit_of(
    result: Estimate[Params],
    prior: Prior,
    pool: Pool,
    labels: Likelihoods,
    settings: Settings,
    features: "FeatureMap",
    classes: Any,
    missing_label: Any,
) -> Fit:
    program = pool.path.program
    if not result.converged and settings.tol > 0 and result.reason is not Stop.UNBOUNDED:
        _warn_unconverged(result, settings)
    prior_rows = rows_seen(program, pool.x, pool.frequency)
    return Fit(
        program.call.model,
        program.trees.nested({name: np.array(result.params[name]) for name in program.parameters}),
        classes,
        result.converged,
        np.array(result.history[1:] or result.history),  # callers read history[-1] even if no step was taken
        pool.path.name,
        cases(pool.frequency, labels.sure),
        cases(pool.frequency, ~labels.known),
        features,
        program,
        prior,
        np.asarray(pool.path.origin),
        settings,
        missing_label,
        str(result.reason),
        checked_integral(pool, result.params, labels.codes),
        deterministic=at_estimate(program, result.params, prior_rows),
        prior_rows=prior_rows,
        n_partial=cases(pool.frequency, labels.partial),
    )


def _require_sound(result: Estimate[Params], prior: Prior, pool: Pool) -> None:
    if not np.isfinite(result.history[0]):
        if pool.path.gaps and np.isnan(prior.log_prob(centre(prior))):
            cause = "X has gaps, and a prior takes a statistic of x. Use jnp.nanmean, jnp.nanstd and the like there."
        else:
            cause = next(misuses(prior.program, result.params, pool.x), None) or likely_cause(pool)
        raise ValueError(f"The objective is {result.history[0]} where the fit starts. {cause}")
    if np.isnan(unconstrain(prior, result.params)).any():
        raise ValueError('The fit left the support of its prior. Try method="map", or a prior that is less flat.')


def _require_bounded(
    result: Estimate[Params], prior: Prior, pool: Pool, labels: Likelihoods, settings: Settings
) -> None:
    """Where a scale has run to zero, a density has no bound and the objective no maximum."""
    params = result.params
    for name, tiny in vanished(prior, params).items():
        # A rate may rightly be zero, and then its size no longer matters.
        objective, doubled = weighted(prior, pool, labels, settings), params | {name: params[name] * (1 + tiny)}
        if not _value(objective, doubled, settings) > _value(objective, params, settings) - 0.1:
            entry = f" at {np.argwhere(tiny)[0].tolist()}" if tiny.ndim else ""
            raise ProgramError(
                f"Site '{name}' has run to zero{entry}, as a scale does on a column "
                "that is constant within a class. Drop that column, or give the site a prior such as InverseGamma."
            )
    if result.reason is Stop.UNBOUNDED:
        raise ProgramError(f"{result.reason} Give every parameter a proper prior, and check the sign of each factor.")


def _value(objective: Objective, params: Params, settings: Settings) -> float:
    return marginal_value(settings.integrate, objective, params) if settings.integrate else objective.expect(params)[0]


def _warn_unconverged(result: Estimate[Params], settings: Settings) -> None:
    finding = f"{settings.method.upper()} stopped after {result.steps} steps without converging. {result.reason}"
    if result.reason is Stop.KINK:
        remedy = "Use a smooth form, such as SoftLaplace or softplus, or go on from this fit with start="
    elif result.reason is Stop.MAX_STEPS:
        remedy = "Raise max_steps or tol"
        if settings.optimizer is not None:
            remedy += ", or try another learning rate"
    elif settings.optimizer is not None:
        remedy = "Give the optimizer a smaller learning rate"
    else:
        remedy = 'Try method="map"' if settings.method == "em" else "Try another start, or more restarts"
    prior_remedy = "if a scale is heading for zero or a weight for infinity, give that site a firmer prior."
    warn(note("unconverged", finding, f"{remedy}; {prior_remedy}"))
