import pickle
import zipfile
from dataclasses import replace

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy.stats import binomtest

import ssl_prob as sp
from ssl_prob.errors import FitWarning
from ssl_prob.estimation.trial import trial_of
from ssl_prob.inference.calibration import Calibration
from tests.sources.simulated import source, table


@pytest.fixture(scope="module")
def case():
    X, y, truth = table()
    return sp.fit("auto", X, y, guesses=["llm"]), X, y, truth


@pytest.fixture(scope="module")
def crowd():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=300)
    X = pd.DataFrame({f"worker {i}": source(rng, truth, a, 3) for i, a in enumerate([0.9, 0.7, 0.6, 0.4, 0.4])})
    return X.mask(rng.random(X.shape) < 0.1), truth


def held_out(fit, X, y):
    encoded = fit.encode(X)
    return trial_of(fit, encoded, fit.labels(y, len(y)), 0).predictions(fit.probabilities(encoded))


def two_slopes(u, v, y=None):
    w = numpyro.sample("w", dist.Normal(0.0, 3.0).expand([3]).to_event(1))
    with numpyro.plate("rows", len(u)):
        numpyro.sample("y", dist.Bernoulli(logits=w[0] * u + w[1] * v + w[2]), obs=y)


@pytest.mark.slow
def test_the_fit_beats_both_the_source_and_the_labels_alone():
    runs = []
    for X, y, truth in map(table, range(4)):
        fit = sp.fit("auto", X, y, guesses="llm")
        said = [fit.predict(X), X["llm"], fit.predict(X.drop(columns="llm")), fit.base.predict(X)]
        runs.append(np.mean(np.array(said) == truth, axis=1))
    both, of_source, unguessed, of_labels = np.mean(runs, axis=0)
    assert both > max(of_source, of_labels) + 0.04
    assert unguessed > of_labels - 0.01


def test_a_sources_range_is_clopper_and_pearsons(case):
    fit, X, _, truth = case
    test = binomtest(int(np.sum(X["llm"][:30] == truth[:30])), 30)
    found = fit.sources.loc["llm", ["answered", "accuracy", "low", "high"]]
    np.testing.assert_allclose(found, [1, test.statistic, *test.proportion_ci(0.9)])
    assert fit.accuracy.n_rows == 30
    assert repr(fit).index("this fit") < repr(fit).index("llm alone")
    np.testing.assert_allclose(fit.confusion.sum(axis=1), 1)


def test_a_held_out_prediction_does_not_follow_its_own_label():
    X, y, _ = table(accuracy=1 / 3, n_labels=150)
    y[:150] = np.random.default_rng(1).permutation(y[:150])
    fit = sp.fit("auto", X, y, guesses="llm")
    assert np.mean(fit.classes[held_out(fit, X, y).argmax(1)][:150] == y[:150]) < 0.43


def test_a_saved_fit_predicts_and_holds_out_as_the_first(case, tmp_path):
    fit, X, y, _ = case
    fit.save(tmp_path / "fit")
    for again in sp.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit)):
        np.testing.assert_allclose(again.predict_proba(X), fit.predict_proba(X))
        np.testing.assert_allclose(held_out(again, X, y), held_out(fit, X, y), atol=0.02)
        assert repr(again) == repr(fit)


def test_it_takes_a_calibration_and_no_rows(case):
    fit, X, _, _ = case
    assert set(replace(fit, calibration=Calibration(1.0, np.array([0, 99, 0]))).predict(X)) == {"dog"}
    assert fit.predict_proba(X[:0]).shape == (0, 3)
    with pytest.raises(ValueError, match="no parameters"):
        fit.summary(X, None)


@pytest.mark.slow
def test_value_and_select_use_the_guesses(case):
    fit, X, y, _ = case
    assert sp.value(fit, X, y).accuracy.estimate == pytest.approx(fit.accuracy.estimate, abs=0.04)
    for own, labels in (fit, y), (sp.fit("auto", X, None, guesses="llm"), None):
        sure = own.predict_proba(X).max(1)
        assert np.median(sure[sp.select(own, X, labels, 12).indices]) < np.quantile(sure, 0.3)


def test_a_useless_source_costs_little():
    X, y, truth = table(accuracy=1 / 3, n_labels=100)
    fit = sp.fit("auto", X, y, guesses="llm")
    assert np.mean(fit.predict(X) == truth) > np.mean(fit.base.predict(X) == truth) - 0.02
    assert fit.sources["worth"].item() < 0.05


def test_a_crowd_needs_no_label_and_no_x(crowd):
    X, truth = crowd
    fit = sp.fit("auto", X, None, guesses=X.columns)
    assert fit.classes.tolist() == [0, 1, 2]
    assert np.mean(fit.predict(X) == truth) > np.mean(X.mode(axis=1)[0] == truth) + 0.03
    assert "Nothing is verified" in repr(fit)
    assert fit.accuracy is None
    assert (fit.sources[["low", "high"]] == [0, 1]).all(axis=None)
    assert np.mean(fit.predict(X[["worker 0"]]) == X["worker 0"]) > 0.8
    with pytest.raises(ValueError, match="has none of"):
        fit.predict(pd.DataFrame({"other": [1]}))


