"""Deterministic sites are reported by a fit and reach ArviZ."""

import pickle

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer.reparam import LocScaleReparam

import ssl_prob as sp
from ssl_prob.inference import export

TRUTH = np.arange(40) % 2
X = np.random.default_rng(0).normal(size=(40, 2)) + TRUTH[:, None]
Y = np.where(np.arange(40) < 30, TRUTH, np.nan)


def logistic(power):
    def program(x, y=None):
        w = numpyro.sample("w", dist.Normal(1.0, 2.0).expand([2]).to_event(1))
        numpyro.deterministic("odds", jnp.exp(power * w))
        numpyro.deterministic("total", w.sum() * x.shape[0])
        with numpyro.plate("rows", x.shape[0]):
            logit = numpyro.deterministic("logit", x @ w)
            numpyro.deterministic("residual", numpyro.sample("y", dist.Bernoulli(logits=logit), obs=y) - logit)
        numpyro.deterministic("mean_logit", logit.mean())

    return numpyro.handlers.reparam(program, {"w": LocScaleReparam(0)})


def test_a_fit_reports_the_sites_that_its_parameters_decide(tmp_path):
    for power in (1, 2):  # the two programs share their compiled code
        fit = sp.fit(program := logistic(power), X, Y)
        assert list(fit.params) == ["w_decentered"] and "derived  w[2], odds[2], total\n" in repr(fit)
        fit.save(tmp_path / "fit")
        w = 1 + 2 * fit.params["w_decentered"]
        for found in (fit.deterministic, sp.load(tmp_path / "fit", model=program).deterministic):
            np.testing.assert_allclose(np.hstack(list(found.values())), [*w, *np.exp(power * w), 40 * w.sum()])


def mixture(x, y=None):
    mean = numpyro.sample("mean", dist.Normal(0.0, 3.0).expand([2, 2]).to_event(2))
    numpyro.deterministic("distance", jnp.linalg.norm(mean[1] - mean[0]))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
        wide = numpyro.sample("wide", dist.Bernoulli(0.1))
        numpyro.sample("x", dist.Normal(mean[y], 1.0 + wide[:, None]).to_event(1), obs=x)
    numpyro.deterministic("n_wide", wide.sum())


@pytest.mark.slow
def test_a_site_that_depends_on_a_latent_has_no_value():
    fit = pickle.loads(pickle.dumps(sp.fit(mixture, X, Y)))
    assert fit.deterministic == {"distance": pytest.approx(np.linalg.norm(np.diff(fit.params["mean"], axis=0)))}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The chains disagree")
@pytest.mark.parametrize("method", ["laplace", "nuts"])
def test_each_draw_has_its_deterministic_sites(method):
    with pytest.warns(sp.FitWarning, match=r"\['residual'\] depend on y"):
        posterior = sp.fit(logistic(1), X, Y).to_arviz(X, Y, method, draws=30, chains=2, warmup=60).posterior
    w = 1 + 2 * posterior["w_decentered"].values
    for name, expected in {"w": w, "odds": np.exp(w), "logit": w @ X.T, "mean_logit": w @ X.mean(0)}.items():
        np.testing.assert_allclose(posterior[name], expected, atol=1e-12)
    assert posterior["logit"].dims == ("chain", "draw", "row") and "residual" not in posterior


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*depend on y")
def test_a_site_too_large_is_left_out_by_name(monkeypatch):
    monkeypatch.setattr(export, "MAX_NUMBERS", 60 * 35)
    with pytest.warns(sp.FitWarning, match=r"\['logit'\] are left out"):
        posterior = sp.fit(logistic(1), X, Y).to_arviz(X, Y, draws=30, chains=2).posterior
    assert set(posterior.data_vars) == {"w_decentered", "w", "odds", "total", "mean_logit"}
