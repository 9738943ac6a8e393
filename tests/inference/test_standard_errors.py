"""`fit.standard_errors` against sandwiches worked out by hand, and the held-out log loss of `sp.compare`."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import ssl_prob as sp
from ssl_prob.estimation.refits import folds_of
from tests import programs

RNG = np.random.default_rng(0)
TRUTH = (RNG.random(300) < 0.4).astype(int)
SKEWED = (RNG.gamma(2.0, 0.7, 300) + 2.5 * TRUTH)[:, None]
FEW = np.where(np.arange(300) < 60, TRUTH, np.nan)


def by_differences(terms, theta, weight, h=1e-4):
    """The large-sample sandwich on each site's own scale, from the rows' log densities."""
    steps = h * np.eye(len(theta))

    def scores(theta):
        return np.array([terms(theta + step) - terms(theta - step) for step in steps]).T / (2 * h)

    hessian = np.array([weight @ (scores(theta + step) - scores(theta - step)) for step in steps]) / (2 * h)
    return np.linalg.norm(weight[:, None] * scores(theta) @ np.linalg.inv(hessian), axis=0)


def large_sample(model, x, y, **options):
    """A fit on each row taken a million times, where no correction is left, and its errors for the rows taken once."""
    times = np.full(len(x), 1e6)
    fit = sp.fit(model, x, y, sample_weight=times, tol=1e-13, **options)
    return fit, 1e3 * flat(fit.standard_errors(x, y, sample_weight=times))


def flat(errors):
    return np.concatenate([np.ravel(value) for value in errors.values()])


def regression(x, y=None):
    line = numpyro.param("line", {"intercept": 0.0, "slope": jnp.zeros(1)})
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Normal(line["intercept"] + x @ line["slope"], 1.0), obs=y)


def test_a_regression_gets_hc2_errors_widened_by_students_quantile_and_shaped_as_its_tree():
    x = 1000 + np.random.default_rng(1).normal(size=(80, 1))  # so that the two coefficients are nearly collinear
    y = np.r_[np.random.default_rng(2).normal(x[:70, 0], 1 + np.abs(x[:70, 0] - 1000)), np.full(10, np.nan)]
    design = np.c_[np.ones(70), x[:70]]
    residual = y[:70] - design @ np.linalg.lstsq(design, y[:70])[0]
    errors = sp.fit(regression, x, y, tol=1e-14).standard_errors(x, y)["line"]
    assert (errors["intercept"].shape, errors["slope"].shape) == ((), (1,))
    response = np.linalg.pinv(design)
    hc2 = np.linalg.norm(response * residual / np.sqrt(1 - np.diag(design @ response)), axis=1)
    degrees = np.sum(response**2, 1) ** 2 / np.sum(response**4, 1) - 1
    np.testing.assert_allclose(flat(errors), hc2 * stats.t.ppf(0.975, degrees) / 1.96, rtol=1e-3)


def two_means(x, y=None):
    mean = numpyro.sample("mean", dist.Normal(0.0, 1e3).expand([2]).to_event(1))
    scale = numpyro.sample("scale", dist.HalfNormal(1e3))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
        numpyro.sample("x", dist.Normal(mean[y], scale), obs=x[:, 0])


def test_twenty_labels_give_students_interval_for_each_mean_and_none_for_the_scale():
    x, y = SKEWED[:20], TRUTH[:20]
    with pytest.warns(sp.FitWarning, match="error of a spread.*site 'scale'"):
        errors = sp.fit(two_means, x, y, tol=1e-14).standard_errors(x, y)
    expected = [stats.sem(own) * stats.t.ppf(0.975, len(own) - 1) for own in (x[y == 0, 0], x[y == 1, 0])]
    np.testing.assert_allclose(1.96 * errors["mean"], expected, rtol=1e-3)
    assert errors["scale"] == np.inf

    y = 1 * (np.arange(20) == 0)
    with pytest.warns(sp.FitWarning) as warned:
        errors = sp.fit(two_means, x, y, tol=1e-14).standard_errors(x, y)
    assert np.isfinite(errors["mean"]).tolist() == [True, False]
    assert "Fewer than two rows inform 1 of the 2 entries of site 'mean'" in str(warned[0].message)


def test_the_error_of_a_scale_has_the_degrees_of_freedom_of_its_tails():
    fit = sp.fit(two_means, SKEWED, TRUTH, tol=1e-14)
    squares = (SKEWED[:, 0] - fit.params["mean"][TRUTH]) ** 2
    parts = (squares - squares.mean()) ** 2
    plain = np.sqrt(parts.sum()) / 300 / 2 / fit.params["scale"]
    expected = plain * stats.t.ppf(0.975, parts.sum() ** 2 / (parts**2).sum())
    assert 1.96 * fit.standard_errors(SKEWED, TRUTH)["scale"] == pytest.approx(expected, rel=0.06)
    assert expected > 1.15 * 1.96 * plain


def screening(x, y=None):
    share = numpyro.sample("share", dist.Beta(1.0, 1.0))
    positive = numpyro.sample("positive", dist.Beta(1.0, 1.0).expand([2]).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(share), obs=y)
        numpyro.sample("x", dist.Bernoulli(positive[y]), obs=x[:, 0])


@pytest.mark.parametrize(("false_alarms", "sensitivity"), [(0.02, 0.995), (0.2, 0.8)])
def test_labels_for_all_who_test_positive_and_a_fifth_of_the_others(false_alarms, sensitivity):
    """The table holds the expected counts, and the variance is that of Cochran's double sampling."""
    joint = np.array([[0.7 * (1 - false_alarms), 0.3 * (1 - sensitivity)], [0.7 * false_alarms, 0.3 * sensitivity]])
    x, y = np.array([[0], [0], [0], [1], [1]]), np.array([0, 1, np.nan, 0, 1])
    count = 10_000 * np.r_[0.2 * joint[0], 0.8 * joint[0].sum(), joint[1]]
    stratum, sick = joint.sum(1), joint[:, 1] / joint.sum(1)
    expected = np.sqrt(stratum @ ((sick - 0.3) ** 2 + sick * (1 - sick) / [0.2, 1]) / 10_000)

    fit = sp.fit(screening, x, y, sample_weight=count, tol=1e-14)
    assert fit.standard_errors(x, y, sample_weight=count)["share"] == pytest.approx(expected, rel=0.01)
    info = sp.fisher(screening, fit.params, x, y=y, sample_weight=count)
    errors = info.standard_errors(fit.n_labeled, fit.n_unlabeled)["with_unlabeled"]
    assert errors["share"].item() == pytest.approx(expected, rel=1e-4)
    negatives = 10_000 * 0.2 * joint[0].sum(), 10_000 * joint[1].sum()
    assert info.risk(fit.n_labeled, fit.n_unlabeled) == pytest.approx(stratum @ np.reciprocal(negatives) / 2, rel=1e-4)
    with pytest.raises(ValueError, match="design of y gives a label to about"):
        info.risk(100, 9900)


