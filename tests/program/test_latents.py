"""Continuous latents for each row, against the closed forms of their integrals."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer.reparam import LocScaleReparam
from scipy import integrate, special, stats

import ssl_prob as sp
from ssl_prob.program.checks.bind import bind
from ssl_prob.program.reading.read import read

RNG = np.random.default_rng(0)
TRUTH = np.arange(150) % 2
Y = np.where(np.arange(150) < 30, TRUTH, np.nan)
HEAVY = 3.0 * TRUTH[:, None] + RNG.standard_t(4, (150, 2))
COUNTS = RNG.negative_binomial(2, 2 / (2 + np.array([[1.0, 9.0], [8.0, 2.0]])[TRUTH])).astype(float)
LOADINGS = np.array([[2.0, 2, 2, 0, 0], [0, -1, 1, 2, 2]])
CORRELATED = 2.0 * TRUTH[:, None] + RNG.normal(size=(150, 2)) @ LOADINGS + RNG.normal(size=(150, 5))


def label(x, y):
    return numpyro.sample("y", dist.Bernoulli(0.5), obs=y)


def by_class(name, x):
    return numpyro.sample(name, dist.Normal(0.0, 5.0).expand([2, x.shape[1]]).to_event(2))


def student(latent):
    """One precision for the whole row, which makes a multivariate t."""

    def model(x, y=None):
        loc, df = by_class("loc", x), numpyro.sample("df", dist.Gamma(4.0, 1.0))
        with numpyro.plate("rows", x.shape[0]):
            y = label(x, y)
            if latent:
                precision = numpyro.sample("precision", dist.Gamma(df / 2, df / 2))
                numpyro.sample("x", dist.Normal(loc[y], precision[:, None] ** -0.5).to_event(1), obs=x)
            else:
                numpyro.sample("x", dist.MultivariateStudentT(df, loc[y], jnp.eye(x.shape[1])), obs=x)

    return model


def counts(latent):
    """A rate for each cell."""

    def model(x, y=None):
        mean, shape = jnp.exp(by_class("log_mean", x)), numpyro.sample("shape", dist.Gamma(2.0, 1.0))
        with numpyro.plate("rows", x.shape[0]):
            y = label(x, y)
            if latent:
                rate = numpyro.sample("rate", dist.Gamma(shape, shape / mean[y]).to_event(1))
                numpyro.sample("x", dist.Poisson(rate).to_event(1), obs=x)
            else:
                numpyro.sample("x", dist.NegativeBinomial2(mean[y], shape).to_event(1), obs=x)

    return model


def factors(latent):
    def model(x, y=None):
        loc, loadings = by_class("loc", x), by_class("loadings", x)
        noise = numpyro.sample("noise", dist.InverseGamma(3.0, 2.0).expand([x.shape[1]]).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            y = label(x, y)
            if latent:
                z = numpyro.sample("z", dist.Normal(jnp.zeros(2), 1.0).to_event(1))
                numpyro.sample("x", dist.Normal(loc[y] + z @ loadings, noise).to_event(1), obs=x)
            else:
                numpyro.sample("x", dist.LowRankMultivariateNormal(loc[y], loadings.T, noise**2), obs=x)

    return model


def regression(latent):
    def model(x, y=None):
        w = numpyro.sample("w", dist.Normal(0.0, 5.0).expand([x.shape[1]]).to_event(1))
        shape = numpyro.sample("shape", dist.Gamma(2.0, 1.0))
        with numpyro.plate("rows", x.shape[0]):
            if latent:
                frailty = numpyro.sample("frailty", dist.Gamma(shape, shape))
                numpyro.sample("y", dist.Poisson(frailty * jnp.exp(x @ w)), obs=y)
            else:
                numpyro.sample("y", dist.NegativeBinomial2(jnp.exp(x @ w), shape), obs=y)

    return model


def log_joint(model, params, x):
    with jax.enable_x64(True):
        return bind(read(model, x.shape[1], 2), x).log_joint(params)


@pytest.mark.parametrize(
    ("pair", "x", "method", "tolerance"),
    [
        pytest.param(factors, CORRELATED, "exactly (Gaussian) in 2 dimensions", 1e-8),
        pytest.param(student, HEAVY, "quadrature with 32 nodes in 1 dimension;", 1e-3, marks=pytest.mark.slow),
        pytest.param(counts, COUNTS, "in each of 2 independent blocks", 1e-3, marks=pytest.mark.slow),
    ],
)
def test_a_latent_form_matches_its_closed_form(pair, x, method, tolerance):
    latent, closed = sp.fit(pair(True), x, Y, tol=1e-12), sp.fit(pair(False), x, Y, tol=1e-12)
    assert method in latent.integration and method in repr(latent) and not closed.integration
    assert latent.log_likelihood(x, Y) == pytest.approx(closed.log_likelihood(x, Y), rel=1e-6)
    for name, value in closed.params.items():
        ours, theirs = (v.T @ v if name == "loadings" else v for v in (latent.params[name], value))  # free to rotate
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)
    ours, theirs = (sp.fisher(fit.model, closed.params, x, observed=True) for fit in (latent, closed))
    np.testing.assert_allclose(ours.joint, theirs.joint, atol=tolerance * theirs.joint.max())
    gains = (info.equivalent_labels(30, 1000, prior=True) for info in (ours, theirs))
    assert next(gains) == pytest.approx(next(gains), rel=10 * tolerance)


@pytest.mark.slow
def test_the_expected_information_is_that_of_the_marginal_likelihood():
    params = {"loc": np.array([[0.0], [3.0]]), "df": 4.0}
    ours, theirs = (sp.fisher(student(form), params, HEAVY[:, :1]) for form in (True, False))
    assert ours.joint[0, 0] == pytest.approx(0.5 * 5 / 7, rel=1e-4)  # (df + 1) / (df + 3), in half of the rows
    assert ours.equivalent_labels(30, 1000) == pytest.approx(theirs.equivalent_labels(30, 1000), rel=1e-3)
    params = {"log_mean": np.array([[0.0, 2.0], [2.0, 0.7]]), "shape": 2.0}
    ours, theirs = (sp.fisher(counts(form), params, COUNTS, draws=8192) for form in (True, False))
    error = np.hypot(*(info.equivalent_labels_error(30, 1000) for info in (ours, theirs)))
    assert abs(ours.equivalent_labels(30, 1000) - theirs.equivalent_labels(30, 1000)) < 3 * error < 100


@pytest.mark.slow
def test_a_rate_for_each_cell_gives_the_negative_binomial_far_into_its_tails():
    x = np.array([[0.0, 0.0], [0.0, 3.0], [40.0, 1.0], [20_000.0, np.nan]])
    for shape in (0.2, 1.0, 300.0):
        params = {"log_mean": np.array([[0.0, 2.0], [-3.0, 6.0]]), "shape": shape}
        exact = stats.nbinom.logpmf(x[:, None], shape, shape / (shape + np.exp(params["log_mean"])))
        np.testing.assert_allclose(log_joint(counts(True), params, x), np.nansum(exact, 2) + np.log(0.5), atol=3e-3)


def proportions(x, y=None):
    concentration = numpyro.sample("concentration", dist.Gamma(2.0, 0.5).expand([2, x.shape[1]]).to_event(2))
    with numpyro.plate("rows", x.shape[0]):
        topics = numpyro.sample("topics", dist.Dirichlet(concentration[label(x, y)]))
        numpyro.sample("x", dist.Multinomial(30, topics), obs=x)


@pytest.mark.slow
@pytest.mark.parametrize(("columns", "tolerance"), [(3, 2e-3), (4, 2e-2), (6, 0.2)])
def test_dependent_latents_and_their_gradient_match_the_dirichlet_multinomial(columns, tolerance):
    """Two and three dimensions take quadrature, and five take Laplace."""
    rng = np.random.default_rng(1)
    concentration, x = rng.uniform(2, 6, (2, columns)), rng.multinomial(30, np.ones(columns) / columns, 4) * 1.0
    exact = stats.dirichlet_multinomial.logpmf(x[:, None], concentration, 30) + np.log(0.5)
    with jax.enable_x64(True):
        program = read(proportions, columns, 2)
        assert ("Laplace" in program.integral.method) == (columns == 6)
        f = jax.jit(jax.value_and_grad(lambda c, row: program.log_joint({"concentration": c}, row, {}, False)[0]))
        np.testing.assert_allclose([f(concentration, row)[0] for row in x], exact[:, 0], atol=tolerance)
        step = 1e-5 * rng.normal(size=concentration.shape)
        change = f(concentration + step, x[0])[0] - f(concentration - step, x[0])[0]
        assert change / 2 == pytest.approx(np.vdot(f(concentration, x[0])[1], step), rel=1e-5)


@pytest.mark.slow
def test_a_regression_with_a_frailty():
    x = np.c_[np.ones(150), TRUTH]
    latent, closed = (sp.fit(regression(form), x, COUNTS[:, 0]) for form in (True, False))
    np.testing.assert_allclose(latent.params["w"], closed.params["w"], atol=1e-3)
    np.testing.assert_allclose(latent.predict(x), np.exp(x @ latent.params["w"]), rtol=1e-4)
    ours, theirs = (sp.fisher(fit.model, closed.params, x) for fit in (latent, closed))
    np.testing.assert_allclose(ours.joint[:2, :2], theirs.joint[:2, :2], rtol=0.08)  # both are sampled


def noisy_logit(x, y=None):
    w = numpyro.sample("w", dist.Normal(0.0, 5.0).expand([x.shape[1]]).to_event(1))
    with numpyro.plate("rows", x.shape[0]), numpyro.handlers.reparam(config={"logit": LocScaleReparam(0)}):
        numpyro.sample("y", dist.Bernoulli(logits=numpyro.sample("logit", dist.Normal(x @ w, 2.0))), obs=y)


@pytest.mark.slow
def test_a_discriminative_program_averages_over_its_latent():
    fit = sp.fit(noisy_logit, HEAVY - 1.5, Y)
    for row in HEAVY[:3] - 1.5:
        exact = integrate.quad(
            lambda z, row=row: special.expit(z) * stats.norm.pdf(z, row @ fit.params["w"], 2), -50, 50
        )
        assert fit.predict_proba([row])[0, 1] == pytest.approx(exact[0], abs=1e-5)
    assert np.allclose(pickle.loads(pickle.dumps(fit)).predict_proba(HEAVY), fit.predict_proba(HEAVY))


@pytest.mark.slow
def test_every_verb_takes_a_factor_analyser(tmp_path):
    x = np.where(RNG.random(CORRELATED.shape) < 0.05, np.nan, CORRELATED)
    fit = sp.fit(model := factors(True), x, Y)
    covariance = fit.params["loadings"].T @ fit.params["loadings"] + np.diag(fit.params["noise"] ** 2)
    seen = ~np.isnan(row := x[np.isnan(x).any(1)][0])
    density = [stats.multivariate_normal.pdf(row[seen], m[seen], covariance[seen][:, seen]) for m in fit.params["loc"]]
    assert fit.log_likelihood([row]) == pytest.approx(np.log(np.mean(density)), rel=1e-10)
    assert sp.value(fit, x, Y).equivalent_labels > 30 and np.isnan(Y[sp.select(fit, x, Y, 3).indices]).all()
    with pytest.warns(sp.FitWarning, match="'loadings' can move without changing"):
        posterior = fit.to_arviz(x, Y, draws=50).posterior
    np.testing.assert_allclose(posterior["loc"].mean(("chain", "draw")), fit.params["loc"], atol=0.1)
    fit.save(tmp_path / "fit")
    again = sp.load(tmp_path / "fit", model)
    assert again.integration == fit.integration and np.allclose(again.predict_proba(x), fit.predict_proba(x))


def around(mean, latent=lambda: dist.Normal(0.0, 1.0), spread=lambda z: 0.3):
    def model(x, y=None):
        loc = numpyro.sample("loc", dist.Normal(jnp.zeros(2), 1.0).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            y, z = label(x, y), numpyro.sample("z", latent())
            numpyro.sample("x", dist.Normal(loc[y] + mean(z, x), spread(z)), obs=x[:, 0])

    return model


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "message"),
    [
        (around(lambda z, x: z**2), "integral over 'z' is poor"),  # two modes
        (around(lambda z, x: 0.0, spread=lambda z: z + 1), "NaN at .* of the prior's values of 'z'"),
    ],
)
def test_importance_sampling_finds_a_poor_integral(model, message):
    with pytest.raises(sp.ProgramError, match=message):
        sp.fisher(model, {"loc": np.zeros(2)}, np.linspace(2, 5, 40), observed=True)


@pytest.mark.slow
def test_latents_that_meet_only_in_rare_rows_are_not_taken_for_independent():
    model = around(
        lambda z, x: z[:, 0] + jnp.where(x[:, 1] > 100, z[:, 1], 0), lambda: dist.Normal(jnp.zeros(2)).to_event(1)
    )
    rows = log_joint(model, {"loc": np.zeros(2)}, np.array([[1.0, 0.0], [1.0, 200.0]]))
    assert rows[0, 0] == pytest.approx(stats.norm.logpdf(1, 0, np.sqrt(1.09)) + np.log(0.5)) and np.isnan(rows[1]).all()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (around(lambda z, x: z.sum(1), lambda: dist.Normal(jnp.zeros(5000)).to_event(1)), "'z', a row has 5,000"),
        (around(lambda z, x: jnp.tanh(z.sum(1)), lambda: dist.Normal(jnp.zeros(80)).to_event(1)), "'z'.* 80 .*guide="),
        (around(lambda z, x: z, lambda: dist.Normal().mask(False)), "'z' is masked or scaled"),
        (around(lambda z, x: z - z.mean()), "Site 'x'"),
    ],
)
def test_what_cannot_be_integrated_is_refused_by_site(model, message):
    with pytest.raises(sp.ProgramError, match=message):
        sp.fit(model, HEAVY, Y)