def test_labels_on_the_disputed_rows_verify_nothing(crowd):
    X, truth = crowd
    disputed = sp.fit("auto", X, None, guesses=X.columns).predict_proba(X).max(1).argsort().argsort() < 40
    fit = sp.fit("auto", X, np.where(disputed, truth, np.nan), guesses=X.columns)
    assert "no random sample" in repr(fit)
    assert (fit.sources["high"] - fit.sources["low"] == 1).all()


def test_guesses_that_name_no_class_are_reported_but_not_saved(crowd, tmp_path):
    X = crowd[0].astype(object)
    X.iloc[0, 0] = "a private remark"
    with pytest.warns(FitWarning, match="a private remark"):
        fit = sp.fit("auto", X, None, guesses=X.columns)
    assert fit.unmatched == {"worker 0": {"a private remark": 1}}
    fit.save(tmp_path / "fit")
    assert b"private" not in zipfile.ZipFile(tmp_path / "fit").read("model.json")


def test_many_classes_come_from_the_guesses_and_keep_the_sources_accuracy():
    rng = np.random.default_rng(0)
    truth = rng.integers(77, size=2000)
    X = pd.DataFrame({"llm": source(rng, truth, 0.9, 77)})
    with pytest.warns(FitWarning, match="no label has yet"):
        fit = sp.fit("auto", X, np.where(np.arange(2000) < 100, truth, np.nan), guesses="llm")
    assert (fit.predict(X) == X["llm"]).all()


def test_weights_are_as_good_as_repeated_rows_and_partial_labels_count():
    X, y, truth = table(n_rows=200)
    y[30:40] = [sp.OneOf(name, "cat") if name != "cat" else name for name in truth[30:40]]
    weights = np.random.default_rng(0).integers(0, 3, 200)
    rows = np.repeat(np.arange(200), weights)
    fit = sp.fit("auto", X, y, guesses="llm", sample_weight=weights)
    repeated = sp.fit("auto", X.iloc[rows], y[rows], guesses="llm")
    assert fit.n_partial == repeated.n_partial > 0
    np.testing.assert_allclose(fit.predict_proba(X), repeated.predict_proba(X), atol=0.05)
    assert fit.sources["answered"].item() == 1


@pytest.mark.slow
def test_a_programs_parameters_profit_and_their_errors_allow_for_the_source(tmp_path):
    X, y, _ = table(n_rows=1500, accuracy=0.85, n_labels=60, n_classes=2)
    X = X.drop(columns="w")
    fit = sp.fit(two_slopes, X, y, guesses="llm")
    alone = sp.fit(two_slopes, X[["u", "v"]], y)
    summary = fit.summary(X, y)
    assert ((summary["low"] < [-1.5, 1.5, 0]) & (summary["high"] > [-1.5, 1.5, 0])).all()
    assert (summary["error"] < 0.8 * alone.summary(X[["u", "v"]], y)["error"]).all()
    np.testing.assert_allclose(summary["estimate"], fit.params["w"])
    np.testing.assert_allclose(fit.predict_proba(X[["u", "v"]]), fit.base.predict_proba(X))
    fit.save(tmp_path / "fit")
    np.testing.assert_allclose(sp.load(tmp_path / "fit", two_slopes).predict_proba(X), fit.predict_proba(X))


@pytest.mark.slow
@pytest.mark.parametrize("n_labels", [0, 40])
def test_tags(n_labels, tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.random((300, 2)) < 0.4
    said = truth ^ (rng.random(truth.shape) < 0.15)
    tags = np.array(["corn", "oil"])
    X = {"x": rng.normal(size=truth.shape) + 2.5 * truth, "llm": ["; ".join(tags[row]) or "none" for row in said]}
    y = [tags[row].tolist() if i < n_labels else None for i, row in enumerate(truth)]
    fit = sp.fit("auto", X, y, guesses="llm")
    assert np.mean(fit.predict(X) == truth) > np.mean(said == truth) + (0.04 if n_labels else 0)
    assert fit.sources.index.tolist() == [("corn", "llm"), ("oil", "llm")]
    fit.save(tmp_path / "fit")
    assert repr(sp.load(tmp_path / "fit")) == repr(fit)


def test_what_cannot_be_meant_is_refused():
    X, y, _ = table()

    def regression(u, y=None):
        slope = numpyro.sample("slope", dist.Normal(0.0, 1.0))
        with numpyro.plate("rows", len(u)):
            numpyro.sample("y", dist.Normal(slope * u, 1.0), obs=y)

    for message, model, rows, options in [
        ("has no 'gpt'", "auto", X, {"guesses": ["gpt"]}),
        ("each column once", "auto", X, {"guesses": ["llm", "llm"]}),
        ("a frame or a dict", "auto", X.to_numpy(), {"guesses": [3]}),
        ("No guess in 'u' names", "auto", X, {"guesses": ["u"]}),
        ("simply a column of X", "auto", X, {"guesses": ["llm"], "numeric": True}),
        ("is a regression", regression, X[["u", "llm"]], {"guesses": ["llm"]}),
        ("nothing but guesses", sp.models.logistic(), X[["llm"]], {"guesses": ["llm"]}),
    ]:
        with pytest.raises(ValueError, match=message):
            sp.fit(model, rows, y, **options)
