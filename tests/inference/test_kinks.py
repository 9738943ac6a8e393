"""Fits under priors and likelihoods with kinks, against other solvers and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy.optimize import linprog, minimize
from scipy.special import expit, xlogy
from sklearn.datasets import load_breast_cancer, make_moons
from sklearn.linear_model import LogisticRegression

import ssl_prob as sp
from ssl_prob.inference.solver import Stop
from ssl_prob.inference.solvers import bfgs, orthants
from ssl_prob.runtime.precision import in_float64

CANCER = load_breast_cancer(return_X_y=True)


def logistic(weights):
    def model(x, y=None):
        w = weights(x.shape[1])
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Bernoulli(logits=x @ w), obs=y)

    return model


def under(prior):
    return logistic(lambda size: numpyro.sample("w", prior.expand([size]).to_event(1)))


def lasso(x, y, w, penalty):
    return y @ (x @ w) - np.logaddexp(0, x @ w).sum() - penalty * np.abs(w).sum()


def duality_gap(x, y, w, penalty):
    """No weights do better than w by more than this."""
    residual = y - expit(x @ w)
    p = y - residual * min(1, penalty / np.abs(x.T @ residual).max())
    return np.sum(xlogy(p, p) + xlogy(1 - p, 1 - p)) - lasso(x, y, w, penalty)


@pytest.mark.parametrize(
    ("scale", "options"),
    [
        (1.0, {}),
        (0.1, {}),
        pytest.param(1.0, {"method": "em"}, marks=pytest.mark.slow),
        pytest.param(0.1, {"batch_size": 128}, marks=pytest.mark.slow),
    ],
)
def test_a_laplace_prior_on_unscaled_columns_gives_the_lasso(scale, options):
    x, y = CANCER
    fit = sp.fit(under(dist.Laplace(0.0, scale)), x, y, **options)
    peer = LogisticRegression(C=scale, l1_ratio=1, solver="liblinear", fit_intercept=False, tol=1e-7, max_iter=10**5)
    w, expected = fit.params["w"], peer.set_params(random_state=0).fit(x, y).coef_[0]
    assert fit.converged and duality_gap(x, y, w, 1 / scale) < 0.01
    assert lasso(x, y, w, 1 / scale) > lasso(x, y, expected, 1 / scale) - 1e-4
    np.testing.assert_array_equal(w == 0, expected == 0)
    np.testing.assert_allclose(expit(x @ w), expit(x @ expected), atol=1e-3)


@pytest.mark.parametrize("shape", [(60, 20), (100, 300)])
def test_the_solver_closes_the_duality_gap_on_correlated_columns_in_any_units(shape):
    rng, zeros = np.random.default_rng(0), np.zeros(shape[1])
    x = rng.normal(size=shape) + rng.normal(size=(shape[0], 1))
    y = 1.0 * (rng.random(len(x)) < expit(x[:, :5] @ rng.normal(size=5)))
    x *= 10 ** rng.uniform(-1, 2, shape[1])

    def function(w):
        return lasso(x, y, w, 3), x.T @ (y - expit(x @ w)) - 3 * np.sign(w)

    found = in_float64(orthants.maximise)(function, zeros, zeros, zeros + 0.5, 2000, 1e-12)
    assert found.converged and duality_gap(x, y, found.params, 3) < 0.01
    assert 0 < np.count_nonzero(found.params) < min(shape) and (np.diff(found.history) > 0).all()


MEANS = np.array([3.0, 0.9, 0.45, -0.2, -2.0])
ROWS = MEANS + np.array([[-1.0], [1.0], [-1.0], [1.0]])  # four of each class


def penalised(penalty):
    mean = numpyro.param("mean", jnp.ones((2, 5)))
    numpyro.factor("penalty", -penalty(mean).sum())
    return mean


def sampled(prior):
    return numpyro.sample("mean", prior.expand([2, 5]).to_event(2))


@pytest.mark.parametrize("method", ["em", "map"])
@pytest.mark.parametrize(
    ("means", "kink", "below", "above"),  # the prior's slope on either side
    [
        (lambda: sampled(dist.Laplace(0.7, 0.5)), 0.7, 2, -2),
        pytest.param(lambda: sampled(dist.AsymmetricLaplace(0.3, 0.5, 2.0)), 0.3, 1, -4, marks=pytest.mark.slow),
        pytest.param(lambda: penalised(lambda m: jnp.abs(2 * m - 1)), 0.5, 2, -2, marks=pytest.mark.slow),
        pytest.param(lambda: penalised(lambda m: 4 * jax.nn.relu(m)), 0.0, 0, -4, marks=pytest.mark.slow),
    ],
    ids=["located", "asymmetric", "abs", "hinge"],
)
def test_means_under_a_kinked_prior_are_soft_thresholds(means, kink, below, above, method):
    def model(x, y=None):
        mean = means()
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
            numpyro.sample("x", dist.Normal(mean[y], 1.0).to_event(1), obs=x)

    fit = sp.fit(model, np.r_[ROWS, -ROWS], np.repeat([0, 1], 4), method=method)
    plain = np.array([MEANS, -MEANS])
    expected = np.clip(kink, plain + above / 4, plain + below / 4)
    assert fit.converged and (expected == kink).any()
    np.testing.assert_allclose(fit.params["mean"], expected, atol=1e-5)
    np.testing.assert_array_equal(fit.params["mean"] == kink, expected == kink)


@pytest.mark.slow
def test_a_laplace_prior_whose_scale_is_estimated():
    def weights(size):
        scale = numpyro.sample("scale", dist.InverseGamma(10.0, 20.0))
        return numpyro.sample("w", dist.Laplace(0.0, scale).expand([size]).to_event(1))

    x, y = CANCER
    fit = sp.fit(logistic(weights), x, y)
    w, scale = fit.params["w"], fit.params["scale"]
    assert fit.converged and 0 < np.count_nonzero(w) < 30 and duality_gap(x, y, w, 1 / scale) < 0.01
    assert scale == pytest.approx((20 + np.abs(w).sum()) / (11 + 30), rel=1e-4)


@pytest.mark.slow
def test_a_penalty_on_differences_reaches_the_constrained_optimum():
    def weights(size):
        w = numpyro.sample("w", dist.Normal(0.0, 1.0).expand([size]).to_event(1))
        numpyro.factor("fused", -5 * jnp.abs(jnp.diff(w)).sum())
        return w

    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 6))
    y = 1 * (rng.random(100) < expit(x @ [1, 1, 1, -1, -1, -1]))
    fit = sp.fit(logistic(weights), x, y)
    bounded = {"type": "ineq", "fun": lambda v: np.r_[v[6:] - np.diff(v[:6]), v[6:] + np.diff(v[:6])]}

    def loss(v):
        return v[:6] @ v[:6] / 2 + 5 * v[6:].sum() - lasso(x, y, v[:6], 0)

    assert fit.converged
    np.testing.assert_allclose(
        fit.params["w"], minimize(loss, np.zeros(11), constraints=bounded, tol=1e-12).x[:6], atol=1e-4
    )


def median_regression(x, y=None):
    w = numpyro.sample("w", dist.Laplace(0.0, 0.1).expand([x.shape[1]]).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Laplace(x @ w, 1.0), obs=y)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["map", "em"])
def test_kinks_in_the_likelihood_are_solved_or_reported(method, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 6)) + 1
    y = x @ [2, -1, 1, 0, 0, 0] + rng.laplace(size=100)
    rows, responses = np.r_[x, 10 * np.eye(6)], np.r_[y, np.zeros(6)]
    least = -linprog(-responses, A_eq=rows.T, b_eq=np.zeros(6), bounds=(-1, 1)).fun
    fit = sp.fit(median_regression, x, y, method=method)
    assert fit.converged and np.abs(responses - rows @ fit.params["w"]).sum() == pytest.approx(least, abs=1e-3)

    monkeypatch.setattr(bfgs, "MAX_PARAMETERS", 0)
    with pytest.warns(sp.FitWarning, match="stalled on a kink.*SoftLaplace"):
        fit = sp.fit(median_regression, x, y, method=method)
    assert not fit.converged and fit.stop_reason == Stop.KINK


@pytest.mark.slow
def test_a_wide_relu_network_that_stalls_says_so():
    def network(x, y=None):
        inner = numpyro.sample("inner", dist.Normal(0.0, 1.0).expand([3, 80]).to_event(2))
        outer = numpyro.sample("outer", dist.Normal(0.0, 1.0).expand([80]).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Bernoulli(logits=jax.nn.relu(x @ inner[:2] + inner[2]) @ outer), obs=y)

    with pytest.warns(sp.FitWarning, match="stalled on a kink"):
        fit = sp.fit(network, *make_moons(60, noise=0.2, random_state=0))
    assert not fit.converged and fit.stop_reason == Stop.KINK
