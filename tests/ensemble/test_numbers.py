"""The model "auto" for numbers."""

import io
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, sparse, stats
from sklearn.linear_model import Ridge, RidgeCV

import ssl_prob as sp
from ssl_prob.ensemble.numbers import fitted, ridge
from ssl_prob.ensemble.numbers.scales import Scale
from ssl_prob.ensemble.numbers.spread import spread_from
from ssl_prob.estimation.numbers import number_trial_of
from ssl_prob.runtime.reuse import Reusable
from tests import programs

N = 400
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 4))
NOISE = RNG.normal(size=N)
CURVED = np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * NOISE
SKEWED = 100 * np.exp(X[:, 0] + 0.3 * NOISE)


def first(n, truth):
    return np.where(np.arange(len(truth)) < n, truth, np.nan)


def auto(X, y, **options):
    return sp.fit("auto", X, y, numeric=True, **options)


def error(predicted, truth):
    return np.sqrt(np.mean(np.square(predicted - truth))) / truth.std()


def documents():
    words = np.array(["good", "fine", "great", "bad", "poor", "awful", "cat", "dog", "tree", "house"])
    drawn = np.random.default_rng(1).integers(0, 10, (N, 8))
    return [" ".join(words[row]) for row in drawn], 1.0 * (drawn < 3).sum(1) - ((drawn > 2) & (drawn < 6)).sum(1)


@pytest.mark.parametrize("shape", [(20, 5), (12, 30)])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_ridge_and_its_held_out_labels_equal_refits(shape, layout, monkeypatch):
    monkeypatch.setattr(ridge, "RATIOS", np.array([3.0]))
    monkeypatch.setattr(ridge, "LOG_PRIOR", np.zeros(1))
    rng = np.random.default_rng(0)
    z, t, weights = rng.normal(size=shape), rng.normal(size=shape[0]), rng.uniform(0.5, 2, shape[0])
    weights /= weights.mean()
    found = ridge.spectrum_of(layout(z), weights).solve(t)
    peer = Ridge(found.penalty).fit(z, t, weights)
    np.testing.assert_allclose(np.r_[found.slopes, found.intercept], np.r_[peer.coef_, peer.intercept_], atol=1e-9)
    others = ~np.eye(len(t), dtype=bool)
    refits = [peer.fit(z[kept], t[kept], weights[kept]).predict(z[~kept])[0] for kept in others]
    np.testing.assert_allclose(found.held_out, refits, atol=1e-9)


def test_the_evidence_is_that_of_the_labels_contrasts():
    z, t = X[:15], CURVED[:15]
    spectrum = ridge.spectrum_of(z, np.ones(15))
    contrasts = np.linalg.svd(np.ones((1, 15)))[2][1:]
    exact = []
    for ratio in ridge.RATIOS[:12]:
        covariance = contrasts @ (np.eye(15) + ratio * z @ z.T / spectrum.variance) @ contrasts.T
        square = contrasts @ t @ np.linalg.solve(covariance, contrasts @ t)
        exact.append(-np.linalg.slogdet(covariance)[1] / 2 - 7 * np.log(square))
    np.testing.assert_allclose((spectrum.log_evidence(t) - ridge.LOG_PRIOR)[:12], exact)


def test_many_labels_of_wide_rows_are_solved_as_few_are(monkeypatch):
    z = sparse.random_array((300, 120), density=0.1, rng=0, format="csr")
    t = z @ np.random.default_rng(1).normal(size=120) + 0.3 * NOISE[:300]
    [exact] = ridge.solutions(z, [t], np.ones(300))
    monkeypatch.setattr(ridge, "MOST_EXACT", 100)
    [iterated] = ridge.solutions(z, [t], np.ones(300))
    assert error(z @ iterated.slopes + iterated.intercept, z @ exact.slopes + exact.intercept) < 0.15
    assert error(exact.held_out, t) < error(iterated.held_out, t) < 1.3 * error(exact.held_out, t)


