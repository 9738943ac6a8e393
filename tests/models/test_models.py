"""One contract for every built-in model, and each one's estimate against a closed form or a peer."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpyro.handlers import condition
from numpyro.infer.util import log_likelihood
from scipy import sparse, stats
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, MultinomialNB

import ssl_prob as sp
from ssl_prob.models import bernoulli, categorical, gaussian, logistic, mixed, multinomial, poisson

N, D, K = 120, 6, 3  # one shape, since compiling takes most of the time
TRUTH = np.arange(N) % K
FEW = np.where(np.arange(N) < 12, TRUTH, np.nan)
HIGH = TRUTH[:, None] == np.arange(D) % K  # each class is high in its own two columns


def draw(kind):
    rng = np.random.default_rng(0)
    real = 4 * HIGH + rng.normal(size=(N, D)) + rng.normal(size=(N, 1))
    binary = rng.random((N, D)) < np.where(HIGH, 0.97, 0.03)
    mixed = np.c_[real[:, :3], 2 * binary[:, 3], binary[:, 4:]]
    return {"real": real, "count": rng.poisson(1 + 7 * HIGH), "binary": binary, "mixed": mixed}[kind].astype(float)


MODELS = {
    gaussian("tied"): "real",
    gaussian("diag", components=(1, 3, 2)): "real",
    gaussian("spherical", components=4, shared=True): "real",
    gaussian("full"): "real",
    gaussian("pooled"): "real",
    gaussian("low_rank", rank=1): "real",
    multinomial(components=2): "count",
    poisson(): "count",
    bernoulli(): "binary",
    categorical(levels=2): "binary",
    mixed(levels=(0, 0, 0, 3, 2, 2)): "mixed",
    logistic(): "real",
}


@pytest.fixture(scope="module", params=MODELS, ids=repr)
def fitted(request):
    x = draw(MODELS[request.param])
    return sp.fit(request.param, x, FEW), x


def log_joint_by_numpyro(fit, x):
    """(rows, classes) from NumPyro's own densities, with the component enumerated by hand."""
    model = fit.model
    components = np.max(getattr(model, "components", 1))

    def in_state(params, k, z):
        program = condition(model, {"z": jnp.full(N, z)})
        return sum(log_likelihood(program, params, x, jnp.full(N, k), n_classes=K, batch_ndims=0).values())

    with jax.enable_x64(True):
        table = jax.jit(jax.vmap(in_state, (None, 0, 0)))(fit.params, *np.indices((K, components)).reshape(2, -1))
    return logsumexp(np.reshape(table, (K, components, N)), 1).T


@pytest.mark.slow
def test_it_is_lowered_and_learns(fitted):
    fit, x = fitted
    assert fit.path == ("linear" if fit.kind == "discriminative" else "exponential")
    assert fit.converged
    assert np.mean(fit.predict(x) == TRUTH) > 0.85


def test_it_means_what_numpyro_says(fitted):
    fit, x = fitted
    joint = log_joint_by_numpyro(fit, x)
    assert fit.predict_proba(x) == pytest.approx(np.exp(joint - logsumexp(joint, 1, keepdims=True)), abs=1e-8)
    assert fit.log_likelihood(x, TRUTH) == pytest.approx(joint[np.arange(N), TRUTH].sum())


def test_its_settings_survive_json(fitted):
    model = fitted[0].model
    copy = getattr(sp.models, type(model).__name__)(**json.loads(json.dumps(dataclasses.asdict(model))))
    assert (copy, hash(copy)) == (model, hash(model))


@pytest.mark.parametrize("model", [model for model, kind in MODELS.items() if kind in ("real", "mixed")], ids=repr)
def test_units_and_offsets_do_not_matter(model):
    x = draw(MODELS[model])
    fit = sp.fit(model, x, FEW)
    numeric = 3 if type(fit.model) is mixed else D
    moved = x.copy()
    moved[:, :numeric] = ((x + [0, 50, -1e3, 0, 5, 0]) * [1e-4, 1, 1e5, 30, -1, 1])[:, :numeric]
    assert sp.fit(fit.model, moved, FEW).predict_proba(moved) == pytest.approx(fit.predict_proba(x), abs=0.02)


def test_four_labels_with_constant_and_repeated_columns_fit(fitted):
    fit, x = fitted
    x = np.c_[x[:, 0], x[:, 0], np.ones(N), np.zeros(N), x[:, 4:]]
    probs = sp.fit(fit.model, x, np.where(np.arange(N) < 4, TRUTH, np.nan)).predict_proba(x)
    assert np.isfinite(probs).all()
    assert probs.std(0).min() > 0.05


@pytest.mark.slow
@pytest.mark.parametrize("model", [gaussian("full"), logistic()], ids=repr)
def test_more_columns_than_rows_fit(model):
    x = np.random.default_rng(0).normal(size=(30, 50)) + 3 * (np.arange(30) % 2)[:, None]
    x[:, :5], x[:, 5:10] = 0.1, x[:, 10:15]
    assert sp.fit(model, x, [0, 1, 0, 1, *[None] * 26]).predict(x).tolist() == [0, 1] * 15


