"""`fit.summary`, `fit.covariance` and `fit.sample`, and what results show of themselves."""

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy.special import expit

import ssl_prob as sp
from tests import programs


def regression(response):
    def model(x, y=None):
        w = numpyro.sample("w", dist.Normal(0.0, 100.0).expand([3]).to_event(1))
        numpyro.deterministic("ratio", jnp.exp(w[1]))
        numpyro.deterministic("gap", w[1] - w[2])
        numpyro.deterministic("average", jax.nn.sigmoid(x @ w).mean())
        with numpyro.plate("rows", x.shape[0]):
            numpyro.deterministic("each", x @ w)
            numpyro.sample("y", response(x @ w), obs=y)

    return model


RESPONSES = {
    "linear": (lambda eta: dist.Normal(eta, 1.0), lambda eta: eta, np.ones_like),
    "logistic": (lambda eta: dist.Bernoulli(logits=eta), expit, lambda mean: mean * (1 - mean)),
    "poisson": (lambda eta: dist.Poisson(jnp.exp(eta)), np.exp, lambda mean: mean),
}
LOGISTIC = regression(RESPONSES["logistic"][0])


def simulated(name, n=3000):
    """The model is wrong, as it lacks a square."""
    rng = np.random.default_rng(0)
    x = np.c_[np.ones(n), rng.normal(size=(n, 2))]
    eta = x @ [0.2, 0.5, -0.3] + 0.3 * np.minimum(x[:, 1] ** 2, 2)
    draws = {"linear": rng.normal(eta, 1 + np.abs(x[:, 2])), "logistic": rng.random(n) < expit(eta)}
    return x, 1.0 * draws.get(name, rng.poisson(np.exp(eta)))


@pytest.mark.parametrize("name", RESPONSES)
def test_a_summary_has_whites_errors_and_the_delta_method(name):
    response, mean_of, variance_of = RESPONSES[name]
    x, y = simulated(name)
    fit = sp.fit(regression(response), x, y)
    w = fit.params["w"]
    mean = mean_of(x @ w)
    bread = np.linalg.inv(x.T * variance_of(mean) @ x)
    white = bread @ (x.T * (y - mean) ** 2 @ x) @ bread
    p = expit(x @ w)
    slopes = np.vstack([np.eye(3), [0, np.exp(w[1]), 0], [0, 1, -1], p * (1 - p) @ x / len(x)])
    expected = slopes @ white @ slopes.T
    table, covariance = fit.summary(x, y), fit.covariance(x, y)
    assert list(table.index) == list(covariance) == ["w[0]", "w[1]", "w[2]", "ratio", "gap", "average"]
    assert table["estimate"].tolist() == pytest.approx([*w, np.exp(w[1]), w[1] - w[2], p.mean()])
    assert table["error"].tolist() == pytest.approx(np.sqrt(expected.diagonal()), rel=0.01)
    assert covariance.to_numpy() == pytest.approx(expected, rel=0.02, abs=0.002 * expected.diagonal().min())
    assert table["error"][:3].tolist() == pytest.approx(fit.standard_errors(x, y)["w"])
    assert table.loc["w[1]", "high"] == pytest.approx(w[1] + 1.959964 * table.loc["w[1]", "error"])
    assert table.loc["ratio", ["low", "high"]].tolist() == pytest.approx(np.exp(table.loc["w[1]", ["low", "high"]]))
    narrow = fit.summary(x, y, level=0.5)
    assert narrow.loc["gap", "high"] - narrow.loc["gap", "estimate"] == pytest.approx(
        0.6745 * table["error"]["gap"], 0.01
    )


def test_an_interval_stays_within_its_range_and_a_step_gets_none():
    def model(x, y=None):
        share = numpyro.sample("share", dist.Beta(1.0, 1.0))
        numpyro.deterministic("rare", 1.0 * (share < 0.1))
        numpyro.deterministic("code", (share < 0.1).astype(int))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Bernoulli(share + 0 * x[:, 0]), obs=y)

    x, y = np.zeros((200, 1)), 1 * (np.arange(200) < 3)
    with pytest.warns(sp.FitWarning, match="no slope in site 'rare'"):
        table = sp.fit(model, x, y).summary(x, y)
    estimate, error, low, high = table.loc["share"]
    assert estimate - 1.96 * error < 0 < low < estimate < high < 0.1
    assert list(table.index) == ["share", "rare"] and table.loc["rare", "error"] == np.inf


def test_an_entry_with_no_error_gets_its_whole_range():
    x, y = blobs(30)
    with pytest.warns(sp.FitWarning, match="spread"):
        table = sp.fit(programs.two_gaussians, x, y).summary(x, y)
    assert table.loc["scale", ["error", "low", "high"]].tolist() == [np.inf, 0, np.inf]


def blobs(n):
    truth = np.arange(n) % 2
    return np.random.default_rng(0).normal(3.0 * truth)[:, None], np.where(np.arange(n) < 30, truth, np.nan)