@pytest.mark.parametrize("truth", [CURVED, SKEWED, -SKEWED])
def test_it_beats_ridge_regression_where_that_is_wrong(truth):
    peer = RidgeCV().fit(X[:60], truth[:60])
    assert error(auto(X, first(60, truth)).predict(X), truth) < 0.8 * error(peer.predict(X), truth)


def test_a_straight_line_is_found_and_followed_beyond_the_rows():
    far = np.array([[30.0, 0, 0, 0]])
    assert auto(X, first(30, 3 * X[:, 0] + 1)).predict(far) == pytest.approx(91, rel=1e-3)


def test_a_skewed_label_gets_its_mean_and_no_negative_end():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(1500, 1))
    fit = auto(x, np.exp(x[:, 0] / 2 + rng.normal(size=1500)))
    assert fit.predict([[0.0]]) == pytest.approx(np.exp(0.5), rel=0.15)  # the median is 1
    np.testing.assert_allclose(fit.predict_interval([[0.0]]), np.exp([[-1.645, 1.645]]), rtol=0.25)
    assert fit.predict_interval([[-50.0], [0.0]], 0.999).min() >= 0
    assert fit.predict([[50.0]]) < 1000


def test_one_wild_label_does_not_carry_every_prediction():
    y = first(60, CURVED)
    y[3] = 1e4  # the labels' mean is now 167
    assert error(auto(X, y).predict(X), CURVED) < 1.5


@pytest.mark.slow
def test_intervals_hold_when_every_member_is_wrong():
    truth = np.sign(X[:, 0] * X[:, 1] * X[:, 2]) * 3 + np.random.default_rng(3).standard_t(2, N)
    shared = Reusable(X)
    held = []
    for seed in range(40):
        labeled = np.random.default_rng(seed).permutation(N) < 30
        low, high = auto(shared, np.where(labeled, truth, np.nan)).predict_interval(shared).T
        held.append(np.mean(((low <= truth) & (truth <= high))[~labeled]))
    assert 0.87 < np.mean(held) < 0.93


@pytest.mark.parametrize(("n", "level"), [(5, 0.9), (20, 0.5), (20, 0.9), (100, 0.95)])
def test_the_spread_of_exchangeable_errors_has_its_level(n, level):
    rng = np.random.default_rng(0)
    spreads = (spread_from(Scale(0.0, 1e4), rng.normal(size=n), np.zeros(n), np.ones(n)) for _ in range(300))
    held = [np.diff(stats.norm.cdf(spread.interval(np.zeros(1), level))) for spread in spreads]
    assert np.mean(held) == pytest.approx(level, abs=0.03)


def test_the_density_adds_up_to_one_and_draws_follow_the_intervals():
    fit = auto(X, first(80, SKEWED))
    mean = fit.predict(X[:1])
    grid = np.sinh(np.linspace(-15, 15, 20001))
    assert integrate.trapezoid(np.exp(fit.blend.spread.log_density(mean, grid)), grid) == pytest.approx(1, abs=1e-3)
    assert fit.log_likelihood(X[:2], [90.0, None]) == pytest.approx(fit.blend.spread.log_density(mean, 90.0)[0])
    low, high = fit.predict_interval(X, 0.8).T
    drawn = fit.sample(X)["y"]
    assert np.mean((low <= drawn) & (drawn <= high)) == pytest.approx(0.8, abs=0.06)


@pytest.mark.parametrize("n", [2, 3, 5])
def test_very_few_labels(n):
    fit = auto(X, first(n, CURVED))
    low, high = fit.predict_interval(X).T
    assert np.isfinite([low, high]).all() and (low < high).all() and fit.weights.sum() == pytest.approx(1)


@pytest.mark.parametrize("label", [0.0, -3.3, 1e12])
def test_equal_labels(label):
    fit = auto(X, first(10, np.full(N, label)))
    np.testing.assert_allclose(np.c_[fit.predict(X), fit.predict_interval(X)], label, atol=1e-9)


