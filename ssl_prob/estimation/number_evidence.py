"""What held-out labels show about a regression: its loss, its gain from unlabeled rows, and whether to label more."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ssl_prob.estimation import numbers
from ssl_prob.estimation.draws import TAIL
from ssl_prob.estimation.evidence import OUTWEIGHED
from ssl_prob.estimation.gain import Gain, Z, supported_labels
from ssl_prob.estimation.numbers import Error, NumberTrial
from ssl_prob.estimation.refits import halves
from ssl_prob.estimation.stopping import ALL_LABELED, LEAST_DRAWN, MULTIPLES, WORTHWHILE, Stopping, Verdict, few_drawn
from ssl_prob.inference.fitted import Fit
from ssl_prob.inference.learner import Folds
from ssl_prob.inference.protocol import Predicted
from ssl_prob.labels.evidence import UNLABELED, Likelihoods
from ssl_prob.runtime.frequency import Frequency, or_ones

SQUARED_ERROR, LOG_LOSS = "squared error", "log loss"
ROUNDING = 1e-20  # of the labels' squares; a smaller squared error is none
LEAST = 0.01  # nats; held-out labels get the sign of a smaller gain wrong as often as right
WIDENING = 2.0  # of the gain's variance; measured, as the folds' fits share their labels


class LogLoss(NamedTuple):
    """The mean of -log p(y | x) on new rows like the pool's, judged on `n_rows` drawn labels that were held out."""

    estimate: float
    interval: tuple[float, float]  # 90%
    n_rows: int


class NumberEvidence(NamedTuple):
    verdict: str
    gain: float  # the share of the labeled-only fit's squared error that is taken away, or the fall in log loss
    interval: tuple[float, float]  # 90%
    supported_labels: float
    loss: Error | LogLoss
    stopping: Stopping
    room: float  # the mean loss that unlimited labels would take away


class _Side(NamedTuple):
    """A fit with or without the unlabeled rows."""

    held_out: Predicted
    losses: np.ndarray  # of the folds' rows
    room: float


def number_evidence(
    trial: NumberTrial, random: np.ndarray, frequency: Frequency, measure: str, compared: bool, counts: tuple[int, int]
) -> NumberEvidence:
    """Cross-validate the fit, and if it is to be `compared`, the same on the labeled rows alone.

    Args:
        random: a mask of the rows whose labels are scored.
        counts: the labeled and the unlabeled rows that the trial's stand for.
    """
    order = np.concatenate(trial.folds.scored)
    scored = random[order]
    weights = or_ones(frequency, len(random))[order[scored]]
    used = _side(trial, frequency, measure, alone=False)
    gain = Gain(0.0, 0.0)
    supported = float(counts[0])
    verdict = "unclear"
    if compared:
        # In nats, of which a small share of the squared error is worth half as many.
        alone = _side(trial, frequency, measure, alone=True)
        least = max(ROUNDING * np.nanmean(np.square(trial.labels.codes)), 1e-300)
        nat = 1.0 if measure == LOG_LOSS else 2 * max(np.average(alone.losses[scored], weights=weights), least)
        gain = _gain((alone.losses - used.losses)[scored] / nat, weights)
        # A blend's two sides differ mostly by the noise in their weights, so it takes more to call its gain.
        if abs(gain.estimate) >= max(LEAST, 0.0 if isinstance(trial.fit, Fit) else Z * gain.error):
            verdict = gain.verdict
            supported = supported_labels(2 * gain.shown, 1.0, 2 * alone.room / nat, *counts)
    loss: Error | LogLoss
    if measure == LOG_LOSS:
        loss = _log_loss(used.losses[scored], weights)
        advice = _verdict_in_log_loss(loss, used.room)
    else:
        loss = numbers.error_of(trial.labels.codes[order[scored]], used.held_out.mean[scored], weights)
        reason = numbers.shortfall(loss)
        advice = Verdict(False, reason) if reason else numbers.verdict(loss, used.room)
    if advice.stop and verdict == "hurts":
        advice = OUTWEIGHED
    stopping = _stopping(advice if counts[1] else ALL_LABELED, loss, used.room, len(order), counts[1])
    estimate, error = gain if measure == LOG_LOSS else (2 * gain.estimate, 2 * gain.error)
    interval = estimate - Z * error, min(estimate + Z * error, np.inf if measure == LOG_LOSS else 1.0)
    return NumberEvidence(verdict, estimate, interval, supported, loss, stopping, used.room)


def _side(trial: NumberTrial, frequency: Frequency, measure: str, alone: bool) -> _Side:
    fit, encoded, labels, folds = trial.fit, trial.encoded, trial.labels, trial.folds
    held_out = fit.cross_validated(encoded, labels, folds, frequency, True) if alone else _held_out(trial, frequency)
    if measure == LOG_LOSS:
        assert held_out.log_density is not None
        return _Side(held_out, -held_out.log_density, _room_in_log_loss(trial, held_out, frequency, alone))
    whole = fit.refitted(encoded, [labels], frequency, True).mean[0] if alone else fit.predicted(encoded).mean
    room = numbers.room(whole, fit.refitted(encoded, _halves(trial), frequency, alone).mean)
    return _Side(held_out, np.square(labels.codes[np.concatenate(folds.scored)] - held_out.mean), room)


