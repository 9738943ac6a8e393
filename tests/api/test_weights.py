"""A whole `sample_weight` against repeated rows, and fractions and huge counts against what they must equal."""

import pickle

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy.sparse import csr_array

import ssl_prob as sp
from ssl_prob.program import prior
from ssl_prob.runtime import frequency

RNG = np.random.default_rng(0)
TRUTH = np.arange(30) % 2
X = RNG.normal(size=(30, 2)) + np.outer(TRUTH, [2.0, 1.0])
COUNTS = RNG.poisson(np.where(TRUTH[:, None], [3, 1, 0.5], [0.5, 1, 3])).astype(float)
GAPS = np.where(RNG.random(X.shape) < [0.2, 0], np.nan, X)
Y = np.where(np.arange(30) < 12, TRUTH, np.nan)
W = RNG.integers(0, 4, 30)
ROWS = np.arange(30).repeat(W)
TIED, LOGISTIC = sp.models.gaussian("tied"), sp.models.logistic()
slow = pytest.mark.slow


def robust(x, y=None):
    centre, spread = jnp.nanmedian(x, 0), jnp.nanstd(x, 0) + jnp.quantile(jnp.nan_to_num(x), 0.7, 0) ** 2
    mean = numpyro.sample("mean", dist.Normal(centre, spread * 10 / x.shape[0]).expand([2, 2]).to_event(2))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
        numpyro.sample("x", dist.Normal(mean[y], 1.0).to_event(1), obs=x)


def assert_same(first, second, tolerance=1e-6):
    for name, value in first.params.items():
        assert second.params[name] == pytest.approx(value, abs=tolerance), name


CASES = [
    pytest.param(TIED, X, {}),
    pytest.param(TIED, X, {"class_shares": "labeled", "unlabeled_weight": 0.5}),
    pytest.param(LOGISTIC, GAPS, {}),
    pytest.param(robust, GAPS, {}, marks=slow),
    pytest.param(sp.models.poisson(), csr_array(COUNTS), {}, marks=slow),
    pytest.param(sp.models.gaussian("low_rank", rank=1), X, {}, marks=slow),
]


@pytest.mark.parametrize("written_out", [True, False])
@pytest.mark.parametrize(("model", "x", "options"), CASES)
def test_whole_weights_are_repeated_rows(model, x, options, written_out, monkeypatch):
    """The code for counts too large to write out must give the same."""
    repeated = sp.fit(model, x[ROWS], Y[ROWS], tol=1e-14, **options)
    if not written_out:
        monkeypatch.setattr(frequency, "MOST_REPEATED", 0)
        monkeypatch.setattr(prior, "MAX_DENSE_COPY", 0)
    fit = sp.fit(model, x, Y, sample_weight=W, tol=1e-14, **options)
    assert_same(fit, repeated, 1e-5)
    assert fit.history[-1] == pytest.approx(repeated.history[-1], rel=1e-9)
    assert (fit.n_labeled, fit.n_unlabeled) == (repeated.n_labeled, repeated.n_unlabeled)
    assert fit.log_likelihood(x, Y, sample_weight=W) == pytest.approx(fit.log_likelihood(x[ROWS], Y[ROWS]))


@slow
@pytest.mark.parametrize(
    ("model", "options"),
    [(sp.models.gaussian("diag", 2), {"restarts": 2}), (TIED, {"unlabeled_weight": "auto"}), ("auto", {})],
)
def test_random_starts_and_held_out_choices_are_those_of_repeated_rows(model, options):
    fit, repeated = sp.fit(model, X, Y, sample_weight=W, **options), sp.fit(model, X[ROWS], Y[ROWS], **options)
    assert fit.predict_proba(X) == pytest.approx(repeated.predict_proba(X), abs=1e-6)


def test_two_halves_of_a_row_are_the_row():
    twice = np.r_[:30, :30]
    assert_same(sp.fit(TIED, X[twice], Y[twice], sample_weight=[0.25] * 30 + [0.75] * 30), sp.fit(TIED, X, Y), 1e-4)


def test_huge_counts_drown_the_prior_and_survive_saving():
    fit = sp.fit(TIED, X, TRUTH, sample_weight=10**9 * W)
    assert fit.params["mean"][1] == pytest.approx(np.average(X, 0, W * TRUTH), abs=1e-7)
    again = pickle.loads(pickle.dumps(fit))
    assert again.n_labeled == 10**9 * W.sum() and again.prior is not None and again.weighted_rows == 30