def test_the_labels_unit_and_the_rows_order_change_nothing():
    y = first(40, SKEWED)
    expected = auto(X, y).predict(X)
    np.testing.assert_allclose(auto(X, 2.0**200 * y).predict(X) / 2.0**200, expected, rtol=1e-6)
    np.testing.assert_allclose(auto(X[::-1], y[::-1]).predict(X), expected, rtol=1e-6)


def test_a_whole_weight_repeats_its_row():
    weight, y = np.arange(N) % 3, first(45, CURVED)
    weighted = auto(X, y, sample_weight=weight)
    repeated = auto(X.repeat(weight, axis=0), y.repeat(weight))
    np.testing.assert_allclose(weighted.predict_interval(X), repeated.predict_interval(X), atol=1e-8)
    assert (weighted.n_labeled, weighted.n_unlabeled) == (45, weight.sum() - 45)
    with pytest.raises(ValueError, match="sample_weight"):
        sp.select(weighted, X, y, 1)


def test_copies_of_labeled_rows_do_not_narrow_the_intervals():
    rows = np.r_[np.tile(np.arange(30), 4), 30:N]
    once = auto(X, first(30, NOISE)).predict_interval(X)
    copied = auto(X[rows], first(120, NOISE[rows])).predict_interval(X)
    assert np.diff(copied).mean() == pytest.approx(np.diff(once).mean(), rel=0.2)


def frame():
    kind = np.array(["a", "b", "c"])[np.arange(N) % 3]
    size = np.where(np.arange(N) % 11 == 0, np.nan, np.exp(X[:, 0]))
    return pd.DataFrame({"kind": kind, "size": size, "same": 1.0}), 3.0 * (kind == "b") + np.nan_to_num(np.log(size))


def many_categories():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"shop": [f"s{i}" for i in rng.integers(0, 700, 4000)], "size": rng.normal(size=4000)})
    return table, table["size"].to_numpy()


def letters(texts):
    return np.array([[text.count(letter) for letter in "abcdefglnoprstuw"] for text in texts], float)


def texts_beside_a_column():
    texts, truth = documents()
    table = pd.DataFrame({"text": texts, "size": X[:, 0]})
    table.attrs["text"] = ["text"]
    return table, truth + X[:, 0]


@pytest.mark.parametrize(
    ("data", "encoder"),
    [
        (frame, None),
        (lambda: (sparse.csr_array(np.maximum(X, 0)), np.maximum(X[:, 0], 0)), None),
        (documents, None),
        (documents, letters),
        (texts_beside_a_column, letters),
        pytest.param(many_categories, None, marks=pytest.mark.slow),
    ],
)
def test_every_kind_of_row_is_fitted_saved_and_selected(data, encoder, tmp_path):
    rows, truth = data()
    y = first(80, truth)
    fit = auto(rows, y, encoder=encoder)
    assert error(fit.predict(rows), truth) < 0.4
    fit.save(tmp_path / "model")
    loaded = sp.load(tmp_path / "model", encoder=encoder)
    np.testing.assert_array_equal(loaded.predict_interval(rows), fit.predict_interval(rows))
    np.testing.assert_array_equal(sp.select(loaded, rows, y, 5).indices, sp.select(fit, rows, y, 5).indices)
    assert sp.value(loaded, rows, y, random_rows=range(80)).error.estimate < 0.5 * truth.std()


def test_a_file_holds_no_row_and_no_label(tmp_path):
    auto(X, first(40, SKEWED)).save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as file:
        arrays = [np.load(io.BytesIO(file.read(name))) for name in file.namelist() if name.endswith(".npy")]
        text = file.read("model.json").decode()
    stored = np.concatenate([array.ravel() for array in arrays if array.dtype.kind == "f"])
    assert not np.isin(np.r_[X.ravel(), SKEWED[:40]].round(9), stored.round(9)).any()
    assert not any(f"{label:.10f}"[:9] in text for label in SKEWED[:40])
    assert not any(N in array.shape for array in arrays)