@pytest.mark.parametrize(
    ("model", "peer", "kind"),
    [
        (multinomial(smoothing=0.3), MultinomialNB(alpha=0.3), "count"),
        (bernoulli(), BernoulliNB(), "binary"),
        (categorical(levels=2), CategoricalNB(), "binary"),
    ],
    ids=["multinomial", "bernoulli", "categorical"],
)
def test_naive_bayes_matches_scikit_learn(model, peer, kind):
    x = draw(kind)
    expected = peer.fit(x, TRUTH).predict_proba(x)  # the classes are equally large, so smoothing their shares is idle
    assert sp.fit(model, x, TRUTH).predict_proba(x) == pytest.approx(expected, abs=1e-7)


def test_add_one_smoothing_at_a_value_never_seen():
    fit = sp.fit(bernoulli(), np.ones((3, 1)), ["A", "A", "B"])
    assert fit.predict_proba(np.zeros((1, 1)))[0] == pytest.approx([9 / 17, 8 / 17])


def test_poisson_rates_shrink_by_one_event():
    x = draw("count")
    expected = [(x[k == TRUTH].sum(0) + 1) / (N / K + 1 / (x.mean(0) + 1 / N)) for k in range(K)]
    assert sp.fit(poisson(), x, TRUTH).params["rate"] == pytest.approx(np.array(expected))


def test_the_tied_covariance_is_the_scatter_shrunk_to_a_diagonal():
    x = draw("real")
    params = sp.fit(gaussian(), x, TRUTH, tol=1e-13).params
    residual, rows = x - params["mean"][TRUTH], 2 * D + 3
    assert params["covariance"] == pytest.approx((residual.T @ residual + rows * np.diag(x.var(0)) / 4) / (N + rows))


def test_logistic_with_a_scale_is_ridge_logistic_regression():
    x, y = draw("real"), TRUTH == 0
    params = sp.fit(logistic(prior_scale=0.5), x, y).params
    ones = np.c_[x, np.ones(N)]  # halving the rows is halving the prior scale
    peer = LogisticRegression(fit_intercept=False, tol=1e-10, max_iter=1000).fit(ones / 2, y)
    assert np.r_[params["w"], params["intercept"]] == pytest.approx(peer.coef_[0] / 2, abs=1e-4)


@pytest.mark.slow
def test_gaps_in_correlated_columns_are_integrated_out():
    x = draw("real")
    x[np.random.default_rng(0).random(x.shape) < 0.2], x[-1] = np.nan, np.nan
    fit = sp.fit(gaussian(), x, FEW)
    share, mean, covariance = (fit.params[name] for name in ("share", "mean", "covariance"))
    for row, probs in zip(x[:20], fit.predict_proba(x), strict=False):
        seen = ~np.isnan(row)
        joint = share * [stats.multivariate_normal.pdf(row[seen], m[seen], covariance[seen][:, seen]) for m in mean]
        assert probs == pytest.approx(joint / joint.sum())
    assert fit.predict_proba(x)[-1] == pytest.approx(share)


def test_logistic_reads_a_gap_as_the_training_mean():
    x = draw("real")
    fit = sp.fit(logistic(), x, FEW)
    assert fit.predict_proba(np.full((1, D), np.nan)) == pytest.approx(fit.predict_proba(x.mean(0)[None]))


@pytest.mark.slow
def test_mixed_reads_a_frame_and_ignores_gaps_and_new_categories():
    frame = pd.DataFrame({"size": [1.0, 2.0, np.nan, 8.0, 9.0], "colour": ["red", "red", "blue", "blue", None]})
    fit = sp.fit(mixed(), frame, ["a", "a", "a", "b", "b"])
    new = pd.DataFrame({"size": np.nan, "colour": ["red", "green", None]})
    red = 4 / 7 * 3 / 5, 3 / 7 * 1 / 3
    assert fit.predict_proba(new)[:, 0] == pytest.approx([red[0] / sum(red), 4 / 7, 4 / 7])


@pytest.mark.parametrize("model", [poisson(), logistic()], ids=repr)
def test_sparse_rows_give_the_dense_fit(model):
    x = draw("count")
    expected = sp.fit(model, x, FEW).predict_proba(x)
    assert sp.fit(model, sparse.csr_array(x), FEW).predict_proba(x) == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
def test_a_constant_column_does_not_favour_the_larger_class():
    x, y = np.ones((N, D)), (np.arange(N) < 20).astype(int)
    assert sp.fit(gaussian("diag"), x, y).predict_proba(x)[0, 1] == pytest.approx(21 / 122, abs=0.005)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gaussian("diagonal"), "covariance must be one of"),
        (lambda: gaussian(components=0), "components must"),
        (lambda: gaussian(components=(2, 2), shared=True), "shared=True"),
        (lambda: gaussian(components=(2, 2)), "3 classes"),
        (lambda: multinomial(smoothing=0), "smoothing must"),
        (lambda: logistic(prior_scale=-1), "prior_scale must"),
        (lambda: categorical(), "Column 0 is numeric"),
        (lambda: mixed(levels=(2, 2)), "6 columns"),
    ],
)
def test_bad_settings_name_their_cause(make, message):
    with pytest.raises(ValueError, match=message):
        sp.fit(make(), draw("binary"), FEW)