def test_a_row_of_weight_zero_teaches_nothing():
    frame = pd.DataFrame({"size": [0.0, 1.0, 5.0, 6.0, np.inf], "colour": ["red", "red", "blue", "blue", "green"]})
    fit = sp.fit(LOGISTIC, frame, ["a", "a", "b", "b", "c"], sample_weight=[1, 1, 1, 1, 0])
    assert fit.classes.tolist() == ["a", "b"] and len(fit.params["w"]) == 3


def test_the_vocabulary_counts_repeated_documents():
    documents, y, w = np.array(["purr milk", "bark bone", "rare word"]), np.array(["cat", "dog", None]), [40, 20, 1]
    fit = sp.fit(sp.models.multinomial(), documents.tolist(), y, sample_weight=w)
    assert fit.features.names == ("bark", "bone", "milk", "purr")


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (W[:5], "each of the 30 rows"),
        (-W, "not negative"),
        (W * np.nan, "finite"),
        (0 * W, "zero"),
        (["1"] * 30, "text"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        sp.fit(TIED, X, Y, sample_weight=weights)


def test_a_statistic_that_needs_the_rows_written_out_is_refused_by_site():
    def principal(x, y=None):
        w = numpyro.sample("w", dist.Normal(0.0, jnp.linalg.svd(x, compute_uv=False)).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Bernoulli(logits=x @ w), obs=y)

    with pytest.raises(sp.ProgramError, match=r"\['w'\].*svd"):
        sp.fit(principal, X, Y, sample_weight=W / 3)


def test_a_weighted_fit_is_never_taken_for_an_unweighted_one():
    fit = sp.fit(TIED, X, Y, sample_weight=W)
    for verb in (sp.value, sp.resampling, type(fit).to_arviz, lambda *given: sp.select(*given, 1)):
        with pytest.raises(ValueError, match="made with sample_weight"):
            verb(fit, X, Y)
    with pytest.raises(ValueError, match="made with sample_weight"):
        sp.compare({"tied": fit}, X)
    with pytest.warns(sp.FitWarning, match="sample_weight"):
        fit.log_likelihood(X, Y)


@slow
@pytest.mark.parametrize("model", [LOGISTIC, sp.models.gaussian("diag")], ids=["logistic", "gaussian"])
def test_the_verbs_give_what_repeated_rows_give(model):
    fit, repeated = sp.fit(model, X, Y, sample_weight=W, tol=1e-14), sp.fit(model, X[ROWS], Y[ROWS], tol=1e-14)
    ours, theirs = sp.fisher(model, fit.params, X, sample_weight=W), sp.fisher(model, fit.params, X[ROWS])
    assert ours.risk(20, 50, prior=True) == pytest.approx(theirs.risk(20, 50, prior=True))

    ours = sp.select(fit, X, Y, 1, strategy="fisher", sample_weight=W)
    theirs = sp.select(repeated, X[ROWS], Y[ROWS], 1, strategy="fisher")
    assert ours.indices == ROWS[theirs.indices] and ours.gains == pytest.approx(theirs.gains, rel=1e-4)
    assert W[sp.select(fit, X, Y, 30, strategy="random", sample_weight=W).indices].all()

    ours, theirs = sp.value(fit, X, Y, sample_weight=W), sp.value(repeated, X[ROWS], Y[ROWS])
    assert (ours.accuracy, ours.n_labeled) == (theirs.accuracy, theirs.n_labeled)
    assert (ours.gain, ours.equivalent_labels) == pytest.approx((theirs.gain, theirs.equivalent_labels), rel=1e-4)


@slow
def test_the_posterior_is_that_of_repeated_rows():
    fit = sp.fit(LOGISTIC, X, Y, sample_weight=W)
    ours = fit.to_arviz(X, Y, draws=20, sample_weight=W)
    theirs = sp.fit(LOGISTIC, X[ROWS], Y[ROWS]).to_arviz(X[ROWS], Y[ROWS], draws=20)
    assert ours.posterior["w"].values == pytest.approx(theirs.posterior["w"].values, abs=1e-3)
    assert ours.log_likelihood["y"].values == pytest.approx(theirs.log_likelihood["y"].values, abs=1e-2)


@slow
def test_fractions_reach_every_verb():
    fit = sp.fit(TIED, X, Y, sample_weight=(w := W * 0.7), unlabeled_weight="auto")
    value = sp.value(fit, X, Y, sample_weight=w)
    assert value.n_labeled == pytest.approx(w[:12].sum()) and any("fractions" in note for note in value.notes)
    assert len(sp.select(fit, X, Y, 3, sample_weight=w, random_share=0.5)) == 3
