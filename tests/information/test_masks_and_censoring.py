"""A masked label is a blank, and a censoring flag is an outcome."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from scipy import stats

import ssl_prob as sp

RNG = np.random.default_rng(0)
TRUTH = (RNG.random(400) < 0.4).astype(int)
KNOWN = np.arange(400) % 4 == 0
X = np.c_[RNG.normal(1.5 * TRUTH), KNOWN]
RESPONSE = 2 * X[:, 0] + RNG.normal(size=400)


def plainly(distribution, y, known):
    return numpyro.sample("y", distribution, obs=y)


def by_handler(distribution, y, known):
    with handlers.mask(mask=known):
        return numpyro.sample("y", distribution, obs=y)


def by_method(distribution, y, known):
    return numpyro.sample("y", distribution.mask(known), obs=y)


def by_obs_mask(distribution, y, known):
    return numpyro.sample("y", distribution, obs=y, obs_mask=known)


def program(kind, label):
    def model(x, y=None):
        w = numpyro.sample("w", dist.Normal(0.0, 5.0).expand([2]).to_event(1))
        known = x[:, 1] > 0
        with numpyro.plate("rows", x.shape[0]):
            if kind == "generative":
                y = label(dist.Bernoulli(0.4), y, known)
                numpyro.sample("x", dist.Normal(w[y], 1.0), obs=x[:, 0])
            elif kind == "logistic":
                label(dist.Bernoulli(logits=w[0] + w[1] * x[:, 0]), y, known)
            else:
                label(dist.Normal(w[0] + w[1] * x[:, 0], 1.0), y, known)

    return model


def figures(fit, y):
    return [
        fit.n_labeled,
        fit.n_unlabeled,
        *fit.params["w"],
        fit.log_likelihood(X, y),
        *fit.standard_errors(X, y)["w"],
        sp.compare({"fit": fit}, X).loc["fit", "risk"],
    ]


@pytest.mark.parametrize(
    ("kind", "label"),
    [
        ("logistic", by_handler),
        pytest.param("generative", by_handler, marks=pytest.mark.slow),
        pytest.param("generative", by_obs_mask, marks=pytest.mark.slow),
        pytest.param("linear", by_method, marks=pytest.mark.slow),
    ],
)
def test_a_masked_label_is_a_blank(kind, label):
    truth = RESPONSE if kind == "linear" else TRUTH
    filled, blanks = np.where(KNOWN, truth, 0), np.where(KNOWN, truth, np.nan)
    masked, plain = sp.fit(program(kind, label), X, filled), sp.fit(program(kind, plainly), X, blanks)
    assert masked.n_labeled == 100
    np.testing.assert_allclose(figures(masked, filled), figures(plain, blanks), rtol=1e-6)
    np.testing.assert_array_equal(masked.predict(X), plain.predict(X))


@pytest.mark.slow
def test_the_verbs_and_a_loaded_fit_see_masked_labels_as_blanks(tmp_path):
    filled, blanks = np.where(KNOWN, TRUTH, 0), np.where(KNOWN, TRUTH, np.nan)
    model = program("logistic", by_handler)
    sp.fit(model, X, filled).save(tmp_path / "fit")
    masked, plain = sp.load(tmp_path / "fit", model=model), sp.fit(program("logistic", plainly), X, blanks)
    np.testing.assert_array_equal(sp.select(masked, X, filled, 5).indices, sp.select(plain, X, blanks, 5).indices)
    assert repr(sp.value(masked, X, filled)) == repr(sp.value(plain, X, blanks))
    assert sp.fisher(model, masked.params, X, y=filled).labeled_share == 0.25


def test_a_mask_that_hides_a_whole_class_asks_what_it_is():
    model = program("logistic", by_handler)
    with pytest.raises(ValueError, match="hides every label 1.*missing_label=1"):
        sp.fit(model, X, 1 * ~KNOWN)
    with pytest.raises(ValueError, match="hides every label\\."):
        sp.fit(model, X * [1, 0], TRUTH)


def test_rows_that_are_masked_as_a_whole_do_not_dilute_the_information():
    def padded(x, y=None):
        mean = numpyro.sample("mean", dist.Normal(0.0, 5.0).expand([2]).to_event(1))
        with numpyro.plate("rows", x.shape[0]), handlers.mask(mask=x[:, 1] > 0):
            y = numpyro.sample("y", dist.Bernoulli(0.4), obs=y)
            numpyro.sample("x", dist.Normal(mean[y], 1.0), obs=x[:, 0])

    params = {"mean": np.array([0.0, 1.5])}
    with pytest.raises(sp.ProgramError, match="masks all of row 1"):
        sp.fisher(padded, params, X, observed=True)
    info = sp.fisher(padded, params, X, observed=True, sample_weight=KNOWN)
    np.testing.assert_allclose(info.joint.diagonal(), [0.6, 0.4], rtol=0.25)


def tobit(censoring):
    def model(x, y=None):
        w = numpyro.sample("w", dist.Normal(0.0, 100.0).expand([2]).to_event(1))
        scale = numpyro.sample("scale", dist.HalfNormal(100.0))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", censoring(dist.Normal(w[0] + w[1] * x[:, 0], scale), censored=x[:, 1] > 0), obs=y)

    return model


def tobit_rows(n):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    y = np.maximum(0, -0.5 + x + rng.normal(size=n))
    return np.c_[x, y == 0], y


def tobit_errors(n):
    """From the expected information, by a sum over a grid of x and of the noise above the limit."""
    x = np.linspace(-6, 6, 601)
    limit = 0.5 - x
    z = limit[:, None] + np.arange(0.005, 14, 0.01)
    seen = np.array([z, z * x[:, None], z**2 - 1])
    cut = np.array([np.ones(601), x, limit]) * stats.norm.pdf(limit) / np.sqrt(stats.norm.cdf(limit))
    by_x = np.einsum("ixz,jxz,xz->ijx", seen, seen, 0.01 * stats.norm.pdf(z)) + cut * cut[:, None]
    return np.sqrt(np.linalg.inv(n * by_x @ (0.02 * stats.norm.pdf(x))).diagonal())


@pytest.mark.parametrize(
    ("censoring", "sign"),
    [(dist.LeftCensoredDistribution, 1), pytest.param(dist.RightCensoredDistribution, -1, marks=pytest.mark.slow)],
)
def test_censored_responses_give_the_tobit_information(censoring, sign):
    np.testing.assert_allclose(tobit_errors(500), [0.080, 0.076, 0.056], rtol=0.03)  # those of one sample of x
    x, y = tobit_rows(20_000)
    params = {"w": sign * np.array([-0.5, 1.0]), "scale": 1.0}
    errors = sp.fisher(tobit(censoring), params, x, y=sign * y).standard_errors(500, 0)["labeled_only"]
    np.testing.assert_allclose(errors, tobit_errors(500), rtol=0.03)
    with pytest.raises(sp.ProgramError, match="'y' is censored.*y=y"):
        sp.fisher(tobit(censoring), params, x)
    with pytest.raises(sp.ProgramError, match="would be censored.*large-sample figure"):
        sp.fisher(tobit(censoring), params, x, y=sign * y).labels_needed(0.01)


@pytest.mark.slow
def test_no_verb_takes_a_censoring_flag_for_a_covariate():
    x, y = tobit_rows(600)
    y[500:] = np.nan
    fit = sp.fit(tobit(dist.LeftCensoredDistribution), x, y)
    errors = fit.standard_errors(x, y)
    np.testing.assert_allclose([*errors["w"], errors["scale"]], tobit_errors(500), rtol=0.2)
    assert sp.compare({"tobit": fit}, x, y).loc["tobit", "risk"] == pytest.approx(3 / 2 / 500, rel=0.01)
    assert sp.value(fit, x, y).equivalent_labels == 500
    chosen = [sp.select(fit, np.c_[x[:, 0], np.where(np.isnan(y), flag, x[:, 1])], y, 3) for flag in (0, 1)]
    assert chosen[0].indices.tolist() == chosen[1].indices.tolist() and "not censored" in chosen[0].notes[0]
    for verb in (
        lambda: sp.compare({"tobit": fit}, x),
        lambda: sp.pure(fit, x).information(fit.params),
    ):
        with pytest.raises(sp.ProgramError, match="'y' is censored"):
            verb()


def test_a_censored_column_is_not_drawn():
    def detected(x, y=None):
        mean = numpyro.sample("mean", dist.Normal(0.0, 5.0).expand([2]).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Bernoulli(0.4), obs=y)
            level = dist.LeftCensoredDistribution(dist.Normal(mean[y], 1.0), censored=x[:, 1] > 0)
            numpyro.sample("x", level, obs=x[:, 0])

    x = np.c_[np.maximum(X[:, 0], 0), X[:, 0] <= 0]
    with pytest.raises(sp.ProgramError, match="'x' is censored.*observed=True"):
        sp.fisher(detected, {"mean": jnp.array([0.0, 1.5])}, x)
