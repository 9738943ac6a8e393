"""The M-step's rules against conjugate closed forms, and on shapes of Q that they cannot solve."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import ssl_prob as sp
from ssl_prob.inference.solvers import em, mstep
from ssl_prob.runtime.precision import in_float64
from tests import programs

X, TRUTH, _ = programs.blobs(d=2, k=2)
N, MEMBER = len(X), np.eye(2)[TRUTH]
SIZES, SUMS = MEMBER.sum(0), MEMBER.T @ X
COUNTS = np.abs(X).round()
SCATTER = np.array([[9.0, 2.0], [2.0, 4.0]])


def one_site(prior, likelihood):
    def model(x, y=None):
        theta = numpyro.sample("theta", prior().to_event())
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
            numpyro.sample("x", likelihood(theta, y, x), obs=x)

    return model


def unit_normal(mean, y, x):
    return dist.Normal(mean[y], 1.0).to_event(1)


def words(probs, y, x):
    return dist.Multinomial(x.sum(-1), probs[y])


def one_step(model, x, start, monkeypatch):
    """With every row labeled, one M-step is the whole fit. Also says whether L-BFGS had to take it."""
    calls, numerical = [], em._numerical_m_step
    monkeypatch.setattr(em, "_numerical_m_step", lambda *arguments: calls.append(1) or numerical(*arguments))
    return sp.fit(model, x, TRUTH, method="em", start={"theta": start}, max_steps=1, tol=0).params["theta"], any(calls)


CONJUGATE = {  # prior, likelihood, rows, start, posterior mode
    "normal": (lambda: dist.Normal(jnp.ones((2, 2)), 0.5), unit_normal, X, np.zeros((2, 2)), (SUMS + 4) / (SIZES + 4)),
    "correlated normal": (
        lambda: dist.Normal(jnp.zeros((2, 2)), 1.0),
        lambda mean, y, x: dist.MultivariateNormal(mean[y], SCATTER),
        X,
        np.ones((2, 2)),
        np.linalg.solve(SCATTER + N / 2 * np.eye(2), SUMS.T).T,
    ),
    "inverse gamma": (
        lambda: dist.InverseGamma(3.0, jnp.full((2, 2), 2.0)),
        lambda variance, y, x: dist.Normal(0.0, jnp.sqrt(variance[y])).to_event(1),
        X,
        np.array([[1e-4, 1.0], [1.0, 1e4]]),
        (MEMBER.T @ X**2 + 4) / (SIZES + 8),
    ),
    "inverse Wishart": (
        lambda: dist.InverseWishart(5.0, SCATTER).expand([2]),
        lambda covariance, y, x: dist.MultivariateNormal(jnp.zeros(2), covariance[y]),
        X,
        np.stack([np.eye(2), 100 * SCATTER]),
        (np.einsum("nk,ni,nj->kij", MEMBER, X, X) + SCATTER) / (N / 2 + 5 + 2 + 1),
    ),
    "Dirichlet": (
        lambda: dist.Dirichlet(jnp.full((2, 2), 3.0)),
        words,
        COUNTS,
        np.full((2, 2), 0.5),
        (MEMBER.T @ COUNTS + 2) / (MEMBER.T @ COUNTS + 2).sum(1, keepdims=True),
    ),
    "gamma": (
        lambda: dist.Gamma(3.0, jnp.full((2, 2), 2.0)),
        lambda rate, y, x: dist.Poisson(rate[y]).to_event(1),
        COUNTS,
        np.full((2, 2), 50.0),
        (MEMBER.T @ COUNTS + 2) / (SIZES + 2),
    ),
    "beta": (
        lambda: dist.Beta(3.0, jnp.full((2, 2), 2.0)),
        lambda probs, y, x: dist.Bernoulli(probs[y]).to_event(1),
        1.0 * (X > 1),
        np.full((2, 2), 0.99),
        (MEMBER.T @ (X > 1) + 2) / (SIZES + 3),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CONJUGATE)
def test_a_rule_reaches_the_conjugate_mode_in_one_step(case, monkeypatch):
    prior, likelihood, x, start, mode = CONJUGATE[case]
    found, numerical = one_step(one_site(prior, likelihood), x, start, monkeypatch)
    assert not numerical
    np.testing.assert_allclose(found, mode, rtol=1e-7)


@pytest.mark.slow
def test_a_site_that_no_rule_solves_is_left_to_lbfgs(monkeypatch):
    """With a floor under the probabilities, Q is not Σ c log θ."""
    model = one_site(lambda: dist.Dirichlet(jnp.ones((2, 2))), lambda probs, y, x: words(0.1 + 0.8 * probs, y, x))
    found, numerical = one_step(model, COUNTS, np.full((2, 2), 0.5), monkeypatch)
    totals = MEMBER.T @ COUNTS
    assert numerical
    np.testing.assert_allclose(0.1 + 0.8 * found, totals / totals.sum(1, keepdims=True), atol=1e-6)


def newton(q, start):
    return mstep._newton(q, start, True, jnp.inf, 1)


def wishart(sigma):
    return -(7 * jnp.linalg.slogdet(sigma)[1] + jnp.trace(jnp.linalg.solve(sigma, SCATTER[: len(sigma), : len(sigma)])))


@pytest.mark.parametrize(
    ("rule", "q", "start"),
    [
        pytest.param(mstep._counts, lambda p: jnp.log(p).sum() - p @ p, [0.5, 0.5], id="not counts"),
        pytest.param(mstep._counts, lambda p: jnp.log(p) @ np.array([3, -0.5]), [0.5, 0.5], id="negative counts"),
        pytest.param(mstep._scatter, lambda s: wishart(s) - jnp.trace(s), np.eye(2), id="a Wishart prior"),
        pytest.param(mstep._scatter, lambda s: wishart(s) - jnp.trace(s), np.eye(1), id="the same in one column"),
        pytest.param(mstep._scatter, lambda s: -wishart(s), np.eye(2), id="a minimum"),
        pytest.param(newton, lambda u: -jnp.abs(u - 1).sum(), [0.0, 0.0], id="kinks"),
        pytest.param(newton, lambda u: (u**2).sum(), [1.0, 2.0], id="no maximum"),
        pytest.param(newton, lambda u: -jnp.sqrt(1 + u**2).sum(), [2.0, 2.0], id="overshooting"),
        pytest.param(newton, lambda u: -(u @ u) - 99 * (u[0] - u[1]) ** 2, [1.0, 2.0], id="coupled entries"),
    ],
)
@in_float64
def test_a_rule_says_when_it_has_not_solved(rule, q, start):
    assert not rule(q, jnp.asarray(start))[1]