def test_a_sample_follows_the_fit():
    x, y = blobs(4000)
    fit = sp.fit(programs.two_gaussians, x, [None if np.isnan(k) else "ab"[int(k)] for k in y])
    new = fit.sample(x, seed=1)
    assert new.keys() == {"x", "y"} and (new["x"].shape, new["y"].shape) == ((4000, 1), (4000,))
    assert [new["x"][new["y"] == name].mean() for name in "ab"] == pytest.approx(fit.params["mean"], abs=0.08)
    assert np.array_equal(new["x"], fit.sample(x, seed=1)["x"]) and not np.array_equal(new["x"], fit.sample(x)["x"])

    x, y = simulated("poisson")
    fit = sp.fit(regression(RESPONSES["poisson"][0]), x, y)
    assert np.var(fit.sample(x)["y"] - fit.predict(x)) == pytest.approx(y.mean(), rel=0.1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning:arviz", "ignore::RuntimeWarning:numpy")
def test_arviz_gets_its_predictive_groups():
    x, y = blobs(200)
    found = sp.fit(programs.two_gaussians, x, y).to_arviz(x, y, draws=50)
    new, seen = found["posterior_predictive"], found["observed_data"]
    assert new["y"].shape == found["prior_predictive"]["y"].shape == (4, 50, 30) and new["x"].shape == (4, 50, 200, 1)
    assert np.array_equal(seen["x"], x) and float(new["x"].std()) == pytest.approx(x.std(), rel=0.05)
    assert float((new["y"] == seen["y"]).mean()) > 0.8 > float((found["prior_predictive"]["y"] == seen["y"]).mean())
    assert float(found["prior"]["mean"].std()) > 10 * float(found["posterior"]["mean"].std(["chain", "draw"]).max())
    plot = getattr(az, "plot_ppc", None) or az.plot_ppc_dist
    for group in ("posterior", "prior"):
        plot(found, var_names=["x"], group=group if hasattr(az, "plot_ppc") else f"{group}_predictive")


def test_an_improper_prior_has_no_group():
    def model(x, y=None):
        w = numpyro.param("w", jnp.zeros(3))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Normal(x @ w, 2.0), obs=y)

    x, y = simulated("linear", 300)
    fit = sp.fit(model, x, y)
    found = fit.to_arviz(x, y, draws=50)
    assert not hasattr(found, "prior") and found["posterior_predictive"]["y"].shape == (4, 50, 300)
    assert float((found["posterior_predictive"]["y"] - fit.predict(x)).std()) == pytest.approx(2, rel=0.03)
    assert not hasattr(fit.to_arviz(x, y, draws=50, predictive=False), "posterior_predictive")


def test_results_show_their_values_and_text_stays_text():
    x, y = blobs(200)
    fit = sp.fit(programs.two_gaussians, x, y)
    info = sp.fisher(fit.model, fit.params, x)
    loop = sp.Loop(x, pd.Series(y).map({0: "<b>", 1: "dog"}), model=programs.two_gaussians, goal="count")
    assert f"{fit.params['mean'][1]:.4g}" in repr(fit) and f"<td>{fit.params['mean'][1]:.4g}</td>" in fit._repr_html_()
    error = f"{info.standard_errors(100, 1000)['with_unlabeled'].iloc[0]:.3g}"
    assert error in repr(info) and f"<td>{error}</td>" in info._repr_html_()
    assert "15 to 185" in repr(loop) and "<th>&lt;b&gt;</th>" in loop._repr_html_()


def test_rows_are_selected_for_a_quantity_as_brute_force_would():
    x, truth = simulated("logistic", 300)
    y = np.where(np.arange(300) < 40, truth, np.nan)
    fit = sp.fit(LOGISTIC, x, y)
    p = expit(x @ fit.params["w"])
    each = (p * (1 - p))[:, None, None] * x[:, :, None] * x[:, None]
    known, slope = each[:40].sum(0) + np.eye(3) / 100**2, np.array([0, 1, -1])
    batch = sp.select(fit, x, y, 5, quantity="gap")
    free = np.isnan(y)
    for row, gain in zip(batch.indices, batch.gains, strict=True):
        falls = slope @ np.linalg.inv(known) @ slope - np.linalg.inv(known + each) @ slope @ slope
        assert (row, gain) == (np.where(free, falls, 0).argmax(), pytest.approx(falls[row]))
        known, free[row] = known + each[row], False
    with pytest.raises(ValueError, match=r"'w\[0\]', but it is 'each'"):
        sp.select(fit, x, y, 5, quantity="each")
    with pytest.raises(ValueError, match="takes the strategy"):
        sp.select(fit, x, y, 5, quantity="gap", strategy="margin")


def test_selection_for_a_generative_parameter_allows_for_the_unlabeled_rows():
    x, y = blobs(400)
    fit = sp.fit(programs.two_gaussians, x, y)
    info = sp.fisher(fit.model, fit.params, x)
    batch = sp.select(fit, x, y, 370, quantity="mean[1]")
    errors = [
        info.standard_errors(n, 400 - n, prior=True).loc[("mean", "mean[1]"), "with_unlabeled"] for n in (30, 400)
    ]
    assert batch.gains.sum() == pytest.approx(errors[0] ** 2 - errors[1] ** 2, rel=0.3)
    assert np.abs(x[batch.indices[:10]] - 1.5).max() < 1
