"""The information against closed forms, enumeration, and itself by other routes."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy.integrate import quad
from scipy.sparse import csr_array
from scipy.special import expit

import ssl_prob as sp
from tests import programs

ONE_COLUMN = np.zeros((1, 1))
BLOBS, TWO, COUNTS = programs.blobs(), programs.blobs(k=2), programs.counts()


def reference(distance, **options):
    params = {"share": 0.5, "mean": np.array([0.0, distance]), "scale": 1.0}
    return sp.fisher(programs.two_gaussians, params, ONE_COLUMN, **options)


@pytest.mark.parametrize(
    ("distance", "efficiency", "alone", "both", "worth"),
    [
        (2.0, 0.8992, 0.008487, 0.003562, 238.29),
        (2.5, 0.7860, 0.007100, 0.001932, 367.54),
        (3.0, 0.6410, 0.005520, 0.001062, 519.93),
        (3.5, 0.4863, 0.003991, 0.000594, 671.76),
    ],
)
def test_the_reference_table(distance, efficiency, alone, both, worth):
    info = reference(distance)
    assert info.names == ["share", "mean[0]", "mean[1]", "scale"]
    assert info.method == "quadrature"
    assert [info.risk(100, 0), info.risk(100, 1000)] == pytest.approx([alone, both], abs=5e-7)
    assert info.equivalent_labels(100, 1000) == pytest.approx(worth, abs=5e-3)
    # Efron's efficiency of logistic regression, for the log-odds at the midpoint.
    g = np.array([1, -distance / 2, -distance / 2, 0])
    variances = [g @ np.linalg.pinv(matrix, rcond=1e-9) @ g for matrix in (info.joint, info.conditional)]
    assert variances[0] / variances[1] == pytest.approx(efficiency, abs=5e-5)


@pytest.mark.slow
def test_the_sandwich_risk_of_a_weighted_fit():
    assert reference(3.0).equivalent_labels(100, 1000, unlabeled_weight=0.1) == pytest.approx(195.04, abs=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_both_parts_are_non_negative_and_add_up_to_the_closed_form(seed):
    rng = np.random.default_rng(seed)
    share, scale = rng.uniform(0.1, 0.9), rng.lognormal()
    params = {"share": share, "mean": rng.normal(size=2) * 2 * scale, "scale": scale}
    joint = np.diag([share * (1 - share), (1 - share) / scale**2, share / scale**2, 2])
    exact, sampled = (sp.fisher(programs.two_gaussians, params, ONE_COLUMN, draws=draws) for draws in (None, 4096))
    for info in (exact, sampled):
        np.testing.assert_allclose(info.marginal + info.conditional, joint, atol=1e-8)
        assert min(np.linalg.eigvalsh(part)[0] for part in (info.marginal, info.conditional)) > -1e-10
        assert 20 <= info.equivalent_labels(20, 500) <= 520
    assert abs(sampled.risk(20, 500) - exact.risk(20, 500)) < 4 * sampled.risk_error(20, 500)


def reparameterised(x, y=None):
    """`two_gaussians` by log-odds, midpoint, cubed distance and precision."""
    odds, midpoint, cubed = numpyro.param("free", jnp.zeros(3))
    precision = numpyro.sample("precision", dist.Uniform(0.0, 1000.0))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(logits=odds), obs=y)
        numpyro.sample("x", dist.Normal(midpoint + (y - 0.5) * jnp.cbrt(cubed), precision**-0.5), obs=x[:, 0])


@pytest.mark.parametrize("seed", range(5))
def test_the_risk_does_not_depend_on_the_parameterisation(seed):
    odds, midpoint, distance, scale = np.random.default_rng(seed).uniform([-1, -5, 1, 0.5], [1, 5, 4, 2])
    usual = {"share": expit(odds), "mean": midpoint + np.array([-0.5, 0.5]) * distance, "scale": scale}
    other = {"free": np.array([odds, midpoint, distance**3]), "precision": scale**-2}
    first, second = sp.fisher(programs.two_gaussians, usual, ONE_COLUMN), sp.fisher(reparameterised, other, ONE_COLUMN)
    assert first.risk(30, 700) == pytest.approx(second.risk(30, 700), rel=1e-7)


@pytest.mark.slow
def test_an_exact_sum_of_scores_is_the_enumerated_hessian():
    rng = np.random.default_rng(0)
    params = {"share": np.array([0.3, 0.7]), "probs": rng.uniform(0.1, 0.9, (2, 3))}
    rows = np.array(list(itertools.product([0.0, 1.0], repeat=3)))
    info = sp.fisher(sp.models.bernoulli(), params, rows)
    assert info.method == "exact sum"

    def log_joint(u):
        logits = u[1:].reshape(2, 3)
        return jax.nn.log_sigmoid(jnp.stack([u[0], -u[0]])) + rows @ logits.T - jax.nn.softplus(logits).sum(1)

    @jax.jit
    def hessians(u):
        p = jnp.exp(log_joint(u))
        joint = jax.hessian(lambda u: -jnp.vdot(p, log_joint(u)))(u)
        return joint, jax.hessian(lambda u: -p.sum(1) @ jax.nn.logsumexp(log_joint(u), axis=1))(u)

    p = np.r_[0.3, params["probs"].ravel()]
    with jax.enable_x64(True):
        joint, marginal = hessians(np.log(p / (1 - p)))
    np.testing.assert_allclose(info.joint, joint, atol=1e-12)
    np.testing.assert_allclose(info.marginal, marginal, atol=1e-12)


@pytest.mark.slow
def test_a_kinked_density_has_the_information_of_its_score():
    info = sp.fisher(programs.laplace, {"centre": np.array([0.0, 2.0])}, ONE_COLUMN)
    np.testing.assert_allclose(info.joint, np.eye(2) / 2, atol=2e-3)

    def squared_score(x):
        first, second = np.exp(-abs(x)) / 4, np.exp(-abs(x - 2)) / 4
        return first**2 / (first + second)

    assert info.marginal[0, 0] == pytest.approx(quad(squared_score, -40, 40, points=[0, 2])[0], rel=2e-3)


@pytest.mark.parametrize("draws", [None, 8192])
def test_a_site_that_reads_an_earlier_column_sees_the_drawn_value(draws):
    info = sp.fisher(programs.chain, {"mean": np.array([1.0, 3.0]), "slope": 0.5}, np.zeros((1, 2)), draws=draws)
    np.testing.assert_allclose(np.diag(info.joint), [0.5, 0.5, 1 + (1 + 9) / 2], rtol=0.07 if draws else 1e-6)


def test_a_gap_carries_no_information():
    x = np.array([[0.0], [np.nan], [np.nan], [np.nan]])
    info = sp.fisher(programs.two_gaussians, {"share": 0.5, "mean": np.array([0.0, 2.0]), "scale": 1.0}, x)
    np.testing.assert_allclose(info.marginal, reference(2.0).marginal / 4, atol=1e-8)
    assert info.joint[0, 0] == pytest.approx(0.25)


def test_observed_information_tends_to_the_expected():
    x = programs.blobs(n=400_000, d=1, k=2, spread=2.0)[0]
    info = sp.fisher(
        programs.two_gaussians, {"share": 0.5, "mean": np.array([0.0, 2.0]), "scale": 1.0}, x, observed=True
    )
    assert info.method == "observed"
    np.testing.assert_allclose(info.marginal, reference(2.0).marginal, atol=0.03)


def test_type_2_has_no_marginal_and_the_weighted_design_matrix():
    x, w = BLOBS[0], np.array([0.3, -0.2, 0.1])
    for model, params, weight in [
        (programs.logistic, {"w": w}, expit(x @ w) * expit(-x @ w)),
        (programs.poisson_regression, {"w": w}, np.exp(x @ w)),
        (programs.linear_regression, {"w": w, "sigma": 2.0}, np.full(120, 0.25)),
    ]:
        info = sp.fisher(model, params, x)
        assert not info.marginal.any()
        np.testing.assert_allclose(info.conditional[:3, :3], x.T * weight @ x / 120, rtol=1e-10)
        assert info.risk(50, 1000) == pytest.approx(len(info.names) / 100)
        assert info.equivalent_labels(50, 1000) == 50


def test_a_logit_of_exactly_zero_has_the_right_score():
    x = BLOBS[0]
    np.testing.assert_allclose(sp.fisher(programs.logistic, {"w": np.zeros(3)}, x).joint, x.T @ x / 480, rtol=1e-12)


def test_the_priors_precision_is_its_curvature_on_the_sites_own_scale():
    x = BLOBS[0]
    info = sp.fisher(programs.logistic, {"w": np.array([0.3, -0.2, 0.1])}, x)
    expected = np.trace(np.linalg.solve(np.eye(3) + 5 * info.joint, info.conditional)) / 2
    assert info.risk(5, prior=True) == pytest.approx(expected, rel=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "data", "form"),
    [
        (sp.models.gaussian("full"), programs.blobs(spread=2.0), np.asarray),
        (sp.models.multinomial(), programs.counts(length=4), csr_array),
        (sp.models.logistic(), BLOBS, np.asarray),
        (programs.student, TWO, np.asarray),
    ],
)
def test_the_matrix_free_risk_is_the_dense_one_within_its_stated_error(model, data, form):
    x = form(data[0])
    params = sp.fit(model, x, data[1]).params
    dense, wide = (sp.fisher(model, params, x, matrix_free=free, draws=2**15) for free in (False, True))
    assert wide.method == "matrix-free"
    for counts in [(40, 0), (40, 400)]:
        error = np.hypot(dense.risk_error(*counts, prior=True), wide.risk_error(*counts, prior=True))
        assert abs(wide.risk(*counts, prior=True) - dense.risk(*counts, prior=True)) < 3 * error
        assert error < 0.1 * dense.risk(*counts, prior=True)


@pytest.mark.slow
def test_the_matrix_free_risk_holds_with_far_fewer_draws_than_unlabeled_rows():
    rng = np.random.default_rng(0)
    params = {"share": np.full(3, 1 / 3), "probs": rng.dirichlet(np.full(100, 2.0), 3)}
    x = csr_array(rng.multinomial(25, np.full(100, 0.01), 50))
    dense = sp.fisher(sp.models.multinomial(), params, x, draws=2**15).risk(30, 3000, prior=True)
    wide = sp.fisher(sp.models.multinomial(), params, x, draws=2**11, matrix_free=True)
    assert abs(wide.risk(30, 3000, prior=True) - dense) < 2 * wide.risk_error(30, 3000, prior=True) < 0.4 * dense


def test_a_dense_matrix_that_cannot_fit_is_refused_with_its_size():
    params = {"share": np.full(2, 0.5), "probs": np.full((2, 50_000), 2e-5)}
    info = sp.fisher(sp.models.multinomial(), params, csr_array(np.ones((1, 50_000))))
    with pytest.raises(MemoryError, match=r"99,999 parameters.*80\.0 GB"):
        _ = info.joint


def test_parameters_outside_their_support_are_named():
    with pytest.raises(ValueError, match="'scale'.*support"):
        sp.fisher(programs.two_gaussians, {"share": 0.5, "mean": np.zeros(2), "scale": -1.0}, ONE_COLUMN)
