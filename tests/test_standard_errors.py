"""`fit.standard_errors` against sandwiches worked out by hand, and the held-out log loss of `sp.compare`."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import programs
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import ssl_prob as sp
from ssl_prob.validation.refits import folds_of

RNG = np.random.default_rng(0)
TRUTH = (RNG.random(300) < 0.4).astype(int)
SKEWED = (RNG.gamma(2.0, 0.7, 300) + 2.5 * TRUTH)[:, None]
FEW = np.where(np.arange(300) < 60, TRUTH, np.nan)


def by_differences(terms, theta, weight, groups, h=1e-4):
    """The sandwich on each site's own scale, from the rows' log densities."""
    steps = h * np.eye(len(theta))

    def scores(theta):
        return np.array([terms(theta + step) - terms(theta - step) for step in steps]).T / (2 * h)

    hessian = np.array([weight @ (scores(theta + step) - scores(theta - step)) for step in steps]) / (2 * h)
    own = weight[:, None] * scores(theta)
    centred = np.concatenate([own[group] - own[group].mean(0) for group in groups])
    return np.linalg.norm(centred @ np.linalg.inv(hessian), axis=0)


def flat(errors):
    return np.concatenate([np.ravel(value) for value in errors.values()])


def regression(x, y=None):
    line = numpyro.param("line", {"intercept": 0.0, "slope": jnp.zeros(1)})
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Normal(line["intercept"] + x @ line["slope"], 1.0), obs=y)


def test_a_regression_gets_whites_errors_shaped_as_its_tree():
    x = 1000 + np.random.default_rng(1).normal(size=(80, 1))  # so that the two coefficients are nearly collinear
    y = np.r_[np.random.default_rng(2).normal(x[:70, 0], 1 + np.abs(x[:70, 0] - 1000)), np.full(10, np.nan)]
    design = np.c_[np.ones(70), x[:70]]
    residual = y[:70] - design @ np.linalg.lstsq(design, y[:70])[0]
    errors = sp.fit(regression, x, y, tol=1e-14).standard_errors(x, y)["line"]
    assert (errors["intercept"].shape, errors["slope"].shape) == ((), (1,))
    np.testing.assert_allclose(flat(errors), np.linalg.norm(np.linalg.pinv(design) * residual, axis=1), rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("unlabeled_weight", [0.0, 0.3, 1.0, 2.0])
def test_a_wrong_mixture_at_any_weight(unlabeled_weight):
    labeled = ~np.isnan(FEW)

    def terms(theta):
        joint = stats.norm.logpdf(SKEWED, theta[1:3], theta[3]) + np.log([1 - theta[0], theta[0]])
        return np.where(labeled, joint[np.arange(300), TRUTH], logsumexp(joint, 1))

    fit = sp.fit(programs.two_gaussians, SKEWED, FEW, unlabeled_weight=unlabeled_weight, tol=1e-13)
    expected = by_differences(terms, flat(fit.params), np.where(labeled, 1, unlabeled_weight), [labeled, ~labeled])
    np.testing.assert_allclose(flat(fit.standard_errors(SKEWED, FEW)), expected, rtol=1e-3)


@pytest.mark.slow
def test_weights_are_repeats_in_a_loaded_fit_with_a_simplex_and_a_covariance(tmp_path):
    x, _, y = programs.blobs(100, 2, 3, 45, 2.0)
    weight = np.random.default_rng(0).integers(0, 3, 100)
    rows, options = np.repeat(np.arange(100), weight), {"unlabeled_weight": 0.5, "tol": 1e-13}
    sp.fit(sp.models.gaussian("tied"), x, y, sample_weight=weight, **options).save(tmp_path / "fit")
    fit, repeated = sp.load(tmp_path / "fit"), sp.fit(sp.models.gaussian("tied"), x[rows], y[rows], **options)
    errors = fit.standard_errors(x, y, sample_weight=weight)
    assert {name: e.shape for name, e in errors.items()} == {name: p.shape for name, p in fit.params.items()}
    for name, expected in repeated.standard_errors(x[rows], y[rows]).items():
        np.testing.assert_allclose(errors[name], expected, rtol=1e-4)
    with pytest.raises(ValueError, match="sample_weight"):
        fit.standard_errors(x, y)


@pytest.mark.slow
def test_labels_that_are_not_missing_at_random():
    def positives(x, y=None, labeled=None):
        w, chance = numpyro.param("w", jnp.zeros(2)), numpyro.sample("chance", dist.Beta(1.0, 1.0))
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Bernoulli(logits=w[0] + w[1] * x[:, 0]), obs=y)
            numpyro.sample("labeled", dist.Bernoulli(chance * y), obs=labeled)

    seen = (TRUTH == 1) & (np.random.default_rng(3).random(300) < 0.6)
    y = np.where(seen, 1, np.nan)
    fit = sp.fit(positives, SKEWED, y, tol=1e-13)

    def terms(theta):
        return stats.bernoulli.logpmf(seen, theta[2] * expit(theta[0] + theta[1] * SKEWED[:, 0]))

    expected = by_differences(terms, flat(fit.params), np.ones(300), [slice(None)])
    np.testing.assert_allclose(flat(fit.standard_errors(SKEWED, y)), expected, rtol=1e-3)


@pytest.mark.slow
def test_what_a_symmetry_leaves_open_is_infinite_and_the_rest_is_right():
    def on_a_circle(x, y=None):
        point = numpyro.sample("point", dist.Normal(0.0, 100.0).expand([2]).to_event(1))
        scale = numpyro.sample("scale", dist.HalfNormal(100.0))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Normal(jnp.linalg.norm(point) + 0 * x[:, 0], scale), obs=y)

    y = SKEWED[:, 0]
    errors = sp.fit(on_a_circle, SKEWED, y, start={"point": np.array([1.0, 2.0]), "scale": 1.0}).standard_errors(
        SKEWED, y
    )
    assert np.isinf(errors["point"]).all()
    assert errors["scale"] == pytest.approx(np.square(y - y.mean()).std() / 2 / y.std() / np.sqrt(300), rel=1e-3)


@pytest.mark.slow
def test_what_has_no_sandwich_says_why():
    for options in {"class_shares": [0.6, 0.4]}, {"hard": True}:
        with pytest.raises(ValueError, match="class_shares or hard"):
            sp.fit(programs.two_gaussians, SKEWED, FEW, **options).standard_errors(SKEWED, FEW)
    with pytest.warns(sp.FitWarning, match="standard errors from the peak"):
        sp.fit(programs.two_gaussians, SKEWED, FEW).standard_errors(SKEWED + 0.2, FEW)
    with pytest.warns(sp.FitWarning, match="separates the labeled rows"):
        sp.fit(programs.logistic, SKEWED - 2, SKEWED[:, 0] > 2).standard_errors(SKEWED - 2, SKEWED[:, 0] > 2)
    with pytest.raises(sp.ProgramError, match="not smooth along site 'centre'"):
        sp.fit(programs.laplace, SKEWED, TRUTH).standard_errors(SKEWED, TRUTH)


@pytest.mark.slow
def test_compare_holds_the_same_labels_out_of_each_fit():
    x, y = SKEWED[:120], FEW[30:150] * 0 + TRUTH[:120]
    options = {"all": {}, "labels": {"unlabeled_weight": 0, "seed": 5}}
    fits = {name: sp.fit(programs.two_gaussians, x, y, **given) for name, given in options.items()}
    losses = np.zeros((2, 30))
    for fold in folds_of(TRUTH[:30]):
        without = np.where(np.isin(np.arange(120), fold), np.nan, y)
        for loss, given in zip(losses, options.values(), strict=True):
            p = sp.fit(programs.two_gaussians, x, without, **given).predict_proba(x)
            loss[fold] = -np.log(p[fold, TRUTH[fold]])
    for scored, table in (30, sp.compare(fits, x, y)), (20, sp.compare(fits, x, y=y, random_rows=np.arange(20))):
        own = losses[:, :scored]
        differences = own - own[own.mean(1).argmin()]
        np.testing.assert_allclose(table["log_loss"], own.mean(1), atol=2e-3)
        np.testing.assert_allclose(table["log_loss_difference"], differences.mean(1), atol=2e-3)
        np.testing.assert_allclose(table["log_loss_difference_error"], stats.sem(differences, axis=1), atol=2e-3)
    assert "log_loss" not in sp.compare(fits, x)