def logistic(prior_scale):
    def model(x, y=None):
        w = numpyro.sample("w", dist.Normal(0.0, prior_scale).expand([2]).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Bernoulli(logits=w[0] + w[1] * x[:, 0]), obs=y)

    return model


def test_the_information_of_a_classifier_is_that_of_the_rows_that_were_picked():
    x = SKEWED - 2
    picked, w = np.abs(x[:, 0]) < 0.5, np.array([0.2, 1.5])
    design = np.c_[np.ones(300), x]
    root = design * np.sqrt(expit(design @ w) * expit(-design @ w))[:, None]
    covariance = np.linalg.inv(root[picked].T @ root[picked])
    info = sp.fisher(logistic(2.5), {"w": w}, x, y=np.where(picked, TRUTH, np.nan))
    np.testing.assert_allclose(info.standard_errors(picked.sum(), 0)["labeled_only"], np.sqrt(covariance.diagonal()))
    assert info.risk(picked.sum()) == pytest.approx(np.trace(covariance @ root.T @ root) / 600)


def test_no_errors_where_the_classes_separate_or_the_prior_decides():
    x = np.linspace(-2, 2, 20)[:, None]
    mixed, apart = np.arange(20) % 3 + x[:, 0] > 1, x[:, 0] > 1.6
    assert np.isfinite(sp.fit(logistic(1.0), x, mixed).standard_errors(x, mixed)["w"]).all()
    fit = sp.fit(logistic(1.0), x, apart)
    assert (fit.predict(x) != apart).any()  # the prior hides that they separate
    with pytest.raises(ValueError, match="separates the labeled rows"):
        fit.standard_errors(x, apart)
    with pytest.raises(ValueError, match="The prior, more than the rows, decides site 'w'"):
        sp.fit(logistic(0.1), x, mixed).standard_errors(x, mixed)


@pytest.mark.slow
@pytest.mark.parametrize("unlabeled_weight", [0.0, 0.3, 1.0, 2.0])
def test_a_wrong_mixture_at_any_weight(unlabeled_weight):
    labeled = ~np.isnan(FEW)

    def terms(theta):
        joint = stats.norm.logpdf(SKEWED, theta[1:3], theta[3]) + np.log([1 - theta[0], theta[0]])
        return np.where(labeled, joint[np.arange(300), TRUTH], logsumexp(joint, 1))

    fit, errors = large_sample(programs.two_gaussians, SKEWED, FEW, unlabeled_weight=unlabeled_weight)
    expected = by_differences(terms, flat(fit.params), np.where(labeled, 1, unlabeled_weight))
    np.testing.assert_allclose(errors, expected, rtol=1e-3)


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
    fit, errors = large_sample(positives, SKEWED, y)

    def terms(theta):
        return stats.bernoulli.logpmf(seen, theta[2] * expit(theta[0] + theta[1] * SKEWED[:, 0]))

    expected = by_differences(terms, flat(fit.params), np.ones(300))
    np.testing.assert_allclose(errors, expected, rtol=1e-3)


@pytest.mark.slow
def test_what_a_symmetry_leaves_open_is_infinite_and_the_rest_is_right():
    def on_a_circle(x, y=None):
        point = numpyro.sample("point", dist.Normal(0.0, 100.0).expand([2]).to_event(1))
        scale = numpyro.sample("scale", dist.HalfNormal(100.0))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Normal(jnp.linalg.norm(point) + 0 * x[:, 0], scale), obs=y)

    y = SKEWED[:, 0]
    _, errors = large_sample(on_a_circle, SKEWED, y, start={"point": np.array([1.0, 2.0]), "scale": 1.0})
    assert np.isinf(errors[:2]).all()
    assert errors[2] == pytest.approx(np.square(y - y.mean()).std() / 2 / y.std() / np.sqrt(300), rel=1e-3)


@pytest.mark.slow
def test_what_has_no_sandwich_says_why():
    for options in {"class_shares": [0.6, 0.4]}, {"hard": True}:
        with pytest.raises(ValueError, match="class_shares or hard"):
            sp.fit(programs.two_gaussians, SKEWED, FEW, **options).standard_errors(SKEWED, FEW)
    with pytest.raises(ValueError, match="standard errors from the peak"):
        sp.fit(programs.two_gaussians, SKEWED, FEW).standard_errors(SKEWED + 0.2, FEW)
    with pytest.raises(ValueError, match="separates the labeled rows"):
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
