"""`sp.value` for a regression."""

import numpy as np
import pandas as pd
import pytest

import ssl_prob as sp
from models.calibration import calibration
from models.weibull_survival import weibull_survival
from tests import programs

N = 600
RNG = np.random.default_rng(0)
TRUTH = RNG.normal(size=N)
X = TRUTH[:, None] + RNG.normal(size=(N, 3))


def first(n, truth=TRUTH):
    return np.where(np.arange(N) < n, truth, np.nan)


def auto_value(X, y, **options):
    return sp.value(sp.fit("auto", X, y, numeric=True), X, y, **options)


def test_the_error_is_that_on_other_rows_beside_guessing_the_mean():
    y = first(80)
    fit = sp.fit("auto", X, y, numeric=True)
    value = sp.value(fit, X, y)
    low, high = value.error.interval
    assert low < np.sqrt(np.mean(np.square(fit.predict(X) - TRUTH)[80:])) < high < value.error.baseline
    assert value.error.baseline == pytest.approx(TRUTH[:80].std())
    assert (value.measure, value.accuracy, value.error.n_rows, value.equivalent_labels) == (
        "squared error",
        None,
        80,
        80,
    )
    assert "accuracy" not in repr(value) and "guessing the mean" in repr(value)
    errors = [point["error"] for point in (*value.stopping.curve, *value.stopping.forecast)]
    assert errors == sorted(errors, reverse=True) and value.error.estimate == pytest.approx(errors[1])


def test_it_stops_when_labels_add_little_and_never_on_noise():
    assert auto_value(X, first(400)).stopping.recommendation == "stop"
    noise = auto_value(X, first(400, np.random.default_rng(1).normal(size=N))).stopping
    assert noise.recommendation == "go on" and "guessing the mean" in noise.reason
    assert auto_value(X, TRUTH).stopping.reason == "All rows are labeled."


def test_labels_that_were_picked_measure_nothing():
    y = np.where(TRUTH > 1, TRUTH, np.nan)
    value = auto_value(X, y)
    assert (value.error, value.verdict) == (None, "unclear") and "random draw" in value.notes[0]
    y[:40] = TRUTH[:40]
    assert auto_value(X, y, random_rows=range(40)).error.n_rows == 40
    assert auto_value(X, y, random_rows=[]).error is None


def test_copies_count_once():
    rows = np.r_[np.tile(np.arange(30), 3), 90:N]
    value = auto_value(X[rows], first(90, TRUTH[rows]))
    assert value.error.n_rows == 30 and any("copies" in note for note in value.notes)


@pytest.mark.parametrize("y", [first(2), first(3), first(40, np.full(N, 2.2))])
def test_very_few_or_equal_labels_give_no_verdict(y):
    value = auto_value(X, y)
    assert value.verdict == "unclear" and "nan" not in repr(value)


@pytest.mark.slow
def test_unlabeled_rows_help_a_right_program_and_hurt_a_wrong_one():
    rng = np.random.default_rng(3)
    truth = TRUTH[:128]
    x = truth[:, None] + 1.5 * rng.normal(size=(128, 8))
    y = first(14)[:128]
    fit = sp.fit(calibration, x, y)
    value = sp.value(fit, x, y)
    assert value.verdict == "helps" and value.supported_labels > 14
    promise = sp.fisher(calibration, fit.params, x).equivalent_labels(14, 114, prior=True)
    assert value.equivalent_labels == pytest.approx(promise, rel=0.1)
    x[:, 2:] = 3 * rng.normal(size=(128, 1)) + rng.normal(size=(128, 6))  # these share a cause that is not y
    x[:, :2] = truth[:, None] + rng.normal(size=(128, 2))
    y = first(30)[:128]
    value = sp.value(sp.fit(calibration, x, y), x, y)
    assert value.verdict == "hurts" and value.supported_labels < 30


@pytest.mark.slow
def test_a_censored_label_is_judged_by_log_loss():
    rng = np.random.default_rng(3)
    time = np.exp(X[:, 0] / 2) * rng.weibull(1.5, N)
    rows = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "censored": time > 2})
    y = first(400, np.minimum(time, 2))
    fit = sp.fit(weibull_survival, rows, y)
    value = sp.value(fit, rows, y)
    low, high = value.log_loss.interval
    assert low < -fit.log_likelihood(rows[400:], np.minimum(time, 2)[400:]) / 200 < high
    assert (value.measure, value.error, value.stopping.recommendation) == ("log loss", None, "stop")
    assert value.room == pytest.approx(4 / (2 * 400), rel=0.6)  # parameters / (2 labels), as theory has it


@pytest.mark.slow
def test_a_program_of_y_alone_has_an_error_and_no_gain():
    value = sp.value(sp.fit(programs.linear_regression, X, first(50)), X, first(50))
    assert (value.gain, value.interval, value.supported_labels) == (0, (0, 0), 50)
    assert 0.4 < value.error.estimate < 0.7 and "points of accuracy" not in repr(value)
