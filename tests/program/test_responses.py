"""Binomial, count, ordered, censored and truncated responses, against SciPy."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import ssl_prob as sp
from inference.studies.responses import by_scipy
from tests.regressions import linear

RNG = np.random.default_rng(0)
X = np.c_[RNG.normal(size=200), RNG.integers(1, 40, 200)]
ETA = 0.5 + 0.8 * X[:, 0]
slow = pytest.mark.slow

# What `linear` takes, and the same distribution in SciPy.
RESPONSES = {
    "binomial": (
        lambda eta, s, x: dist.Binomial(x[:, 1], logits=eta),
        lambda eta, s: stats.binom(X[:, 1].astype(int), special.expit(eta)),
    ),
    "beta-binomial": (
        lambda eta, s, x: dist.BetaBinomial(jnp.exp(eta), s, x[:, 1].astype(int)),
        lambda eta, s: stats.betabinom(X[:, 1].astype(int), np.exp(eta), s),
    ),
    "negative binomial": (
        lambda eta, s, x: dist.NegativeBinomial2(jnp.exp(eta), s),
        lambda eta, s: stats.nbinom(s, s / (s + np.exp(eta))),
    ),
    "truncated": (
        lambda eta, s, x: dist.TruncatedNormal(eta + 20, s, low=20.0),
        lambda eta, s: stats.truncnorm(-eta / s, np.inf, eta + 20, s),
    ),
    "student": (lambda eta, s, x: dist.StudentT(3.0, eta, s), lambda eta, s: stats.t(3, eta, s)),
    "without formulas": (
        lambda eta, s, x: dist.TransformedDistribution(dist.Logistic(eta, s / 10), dist.transforms.ExpTransform()),
        lambda eta, s: stats.fisk(10 / s, scale=np.exp(eta)),
    ),
}


def log_density(distribution, y):
    return distribution.logpmf(y) if hasattr(distribution.dist, "pmf") else distribution.logpdf(y)


@pytest.mark.parametrize("name", [name if name == "binomial" else pytest.param(name, marks=slow) for name in RESPONSES])
def test_a_response_has_scipys_fit_mean_interval_and_information(name):
    response, peer = RESPONSES[name]
    y = peer(ETA, 1.5).rvs(random_state=1)
    fit = sp.fit(linear(response), X, y)

    def at(u):
        return peer(u[0] + u[1] * X[:, 0], np.exp(u[2]))

    u = np.r_[fit.params["w"], np.log(fit.params["spread"])]
    best = by_scipy(lambda u: log_density(at(u), y), u + 0.1).estimate
    np.testing.assert_allclose(u[:2], best[:2], atol=1e-3)
    np.testing.assert_allclose(fit.predict(X), at(u).mean(), rtol=1e-4)
    np.testing.assert_allclose(fit.predict_interval(X), at(u).ppf([[0.05], [0.95]]).T, rtol=1e-6)

    if fit.program.counts_y:
        values = np.arange(400)[:, None]
        weight = at(u).pmf(values)
    else:
        z = np.linspace(-7, 7, 141)[:, None]
        values, weight = at(u).ppf(special.ndtr(z)), stats.norm.pdf(z) / 10
    with np.errstate(invalid="ignore"):
        scores = np.nan_to_num(
            [log_density(at(u + h), values) - log_density(at(u - h), values) for h in np.eye(3) / 1e5]
        )
    expected = np.einsum("ivn,jvn->ij", scores * weight, scores) / 4e-10 / len(X)
    np.testing.assert_allclose(sp.fisher(fit.model, fit.params, X).conditional, expected, rtol=1e-3, atol=1e-4)


@slow
def test_a_named_total_and_a_new_group():
    def herds(herd, size, y=None):
        level = numpyro.sample("level", dist.Normal(0.0, 10.0))
        spread = numpyro.sample("spread", dist.HalfNormal(10.0))
        effect = numpyro.sample("effect", dist.Normal(level, spread).expand([20]).to_event(1))
        with numpyro.plate("rows", len(size)):
            numpyro.sample("y", dist.Binomial(size, jax.nn.sigmoid(effect[herd])), obs=y)

    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"herd": np.arange(60) % 20, "size": rng.integers(5, 30, 60)})
    y = rng.binomial(rows["size"], special.expit(rng.normal(-1, 1, 20))[rows["herd"]])
    fit = sp.fit(herds, rows, y, integrate=["effect"])
    new = pd.DataFrame({"herd": [3, 99], "size": 100})
    effects = stats.norm(fit.params["level"], fit.params["spread"]).ppf((np.arange(4000) + 0.5) / 4000)
    below = stats.binom(100, special.expit(effects)).cdf(np.arange(101)[:, None]).mean(1)
    seen = stats.binom(100, special.expit(fit.params["effect"][3])).ppf([0.05, 0.95])
    np.testing.assert_array_equal(fit.predict_interval(new), [seen, np.searchsorted(below, [0.05, 0.95])])
    assert fit.predicted(fit.encode(new)).variance[1] == pytest.approx(
        np.cov(np.arange(101), aweights=np.diff(below, prepend=0), ddof=0), rel=0.01
    )


@pytest.mark.parametrize(
    ("y", "message"), [(X[:, 1] + 1, f"from 0 to {X[0, 1]:g} in row 0"), (np.full(200, 0.25), "If that is a share")]
)
def test_a_count_beyond_its_total_is_refused(y, message):
    with pytest.raises(ValueError, match=message):
        sp.fit(linear(RESPONSES["binomial"][0]), X, y)


def masked_and_factor(eta, shape, censored, y):
    numpyro.sample("y", dist.Weibull(jnp.exp(eta), shape).mask(~censored), obs=y)
    numpyro.factor("survival", jnp.where(censored, -((y / jnp.exp(eta)) ** shape), 0.0))


def masked_and_bernoulli(eta, shape, censored, y):
    time = dist.Weibull(jnp.exp(eta), shape)
    numpyro.sample("y", time.mask(~censored), obs=y)
    numpyro.sample("alive", dist.Bernoulli(1 - time.cdf(y)).mask(censored), obs=1)


def by_hand(likelihood):
    def model(x, censored, y=None):
        intercept = numpyro.sample("intercept", dist.Normal(0.0, 100.0))
        w = numpyro.sample("w", dist.Normal(0.0, 10.0).expand([1]).to_event(1))
        shape = numpyro.sample("shape", dist.HalfNormal(100.0))
        with numpyro.plate("rows", x.shape[0]):
            likelihood(intercept + x @ w, shape, censored, y)

    return model


@slow
@pytest.mark.parametrize("likelihood", [None, masked_and_factor, masked_and_bernoulli])
def test_weibull_survival_is_scipys_however_its_censoring_is_written(likelihood):
    from_file = runpy.run_path(Path(__file__).parents[2] / "models" / "weibull_survival.py")["weibull_survival"]
    rng = np.random.default_rng(0)
    times, limit = 300 * np.exp(0.5 * X[:, 0]) * rng.weibull(1.4, 200), rng.uniform(0, 900, 200)
    y, rows = np.minimum(times, limit), pd.DataFrame({"age": X[:, 0], "censored": times > limit})

    def at(u):
        return stats.weibull_min(u[2], scale=np.exp(u[0] + u[1] * X[:, 0]))

    peer = by_scipy(lambda u: np.where(times > limit, at(u).logsf(y), at(u).logpdf(y)), np.array([6.0, 0.0, 1.0]))
    fit = sp.fit(by_hand(likelihood) if likelihood else from_file, rows, y)
    table = sp.fisher(fit.model, fit.params, rows, y=y).standard_errors(200, 0)
    np.testing.assert_allclose(table["value"], peer.estimate, rtol=1e-3)
    np.testing.assert_allclose(table["labeled_only"], peer.error, rtol=2e-3)
    np.testing.assert_allclose(fit.summary(rows, y)["error"], peer.sandwich, rtol=0.08)
    np.testing.assert_allclose(fit.predict(rows), at(peer.estimate).mean(), rtol=1e-3)
    np.testing.assert_allclose(fit.predict_interval(rows), at(peer.estimate).ppf([[0.05], [0.95]]).T, rtol=3e-3)


@pytest.mark.parametrize(
    ("response", "y"),
    [
        (lambda eta, s, x: dist.Poisson(eta), RNG.poisson(10 + 2 * X[:, 0])),
        (lambda eta, s, x: dist.Gamma(s, s * eta), RNG.gamma(3, 1 / 3 / (10 + 2 * X[:, 0]))),
    ],
)
def test_a_fit_leaves_a_centre_that_has_no_density(response, y):
    fit = sp.fit(linear(response), X, y)
    assert fit.converged
    np.testing.assert_allclose(fit.params["w"], [10, 2], atol=0.9)


def test_a_response_with_no_mean_says_so_and_has_an_interval():
    fit = sp.fit(linear(lambda eta, s, x: dist.Cauchy(eta, s)), X, ETA + stats.cauchy.rvs(size=200, random_state=0))
    with pytest.raises(ValueError, match="Cauchy.*no finite mean.*predict_interval"):
        fit.predict(X)
    peer = stats.cauchy(fit.params["w"][0] + fit.params["w"][1] * X[:, :1], fit.params["spread"])
    np.testing.assert_allclose(fit.predict_interval(X, 0.99), peer.ppf([0.005, 0.995]))
    assert fit.predict_interval(X[:0]).shape == (0, 2)


@slow
def test_a_peak_at_zero_is_in_the_interval():
    zeros = np.arange(200) % 4 > 0
    counts = linear(lambda eta, s, x: dist.ZeroInflatedPoisson(0.25, jnp.exp(eta)))
    fit = sp.fit(counts, X, zeros * stats.poisson(np.exp(ETA + 5)).rvs(random_state=0))
    high = stats.poisson(fit.predict(X) / 0.75).ppf(0.7 / 0.75)
    np.testing.assert_array_equal(fit.predict_interval(X), np.c_[0 * high, high])

    amounts = linear(lambda eta, s, x: dist.HurdleLogNormal(0.25, eta, s))
    fit = sp.fit(amounts, X, zeros * stats.lognorm(0.5, scale=np.exp(ETA)).rvs(random_state=0))
    peer = stats.lognorm(fit.params["spread"], scale=np.exp(fit.params["w"][0] + fit.params["w"][1] * X[:, 0]))
    np.testing.assert_allclose(fit.predict_interval(X), np.c_[0 * high, peer.ppf(0.7 / 0.75)], rtol=0.05)


@slow
def test_grades_have_an_interval_and_other_classes_do_not():
    def graded(x, y=None):
        w = numpyro.sample("w", dist.Normal(0.0, 10.0))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.OrderedLogistic(w * x[:, 0], jnp.array([-4.0, 4.0])), obs=y)

    names = np.array(["low", "middle", "high"])
    y = names[np.digitize(4 * X[:, 0] + stats.logistic.rvs(size=200, random_state=0), [-4, 4])]
    found = sp.fit(graded, X, y, classes=names).predict_interval([[-3.0, 0], [0.0, 0], [1.0, 0]])
    assert found.tolist() == [["low", "low"], ["middle", "middle"], ["middle", "high"]]
    with pytest.raises(ValueError, match="class with no order"):
        sp.fit(sp.models.gaussian(), X, y).predict_interval(X)
    with pytest.raises(ValueError, match="numeric=True.*is a class"):
        sp.fit(graded, X, np.arange(200) % 3, numeric=True)