def _halves(trial: NumberTrial) -> list[Likelihoods]:
    hidden = halves(Likelihoods(np.where(trial.labels.known, 0, UNLABELED)), trial.copies, 2, trial.seed)
    return [trial.labels.without(~half.known) for half in hidden]


def _held_out(trial: NumberTrial, frequency: Frequency) -> Predicted:
    """A λ that was chosen on the labels is chosen again for each fold, on the other folds."""
    fit = trial.fit
    if not (isinstance(fit, Fit) and fit.settings.weights_tried):
        return fit.cross_validated(trial.encoded, trial.labels, trial.folds, frequency)
    fits = (replace(fit, settings=replace(fit.settings, unlabeled_weight=w)) for w in fit.settings.weights_tried)
    tried = np.array([each.cross_validated(trial.encoded, trial.labels, trial.folds, frequency) for each in fits])
    fold = _fold_of_rows(trial.folds)
    chosen = np.array([tried[:, 2, fold != f].sum(1).argmax() for f in range(len(trial.folds.scored))])
    return Predicted(*tried[chosen[fold], :, np.arange(len(fold))].T)


def _room_in_log_loss(trial: NumberTrial, held_out: Predicted, frequency: Frequency, alone: bool) -> float:
    """Half the mean squared difference of two close fits' log densities is their divergence.

    Between a fit to m labels and one to more, n, that goes as 1 / m - 1 / n, and what is left to gain as 1 / n.
    """
    n_folds = len(trial.folds.scored)
    if n_folds < 4:
        return np.inf
    fold = _fold_of_rows(trial.folds)
    order = np.concatenate(trial.folds.scored)
    squares = []
    for first in (fold % 2 == 0, fold < n_folds // 2):
        two = trial.folds._replace(scored=[order[first], order[~first]])
        rough = trial.fit.cross_validated(trial.encoded, trial.labels, two, frequency, alone).log_density
        assert held_out.log_density is not None
        squares.append(np.square(rough - np.r_[held_out.log_density[first], held_out.log_density[~first]]).mean())
    return float(np.mean(squares) / 2 / (2 - n_folds / (n_folds - 1)))


def _fold_of_rows(folds: Folds) -> np.ndarray:
    return np.repeat(np.arange(len(folds.scored)), list(map(len, folds.scored)))


def _mean_and_error(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    shares = weights / weights.sum()
    mean = shares @ values
    return float(mean), float(np.linalg.norm(shares * (values - mean)) * np.sqrt(len(values) / (len(values) - 1)))


def _gain(differences: np.ndarray, weights: np.ndarray) -> Gain:
    mean, error = _mean_and_error(differences, weights)
    return Gain(mean, float(np.sqrt(WIDENING) * error))


def _log_loss(losses: np.ndarray, weights: np.ndarray) -> LogLoss:
    """The losses have a long upper tail, so that end allows for one more like the worst."""
    mean, error = _mean_and_error(losses, weights)
    critical = stdtrit(len(losses) - 1, 1 - TAIL)
    above = np.hypot(error, (losses.max() - mean) / len(losses))
    return LogLoss(mean, (float(mean - critical * error), float(mean + critical * above)), len(losses))


def _verdict_in_log_loss(loss: LogLoss, room: float) -> Verdict:
    if loss.n_rows < LEAST_DRAWN:
        return Verdict(False, few_drawn(loss.n_rows, "to be sure of the log loss"))
    buys = f"Twice the labels may lower the log loss by up to {room:.3f}."
    return Verdict(False, buys) if room >= WORTHWHILE else Verdict(True, f"{buys} That is less than {WORTHWHILE}.")


def _stopping(advice: Verdict, loss: Error | LogLoss, room: float, n_labeled: int, n_unlabeled: int) -> Stopping:
    """The advice with its learning curve, whose points have an `error` or a `log_loss`."""
    recommendation = "stop" if advice.stop else "go on"
    if not np.isfinite(room):
        return Stopping(recommendation, advice.reason, [], [])

    def at(labels: int, now: float, room: float) -> float:  # what is left to gain falls as 1 / labels
        share = 1 - n_labeled / labels
        return now - room * share if isinstance(loss, LogLoss) else float(np.sqrt(now**2 - min(room, now**2) * share))

    name = "log_loss" if isinstance(loss, LogLoss) else "error"
    low, high = loss.interval
    sizes = sorted({min(round(n_labeled * multiple), n_labeled + n_unlabeled) for multiple in MULTIPLES})
    forecast = [
        {"labels": n, name: at(n, loss.estimate, room), "low": at(n, low, 2 * room), "high": at(n, high, room / 2)}
        for n in sizes
    ]
    curve = [{"labels": n, name: at(n, loss.estimate, room)} for n in (n_labeled // 2, n_labeled)]
    return Stopping(recommendation, advice.reason, curve, forecast)
