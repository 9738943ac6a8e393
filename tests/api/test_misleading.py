"""Where a mode, a normal approximation or a formula would mislead, the user is told."""

import arviz as az
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy.special import expit, logsumexp
from scipy.stats import binom, halfnorm, norm

import ssl_prob as sp
from tests import programs

rng = np.random.default_rng(0)
GROUP = np.repeat(np.arange(40), 20)
Y = (rng.random(800) < expit(rng.normal(0, 0.5, 40))[GROUP]).astype(int)


def random_effects(effects):
    def program(x, y=None):
        effect = effects()
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Bernoulli(logits=effect[x[:, 0].astype(int)]), obs=y)

    return program


def z(scale=1.0):
    return numpyro.sample("z", dist.Normal(0.0, scale).expand([40]).to_event(1))


def non_centred():
    return numpyro.sample("scale", dist.HalfNormal(2.0)) * z()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("effects", "message"),
    [
        (non_centred, "'scale' scales the effects 'z'"),
        (lambda: jnp.exp(numpyro.sample("scale", dist.Normal(0.0, 1.0))) * z(), "'scale' scales the effects 'z'"),
        (lambda: z(numpyro.sample("scale", dist.InverseGamma(2.0, 2.0))), "say little about each entry of site 'z'"),
    ],
)
def test_effects_whose_joint_mode_misleads_are_integrated_out(effects, message):
    model = random_effects(effects)
    with pytest.warns(sp.FitWarning, match=f"{message}.*nuts"):
        joint = sp.fit(model, GROUP, Y, integrate=[])
    expected = sp.fit(model, GROUP, Y, integrate="z").params["scale"]
    assert sp.fit(model, GROUP, Y).params["scale"] == pytest.approx(expected) != joint.params["scale"]


@pytest.mark.slow
def test_a_misleading_mode_is_refused_where_the_effects_cannot_be_integrated_out():
    with pytest.raises(sp.ProgramError, match=r"joint mode misleads.*batch_size.*integrate=\[\]"):
        sp.fit(random_effects(non_centred), GROUP, Y, batch_size=len(Y))


@pytest.mark.slow
def test_the_remedy_for_a_joint_mode_gives_the_exact_posterior():
    with pytest.warns(sp.FitWarning, match="joint mode misleads"):
        fit = sp.fit(random_effects(non_centred), GROUP, Y, integrate=[])
    with pytest.raises(ValueError, match="Laplace's method fails"):
        fit.to_arviz(GROUP, Y, "laplace")
    scales, nodes = np.linspace(0.005, 2, 200), np.linspace(-6, 6, 121)
    terms = binom.logpmf(np.bincount(GROUP, Y)[:, None, None], 20, expit(np.outer(scales, nodes))) + norm.logpdf(nodes)
    exact = np.exp((log := logsumexp(terms, 2).sum(0) + halfnorm.logpdf(scales, scale=2)) - logsumexp(log))
    draws = fit.to_arviz(GROUP, Y, draws=500, chains=2, warmup=300).posterior["scale"]
    assert float(draws.mean()) == pytest.approx(exact @ scales, abs=0.04)


def horseshoe(x, y=None):
    tau = numpyro.sample("tau", dist.HalfCauchy(1.0))
    local = numpyro.sample("local", dist.HalfCauchy(1.0).expand([x.shape[1]]).to_event(1))
    w = tau * local * numpyro.sample("z", dist.Normal(0.0, 1.0).expand([x.shape[1]]).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Bernoulli(logits=x @ w), obs=y)


@pytest.mark.slow
def test_laplaces_method_says_that_it_fails_on_a_horseshoe():
    x = np.random.default_rng(1).normal(size=(120, 12))
    y = np.random.default_rng(2).random(120) < expit(2 * x[:, 0] - 2 * x[:, 1])
    with pytest.warns(sp.FitWarning, match="joint mode misleads"):
        fit = sp.fit(horseshoe, x, y, integrate=[])
    with pytest.raises(ValueError, match="Laplace's method fails.*nuts"):
        fit.to_arviz(x, y, "laplace")
    with pytest.raises(ValueError, match="NUTS failed too.*chains disagree"):
        fit.to_arviz(x, y, draws=6, warmup=2)


X, _, FEW = programs.blobs(d=1, k=2)


@pytest.mark.slow
def test_rows_are_left_out_only_of_a_posterior_that_counted_them_once():
    fit = sp.fit(programs.two_gaussians, X, FEW, unlabeled_weight=0)
    with pytest.raises(ValueError, match="needs a fit at unlabeled_weight=1"):
        fit.to_arviz(X, FEW, pointwise="rows")
    assert az.loo(fit.to_arviz(X[:18], FEW[:18], pointwise="rows", draws=100)).n_data_points == 18


@pytest.mark.slow
def test_rows_of_a_transformed_x_are_not_compared_in_silence():
    fit = sp.fit(lambda x, y=None: programs.two_gaussians(jnp.log(x), y), np.exp(X), FEW)
    fit.to_arviz(np.exp(X), FEW, draws=10)
    with pytest.warns(sp.FitWarning, match="'x' observes a function of x.*Jacobian"):
        fit.to_arviz(np.exp(X), FEW, pointwise="rows", draws=10)


def test_the_formulas_say_that_labels_are_missing_completely_at_random():
    info = sp.fisher(programs.two_gaussians, {"share": 0.5, "mean": [0.0, 2.0], "scale": 1.0}, X)
    assert "missing completely at random" in repr(info)
