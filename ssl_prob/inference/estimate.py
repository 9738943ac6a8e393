"""One estimate of α from the labels: the start, EM or MAP, restarts, and swapped clusters."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import optax
from scipy.optimize import linear_sum_assignment

from ssl_prob.errors import ProgramError
from ssl_prob.inference.effects.maximise import maximise_marginal
from ssl_prob.inference.objective import HARD, Objective, objective_of
from ssl_prob.inference.solver import Estimate, Stop, solve
from ssl_prob.inference.solvers.em import em
from ssl_prob.inference.solvers.kinks import prior_kinks
from ssl_prob.inference.solvers.lbfgs import Metric
from ssl_prob.inference.solvers.map import Minibatch, full_batch
from ssl_prob.inference.solvers.regression_start import regression_start
from ssl_prob.inference.solvers.start import RoughFit, fit_to, start
from ssl_prob.inference.solvers.variational import maximise_bound
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import Prior
from ssl_prob.program.program import Program
from ssl_prob.program.trace import Params

MAX_STEPS, TOL = 2000, 1e-9


@dataclass(frozen=True)
class Settings:
    """Everything that decides an estimate besides the program and the rows. `sp.fit` documents each."""

    saved_as = "Settings"

    method: str = "em"
    unlabeled_weight: float = 1.0
    class_shares: tuple[float, ...] | str | None = None  # or "labeled"
    max_steps: int = MAX_STEPS
    tol: float = TOL
    seed: int = 0
    restarts: int = 1
    anneal: tuple[float, ...] = ()  # inverse temperatures to pass through before 1
    hard: bool = False
    optimizer: optax.GradientTransformation | None = None
    batch_size: int | None = None
    weights_tried: tuple[float, ...] = ()  # if `unlabeled_weight` was chosen on the labels, a check must choose again
    integrate: tuple[str, ...] = ()  # sites outside the plate over rows


def require_unscaled(program: Program, labels: Likelihoods) -> None:
    if program.scales_labels and labels.partial.any():
        raise ProgramError(
            "Site 'y' is scaled, and a label's weight has no meaning in the sum over the classes of a OneOf. Weigh the "
            "rows by sample_weight instead, or give None for each OneOf."
        )


def weighted(prior: Prior, pool: Pool, labels: Likelihoods, settings: Settings) -> Objective:
    """The objective that `settings` define. Unlabeled rows say nothing about p(y | x) if they are missing at random."""
    program = prior.program
    require_unscaled(program, labels)
    weight = pool.counts * np.where(labels.known, 1.0, settings.unlabeled_weight if program.uses_unlabeled else 0.0)
    shares = settings.class_shares
    if isinstance(shares, str):
        shares = tuple(count or 0.5 for count in labels.tally(program.n_classes, weight))
    held = None if shares is None else np.asarray(shares) / np.sum(shares)
    objective = objective_of(prior, pool, labels, weight, held).with_indicator()
    return objective.tempered(HARD) if settings.hard else objective


def estimate(
    prior: Prior,
    pool: Pool,
    labels: Likelihoods,
    settings: Settings,
    warm: Params | None = None,
    metric: Metric | None = None,
) -> Estimate[Params]:
    """The best of the restarts. Convergence is reported, not warned about."""
    objective, rng = weighted(prior, pool, labels, settings), np.random.default_rng(settings.seed)
    if not prior.size:
        return Estimate({}, [objective.expect({})[0]], True, Stop.NO_PARAMETERS)
    runs = []
    rough = partial(_roughly, settings, metric)
    maximise = partial(_maximise, settings=settings, rng=rng, metric=metric)
    begin = regression_start if prior.program.regression else start
    for restart in range(settings.restarts):
        if prior.program.call.guide is not None:
            options = settings.optimizer, settings.batch_size, settings.max_steps, settings.tol
            runs.append(maximise_bound(objective, None if restart else warm, *options, rng))
            continue
        params = warm if warm is not None and not restart else begin(objective, rng, restart > 0, rough)
        for beta in settings.anneal:
            params = maximise(objective.tempered(beta), params, 20, 1e-6).params
        runs.append(maximise(objective, params, settings.max_steps, settings.tol))
        if settings.tol > 0 and (swapped := _relabeled_start(objective, runs[-1], rough)) is not None:
            runs.append(maximise(objective, swapped, settings.max_steps, settings.tol))
    return max(runs, key=lambda run: np.nan_to_num(np.max(run.history), nan=-np.inf))


def _maximise(
    objective: Objective,
    params: Params,
    max_steps: int,
    tol: float,
    settings: Settings,
    rng: np.random.Generator,
    metric: Metric | None,
) -> Estimate[Params]:
    if settings.integrate:
        return maximise_marginal(settings.integrate, objective, params, max_steps, tol)
    if settings.method == "em":
        return em(objective, params, max_steps, tol)
    if settings.optimizer is None:
        return full_batch(objective, params, max_steps, tol, metric)
    batch_size = settings.batch_size or len(objective.y)
    found = solve(Minibatch(objective, settings.optimizer, batch_size, tol, rng), params, max_steps)
    if found.reason is not Stop.CONVERGED or np.isnan(prior_kinks(objective.prior, found.params)).all():
        return found
    # Noisy steps hover around a prior's kinks, so their plateau is no maximum.
    exact = full_batch(objective, found.params, max_steps - found.steps, tol)
    return exact._replace(history=found.history + exact.history[1:])


def _roughly(settings: Settings, metric: Metric | None, objective: Objective, params: Params) -> Params:
    """Even a rough joint mode may put the scale of random effects at zero."""
    if settings.integrate:
        return maximise_marginal(settings.integrate, objective, params, 200, 1e-6).params
    return fit_to(objective, params, metric)


def _relabeled_start(objective: Objective, run: Estimate[Params], rough: RoughFit) -> Params | None:
    """A new start, if the labeled rows agree better with the fitted classes under other names."""
    program, labels = objective.prior.program, objective.labels
    if program.regression or not (program.generative and program.x_reads_label and np.isfinite(run.history[-1])):
        return None
    if not objective.weight[~labels.sure].any():
        return None
    pool = objective.pool
    predicted = np.zeros_like(labels.codes)
    predicted[pool.stretch] = pool.own.class_logits(run.params).argmax(1)
    own = np.zeros(len(labels), bool)
    own[pool.stretch] = labels.known[pool.stretch]
    # Each class counts alike, or a common class would take the cluster that holds all of a rare one's labels.
    sizes = np.maximum(pool.counts[labels.known] @ labels[labels.known].shares(program.n_classes), 1e-300)
    agreement = np.zeros((program.n_classes,) * 2)
    np.add.at(agreement, predicted[own], pool.counts[own, None] * labels[own].shares(program.n_classes))
    agreement = agreement / sizes * sizes.max(initial=1)
    agreement = pool.group.summed(agreement) + 1e-3 * np.eye(program.n_classes)  # a tie keeps the names
    _, names = linear_sum_assignment(agreement, maximize=True)
    if np.array_equal(names, np.arange(program.n_classes)):
        return None
    renamed = Likelihoods(np.where(labels.sure, labels.codes, names[predicted]))
    return rough(objective_of(objective.prior, objective.pool, renamed, objective.weight), run.params)