def test_the_slopes_of_a_rows_own_words_do_not_show_their_counts():
    counts = np.random.default_rng(0).uniform(0.9, 1.1, (40, 5))
    z = sparse.csr_array(sparse.block_diag([row[None] for row in counts]))
    [found] = ridge.solutions(z, [NOISE[:40]], np.ones(40))
    assert len(np.unique(found.slopes)) < 40


def test_many_rows_are_predicted_in_blocks_as_few_are(monkeypatch):
    fit = auto(X, first(30, CURVED))
    expected = fit.predict(X)
    monkeypatch.setattr(fitted, "KEPT_ROWS", 100)
    monkeypatch.setattr(fitted, "BLOCK_ROWS", 64)
    np.testing.assert_allclose(fit.predict(X), expected, atol=1e-9)
    assert fit.predict_interval(X[:0]).shape == (0, 2)


def held_out(fit, y, **options):
    encoded, labels = fit.encode(X), fit.labels(y, N)
    folds = number_trial_of(fit, encoded, labels, fit.seed).folds
    return np.concatenate(folds.scored), fit.cross_validated(encoded, labels, folds, **options)


@pytest.mark.parametrize("members", [(), pytest.param([programs.linear_regression], marks=pytest.mark.slow)])
def test_a_label_does_not_reach_its_own_prediction(members):
    y = first(30, SKEWED / 100)
    changed = np.where(np.arange(N) == 7, -500.0, y)  # it would change the scale, the weights and the floor of 0
    rows, before = held_out(auto(X, y, members=members), y)
    _, after = held_out(auto(X, changed, members=members), changed)
    assert (after.mean[rows == 7], after.variance[rows == 7]) == (before.mean[rows == 7], before.variance[rows == 7])
    assert (after.mean != before.mean).sum() == 27


def test_the_fitted_labels_are_not_held_out_again():
    y = first(30, CURVED)
    fit = auto(X, y)
    rows, kept = held_out(fit, y)
    assert kept is fit.held_out.predicted
    np.testing.assert_allclose(held_out(replace(fit, held_out=None), y)[1], kept)
    assert not np.allclose(held_out(fit, y + 1)[1].mean, kept.mean)
    without = np.where(np.isin(np.arange(N), rows[:3]), np.nan, y)
    np.testing.assert_allclose(auto(X, without).predict(X)[rows[:3]], kept.mean[:3])
    np.testing.assert_allclose(fit.refitted(fit.encode(X), [fit.labels(y, N)]).mean[0], fit.predict(X))


@pytest.mark.slow
def test_your_own_regression_is_a_member(tmp_path):
    y = first(25, X[:, 0] - X[:, 1] + X[:, 2] + 0.5 * NOISE)
    fit = auto(X, y, members={"mine": programs.linear_regression})
    assert fit.names[-1] == fit.parts[0].name == "mine" and fit.weights[-1] > 0.05 and "mine" in repr(fit)
    fit.save(tmp_path / "model")
    np.testing.assert_allclose(sp.load(tmp_path / "model", programs.linear_regression).predict(X), fit.predict(X))
    with pytest.raises(ValueError, match="is a classifier"):
        auto(X, y, members=[sp.models.logistic()])


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (first(1, CURVED), {}, "at least two"),
        (["high"] * N, {}, "number"),
        (np.r_[np.inf, CURVED[1:]], {}, "infinite"),
        (CURVED, {"classes": [0, 1]}, "no classes"),
    ],
)
def test_bad_labels_are_named(y, options, message):
    with pytest.raises(ValueError, match=message):
        auto(X, y, **options)


def test_what_a_blend_of_regressions_lacks_is_named():
    fit = auto(X, first(5, CURVED))
    with pytest.raises(ValueError, match="predict_interval"):
        fit.predict_proba(X)
    with pytest.raises(ValueError, match="no parameters"):
        fit.summary(X, CURVED)
    with pytest.raises(ValueError, match="level"):
        fit.predict_interval(X, 90)
