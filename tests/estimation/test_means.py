"""Estimates from a numeric label."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import root

import ssl_prob as sp
from ssl_prob.estimation.means import KnownNumbers, on_grid
from ssl_prob.estimation.numbers import error_of

N = 2000
RNG = np.random.default_rng(0)
X = pd.DataFrame({"dose": RNG.normal(size=N), "sign": RNG.normal(size=N), "site": RNG.choice(list("abc"), N)})
SIGNAL = (0.5 * X["dose"] + X["sign"] + (X["site"] == "b")).to_numpy()
TRUTH = SIGNAL + 0.4 * RNG.normal(size=N)
SKEWED = np.exp(0.8 * TRUTH)
KNOWN = RNG.random(N) < 0.1
Y = np.where(KNOWN, TRUTH, np.nan)


def linear(dose, y=None):
    w = numpyro.sample("w", dist.Normal(0.0, 1000.0).expand([2]).to_event(1))
    scale = numpyro.sample("scale", dist.HalfNormal(1000.0))
    with numpyro.plate("rows", dose.shape[0]):
        numpyro.sample("y", dist.Normal(w[0] + w[1] * dose, scale), obs=y)


def counted(dose, y=None):
    w = numpyro.sample("w", dist.Normal(0.0, 100.0).expand([2]).to_event(1))
    with numpyro.plate("rows", dose.shape[0]):
        numpyro.sample("y", dist.Poisson(np.e ** (w[0] + w[1] * dose)), obs=y)


def holds(table, truth):
    return ((table["low"] <= truth) & (truth <= table["high"])).to_numpy()


def test_without_a_useful_prediction_it_is_students_interval():
    estimate, low, high, worth = sp.estimate(X, Y, numeric=True, predictions=np.zeros(N)).loc["mean"]
    labels = TRUTH[KNOWN]
    half = stats.t.ppf(0.95, len(labels) - 1) * stats.sem(labels) * np.sqrt(1 - KNOWN.mean())
    assert estimate == pytest.approx(labels.mean())
    assert (high - low) / 2 == pytest.approx(half, rel=0.04) and worth == pytest.approx(len(labels), rel=0.1)


def test_with_a_right_one_it_is_the_difference_estimator():
    table = sp.estimate(X, Y, numeric=True, predictions=SIGNAL)
    assert table.loc["mean", "estimate"] == pytest.approx(SIGNAL.mean() + np.nanmean(Y - SIGNAL), abs=3e-3)
    assert table.loc["mean", "worth"] > 4 * KNOWN.sum()


def test_with_every_label_it_is_the_mean():
    table = sp.estimate(X, TRUTH, numeric=True, groups="site")
    means = pd.Series(TRUTH).groupby(X["site"]).mean().to_numpy()
    assert table.iloc[:, :3].to_numpy() == pytest.approx(np.tile(means, (3, 1)).T)
    assert list(table.index) == [("a", "mean"), ("b", "mean"), ("c", "mean")]


@pytest.mark.parametrize(("truth", "predicted"), [(TRUTH, SIGNAL), (SKEWED, np.exp(0.8 * SIGNAL)), (SKEWED, -SIGNAL)])
def test_ranges_hold(truth, predicted):
    means = pd.Series(truth).groupby(X["site"]).mean().to_numpy()
    held = []
    for seed in range(100):
        y = np.where(np.random.default_rng(seed).permutation(N) < 90, truth, np.nan)
        options = {"numeric": True, "predictions": predicted}
        held += [*holds(sp.estimate(X, y, **options), truth.mean())]
        held += [*holds(sp.estimate(X, y, groups="site", **options), means)]
        held += [*holds(sp.estimate(X, y, groups="site", versus="a", **options), means[1:] - means[0])]
    assert 0.88 <= np.mean(held) <= 0.98


def test_a_group_with_no_label_has_no_range():
    chance = np.where(X["site"] == "c", 0.0, 0.1)
    y = np.where(chance > 0, Y, np.nan)
    table = sp.estimate(X, y, numeric=True, predictions=SIGNAL, groups="site", chance=chance)
    assert table.loc[("c", "mean"), ["low", "high", "worth"]].tolist() == [-np.inf, np.inf, 0]


def test_auto_predicts_and_picked_labels_are_refused():
    table = sp.estimate(X, Y, numeric=True, level=0.99)
    assert holds(table, TRUTH.mean()).all() and table.loc["mean", "worth"] > 3 * KNOWN.sum()
    with pytest.raises(ValueError, match="not a plain random sample"):
        sp.estimate(X, np.where(SIGNAL > 2, TRUTH, np.nan), numeric=True)
    with pytest.raises(ValueError, match="numeric=True"):
        sp.estimate(X, Y)


def test_the_grid_keeps_each_rows_mean():
    known, grid = on_grid(KnownNumbers(None, Y, SIGNAL, np.full(N, 0.16)))
    assert known.p[:, :-1] @ grid == pytest.approx(SIGNAL.clip(grid[0], grid[-1]))
    assert known.p.sum(1) == pytest.approx(1) and not known.p[:, -1].any()


def test_a_regressions_parameters():
    w = np.polyfit(X["dose"], TRUTH, 1)
    truth = [*w[::-1], np.std(TRUTH - np.polyval(w, X["dose"]))]
    assert sp.estimate(X, TRUTH, of=linear)["estimate"].tolist() == pytest.approx(truth, abs=1e-3)
    table = sp.estimate(X, Y, of=linear, level=0.99)
    assert holds(table, truth).all() and (table["worth"] > 1.5 * KNOWN.sum()).all()
    assert len(sp.estimate(X, Y, of=linear, groups="site", versus="a", predictions=SIGNAL)) == 6


def test_a_count_is_a_number_too():
    counts = np.random.default_rng(1).poisson(np.exp(0.5 * SIGNAL + 1))
    x = np.c_[np.ones(N), X["dose"]]
    truth = root(lambda w: x.T @ (counts - np.exp(x @ w)), np.ones(2)).x
    table = sp.estimate(X, np.where(KNOWN, counts, np.nan), of=counted, level=0.99)
    assert holds(table, truth).all() and table.loc["w[0]", "worth"] > KNOWN.sum()


@pytest.mark.parametrize("noise", [stats.norm, stats.t(8), stats.expon(-1)])
def test_the_range_of_an_error_holds(noise):
    errors = [error_of(y, np.zeros(60), np.ones(60), widening=1.0) for y in noise.rvs(size=(500, 60), random_state=0)]
    assert 0.85 <= np.mean([low <= noise.std() <= high for _, (low, high), *_ in errors]) <= 0.96


def test_the_large_error_of_a_row_that_stands_only_for_itself_hardly_widens_the_range():
    errors, weights = np.random.default_rng(0).normal(size=20), np.full(20, 500.0)
    drawn = error_of(errors, np.zeros(20), weights)
    with_chosen = error_of(np.r_[errors, 12.0], np.zeros(21), np.r_[weights, 1.0])
    np.testing.assert_allclose(with_chosen.interval, drawn.interval, rtol=0.05)


@pytest.mark.slow
def test_the_coefficients_of_counts_out_of_a_total_are_held_although_the_program_is_wrong():
    def cases(dose, size, y=None):
        w = numpyro.sample("w", dist.Normal(0.0, 10.0).expand([2]).to_event(1))
        with numpyro.plate("rows", dose.shape[0]):
            numpyro.sample("y", dist.Binomial(size, logits=w[0] + w[1] * dose), obs=y)

    rng = np.random.default_rng(0)
    X = pd.DataFrame({"dose": rng.normal(size=1500), "size": rng.integers(1, 30, 1500), "age": rng.normal(size=1500)})
    truth = rng.binomial(X["size"], 1 / (1 + np.exp(0.5 - X["dose"] - X["age"]))).astype(float)
    w = sp.fit(cases, X, truth).params["w"]
    tables = [sp.estimate(X, np.where(rng.random(1500) < 0.08, truth, np.nan), of=cases) for _ in range(30)]
    assert np.mean([(table["low"] <= w) & (w <= table["high"]) for table in tables]) > 0.8
    assert np.mean([table["high"] - table["low"] for table in tables]) < 0.3
