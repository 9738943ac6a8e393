"""The statistics behind `sp.value` and the weights of "auto", on their own."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from scipy.stats import binom, norm

from ssl_prob.ensemble.solvers.base import shrunk_shares
from ssl_prob.estimation import accuracy, blend, refits, stopping
from ssl_prob.estimation.checks import looks_drawn
from ssl_prob.estimation.copies import find_copies
from ssl_prob.estimation.gain import Gain, Predictions, gain_of, reference_model, ridge, supported_labels
from ssl_prob.inference.learner import Learner
from ssl_prob.labels.evidence import Likelihoods


def accuracy_of(right):
    estimate, low, high = accuracy.accuracy(accuracy.plain_sample(1 * right), np.ones(len(right), int))
    return accuracy.Accuracy(estimate, (low, high), len(right))


def calibrated_guesses(n, seed=0):
    rng = np.random.default_rng(seed)
    log_p = log_softmax(2 * rng.normal(size=(n, 3)), axis=1)
    return log_p, Likelihoods((log_p + rng.gumbel(size=log_p.shape)).argmax(1))


@pytest.mark.parametrize("excess", [1, 4, 64])
def test_a_temperature_undoes_overconfidence(excess):
    log_p, truth = calibrated_guesses(2000)
    assert blend.calibrated(excess * log_p[None], truth)[0] == pytest.approx(excess, rel=0.27)


def stack(log_p, truth):
    return blend.Stack(blend.leaning_to_first(len(log_p)))(log_p, truth)


def test_stacking_maximises_its_posterior():
    (good, truth), (other, _) = calibrated_guesses(60), calibrated_guesses(60, seed=1)
    log_p = np.array([other, good])
    found = stack(log_p, truth)
    p = blend.tempered(log_p, found.temperatures)[:, np.arange(60), truth.codes] + 1e-3

    def loss(w):
        return -np.log([w, 1 - w] @ p).sum() - blend.FIRST * np.log(w) - blend.OTHERS * np.log(1 - w)

    assert found.weights[0] == pytest.approx(minimize_scalar(loss, bounds=(0, 1)).x, abs=1e-4)
    assert found.weights[1] > 0.7 and found.weights.sum() == pytest.approx(1)


def test_thin_evidence_leans_to_the_first():
    log_p, truth = calibrated_guesses(10)
    assert stack(np.array([log_p] * 5), truth).weights == pytest.approx([1 / 3] + [1 / 6] * 4)
    assert blend.choose(np.array([log_p] * 3), truth).weights.tolist() == [1, 0, 0]
    sure = np.log(0.01 + 0.97 * np.eye(3)[truth.codes])
    assert blend.choose(np.array([log_p, sure]), truth).weights.tolist() == [0, 1]


@pytest.mark.parametrize("rule", [blend.choose, stack])
def test_choosing_among_guessers_earns_no_credit(rule):
    rng, scores = np.random.default_rng(0), []
    for _ in range(12):
        log_p, truth = log_softmax(3 * rng.normal(size=(30, 30, 2)), axis=-1), Likelihoods(rng.integers(2, size=30))
        crossed = refits.cross_blended(rule, log_p, truth, np.split(np.arange(30), 10))
        scores.append([np.mean(p.argmax(1) == truth.codes) for p in (rule(log_p, truth)(log_p), crossed)])
    naive, honest = np.mean(scores, axis=0)
    assert naive > 0.62 and honest < 0.56


def test_folds_hold_each_label_once_and_spread_the_classes():
    codes = np.r_[np.repeat([0, 1], [30, 10]), np.full(100, -1)]
    folds = refits.folds_of(codes)
    assert sorted(np.concatenate(folds)) == list(range(40))
    assert all(np.bincount(codes[fold]).tolist() == [3, 1] for fold in folds)


def test_a_large_pool_is_sampled_to_a_fixed_size():
    for n in (10, 500):
        rows = refits.subsample(labeled := np.arange(100_000) % (100_000 // n) == 0)
        assert len(rows) == refits.MOST_ROWS and labeled[rows].sum() == n


def test_the_referees_leave_one_out_is_exact():
    z, truth = np.random.default_rng(0).normal(size=(30, 4)), np.arange(12) % 3
    left_out = [ridge(z, np.delete(np.arange(12), i), np.delete(truth, i), 3).pool[i] for i in range(12)]
    assert ridge(z, np.arange(12), truth, 3).held_out == pytest.approx(np.array(left_out))


def test_many_labels_overrule_a_wrong_referee():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=20_000)
    first, second = (np.eye(2)[np.where(rng.random(len(truth)) < right, truth, 1 - truth)] for right in (0.9, 0.7))
    gain = gain_of(
        Predictions(first, first), Predictions(second, second), Predictions(second, second), truth, truth >= 0
    )
    assert gain.verdict == "helps" and gain.interval[0] < 0.2 < gain.interval[1]


@pytest.mark.parametrize(
    ("gain", "verdict"),
    [((0.045, 0.05), "helps"), ((-0.045, 0.05), "hurts"), ((0.03, 0.05), "unclear"), ((0.004, 0.001), "unclear")],
)
def test_the_rule_of_the_verdict(gain, verdict):
    assert Gain(*gain).verdict == verdict


def test_the_accuracy_interval_covers():
    n, accuracies = 35, np.linspace(0.6, 0.98, 20)[:, None]
    low, high = np.array([accuracy_of(np.arange(n) < k).interval for k in range(n + 1)]).T
    coverage = (binom.pmf(np.arange(n + 1), n, accuracies) * ((low <= accuracies) & (accuracies <= high))).sum(1)
    assert coverage.min() >= 0.9 and coverage.mean() < 0.96


class Means(NamedTuple):
    """Unit Gaussians fitted by a few steps of EM: a learner that is cheap enough to run thousands of times."""

    x: np.ndarray
    steps: int = 0

    def with_metric(self, labels):
        return self

    def refit(self, labels):
        codes = labels.codes
        known = weights = np.eye(3)[codes, :2]
        for _ in range(self.steps + 1):
            means = weights.T @ self.x / weights.sum(0)[:, None]
            odds = (self.x - means.mean(0)) @ (means[1] - means[0])
            log_p = -np.logaddexp(0, np.c_[odds, -odds])
            weights = np.where(codes[:, None] < 0, np.exp(log_p), known)
        return log_p

    held_out_jobs = Learner.held_out_jobs


def two_classes(rng, n_labeled, n_copies=1):
    """300 rows, whose classes lie 2 standard deviations apart."""
    rows = np.r_[np.repeat(np.arange(n_labeled), n_copies), np.arange(n_labeled, 300)]
    x, truth = (rng.normal(size=(300, 9)) + 2 / 3 * (np.arange(300) % 2)[:, None])[rows], rows % 2
    return x, np.where(rows < n_labeled, truth, -1), truth


@pytest.mark.slow
@pytest.mark.parametrize("n_copies", [1, 3])
def test_the_cross_validated_accuracy_has_its_coverage(n_copies):
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        x, codes, _ = two_classes(rng, 40, n_copies)
        copies = find_copies(x, codes >= 0)
        folds = refits.folds_of(copies.once(codes))
        predicted = refits.held_out((Means(x),), Likelihoods(codes), folds, copies)[0].argmax(1)
        low, high = accuracy_of(predicted == codes[np.concatenate(folds)]).interval
        first, second = x[codes == 0].mean(0), x[codes == 1].mean(0)
        direction = (second - first) / np.linalg.norm(second - first)
        threshold = direction @ (first + second) / 2
        covered.append(low <= norm.cdf([threshold, 2 / 3 * direction.sum() - threshold]).mean() <= high)
    assert 0.88 <= np.mean(covered) <= 0.97


@pytest.mark.slow
def test_the_gain_has_its_coverage():
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        x, codes, truth = two_classes(rng, 20)
        learners, folds = (Means(x, 3), Means(x)), refits.folds_of(codes)
        order, log_p = (
            np.concatenate(folds),
            refits.held_out(learners, Likelihoods(codes), folds, find_copies(x, codes >= 0)),
        )
        used, alone = (Predictions(np.exp(learners[i].refit(Likelihoods(codes))), np.exp(log_p[i])) for i in range(2))
        referee = reference_model([alone, used, ridge((x - x.mean(0)) / 3, order, codes[order], 2)], codes[order])
        low, high = gain_of(used, alone, referee, codes[order], order >= 0).interval
        covered.append(low <= np.mean(used.pool.argmax(1) == truth) - np.mean(alone.pool.argmax(1) == truth) <= high)
    assert 0.88 <= np.mean(covered) <= 0.97


@pytest.mark.slow
def test_half_the_labels_tell_what_all_labels_would_gain():
    """Classes at ±1, and a threshold from the means of 40 labels: its excess error is known."""
    rng, grid = np.random.default_rng(0), np.random.default_rng(1).normal(size=20_000) + np.tile([-1, 1], 10_000)

    def fit(threshold):
        return softmax(np.c_[threshold - grid, grid - threshold], axis=1)

    halves = rng.normal(size=(300, 2)) / np.sqrt(20)
    estimated = np.mean([stopping.room(fit(pair.mean()), [fit(half) for half in pair]) for pair in halves])
    assert estimated == pytest.approx(stopping.room(fit(0.0), [fit(pair.mean()) for pair in halves]), rel=0.25)


@pytest.mark.parametrize(
    ("room", "counts", "n_random", "unseen", "recommendation"),
    [
        (0.002, [50, 50], 100, 0.019, "stop"),
        (0.06, [50, 50], 100, 0.019, "go on"),
        (0.002, [98, 2], 100, 0.019, "go on"),
        (0.002, [50, 50], 10, 0.019, "go on"),
        (0.002, [50, 50], 100, 0.03, "go on"),
    ],
)
def test_the_rule_for_stopping(room, counts, n_random, unseen, recommendation):
    measured = accuracy_of(np.arange(n_random) % 10 > 0)
    short = stopping.shortfall("ab", np.array(counts), None, stopping.Performance(measured, 0.5, np.full(2, 0.9)))
    advice = stopping.Verdict(False, short) if short else stopping.verdict(room, "accuracy", unseen)
    found = stopping.stopping(advice, measured, room, sum(counts), 900)
    assert found.recommendation == recommendation
    assert found.curve[-1].items() <= found.forecast[0].items()
    assert all(p["low"] <= p["accuracy"] <= p["high"] <= 1 for p in found.forecast)
    assert found.forecast[-1]["labels"] <= sum(counts) + 900


def test_supported_labels_follow_the_learning_curve():
    def error(n):
        return 1.5 / np.sqrt(n)

    for n in (25, 40, 160):
        assert supported_labels(error(40) - error(n), error(40), error(20) - error(40), 40, 1000) == pytest.approx(n)
    assert supported_labels(0.1, 0.1, 0.0, 40, 1000) == 1040


def test_resemblance_has_its_level_and_some_power():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(300, 5))
    p = softmax(np.c_[z[:, 4], -z[:, 4]], 1)
    assert 0.3 < np.mean([looks_drawn(z, z, p, rng.permutation(300)[:20], rng) for _ in range(20)]) < 0.7
    for picked in (np.flatnonzero(z[:, 0] > 0.5)[:20], np.argsort(np.abs(z[:, 4]))[:20]):
        assert looks_drawn(z, z, p, picked, rng) <= 0.01


def test_shares_are_equal_unless_the_labels_show_otherwise():
    assert shrunk_shares(np.array([11, 9, 10])) == pytest.approx(np.full(3, 1 / 3))
    assert shrunk_shares(np.array([180, 20, 0])) == pytest.approx([0.9, 0.1, 0], abs=0.02)
