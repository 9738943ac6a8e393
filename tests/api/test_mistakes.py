"""Mistakes that would run in silence get a warning, and those that fail get their own cause."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import ssl_prob as sp
from tests import programs

X, TRUTH, Y = programs.blobs()
MODEL = sp.models.gaussian("diag")


def gaussians(mean=lambda x: dist.Normal(jnp.zeros((3, 3)), 5.0), share=None, pick=lambda mean, y: mean[y]):
    def program(x, y=None):
        p = numpyro.sample("share", share or dist.Dirichlet(jnp.full(3, 2.0)))
        mu = numpyro.sample("mean", mean(x).to_event(2))
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Categorical(p), obs=y)
            numpyro.sample("x", dist.Normal(pick(mu, y), 1.0).to_event(1), obs=x)

    return program


def odds_as_probabilities(x, y=None):
    w = numpyro.sample("w", dist.Normal(0.1, 1.0).expand([3]).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Bernoulli(0.5 + x @ w), obs=y)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (gaussians(mean=lambda x: dist.Normal(jnp.zeros((2, 3)), 5.0)), Y, "past the end.*3 classes"),
        (gaussians(share=dist.Beta(2.0, 2.0).expand([3]).to_event(1)), Y, "'y' is given `probs`.*sum to 1"),
        (odds_as_probabilities, np.where(np.arange(len(X)) < 6, TRUTH == 1, np.nan), "outside 0 to 1.*logits="),
    ],
)
def test_a_program_that_runs_but_is_wrong_is_refused(model, y, message):
    with pytest.raises(sp.ProgramError, match=message):
        sp.fit(model, X, y, max_steps=20, tol=0)


@pytest.mark.slow
def test_a_program_that_ignores_x_gets_a_warning():
    with pytest.warns(sp.FitWarning, match="Nothing links site 'y' to x"):
        sp.fit(gaussians(pick=lambda mean, y: mean[0]), X, Y, max_steps=20, tol=0)


def test_class_shares_are_not_ignored_by_a_discriminative_program():
    with pytest.raises(ValueError, match="class_shares acts on unlabeled rows"):
        sp.fit(sp.models.logistic(), X, Y, class_shares="labeled")


def hierarchy(scale):
    def mean(x):
        return dist.Normal(numpyro.sample("centre", dist.Normal(0.0, 5.0)), numpyro.sample("tau", scale)).expand([3, 3])

    return gaussians(mean)


@pytest.mark.slow
def test_a_hierarchy_that_collapses_is_not_called_converged():
    noise = np.random.default_rng(0).normal(size=X.shape)
    with pytest.warns(sp.FitWarning, match="'mean' has shrunk to a point"):
        assert not sp.fit(hierarchy(dist.HalfNormal(1.0)), noise, TRUTH, integrate=[]).converged
    with pytest.warns(sp.FitWarning, match="'tau'.*zero"):
        assert sp.fit(hierarchy(dist.HalfNormal(1.0)), noise, TRUTH).settings.integrate == ("mean",)
    assert sp.fit(hierarchy(dist.InverseGamma(2.0, 1.0)), noise, TRUTH).converged


@pytest.mark.slow
def test_a_scale_that_shrinks_onto_a_constant_column_is_refused():
    def free_scales(x, y=None, prior=dist.HalfNormal):
        mean = numpyro.sample("mean", dist.Normal(0.0, 5.0).expand([3, 3]).to_event(2))
        scale = numpyro.sample("scale", prior(5.0).expand([3, 3]).to_event(2))
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Categorical(logits=jnp.zeros(3)), obs=y)
            numpyro.sample("x", dist.Normal(mean[y], scale[y]).to_event(1), obs=x)

    for method in ("em", "map"):
        with pytest.raises(sp.ProgramError, match="'scale' has run to zero.*InverseGamma"):
            sp.fit(free_scales, X * [1, 1, 0] + 0.7, Y, method=method)
    assert sp.fit(lambda x, y=None: free_scales(x, y, dist.InverseGamma), X * [1, 1, 0] + 0.7, Y).converged


@pytest.mark.slow
def test_an_objective_with_no_bound_is_refused():
    def rewarded(x, y=None):
        w = numpyro.param("w", jnp.ones(3))
        numpyro.factor("penalty", w @ w)
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Bernoulli(logits=x @ w), obs=y)

    with pytest.raises(sp.ProgramError, match="without bound.*sign of each factor"):
        sp.fit(rewarded, X, TRUTH == 0)


@pytest.mark.slow
def test_a_prior_that_meets_a_gap_is_named():
    gappy = np.where(np.arange(3) == np.arange(len(X))[:, None], np.nan, X)
    with pytest.raises(ValueError, match="a prior takes a statistic of x.*nanmean"):
        sp.fit(gaussians(lambda x: dist.Normal(x.mean(0), 5.0).expand([3, 3])), gappy, Y)
    assert sp.fit(gaussians(lambda x: dist.Normal(jnp.nanmean(x, 0), 5.0).expand([3, 3])), gappy, Y).converged


def test_an_ordered_category_keeps_its_order():
    names = np.array(["low", "mid", "high"])
    y = pd.Series(pd.Categorical(names[TRUTH], ["none", *names], ordered=True)).where(~np.isnan(Y))
    fit = sp.fit(MODEL, X, y)
    assert fit.classes.tolist() == names.tolist()
    np.testing.assert_allclose(fit.predict_proba(X), sp.fit(MODEL, X, Y).predict_proba(X))


def test_arguments_in_the_wrong_place_are_named(tmp_path):
    fit = sp.fit(MODEL, X, Y)
    for call, message in [
        (lambda: sp.fit(X, Y, MODEL), "not a ndarray. It is the first argument"),
        (lambda: sp.fit(MODEL, Y, X), "X comes before y"),
        (lambda: sp.value(fit, Y, X), "X comes before y"),
        (lambda: sp.select(fit, X, 3, list(Y)), r"n must be a whole number.{0,200}$"),
        (lambda: sp.fisher(fit, fit.params, X), "not a Fit. Pass its `model`"),
        (lambda: sp.compare([fit], X), "give each fit a name"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    fit.save(tmp_path / "fit")
    with pytest.warns(sp.FitWarning, match="the model that you named is not used"):
        sp.load(tmp_path / "fit", programs.logistic)


def test_a_nan_that_the_program_computes_is_not_taken_for_a_gap():
    def of_logs(x, y=None):
        mean = numpyro.sample("mean", dist.Normal(0.0, 5.0).expand([3, 3]).to_event(2))
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Categorical(jnp.ones(3) / 3), obs=y)
            numpyro.sample("x", dist.Normal(mean[y], 1.0).to_event(1), obs=jnp.log(x))

    x = np.exp(X)
    x[2, 0] = np.nan
    x[5, 1] = -1.0
    with pytest.raises(ValueError, match="observes NaN in row 5"):
        sp.fit(of_logs, x, Y)
