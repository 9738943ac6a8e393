"""A number y that x depends on, that depends on a modelled x, or that shares a latent with x."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import integrate, special, stats

import ssl_prob as sp
from ssl_prob.inference.learner import Folds
from tests.regressions import count_to_x, gaussian_moments, gaussian_rows, shared_latent, x_to_y, y_to_x

X, Y = gaussian_rows()
KNOWN = ~np.isnan(Y)
GAUSSIAN = [x_to_y, *(pytest.param(model, marks=pytest.mark.slow) for model in (y_to_x, shared_latent))]


def from_file(name):
    return runpy.run_path(Path(__file__).parents[2] / "models" / f"{name}.py")[name]


def anderson(x, y):
    """The means, variances and covariance that are most likely where some y are missing (Anderson, 1957)."""
    known = ~np.isnan(y)
    slope, intercept = np.polyfit(x[known], y[known], 1)
    residual = np.var(y[known] - intercept - slope * x[known])
    return x.mean(), intercept + slope * x.mean(), x.var(), residual + slope**2 * x.var(), slope * x.var()


@pytest.mark.parametrize("model", GAUSSIAN)
def test_gaussian_rows_give_andersons_estimates_and_the_gain_for_the_mean(model):
    fit = sp.fit(model, X, Y)
    mean_x, mean_y, of_x, of_y, together = anderson(X[:, 0], Y)
    np.testing.assert_allclose(gaussian_moments(model, fit.params), anderson(X[:, 0], Y), rtol=1e-4)

    errors = sp.fisher(model, fit.params, X).standard_errors(80, 320).loc["mean", "mean"]
    gain = 1 / (1 - together**2 / (of_x * of_y) * (1 - 0.2))
    assert (errors["labeled_only"] / errors["with_unlabeled"]) ** 2 == pytest.approx(gain, rel=1e-4)

    given_x = stats.norm(mean_y + together / of_x * (X - mean_x), np.sqrt(of_y - together**2 / of_x))
    np.testing.assert_allclose(fit.predict(X), given_x.mean()[:, 0], atol=1e-3)
    np.testing.assert_allclose(fit.predicted(fit.encode(X)).variance, given_x.var()[:, 0], rtol=1e-3)
    np.testing.assert_allclose(fit.predict_interval(X, 0.8), given_x.ppf([0.1, 0.9]), atol=1e-3)
    expected = stats.norm(mean_x, of_x**0.5).logpdf(X).sum() + given_x.logpdf(Y[:, None])[KNOWN].sum()
    assert fit.log_likelihood(X, Y) == pytest.approx(expected, abs=1e-4)


def test_held_out_and_refitted_predictions_are_those_of_least_squares():
    fit = sp.fit(x_to_y, X, Y)
    labels = fit.labels(Y, len(Y))
    halves = [np.arange(40), np.arange(40, 80)]
    lines = [np.polyfit(X[rows, 0], Y[rows], 1) for rows in halves[::-1]]
    found = fit.cross_validated(fit.encode(X), labels, Folds(halves, np.arange(len(Y))))
    expected = np.concatenate([np.polyval(line, X[rows, 0]) for line, rows in zip(lines, halves, strict=True)])
    np.testing.assert_allclose(found.mean, expected, atol=0.01)
    np.testing.assert_allclose(found.log_density, stats.norm(found.mean, found.variance**0.5).logpdf(Y[:80]))
    again = fit.refitted(fit.encode(X), [labels.without(rows) for rows in halves], alone=True)
    np.testing.assert_allclose(again.mean, [np.polyval(line, X[:, 0]) for line in lines], atol=0.01)


@pytest.mark.slow
def test_every_verb_takes_a_generative_regression(tmp_path):
    fit = sp.fit(y_to_x, X, Y)
    info = sp.fisher(y_to_x, fit.params, X)
    with jax.enable_x64(True):
        np.testing.assert_allclose(sp.pure(fit, X).information(fit.params).marginal, info.marginal, atol=1e-4)
        np.testing.assert_allclose(sp.pure(fit, X).information(fit.params).joint, info.joint, atol=1e-4)
    errors = info.standard_errors(80, 320)["with_unlabeled"]
    located = ["mean", "a", "b"]  # the error of a spread is widened, as it rests on a few rows
    np.testing.assert_allclose(fit.summary(X, Y)["error"][located], errors[located], rtol=0.3)
    assert np.abs(X[sp.select(fit, X, Y, 3).indices] - X.mean()).min() > 2 * X.std()

    new = fit.sample(np.zeros((20_000, 1)))
    _, _, of_x, of_y, together = gaussian_moments(y_to_x, fit.params)
    np.testing.assert_allclose(np.cov(new["x"], new["y"]), [[of_x, together], [together, of_y]], rtol=0.05)

    # The classic plan for double sampling: n / n_labeled = √(price ratio · ρ² / (1 − ρ²)).
    plan = sp.design(y_to_x, fit.params, X, {"x": 0.1, ("x", "y"): 5.1}, 2000, "mean")
    odds = together**2 / (of_x * of_y - together**2)
    assert 1 + plan.rows["x"] / plan.rows["x", "y"] == pytest.approx(np.sqrt(50 * odds), rel=0.05)

    table = sp.compare({"y to x": fit, "x to y": sp.fit(x_to_y, X, Y)}, X, Y)
    np.testing.assert_allclose(
        table["log_loss"], stats.norm(0, np.sqrt(of_y - together**2 / of_x)).entropy(), atol=0.06
    )
    assert table["log_loss_difference"].max() < 1e-3

    fit.save(tmp_path / "model.sslprob")
    np.testing.assert_array_equal(sp.load(tmp_path / "model.sslprob", model=y_to_x).predict(X), fit.predict(X))
    draws = fit.to_arviz(X, Y, "laplace", draws=100, chains=2)
    assert float(draws.posterior["mean"].std()) == pytest.approx(errors["mean", "mean"], rel=0.2)
    assert float(draws.log_likelihood["y"].mean()) == pytest.approx(-table["log_loss"].iloc[0], abs=0.05)
    assert np.corrcoef(draws.posterior_predictive["y"].mean(("chain", "draw")), fit.predict(X[:80]))[0, 1] > 0.99


@pytest.mark.slow
def test_a_count_that_x_depends_on_is_summed_out():
    rng = np.random.default_rng(0)
    counts = rng.poisson(40, 200)
    x = (2 * counts + rng.normal(0, 5, 200))[:, None]
    y = np.where(np.arange(200) < 30, counts, np.nan)
    fit = sp.fit(count_to_x, x, y)
    rate, gain, noise = fit.params.values()
    values = np.arange(200)
    table = stats.poisson(rate).logpmf(values) + stats.norm(gain * values, noise).logpdf(x)
    expected = table[np.arange(30), counts[:30]].sum() + special.logsumexp(table[30:], axis=1).sum()
    assert fit.log_likelihood(x, y) == pytest.approx(expected, abs=1e-7)
    posterior = special.softmax(table, axis=1)
    np.testing.assert_allclose(fit.predict(x), posterior @ values, rtol=1e-8)
    np.testing.assert_array_equal(fit.predict_interval(x), (posterior.cumsum(1)[:, None] < [[0.05], [0.95]]).sum(2))


@pytest.mark.slow
def test_a_skewed_y_with_a_count_and_a_flag_that_depend_on_it():
    def model(clicks, large, y=None):
        shape = numpyro.sample("shape", dist.LogNormal(0.0, 10.0))
        rate = numpyro.sample("rate", dist.LogNormal(0.0, 10.0))
        with numpyro.plate("rows", len(clicks)):
            y = numpyro.sample("y", dist.Gamma(shape, rate), obs=y, obs_mask=~jnp.isnan(y))
            numpyro.sample("clicks", dist.Poisson(y / 100), obs=clicks)
            numpyro.sample("large", dist.Bernoulli(logits=y / 500 - 2), obs=large)

    rng = np.random.default_rng(0)
    y = rng.gamma(2, 500, 300)
    x = {"clicks": rng.poisson(y / 100), "large": rng.random(300) < special.expit(y / 500 - 2)}
    fit = sp.fit(model, x, np.where(np.arange(300) < 10, y, np.nan))
    assert fit.params["shape"] == pytest.approx(2, rel=0.25) and "y integrated out" in fit.integration
    grid = np.arange(0.5, 20_000)[:, None]
    density = stats.gamma(fit.params["shape"], scale=1 / fit.params["rate"]).pdf(grid)
    density = density * stats.poisson(grid / 100).pmf(x["clicks"])
    density *= stats.bernoulli(special.expit(grid / 500 - 2)).pmf(x["large"])
    assert fit.log_likelihood(x) == pytest.approx(np.log(density.sum(0)).sum(), abs=0.01)
    np.testing.assert_allclose(fit.predict(x), (grid * density).sum(0) / density.sum(0), rtol=1e-4)
    assert sp.fisher(model, fit.params, x).names == ["shape", "rate"]  # the flag is not taken for a class's


@pytest.mark.slow
def test_a_mixture_of_regressions_finds_its_lines_and_mixes_them_by_x():
    rng = np.random.default_rng(0)
    group = rng.random(400) < 0.4
    x = rng.normal(size=(400, 1)) + 2.5 * group[:, None]
    y = np.where(group, 12 - 2 * x[:, 0], x[:, 0]) + 0.3 * rng.normal(size=400)
    y[40:] = np.nan
    fit = sp.fit(from_file("mixture_of_regressions"), x, y)
    p = fit.params
    np.testing.assert_allclose(np.sort(p["slope"][:, 0]), [-2, 1], atol=0.2)
    weight = special.softmax(np.log(p["share"]) + stats.norm(p["centre"].T, p["variance"] ** 0.5).logpdf(x), axis=1)
    lines = stats.norm(p["intercept"] + x * p["slope"].T, p["scale"])
    np.testing.assert_allclose(fit.predict(x), (weight * lines.mean()).sum(1))
    for end, share in zip(fit.predict_interval(x).T, (0.05, 0.95), strict=True):
        np.testing.assert_allclose((weight * lines.cdf(end[:, None])).sum(1), share, atol=1e-4)
    exact, sampled = (sp.fisher(fit.model, p, x, draws=draws) for draws in (None, 2**16))
    assert exact.equivalent_labels(40, 360) == pytest.approx(sampled.equivalent_labels(40, 360), rel=0.03)
    assert exact.equivalent_labels(40, 360) > 42


@pytest.mark.slow
def test_the_weight_of_unlabeled_rows_falls_where_they_mislead():
    def model(x, y=None):
        mean = numpyro.sample("mean", dist.Normal(0.0, 10.0))
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Normal(mean, 0.5), obs=y)
            numpyro.sample("x", dist.Normal(y, 1.0), obs=x[:, 0])

    rng = np.random.default_rng(0)
    y = rng.normal(2, 0.5, 400)
    x = (y + rng.normal(size=400))[:, None]
    y[30:] = np.nan
    shifted = x + 3 * np.isnan(y)[:, None]
    assert sp.fit(model, shifted, y, unlabeled_weight="auto").unlabeled_weight <= 0.01
    assert sp.fit(model, x, y, unlabeled_weight="auto").unlabeled_weight >= 0.1


@pytest.mark.slow
def test_several_cheap_measurements_calibrate_one_another():
    rng = np.random.default_rng(0)
    truth = rng.normal(50, 10, 1000)
    x = truth[:, None] * [1.0, -0.02, 30] + rng.normal(size=(1000, 3)) * [6, 0.1, 200]
    x[rng.random(x.shape) < 0.1] = np.nan
    fit = sp.fit(from_file("calibration"), x, np.where(np.arange(1000) < 40, truth, np.nan))
    low, high = fit.predict_interval(x).T
    assert 0.85 < np.mean((low < truth) & (truth < high)) < 0.95 and np.mean(high - low) < 14


@pytest.mark.slow
def test_a_discriminative_mixture_has_the_information_of_its_density():
    def lines(x, y=None):
        slope = numpyro.sample("slope", dist.Normal(0.0, 10.0).expand([2]).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            z = numpyro.sample("z", dist.Bernoulli(0.3))
            numpyro.sample("y", dist.Normal(slope[z] * x[:, 0], 1.0), obs=y)

    y = np.linspace(-12, 14, 2001)
    parts = np.array([[0.7], [0.3]]) * stats.norm.pdf(y - [[-1.0], [2.0]])
    slopes = parts * (y - [[-1.0], [2.0]])
    expected = integrate.trapezoid(slopes * slopes[:, None] / parts.sum(0), y)
    params = {"slope": np.array([-1.0, 2.0])}
    np.testing.assert_allclose(sp.fisher(lines, params, np.ones((1, 1))).conditional, expected, atol=1e-5)
    assert sp.fisher(lines, params, np.ones((1, 1)), matrix_free=True).risk(100) == pytest.approx(0.01, rel=0.1)


def reading_y(site):
    def model(x, y=None):
        mean = numpyro.sample("mean", dist.Normal(0.0, 10.0))
        with numpyro.plate("rows", x.shape[0]):
            site(dist.Normal(mean, 1.0), y)
            numpyro.sample("x", dist.Normal(y, 1.0), obs=x[:, 0])

    return model


def scaled(normal, y):
    with numpyro.handlers.scale(scale=2.0):
        numpyro.sample("y", normal, obs=y)


def with_a_factor(normal, y):
    numpyro.factor("truncation", -jnp.log(normal.cdf(9.0)))
    numpyro.sample("y", normal, obs=y)


@pytest.mark.parametrize(
    ("site", "message"),
    [
        (lambda normal, y: numpyro.sample("y", dist.LeftCensoredDistribution(normal, y < 0), obs=y), "get the limit"),
        (scaled, "'y' is scaled"),
        (with_a_factor, "'truncation' is a factor"),
    ],
)
def test_what_cannot_be_integrated_out_is_refused(site, message):
    with pytest.raises(sp.ProgramError, match=message):
        sp.fit(reading_y(site), X, Y)


def test_options_for_classes_are_refused():
    with pytest.raises(ValueError, match="act on classes"):
        sp.fit(x_to_y, X, Y, class_shares="labeled")
